#pragma once

// Choosing where the gates go.

#include <vector>

#include "ir/model.h"
#include "protect/decoys.h"

namespace lathe::core::protect {

/// With fewer gates than this, a wrong key works too often.
inline constexpr std::size_t kFewestGates = 20;

struct Placement {
  std::vector<Site> sites;  // Each after those that it reads from.
  std::size_t covered_nodes = 0;
  std::size_t eligible_nodes = 0;
};

/// Picks chains at random that cover `ratio` of the eligible nodes of an inferred and sorted model. Where there are too
/// few of those, it first divides small layers into several.
Placement place_gates(Model& model, double ratio, Random& random);

}  // namespace lathe::core::protect
