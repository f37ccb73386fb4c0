#pragma once

#include <cstdint>

#include "base/small_vector.h"

namespace lathe::core {

/// Sizes, axes, or the elements of an integer tensor.
using Ints = SmallVector<std::int64_t, 4>;

}  // namespace lathe::core
