#pragma once

#include <cstddef>

#include "ir/model.h"

namespace lathe::core::simplify {

/// What the declarations tell of the inputs' first dimensions.
struct BatchedInputs {
  /// The first that is fixed, those of the same size, and dynamic ones that are called a batch. None if none is fixed.
  Values certain;
  /// If no dynamic one is called a batch: those that may be one, though they may as well count points or tokens.
  Values possible;
};
BatchedInputs batched_inputs(const Graph& graph);

/// Makes the first dimension of `inputs` dynamic, in a model without functions, such that each sample gets the results
/// that it got before. Returns the number of nodes that it repaired. Stored sizes are stale afterwards. Throws, and
/// changes no node, where a node mixes samples.
std::size_t free_batch(Model& model, const Values& inputs, bool distinct_dims);

}  // namespace lathe::core::simplify
