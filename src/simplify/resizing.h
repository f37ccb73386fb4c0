#pragma once

#include <cstddef>
#include <functional>

#include "ir/model.h"

namespace lathe::core::simplify {

/// Lets `change` give the inputs other fixed sizes, and repairs the constants of the main graph that had the old ones
/// baked in. Returns the number of repaired nodes. The model may yet be unfit for the new sizes.
std::size_t resize_inputs(Model& model, bool distinct_dims, const std::function<void()>& change);

}  // namespace lathe::core::simplify
