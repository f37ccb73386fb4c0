#pragma once

// Operators that combine the elements along axes. Sums and products of integers are exact, and wrap around.

#include "formats/lowering/operands.h"

namespace lathe::core::lowering {

enum class Reduction : std::uint8_t { Sum, Mean, Product, Max, Min, Any, All };

/// No axes means that nothing is reduced. Axes may repeat. What a NaN does to Max and Min is up to the runtime, as is
/// the mean of nothing.
Value* reduce(Builder& b, Reduction reduction, Value* x, Value* axes, bool keep_dims);
/// `reduction` is Max or Min, and a NaN wins. Behind a layer it is a pool, and left to the runtime.
Value* extreme_or_nan(Builder& b, Reduction reduction, Value* x, Value* axes, bool keep_dims);

/// Whether `axes` of `x` may have no elements. An image is taken to have pixels, as no convolution runs without.
/// `stored` is a shape that the source model vouches for, or null.
bool may_reduce_nothing(const Value* x, const Value* axes, const Shape* stored = nullptr);
/// The float `mean` of `x`, or NaN if that has no elements.
Value* nan_if_empty(Builder& b, Value* mean, Value* x);

/// `op` is ArgMax or ArgMin. The axis goes, and the first of equals wins. A NaN loses, except behind a layer.
Value* arg_extreme(Builder& b, Op op, Value* x, std::int64_t axis, ElementType index_type);
/// The `k` largest along the last axis, in descending order, and their indices.
Values top_k(Builder& b, Value* x, Value* k, ElementType index_type);
Value* cumulative_sum(Builder& b, Value* x, Value* axis, bool exclusive, bool reverse);

/// Row i of the result reduces the slices of `x` whose id is i; negative ids are dropped. `reduction` is Sum, Product,
/// Max or Min. A segment starts from `neutral`, or else from 0, 1, or the lowest or largest finite number. Without
/// `count`, the largest id is the last.
Value* reduce_segments(Builder& b, Reduction reduction, Value* x, Value* ids, Value* count, Value* neutral = nullptr);
/// How often each of `count` ids occurs, as int64.
Value* count_ids(Builder& b, Value* ids, Value* count);
/// The largest of a vector of integers plus one, or 0 if it is empty, as an int64 vector of one element.
Value* one_past_largest(Builder& b, Value* numbers);

}  // namespace lathe::core::lowering
