#pragma once

#include "check/findings.h"
#include "ops/signature.h"

namespace lathe::core::check {

/// What an operator's specification demands in words, and neither its signature says nor its inference needs.
/// The node has as many inputs and outputs as the signature allows.
void check_constraints(const Node& node, const ops::Signature& signature, Findings& findings);

}  // namespace lathe::core::check
