#include "formats/tensorflow/data_types.h"

#include <iterator>

namespace lathe::core::tensorflow {
namespace {

constexpr std::int64_t kReferenceOffset = 100;

struct DataType {
  std::string_view name;
  ElementType element;
};

/// In the order of their numbers.
constexpr DataType kDataTypes[] = {
    {"DT_INVALID", ElementType::Undefined},
    {"DT_FLOAT", ElementType::Float32},
    {"DT_DOUBLE", ElementType::Float64},
    {"DT_INT32", ElementType::Int32},
    {"DT_UINT8", ElementType::UInt8},
    {"DT_INT16", ElementType::Int16},
    {"DT_INT8", ElementType::Int8},
    {"DT_STRING", ElementType::String},
    {"DT_COMPLEX64", ElementType::Complex64},
    {"DT_INT64", ElementType::Int64},
    {"DT_BOOL", ElementType::Bool},
    {"DT_QINT8", ElementType::Int8},
    {"DT_QUINT8", ElementType::UInt8},
    {"DT_QINT32", ElementType::Int32},
    {"DT_BFLOAT16", ElementType::BFloat16},
    {"DT_QINT16", ElementType::Int16},
    {"DT_QUINT16", ElementType::UInt16},
    {"DT_UINT16", ElementType::UInt16},
    {"DT_COMPLEX128", ElementType::Complex128},
    {"DT_HALF", ElementType::Float16},
    {"DT_RESOURCE", ElementType::Undefined},
    {"DT_VARIANT", ElementType::Undefined},
    {"DT_UINT32", ElementType::UInt32},
    {"DT_UINT64", ElementType::UInt64},
    {"DT_FLOAT8_E5M2", ElementType::Float8E5M2},
    {"DT_FLOAT8_E4M3FN", ElementType::Float8E4M3FN},
    {"DT_FLOAT8_E4M3FNUZ", ElementType::Float8E4M3FNUZ},
    {"DT_FLOAT8_E4M3B11FNUZ", ElementType::Undefined},
    {"DT_FLOAT8_E5M2FNUZ", ElementType::Float8E5M2FNUZ},
    // TensorFlow gives each of these a byte, where ONNX packs them.
    {"DT_INT4", ElementType::Undefined},
    {"DT_UINT4", ElementType::Undefined},
    {"DT_INT2", ElementType::Undefined},
    {"DT_UINT2", ElementType::Undefined},
    {"DT_FLOAT4_E2M1FN", ElementType::Undefined},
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
  return element == ElementType::Undefined ? Type{.kind = Type::Kind::Opaque} : Type::tensor(element);
}

}  // namespace lathe::core::tensorflow
