// Bulk conversion between element types.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "ir/number_format.h"
#include "ops/numeric/lanes.h"

namespace lathe::core::ops::numeric {
namespace {

using enum ElementType;
using Converter = void (*)(const void* in, void* out, std::size_t count);

template <typename From, typename To, typename Via = To>
void cast_all(const void* in, void* out, std::size_t count) {
  const From* __restrict from = static_cast<const From*>(in);
  To* __restrict to = static_cast<To*>(out);
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here.
  for (std::size_t i = 0; i < count; ++i) to[i] = static_cast<Via>(from[i]);
}

/// A choice without a branch, which would keep a loop from being vectorised.
inline std::uint32_t choose(bool condition, std::uint32_t yes, std::uint32_t no) {
  const std::uint32_t mask = 0U - static_cast<std::uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

inline std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

constexpr std::uint32_t kInfinity = 0x7f800000;
/// The difference between the exponent biases of float32 and float16, in place.
constexpr std::uint32_t kRebias = (127U - 15U) << 23;

LATHE_VECTORISED void from_float16(const void* in, void* out, std::size_t count) {
  const auto* __restrict from = static_cast<const std::uint16_t*>(in);
  auto* __restrict to = static_cast<float*>(out);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t magnitude = from[i] & 0x7fffU;
    const std::uint32_t normal = (magnitude << 13) + choose(magnitude >= 0x7c00, 2 * kRebias, kRebias);
    const std::uint32_t subnormal = bits_of(static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F);
    to[i] = std::bit_cast<float>((from[i] & 0x8000U) << 16 | choose(magnitude < 0x400, subnormal, normal));
  }
}

LATHE_VECTORISED void to_float16(const void* in, void* out, std::size_t count) {
  const auto* __restrict from = static_cast<const float*>(in);
  auto* __restrict to = static_cast<std::uint16_t*>(out);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t bits = bits_of(from[i]);
    const std::uint32_t magnitude = bits & 0x7fffffffU;
    const std::uint32_t normal = (magnitude - kRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Beside 0.5 a float32 has the spacing of float16's subnormals, so the addition does the rounding.
    const std::uint32_t subnormal = bits_of(std::bit_cast<float>(magnitude) + 0.5F) - bits_of(0.5F);
    const std::uint32_t finite = choose(magnitude < bits_of(0x1p-14F), subnormal, normal);
    const std::uint32_t special = choose(magnitude > kInfinity, 0x7e00, 0x7c00);
    to[i] = static_cast<std::uint16_t>((bits >> 16 & 0x8000) | choose(magnitude < bits_of(0x1p16F), finite, special));
  }
}

LATHE_VECTORISED void from_bfloat16(const void* in, void* out, std::size_t count) {
  const auto* __restrict from = static_cast<const std::uint16_t*>(in);
  auto* __restrict to = static_cast<float*>(out);
  for (std::size_t i = 0; i < count; ++i) to[i] = std::bit_cast<float>(std::uint32_t{from[i]} << 16);
}

LATHE_VECTORISED void to_bfloat16(const void* in, void* out, std::size_t count) {
  const auto* __restrict from = static_cast<const float*>(in);
  auto* __restrict to = static_cast<std::uint16_t*>(out);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint32_t bits = bits_of(from[i]);
    const std::uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
    to[i] = static_cast<std::uint16_t>(choose((bits & 0x7fffffffU) > kInfinity, bits | 0x400000, rounded) >> 16);
  }
}

struct Conversion {
  ElementType from;
  ElementType to;
  Converter run;
};

template <typename From, typename To>
constexpr Conversion native() {
  return {kElementTypeOf<From>, kElementTypeOf<To>, cast_all<From, To>};
}

/// Each common type to and from its lane, and the lanes among themselves.
constexpr Conversion kConversions[] = {
    {Float16, Float32, from_float16},
    {Float32, Float16, to_float16},
    {BFloat16, Float32, from_bfloat16},
    {Float32, BFloat16, to_bfloat16},
    native<float, double>(),
    native<double, float>(),
    native<float, std::int64_t>(),
    native<std::int64_t, float>(),
    native<double, std::int64_t>(),
    native<std::int64_t, double>(),
    native<float, std::uint64_t>(),
    native<std::uint64_t, float>(),
    native<double, std::uint64_t>(),
    native<std::uint64_t, double>(),
    native<std::int64_t, std::uint64_t>(),
    native<std::uint64_t, std::int64_t>(),
    {Bool, Int64, cast_all<std::uint8_t, std::int64_t, bool>},
    native<std::int64_t, bool>(),
    native<float, bool>(),
    native<double, bool>(),
    native<std::int32_t, std::int64_t>(),
    native<std::int16_t, std::int64_t>(),
    native<std::int8_t, std::int64_t>(),
    native<std::uint32_t, std::int64_t>(),
    native<std::uint16_t, std::int64_t>(),
    native<std::uint8_t, std::int64_t>(),
    {Int64, Int32, cast_all<std::int64_t, std::uint32_t>},
    {Int64, Int16, cast_all<std::int64_t, std::uint16_t>},
    {Int64, Int8, cast_all<std::int64_t, std::uint8_t>},
    native<std::int64_t, std::uint32_t>(),
    native<std::int64_t, std::uint16_t>(),
    native<std::int64_t, std::uint8_t>(),
};

/// Between a type of 8 bits or fewer that C++ lacks and its lane.
void convert_each(ElementType from, const std::byte* in, ElementType to, std::byte* out, std::size_t count) {
  const int from_width = bit_width(from);
  const int to_width = bit_width(to);
  const bool floats = is_float(from);
  std::memset(out, 0, size_of(to, count));
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t bits = load_bits(in, i, from_width);
    store_bits(out, i, to_width,
               floats ? encode_real(to, decode_real(from, bits)) : encode_integer(to, decode_integer(from, bits)));
  }
}

}  // namespace

ElementType lane_of(ElementType type) {
  if (type == Float64 || type == UInt64) return type;
  return is_float(type) ? Float32 : Int64;
}

std::size_t size_of(ElementType type, std::size_t count) {
  return (count * static_cast<std::size_t>(bit_width(type)) + 7) / 8;
}

void convert(ElementType from, const void* in, ElementType to, void* out, std::size_t count) {
  if (count == 0) return;
  if (from == to) {
    std::memcpy(out, in, size_of(to, count));
    return;
  }
  for (const Conversion& conversion : kConversions) {
    if (conversion.from == from && conversion.to == to) return conversion.run(in, out, count);
  }
  const auto* source = static_cast<const std::byte*>(in);
  auto* target = static_cast<std::byte*>(out);
  if (lane_of(from) == to || lane_of(to) == from) return convert_each(from, source, to, target, count);

  const ElementType between = lane_of(from) != from ? lane_of(from) : lane_of(to);
  alignas(32) std::array<std::byte, kBlock * 8> block;
  for (std::size_t first = 0; first < count; first += kBlock) {
    const std::size_t size = std::min(kBlock, count - first);
    convert(from, source + size_of(from, first), between, block.data(), size);
    convert(between, block.data(), to, target + size_of(to, first), size);
  }
}

}  // namespace lathe::core::ops::numeric
