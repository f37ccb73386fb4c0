// Guards and functions about element types and the numbers in a value.

#include <algorithm>
#include <cmath>

#include "ir/number_format.h"
#include "ops/ops.h"
#include "rules/draft.h"
#include "rules/intrinsics.h"

namespace lathe::core::rules {
namespace {

constexpr std::int64_t kMaxCompared = 1 << 16;

Datum type(const Call& call) {
  const ElementType element = call.value(0).element();
  return element != ElementType::Undefined ? Datum(static_cast<std::int64_t>(element)) : Datum();
}

/// Finite, as `--math safe` may assume. An input or a large constant counts so only behind a layer: it may be a mask.
Datum ordinarily_finite(const Call& call) {
  const analysis::Facts facts = call.match.knowledge.assumed.facts(call.value(0));
  return truth(facts.range.is_finite() && !facts.is_presumed);
}

/// The second is no NaN, and no element of it is above one of the first; or below, the other way round.
template <bool kAtLeast>
Datum bounded(const Call& call) {
  const Range bound = call.range(1);
  if (bound.may_be_nan) return truth(false);
  return truth(kAtLeast ? call.range(0).low >= bound.high : call.range(0).high <= bound.low);
}

Datum nonzero(const Call& call) {
  const Tensor* constant = call.value(0).constant();
  if (constant == nullptr || !constant->is_real() || constant->count() > kMaxCompared)
    return truth(!call.range(0).contains(0));
  const std::vector<double> elements = constant->to_reals();
  return truth(std::find(elements.begin(), elements.end(), 0.0) == elements.end());
}

/// Adding or subtracting the two constants first loses nothing that matters. It does where they are large and cancel,
/// which is a way to round, and where one, such as an epsilon or a half, drowns in the other.
template <int kSign>
Datum regroups(const Call& call) {
  const Tensor* first = call.value(0).constant();
  const Tensor* second = call.value(1).constant();
  if (first == nullptr || second == nullptr || !first->is_real() || first->type() != second->type()) return {};
  if (!is_float(first->type())) return truth(true);
  const auto shape = broadcast(to_shape(first->dims()), to_shape(second->dims()));
  if (!shape || !at_most(element_count(*shape), kMaxCompared)) return {};
  const Tensor dims = Tensor::vector(to_numbers(*shape).value_or(Ints()));
  const Tensor ks = ops::evaluate(Op::Expand, {*first, dims});
  const Tensor ms = ops::evaluate(Op::Expand, {*second, dims});
  if (!ks || !ms) return {};
  const std::vector<double> k = ks.to_reals();
  const std::vector<double> m = ms.to_reals();
  const double ratio = bit_width(first->type()) > 16 ? 64 : 4;
  for (std::size_t i = 0; i < k.size(); ++i) {
    const double total = k[i] + kSign * m[i];
    const bool cancels = std::fabs(k[i]) > ratio * std::max(1.0, std::fabs(total));
    const auto drowns = [&](double term) { return term != 0 && std::fabs(total) > 16 * ratio * std::fabs(term); };
    if (cancels || drowns(k[i]) || drowns(m[i])) return truth(false);
  }
  return truth(true);
}

/// Whether `type` has every number that `value` can be.
bool holds(ElementType type, const Value& value, analysis::Ranges& ranges) {
  const ElementType from = value.element();
  if (from == type) return true;
  if (is_float(from)) return is_float(type) && bit_width(type) > bit_width(from);
  const Range range = ranges.of(value);
  const double limit = std::ldexp(1.0, precision(type));
  const bool has_sign = type != ElementType::Bool && !is_unsigned(type);
  return range.high < limit && range.low >= (has_sign ? -limit : 0);
}

/// Casting the first straight to the type of the third gives what going through the type of the second does.
Datum skips_cast(const Call& call) {
  const Value& source = call.value(0);
  const ElementType middle = call.value(1).element();
  const ElementType last = call.value(2).element();
  if (precision(source.element()) == 0 || precision(middle) == 0 || precision(last) == 0) return truth(false);
  const bool through_float = !is_float(source.element()) && is_float(middle);
  if (through_float && last == ElementType::Bool) return truth(true);
  // An integer that is too large wraps, and a float does not.
  if (through_float && !is_float(last) && !holds(last, source, call.match.knowledge.proven)) return truth(false);
  return truth(holds(middle, source, call.match.knowledge.proven));
}

struct Bounds {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
};

/// What a Relu, a Clip, or a Max or Min with a scalar constant confines `operand` to.
std::optional<Bounds> bounds_of(const Node& node, const Value& operand) {
  if (node.is(Op::Relu)) return Bounds{.low = 0};
  if (node.is(Op::Clip)) {
    const auto low = ops::to_number(ops::read_setting(node, "min"));
    const auto high = ops::to_number(ops::read_setting(node, "max"));
    return low && high && *low <= *high && node.input(0) == &operand ? std::optional(Bounds{*low, *high})
                                                                     : std::nullopt;
  }
  if ((!node.is(Op::Max) && !node.is(Op::Min)) || node.inputs().size() != 2) return std::nullopt;
  const Value* other = node.input(node.input(0) == &operand ? 1 : 0);
  const Tensor* constant = other != nullptr ? other->constant() : nullptr;
  if (constant == nullptr || constant->count() != 1 || constant->rank() > operand.rank().value_or(0))
    return std::nullopt;
  const auto bound = constant->splat();
  if (!bound || std::isnan(*bound)) return std::nullopt;
  return node.is(Op::Max) ? Bounds{.low = *bound} : Bounds{.high = *bound};
}

/// The one Clip that does to the first what the second and then the third do.
Datum clamped(const Call& call) {
  const auto inner = bounds_of(call.node(1), call.value(0));
  const auto outer = inner ? bounds_of(call.node(2), call.value(1)) : std::nullopt;
  if (!outer) return {};
  Draft clip(*call.builder, Op::Clip, {&call.value(0)});
  if (!clip.set("min", std::clamp(inner->low, outer->low, outer->high))) return {};
  if (!clip.set("max", std::clamp(inner->high, outer->low, outer->high))) return {};
  const Node* made = clip.make();
  return or_nothing(made != nullptr ? made->output() : nullptr);
}

Datum within(const Call& call) {
  const auto bounds = bounds_of(call.node(1), call.value(0));
  if (!bounds) return truth(false);
  const Range range = call.range(0);
  return truth(bounds->low <= range.low && range.high <= bounds->high);
}

/// A Dropout that is switched off.
Datum drops_nothing(const Call& call) {
  const Value* training = call.node(0).input(2);
  const Value* ratio = call.node(0).input(1);
  return truth(training == nullptr || training->constant_splat() == 0.0 ||
               (ratio != nullptr && ratio->constant_splat() == 0.0));
}

constexpr Intrinsic kNumeric[] = {
    {"type", "v", Gives::Datum, type},
    {"floating", "v", Gives::Truth, [](const Call& call) { return truth(is_float(call.value(0).element())); }},
    {"integer", "v", Gives::Truth, [](const Call& call) { return truth(is_integer(call.value(0).element())); }},
    {"nonnegative", "v", Gives::Truth, [](const Call& call) { return truth(call.range(0).low >= 0); }},
    {"unsigned", "v", Gives::Truth, [](const Call& call) { return truth(!std::signbit(call.range(0).low)); }},
    {"positive", "v", Gives::Truth, [](const Call& call) { return truth(call.range(0).low > 0); }},
    {"nonzero", "v", Gives::Truth, nonzero},
    {"finite", "v", Gives::Truth, [](const Call& call) { return truth(call.range(0).is_finite()); }},
    {"not_nan", "v", Gives::Truth, [](const Call& call) { return truth(!call.range(0).may_be_nan); }},
    {"always", "v", Gives::Truth, [](const Call& call) { return truth(call.range(0).is_only(1)); }},
    {"never", "v", Gives::Truth, [](const Call& call) { return truth(call.range(0).is_only(0)); }},
    {"at_least", "vv", Gives::Truth, bounded<true>},
    {"at_most", "vv", Gives::Truth, bounded<false>},
    {"ordinarily_finite", "v", Gives::Truth, ordinarily_finite},
    {"sum_regroups", "vv", Gives::Truth, regroups<1>},
    {"difference_regroups", "vv", Gives::Truth, regroups<-1>},
    {"skips_cast", "vvv", Gives::Truth, skips_cast},
    {"within", "vn", Gives::Truth, within},
    {"drops_nothing", "n", Gives::Truth, drops_nothing},
    {"clamped", "vnn", Gives::Value, clamped},
};

}  // namespace

std::span<const Intrinsic> numeric_intrinsics() { return kNumeric; }

}  // namespace lathe::core::rules
