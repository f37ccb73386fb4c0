#include "rules/draft.h"

#include <algorithm>
#include <array>

#include "ir/number_format.h"

namespace lathe::core::rules {
namespace {

std::optional<AttributeValue> to_attribute(const Datum& datum, ops::AttributeType type) {
  using enum ops::AttributeType;
  const auto number = ops::to_number(datum);
  const auto* list = std::get_if<core::Ints>(&datum);
  if (type == Int && number && ops::in_type(*number, ElementType::Int64)) return static_cast<std::int64_t>(*number);
  if (type == Float && number && ops::in_type(*number, ElementType::Float32)) return static_cast<float>(*number);
  if (type == Ints && list != nullptr) return *list;
  if (type == String && std::holds_alternative<std::string>(datum)) return std::get<std::string>(datum);
  return std::nullopt;
}

}  // namespace

Draft::Draft(ops::Builder& builder, Op op, Values inputs)
    : builder_(builder), op_(op), signature_(ops::find_signature(op, builder.opset())), inputs_(std::move(inputs)) {}

bool Draft::set(std::string_view name, const Datum& value) {
  if (signature_ == nullptr) return false;
  if (const ops::AttributeSignature* attribute = signature_->attribute(name)) {
    const auto converted = to_attribute(value, attribute->type);
    if (!converted) return false;
    std::erase_if(attributes_, [&](const Attribute& old) { return old.name == name; });
    const auto* list = std::get_if<Ints>(&value);
    if (list == nullptr || !list->empty()) attributes_.emplace_back(name, *converted);
    return true;
  }
  if (const auto port = ops::setting_port(*signature_, name)) return set_input(*port, value);
  // An opset that lacks a setting behaves as its default does.
  const auto* steps = name == "steps" ? std::get_if<Ints>(&value) : nullptr;
  return steps != nullptr ? *steps == Ints(steps->size(), 1)
                          : ops::spells(value, ops::fixed_default(op_, builder_.opset(), name));
}

bool Draft::set_input(std::size_t port, const Datum& value) {
  if (inputs_.empty() || inputs_[0] == nullptr) return false;
  inputs_.resize(std::max(inputs_.size(), port + 1));
  const ops::Parameter& parameter = signature_->inputs[port];
  const auto number = ops::to_number(value);
  if (const auto* list = std::get_if<Ints>(&value)) {
    inputs_[port] = builder_.ints(*list);
  } else if (number) {
    ElementType type = parameter.type_variable == 0 ? inputs_[0]->element() : ElementType::Int64;
    for (const ElementType other : {ElementType::Float32, ElementType::Bool}) {
      if (!ops::contains(parameter.allowed.tensor, type)) type = other;
    }
    // This is what a missing bound of Clip reads as.
    const double open_bound = parameter.name == "min" ? -largest_finite(type) : largest_finite(type);
    const bool omitted = op_ == Op::Clip && *number == open_bound;
    if (!omitted && !ops::in_type(*number, type)) return false;
    inputs_[port] = omitted ? nullptr : builder_.scalar(type, *number);
  } else {
    return false;
  }
  return true;
}

void Draft::inherit(const Node& node, const std::vector<std::string_view>& own) {
  const auto is_own = [&](std::string_view name) { return std::count(own.begin(), own.end(), name) != 0; };
  for (const Attribute& attribute : node.attributes()) {
    if (!is_own(attribute.name)) attributes_.push_back(attribute);
  }
  if (signature_ == nullptr || !ops::has_trait(op_, ops::kSettingInputs)) return;
  for (std::size_t port = inputs_.size(); port < std::min(node.inputs().size(), signature_->inputs.size()); ++port) {
    inputs_.push_back(is_own(ops::setting_name(signature_->inputs[port])) ? nullptr : node.input(port));
  }
}

/// `Clip(A, 0, 6)` is good in an opset where the bounds are attributes.
bool Draft::move_inputs_to_attributes() {
  const ops::Signature* newest = ops::find_signature(op_, ops::newest_opset());
  while (ops::has_trait(op_, ops::kSettingInputs) && inputs_.size() > signature_->inputs.size()) {
    const ops::Parameter* parameter = newest->input(inputs_.size() - 1);
    const Value* input = inputs_.back();
    inputs_.pop_back();
    if (input == nullptr) continue;
    if (parameter == nullptr || !set(ops::setting_name(*parameter), ops::from_input(*input, ops::is_list(*parameter))))
      return false;
  }
  return true;
}

bool Draft::is_valid() const {
  const auto is_untyped = [](const Value* input) {
    return input != nullptr && input->element() == ElementType::Undefined;
  };
  if (signature_->deprecated || std::any_of(inputs_.begin(), inputs_.end(), is_untyped)) return false;
  if (!ops::bind_types(*signature_, inputs_)) return false;
  return std::all_of(signature_->attributes.begin(), signature_->attributes.end(), [&](const auto& wanted) {
    const auto is_given = [&](const Attribute& attribute) { return attribute.name == wanted.name; };
    return !wanted.required || std::any_of(attributes_.begin(), attributes_.end(), is_given);
  });
}

Node* Draft::make() {
  if (signature_ == nullptr || !move_inputs_to_attributes() || !is_valid()) return nullptr;
  return builder_.node(op_, inputs_, std::move(attributes_), static_cast<std::size_t>(signature_->min_outputs));
}

}  // namespace lathe::core::rules
