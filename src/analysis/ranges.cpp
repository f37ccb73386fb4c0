#include "analysis/ranges.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/number_format.h"
#include "ops/ops.h"
#include "ops/settings.h"

namespace lathe::core::analysis {
namespace {

constexpr int kMaxVisits = 48;
constexpr int kMaxUniformDepth = 6;
/// A larger constant is a weight, which stays in its file.
constexpr std::int64_t kMaxScanned = 1 << 16;
/// No tensor that exists has a larger size.
constexpr double kLargestSize = 0x1p52;
constexpr double kLargestProduct = 1e16;
/// Runtimes approximate Exp, Tanh and their kin, and may overshoot a bound by this factor.
constexpr double kSlack = 1.01;

constexpr Range kFalse{0, 0, false};
constexpr Range kTrue{1, 1, false};
constexpr Range kEither{0, 1, false};

/// Each element of the first output is one of the first input.
bool only_moves(Op op) {
  constexpr std::array kOps{Op::Expand, Op::Gather, Op::GatherElements, Op::GatherND, Op::Identity,
                            Op::Slice,  Op::Split,  Op::Tile,           Op::Transpose};
  return ops::has_trait(op, ops::kReshapes) || std::find(kOps.begin(), kOps.end(), op) != kOps.end();
}

Range whole(ElementType type) {
  if (type == ElementType::Bool) return kEither;
  if (!is_integer(type)) return {};
  const double span = std::ldexp(1.0, bit_width(type));
  return is_unsigned(type) ? Range{0, span - 1, false} : Range{-span / 2, span / 2 - 1, false};
}

bool is_unknown(const Range& x) { return x.may_be_nan && x.low == -HUGE_VAL && x.high == HUGE_VAL; }
bool may_be_infinite(const Range& x) { return std::isinf(x.low) || std::isinf(x.high); }

Range hull(const Range& a, const Range& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.may_be_nan || b.may_be_nan};
}

/// What becomes of real results in `type`. Rounding is monotonic, so rounded bounds hold; the unrounded ones count
/// too, since a runtime may keep more precision.
Range held_in(ElementType type, Range x) {
  if (std::isnan(x.low) || std::isnan(x.high)) return whole(type);
  if (type == ElementType::Float64) return x;
  if (is_float(type) && bit_width(type) >= 16) {
    const auto rounded = [&](double bound) { return decode_real(type, encode_real(type, bound)); };
    return hull(x, {rounded(x.low), rounded(x.high), false});
  }
  const Range all = whole(type);
  if (all.may_be_nan || x.may_be_nan || x.low < all.low || x.high > all.high) return all;
  // Past 2^53 a double stands for several integers.
  if (std::fabs(x.low) >= 0x1p53) x.low = std::max(all.low, std::nextafter(x.low, -HUGE_VAL));
  if (std::fabs(x.high) >= 0x1p53) x.high = std::min(all.high, std::nextafter(x.high, HUGE_VAL));
  return {std::trunc(x.low), std::trunc(x.high), false};
}

Range of_tensor(const Tensor& tensor) {
  if (!tensor.is_real() || tensor.count() == 0 || tensor.count() > kMaxScanned) return whole(tensor.type());
  Range range{HUGE_VAL, -HUGE_VAL, false};
  for (const double element : tensor.to_reals()) {
    range = std::isnan(element) ? Range{range.low, range.high, true} : hull(range, {element, element, false});
  }
  return range.low <= range.high ? held_in(tensor.type(), range) : Range();
}

std::optional<Range> of_shape_values(const std::vector<Dim>& dims) {
  std::optional<Range> range;
  for (const Dim& dim : dims) {
    const auto low = dim.lower_bound();
    const auto high = dim.upper_bound();
    if (!low || (!high && std::fabs(static_cast<double>(*low)) > 0x1p31)) return std::nullopt;
    const Range one{static_cast<double>(*low), high ? static_cast<double>(*high) : kLargestSize, false};
    range = range ? hull(*range, one) : one;
  }
  return range;
}

Range negated(const Range& x) { return {-x.high, -x.low, x.may_be_nan}; }
Range absolute(const Range& x) { return {std::max({0.0, x.low, -x.high}), std::max(-x.low, x.high), x.may_be_nan}; }

Range sum(const Range& a, const Range& b) {
  const bool opposite_infinities =
      (a.high == HUGE_VAL && b.low == -HUGE_VAL) || (a.low == -HUGE_VAL && b.high == HUGE_VAL);
  return {a.low + b.low, a.high + b.high, a.may_be_nan || b.may_be_nan || opposite_infinities};
}

Range product(const Range& a, const Range& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  const bool zero_times_infinity = (a.contains(0) && may_be_infinite(b)) || (b.contains(0) && may_be_infinite(a));
  return {low, high, a.may_be_nan || b.may_be_nan || zero_times_infinity};
}

Range quotient(const Range& a, const Range& b) {
  // A zero may have either sign, so dividing by it gives either infinity.
  if (b.contains(0)) return {};
  if (may_be_infinite(a) && may_be_infinite(b)) return product(a, hull(b, kFalse));
  const auto [low, high] = std::minmax({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
  return {low, high, a.may_be_nan || b.may_be_nan};
}

Range greatest(const Range& a, const Range& b) {
  return {std::max(a.low, b.low), std::max(a.high, b.high), a.may_be_nan || b.may_be_nan};
}
Range least(const Range& a, const Range& b) { return negated(greatest(negated(a), negated(b))); }

/// Any comparison with a NaN is false.
Range less(const Range& a, const Range& b, bool or_equal) {
  if (or_equal ? a.low > b.high : a.low >= b.high) return kFalse;
  return !a.may_be_nan && !b.may_be_nan && (or_equal ? a.high <= b.low : a.high < b.low) ? kTrue : kEither;
}

Range equal(const Range& a, const Range& b) {
  if (a.high < b.low || b.high < a.low) return kFalse;
  return a.is_only(b.low) && b.is_only(a.low) ? kTrue : kEither;
}

Range exponential(const Range& x) {
  const double low = std::exp(x.low) / kSlack;
  return {low < 1e-30 ? 0 : std::min(low, 1e30), std::exp(x.high) * kSlack + 1e-30, x.may_be_nan};
}

Range binary(Op op, const Range& a, const Range& b) {
  switch (op) {
    case Op::Add: return sum(a, b);
    case Op::Sub: return sum(a, negated(b));
    case Op::Mul: return product(a, b);
    case Op::Div: return quotient(a, b);
    case Op::Max:
    case Op::Or: return greatest(a, b);
    case Op::Min:
    case Op::And: return least(a, b);
    case Op::Less:
    case Op::LessOrEqual: return less(a, b, op == Op::LessOrEqual);
    case Op::Greater:
    case Op::GreaterOrEqual: return less(b, a, op == Op::GreaterOrEqual);
    case Op::Equal: return equal(a, b);
    default: return hull(a, b);
  }
}

/// One question, with its budget.
class Analysis {
 public:
  explicit Analysis(Assume assume) : assume_(assume) {}

  Range of(const Value* value) {
    if (value == nullptr) return {};
    const ElementType type = value->element();
    if (++visits_ > kMaxVisits) return whole(type);
    if (value->tensor && (value->constant() != nullptr || assume_ == Assume::Defaults)) return of_tensor(value->tensor);
    if (const auto range = value->shape_values ? of_shape_values(*value->shape_values) : std::nullopt) {
      return held_in(type, *range);
    }
    const Node* node = value->producer();
    if (node == nullptr || (value->port() != 0 && !node->is(Op::Split))) return whole(type);
    return held_in(type, of_node(*node));
  }

 private:
  Range of_node(const Node& node) {
    const auto x = [&] { return of(node.input(0)); };
    switch (node.op()) {
      case Op::Add:
      case Op::Sub:
      case Op::Mul:
      case Op::Div:
      case Op::Max:
      case Op::Min:
      case Op::And:
      case Op::Or:
      case Op::Less:
      case Op::LessOrEqual:
      case Op::Greater:
      case Op::GreaterOrEqual:
      case Op::Equal:
      case Op::Concat: return of_operands(node);
      case Op::Neg: return negated(x());
      case Op::Abs: return absolute(x());
      case Op::Relu: return greatest(x(), kFalse);
      case Op::Reciprocal: return quotient(kTrue, x());
      case Op::Not: return sum(kTrue, negated(x()));
      case Op::Exp: return exponential(x());
      case Op::Softplus: return {0, HUGE_VAL, x().may_be_nan};
      case Op::HardSigmoid: return {0, 1, !x().is_finite()};
      case Op::Sigmoid: return {0, kSlack, x().may_be_nan};
      case Op::Softmax: return {0, kSlack, !x().is_finite()};
      case Op::Tanh:
      case Op::Erf: return {-kSlack, kSlack, x().may_be_nan};
      case Op::Sin:
      case Op::Cos: return {-kSlack, kSlack, !x().is_finite()};
      case Op::IsNaN: return x().may_be_nan ? kEither : kFalse;
      case Op::IsInf: return may_be_infinite(x()) ? kEither : kFalse;
      case Op::ReduceL1:
      case Op::ReduceL2:
      case Op::ReduceSumSquare: return {0, HUGE_VAL, x().may_be_nan};
      case Op::ReduceSum:
      case Op::ReduceMean: return x().low >= 0 ? Range{0, HUGE_VAL, true} : Range();
      case Op::ArgMax:
      case Op::ArgMin:
      case Op::NonZero:
      case Op::Shape:
      case Op::Size: return {0, kLargestSize, false};
      case Op::MatMul:
      case Op::Gemm:
        return assume_ == Assume::OrdinaryProducts ? Range{-kLargestProduct, kLargestProduct, false} : Range();
      default: return of_other(node);
    }
  }

  Range of_other(const Node& node) {
    if (node.is(Op::Sqrt)) {
      const Range x = of(node.input(0));
      return {std::sqrt(std::max(x.low, 0.0)) / kSlack, std::sqrt(std::max(x.high, 0.0)) * kSlack,
              x.may_be_nan || x.low < 0};
    }
    if (node.is(Op::Cast)) {
      const Range x = of(node.input(0));
      if (node.output()->element() != ElementType::Bool) return x;
      return x.is_only(0) ? kFalse : x.contains(0) ? kEither : kTrue;
    }
    if (node.is(Op::Where)) {
      const Range condition = of(node.input(0));
      if (condition.low == condition.high) return of(node.input(condition.low != 0 ? 1 : 2));
      const Range chosen = of(node.input(1));
      return hull(chosen, of(node.input(2)));
    }
    if (node.is(Op::ConstantOfShape))
      return node.get<Tensor>("value") != nullptr ? of_tensor(*node.get<Tensor>("value")) : kFalse;
    if (node.is(Op::Clip)) return of_clip(node);
    if (node.is(Op::Pow)) return of_power(node);
    if (node.is(Op::Range)) return of_progression(node);
    return only_moves(node.op()) ? of(node.input(0)) : Range();
  }

  Range of_operands(const Node& node) {
    if (node.inputs().size() > static_cast<std::size_t>(kMaxVisits)) return {};
    Range range = of(node.input(0));
    if (node.is(Op::Mul) && node.input(0) == node.input(1)) return product(absolute(range), absolute(range));
    // A residual stream would otherwise use up the budget each time.
    if (is_unknown(range) && (node.is(Op::Add) || node.is(Op::Sub) || node.is(Op::Mul) || node.is(Op::Div))) return {};
    for (std::size_t port = 1; port < node.inputs().size(); ++port)
      range = binary(node.op(), range, of(node.input(port)));
    return range;
  }

  Range of_clip(const Node& node) {
    const auto low = ops::to_number(ops::read_setting(node, "min"));
    const auto high = ops::to_number(ops::read_setting(node, "max"));
    if (!low || !high || !(*low <= *high)) return {};
    // Runtimes differ in whether a missing bound stops an infinity.
    const double largest =
        std::min(ops::largest_finite(node.output()->element()), double{std::numeric_limits<float>::max()});
    const Range floor{*low <= -largest ? -HUGE_VAL : *low, *low, false};
    const Range ceiling{*high, *high >= largest ? HUGE_VAL : *high, false};
    return least(greatest(of(node.input(0)), floor), ceiling);
  }

  Range of_power(const Node& node) {
    const Range base = of(node.input(0));
    const auto exponent = node.input(1) != nullptr ? node.input(1)->constant_splat() : std::nullopt;
    if (exponent && *exponent > 0 && std::fmod(*exponent, 2) == 0) {
      return {0, std::pow(absolute(base).high, *exponent) * kSlack, base.may_be_nan};
    }
    return base.low > 0 ? Range{0, HUGE_VAL, true} : Range();
  }

  Range of_progression(const Node& node) {
    const Range start = of(node.input(0));
    const Range limit = of(node.input(1));
    const Range step = of(node.input(2));
    if (!is_integer(node.output()->element()))
      return step.low > 0 ? Range{start.low, HUGE_VAL, !start.is_finite()} : Range();
    if (step.low > 0) return {start.low, std::max(start.low, limit.high), false};
    return hull(start, limit);
  }

  Assume assume_;
  int visits_ = 0;
};

std::optional<double> uniform_within(const Value* value, int depth);

std::optional<double> computed_uniform(const Node& node, int depth) {
  std::array<double, 2> numbers{};
  if (node.inputs().size() > numbers.size()) return std::nullopt;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    const auto number = uniform_within(node.input(port), depth);
    if (!number) return std::nullopt;
    numbers[port] = *number;
  }
  std::vector<Tensor> scalars;
  for (const Value* input : node.inputs()) scalars.push_back(Tensor::scalar(input->element(), numbers[scalars.size()]));
  const Tensor result = ops::evaluate(node.op(), scalars, node.attributes());
  return result ? result.splat() : std::nullopt;
}

std::optional<double> uniform_within(const Value* value, int depth) {
  if (value == nullptr) return std::nullopt;
  if (value->constant() != nullptr) return value->constant_splat();
  const Node* node = value->producer();
  if (node == nullptr || depth-- == 0 || value->element() == ElementType::Undefined) return std::nullopt;
  if (value->element() == ElementType::Bool || node->is(Op::ConstantOfShape)) {
    const Range range = range_of(*value);
    return range.is_only(range.low) ? std::optional(range.low) : std::nullopt;
  }
  switch (node->op()) {
    case Op::Add:
    case Op::Cast:
    case Op::Mul:
    case Op::Neg:
    case Op::Sub: return computed_uniform(*node, depth);
    case Op::Where: {
      const auto condition = uniform_within(node->input(0), depth);
      return condition ? uniform_within(node->input(*condition != 0 ? 1 : 2), depth) : std::nullopt;
    }
    default: return only_moves(node->op()) ? uniform_within(node->input(0), depth) : std::nullopt;
  }
}

}  // namespace

Range range_of(const Value& value, Assume assume) { return Analysis(assume).of(&value); }

std::optional<double> uniform_value(const Value& value) { return uniform_within(&value, kMaxUniformDepth); }

}  // namespace lathe::core::analysis
