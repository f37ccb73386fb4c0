#include "precision/float16_range.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "analysis/interval.h"
#include "base/parallel.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::precision {
namespace {

constexpr double kLargestHalf = 65504;
constexpr double kLeastNormalHalf = 0x1p-14;
/// A value is taken to stay within so many times its scale.
constexpr double kHeadroom = 16;
/// A factor from which on the smallest elements of the other matter.
constexpr double kMagnifyingFactor = 256;
constexpr std::int64_t kLongestRead = 1 << 16;
constexpr std::uint64_t kLeastBytesInParallel = std::uint64_t{256} << 10U;

bool is_single(const Value* value) { return value != nullptr && value->element() == ElementType::Float32; }
bool is_constant(const Value* value) { return value != nullptr && value->tensor; }

/// The largest size of an element, infinite for a NaN, and the smallest that is not 0.
std::pair<double, double> extremes(const Tensor& tensor) {
  // Without their signs, floats are ordered as their bits are, and that vectorises.
  constexpr std::int32_t kSizeBits = std::numeric_limits<std::int32_t>::max();
  std::int32_t most = 0;
  std::int32_t least_less_one = kSizeBits;
  tensor.for_each_part([&](std::span<const std::byte> part) {
    std::int32_t high = most;
    std::int32_t low = least_less_one;
    for (const std::uint32_t bits : std::span(reinterpret_cast<const std::uint32_t*>(part.data()), part.size() / 4)) {
      high = std::max(high, static_cast<std::int32_t>(bits & kSizeBits));
      low = std::min(low, static_cast<std::int32_t>((bits - 1) & kSizeBits));
    }
    most = high;
    least_less_one = low;
  });
  if (most == 0) return {1, 1};
  const double largest = std::bit_cast<float>(most);
  return {std::isnan(largest) ? HUGE_VAL : largest, std::bit_cast<float>(least_less_one + 1)};
}

/// Whether the graph uses an integer as a truth: it casts it to bool, or takes it from 1.
bool is_flag(const Value& integer) {
  constexpr std::size_t kMostTraced = 64;
  std::vector<const Value*> copies{&integer};
  for (std::size_t next = 0; next < copies.size() && next < kMostTraced; ++next) {
    for (const Use& use : copies[next]->uses()) {
      const Node& user = *use.node;
      if (user.output() == nullptr) continue;
      if (user.is(Op::Cast) && user.output()->element() == ElementType::Bool) return true;
      if (user.is(Op::Sub) && use.port == 1 && user.input(0)->constant_splat() == 1) return true;
      const ops::Traits traits = ops::traits_of(user);
      if (user.is(Op::Cast) || ((traits & ops::kMoves) != 0 && ops::has_role(traits, ops::Role::Data, use.port)))
        copies.push_back(user.output());
    }
  }
  return false;
}

bool scales_operands(const Node& node) { return node.is(Op::Mul) || node.is(Op::Div); }

}  // namespace

bool Float16Range::Scale::may_overflow() const { return most > kLargestHalf; }
bool Float16Range::Scale::may_underflow() const { return least < kLeastNormalHalf; }

Float16Range::Float16Range(const Model& model, std::function<bool(const Value&)> overflowed)
    : overflowed_(std::move(overflowed)), scales_(model.value_id_limit()), magnified_(model.value_id_limit()) {
  for_each_graph(model.graph(), [this](const Graph& graph) { measure_constants(graph); });
  mark_magnified(model.graph());
  follow(model.graph());
}

void Float16Range::measure_constants(const Graph& graph) {
  Values weights = graph.initializers();
  std::uint64_t bytes = 0;
  for (const Value* weight : weights) bytes += weight->tensor ? weight->tensor.byte_size() : 0;
  parallel_for(
      weights.size(), bytes > kLeastBytesInParallel ? 1 : weights.size() + 1, [&](std::size_t begin, std::size_t end) {
        for (const Value* weight : std::span(weights).subspan(begin, end - begin)) {
          if (!weight->tensor) continue;
          Scale& scale = scales_[weight->id()];
          if (weight->tensor.type() == ElementType::Float32) {
            std::tie(scale.most, scale.least) = extremes(weight->tensor);
          } else if (weight->tensor.type() == ElementType::Float64 && weight->tensor.count() <= kLongestRead) {
            std::tie(scale.most, scale.least) = extremes(
                ops::evaluate(Op::Cast, {weight->tensor}, {{"to", static_cast<std::int64_t>(ElementType::Float32)}}));
          } else if (weight->tensor.is_real() && bit_width(weight->tensor.type()) > 8 &&
                     weight->tensor.type() != ElementType::Float16) {
            // It may be cast to float32.
            scale.most = weight->tensor.count() <= kLongestRead
                             ? std::max(1.0, analysis::range_of(weight->tensor).magnitude())
                             : HUGE_VAL;
          }
        }
      });
}

void Float16Range::mark_magnified(const Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
    const Node& node = **at;
    const auto is_magnified = [this](const Value* value) { return value != nullptr && magnified_[value->id()]; };
    for (const Graph* body : node.subgraphs()) {
      for (const Value* output : body->outputs()) {
        if (is_single(output) && std::ranges::any_of(node.outputs(), is_magnified)) magnified_[output->id()] = true;
      }
      mark_magnified(*body);
    }
    const ops::Traits traits = ops::traits_of(node);
    const bool hands_on = (traits & (ops::kElementwise | ops::kMoves)) != 0 &&
                          (traits & (ops::kBounded | ops::kGrows)) == 0 && node.output() != nullptr &&
                          magnified_[node.output()->id()];
    for (std::size_t port = 0; port < node.inputs().size(); ++port) {
      if (!is_single(node.input(port))) continue;
      const Value* other = scales_operands(node) ? node.input(1 - port) : nullptr;
      const double factor = !is_constant(other)             ? 1
                            : node.is(Op::Div) && port == 0 ? 1 / scales_[other->id()].least
                                                            : scales_[other->id()].most;
      const bool near_pole = ops::has_role(traits, ops::Role::Singular, port) &&
                             !(node.is(Op::Pow) && node.input(1)->constant_splat() >= 1);
      const bool is_variance_or_mask = (node.is(Op::BatchNormalization) && port == 4) ||
                                       (node.is(Op::Attention) && port == 3 && !is_constant(node.input(3)));
      const bool meets_huge_weights = (traits & ops::kLayer) != 0 && port == 0 && is_constant(node.input(1)) &&
                                      scales_[node.input(1)->id()].may_overflow();
      if (hands_on || near_pole || is_variance_or_mask || meets_huge_weights || factor >= kMagnifyingFactor)
        magnified_[node.input(port)->id()] = true;
    }
  }
}

/// The small elements of a constant, or of a layer's input, count where each stands alone. In a sum they are lost
/// beside the others anyway.
Float16Range::Scale Float16Range::operand(const Node& node, std::size_t port) const {
  const Value& value = *node.input(port);
  Scale scale = scales_[value.id()];
  if (!is_constant(&value) && !ops::has_trait(node, ops::kLayer)) return scale;
  const bool stands_alone =
      scales_operands(node) || magnified_[value.id()] || (node.output() != nullptr && magnified_[node.output()->id()]);
  if (!stands_alone) scale.least = scale.most;
  return scale;
}

/// Dividing by a large computed value is how a norm brings values back.
bool Float16Range::is_normalised(const Node& node) const {
  const auto is_norm = [&](const Value* value) {
    return value->producer() != nullptr && scales_[value->id()].may_overflow();
  };
  const auto divisor_of_one = [](const Node* maker) -> const Value* {
    if (maker == nullptr) return nullptr;
    if (maker->is(Op::Reciprocal) || (maker->is(Op::Pow) && maker->input(1)->constant_splat().value_or(0) < 0))
      return maker->input(0);
    return maker->is(Op::Div) && maker->input(0)->constant_splat() == 1 ? maker->input(1) : nullptr;
  };
  const auto is_inverse_norm = [&](const Value* value) {
    const Value* divisor = divisor_of_one(value->producer());
    return divisor != nullptr && is_norm(divisor);
  };
  if (node.is(Op::Div)) return is_norm(node.input(1)) && divisor_of_one(&node) == nullptr;
  return is_inverse_norm(node.input(0)) || is_inverse_norm(node.input(1));
}

Float16Range::Scale Float16Range::product_scale(const Node& node) const {
  if (is_normalised(node)) return {};
  if (node.input(0) == node.input(1)) return {HUGE_VAL};
  const Scale a = operand(node, 0);
  const Scale b = operand(node, 1);
  Scale scale =
      node.is(Op::Mul) ? Scale{a.most * b.most, a.least * b.least} : Scale{a.most / b.least, a.least / b.most};
  // Nothing says that a divisor which comes of ordinary values is far from 0.
  const bool is_inverse = node.is(Op::Div) && !is_constant(node.input(1)) && is_constant(node.input(0));
  if (is_inverse || a.may_overflow() || b.may_overflow() || scale.most * kHeadroom > kLargestHalf)
    return {HUGE_VAL, std::min(a.least, 1.0)};
  return scale;
}

Float16Range::Scale Float16Range::scale_of(const Node& node) const {
  const ops::Traits traits = ops::traits_of(node);
  if (scales_operands(node) && is_float(node.output()->element())) return product_scale(node);
  if ((traits & (ops::kGrows | ops::kReadsShape)) != 0) return {HUGE_VAL};
  if (const Tensor* fill = node.get<Tensor>("value"); fill != nullptr && fill->type() == ElementType::Float32) {
    const auto [most, least] = extremes(*fill);
    return {most, least};
  }
  std::optional<Scale> result;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    const Value* input = node.input(port);
    if (input == nullptr || input->element() == ElementType::Bool) continue;
    // Indices and shapes may be large without making the result so.
    const bool is_data = ops::has_role(traits, ops::Role::Data, port);
    if ((traits & (ops::kBounded | ops::kMoves)) != 0
            ? !is_data
            : is_single(node.output()) && is_integer(input->element()) && !node.is(Op::Cast))
      continue;
    const Scale one = operand(node, port);
    // Of the terms of a sum, the small ones are lost beside the large, unless they are all there is to an epsilon.
    const bool keeps_small = (traits & (ops::kMoves | ops::kLayer)) != 0 || magnified_[node.output()->id()];
    result = !result ? one
                     : Scale{std::max(result->most, one.most),
                             keeps_small ? std::min(result->least, one.least) : std::max(result->least, one.least)};
  }
  for (const Graph* body : node.subgraphs()) {
    for (const Value* output : body->outputs()) {
      if (output == nullptr) continue;
      const Scale one = scales_[output->id()];
      if (one.may_overflow()) return {HUGE_VAL};
      if (one.may_underflow()) result = Scale{result.value_or(one).most, one.least};
    }
  }
  if (!result) return {};
  // A layer's weights say little of its result, unless they are out of range themselves.
  if ((traits & ops::kLayer) != 0)
    return {result->may_overflow() ? HUGE_VAL : 1, result->may_underflow() ? result->least : 1};
  return *result;
}

void Float16Range::follow(const Graph& graph) {
  for (const Value* input : graph.inputs()) {
    // Integers may be positions or counts, and what a loop carries may be anything that goes into it.
    const bool counts = is_integer(input->element()) && bit_width(input->element()) > 8 && !is_flag(*input);
    if (counts || (graph.parent() != nullptr && !holds(*graph.parent()))) scales_[input->id()] = {HUGE_VAL};
  }
  for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    for (const Graph* body : node->subgraphs()) follow(*body);
    if (node->output() == nullptr) continue;
    const Scale scale = overflowed_(*node->output()) ? Scale{HUGE_VAL} : scale_of(*node);
    for (const Value* output : node->outputs()) {
      if (output != nullptr && output->element() != ElementType::Bool) scales_[output->id()] = scale;
    }
  }
}

bool Float16Range::holds(const Node& node) const {
  const auto fits = [](const Scale& scale) { return !scale.may_overflow() && !scale.may_underflow(); };
  // Near a pole all digits count: 1 - 0.9999 is 0 in float16. A layer is no more exact than its inputs anyway.
  const bool is_layer = ops::has_trait(node, ops::kLayer);
  const auto needs_all_digits = [&](const Value* value) {
    return is_single(value) && !is_constant(value) && magnified_[value->id()];
  };
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    if (is_single(node.input(port)) && !fits(operand(node, port))) return false;
    const bool magnifies = ops::has_role(ops::traits_of(node), ops::Role::Singular, port) || (is_layer && port > 2);
    if (magnifies && needs_all_digits(node.input(port))) return false;
  }
  if (!is_layer && needs_all_digits(node.output())) return false;
  return !is_single(node.output()) || fits(scales_[node.output()->id()]);
}

}  // namespace lathe::core::precision
