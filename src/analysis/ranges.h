#pragma once

// What the elements of a value can be. Each question looks at a bounded number of nodes, and keeps nothing.

#include <cmath>
#include <cstdint>
#include <optional>

#include "ir/graph.h"

namespace lathe::core::analysis {

/// Each element lies in [low, high], or is NaN where `may_be_nan` says so. An infinite bound can be reached.
struct Range {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  bool may_be_nan = true;

  bool is_finite() const { return !may_be_nan && std::isfinite(low) && std::isfinite(high); }
  bool contains(double number) const { return low <= number && number <= high; }
  bool is_only(double number) const { return !may_be_nan && low == number && high == number; }
};

enum class Assume : std::uint8_t {
  Nothing,
  OrdinaryProducts,  // Matrix products are finite and far from overflow, as on inputs of ordinary size.
  Defaults,          // The graph's inputs are their defaults: this is how the checker's samples meet guards.
};

Range range_of(const Value& value, Assume assume = Assume::Nothing);

/// The number that every element provably is: of a constant, or of one that is expanded, cast or compared. It is
/// quick to say no.
std::optional<double> uniform_value(const Value& value);

}  // namespace lathe::core::analysis
