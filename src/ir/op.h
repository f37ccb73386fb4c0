#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace lathe::core {

/// The operators of ONNX's default domain.
enum class Op : std::uint16_t {
#define LATHE_OP(name) name,
#include "ir/op_names.inc"
#undef LATHE_OP
  Other,  // Of another domain, or newer than our tables.
};

inline constexpr std::size_t kOpCount = static_cast<std::size_t>(Op::Other);

inline constexpr std::array<std::string_view, kOpCount> kOpNames{
#define LATHE_OP(name) #name,
#include "ir/op_names.inc"
#undef LATHE_OP
};

inline std::string_view to_string(Op op) { return op == Op::Other ? "?" : kOpNames[static_cast<std::size_t>(op)]; }
/// `Op::Other` for a name that is none.
Op op_from_name(std::string_view name);
/// In the order of the enumeration, which is alphabetical.
inline std::span<const std::string_view> op_names() { return kOpNames; }

}  // namespace lathe::core
