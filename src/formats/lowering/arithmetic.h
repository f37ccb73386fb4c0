#pragma once

// Elementwise operators that ONNX lacks or defines otherwise, and matrix products.

#include "formats/lowering/operands.h"

namespace lathe::core::lowering {

/// Rounds the quotient down; the remainder has the sign of `y`.
Value* floor_divide(Builder& b, Value* x, Value* y);
Value* floor_modulo(Builder& b, Value* x, Value* y);
/// Rounds the quotient towards zero; the remainder has the sign of `x`.
Value* truncate_divide(Builder& b, Value* x, Value* y);
Value* truncate_modulo(Builder& b, Value* x, Value* y);

/// A power of integers is exact, and wraps around.
Value* power(Builder& b, Value* x, Value* y);
/// From floats to the nearest integers towards zero that `to` holds. NaN gives the largest.
Value* saturating_cast(Builder& b, Value* x, ElementType to);
/// How many of the `boundaries` lie at or below each element, as int32.
Value* bucketize(Builder& b, Value* x, const std::vector<float>& boundaries);

Value* is_negative(Builder& b, Value* x);
Value* equal(Builder& b, Value* x, Value* y);
Value* not_equal(Builder& b, Value* x, Value* y);
Value* reciprocal_sqrt(Builder& b, Value* x);
Value* squared_difference(Builder& b, Value* x, Value* y);
Value* arc_tangent2(Builder& b, Value* y, Value* x);
/// With `approximate`, by way of tanh.
Value* gelu(Builder& b, Value* x, bool approximate);
/// Shifts in the sign of a signed `x`. Counts are clamped to [0, width - 1].
Value* shift_right(Builder& b, Value* x, Value* count);
/// real = scale * (step - zero_point), all in floats.
struct Steps {
  Value* first;
  Value* last;
  Value* zero_point;
  Value* scale;
  Value* divisor;  // The scale, or 1 where that is 0.
};

/// `2^bits` steps from `low` to `high`, or one fewer with `narrow_range`, moved so that zero is one of them.
Steps steps_between(Builder& b, Value* low, Value* high, int bits, bool narrow_range);
/// Rounds to the nearest of those steps, and a tie upwards. The limits are scalars, or vectors along the last axis.
Value* fake_quantize(Builder& b, Value* x, Value* low, Value* high, int bits, bool narrow_range);

/// All three broadcast, as in SelectV2.
Value* select(Builder& b, Value* condition, Value* x, Value* y);
/// As in Select, where a condition of rank 1 chooses along the first axis.
Value* select_rows(Builder& b, Value* condition, Value* x, Value* y);

/// The flags swap the last two axes of an operand. Batch axes broadcast.
Value* batch_matmul(Builder& b, Value* x, Value* y, bool transpose_x, bool transpose_y);

}  // namespace lathe::core::lowering
