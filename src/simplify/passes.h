#pragma once

// The passes: rewrites that are no local pattern, or compute on weights.

#include <vector>

#include "rewrite/rewriter.h"

namespace lathe::core::simplify {

using rewrite::Phase;
using rewrite::Rewrite;
using rewrite::Rewriter;
using Rewrites = std::vector<Rewrite>;

/// Makes each Constant node and each subgraph's initializer an initializer of the main graph.
void gather_constants(Model& model);

Rewrite equal_weights();
Rewrite tied_weights();
Rewrite common_subexpressions();
Rewrite constant_folding();
Rewrite shape_arithmetic();
Rewrite int64_sizes();
Rewrite view_chains();
Rewrite identity_gathers();
Rewrite splitting();
Rewrite pad_folding();
Rewrite transpose_pushing();
Rewrite projection_joining();
Rewrites linear_layer_passes();

}  // namespace lathe::core::simplify
