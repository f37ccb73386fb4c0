#pragma once

#include <optional>

#include "ir/graph.h"

namespace lathe::core::simplify {

/// What a Pad adds to each axis of its input: all the begins, then all the ends. Nothing if that is not known.
std::optional<Ints> pads_of(const Node& pad);

}  // namespace lathe::core::simplify
