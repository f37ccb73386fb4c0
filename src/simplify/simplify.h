#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graphlathe/options.h"
#include "ir/model.h"
#include "rewrite/worklist.h"

namespace lathe::core::simplify {

/// What a run did.
struct Outcome {
  std::map<std::string, std::uint64_t> rewrites;  // How often each rule and pass fired.
  /// Which rewrite touched which value, and the names of the rewrites.
  std::deque<rewrite::Touch> touches;
  std::vector<std::string> rewrite_names;
  std::vector<Diagnostic> warnings;
  std::vector<std::string> remarks;  // For the summary: what was assumed, and which flag would gain more.
  /// Which nodes the result may have, for the later stages. Nothing where the model was left as it is, and is not
  /// inferred.
  std::optional<target::Legality> legality;
};

/// Whether the model's nodes are the user's, or were made of a TensorFlow or TFLite model.
enum class Origin : std::uint8_t { Onnx, Lowered };

/// Simplifies an ONNX model in place. If it throws, the model is in no fit state.
Outcome run(Model& model, const SimplifyOptions& options, const target::Target& target, Origin origin);

/// Raises the opset of a model without functions, in forms that ONNX Runtime takes, and simplifies nothing.
void change_opset(Model& model, int opset);

/// Every built-in rule and pass, in the order in which they are tried.
std::vector<rewrite::Rewrite> builtin_rewrites();

/// Inlines the model's functions if that shows a quirk of the target, which can be mended only then.
void inline_for_target(Model& model, const target::Legality& legality, bool distinct_dims);

}  // namespace lathe::core::simplify
