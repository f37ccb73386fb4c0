#include "formats/tensorflow/definitions.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/real_number.h"
#include "base/text.h"
#include "formats/tensorflow/data_types.h"

namespace lathe::core::tensorflow {
namespace {

constexpr std::int64_t kMaxPorts = 1 << 16;

struct Row {
  std::string_view op;
  std::string_view text;
};

constexpr Row kRows[] = {
#include "formats/tensorflow/definition_table.inc"
};

/// Takes what follows the first `mark` off `text`.
std::optional<std::string_view> cut(std::string_view& text, char mark) {
  const std::size_t at = text.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view rest = text.substr(at + 1);
  text = text.substr(0, at);
  return rest;
}

std::vector<PortDefinition> parse_ports(std::string_view text) {
  std::vector<PortDefinition> ports;
  for (std::string_view name : split(text, ';')) {
    std::string_view first = cut(name, ':').value_or("");
    const auto type = cut(first, '*');
    ports.push_back({name, type ? first : std::string_view(), type.value_or(first)});
  }
  return ports;
}

AttributeDefinition parse_attribute_definition(std::string_view text) {
  AttributeDefinition attribute;
  attribute.default_text = cut(text, '=');
  if (const auto choices = cut(text, '{')) attribute.choices = split(choices->substr(0, choices->size() - 1), ',');
  attribute.kind = cut(text, ':').value_or("");
  attribute.name = text;
  return attribute;
}

template <typename T>
T number(std::string_view text) {
  T value{};
  core::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

ElementType named_type(std::string_view name) {
  return element_type_of(data_type_number(name).value_or(0)).value_or(ElementType::Undefined);
}

template <typename T>
std::vector<T> list(std::string_view text, T (*parse)(std::string_view)) {
  std::vector<T> items;
  for (const std::string_view item : split(text, ',')) items.push_back(parse(item));
  return items;
}

std::string text_of(std::string_view text) { return std::string(text); }

/// In the order of the alternatives of `AttributeValue`; empty for those that TensorFlow lacks.
constexpr std::string_view kKinds[] = {"int",
                                       "float",
                                       "string",
                                       "tensor",
                                       "func",
                                       "",
                                       "shape",
                                       "list(int)",
                                       "list(float)",
                                       "list(string)",
                                       "list(tensor)",
                                       "list(func)",
                                       "",
                                       "list(shape)",
                                       "placeholder",
                                       "bool",
                                       "type",
                                       "list(bool)",
                                       "list(type)",
                                       "",
                                       "func",
                                       "list(func)",
                                       "unset or an empty list"};
static_assert(std::size(kKinds) == std::variant_size_v<AttributeValue>);

bool is_empty_list(const AttributeValue& value) {
  const auto* ints = std::get_if<Ints>(&value);
  return std::holds_alternative<std::monostate>(value) || (ints != nullptr && ints->empty());
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::optional<std::string_view> rest = text; rest && !text.empty();) {
    parts.push_back(*rest);
    rest = cut(parts.back(), separator);
  }
  return parts;
}

AttributeValue AttributeDefinition::default_value() const {
  const std::string_view text = default_text.value_or("");
  if (kind == "int") return number<std::int64_t>(text);
  if (kind == "float") return number<float>(text);
  if (kind == "bool") return text == "1";
  if (kind == "string") return std::string(text);
  if (kind == "type") return named_type(text);
  if (kind == "shape") return TypeAttribute{Type::tensor(ElementType::Undefined)};
  if (kind == "list(int)") return list(text, number<std::int64_t>);
  if (kind == "list(float)") return list(text, number<float>);
  if (kind == "list(string)") return list(text, text_of);
  if (kind == "list(type)") return list(text, named_type);
  if (kind == "list(bool)") return std::vector<bool>();
  if (kind == "list(shape)") return std::vector<TypeAttribute>();
  if (kind == "list(tensor)") return std::vector<Tensor>();
  if (kind == "list(func)") return std::vector<NamedAttributes>();
  return kind == "func" ? AttributeValue(NamedAttributes{}) : AttributeValue(Tensor::vector({}));
}

const AttributeDefinition* Definition::attribute(std::string_view name) const {
  for (const AttributeDefinition& candidate : attributes) {
    if (candidate.name == name) return &candidate;
  }
  return nullptr;
}

std::optional<Definition> find_definition(std::string_view op) {
  const Row* row = std::lower_bound(std::begin(kRows), std::end(kRows), op,
                                    [](const Row& a, std::string_view b) { return a.op < b; });
  if (row == std::end(kRows) || row->op != op) return std::nullopt;
  const auto parts = split(row->text, '|');
  Definition definition{parse_ports(parts[0]), parse_ports(parts[1]), {}};
  for (const std::string_view text : split(parts[2], ';')) {
    definition.attributes.push_back(parse_attribute_definition(text));
  }
  return definition;
}

const Definition* Definitions::find(std::string_view op) {
  const auto [place, is_new] = parsed_.try_emplace(op);
  if (is_new) place->second = find_definition(op);
  return place->second ? &*place->second : nullptr;
}

std::optional<std::vector<Port>> expand_ports(const std::vector<PortDefinition>& definitions, const Node& node) {
  std::vector<Port> ports;
  for (const PortDefinition& definition : definitions) {
    if (const auto* types = node.get<std::vector<ElementType>>(definition.type)) {
      for (std::size_t i = 0; i < types->size(); ++i) ports.push_back({definition.name, i, (*types)[i]});
      continue;
    }
    const auto* chosen = node.get<ElementType>(definition.type);
    if (chosen == nullptr && !definition.type.starts_with("DT_")) return std::nullopt;
    const ElementType element = chosen != nullptr ? *chosen : named_type(definition.type);
    if (definition.count.empty()) {
      ports.push_back({definition.name, std::nullopt, element});
      continue;
    }
    const std::int64_t count = node.get_int(definition.count, -1);
    if (count < 0 || count > kMaxPorts) return std::nullopt;
    for (std::size_t i = 0; i < static_cast<std::size_t>(count); ++i) ports.push_back({definition.name, i, element});
  }
  return ports;
}

std::optional<std::string> misfit(const AttributeDefinition& definition, AttributeValue& value) {
  if (definition.kind.starts_with("list") && is_empty_list(value)) {
    value = AttributeDefinition{.kind = definition.kind}.default_value();
  }
  const std::string_view kind = kKinds[value.index()];
  if (kind != definition.kind) {
    return fmt::format("is {}, where {} is declared", kind.empty() ? kind_name(value) : kind, definition.kind);
  }
  const auto* text = std::get_if<std::string>(&value);
  const auto& choices = definition.choices;
  if (text == nullptr || choices.empty() || std::find(choices.begin(), choices.end(), *text) != choices.end()) {
    return std::nullopt;
  }
  return fmt::format("is {}, which is none of {}", quote(*text),
                     join(std::vector<std::string>(choices.begin(), choices.end()), ", "));
}

}  // namespace lathe::core::tensorflow
