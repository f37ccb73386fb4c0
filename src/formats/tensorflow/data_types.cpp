#include "formats/tensorflow/data_types.h"

#include <iterator>

namespace lathe::core::tensorflow {
namespace {

using enum ElementType;

constexpr std::int64_t kReferenceOffset = 100;

struct DataType {
  std::string_view name;
  ElementType element;
};

/// In the order of their numbers.
constexpr DataType kDataTypes[] = {
    {"DT_INVALID", Undefined},
    {"DT_FLOAT", Float32},
    {"DT_DOUBLE", Float64},
    {"DT_INT32", Int32},
    {"DT_UINT8", UInt8},
    {"DT_INT16", Int16},
    {"DT_INT8", Int8},
    {"DT_STRING", String},
    {"DT_COMPLEX64", Complex64},
    {"DT_INT64", Int64},
    {"DT_BOOL", Bool},
    {"DT_QINT8", Int8},
    {"DT_QUINT8", UInt8},
    {"DT_QINT32", Int32},
    {"DT_BFLOAT16", BFloat16},
    {"DT_QINT16", Int16},
    {"DT_QUINT16", UInt16},
    {"DT_UINT16", UInt16},
    {"DT_COMPLEX128", Complex128},
    {"DT_HALF", Float16},
    {"DT_RESOURCE", Undefined},
    {"DT_VARIANT", Undefined},
    {"DT_UINT32", UInt32},
    {"DT_UINT64", UInt64},
    {"DT_FLOAT8_E5M2", Float8E5M2},
    {"DT_FLOAT8_E4M3FN", Float8E4M3FN},
    {"DT_FLOAT8_E4M3FNUZ", Float8E4M3FNUZ},
    {"DT_FLOAT8_E4M3B11FNUZ", Undefined},
    {"DT_FLOAT8_E5M2FNUZ", Float8E5M2FNUZ},
    // TensorFlow gives each of these a byte, where ONNX packs them.
    {"DT_INT4", Undefined},
    {"DT_UINT4", Undefined},
    {"DT_INT2", Undefined},
    {"DT_UINT2", Undefined},
    {"DT_FLOAT4_E2M1FN", Undefined},
};

}  // namespace

std::optional<std::int64_t> data_type_number(std::string_view name) {
  const bool is_reference = name.ends_with("_REF");
  if (is_reference) name.remove_suffix(4);
  for (std::int64_t number = 0; number < std::ssize(kDataTypes); ++number) {
    if (kDataTypes[number].name == name) return is_reference ? number + kReferenceOffset : number;
  }
  return std::nullopt;
}

std::optional<ElementType> element_type_of(std::int64_t data_type) {
  if (data_type <= 0 || data_type >= std::ssize(kDataTypes)) return std::nullopt;
  return kDataTypes[data_type].element;
}

std::int64_t without_reference(std::int64_t data_type) {
  return data_type > kReferenceOffset ? data_type - kReferenceOffset : data_type;
}

Type value_type(ElementType element) {
  return element == Undefined ? Type{.kind = Type::Kind::Opaque} : Type::tensor(element);
}

}  // namespace lathe::core::tensorflow
