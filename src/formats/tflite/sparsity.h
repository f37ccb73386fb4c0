#pragma once

#include "formats/tflite/flat_table.h"

namespace lathe::core::tflite {

/// The dense tensor of shape `dims` whose stored elements are the vector `values`, laid out as the table `sparsity`
/// says. It is computed when it is read. No tensor if the layout does not suit the shape and the values.
Tensor densify(const FlatTable& sparsity, const Tensor& values, const Ints& dims);

}  // namespace lathe::core::tflite
