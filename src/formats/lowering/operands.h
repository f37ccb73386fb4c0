#pragma once

// What lowerings ask of their operands, and the small steps that all of them take.
//
// Throughout src/formats/lowering, functions mean what TensorFlow's operators mean. Axes may be negative. Indices and
// sizes may be of any integer type, and need to be constants only where they are plain arguments. What cannot be
// expressed, such as an operand of unknown rank where the rank matters, is a `Refusal`.

#include "formats/lowering/conversion.h"

namespace lathe::core::lowering {

/// Refuses an unknown rank.
std::int64_t rank_of(const Value* x);
/// `axis` counted from the front. Refuses one that is not in [-rank, rank).
std::int64_t front_axis(std::int64_t axis, std::int64_t rank);
/// The size of an axis, where it is a number.
std::optional<std::int64_t> static_size(const Value* x, std::int64_t axis);
/// `first`, `first + 1`, ... up to but without `last`.
Ints axes_from(std::int64_t first, std::int64_t last);

/// The elements of an integer or bool value, where they are known.
std::optional<Ints> known_ints(const Value* value);
/// These refuse a value that is not known; `what` names it, as in `the axis`.
Ints ints_of(const Value* value, std::string_view what);
std::int64_t int_of(const Value* value, std::string_view what);
double real_of(const Value* value, std::string_view what);

/// An int64 vector, and a constant where the shape is static.
Value* shape_of(Builder& b, Value* x);
/// The sizes of some axes, as an int64 vector.
Value* sizes_of(Builder& b, Value* x, const Ints& axes);
/// A scalar or a vector, as an int64 vector.
Value* index_vector(Builder& b, Value* x);
/// A value with one element, at rank 0.
Value* as_scalar(Builder& b, Value* x);
/// A scalar of the element type of `x`.
Value* scalar_like(Builder& b, const Value* x, double number);
/// In `target`, -1 takes the rest and 0 is a size like any other.
Value* reshape(Builder& b, Value* x, Value* target);

/// The largest finite number of a type, or the lowest.
Tensor finite_limit(ElementType type, bool largest);

// Ordinary networks keep the cheap form of an operator. These two tell them by where an operand comes from.

/// Whether integers come from sizes, truths and small constants alone, or with `takes_narrow` from 16 bits at most.
bool is_count(const Value* x, bool takes_narrow = true);
/// Whether floats come from a convolution, a product or an embedding, a few operators before.
bool follows_layer(const Value* x);

/// `type` if ONNX Runtime's CPU provider runs `op` on it; otherwise the narrowest type that it does run, and that holds
/// the same numbers. As a last resort float64 is computed in float32. Refuses where there is none.
ElementType computing_type(const Builder& b, Op op, ElementType type);
/// `op`, with its data cast to the computing type and its result cast back.
Value* apply(Builder& b, Op op, const Values& inputs, Attributes attributes = {});

}  // namespace lathe::core::lowering
