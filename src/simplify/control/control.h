#pragma once

#include <vector>

#include "ir/model.h"
#include "rewrite/rewriter.h"

namespace lathe::core::simplify {

/// The passes on If, Loop, Scan, sequences and optionals.
std::vector<rewrite::Rewrite> control_rewrites();

/// Replaces each call of a model-local function by the function's body, and removes the functions. It runs before
/// inference. Fails where functions call themselves, would expand beyond a limit, or need another opset.
void inline_functions(Model& model);

}  // namespace lathe::core::simplify
