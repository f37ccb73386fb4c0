#include "formats/onnx/types.h"

#include "base/failure.h"
#include "base/limits.h"
#include "formats/onnx/fields.h"
#include "formats/wire_reader.h"

namespace lathe::core::onnx {
namespace {

using formats::Submessage;
using formats::WireReader;

bool is_stand_in(std::string_view name) {
  const bool negative = name.starts_with('-') && name.find_first_not_of("0123456789", 1) == std::string_view::npos;
  return name.empty() || name == "?" || name == "None" || negative;
}

Shape decode_shape(std::string_view message) {
  Shape shape;
  for (WireReader dims(message); dims.next();) {
    if (dims.field() != field::shape::kDim) continue;
    if (shape.size() == kMaxRank) fail("limit", "a shape has more than " + std::to_string(kMaxRank) + " dimensions");
    Dim& dim = shape.emplace_back();
    for (WireReader in(dims.bytes()); in.next();) {
      if (in.field() == field::dim::kNumber) dim = in.integer() >= 0 ? Dim(in.integer()) : Dim();
      if (in.field() == field::dim::kName) dim = is_stand_in(in.bytes()) ? Dim() : Dim::named(in.bytes());
    }
  }
  return shape;
}

ElementType decode_element(const WireReader& in) {
  return element_type_from_number(static_cast<std::int32_t>(in.integer())).value_or(ElementType::Undefined);
}

Type decode_tensor(Type::Kind kind, std::string_view message) {
  Type type{.kind = kind};
  Submessage shape;
  for (WireReader in(message); in.next();) {
    if (in.field() == field::tensor_type::kElement) type.element = decode_element(in);
    if (in.field() == field::tensor_type::kShape) shape.add(in.bytes());
  }
  if (shape) type.shape = decode_shape(shape.bytes());
  return type;
}

Type decode(std::string_view message, int depth);

Type decode_holder(Type::Kind kind, std::string_view message, int depth) {
  const bool is_map = kind == Type::Kind::Map;
  const std::uint32_t item_field = is_map ? std::uint32_t{field::map_type::kValue} : field::holder_type::kItem;
  Type type{.kind = kind};
  Submessage item;
  for (WireReader in(message); in.next();) {
    if (in.field() == item_field) item.add(in.bytes());
    if (is_map && in.field() == field::map_type::kKey) type.element = decode_element(in);
  }
  type.inner = share(decode(item.bytes(), depth + 1));
  return type;
}

Type::Kind kind_in(std::uint32_t number) {
  switch (number) {
    case field::type::kTensor: return Type::Kind::Tensor;
    case field::type::kSparse: return Type::Kind::SparseTensor;
    case field::type::kSequence: return Type::Kind::Sequence;
    case field::type::kOptional: return Type::Kind::Optional;
    case field::type::kMap: return Type::Kind::Map;
    case field::type::kOpaque: return Type::Kind::Opaque;
    default: return Type::Kind::Unknown;
  }
}

Type decode(std::string_view message, int depth) {
  if (depth > kMaxNesting) fail("limit", "types are nested more than " + std::to_string(kMaxNesting) + " deep");
  // One of the kinds: an occurrence of another starts afresh.
  Type::Kind kind = Type::Kind::Unknown;
  Submessage chosen;
  for (WireReader in(message); in.next();) {
    if (kind_in(in.field()) == Type::Kind::Unknown) continue;
    if (kind_in(in.field()) != kind) chosen = {};
    kind = kind_in(in.field());
    chosen.add(in.bytes());
  }
  if (kind == Type::Kind::Unknown || kind == Type::Kind::Opaque) return {.kind = kind};
  if (kind == Type::Kind::Tensor || kind == Type::Kind::SparseTensor) return decode_tensor(kind, chosen.bytes());
  return decode_holder(kind, chosen.bytes(), depth);
}

}  // namespace

Type decode_type(std::string_view message) { return decode(message, 0); }

void encode_type(Encoder& out, const Type& type, const std::function<std::string_view(const Dim&)>& label) {
  const auto tensor = [&] {
    out.integer(field::tensor_type::kElement, static_cast<std::int64_t>(type.element));
    if (!type.shape) return;
    out.nested(field::tensor_type::kShape, [&] {
      for (const Dim& dim : *type.shape) {
        out.nested(field::shape::kDim, [&] {
          if (const auto number = dim.number()) return out.integer(field::dim::kNumber, *number);
          out.text(field::dim::kName, label(dim));
        });
      }
    });
  };
  const auto inner = [&] { encode_type(out, *type.inner, label); };
  const auto holder = [&] { out.nested(field::holder_type::kItem, inner); };
  switch (type.kind) {
    case Type::Kind::Tensor: return out.nested(field::type::kTensor, tensor);
    case Type::Kind::SparseTensor: return out.nested(field::type::kSparse, tensor);
    case Type::Kind::Sequence: return out.nested(field::type::kSequence, holder);
    case Type::Kind::Optional: return out.nested(field::type::kOptional, holder);
    case Type::Kind::Map:
      return out.nested(field::type::kMap, [&] {
        out.integer(field::map_type::kKey, static_cast<std::int64_t>(type.element));
        out.nested(field::map_type::kValue, inner);
      });
    default: return;
  }
}

}  // namespace lathe::core::onnx
