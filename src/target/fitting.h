#pragma once

// The gaps of a target, as a model meets them.

#include <vector>

#include "graphlathe/error.h"
#include "ir/model.h"
#include "target/target.h"

namespace lathe::core::target {

/// Rewrites the nodes of an inferred model that the target lacks, wherever a form that it takes is known. Returns how
/// many.
std::size_t fill_gaps(Model& model, const Target& target);

/// An error for each node, input and output of an inferred model without functions that falls into a gap, and one for
/// an opset that the target does not read.
std::vector<Diagnostic> gaps_met(const Model& model, const Target& target);

}  // namespace lathe::core::target
