#pragma once

// The numeric families.

#include <span>

#include "ops/operands.h"

namespace lathe::core::ops::numeric {

using Family = std::span<const Operator>;

Family activation_family();
Family arithmetic_family();
Family attention_family();
Family axis_family();
Family cast_family();
Family convolution_family();
Family image_family();
Family matrix_family();
Family normalization_family();
Family quantization_family();
Family recurrent_family();
Family reduction_family();
Family signal_family();

/// Where element `index` of an array of dimensions `to` lies in the array of dimensions `from` that it is broadcast of.
std::size_t broadcast_source(std::size_t index, const Ints& from, const Ints& to);

}  // namespace lathe::core::ops::numeric
