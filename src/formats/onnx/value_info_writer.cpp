#include "formats/onnx/value_info_writer.h"

#include "formats/onnx/fields.h"
#include "formats/onnx/types.h"
#include "ops/registry.h"

namespace lathe::core::onnx {
namespace {

/// Runtimes do not read expressions, and a long one helps no person.
constexpr std::size_t kLongestLabel = 80;

/// The inferred type, but with the declared names, and the declared sizes where nothing was inferred.
Type with_declared(const Type& inferred, const Type& declared) {
  if (declared.kind != Type::Kind::Unknown && (!inferred.is_tensor() || !declared.is_tensor())) return declared;
  if (declared.element != ElementType::Undefined && inferred.element != declared.element) return declared;
  Type result = map_dims(inferred, [](const Dim& dim) { return dim.has_anonymous() ? Dim() : dim; });
  if (!result.shape) result.shape = declared.shape;
  for (std::size_t i = 0; result.shape && result.rank() == declared.rank() && i < result.shape->size(); ++i) {
    Dim& dim = (*result.shape)[i];
    const Dim& stated = (*declared.shape)[i];
    if (!dim.is_known() || (!dim.is_number() && stated.name())) dim = stated;
  }
  return result;
}

}  // namespace

ValueInfoWriter::ValueInfoWriter(Encoder& out, const Model& model) : out_(out), model_(model) {
  for (const Value* input : model.graph().inputs()) {
    for (const Dim& dim : input->type.shape.value_or(Shape())) {
      if (dim.name()) input_dim_names_.emplace(*dim.name());
    }
  }
}

std::string_view ValueInfoWriter::label(const Dim& dim) {
  if (!dim.is_known() || dim.has_anonymous()) return {};
  if (const auto name = dim.name()) return *name;
  auto& [labelled, text] = labels_[dim.hash()];
  if (!labelled.identical(dim)) {
    labelled = dim;
    text = to_string(dim);
    // Runtimes take equal labels for equal sizes, and an input's dimension may be named like an expression.
    if (text.size() > kLongestLabel || input_dim_names_.contains(text)) text.clear();
  }
  return text;
}

void ValueInfoWriter::write_type(std::uint32_t field, const Type& type) {
  out_.nested(field, [&] { encode_type(out_, type, [this](const Dim& dim) { return label(dim); }); });
}

void ValueInfoWriter::write(std::uint32_t field, std::string_view name, const Type& type,
                            const std::optional<Declaration>& declared) {
  out_.nested(field, [&] {
    if (declared) out_.encoded(declared->extra);
    out_.bytes(field::value_info::kName, name);
    if (declared && !declared->encoded_type.empty() && identical(type, declared->type)) {
      out_.bytes(field::value_info::kType, declared->encoded_type);
    } else if (type.is_complete()) {
      write_type(field::value_info::kType, type);
    }
  });
}

void ValueInfoWriter::write_declared(std::uint32_t field, std::string_view name, const Declaration& declared) {
  write(field, name, declared.type, declared);
}

void ValueInfoWriter::write_input(std::uint32_t field, std::string_view name, const Value& input) {
  const auto& declared = input.details().declared;
  const bool stated = declared && (declared->type.kind != Type::Kind::Unknown || !model_.carries_inferred_types);
  write(field, name, stated ? declared->type : input.type, declared);
}

void ValueInfoWriter::write_output(std::uint32_t field, std::string_view name, const Value& value,
                                   const std::optional<Declaration>& declared) {
  if (!declared) return write(field, name, value.type, declared);
  write(field, name, model_.carries_inferred_types ? with_declared(value.type, declared->type) : declared->type,
        declared);
}

void ValueInfoWriter::write_inferred(std::uint32_t field, std::string_view name, const Value& value) {
  const auto& declared = value.details().declared;
  const Node* foreign = value.producer(Op::Other);
  if (declared && foreign != nullptr && (ops::find_operator(*foreign) == nullptr || !value.type.is_tensor()))
    return write_declared(field, name, *declared);
  if (value.type.is_complete()) write(field, name, value.type, declared);
}

}  // namespace lathe::core::onnx
