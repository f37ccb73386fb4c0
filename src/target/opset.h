#pragma once

#include "ir/model.h"
#include "target/target.h"

namespace lathe::core::target {

/// Rewrites the model, its subgraphs and its functions for a newer opset of the default domain, and raises its IR
/// version to match. The opset that it already has changes nothing. Types must be inferred anew afterwards.
///
/// Throws a usage error for an opset out of reach, and an error for each node that cannot be converted, after which
/// the model is of no use.
void raise_opset(Model& model, int opset, const Target& target);

}  // namespace lathe::core::target
