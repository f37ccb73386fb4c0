#include "analysis/interval.h"

#include <algorithm>

#include "ir/number_format.h"

namespace lathe::core::analysis {
namespace {

/// The lower bound of a product or a quotient.
double with_sign_of_zero(double low, const Range& a, const Range& b) {
  return low != 0 ? low : std::signbit(a.low) || std::signbit(b.low) ? -0.0 : 0.0;
}

}  // namespace

Range whole(ElementType type) {
  if (type == ElementType::Bool) return kEither;
  if (!is_integer(type)) return {};
  const double span = std::ldexp(1.0, bit_width(type));
  return is_unsigned(type) ? Range{0, span - 1, false} : Range{-span / 2, span / 2 - 1, false};
}

// Rounding is monotonic, so rounded bounds hold. The unrounded ones count too, since a runtime may keep more precision.
Range held_in(ElementType type, Range x) {
  if (std::isnan(x.low) || std::isnan(x.high) || x.is_unknown()) return whole(type);
  if (type == ElementType::Float64) return x;
  if (is_float(type) && bit_width(type) >= 16) {
    const auto rounded = [&](double bound) { return decode_real(type, encode_real(type, bound)); };
    return hull(x, {rounded(x.low), rounded(x.high), false});
  }
  const Range all = whole(type);
  if (all.may_be_nan || x.may_be_nan || x.low < all.low || x.high > all.high) return all;
  // Past 2^53 a double stands for several integers, and at the type's end for some that wrap around.
  if (x.magnitude() >= 0x1p63) return all;
  if (std::fabs(x.low) >= 0x1p53) x.low = std::nextafter(x.low, -HUGE_VAL);
  if (std::fabs(x.high) >= 0x1p53) x.high = std::nextafter(x.high, HUGE_VAL);
  return {std::trunc(x.low), std::trunc(x.high), false};
}

Range range_of(const Tensor& tensor) {
  if (!tensor.is_real() || tensor.count() == 0) return whole(tensor.type());
  Range range{HUGE_VAL, -HUGE_VAL, false};
  for (const double element : tensor.to_reals()) {
    range = std::isnan(element) ? Range{range.low, range.high, true} : hull(range, exactly(element));
  }
  return range.low <= range.high ? held_in(tensor.type(), range) : Range();
}

Range hull(const Range& a, const Range& b) {
  const double low = a.low < b.low || (a.low == b.low && std::signbit(a.low)) ? a.low : b.low;
  return {low, std::max(a.high, b.high), a.may_be_nan || b.may_be_nan};
}

Range negated(const Range& x) { return {-x.high, -x.low, x.may_be_nan}; }

Range absolute(const Range& x) { return {std::max({0.0, x.low, -x.high}), x.magnitude(), x.may_be_nan}; }

Range sum(const Range& a, const Range& b) {
  const bool opposite_infinities =
      (a.high == HUGE_VAL && b.low == -HUGE_VAL) || (a.low == -HUGE_VAL && b.high == HUGE_VAL);
  return {a.low + b.low, a.high + b.high, a.may_be_nan || b.may_be_nan || opposite_infinities};
}

Range product(const Range& a, const Range& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  const bool zero_times_infinity = (a.contains(0) && b.may_be_infinite()) || (b.contains(0) && a.may_be_infinite());
  return {with_sign_of_zero(low, a, b), high, a.may_be_nan || b.may_be_nan || zero_times_infinity};
}

Range quotient(const Range& a, const Range& b) {
  // A zero may have either sign, so dividing by it gives either infinity.
  if (b.contains(0)) return {};
  if (a.may_be_infinite() && b.may_be_infinite())
    return product(a, b.low > 0 ? Range{0, HUGE_VAL, true} : Range{-HUGE_VAL, 0, true});
  const auto [low, high] = std::minmax({a.low / b.low, a.low / b.high, a.high / b.low, a.high / b.high});
  return {with_sign_of_zero(low, a, b), high, a.may_be_nan || b.may_be_nan};
}

Range greatest(const Range& a, const Range& b) {
  return {std::max(a.low, b.low), std::max(a.high, b.high), a.may_be_nan || b.may_be_nan};
}

Range least(const Range& a, const Range& b) { return negated(greatest(negated(a), negated(b))); }

// Any comparison with a NaN is false.

Range less(const Range& a, const Range& b) {
  if (a.low >= b.high) return kFalse;
  return !a.may_be_nan && !b.may_be_nan && a.high < b.low ? kTrue : kEither;
}

Range less_or_equal(const Range& a, const Range& b) {
  if (a.low > b.high) return kFalse;
  return !a.may_be_nan && !b.may_be_nan && a.high <= b.low ? kTrue : kEither;
}

Range equal(const Range& a, const Range& b) {
  if (a.high < b.low || b.high < a.low) return kFalse;
  return a.is_only(b.low) && b.is_only(a.low) ? kTrue : kEither;
}

Range exponential(const Range& x) {
  const double low = std::exp(x.low) / kSlack;
  return {low < 1e-30 ? 0 : std::min(low, 1e30), std::exp(x.high) * kSlack + 1e-30, x.may_be_nan};
}

Range logarithm(const Range& x) {
  if (x.high < 0) return {};
  return {std::log(std::max(x.low, 0.0) / kSlack), std::log(x.high * kSlack + 1e-30), x.may_be_nan || x.low < 0};
}

Range square_root(const Range& x) {
  return {std::sqrt(std::max(x.low, 0.0)) / kSlack, std::sqrt(std::max(x.high, 0.0)) * kSlack,
          x.may_be_nan || x.low < 0};
}

Range power(const Range& base, double exponent) {
  if (!std::isfinite(exponent)) return {};
  if (exponent < 0) return quotient(kTrue, power(base, -exponent));
  const Range size = absolute(base);
  const double high = std::pow(size.high, exponent) * kSlack;
  const double low = std::pow(size.low, exponent) / kSlack;
  const bool is_whole = exponent == std::trunc(exponent);
  if (base.low < 0 && is_whole && std::fmod(exponent, 2) != 0) return {-high, high, base.may_be_nan};
  return {low < 1e-30 ? 0 : std::min(low, 1e30), high, base.may_be_nan || (base.low < 0 && !is_whole)};
}

}  // namespace lathe::core::analysis
