#include "target/block_weights.h"

#include <algorithm>
#include <limits>

#include "ir/dead_code.h"
#include "ops/builder.h"
#include "ops/ops.h"

namespace lathe::core::target {
namespace {

/// Whether the runtime makes a constant of it as it loads the model.
bool folds(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr) return value.constant() != nullptr;
  const bool converts = node->is(Op::Cast) || ops::has_trait(node->op(), ops::kMoves);
  return converts &&
         std::ranges::all_of(node->inputs(), [](const Value* each) { return each == nullptr || folds(*each); });
}

/// All of `operand`, as a value that no other node gives. Each reader ends its Slice elsewhere beyond the last row, or
/// the runtime would merge them.
Value* copy_for(const Node& product, Value* operand, ops::Builder& builder) {
  const auto cast = [&](Value* x, ElementType to) {
    return x->element() == to ? x : builder.node(Op::Cast, {x}, {{"to", static_cast<std::int64_t>(to)}})->output();
  };
  const ElementType type = operand->element();
  const std::int64_t end = std::numeric_limits<std::int32_t>::max() + std::int64_t{product.id()};
  Value* whole = cast(operand, bit_width(type) < 8 ? ElementType::Int8 : type);  // Slice takes no int4.
  return cast(builder.node(Op::Slice, {whole, builder.ints({0}), builder.ints({end})})->output(), type);
}

}  // namespace

bool mend_block_weight(Node& product) {
  if ((!product.is(Op::MatMul) && !product.is(Op::Gemm)) || product.input(0) == nullptr ||
      product.input(1) == nullptr) {
    return false;
  }
  Node* dequantize = product.input(1)->producer(Op::DequantizeLinear);
  if (dequantize == nullptr || product.input(1)->rank() != 2U || ops::get_int(*dequantize, "block_size") == 0)
    return false;
  Values operands = dequantize->inputs();
  core::erase(operands, nullptr);
  if (!std::ranges::all_of(operands, [](const Value* operand) { return folds(*operand); })) return false;

  Graph& graph = product.graph();
  const bool is_own = product.input(1)->uses().size() == 1 && &dequantize->graph() == &graph;
  ops::Builder builder(graph, &product);
  builder.name_after(dequantize->output()->name());
  bool changed = !is_own;
  for (Value*& operand : operands) {
    const bool is_shared = !is_own || operand->uses().size() > 1;
    if (!is_shared && &operand->graph() == &graph) continue;
    changed = true;
    if (!is_shared && operand->is_initializer()) {
      graph.move_initializer(*operand);
    } else {
      operand = copy_for(product, operand, builder);
    }
  }
  if (!changed) return false;
  product.set_input(1, builder.node(Op::DequantizeLinear, operands, dequantize->attributes())->output());
  erase_dead_from(dequantize);
  return true;
}

}  // namespace lathe::core::target
