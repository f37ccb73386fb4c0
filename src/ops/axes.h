#pragma once

// Axes and permutations, as passes read them from nodes.

#include <algorithm>
#include <numeric>
#include <optional>

#include "ir/graph.h"

namespace lathe::core::ops {

/// Counted from the front; nothing if it is out of range.
inline std::optional<std::size_t> front_axis(std::int64_t axis, std::size_t rank) {
  const auto index = static_cast<std::size_t>(axis < 0 ? axis + static_cast<std::int64_t>(rank) : axis);
  return index < rank ? std::optional(index) : std::nullopt;
}

inline Ints identity_perm(std::size_t rank) {
  Ints perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  return perm;
}

inline bool is_identity(const Ints& perm) { return std::is_sorted(perm.begin(), perm.end()); }

/// The `perm` of a Transpose; nothing if it is not known, or no permutation.
inline std::optional<Ints> perm_of(const Node& transpose) {
  const auto rank = transpose.input(0) != nullptr ? transpose.input(0)->rank() : std::nullopt;
  if (!rank) return std::nullopt;
  const Ints axes = identity_perm(*rank);
  Ints perm = transpose.get_ints("perm", Ints(axes.rbegin(), axes.rend()));
  return std::is_permutation(perm.begin(), perm.end(), axes.begin(), axes.end()) ? std::optional(perm) : std::nullopt;
}

/// `items` as a Transpose by `perm` orders them. Transposing by p and then by q is transposing by `permuted(p, q)`.
template <typename T>
std::vector<T> permuted(const std::vector<T>& items, const Ints& perm) {
  std::vector<T> result;
  for (const std::int64_t axis : perm) result.push_back(items[static_cast<std::size_t>(axis)]);
  return result;
}

inline Ints inverse(const Ints& perm) {
  Ints result(perm.size());
  for (std::size_t i = 0; i < perm.size(); ++i)
    result[static_cast<std::size_t>(perm[i])] = static_cast<std::int64_t>(i);
  return result;
}

}  // namespace lathe::core::ops
