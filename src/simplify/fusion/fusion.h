#pragma once

#include <vector>

#include "rewrite/rewriter.h"

namespace lathe::core::simplify {

/// Spelt-out operators become the standard ones. Where the opset lacks one, the pattern is put in the order that ONNX
/// Runtime fuses, and kept whole.
std::vector<rewrite::Rewrite> fusion_rewrites();

}  // namespace lathe::core::simplify
