#include "ir/number_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/failure.h"

namespace lathe::core {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor data is used as the formats store it");

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// How a narrow float spends its special bit patterns.
enum class Specials {
  Ieee,            // The top exponent holds infinity and NaN.
  TopIsNaN,        // All ones is NaN.
  MinusZeroIsNaN,  // There is one zero.
  None,
};

struct NarrowFloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  std::uint64_t sign() const { return std::uint64_t{1} << (exponent_bits + mantissa_bits); }
  std::uint64_t largest() const {
    if (specials == Specials::Ieee) return sign() - (std::uint64_t{1} << mantissa_bits) - 1;
    return sign() - (specials == Specials::TopIsNaN ? 2 : 1);
  }
};

NarrowFloat narrow_float(ElementType type) {
  switch (type) {
    case ElementType::Float16: return {5, 10, 15, Specials::Ieee};
    case ElementType::BFloat16: return {8, 7, 127, Specials::Ieee};
    case ElementType::Float8E4M3FN: return {4, 3, 7, Specials::TopIsNaN};
    case ElementType::Float8E4M3FNUZ: return {4, 3, 8, Specials::MinusZeroIsNaN};
    case ElementType::Float8E5M2: return {5, 2, 15, Specials::Ieee};
    case ElementType::Float8E5M2FNUZ: return {5, 2, 16, Specials::MinusZeroIsNaN};
    case ElementType::Float6E2M3: return {2, 3, 1, Specials::None};
    case ElementType::Float6E3M2: return {3, 2, 3, Specials::None};
    default: LATHE_ASSERT(type == ElementType::Float4E2M1); return {2, 1, 1, Specials::None};
  }
}

double decode_narrow(const NarrowFloat& format, std::uint64_t bits) {
  if (format.specials == Specials::MinusZeroIsNaN && bits == format.sign()) return kNaN;
  const std::uint64_t magnitude = bits & (format.sign() - 1);
  const std::uint64_t one = std::uint64_t{1} << format.mantissa_bits;
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  double value = std::ldexp(static_cast<double>(magnitude % one + (exponent > 0 ? one : 0)),
                            std::max(exponent, 1) - format.bias - format.mantissa_bits);
  if (magnitude > format.largest()) {
    value = format.specials == Specials::Ieee && magnitude % one == 0 ? HUGE_VAL : kNaN;
  }
  return (bits & format.sign()) != 0 ? -value : value;
}

std::uint64_t encode_narrow(const NarrowFloat& format, double value, bool saturate) {
  const std::uint64_t sign = std::signbit(value) ? format.sign() : 0;
  const bool has_nan_with_sign = format.specials == Specials::Ieee || format.specials == Specials::TopIsNaN;
  std::uint64_t nan = has_nan_with_sign ? sign | (format.sign() - 1) : format.sign();
  if (format.specials == Specials::Ieee) nan = sign | (format.largest() + 1) | (1U << (format.mantissa_bits - 1));
  if (std::isnan(value)) return nan;

  std::uint64_t magnitude = std::isinf(value) ? format.sign() : 0;
  if (std::isfinite(value) && value != 0) {
    const int exponent = std::max(std::ilogb(value), 1 - format.bias);
    const double steps = std::nearbyint(std::ldexp(std::fabs(value), format.mantissa_bits - exponent));
    magnitude = (static_cast<std::uint64_t>(exponent + format.bias - 1) << format.mantissa_bits) +
                static_cast<std::uint64_t>(steps);
  }
  if (magnitude > format.largest()) {
    if (saturate || format.specials == Specials::None) return sign | format.largest();
    return format.specials == Specials::Ieee ? sign | (format.largest() + 1) : nan;
  }
  return magnitude == 0 && format.specials == Specials::MinusZeroIsNaN ? 0 : sign | magnitude;
}

/// Float8E8M0 is a bare exponent: no sign, no zero, and all ones for NaN.
std::uint64_t encode_exponent(double value, bool saturate) {
  if (std::isnan(value) || value < 0) return 0xff;
  if (value == 0) return 0;
  const int exponent = std::isinf(value) ? 128 : std::ilogb(value * (4.0 / 3));
  return exponent > 127 && !saturate ? 0xff : static_cast<std::uint64_t>(std::clamp(exponent, -127, 127) + 127);
}

std::int64_t truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<std::int64_t>::max();
  return static_cast<std::int64_t>(std::max(value, -0x1p63));
}

std::uint64_t low_bits(int width) { return width >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << width) - 1; }

}  // namespace

std::uint64_t load_bits(const std::byte* data, std::size_t index, int width) {
  const std::size_t first = index * static_cast<std::size_t>(width);
  std::uint64_t window = 0;
  // A copy of a fixed size is one instruction, and any other a call.
  if (width == 32) return std::memcpy(&window, data + first / 8, 4), window;
  if (width == 64) return std::memcpy(&window, data + first / 8, 8), window;
  std::memcpy(&window, data + first / 8, (first % 8 + static_cast<std::size_t>(width) + 7) / 8);
  return window >> (first % 8) & low_bits(width);
}

void store_bits(std::byte* data, std::size_t index, int width, std::uint64_t bits) {
  const std::size_t first = index * static_cast<std::size_t>(width);
  const std::size_t size = (first % 8 + static_cast<std::size_t>(width) + 7) / 8;
  std::uint64_t window = 0;
  if (width % 8 != 0) std::memcpy(&window, data + first / 8, size);
  window = (window & ~(low_bits(width) << (first % 8))) | (bits & low_bits(width)) << (first % 8);
  std::memcpy(data + first / 8, &window, size);
}

double decode_real(ElementType type, std::uint64_t bits) {
  if (type == ElementType::Float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (type == ElementType::Float64) return std::bit_cast<double>(bits);
  if (type == ElementType::Float8E8M0) return bits == 0xff ? kNaN : std::ldexp(1.0, static_cast<int>(bits) - 127);
  if (is_float(type)) return decode_narrow(narrow_float(type), bits);
  return is_unsigned(type) ? static_cast<double>(bits) : static_cast<double>(decode_integer(type, bits));
}

std::int64_t decode_integer(ElementType type, std::uint64_t bits) {
  if (is_float(type)) return truncate(decode_real(type, bits));
  if (type == ElementType::Bool) return bits != 0 ? 1 : 0;
  LATHE_ASSERT(is_integer(type));
  const int spare = is_unsigned(type) ? 0 : 64 - bit_width(type);
  return static_cast<std::int64_t>(bits << spare) >> spare;
}

std::uint64_t encode_real(ElementType type, double value, bool saturate) {
  if (type == ElementType::Float32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (type == ElementType::Float64) return std::bit_cast<std::uint64_t>(value);
  if (type == ElementType::Float8E8M0) return encode_exponent(value, saturate);
  if (is_float(type)) return encode_narrow(narrow_float(type), value, saturate);
  if (type == ElementType::Bool) return value != 0 ? 1 : 0;
  if (type == ElementType::UInt64 && value >= 0x1p63)
    return value >= 0x1p64 ? low_bits(64) : static_cast<std::uint64_t>(value);
  return encode_integer(type, truncate(value));
}

std::uint64_t encode_integer(ElementType type, std::int64_t value) {
  if (type == ElementType::Float32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (is_float(type)) return encode_real(type, static_cast<double>(value));
  if (type == ElementType::Bool) return value != 0 ? 1 : 0;
  LATHE_ASSERT(is_integer(type));
  return static_cast<std::uint64_t>(value) & low_bits(bit_width(type));
}

double largest_finite(ElementType type) {
  if (type == ElementType::Float64) return std::numeric_limits<double>::max();
  if (type == ElementType::Float32) return std::numeric_limits<float>::max();
  return is_float(type) ? decode_real(type, encode_real(type, HUGE_VAL, /*saturate=*/true)) : HUGE_VAL;
}

int precision(ElementType type) {
  switch (type) {
    case ElementType::Bool: return 1;
    case ElementType::BFloat16: return 8;
    case ElementType::Float16: return 11;
    case ElementType::Float32: return 24;
    case ElementType::Float64: return 53;
    default: return is_integer(type) && bit_width(type) >= 8 ? bit_width(type) - (is_unsigned(type) ? 0 : 1) : 0;
  }
}

}  // namespace lathe::core
