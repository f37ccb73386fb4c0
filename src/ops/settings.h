#pragma once

// A setting is what rules write in square brackets: an attribute, or an input that is one in other opsets, as `axes`
// is. Rules name it, and this file knows where the model's opset keeps it.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ops/axes.h"
#include "ops/registry.h"
#include "ops/signature.h"

namespace lathe::core::ops {

/// What a term stands for. `monostate` is "not known", with which no guard holds and nothing is built.
using Datum = std::variant<std::monostate, Value*, std::int64_t, double, Ints, std::string>;

std::optional<double> to_number(const Datum& datum);
/// Known and equal.
bool same(const Datum& a, const Datum& b);
/// The same, but a real that a rule writes also stands for what an attribute makes of it, in float32.
bool spells(const Datum& literal, const Datum& found);

std::string_view setting_name(const Parameter& input);
/// The names of the attributes and the inputs after the first, over all opsets.
std::vector<std::string_view> setting_names(Op op);

/// Whether the input is a list of integers, and not one number.
bool is_list(const Parameter& input);
/// What a constant input sets.
Datum from_input(const Value& value, bool as_list);
/// The default that the signature states.
Datum fixed_default(Op op, int opset, std::string_view name);

/// As given, or else its default.
Datum read_setting(const Node& node, std::string_view name);
/// Whether `found`, which is the node's setting `name`, and `wanted` are the same axes, counted from either end.
bool same_axes(const Node& node, std::string_view name, const Datum& found, const Datum& wanted);

/// The number as `type` holds it; nothing where it overflows, vanishes or is no integer and has to be one.
std::optional<double> in_type(double number, ElementType type);

/// Whether two nodes of one operator agree in all settings but those in `except`.
bool same_settings(const Node& a, const Node& b, const std::vector<std::string_view>& except);

/// The port of the input that goes by `name`, if the signature has one.
std::optional<std::size_t> setting_port(const Signature& signature, std::string_view name);

}  // namespace lathe::core::ops
