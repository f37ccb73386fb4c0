#pragma once

#include <cstdint>
#include <vector>

#include "ir/model.h"
#include "target/target.h"

namespace lathe::core::precision {

/// What became of the nodes that give float32.
struct Float16Counts {
  std::uint64_t converted = 0;
  std::uint64_t kept = 0;  // They might leave the range of float16, need their digits, or have no float16 form.
};

/// Makes an inferred model compute in float16 where its graph shows no danger in that. The inputs and outputs of the
/// model, and of each subgraph, keep their types. `overflows` are the values that a run showed to leave its range.
/// Nodes from `first_kept_id` on stay as they are.
Float16Counts convert_to_float16(Model& model, const target::Target& target, bool distinct_dims,
                                 const std::vector<const Value*>& overflows, std::size_t first_kept_id);

}  // namespace lathe::core::precision
