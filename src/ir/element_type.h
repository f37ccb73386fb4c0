#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "graphlathe/types.h"

namespace lathe::core {

using lathe::to_string;

inline constexpr int kElementTypeCount = 29;

/// The type with ONNX's number `number`; nothing for 0 or a number that we do not know.
std::optional<ElementType> element_type_from_number(std::int64_t number);
/// The inverse of `to_string`.
std::optional<ElementType> element_type_from_name(std::string_view name);

/// 0 for strings and unknown types.
int bit_width(ElementType type);
/// Real floating point, of any width.
bool is_float(ElementType type);
/// Signed or unsigned, of any width. Bool is none.
bool is_integer(ElementType type);
bool is_unsigned(ElementType type);
bool is_complex(ElementType type);

/// The bytes that `count` packed elements take; nothing on overflow.
std::optional<std::int64_t> packed_size(ElementType type, std::int64_t count);

/// The element type that the C++ type `T` stands for.
template <typename T>
inline constexpr ElementType kElementTypeOf = ElementType::Undefined;
template <>
inline constexpr ElementType kElementTypeOf<float> = ElementType::Float32;
template <>
inline constexpr ElementType kElementTypeOf<double> = ElementType::Float64;
template <>
inline constexpr ElementType kElementTypeOf<bool> = ElementType::Bool;
template <>
inline constexpr ElementType kElementTypeOf<std::int8_t> = ElementType::Int8;
template <>
inline constexpr ElementType kElementTypeOf<std::int16_t> = ElementType::Int16;
template <>
inline constexpr ElementType kElementTypeOf<std::int32_t> = ElementType::Int32;
template <>
inline constexpr ElementType kElementTypeOf<std::int64_t> = ElementType::Int64;
template <>
inline constexpr ElementType kElementTypeOf<std::uint8_t> = ElementType::UInt8;
template <>
inline constexpr ElementType kElementTypeOf<std::uint16_t> = ElementType::UInt16;
template <>
inline constexpr ElementType kElementTypeOf<std::uint32_t> = ElementType::UInt32;
template <>
inline constexpr ElementType kElementTypeOf<std::uint64_t> = ElementType::UInt64;

}  // namespace lathe::core
