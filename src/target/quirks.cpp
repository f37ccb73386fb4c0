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

/// How a pool with `ceil_mode` goes along an axis of a known size.
struct Sweep {
  std::int64_t last_start;  // Of the window that ONNX's inference takes for the last.
  std::int64_t size;
  std::int64_t stride;
  std::int64_t extent;

  bool has_idle_window() const { return last_start >= size; }
  /// How far the last window that is computed reaches past the input.
  std::int64_t overhang() const { return last_start - (has_idle_window() ? stride : 0) + extent - size; }
};

/// One for each spatial axis; nothing where that is not known.
std::vector<std::optional<Sweep>> sweeps_of(const Node& pool) {
  const Ints kernel = pool.get_ints("kernel_shape");
  const Ints strides = pool.get_ints("strides", Ints(kernel.size(), 1));
  const Ints dilations = pool.get_ints("dilations", Ints(kernel.size(), 1));
  const Ints pads = pool.get_ints("pads", Ints(2 * kernel.size()));
  std::vector<std::optional<Sweep>> sweeps(kernel.size());
  const bool is_inferred = pool.output() != nullptr && pool.output()->rank() == kernel.size() + 2 &&
                           pool.input(0)->rank() == kernel.size() + 2;
  if (!is_inferred || strides.size() != kernel.size() || dilations.size() != kernel.size() ||
      pads.size() != 2 * kernel.size())
    return sweeps;
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    const Dim& size = (*pool.input(0)->shape())[i + 2];
    const Dim extent = (Dim(kernel[i]) - 1) * dilations[i] + 1;
    const Dim start = ceil_div(size + pads[i] + pads[i + kernel.size()] - extent, strides[i]) * strides[i] - pads[i];
    if (start.is_number() && (start + extent).is_number())
      sweeps[i] = Sweep{*start.number(), *size.number(), strides[i], *extent.number()};
  }
  return sweeps;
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

bool moves_first_axis_behind_batch(const Ints& perm) {
  for (std::size_t axis = 0; axis + 2 < perm.size(); ++axis) {
    if (perm[axis] != static_cast<std::int64_t>(axis) + 1) return false;
  }
  return perm.size() > 2;
}

/// A truth that holds whenever `graph` runs, and that no runtime can know beforehand; null if there is none at hand.
Value* truth_within(const Graph& graph, ops::Builder& builder) {
  for (const Graph* scope = &graph; scope->parent() != nullptr; scope = scope->outer()) {
    const Node& owner = *scope->parent();
    if (owner.is(Op::Loop)) return scope->inputs().size() > 1 ? scope->inputs()[1] : nullptr;
    if (!owner.is(Op::If) || owner.input(0) == nullptr || owner.input(0)->constant() != nullptr) continue;
    return scope == owner.get_graph("then_branch") ? owner.input(0) : builder.op(Op::Not, {owner.input(0)});
  }
  return nullptr;
}

}  // namespace

bool is_misjudged_pool(const Node& node) {
  if (!ops::has_trait(node.op(), ops::kPools) || ops::get_int(node, "ceil_mode") == 0 || node.model().opset() >= 22)
    return false;
  if (node.input(0) == nullptr || ops::get_string(node, "auto_pad").starts_with("SAME")) return false;
  const auto sweeps = sweeps_of(node);
  return std::any_of(sweeps.begin(), sweeps.end(), [](const auto& sweep) { return sweep && sweep->has_idle_window(); });
}

bool mend_misjudged_pool(Node& node) {
  const auto sweeps = sweeps_of(node);
  const Ints kernel = node.get_ints("kernel_shape");
  Ints pads = node.get_ints("pads", Ints(2 * sweeps.size()));
  for (std::size_t i = 0; i < sweeps.size(); ++i) {
    if (!sweeps[i]) return false;
    const std::int64_t needed = std::max<std::int64_t>(sweeps[i]->overhang(), 0);
    // An average that counts padding does not count what a window has beyond that.
    const bool changes_count = needed > pads[i + sweeps.size()] && ops::get_int(node, "count_include_pad") != 0;
    if (changes_count || needed >= kernel[i]) return false;
    pads[i + sweeps.size()] = needed;
  }
  node.remove_attribute("auto_pad");
  node.remove_attribute("ceil_mode");
  node.set("pads", pads);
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

bool mend_unfit_node(Node& node) {
  if (node.graph().parent() == nullptr || node.has_subgraphs() || node.model().opset() < 9) return false;
  std::vector<Diagnostic> faults;
  ops::infer(node, &faults);
  ops::Builder builder = builder_before(node);
  Value* truth = faults.empty() ? nullptr : truth_within(node.graph(), builder);
  if (truth == nullptr) return false;
  const auto is_computed = [](const Value* input) {
    return input != nullptr && input->constant() == nullptr && input->shape() != nullptr;
  };
  const bool has_computed = std::any_of(node.inputs().begin(), node.inputs().end(), is_computed);
  bool changed = false;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    Value* input = node.input(port);
    if (input == nullptr || input->shape() == nullptr || !(has_computed ? is_computed(input) : port == 0)) continue;
    // Compress keeps all of the shape, but how much it keeps is not known before it runs.
    Value* keep = builder.op(Op::Expand, {builder.reshape(truth, {1}), builder.ints({std::ssize(*input->shape())})});
    node.set_input(port,
                   builder.op(Op::Reshape, {input, builder.op(Op::Compress, {builder.op(Op::Shape, {input}), keep})}));
    changed = true;
  }
  return changed;
}

bool mend_empty_target(Node& node) {
  Value* target = node.is(Op::Reshape) && node.model().opset() >= 9 ? node.input(1) : nullptr;
  if (target == nullptr || target->producer(Op::Concat) == nullptr || !target->shape_values) return false;
  const Shape& entries = *target->shape_values;
  const Shape* input = node.input(0)->shape();
  bool names_zero = false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const bool copies_zero = input != nullptr && i < input->size() && (*input)[i] == Dim(0);
    names_zero |= entries[i] == Dim(0) && (copies_zero || ops::get_int(node, "allowzero") != 0);
  }
  if (!names_zero || std::all_of(entries.begin(), entries.end(), [](const Dim& entry) { return entry.is_known(); }))
    return false;
  ops::Builder builder = builder_before(node);
  Value* all = builder.op(Op::Greater, {target, builder.scalar(ElementType::Int64, -2)});
  node.set_input(1, builder.op(Op::Compress, {target, all}));
  return true;
}

bool mend_transposed_batch(Node& node) {
  if (!node.is(Op::MatMul) || node.input(0) == nullptr || node.input(1) == nullptr) return false;
  if (node.input(0)->rank() == node.input(1)->rank()) return false;
  bool changed = false;
  for (std::size_t port = 0; port < 2; ++port) {
    Value* operand = node.input(port);
    const Node* cast = operand->producer(Op::Cast);
    // The runtime itself puts a Cast before a product in float16.
    if (cast == nullptr && operand->element() != ElementType::Float16) continue;
    const Value* source = cast != nullptr ? cast->input(0) : operand;
    const Node* transpose = source != nullptr ? source->producer(Op::Transpose) : nullptr;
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

bool mend_lost_kernel(Node& node) {
  Value* x = node.input(0);
  if (x == nullptr || node.output() == nullptr) return false;
  ops::Builder builder = builder_before(node);
  const auto runs = [&](Op op) { return default_target().runs(op, builder.opset(), x->element()); };
  if (node.is(Op::Relu) && runs(Op::Max)) {
    take_place_of(node, builder.op(Op::Max, {x, builder.scalar(x->element(), 0)}));
  } else if (node.is(Op::Swish) && runs(Op::Sigmoid)) {
    const float alpha = ops::get_float(node, "alpha");
    Value* scaled = alpha == 1 ? x : builder.op(Op::Mul, {x, builder.scalar(x->element(), alpha)});
    take_place_of(node, builder.op(Op::Mul, {x, builder.op(Op::Sigmoid, {scaled})}));
  } else if (node.is(Op::Softplus) && x->element() == ElementType::Float16) {
    take_place_of(node, builder.cast(builder.like(node, {builder.cast(x, ElementType::Float32)}), x->element()));
  } else {
    return false;
  }
  return true;
}

}  // namespace lathe::core::target
