#pragma once

#include <cstdint>
#include <vector>

#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::simplify {

/// Which sizes changed that were fixed.
enum class Resized : std::uint8_t { Nothing, Batch, OtherSizes };

/// Fixes dimensions of the inputs of a model of any format, and changes fixed ones of an ONNX model. Throws for a shape
/// that the input, or the model, cannot take.
Resized fix_input_shapes(Model& model, const std::vector<InputShape>& shapes, bool distinct_dims = false);

/// Frees the first dimension of an ONNX model's inputs: see batch/batch.h.
void make_batch_dynamic(Model& model, bool distinct_dims);

}  // namespace lathe::core::simplify
