#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graphlathe/options.h"
#include "ir/model.h"
#include "rewrite/rewriter.h"

namespace lathe::core::simplify {

/// What a run did.
struct Outcome {
  std::map<std::string, std::uint64_t> rewrites;  // How often each rule and pass fired.
  std::uint64_t rewrite_count = 0;                // What `max_rewrites` limits.
  /// Where `max_rewrites` was reached: the last rewrite's name, and the place of its node.
  std::string last_rewrite;
  std::string last_place;
  std::vector<Diagnostic> warnings;
  std::vector<std::string> remarks;  // For the summary: what was assumed, and which flag would gain more.
};

/// Simplifies an ONNX model in place. If it throws, the model is in no fit state.
Outcome run(Model& model, const SimplifyOptions& options);

/// Every built-in rule and pass, in the order in which they are tried.
std::vector<rewrite::Rewrite> builtin_rewrites();

}  // namespace lathe::core::simplify
