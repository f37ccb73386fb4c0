#pragma once

// One element at a time, between any real element type and C++'s numbers. Kernels have faster ways for bulk work.

#include <cstddef>
#include <cstdint>

#include "ir/element_type.h"

namespace lathe::core {

/// The bits of element `index` of packed data whose elements have up to 64 bits.
std::uint64_t load_bits(const std::byte* data, std::size_t index, int width);
void store_bits(std::byte* data, std::size_t index, int width, std::uint64_t bits);

/// The number that `bits` stand for, in a float, integer or bool type.
double decode_real(ElementType type, std::uint64_t bits);
/// Exact for integers and bools; floats are truncated, and clamped to the range of the result.
std::int64_t decode_integer(ElementType type, std::uint64_t bits);

/// Floats round to nearest even. What is too large becomes the largest number if `saturate` is set or the type has
/// neither infinity nor NaN, and otherwise the first of those that it has. Integers are truncated and wrap.
std::uint64_t encode_real(ElementType type, double value, bool saturate = false);
std::uint64_t encode_integer(ElementType type, std::int64_t value);

/// The largest finite number of a float type; infinity for all others.
double largest_finite(ElementType type);
/// The significant bits of a type that runtimes compute in; 0 for all others.
int precision(ElementType type);

}  // namespace lathe::core
