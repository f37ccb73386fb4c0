// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) * scale + bias, and the same without the mean and the bias.

#include <algorithm>
#include <cmath>

#include "analysis/emptiness.h"
#include "base/checked.h"
#include "ops/axes.h"
#include "ops/ops.h"
#include "simplify/fusion/pattern.h"

namespace lathe::core::simplify::fusion {
namespace {

/// A scale of ones that a fusion has to make up is no larger than this.
constexpr std::int64_t kLargestMadeScale = 1 << 14;
/// Over fewer channels, the operator's work for each position outweighs what it saves.
constexpr std::int64_t kFewestMovedChannels = 32;

/// Neighbouring axes, from `first` up to `end`.
struct AxisRun {
  std::size_t first = 0;
  std::size_t end = 0;

  bool contains(std::size_t axis) const { return axis >= first && axis < end; }
  bool operator==(const AxisRun&) const = default;
};

struct Normalization {
  Node* root;                 // Sqrt, or Pow by a half.
  bool root_inverts = false;  // Pow by minus a half.
  Node* square = nullptr;
  double epsilon = 0;
  AxisRun axes;
  Value* x = nullptr;
  Value* mean = nullptr;  // Null unless it is taken off.
  Value* scale = nullptr;
  Value* bias = nullptr;
  Node* end = nullptr;
  Nodes nodes;

  std::size_t rank() const { return x->shape()->size(); }
  bool is_trailing() const { return axes.end == rank(); }
  Shape normalized() const { return {x->shape()->data() + axes.first, x->shape()->data() + axes.end}; }
};

/// The axes of a ReduceMean that keeps them, if they are neighbours.
std::optional<AxisRun> averaged_axes(const Node* mean) {
  if (mean == nullptr || ops::get_int(*mean, "keepdims") == 0) return std::nullopt;
  std::vector<std::size_t> axes;
  for (const std::int64_t given : ops::ints_of(*mean, "axes", 1).value_or(Ints())) {
    const auto axis = ops::front_axis(given, mean->input(0)->rank().value_or(0));
    if (!axis) return std::nullopt;
    axes.push_back(*axis);
  }
  std::sort(axes.begin(), axes.end());
  const auto is_gap = [](std::size_t a, std::size_t b) { return a + 1 != b; };
  if (axes.empty() || std::adjacent_find(axes.begin(), axes.end(), is_gap) != axes.end()) return std::nullopt;
  return AxisRun{axes.front(), axes.back() + 1};
}

Value* squared_value(const Node* node) {
  if (node == nullptr) return nullptr;
  const Tensor* exponent = node->is(Op::Pow) ? node->input(1)->constant() : nullptr;
  const bool squares = exponent != nullptr ? exponent->count() == 1 && exponent->splat() == 2
                                           : node->is(Op::Mul) && node->input(0) == node->input(1);
  return squares ? node->input(0) : nullptr;
}

/// sqrt(mean(x^2) + epsilon).
std::optional<Normalization> match_deviation(Node& root) {
  const double power = root.is(Op::Sqrt) ? 0.5 : scalar(root.input(1)).value_or(0);
  if (std::fabs(power) != 0.5) return std::nullopt;
  const Line line = as_line(root.input(0));
  Node* variance = line.base->producer(Op::ReduceMean);
  const auto axes = averaged_axes(variance);
  if (!axes || line.scale != 1 || line.offset < 0) return std::nullopt;
  Node* square = variance->input(0)->producer();
  Normalization found{&root, power < 0, square, line.offset, *axes, squared_value(square)};
  // A square by Pow has a higher rank than x where the exponent has.
  if (found.x == nullptr || found.x->rank() != variance->input(0)->rank()) return std::nullopt;
  found.nodes = line.nodes;
  add_nodes(found.nodes, {&root, variance, square});
  return found;
}

/// Moves from x - mean(x) back to x.
bool take_in_mean(Normalization& found) {
  Node* difference = found.x->producer(Op::Sub);
  Node* mean = difference != nullptr ? difference->input(1)->producer(Op::ReduceMean) : nullptr;
  if (averaged_axes(mean) != found.axes || mean->input(0) != difference->input(0)) return false;
  found.x = mean->input(0);
  found.mean = mean->output();
  add_nodes(found.nodes, {difference, mean});
  return true;
}

/// Whether `value` has an element for each that is normalised together, as a scale and a bias must.
bool is_weight(const Normalization& found, const Value& value) {
  if (value.rank() < found.rank() - found.axes.first || value.rank() > found.rank()) return false;
  const std::size_t missing = found.rank() - value.shape()->size();
  for (std::size_t axis = missing; axis < found.rank(); ++axis) {
    if ((*value.shape())[axis - missing] != (found.axes.contains(axis) ? (*found.x->shape())[axis] : 1)) return false;
  }
  return true;
}

bool take_out(Values& values, const Value* value) {
  const auto place = std::find(values.begin(), values.end(), value);
  if (place == values.end()) return false;
  values.erase(place);
  return true;
}

/// Whether the product is 1 / deviation, or scale / deviation.
bool take_in_factor(Normalization& found, Product product) {
  if (!take_out(found.root_inverts ? product.above : product.below, found.root->output())) return false;
  if (product.coefficient != 1 || !product.below.empty() || product.above.size() > 1) return false;
  if (!product.above.empty() && !is_weight(found, *product.above[0])) return false;
  found.scale = product.above.empty() ? nullptr : product.above[0];
  add_nodes(found.nodes, product.nodes);
  return true;
}

/// As PyTorch has it: centred / deviation.
std::optional<Normalization> match_quotient(Normalization found) {
  for (Node* end : possible_ends(*found.root)) {
    Product product = as_product(end->output());
    if (!take_out(product.above, found.x) || !take_in_factor(found, product)) continue;
    found.end = end;
    Normalization centred = found;
    if (take_in_mean(centred) && is_function_of(*centred.x, centred.nodes, *end)) return centred;
    return is_function_of(*found.x, found.nodes, *end) ? std::optional(found) : std::nullopt;
  }
  return std::nullopt;
}

/// The terms of a sum, whose Add and Sub nodes go into `nodes`.
void add_terms(Value* value, double sign, std::vector<Product>& terms, Nodes& nodes) {
  Node* node = value->producer();
  const bool open = node != nullptr && (nodes.empty() || value->uses().size() == 1) && nodes.size() < 2;
  if (open && (node->is(Op::Add) || node->is(Op::Sub))) {
    nodes.push_back(node);
    add_terms(node->input(0), sign, terms, nodes);
    add_terms(node->input(1), node->is(Op::Add) ? sign : -sign, terms, nodes);
    return;
  }
  terms.push_back(as_product(value));
  terms.back().coefficient *= sign;
}

/// Whether `end` gives x * factor - mean * factor, with or without a bias.
bool take_in_sum(Normalization& found, Value* factor, Node& end) {
  std::vector<Product> terms;
  Nodes nodes;
  add_terms(end.output(), 1, terms, nodes);
  Values missing = {found.x, found.mean};
  Value* bias = nullptr;
  for (Product& term : terms) {
    const bool scaled = take_out(term.above, factor);
    if (term.above.size() != 1 || !term.below.empty()) return false;
    Value* value = term.above[0];
    if (term.coefficient != (scaled && value == found.mean ? -1 : 1)) return false;
    if (scaled ? !take_out(missing, value) : !is_weight(found, *value)) return false;
    if (!scaled) bias = value;
    add_nodes(nodes, term.nodes);
  }
  add_nodes(nodes, found.nodes);
  if (!missing.empty() || !is_function_of(*found.x, nodes, end)) return false;
  found.nodes = nodes;
  found.bias = bias;
  found.end = &end;
  return true;
}

/// As Keras has it: x * factor + (bias - mean * factor), where factor = scale / deviation.
std::optional<Normalization> match_sum(Normalization found) {
  Value* factor = possible_ends(*found.root).back()->output();
  if (factor->uses().size() != 2 || !take_in_mean(found) || !take_in_factor(found, as_product(factor))) return {};
  Node* user = factor->uses()[0].node;
  if (!user->is(Op::Mul)) return std::nullopt;
  for (Node* end : possible_ends(*user)) {
    if (take_in_sum(found, factor, *end)) return found;
  }
  return std::nullopt;
}

/// Extends the pattern over a following `op` with a value that `fits`, and gives that value.
Value* take_in_next(Normalization& found, Op op, const std::function<bool(const Value&)>& fits) {
  Node* next = sole_user(*found.end, op);
  Value* operand = next != nullptr ? other_input(*next, found.end->output()) : nullptr;
  if (operand == nullptr || !fits(*operand)) return nullptr;
  found.end = next;
  found.nodes.push_back(next);
  return operand;
}

/// Half-precision models normalise in float32 and scale afterwards, which is just what the operators do.
void take_in_casts(Normalization& found) {
  Node* up = found.x->producer(Op::Cast);
  Node* down = sole_user(*found.end, Op::Cast);
  if (up == nullptr || down == nullptr || found.scale != nullptr || found.bias != nullptr) return;
  if (found.x->element() != ElementType::Float32 || up->input(0)->element() != ElementType::Float16 ||
      down->output()->element() != ElementType::Float16 || up->input(0)->shape() == nullptr) {
    return;
  }
  found.x = up->input(0);
  found.end = down;
  found.nodes.push_back(down);
}

std::optional<Normalization> match_normalization(Node& root, bool through_casts) {
  const auto deviation = match_deviation(root);
  if (!deviation) return std::nullopt;
  auto matched = match_quotient(*deviation);
  if (!matched) matched = match_sum(*deviation);
  if (!matched) return std::nullopt;
  Normalization& found = *matched;
  if (through_casts) take_in_casts(found);
  const auto fits = [&](const Value& value) { return is_weight(found, value); };
  if (found.scale == nullptr && found.bias == nullptr) found.scale = take_in_next(found, Op::Mul, fits);
  if (found.mean != nullptr && found.bias == nullptr) found.bias = take_in_next(found, Op::Add, fits);
  return matched;
}

Value* filled(Rewriter& rewriter, ElementType type, const Shape& shape, double value) {
  const Ints dims = to_numbers(shape).value_or(Ints{0});
  const std::int64_t count = checked_count(dims).value_or(0);
  if (count == 0 || count > kLargestMadeScale) return nullptr;
  return rewriter.constant(Tensor::from_reals(type, dims, std::vector(static_cast<std::size_t>(count), value)));
}

/// A weight with only the axes that are normalised.
Value* trimmed(Rewriter& rewriter, const Normalization& found, Value* weight) {
  if (weight == nullptr) return nullptr;
  Ints axes;
  const std::size_t missing = found.rank() - weight->shape()->size();
  for (std::size_t axis = missing; axis < found.rank(); ++axis) {
    if (!found.axes.contains(axis)) axes.push_back(static_cast<std::int64_t>(axis - missing));
  }
  return rewriter.squeeze(weight, axes);
}

/// Over all spatial axes, with weights for each channel or none.
bool fuse_instance(Normalization found, Rewriter& rewriter) {
  const Shape& shape = *found.x->shape();
  const auto per_channel = [&](const Value& value) {
    const Tensor* tensor = value.constant();
    if (tensor == nullptr || tensor->rank() > shape.size() || tensor->rank() + 1 < shape.size()) return false;
    return shape[1] == tensor->count() && shape[1] == tensor->dims()[tensor->rank() + 1 - shape.size()];
  };
  const auto weight = [&](Op op, double neutral) {
    const Value* given = take_in_next(found, op, per_channel);
    return given != nullptr ? rewriter.constant(given->constant()->reshaped({given->constant()->count()}))
                            : filled(rewriter, found.x->element(), {shape[1]}, neutral);
  };
  const Values inputs = {found.x, weight(Op::Mul, 1), weight(Op::Add, 0)};
  if (inputs[1] == nullptr || inputs[2] == nullptr) return false;
  const auto epsilon = static_cast<float>(found.epsilon);
  return rewriter.replace(*found.end, rewriter.op(Op::InstanceNormalization, inputs, {{"epsilon", epsilon}}));
}

/// The operators work on the last axes, so others, as the channels of an image, go there and back.
bool fuse_standard(const Normalization& found, Op op, Rewriter& rewriter) {
  Value* scale = trimmed(rewriter, found, found.scale);
  if (scale == nullptr) scale = filled(rewriter, found.x->element(), found.normalized(), 1);
  if (scale == nullptr) return false;
  const Attributes attributes = {{"axis", -std::int64_t{std::ssize(found.normalized())}},
                                 {"epsilon", static_cast<float>(found.epsilon)}};
  Ints perm = ops::all_axes(found.rank());
  std::rotate(perm.data() + found.axes.first, perm.data() + found.axes.end, perm.data() + perm.size());
  const Values inputs = {rewriter.transpose(found.x, perm), scale, trimmed(rewriter, found, found.bias)};
  return rewriter.replace(*found.end, rewriter.transpose(rewriter.op(op, inputs, attributes), ops::inverse(perm)));
}

/// ONNX Runtime fuses the pattern only with Pow, Sqrt and Div, and the scale last.
bool respell(const Normalization& found, Rewriter& rewriter) {
  const Node* division = found.root->is(Op::Sqrt) ? sole_user(*found.root, Op::Div) : nullptr;
  const bool as_wanted =
      found.square->is(Op::Pow) && division != nullptr && division->input(0) == found.square->input(0);
  if (as_wanted || found.scale == nullptr || found.epsilon == 0) return false;
  Ints axes;
  for (auto axis = -std::ssize(found.normalized()); axis < 0; ++axis) axes.push_back(axis);
  Spelling s(rewriter);
  const auto mean = [&](Value* value) { return s.note(rewriter.reduce(Op::ReduceMean, value, axes, true)); };
  Value* centred = found.mean != nullptr ? s.op(Op::Sub, {found.x, mean(found.x)}) : found.x;
  Value* deviation = s.op(Op::Sqrt, {s.op(Op::Add, mean(s.op(Op::Pow, centred, 2)), found.epsilon)});
  Value* result = s.op(Op::Mul, {s.op(Op::Div, {centred, deviation}), trimmed(rewriter, found, found.scale)});
  if (found.bias != nullptr) result = s.op(Op::Add, {result, trimmed(rewriter, found, found.bias)});
  return s.replace(*found.end, result);
}

}  // namespace

bool fuse_normalization(Node& anchor, Rewriter& rewriter) {
  auto found = match_normalization(anchor, false);
  // The operators compute in float32.
  if (!found || found->x->element() == ElementType::Float64) return false;
  // A scale may be computed after the anchor.
  rewriter.move_to(anchor.graph(), found->end);
  const bool unweighted = found->scale == nullptr && found->bias == nullptr;
  const Op op = found->mean != nullptr ? Op::LayerNormalization : Op::RMSNormalization;
  const bool available = rewriter.can_run(op, found->x->element());
  const Shape normalized = found->normalized();
  // The formula takes an empty axis. ONNX Runtime's operators refuse one, or crash.
  const auto has_elements = [&](const Dim& size) { return analysis::is_never_empty(size, *found->x); };
  if (!std::all_of(normalized.begin(), normalized.end(), has_elements)) return false;
  if (!found->is_trailing() && !(available && at_most(kFewestMovedChannels, element_count(normalized)))) return false;
  const bool as_layer = available && normalized.size() == 1 && normalized[0].is_number();
  const bool as_instance = found->mean != nullptr && unweighted && found->axes == AxisRun{2, found->rank()};
  if (as_instance && !as_layer && fuse_instance(*found, rewriter)) return true;
  if (!available) return respell(*found, rewriter);
  found = match_normalization(anchor, true);
  return found && fuse_standard(*found, op, rewriter);
}

Nodes fusible_normalization(Node& anchor) {
  const auto found = match_normalization(anchor, true);
  return found && found->is_trailing() && found->scale != nullptr ? found->nodes : Nodes();
}

}  // namespace lathe::core::simplify::fusion
