#include "ir/element_type.h"

#include <array>

#include "base/checked.h"

namespace lathe {
namespace {

enum class Family { Other, Float, Signed, Unsigned, Complex };

struct Facts {
  std::string_view name;
  int bits;
  Family family;
};

using enum Family;

constexpr std::array<Facts, core::kElementTypeCount> kFacts{{
    {"undefined", 0, Other},       {"float32", 32, Float},
    {"uint8", 8, Unsigned},        {"int8", 8, Signed},
    {"uint16", 16, Unsigned},      {"int16", 16, Signed},
    {"int32", 32, Signed},         {"int64", 64, Signed},
    {"string", 0, Other},          {"bool", 8, Other},
    {"float16", 16, Float},        {"float64", 64, Float},
    {"uint32", 32, Unsigned},      {"uint64", 64, Unsigned},
    {"complex64", 64, Complex},    {"complex128", 128, Complex},
    {"bfloat16", 16, Float},       {"float8_e4m3fn", 8, Float},
    {"float8_e4m3fnuz", 8, Float}, {"float8_e5m2", 8, Float},
    {"float8_e5m2fnuz", 8, Float}, {"uint4", 4, Unsigned},
    {"int4", 4, Signed},           {"float4_e2m1fn", 4, Float},
    {"float8_e8m0fnu", 8, Float},  {"uint2", 2, Unsigned},
    {"int2", 2, Signed},           {"float6_e2m3fn", 6, Float},
    {"float6_e3m2fn", 6, Float},
}};

const Facts& facts(ElementType type) {
  const auto index = static_cast<std::size_t>(type);
  return kFacts[index < kFacts.size() ? index : 0];
}

}  // namespace

std::string_view to_string(ElementType type) { return facts(type).name; }

namespace core {

std::optional<ElementType> element_type_from_number(std::int64_t number) {
  if (number <= 0 || number >= kElementTypeCount) return std::nullopt;
  return static_cast<ElementType>(number);
}

std::optional<ElementType> element_type_from_name(std::string_view name) {
  for (std::size_t i = 1; i < kFacts.size(); ++i) {
    if (kFacts[i].name == name) return static_cast<ElementType>(i);
  }
  return std::nullopt;
}

int bit_width(ElementType type) { return facts(type).bits; }
bool is_float(ElementType type) { return facts(type).family == Float; }
bool is_integer(ElementType type) { return facts(type).family == Signed || is_unsigned(type); }
bool is_unsigned(ElementType type) { return facts(type).family == Unsigned; }
bool is_complex(ElementType type) { return facts(type).family == Complex; }

std::optional<std::int64_t> packed_size(ElementType type, std::int64_t count) {
  const auto bits = checked_mul(count, bit_width(type));
  if (!bits) return std::nullopt;
  return *bits / 8 + (*bits % 8 != 0 ? 1 : 0);
}

}  // namespace core
}  // namespace lathe
