#pragma once

#include <optional>

#include "ops/builder.h"

namespace lathe::core::rewrite {

/// The elements of `source`, in their order, under `shape`: by one node at most. `old_reshape` is the Reshape that
/// gives that shape now, if one does; its -1 or its target may serve. Null where a new target would have to be
/// computed.
Value* reshaped(ops::Builder& builder, Value& source, const Shape& shape, const Node* old_reshape = nullptr);

/// The axes of size 1 that `longer` has beyond `shorter`, if that is all that they differ in. Either may be null.
std::optional<Ints> extra_axes(const Shape* longer, const Shape* shorter);

/// Whether `value` has this axis, and provably this size along it.
bool same_dim(const Value& value, std::size_t axis, const Dim& dim);

}  // namespace lathe::core::rewrite
