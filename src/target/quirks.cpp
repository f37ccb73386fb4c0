#include "target/quirks.h"

#include <algorithm>

#include "ir/dead_code.h"
#include "ops/builder.h"
#include "ops/ops.h"
#include "target/target.h"

namespace lathe::core::target {
namespace {

ops::Builder builder_before(Node& node) {
  ops::Builder builder(node.graph(), &node);
  builder.name_after(node.name());
  return builder;
}

void take_place_of(Node& old, Value* value) {
  value->set_name(old.output()->name());
  old.output()->replace_uses_with(value);
  erase_dead_from(&old);
}

bool is_scalar_constant(const Value* value) {
  return value != nullptr && value->constant() != nullptr && value->constant()->count() == 1;
}

/// Whether the runtime's optimiser takes a DequantizeLinear past the node.
bool passes_quantization_on(const Node& node) {
  return (ops::has_trait(node.op(), ops::kReshapes) && !node.is(Op::Flatten)) || node.is(Op::Transpose) ||
         node.is(Op::Slice) || node.is(Op::MaxPool);
}

/// Whether a subgraph reads what `view` gives, or a further view of that.
bool reaches_subgraph(const Node& view) {
  for (std::vector<const Node*> pending{&view}; !pending.empty();) {
    const Value* result = pending.back()->output();
    pending.pop_back();
    for (const Use& use : result->uses()) {
      if (&use.node->graph() != &view.graph()) return true;
      if (use.port == 0 && passes_quantization_on(*use.node) && use.node->output() != nullptr)
        pending.push_back(use.node);
    }
  }
  return false;
}

/// Hides what computes an operand from the optimiser, which removes an Identity or a Reshape that does nothing.
void set_apart(Node& node, std::size_t port) {
  node.set_input(port, builder_before(node).op(Op::Concat, {node.input(port)}, {{"axis", std::int64_t{0}}}));
}

/// Whether `value` is a Tanh, with or without a Cast behind it.
bool is_tanh(const Value* value) {
  const Node* cast = value != nullptr ? value->producer(Op::Cast) : nullptr;
  const Value* source = cast != nullptr ? cast->input(0) : value;
  return source != nullptr && source->producer(Op::Tanh) != nullptr;
}

/// What `value` is a Cast or a multiple of; null if it is neither.
const Value* before_cast_or_factor(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr) return nullptr;
  if (node->is(Op::Cast) || ((node->is(Op::Mul) || node->is(Op::Div)) && is_scalar_constant(node->input(1))))
    return node->input(0);
  return node->is(Op::Mul) && is_scalar_constant(node->input(0)) ? node->input(1) : nullptr;
}

bool moves_first_axis_behind_batch(const Ints& perm) {
  for (std::size_t axis = 0; axis + 2 < perm.size(); ++axis) {
    if (perm[axis] != static_cast<std::int64_t>(axis) + 1) return false;
  }
  return perm.size() > 2;
}

/// Whether `value` is a MatMulInteger's result, scaled and with a bias.
bool is_integer_product(const Value* value, int steps_left = 3) {
  const Node* node = value != nullptr ? value->producer() : nullptr;
  if (node == nullptr || node->is(Op::MatMulInteger)) return node != nullptr;
  return steps_left > 0 && ops::has_trait(node->op(), ops::kElementwise) &&
         std::ranges::any_of(node->inputs(), [&](const Value* x) { return is_integer_product(x, steps_left - 1); });
}

}  // namespace

bool mend_slow_residual(Node& node) {
  if (!node.is(Op::Add) || node.input(0) == nullptr || node.input(1) == nullptr || node.output() == nullptr)
    return false;
  if (node.input(0)->rank() != 3 || node.input(0)->type.shape != node.input(1)->type.shape) return false;
  const auto normalises = [](const Use& use) {
    return use.node->is(Op::LayerNormalization) || use.node->is(Op::ReduceMean);
  };
  if (node.output()->element() != ElementType::Float32 || std::ranges::none_of(node.output()->uses(), normalises) ||
      std::ranges::none_of(node.inputs(), [](const Value* x) { return is_integer_product(x); }))
    return false;
  take_place_of(node, builder_before(node).op(Op::Sum, node.inputs()));
  return true;
}

bool mend_dequantized_view(Node& node) {
  const Node* dequantize = node.input(0) != nullptr ? node.input(0)->producer(Op::DequantizeLinear) : nullptr;
  if (dequantize == nullptr || !passes_quantization_on(node) || node.output() == nullptr) return false;
  Value* stored = dequantize->input(0);
  const bool loses_type = node.model().opset() >= 21 && stored->element() == ElementType::Int8;
  if (!(loses_type || (bit_width(stored->element()) == 8 && reaches_subgraph(node))) ||
      !is_scalar_constant(dequantize->input(1)) || !is_scalar_constant(dequantize->input(2)) ||
      !default_target().runs(node.op(), node.model().opset(), stored->element()))
    return false;
  const auto is_requantized = [](const Use& use) { return use.node->is(Op::QuantizeLinear); };
  if (stored->constant() != nullptr ||
      std::all_of(node.output()->uses().begin(), node.output()->uses().end(), is_requantized))
    return false;
  if (node.is(Op::MaxPool) && (node.outputs().size() > 1 || !(dequantize->input(1)->constant_splat() > 0)))
    return false;
  ops::Builder builder = builder_before(node);
  Values inputs = node.inputs();
  inputs[0] = stored;
  Value* viewed = builder.like(node, inputs);
  take_place_of(node, builder.like(*dequantize, {viewed, dequantize->input(1), dequantize->input(2)}));
  return true;
}

bool mend_transposed_batch(Node& node) {
  if (!node.is(Op::MatMul) || node.input(0) == nullptr || node.input(1) == nullptr) return false;
  if (node.input(0)->rank() == node.input(1)->rank()) return false;
  bool changed = false;
  for (std::size_t port = 0; port < 2; ++port) {
    // The runtime itself puts a Cast before a product in float16.
    bool has_cast = node.input(port)->element() == ElementType::Float16;
    const Value* source = node.input(port);
    while (const Value* earlier = before_cast_or_factor(*source)) {
      has_cast |= earlier->element() != source->element();
      source = earlier;
    }
    const Node* transpose = has_cast ? source->producer(Op::Transpose) : nullptr;
    const Ints perm = transpose != nullptr ? transpose->get_ints("perm") : Ints();
    if (!moves_first_axis_behind_batch(perm)) continue;
    set_apart(node, port);
    changed = true;
  }
  return changed;
}

bool mend_shared_half(Node& node) {
  if (!node.is(Op::Mul) || node.input(0) == nullptr || node.input(1) == nullptr) return false;
  if (node.input(0)->element() != ElementType::Float16) return false;
  const auto is_half = [](const Value* factor) { return factor != nullptr && factor->constant_splat() == 0.5; };
  for (std::size_t port = 0; port < 2; ++port) {
    const Value& shared = *node.input(port);
    const Node* halving = shared.uses().size() > 1 && shared.rank() > 0 ? shared.producer(Op::Mul) : nullptr;
    const Node* gate = node.input(1 - port)->producer(Op::Add);
    if (halving == nullptr || gate == nullptr || !std::ranges::any_of(halving->inputs(), is_half) ||
        !std::ranges::any_of(gate->inputs(), is_tanh))
      continue;
    set_apart(node, port);
    return true;
  }
  return false;
}

bool mend_quantized_view(Node& node) {
  const Value* x = node.is(Op::QuantizeLinear) && node.input(1) != nullptr ? node.input(0) : nullptr;
  if (x == nullptr || x->producer() == nullptr || !passes_quantization_on(*x->producer())) return false;
  if (x->element() == node.input(1)->element() || x->element() == ElementType::Undefined || !(x->rank() > 0))
    return false;
  set_apart(node, 0);
  return true;
}

bool mend_lost_kernel(Node& node) {
  Value* x = node.input(0);
  if (x == nullptr || node.output() == nullptr) return false;
  const ElementType type = node.output()->element();
  ops::Builder builder = builder_before(node);
  const auto runs = [&](Op op) { return default_target().runs(op, builder.opset(), type); };
  if (node.is(Op::Relu) && runs(Op::Max)) {
    take_place_of(node, builder.op(Op::Max, {x, builder.scalar(type, 0)}));
  } else if (node.is(Op::Swish) && runs(Op::Sigmoid)) {
    const float alpha = ops::get_float(node, "alpha");
    Value* scaled = alpha == 1 ? x : builder.op(Op::Mul, {x, builder.scalar(type, alpha)});
    take_place_of(node, builder.op(Op::Mul, {x, builder.op(Op::Sigmoid, {scaled})}));
  } else if (node.is(Op::Softplus) && type == ElementType::Float16) {
    take_place_of(node, builder.cast(builder.like(node, {builder.cast(x, ElementType::Float32)}), type));
  } else {
    return false;
  }
  return true;
}

}  // namespace lathe::core::target
