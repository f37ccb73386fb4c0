#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace lathe::core {

/// Arithmetic on sizes that come from a file: nothing on overflow.
inline std::optional<std::int64_t> checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? std::nullopt : std::optional(sum);
}

inline std::optional<std::int64_t> checked_mul(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? std::nullopt : std::optional(product);
}

/// The number of elements of a shape; nothing if a dimension is negative, or the other dimensions overflow.
inline std::optional<std::int64_t> checked_count(std::span<const std::int64_t> dims) {
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t dim : dims) {
    empty |= dim == 0;
    if (dim < 0 || (dim > 0 && __builtin_mul_overflow(count, dim, &count))) return std::nullopt;
  }
  return empty ? 0 : count;
}

/// Whether `size` bytes from `offset` lie within `total` bytes.
inline bool fits(std::uint64_t offset, std::uint64_t size, std::uint64_t total) {
  return offset <= total && size <= total - offset;
}

}  // namespace lathe::core
