#pragma once

// Axes and permutations, and how nodes state them.

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace lathe::core::ops {

/// Counted from the front; nothing if it is out of range.
inline std::optional<std::size_t> front_axis(std::int64_t axis, std::size_t rank) {
  const auto index = static_cast<std::size_t>(axis < 0 ? axis + static_cast<std::int64_t>(rank) : axis);
  return index < rank ? std::optional(index) : std::nullopt;
}

/// The same for each, in their order.
std::optional<Ints> front_axes(Ints axes, std::size_t rank);

/// The attribute `axis`, as an axis of the node's first input; nothing if that has no such axis, or no known rank.
std::optional<std::size_t> axis_of(const Node& node);
/// The axes that a reduction works on, from the front and in order; nothing if they are not known.
std::optional<Ints> reduced_axes(const Node& reduction);
/// The `perm` of a Transpose; nothing if it is not known, or no permutation.
std::optional<Ints> perm_of(const Node& transpose);
/// What a Pad adds to each axis of its input: all the begins, then all the ends. Nothing if that is not known.
std::optional<Ints> pads_of(const Node& pad);

/// `0, 1, ..., rank - 1`.
Ints all_axes(std::size_t rank);
inline bool is_identity(const Ints& perm) { return std::is_sorted(perm.begin(), perm.end()); }
Ints inverse(const Ints& perm);

/// `items` as a Transpose by `perm` orders them. Transposing by p and then by q is transposing by `permuted(p, q)`.
template <typename List>
List permuted(const List& items, const Ints& perm) {
  List result;
  for (const std::int64_t axis : perm) result.push_back(items[static_cast<std::size_t>(axis)]);
  return result;
}

}  // namespace lathe::core::ops
