#pragma once

// The numeric families.

#include <span>

#include "ops/operands.h"

namespace lathe::core::ops::numeric {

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

// Shape functions that operators of other domains share.

/// Of a convolution whose weights are at that port.
void infer_convolution(Inference& in, std::size_t weights_port, std::size_t bias_port);
/// `shape`, with channels first, after the node's pool.
Shape pooled_shape(const Inference& in, Shape shape);
/// The shape of the product of two matrices, or stacks of them, or vectors.
Shape product_shape(const Inference& in, const Shape& a, const Shape& b);

/// Where element `index` of an array of dimensions `to` lies in the array of dimensions `from` that it is broadcast of.
std::size_t broadcast_source(std::size_t index, const Ints& from, const Ints& to);

}  // namespace lathe::core::ops::numeric
