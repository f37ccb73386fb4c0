#pragma once

// Between the integers that a quantised model stores and the real numbers that they stand for.

#include <limits>

#include "formats/lowering/operands.h"

namespace lathe::core::tflite {

using ops::Builder;

/// The limits of a fused activation.
struct Bounds {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

/// The parameters of a value of the source model, or null. LiteRT ignores those of integers wider than 16 bits, but
/// for a bias, so those count only if `wide` is set.
const Quantization* quantization_of(const Value& source, bool wide = false);

/// A DequantizeLinear; or with `as_float`, plain arithmetic, and a float constant for a constant.
Value* dequantize(Builder& b, Value* stored, const Quantization& quantization, bool as_float);

/// Symmetric weights with one of `scales` for each of their blocks, which lie along `axis`. The size of both along
/// that axis is a number.
Value* dequantize_blocks(Builder& b, Value* stored, Value* scales, std::int64_t axis);
/// The same as a float constant, for blocks along the rows of a matrix.
Tensor real_blocks(const Tensor& stored, const Tensor& scales);

/// `real`, clamped to `bounds`, as integers of `type`. With `as_float` it stays real, and saturates as they would.
Value* quantize(Builder& b, Value* real, const Quantization& quantization, ElementType type, const Bounds& bounds,
                bool as_float);

/// `x` within `bounds`, with no node where they are infinite.
Value* clamp(Builder& b, Value* x, const Bounds& bounds);

}  // namespace lathe::core::tflite
