#include "analysis/ranges.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/model.h"
#include "ir/number_format.h"
#include "ops/ops.h"
#include "ops/settings.h"

namespace lathe::core::analysis {
namespace {

/// A larger constant is a weight, which stays in its file.
constexpr std::int64_t kMaxScanned = 1 << 16;
/// No tensor that exists has a larger size.
constexpr double kLargestSize = 0x1p52;
/// How many terms a sum over a dynamic axis is assumed to have.
constexpr double kOrdinaryCount = 1e4;
constexpr double kTiny = 1e-12;

/// The size of an input, a weight or a layer's result. The products of two must fit the type.
double ordinary_size(ElementType type) { return type == ElementType::Float16 ? 1e2 : 1e4; }

/// `x`, with bounds that are no further from 0 than `size` unless its sign needs that.
Range capped(const Range& x, double size) {
  return {std::clamp(x.low, -size, size), std::clamp(x.high, -size, size), x.may_be_nan};
}

std::optional<Range> of_shape_values(const Shape& dims) {
  std::optional<Range> range;
  for (const Dim& dim : dims) {
    const auto low = dim.lower_bound();
    const auto high = dim.upper_bound();
    if (!low) return std::nullopt;
    const double most = high ? static_cast<double>(*high) : std::max(kLargestSize, largest_magnitude(dim));
    const Range one{static_cast<double>(*low), most, false};
    range = range ? hull(*range, one) : one;
  }
  return range;
}

/// Whether `value` is computed as a constant over something, as the factor of a normalisation is.
bool is_inverse(const Value* value) {
  const Node* node = value != nullptr ? value->producer() : nullptr;
  if (node == nullptr || node->input(0) == nullptr) return false;
  if (node->is(Op::Pow)) return node->input(1) != nullptr && node->input(1)->constant_splat().value_or(0) < 0;
  return node->is(Op::Reciprocal) || (node->is(Op::Div) && node->input(0)->constant() != nullptr);
}

}  // namespace

/// The facts of one value, from those of its operands. An operand that has none yet counts as unknown, and is noted.
class Ranges::Transfer {
 public:
  Transfer(Ranges& ranges, const Value& value, std::vector<const Value*>& missing)
      : ranges_(ranges), value_(value), missing_(missing), assumes_(ranges.assume_ == Assume::OrdinarySizes) {}

  Facts run() {
    facts_.range = held_in(value_.element(), of_value());
    if (facts_.range.low >= kTiny || facts_.range.high <= -kTiny || !is_float(value_.element()))
      facts_.may_be_tiny = false;
    return facts_;
  }

 private:
  Range of(const Value* operand) {
    if (operand == nullptr) return {};
    const Entry& entry = ranges_.entry(*operand);
    if (entry.state == State::Unseen) missing_.push_back(operand);
    if (entry.state != State::Known) return whole(operand->element());
    facts_.is_presumed |= entry.facts.is_presumed;
    facts_.may_be_tiny |= entry.facts.may_be_tiny;
    return entry.facts.range;
  }

  Range tiny(const Range& range) {
    facts_.may_be_tiny = true;
    return range;
  }

  Range of_value() {
    const Tensor& data = value_.tensor;
    const bool is_known = value_.constant() != nullptr || (data && ranges_.assume_ == Assume::Defaults);
    // Until it is folded, a runtime computes the value, and may round otherwise than our kernel did.
    const bool is_rounded =
        is_float(value_.element()) && value_.producer() != nullptr && !value_.producer()->is(Op::Constant);
    if (is_known && !is_rounded && data.count() <= kMaxScanned) return range_of(data);
    if (const auto range = value_.shape_values ? of_shape_values(*value_.shape_values) : std::nullopt) {
      // Only what fits its type is tracked.
      return {range->low, std::min(range->high, whole(value_.element()).high), false};
    }
    // An estimated bound must not decide a comparison.
    if (assumes_ && !is_float(value_.element())) return of_integer();
    if (const Node* node = value_.producer()) return of_node(*node, ops::traits_of(*node));
    if (!assumes_ || (value_.is_input() && value_.graph().parent() != nullptr)) return {};
    facts_.is_presumed = true;
    return up_to(ordinary_size(value_.element()));
  }

  Range of_integer() {
    const Node* node = value_.producer();
    if (node == nullptr || value_.element() == ElementType::Bool) return {};
    const auto is_real = [](const Value* input) { return input != nullptr && is_float(input->element()); };
    if (std::any_of(node->inputs().begin(), node->inputs().end(), is_real)) return {};
    return of_node(*node, ops::traits_of(*node));
  }

  Range of_node(const Node& node, ops::Traits traits) {
    if (node.is(Op::If)) return of_branches(node);
    const bool is_first = value_.port() == 0 || node.is(Op::Split);
    if (const auto range = is_first ? of_operator(node) : std::nullopt) return *range;
    if (is_first && (traits & ops::kMoves) != 0) return of_moved(node, traits);
    return assumes_ && is_float(value_.element()) ? assumed(node, traits) : Range();
  }

  std::optional<Range> of_operator(const Node& node) {
    const auto x = [&] { return of(node.input(0)); };
    switch (node.op()) {
      case Op::Add:
      case Op::Sum: return of_arithmetic(node, sum);
      case Op::Sub: return of_arithmetic(node, [](const Range& a, const Range& b) { return sum(a, negated(b)); });
      case Op::Mul: return of_product(node);
      case Op::Div: return of_quotient(node);
      case Op::Max:
      case Op::Or: return of_operands(node, greatest);
      case Op::Min:
      case Op::And: return of_operands(node, least);
      case Op::Less: return of_operands(node, less);
      case Op::LessOrEqual: return of_operands(node, less_or_equal);
      case Op::Greater: return less(of(node.input(1)), x());
      case Op::GreaterOrEqual: return less_or_equal(of(node.input(1)), x());
      case Op::Equal: return of_operands(node, equal);
      case Op::Neg: return negated(x());
      case Op::Abs: return absolute(x());
      case Op::Relu: return greatest(x(), kFalse);
      case Op::Reciprocal: return quotient(kTrue, x());
      case Op::Not: return sum(kTrue, negated(x()));
      case Op::Exp: return tiny(exponential(x()));
      case Op::Log: return logarithm(x());
      case Op::Sqrt: return square_root(x());
      case Op::Pow: return of_power(node);
      case Op::Softplus: return tiny(of_softplus(x()));
      case Op::HardSigmoid: return Range{0, 1, !x().is_finite()};
      case Op::Sigmoid: return tiny({0, kSlack, x().may_be_nan});
      case Op::Softmax: return tiny({0, kSlack, !x().is_finite()});
      case Op::Tanh:
      case Op::Erf: return Range{-kSlack, kSlack, x().may_be_nan};
      case Op::Sin:
      case Op::Cos: return Range{-kSlack, kSlack, !x().is_finite()};
      case Op::IsNaN: return x().may_be_nan ? kEither : kFalse;
      case Op::IsInf: return x().may_be_infinite() ? kEither : kFalse;
      case Op::ReduceSum:
      case Op::ReduceMean: return of_total(node, x());
      case Op::ReduceL1: return of_total(node, absolute(x()));
      case Op::ReduceSumSquare: return of_total(node, power(x(), 2));
      case Op::ReduceL2: return square_root(held_in(value_.element(), of_total(node, power(x(), 2))));
      case Op::ReduceMax:
      case Op::ReduceMin: return !x().may_be_nan && term_count(node).low > 0 ? x() : Range();
      case Op::ArgMax:
      case Op::ArgMin:
      case Op::NonZero:
      case Op::Shape:
      case Op::Size: return Range{0, kLargestSize, false};
      case Op::Cast:
      case Op::CastLike: return of_cast(node);
      case Op::Where: return of_choice(node);
      case Op::ConstantOfShape:
        return node.get<Tensor>("value") != nullptr ? range_of(*node.get<Tensor>("value")) : kFalse;
      case Op::Clip: return of_clip(node);
      case Op::Range: return of_progression(node);
      default: return std::nullopt;
    }
  }

  /// A layer gives ordinary results on ordinary inputs, and an activation or a pool nothing much larger than it gets.
  Range assumed(const Node& node, ops::Traits traits) {
    const bool is_layer = (traits & ops::kLayer) != 0;
    if (!is_layer && (traits & (ops::kModerate | ops::kBounded)) == 0) return {};
    if (ops::has_role(traits, ops::Role::Singular) || !has_divisor(node) || has_large_factor(node)) return {};
    Range inputs = up_to(ordinary_size(value_.element()));
    for (std::size_t port = 0; port < node.inputs().size(); ++port) {
      if (node.input(port) == nullptr || !is_float(node.input(port)->element())) continue;
      const Range one = of(node.input(port));
      // This operator takes minus infinity as a mask, even throughout a row.
      inputs = hull(inputs, node.is(Op::Attention) && port == 3 ? greatest(one, kFalse) : one);
    }
    if (!Facts{inputs}.is_ordinary()) return {};
    if (!is_layer) return tiny(up_to(inputs.magnitude()));
    facts_ = {};
    return up_to(ordinary_size(value_.element()));
  }

  bool has_large_factor(const Node& node) const {
    return std::ranges::any_of(std::array{"alpha", "beta", "scale"}, [&](const char* name) {
      const auto* factor = node.get<float>(name);
      return factor != nullptr && !(std::fabs(*factor) <= ordinary_size(value_.element()));
    });
  }

  /// Whether what a normalisation divides by is above 0; true for other operators.
  bool has_divisor(const Node& node) {
    if (node.is(Op::BatchNormalization)) return of(node.input(4)).low + ops::get_float(node, "epsilon") > 0;
    const auto* epsilon = node.get<float>(node.is(Op::LRN) ? "bias" : "epsilon");
    return epsilon == nullptr || *epsilon > 0;
  }

  Range of_operands(const Node& node, Range (*combine)(const Range&, const Range&)) {
    Range range = of(node.input(0));
    for (std::size_t port = 1; port < node.inputs().size(); ++port) range = combine(range, of(node.input(port)));
    return range;
  }

  /// Nothing more is learnt where the first operand is unknown, so no weight is read for it.
  Range of_arithmetic(const Node& node, Range (*combine)(const Range&, const Range&)) {
    return of(node.input(0)).is_unknown() ? Range() : of_operands(node, combine);
  }

  Range of_product(const Node& node) {
    if (node.input(0) == node.input(1)) return product(absolute(of(node.input(0))), absolute(of(node.input(0))));
    const Range result = of_arithmetic(node, product);
    return is_inverse(node.input(0)) || is_inverse(node.input(1)) ? normalised(node, result) : result;
  }

  Range of_quotient(const Node& node) {
    const Range result = of_arithmetic(node, quotient);
    return node.input(1) != nullptr && node.input(1)->constant() == nullptr ? normalised(node, result) : result;
  }

  /// Dividing by what is computed and cannot be 0 is how a spelt-out layer keeps its values ordinary.
  Range normalised(const Node& node, const Range& result) {
    if (!assumes_ || !is_float(value_.element()) || result.may_be_nan) return result;
    const Range second = of(node.input(1));
    const bool is_safe_divisor = !node.is(Op::Div) || absolute(second).low >= kTiny;
    const bool ordinary = Facts{of(node.input(0))}.is_ordinary() && Facts{second}.is_ordinary() && is_safe_divisor;
    return ordinary ? capped(result, ordinary_size(value_.element())) : result;
  }

  /// In a type that it has no kernel for, a runtime may compute the Exp of the formula.
  Range of_softplus(const Range& x) const {
    const bool may_overflow =
        value_.element() != ElementType::Float32 && held_in(value_.element(), exponential(x)).may_be_infinite();
    return {0, may_overflow ? HUGE_VAL : (std::max(x.high, 0.0) + 1) * kSlack, x.may_be_nan};
  }

  Range of_power(const Node& node) {
    const Range base = of(node.input(0));
    const auto exponent = node.input(1) != nullptr ? node.input(1)->constant_splat() : std::nullopt;
    if (exponent) return std::fabs(*exponent) > 2 ? tiny(power(base, *exponent)) : power(base, *exponent);
    if (!(base.low > 0)) return {};
    const Range result = exponential(product(logarithm(base), of(node.input(1))));
    return tiny({0, result.high * kSlack, result.may_be_nan});
  }

  /// How many elements a reduction combines.
  Range term_count(const Node& node) const {
    const auto axes = ops::reduced_axes(node);
    Dim count = axes ? Dim(1) : Dim();
    for (const std::int64_t axis : axes.value_or(Ints()))
      count = count * (*node.input(0)->shape())[static_cast<std::size_t>(axis)];
    const auto most = count.upper_bound();
    return {static_cast<double>(std::max<std::int64_t>(count.lower_bound().value_or(0), 0)),
            most       ? static_cast<double>(*most)
            : assumes_ ? kOrdinaryCount
                       : kLargestSize,
            false};
  }

  /// Of a sum or a mean.
  Range of_total(const Node& node, const Range& term) {
    const Range count = term_count(node);
    const double slack = is_float(value_.element()) ? 2 : 1;
    const Range total = held_in(value_.element(), product(hull(term, kFalse), {0, count.high * slack, false}));
    Range result{total.low, total.high, term.may_be_nan || (total.low == -HUGE_VAL && total.high == HUGE_VAL)};
    if (!node.is(Op::ReduceMean)) return result;
    // The standard leaves the mean of nothing undefined. ONNX Runtime gives 0.
    result.may_be_nan |= count.low == 0 && !assumes_;
    const bool keeps_size = assumes_ && is_float(value_.element()) && term.is_finite() && total.is_finite();
    return keeps_size ? capped(result, term.magnitude()) : result;
  }

  Range of_cast(const Node& node) {
    const Range x = of(node.input(0));
    if (value_.element() == ElementType::Bool) return x.is_only(0) ? kFalse : x.contains(0) ? kEither : kTrue;
    // Of an integer that nothing bounds, it is assumed that it counts something.
    const bool counts =
        assumes_ && is_float(value_.element()) && !is_float(node.input(0)->element()) && x.magnitude() >= 0x1p31 - 1;
    facts_.is_presumed |= counts;
    return counts ? capped(x, ordinary_size(value_.element())) : x;
  }

  Range of_choice(const Node& node) {
    const Range condition = of(node.input(0));
    if (condition.low == condition.high) return of(node.input(condition.low != 0 ? 1 : 2));
    const Range chosen = of(node.input(1));
    const Range other = of(node.input(2));
    const Node* test = node.input(0) != nullptr ? node.input(0)->producer(Op::IsNaN) : nullptr;
    const bool replaces_nan = test != nullptr && test->input(0) == node.input(2);
    return hull(chosen, {other.low, other.high, other.may_be_nan && !replaces_nan});
  }

  Range of_moved(const Node& node, ops::Traits traits) {
    std::optional<Range> range;
    if ((traits & ops::kFills) != 0) range = exactly(ops::get_float(node, "value"));
    for (std::size_t port = 0; port < node.inputs().size(); ++port) {
      if (node.input(port) == nullptr || !ops::has_role(traits, ops::Role::Data, port)) continue;
      range = range ? hull(*range, of(node.input(port))) : of(node.input(port));
    }
    return range.value_or(Range());
  }

  Range of_branches(const Node& node) {
    std::optional<Range> range;
    for (const Graph* branch : node.subgraphs()) {
      const Range one = of(branch->sink().input(value_.port()));
      range = range ? hull(*range, one) : one;
    }
    return range.value_or(Range());
  }

  Range of_clip(const Node& node) {
    // Runtimes differ in whether a missing bound stops an infinity.
    const double largest = std::min(largest_finite(value_.element()), double{std::numeric_limits<float>::max()});
    const auto low = ops::to_number(ops::read_setting(node, "min"));
    const auto high = ops::to_number(ops::read_setting(node, "max"));
    if (!low || !high || !(*low <= *high)) return {};
    const Range floor{*low <= -largest ? -HUGE_VAL : *low, *low, false};
    const Range ceiling{*high, *high >= largest ? HUGE_VAL : *high, false};
    return least(greatest(of(node.input(0)), floor), ceiling);
  }

  Range of_progression(const Node& node) {
    const Range start = of(node.input(0));
    const Range limit = of(node.input(1));
    const Range step = of(node.input(2));
    // A runtime may add the step again and again, and so drift past the limit.
    const double drift = is_float(value_.element()) ? 2 * (start.magnitude() + limit.magnitude()) : 0;
    const Range all = sum(hull(start, limit), up_to(drift));
    return {step.low > 0 ? start.low : all.low, all.high, all.may_be_nan || !step.is_finite()};
  }

  Ranges& ranges_;
  const Value& value_;
  std::vector<const Value*>& missing_;
  const bool assumes_;
  Facts facts_;
};

Ranges::Entry& Ranges::entry(const Value& value) {
  if (value.id() >= places_.size()) places_.resize(value.graph().model().value_id_limit() * 5 / 4 + 1);
  std::uint32_t& place = places_[value.id()];
  if (place == 0) {
    entries_.emplace_back();
    place = static_cast<std::uint32_t>(entries_.size());
  }
  return entries_[place - 1];
}

Facts Ranges::facts(const Value& value) {
  if (const Entry& known = entry(value); known.state == State::Known) return known.facts;
  // A value stays on the stack, below the operands that it misses, until it misses none.
  for (std::vector<const Value*> stack{&value}; !stack.empty();) {
    const Value& next = *stack.back();
    const std::size_t height = stack.size();
    if (entry(next).state != State::Known) {
      entry(next).state = State::Open;
      const Facts found = Transfer(*this, next, stack).run();
      if (stack.size() > height) continue;
      entry(next) = {found, State::Known};
    }
    stack.pop_back();
  }
  return entry(value).facts;
}

}  // namespace lathe::core::analysis
