#pragma once

// The frame of a conversion to ONNX, whatever the source format.

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "graphlathe/options.h"
#include "ops/builder.h"

namespace lathe::core::lowering {

using ops::Builder;

/// What a lowering throws for a node that it cannot express. Whoever walks the graph catches it, and notes it.
struct Refusal {
  std::string reason;  // A clause, such as `the axis is not a constant`.
};

[[noreturn]] void refuse(std::string reason);

/// The operators that could not be lowered, so that one run lists them all.
class Refusals {
 public:
  /// `node` is of the source model. An empty reason says that the operator has no lowering at all.
  /// A node counts once, however often it is added.
  void add(const Node& node, std::string reason = {});
  /// The same under another name than the node's type, with advice for the user.
  void add(const Node& node, std::string operator_name, std::string reason, std::string advice);
  bool empty() const { return entries_.empty(); }
  /// Throws an `unsupported-operator` for each operator and reason, with its count and its first node.
  void fail_if_any() const;

 private:
  struct Entry {
    std::vector<const Node*> nodes;
    std::string advice;
  };
  std::map<std::pair<std::string, std::string>, Entry> entries_;
};

/// Starts the conversion again at `opset`, if the model's is lower. The summary says that `what` needed it.
void require_opset(const Builder& builder, int opset, std::string_view what);

/// Makes an ONNX model, and has `fill` give its main graph inputs, nodes and outputs. It takes over the name, files and
/// remarks of `source`, checks the options, throws what was refused, and turns the chosen inputs and outputs to NCHW.
/// `fill` is called anew, on a fresh model, after each `require_opset` that was not met.
std::unique_ptr<Model> convert(const Model& source, const ConvertOptions& options,
                               const std::function<void(Builder&, Refusals&)>& fill);

}  // namespace lathe::core::lowering
