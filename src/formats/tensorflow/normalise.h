#pragma once

#include <span>
#include <string_view>

#include "formats/tensorflow/assignments.h"
#include "ir/model.h"

namespace lathe::core::tensorflow {

/// The operators whose outputs are their first inputs, for a model that only infers.
std::span<const std::string_view> identity_operators();

/// A variable whose value one run leaves for the next to read.
struct StateVariable {
  Tensor first;
  bool has_fixed_shape;
};

/// Brings a faultless TensorFlow model into the one form that lowerings see:
/// - no calls, identities, control edges, frames, Switch or Merge, and each graph in topological order;
/// - branches have no inputs, a While has only the values that its body changes, and both read the rest from outside;
/// - what a loop computes from constants alone is computed before it;
/// - every node and port serves an output, or changes state in a way that cannot be followed;
/// - the variables that it returns are the last inputs and outputs of the graph.
std::vector<StateVariable> normalise(Model& model);

/// The first two of those steps, which leave the variables that are written to the caller.
std::vector<Written> structure(Model& model);
/// Erases what neither the outputs need, nor a later run through a variable.
void prune(Model& model, const std::vector<Written>& written);

}  // namespace lathe::core::tensorflow
