#pragma once

#include <vector>

#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::simplify {

/// Fixes dimensions of the inputs of a model of any format. Throws for a shape that the input, or the model, cannot
/// take.
void fix_input_shapes(Model& model, const std::vector<InputShape>& shapes, bool distinct_dims = false);

}  // namespace lathe::core::simplify
