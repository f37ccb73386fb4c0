#pragma once

// Interval arithmetic, with infinities and NaN.

#include <cmath>

#include "ir/tensor.h"

namespace lathe::core::analysis {

/// Each element lies in [low, high], or is NaN where `may_be_nan` says so. An infinite bound can be reached. A
/// `low` of -0 says that arithmetic may make that zero.
struct Range {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  bool may_be_nan = true;

  bool is_finite() const { return !may_be_nan && std::isfinite(low) && std::isfinite(high); }
  bool may_be_infinite() const { return std::isinf(low) || std::isinf(high); }
  bool is_unknown() const { return may_be_nan && low == -HUGE_VAL && high == HUGE_VAL; }
  bool contains(double number) const { return low <= number && number <= high; }
  bool is_only(double number) const { return !may_be_nan && low == number && high == number; }
  double magnitude() const { return std::fmax(-low, high); }
};

constexpr Range exactly(double number) { return {number, number, false}; }
constexpr Range up_to(double magnitude) { return {-magnitude, magnitude, false}; }

inline constexpr Range kFalse = exactly(0);
inline constexpr Range kTrue = exactly(1);
inline constexpr Range kEither{0, 1, false};

/// All that the type holds.
Range whole(ElementType type);
/// What becomes of real results in `type`.
Range held_in(ElementType type, Range x);
/// It reads all elements.
Range range_of(const Tensor& tensor);

Range hull(const Range& a, const Range& b);
Range negated(const Range& x);
Range absolute(const Range& x);
Range sum(const Range& a, const Range& b);
Range product(const Range& a, const Range& b);
Range quotient(const Range& a, const Range& b);
Range greatest(const Range& a, const Range& b);
Range least(const Range& a, const Range& b);
Range less(const Range& a, const Range& b);
Range less_or_equal(const Range& a, const Range& b);
Range equal(const Range& a, const Range& b);

/// Runtimes approximate these, and may overshoot a bound by this factor.
inline constexpr double kSlack = 1.01;
Range exponential(const Range& x);
Range logarithm(const Range& x);
Range square_root(const Range& x);
Range power(const Range& base, double exponent);

}  // namespace lathe::core::analysis
