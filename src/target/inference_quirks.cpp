#include "target/inference_quirks.h"

#include <algorithm>

#include "ops/builder.h"
#include "ops/ops.h"

namespace lathe::core::target {
namespace {

/// Compress, which all hiding needs.
constexpr int kFirstHidingOpset = 9;
constexpr std::int64_t kLongestSetting = 64;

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

bool counts_idle_window(const Node& node) {
  if (!ops::has_trait(node.op(), ops::kPools) || ops::get_int(node, "ceil_mode") == 0 || node.model().opset() >= 22)
    return false;
  if (node.input(0) == nullptr || ops::get_string(node, "auto_pad").starts_with("SAME")) return false;
  const auto sweeps = sweeps_of(node);
  return std::any_of(sweeps.begin(), sweeps.end(), [](const auto& sweep) { return sweep && sweep->has_idle_window(); });
}

bool pad_explicitly(Node& node) {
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

bool pads_without_dilation(const Node& node) {
  if (!ops::has_trait(node.op(), ops::kPools) || !ops::get_string(node, "auto_pad").starts_with("SAME")) return false;
  const Ints dilations = node.get_ints("dilations");
  if (node.input(0)->rank() != dilations.size() + 2) return false;
  for (std::size_t i = 0; i < dilations.size(); ++i) {
    if (dilations[i] != 1 && (*node.input(0)->shape())[i + 2].is_number()) return true;
  }
  return false;
}

/// Our own inference leaves a size open just where the two roundings differ.
bool rounds_in_two_ways(const Node& node) {
  if (!node.is(Op::Resize) && !node.is(Op::Upsample)) return false;
  const Value* scales = node.input(node.is(Op::Upsample) || node.model().opset() < 11 ? 1 : 2);
  const Shape* from = node.input(0)->shape();
  if (scales == nullptr || scales->constant() == nullptr || from == nullptr || node.output()->rank() != from->size())
    return false;
  for (std::size_t axis = 0; scales->constant()->count() > 0 && axis < from->size(); ++axis) {
    if ((*from)[axis].is_number() && !(*node.output()->shape())[axis].is_number()) return true;
  }
  return false;
}

/// A truth that holds whenever `graph` runs, and that no runtime can know beforehand; null if there is none at hand.
Value* truth_within(const Graph& graph, ops::Builder& builder) {
  // A condition of several elements is at fault itself, and so would be each node that we made of it.
  const auto is_condition = [](const Value* value) {
    return value != nullptr && (value->shape() == nullptr || known_count(*value->shape()).value_or(1) == 1);
  };
  for (const Graph* scope = &graph; scope->parent() != nullptr; scope = scope->outer()) {
    const Node& owner = *scope->parent();
    if (owner.is(Op::Loop))
      return scope->inputs().size() > 1 && is_condition(scope->inputs()[1]) ? scope->inputs()[1] : nullptr;
    if (!owner.is(Op::If) || !is_condition(owner.input(0)) || owner.input(0)->constant() != nullptr) continue;
    return scope == owner.get_graph("then_branch") ? owner.input(0) : builder.op(Op::Not, {owner.input(0)});
  }
  return nullptr;
}

/// Another such truth, for any graph: it depends on none of the elements of `computed`, but seems to.
Value* truth_from(Value* computed, ops::Builder& builder) {
  Value* none = builder.cast(builder.slice(builder.reshape(computed, {-1}), {0}, {0}, {0}), ElementType::Float32);
  Value* one = builder.reshape(builder.scalar(ElementType::Float32, 1), {1});
  return builder.cast(builder.concat({one, none}, 0), ElementType::Bool);
}

/// Compress keeps all of `list`, but how much it keeps is not known before it runs.
Value* hidden(Value* list, std::int64_t length, Value* truth, ops::Builder& builder) {
  return builder.op(Op::Compress,
                    {list, builder.op(Op::Expand, {builder.reshape(truth, {1}), builder.ints({length})})});
}

Value* hidden_shape_of(Value* x, Value* truth, ops::Builder& builder) {
  return hidden(builder.op(Op::Shape, {x}), std::ssize(*x->shape()), truth, builder);
}

/// The runtime's kernel looks at a constant divisor when it is made.
bool divides_by_zero(const Node& node) {
  const Tensor* divisor =
      (node.is(Op::Div) || node.is(Op::Mod)) && node.input(1) != nullptr ? node.input(1)->constant() : nullptr;
  return divisor != nullptr && is_integer(divisor->type()) && divisor->count() <= kLongestSetting &&
         std::ranges::count(divisor->to_reals(), 0) > 0;
}

}  // namespace

bool is_misjudged(const Node& node) {
  if (node.input(0) == nullptr || node.output() == nullptr) return false;
  return counts_idle_window(node) || pads_without_dilation(node) || rounds_in_two_ways(node);
}

bool mend_misjudged(Node& node) {
  if (counts_idle_window(node) && pad_explicitly(node)) return true;
  Value* x = node.input(0);
  if (x->constant() != nullptr || node.model().opset() < kFirstHidingOpset) return false;
  ops::Builder builder(node.graph(), &node);
  builder.name_after(node.name());
  Value* sizes = builder.reshape(hidden_shape_of(x, truth_from(x, builder), builder), {std::ssize(*x->shape())});
  node.set_input(0, builder.op(Op::Reshape, {x, sizes}));
  return true;
}

bool mend_unfit_node(Node& node) {
  if (node.graph().parent() == nullptr || node.has_subgraphs() || node.model().opset() < kFirstHidingOpset)
    return false;
  std::vector<Diagnostic> faults;
  ops::infer(node, &faults);
  ops::Builder builder(node.graph(), &node);
  builder.name_after(node.name());
  Value* truth = faults.empty() && !divides_by_zero(node) ? nullptr : truth_within(node.graph(), builder);
  if (truth == nullptr) return false;
  const auto is_computed = [](const Value* input) {
    return input != nullptr && input->constant() == nullptr && input->shape() != nullptr;
  };
  const bool has_computed = std::any_of(node.inputs().begin(), node.inputs().end(), is_computed);
  bool changed = false;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    Value* input = node.input(port);
    if (input == nullptr || input->shape() == nullptr) continue;
    const Tensor* constant = input->constant();
    if (constant != nullptr && is_integer(constant->type()) && constant->count() > 0 &&
        constant->count() <= kLongestSetting) {
      node.set_input(port, builder.reshape(hidden(input, constant->count(), truth, builder), constant->dims()));
    } else if (has_computed ? is_computed(input) : port == 0) {
      node.set_input(port, builder.op(Op::Reshape, {input, hidden_shape_of(input, truth, builder)}));
    } else {
      continue;
    }
    changed = true;
  }
  return changed;
}

bool mend_empty_target(Node& node) {
  Value* target = node.is(Op::Reshape) && node.model().opset() >= kFirstHidingOpset ? node.input(1) : nullptr;
  if (target == nullptr || target->producer(Op::Concat) == nullptr || !target->shape_values) return false;
  const Shape& entries = *target->shape_values;
  const Shape* input = node.input(0)->shape();
  bool names_zero = false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const bool copies_zero = input != nullptr && i < input->size() && (*input)[i] == Dim(0);
    names_zero |= entries[i] == Dim(0) && (copies_zero || ops::get_int(node, "allowzero") != 0);
  }
  if (!names_zero || std::all_of(entries.begin(), entries.end(), [](const Dim& entry) { return entry.is_number(); }))
    return false;
  ops::Builder builder(node.graph(), &node);
  builder.name_after(node.name());
  // It follows no values through a Compress, so the truth may be a constant.
  node.set_input(1, hidden(target, std::ssize(entries), builder.scalar(ElementType::Bool, 1), builder));
  return true;
}

}  // namespace lathe::core::target
