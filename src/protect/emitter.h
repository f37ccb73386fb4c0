#pragma once

#include "ir/model.h"

namespace lathe::core::protect {

/// Adds nodes to a graph just as they are given. Unlike `ops::Builder` it folds nothing, and keeps its constants
/// in nodes, as the body of a function must.
class Emitter {
 public:
  /// New nodes go before `before`, or at the end.
  explicit Emitter(Graph& graph, Node* before = nullptr) : graph_(graph), before_(before) {}

  Value* op(Op op, const Values& inputs, Attributes attributes = {}) const {
    Node* node = graph_.add_node(op, inputs, 1, before_);
    for (Attribute& attribute : attributes) node->set(std::move(attribute));
    return node->output();
  }
  Value* constant(Tensor tensor) const {
    // Before opset 9, where there are no functions, Constant gives only floats.
    if (graph_.model().opset() < 9) return graph_.add_initializer("", std::move(tensor));
    return op(Op::Constant, {}, {{"value", std::move(tensor)}});
  }
  Value* real(double number) const { return constant(Tensor::scalar(ElementType::Float32, number)); }
  Value* integer(std::int64_t number) const { return constant(Tensor::of<std::int64_t>({}, {number})); }
  Value* ints(const Ints& numbers) const { return constant(Tensor::vector(numbers)); }
  Value* cast(Value* x, ElementType to) const { return op(Op::Cast, {x}, {{"to", static_cast<std::int64_t>(to)}}); }

 private:
  Graph& graph_;
  Node* before_;
};

}  // namespace lathe::core::protect
