#pragma once

// A setting is what rules write in square brackets: an attribute, or an input that is one in other opsets, as `axes`
// is. Rules name it, and this file knows where the model's opset keeps it.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ops/signature.h"

namespace lathe::core::ops {

/// What a term stands for. `monostate` is "not known", with which no guard holds and nothing is built.
using Datum = std::variant<std::monostate, Value*, std::int64_t, double, Ints, std::string>;

std::optional<double> to_number(const Datum& datum);
/// Known and equal. Reals are compared as attributes store them, in float32.
bool same(const Datum& a, const Datum& b);

/// Whether the inputs after the first are settings, which a pattern need not list.
bool has_setting_inputs(Op op);
std::string_view setting_name(const Parameter& input);
/// The names of the attributes and the inputs after the first, over all opsets.
std::vector<std::string_view> setting_names(Op op);

/// Whether the input is a list of integers, and not one number.
bool is_list(const Parameter& input);
/// What a constant input sets.
Datum from_input(const Value& value, bool as_list);
/// The default that depends on neither the node nor the opset.
Datum fixed_default(Op op, std::string_view name);

/// As given, or else its default.
Datum read_setting(const Node& node, std::string_view name);
/// As `same`, but an axis may be counted from either end.
bool setting_is(const Node& node, std::string_view name, const Datum& wanted);

/// The axes that a reduction works on, from the front and in order.
std::optional<Ints> reduced_axes(const Node& reduction);

/// The number as `type` holds it; nothing where it overflows, vanishes or is no integer and has to be one.
std::optional<double> in_type(double number, ElementType type);

/// Whether two nodes of one operator agree in all settings but those in `except`.
bool same_settings(const Node& a, const Node& b, const std::vector<std::string_view>& except);

/// The port of the input that goes by `name`, if the signature has one.
std::optional<std::size_t> setting_port(const Signature& signature, std::string_view name);

/// The largest finite number of a float type; infinity for all others.
double largest_finite(ElementType type);

}  // namespace lathe::core::ops
