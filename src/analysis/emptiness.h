#pragma once

#include "ir/graph.h"

namespace lathe::core::analysis {

/// Whether `size`, a dimension of `x`, is at least 1: by its expression, or because a convolution shortly before `x`
/// gave it as a spatial size.
bool is_never_empty(const Dim& size, const Value& x);

}  // namespace lathe::core::analysis
