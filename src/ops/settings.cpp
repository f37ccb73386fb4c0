#include "ops/settings.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "ir/number_format.h"
#include "ops/ops.h"

namespace lathe::core::ops {
namespace {

bool is_listed(const std::vector<std::string_view>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

/// Some defaults depend on the node's data, and the standard states them in words.
Datum default_setting(const Node& node, std::string_view name) {
  const Value* data = node.input(0);
  if (data == nullptr || node.is(Op::Other)) return {};
  if (node.is(Op::Transpose) && name == "perm") {
    const auto perm = perm_of(node);
    return perm ? Datum(*perm) : Datum();
  }
  if (node.is(Op::Slice) && (name == "axes" || name == "steps")) {
    const auto starts = node.input(1) != nullptr ? values_of(*node.input(1)) : to_shape(node.get_ints("starts"));
    if (!starts) return {};
    return name == "axes" ? all_axes(starts->size()) : Ints(starts->size(), 1);
  }
  if (node.is(Op::Clip) && node.model().opset() >= 11 && (name == "min" || name == "max")) {
    return name == "min" ? -largest_finite(data->element()) : largest_finite(data->element());
  }
  if (name == "axes" && has_trait(node.op(), kReduces)) return Ints();
  return fixed_default(node.op(), node.model().opset(), name);
}

Datum from_attribute(const Attribute& attribute) {
  if (const auto* integer = attribute.get<std::int64_t>()) return *integer;
  if (const auto* real = attribute.get<float>()) return double{*real};
  if (const auto* list = attribute.get<Ints>()) return *list;
  if (const auto* text = attribute.get<std::string>()) return *text;
  return {};
}

/// An axis or a list of them, from the front; nothing for anything else.
std::optional<Ints> counted_axes(const Datum& datum, std::size_t rank) {
  if (const auto* list = std::get_if<Ints>(&datum)) return front_axes(*list, rank);
  const auto axis = to_number(datum);
  return axis && std::fabs(*axis) < 0x1p31 ? front_axes({static_cast<std::int64_t>(*axis)}, rank) : std::nullopt;
}

}  // namespace

Datum fixed_default(Op op, int opset, std::string_view name) {
  const AttributeSignature& attribute = default_of(op, opset, name);
  if (!attribute.has_default) return {};
  if (attribute.type == AttributeType::String) return std::string(attribute.text);
  return attribute.type == AttributeType::Int ? Datum(static_cast<std::int64_t>(attribute.number)) : attribute.number;
}

bool is_list(const Parameter& input) { return input.type_variable != 0 && input.name != "ratio"; }

Datum from_input(const Value& value, bool as_list) {
  if (as_list && is_integer(value.element())) {
    const auto values = values_of(value);
    const auto list = values ? to_numbers(*values) : std::nullopt;
    return list ? Datum(*list) : Datum();
  }
  const auto number =
      value.constant() != nullptr && value.constant()->count() == 1 ? value.constant_splat() : std::nullopt;
  if (!number) return {};
  return is_float(value.element()) ? Datum(*number) : Datum(static_cast<std::int64_t>(*number));
}

std::optional<double> to_number(const Datum& datum) {
  if (const auto* integer = std::get_if<std::int64_t>(&datum)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(&datum)) return *real;
  return std::nullopt;
}

bool same(const Datum& a, const Datum& b) {
  if (a.index() == b.index()) return a == b && !std::holds_alternative<std::monostate>(a);
  const auto number = to_number(a);
  return number && std::fabs(*number) < 0x1p53 && number == to_number(b);
}

bool spells(const Datum& literal, const Datum& found) {
  if (same(literal, found)) return true;
  const double* real = std::get_if<double>(&literal);
  return real != nullptr && std::holds_alternative<double>(found) &&
         in_type(*real, ElementType::Float32) == to_number(found);
}

// Pad's `value` was renamed when it became an input.
std::string_view setting_name(const Parameter& input) { return input.name == "constant_value" ? "value" : input.name; }

std::vector<std::string_view> setting_names(Op op) {
  std::vector<std::string_view> names;
  const auto add = [&](std::string_view name) {
    if (!is_listed(names, name)) names.push_back(name);
  };
  for (const Signature* signature = find_signature(op, newest_opset()); signature != nullptr;
       signature = signature->since > 7 ? find_signature(op, signature->since - 1) : nullptr) {
    for (const AttributeSignature& attribute : signature->attributes) add(attribute.name);
    for (std::size_t port = 1; port < signature->inputs.size() && has_trait(op, kSettingInputs); ++port) {
      add(setting_name(signature->inputs[port]));
    }
  }
  return names;
}

std::optional<std::size_t> setting_port(const Signature& signature, std::string_view name) {
  for (std::size_t port = 1; port < signature.inputs.size(); ++port) {
    if (setting_name(signature.inputs[port]) == name) return port;
  }
  return std::nullopt;
}

Datum read_setting(const Node& node, std::string_view name) {
  if (const Attribute* attribute = node.attribute(name)) return from_attribute(*attribute);
  const Signature* signature = node.is(Op::Other) ? nullptr : find_signature(node);
  const auto port = signature != nullptr ? setting_port(*signature, name) : std::nullopt;
  if (port && node.input(*port) != nullptr) return from_input(*node.input(*port), is_list(signature->inputs[*port]));
  return default_setting(node, name);
}

bool same_axes(const Node& node, std::string_view name, const Datum& found, const Datum& wanted) {
  const Value* ranked = node.is(Op::Unsqueeze) ? node.output() : node.input(0);
  if ((name != "axis" && name != "axes") || node.is(Op::Other) || node.is(Op::OneHot)) return false;
  if (ranked == nullptr || !ranked->rank()) return false;
  const auto axes = counted_axes(found, *ranked->rank());
  return axes && axes == counted_axes(wanted, *ranked->rank());
}

bool same_settings(const Node& a, const Node& b, const std::vector<std::string_view>& except) {
  if (a.is(Op::Other)) return a.attributes() == b.attributes();
  const Signature* signature = find_signature(a);
  if (signature == nullptr || a.op() != b.op()) return false;
  for (const std::string_view name : setting_names(a.op())) {
    if (is_listed(except, name) || same(read_setting(a, name), read_setting(b, name))) continue;
    const auto port = setting_port(*signature, name);
    if (port && a.input(*port) != b.input(*port)) return false;
    const Attribute* first = a.attribute(name);
    const Attribute* second = b.attribute(name);
    if (first != second && (first == nullptr || second == nullptr || !(*first == *second))) return false;
  }
  return true;
}

std::optional<double> in_type(double number, ElementType type) {
  if (!is_float(type) && !is_integer(type) && type != ElementType::Bool) return std::nullopt;
  const double held = decode_real(type, encode_real(type, number));
  if (!is_float(type)) return held == number && std::fabs(number) < 0x1p63 ? std::optional(held) : std::nullopt;
  return held == number || std::fabs(held - number) <= std::fabs(number) / 128 ? std::optional(held) : std::nullopt;
}

}  // namespace lathe::core::ops
