#pragma once

// The last stage before a model is protected and written, and the one place for a runtime's quirks.

#include <string>
#include <vector>

#include "target/legality.h"

namespace lathe::core::target {

/// One round of mending, outside functions. Returns whether it changed the inferred model.
bool mend_quirks(Model& model, const Legality& legality);

/// Gives an inferred model forms that the target takes, and holds each new, retyped or re-versioned node against it.
/// The model is inferred afterwards. Returns warnings, and adds to the model's remarks. Throws where the target took
/// the original, and would refuse the result.
std::vector<Diagnostic> legalize(Model& model, const Legality& legality, bool distinct_dims);

/// An error for each new node that the result cannot have. It mends nothing.
std::vector<Diagnostic> illegal_nodes(const Model& model, const Legality& legality);

/// For a model whose nodes are about to go into branches, which the runtime sizes by its own inference. Throws where
/// that would fail.
void prepare_for_branches(Model& model);

}  // namespace lathe::core::target
