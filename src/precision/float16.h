#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ir/model.h"

namespace lathe::core::precision {

/// Nodes that work on floats.
struct Halving {
  std::uint64_t halved = 0;
  std::uint64_t kept = 0;  // In float32, since they might overflow, or have no float16 form.
};

/// Makes an inferred model compute in float16 where its graph shows no danger in that. The inputs and outputs of the
/// model, and of each subgraph, keep their types. `overflows` names values of an earlier result that a run showed to
/// be too large.
Halving halve_precision(Model& model, bool distinct_dims, const std::vector<std::string>& overflows);

}  // namespace lathe::core::precision
