#include "formats/onnx/foreign_attributes.h"

namespace lathe::core::onnx {
namespace {

constexpr std::string_view kPrefix = "graphlathe:";
constexpr std::string_view kHidden = "+hidden";

template <typename To, typename List>
std::vector<To> converted(const List& list) {
  std::vector<To> result;
  for (const auto item : list) result.push_back(static_cast<To>(item));
  return result;
}

Ints flattened(const std::vector<Ints>& lists) {
  Ints flat;
  for (const Ints& list : lists) {
    flat.push_back(static_cast<std::int64_t>(list.size()));
    flat.insert(flat.end(), list.begin(), list.end());
  }
  return flat;
}

std::optional<AttributeValue> unflattened(const Ints& flat) {
  std::vector<Ints> lists;
  for (auto at = flat.begin(); at != flat.end();) {
    const std::int64_t length = *at++;
    if (length < 0 || length > flat.end() - at) return std::nullopt;
    lists.emplace_back(at, at + length);
    at += length;
  }
  return lists;
}

std::optional<AttributeValue> restored(const Attribute& attribute, std::string_view kind) {
  if (kind == "plain") return attribute.value;
  if (const auto* number = attribute.get<std::int64_t>()) {
    if (kind == "bool") return *number != 0;
    if (kind == "element") return static_cast<ElementType>(*number);
  } else if (const auto* numbers = attribute.get<Ints>()) {
    if (kind == "bools") return converted<bool>(*numbers);
    if (kind == "elements") return converted<ElementType>(*numbers);
    if (kind == "lists") return unflattened(*numbers);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Disguise> disguise(const Attribute& attribute, bool hide) {
  const auto as = [&](std::string_view kind, AttributeValue value) {
    return Disguise{{(hide ? "__" : "") + attribute.name, std::move(value)},
                    std::string(kPrefix).append(kind).append(hide ? kHidden : "")};
  };
  if (attribute.get<bool>() != nullptr) return as("bool", *attribute.as_int());
  if (attribute.get<ElementType>() != nullptr) return as("element", *attribute.as_int());
  if (const auto* list = attribute.get<std::vector<bool>>()) return as("bools", converted<std::int64_t>(*list));
  if (const auto* list = attribute.get<std::vector<ElementType>>())
    return as("elements", converted<std::int64_t>(*list));
  if (const auto* lists = attribute.get<std::vector<Ints>>()) return as("lists", flattened(*lists));
  if (hide) return as("plain", attribute.value);
  return std::nullopt;
}

bool undisguise(Attribute& attribute, std::string_view doc) {
  if (!doc.starts_with(kPrefix)) return false;
  doc.remove_prefix(kPrefix.size());
  const bool hidden = doc.ends_with(kHidden) && attribute.name.starts_with("__");
  auto value = restored(attribute, doc.substr(0, doc.size() - (hidden ? kHidden.size() : 0)));
  if (!value) return false;
  attribute.value = std::move(*value);
  if (hidden) attribute.name.erase(0, 2);
  return true;
}

}  // namespace lathe::core::onnx
