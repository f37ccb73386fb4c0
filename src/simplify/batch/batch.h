#pragma once

#include <cstddef>

#include "ir/model.h"

namespace lathe::core::simplify {

/// The inputs that have a batch: those whose first dimension is dynamic, or is the first fixed one among them. None if
/// no first dimension is fixed.
Values batched_inputs(const Graph& graph);

/// Makes the first dimension of `inputs` dynamic, in a model without functions, such that each sample gets the results
/// that it got before. Returns the number of nodes that it repaired. Stored sizes are stale afterwards. Throws, and
/// changes no node, where a node mixes samples.
std::size_t free_batch(Model& model, const Values& inputs, bool distinct_dims);

}  // namespace lathe::core::simplify
