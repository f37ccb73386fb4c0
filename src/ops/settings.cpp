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

struct Default {
  Op op;  // `Op::Other` for every operator that has the setting.
  std::string_view name;
  double number;
  std::string_view text;
};

constexpr Default kDefaults[] = {
    {Op::Other, "keepdims", 1},      {Op::Other, "noop_with_empty_axes", 0},
    {Op::Other, "saturate", 1},      {Op::Other, "round_mode", 0, "up"},
    {Op::Other, "transA", 0},        {Op::Other, "transB", 0},
    {Op::Other, "group", 1},         {Op::Other, "select_last_index", 0},
    {Op::ArgMax, "axis", 0},         {Op::ArgMin, "axis", 0},
    {Op::Celu, "alpha", 1},          {Op::Elu, "alpha", 1},
    {Op::Flatten, "axis", 1},        {Op::Gather, "axis", 0},
    {Op::GatherElements, "axis", 0}, {Op::Gelu, "approximate", 0, "none"},
    {Op::Gemm, "alpha", 1},          {Op::Gemm, "beta", 1},
    {Op::HardSigmoid, "alpha", 0.2}, {Op::HardSigmoid, "beta", 0.5},
    {Op::LeakyRelu, "alpha", 0.01},  {Op::Mod, "fmod", 0},
    {Op::Pad, "value", 0},           {Op::Pad, "mode", 0, "constant"},
    {Op::Reshape, "allowzero", 0},   {Op::Split, "axis", 0},
    {Op::Swish, "alpha", 1},         {Op::ThresholdedRelu, "alpha", 1},
    {Op::Trilu, "upper", 1},
};

bool is_listed(const std::vector<std::string_view>& names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

Ints first_axes(std::size_t count) {
  Ints axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Datum default_of(const Node& node, std::string_view name) {
  const Value* data = node.input(0);
  if (data == nullptr || node.is(Op::Other)) return {};
  const int opset = node.model().opset();
  if (node.is(Op::Transpose) && name == "perm" && data->rank()) {
    const Ints axes = first_axes(*data->rank());
    return Ints(axes.rbegin(), axes.rend());
  }
  if (node.is(Op::Slice) && (name == "axes" || name == "steps")) {
    const auto starts = node.input(1) != nullptr ? values_of(*node.input(1)) : to_shape(node.get_ints("starts"));
    if (!starts) return {};
    return name == "axes" ? first_axes(starts->size()) : Ints(starts->size(), 1);
  }
  if (node.is(Op::Clip) && (name == "min" || name == "max")) {
    const double largest = largest_finite(opset < 11 ? ElementType::Float32 : data->element());
    return name == "min" ? -largest : largest;
  }
  if (name == "axis" && (node.is(Op::Softmax) || node.is(Op::LogSoftmax) || node.is(Op::Hardmax))) {
    return std::int64_t{opset < 13 ? 1 : -1};
  }
  if (name == "axes" && has_trait(node.op(), kReduces)) return Ints();
  return fixed_default(node.op(), name);
}

Datum from_attribute(const Attribute& attribute) {
  if (const auto* integer = attribute.get<std::int64_t>()) return *integer;
  if (const auto* real = attribute.get<float>()) return double{*real};
  if (const auto* list = attribute.get<Ints>()) return *list;
  if (const auto* text = attribute.get<std::string>()) return *text;
  return {};
}

Ints counted_axes(const Datum& datum, std::size_t rank) {
  Ints axes = std::holds_alternative<Ints>(datum) ? std::get<Ints>(datum) : Ints();
  if (const auto axis = to_number(datum); axis && std::fabs(*axis) < 0x1p31) axes = {static_cast<std::int64_t>(*axis)};
  for (std::int64_t& axis : axes) axis += axis < 0 ? static_cast<std::int64_t>(rank) : 0;
  return axes;
}

}  // namespace

Datum fixed_default(Op op, std::string_view name) {
  for (const Default& entry : kDefaults) {
    if ((entry.op != op && entry.op != Op::Other) || entry.name != name) continue;
    return entry.text.empty() ? Datum(entry.number) : Datum(std::string(entry.text));
  }
  return {};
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
  return number ? Datum(*number) : Datum();
}

std::optional<double> to_number(const Datum& datum) {
  if (const auto* integer = std::get_if<std::int64_t>(&datum)) return static_cast<double>(*integer);
  if (const auto* real = std::get_if<double>(&datum)) return *real;
  return std::nullopt;
}

bool same(const Datum& a, const Datum& b) {
  if (a == b) return !std::holds_alternative<std::monostate>(a);
  const auto x = to_number(a);
  const auto y = to_number(b);
  return x && y && (*x == *y || in_type(*x, ElementType::Float32) == y || in_type(*y, ElementType::Float32) == x);
}

bool has_setting_inputs(Op op) {
  constexpr std::array kOps{Op::Clip,  Op::Dropout, Op::Expand,  Op::Pad,  Op::Reshape, Op::Resize,
                            Op::Slice, Op::Split,   Op::Squeeze, Op::Tile, Op::Trilu,   Op::Unsqueeze};
  return has_trait(op, kReduces) || std::find(kOps.begin(), kOps.end(), op) != kOps.end();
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
    for (std::size_t port = 1; port < signature->inputs.size() && has_setting_inputs(op); ++port) {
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
  return default_of(node, name);
}

bool setting_is(const Node& node, std::string_view name, const Datum& wanted) {
  const Datum found = read_setting(node, name);
  if (same(found, wanted)) return true;
  const Value* ranked = node.is(Op::Unsqueeze) ? node.output() : node.input(0);
  if ((name != "axis" && name != "axes") || node.is(Op::Other) || node.is(Op::OneHot)) return false;
  if (ranked == nullptr || !ranked->rank()) return false;
  const Ints axes = counted_axes(found, *ranked->rank());
  return !axes.empty() && axes == counted_axes(wanted, *ranked->rank());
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

std::optional<Ints> reduced_axes(const Node& reduction) {
  const Datum given = read_setting(reduction, "axes");
  const Value* data = reduction.input(0);
  if (!std::holds_alternative<Ints>(given) || data == nullptr || !data->rank()) return std::nullopt;
  const std::size_t rank = *data->rank();
  Ints axes = counted_axes(given, rank);
  if (axes.empty()) return reduction.get_int("noop_with_empty_axes", 0) != 0 ? axes : first_axes(rank);
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  if (axes.front() < 0 || axes.back() >= static_cast<std::int64_t>(rank)) return std::nullopt;
  return axes;
}

std::optional<double> in_type(double number, ElementType type) {
  if (!is_float(type) && !is_integer(type) && type != ElementType::Bool) return std::nullopt;
  const double held = decode_real(type, encode_real(type, number));
  if (!is_float(type)) return held == number && std::fabs(number) < 0x1p63 ? std::optional(held) : std::nullopt;
  return held == number || std::fabs(held - number) <= std::fabs(number) / 128 ? std::optional(held) : std::nullopt;
}

double largest_finite(ElementType type) {
  if (type == ElementType::Float64) return std::numeric_limits<double>::max();
  if (type == ElementType::Float32) return std::numeric_limits<float>::max();
  return is_float(type) ? decode_real(type, encode_real(type, 1e300, true)) : HUGE_VAL;
}

}  // namespace lathe::core::ops
