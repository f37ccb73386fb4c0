#pragma once

// Operators that make tensors, or move their elements.

#include "formats/lowering/operands.h"

namespace lathe::core::lowering {

/// Bit i of a mask is about entry i of `begin`, `end` and `strides`.
struct SliceMasks {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t ellipsis = 0;
  std::int64_t new_axis = 0;
  std::int64_t shrink_axis = 0;
  bool ends_are_offsets = false;  // From where the slice really starts.
};

Value* strided_slice(Builder& b, Value* x, Value* begin, Value* end, Value* strides, const SliceMasks& masks);
/// A size of -1 takes the rest.
Value* slice(Builder& b, Value* x, Value* begin, Value* size);
Value* reverse(Builder& b, Value* x, const Ints& axes);
Value* reverse_sequence(Builder& b, Value* x, Value* lengths, std::int64_t sequence_axis, std::int64_t batch_axis);

enum class PadMode : std::uint8_t { Constant, Reflect, Symmetric };

/// `paddings` has the shape [rank, 2]. Without `fill`, a constant pad adds zeros.
Value* pad(Builder& b, Value* x, Value* paddings, PadMode mode = PadMode::Constant, Value* fill = nullptr);

Value* pack(Builder& b, const Values& parts, std::int64_t axis);
Values unpack(Builder& b, Value* x, std::int64_t axis, std::int64_t count);
Values split_evenly(Builder& b, Value* x, std::int64_t axis, std::int64_t count);
/// One of the `count` sizes may be -1, which takes the rest.
Values split(Builder& b, Value* x, std::int64_t axis, Value* sizes, std::int64_t count);
/// No axes means all of size 1.
Value* squeeze(Builder& b, Value* x, const Ints& axes);

Value* gather(Builder& b, Value* x, Value* indices, std::int64_t axis, std::int64_t batch_dims = 0);
Value* gather_nd(Builder& b, Value* x, Value* indices);
/// Zeros of the given shape, to which the updates are added.
Value* scatter_nd(Builder& b, Value* indices, Value* updates, Value* shape);
/// `reduction` is ONNX's: `none`, `add`, `mul`, `max` or `min`.
Value* scatter_into(Builder& b, Value* x, Value* indices, Value* updates, std::string_view reduction);
/// An index outside [0, depth) gives `off` throughout.
Value* one_hot(Builder& b, Value* indices, Value* depth, Value* on, Value* off, std::int64_t axis);
/// The coordinates of the elements that are not zero, as int64 rows.
Value* coordinates_of_nonzero(Builder& b, Value* x);
/// The distinct elements of a vector in order of appearance, and where each element is among them.
Values unique(Builder& b, Value* x, ElementType index_type);

/// 0, 1, ... up to but without `count`, which has one element, as int64.
Value* count_up_to(Builder& b, Value* count);
/// How a range of floats gets its element i: as `start + i * delta`, or by adding `delta` again and again.
enum class Stepping : std::uint8_t { Multiplies, Adds };
Value* range(Builder& b, Value* start, Value* limit, Value* delta, Stepping stepping = Stepping::Multiplies);
/// How many elements such ranges have, as int64. It is negative where `delta` leads away from `limit`.
Value* range_length(Builder& b, Value* start, Value* limit, Value* delta);
Value* fill(Builder& b, Value* shape, Value* element);
/// A tensor of the type and shape of `x`.
Value* fill_like(Builder& b, Value* x, double number);
/// The shape that two shapes broadcast to, in their own element type.
Value* broadcast_shapes(Builder& b, Value* first, Value* second);

}  // namespace lathe::core::lowering
