#pragma once

#include <span>
#include <string_view>

#include "ir/model.h"

namespace lathe::core::tensorflow {

/// The operators whose outputs are their first inputs, for a model that only infers.
std::span<const std::string_view> identity_operators();

/// Brings a faultless TensorFlow model into the one form that lowerings see:
/// - no calls, identities, control edges, frames, Switch or Merge, and each graph in topological order;
/// - branches have no inputs, a While has only the values that its body changes, and both read the rest from outside;
/// - what a loop computes from constants alone is computed before it;
/// - every node and port serves an output, or changes state.
void normalise(Model& model);

}  // namespace lathe::core::tensorflow
