#include <fmt/core.h>

#include <array>

#include "base/failure.h"
#include "base/text.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/foreign_attributes.h"
#include "formats/onnx/graph_reader.h"
#include "formats/onnx/types.h"
#include "formats/wire_reader.h"
#include "ops/signature.h"

namespace lathe::core::onnx {
namespace {

using formats::WireReader;
using ops::AttributeType;

/// The type whose value the field `number` holds; 0 for another field.
std::int64_t type_stored_in(std::uint32_t number) {
  static constexpr auto kTypeOfField = [] {
    std::array<std::uint8_t, std::ranges::max(field::kAttributeFieldOfType) + 1> types{};
    for (std::size_t type = 1; type < field::kAttributeFieldOfType.size(); ++type)
      types[field::kAttributeFieldOfType[type]] = static_cast<std::uint8_t>(type);
    return types;
  }();
  return number < kTypeOfField.size() ? kTypeOfField[number] : 0;
}

/// The first line of a doc string may tell of a disguise; the rest is the attribute's own.
void take_doc(const WireReader& doc, Attribute& attribute) {
  const std::size_t end = doc.bytes().find('\n');
  if (!undisguise(attribute, doc.bytes().substr(0, end))) {
    attribute.extra += doc.encoded();
  } else if (end != std::string_view::npos) {
    Encoder own;
    own.bytes(field::attribute::kDoc, doc.bytes().substr(end + 1));
    attribute.extra += std::move(own).finish().to_string();
  }
}

formats::Submessage merged(std::span<const WireReader> occurrences) {
  formats::Submessage message;
  for (const WireReader& in : occurrences) message.add(in.bytes());
  return message;
}

template <typename Decode>
auto each(std::span<const WireReader> fields, const Decode& decode) {
  std::vector<decltype(decode(std::string_view()))> list;
  list.reserve(fields.size());
  for (const WireReader& in : fields) list.push_back(decode(in.bytes()));
  return list;
}

}  // namespace

Attribute GraphReader::read_attribute(std::string_view message, const TensorReader::Place& place, Pending& pending) {
  Attribute attribute("", std::monostate());
  std::int64_t type = 0;
  std::string_view reference;
  std::optional<WireReader> doc;
  SmallVector<WireReader, 4> fields;
  for (WireReader in(message); in.next();) {
    if (in.field() == field::attribute::kName) {
      attribute.name = in.bytes();
    } else if (in.field() == field::attribute::kKind) {
      type = static_cast<std::int32_t>(in.integer());
    } else if (in.field() == field::attribute::kReference) {
      reference = in.bytes();
      if (reference.empty()) attribute.extra += in.encoded();
    } else if (in.field() == field::attribute::kDoc) {
      doc = in;
    } else if (type_stored_in(in.field()) != 0) {
      fields.push_back(in);
    } else {
      attribute.extra += in.encoded();
    }
  }
  const TensorReader::Place here = [&] { return place() + " > attribute " + quote(attribute.name); };
  if (type == 0 && !fields.empty()) {
    type = type_stored_in(fields.back().field());
    model_.diagnostics.push_back(warning("attribute-type", "the attribute does not state its type", here()));
  }
  const bool had_value = !fields.empty();
  erase_if(fields, [&](const WireReader& in) { return type_stored_in(in.field()) != type; });
  if (had_value && fields.empty())
    report("attribute-type", "the attribute's value is not of the type that it states", here);

  const auto text = [](std::string_view bytes) { return std::string(bytes); };
  const auto tensor = [&](std::string_view bytes) {
    const Tensor read = tensors_.read(bytes, true, here).tensor;
    return read ? read : Tensor::vector({});
  };
  const auto sparse = [&](std::string_view bytes) { return tensors_.read_sparse(bytes, here); };
  const auto graph = [&](std::span<const WireReader> parts) {
    return pending.emplace_back(merged(parts), model_.new_graph()).second;
  };
  const auto held_type = [](std::string_view bytes) { return TypeAttribute{decode_type(bytes), std::string(bytes)}; };
  AttributeValue& value = attribute.value;
  if (!reference.empty()) {
    value = AttributeReference{std::string(reference), static_cast<int>(type)};
  } else if (type <= 0 || type >= std::ssize(field::kAttributeFieldOfType)) {
    report("attribute-type", fmt::format("the attribute has no value of a known type (its type is {})", type), here);
  } else {
    switch (static_cast<AttributeType>(type)) {
      case AttributeType::Float: value = fields.empty() ? 0.0F : fields.back().real32(); break;
      case AttributeType::Int: value = fields.empty() ? std::int64_t{0} : fields.back().integer(); break;
      case AttributeType::String: value = text(fields.empty() ? "" : fields.back().bytes()); break;
      case AttributeType::Tensor: value = tensor(merged(fields).bytes()); break;
      case AttributeType::Graph: value = graph(fields); break;
      case AttributeType::SparseTensor: value = sparse(merged(fields).bytes()); break;
      case AttributeType::Type: value = held_type(merged(fields).bytes()); break;
      case AttributeType::Strings: value = each(fields, text); break;
      case AttributeType::Tensors: value = each(fields, tensor); break;
      case AttributeType::SparseTensors: value = each(fields, sparse); break;
      case AttributeType::Types: value = each(fields, held_type); break;
      case AttributeType::Graphs:
        value = std::vector<Graph*>();
        for (const WireReader& in : fields) std::get<std::vector<Graph*>>(value).push_back(graph({&in, 1}));
        break;
      case AttributeType::Floats:
        value = std::vector<float>();
        for (const WireReader& in : fields) in.append_reals(std::get<std::vector<float>>(value));
        break;
      case AttributeType::Ints:
        value = Ints();
        for (const WireReader& in : fields) in.append_integers(std::get<Ints>(value));
        break;
    }
  }
  const bool hidden = attribute.name.starts_with("__");
  if (doc) take_doc(*doc, attribute);
  attribute.plain = !hidden;
  return attribute;
}

}  // namespace lathe::core::onnx
