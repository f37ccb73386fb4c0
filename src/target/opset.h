#pragma once

// Changing the opset of the default domain. Each function throws an error for each node that cannot be converted,
// after which the model is of no use. Types must be inferred anew afterwards.

#include "ir/model.h"
#include "target/target.h"

namespace lathe::core::target {

inline constexpr int kOldestOpset = 11;
/// An older one is reached by raising to this one, and lowering.
inline constexpr int kOldestRaisedOpset = 13;

/// Throws a usage error for an opset that no model can be brought to.
void require_reachable(int opset, const Target& target);

/// Brings a model of opset 1 to 6, without functions, to opset 7 on its way to `destination`. It leaves any other.
void leave_early_opset(Model& model, int destination);

/// Rewrites the model, its subgraphs and its functions for a newer opset, and raises its IR version to match. The
/// opset that it already has changes nothing.
void raise_opset(Model& model, int opset, const Target& target);

/// Rewrites an inferred model without functions for an older opset, in types that the target takes there, and lowers
/// its IR version to match.
void lower_opset(Model& model, int opset, const Target& target);

}  // namespace lathe::core::target
