#pragma once

#include <optional>
#include <string>

#include "ir/model.h"

namespace lathe::core::ops {

/// Adds standard operators to a graph, in the form that the model's opset wants, and infers their outputs at once.
/// An operator on small constants gives a constant and no node.
class Builder {
 public:
  /// New nodes go before `before`, or at the end.
  explicit Builder(Graph& graph, Node* before = nullptr) : graph_(&graph), before_(before) {}
  virtual ~Builder() = default;
  Builder(const Builder&) = default;
  Builder& operator=(const Builder&) = default;

  Graph& graph() const { return *graph_; }
  Model& model() const { return graph_->model(); }
  int opset() const { return model().opset(); }
  void move_to(Graph& graph, Node* before = nullptr);
  /// New nodes and values are named after `stem`, which must outlive their making.
  void name_after(std::string_view stem) { stem_ = stem; }

  /// Always makes a node. Trailing omitted inputs are dropped.
  Node* node(Op op, const Values& inputs, Attributes attributes = {}, std::size_t output_count = 1);
  Value* op(Op op, const Values& inputs, Attributes attributes = {});
  /// The operator and attributes of `model_node`, which has one output and no subgraphs, on other inputs.
  Value* like(const Node& model_node, const Values& inputs);

  /// An initializer of the main graph, which every subgraph sees.
  virtual Value* constant(Tensor tensor);
  Value* ints(const Ints& values) { return constant(Tensor::vector(values)); }
  Value* scalar(ElementType type, double value) { return constant(Tensor::scalar(type, value)); }

  // Where one of these would do nothing, it gives back its input.
  Value* cast(Value* x, ElementType to);
  Value* transpose(Value* x, const Ints& perm);
  Value* squeeze(Value* x, const Ints& axes);
  Value* unsqueeze(Value* x, const Ints& axes);
  Value* concat(const Values& parts, std::int64_t axis);

  /// In `target`, 0 copies a dimension and -1 takes the rest.
  Value* reshape(Value* x, const Ints& target) { return op(Op::Reshape, {x, ints(target)}); }
  /// Steps other than 1 need opset 10.
  Value* slice(Value* x, const Ints& starts, const Ints& ends, const Ints& axes, const Ints& steps = {});
  Values split(Value* x, std::int64_t axis, const Ints& sizes);
  /// No axes means all.
  Value* reduce(Op reduction, Value* x, const Ints& axes, bool keep_dims);
  /// All the begins, then all the ends.
  Value* pad(Value* x, const Ints& pads, std::string_view mode = "constant", double fill = 0);
  Value* clip(Value* x, std::optional<double> low, std::optional<double> high);

 private:
  /// `op` with a list that is an attribute or the second input, as the opset has it.
  Node* with_list(Op op, Value* x, std::string_view name, const Ints& list, Attributes attributes,
                  std::size_t output_count = 1);
  Value* folded(Node& node);

  Graph* graph_;
  Node* before_;
  std::string_view stem_;
};

}  // namespace lathe::core::ops
