// Changes of element type.

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/real_number.h"
#include "ir/number_format.h"
#include "ops/numeric/lanes.h"
#include "ops/numeric/numeric.h"
#include "ops/numeric/shape_values.h"
#include "ops/registry.h"

namespace lathe::core::ops::numeric {
namespace {

using enum ElementType;

void infer_cast_to(Inference& in, ElementType to) {
  same_shape(in);
  in.set_element(0, to);
  auto values = gives_values(in) ? in.values(0) : std::nullopt;
  if (!values) return;
  if (to == Bool) {
    for (Dim& value : *values) value = value == 0 ? 0 : never_equal(value, 0) ? 1 : Dim();
  }
  offer_values(in, std::move(*values));
}

ElementType target_type(const Inference& in) {
  const std::int64_t to = in.get_int("to");
  if (to <= 0) in.reject(fmt::format("expected an element type as the attribute to, found {}", to));
  return element_attribute(in, "to", Undefined);
}

void infer_cast(Inference& in) { infer_cast_to(in, target_type(in)); }
void infer_cast_like(Inference& in) { infer_cast_to(in, in.element(1)); }

template <typename T>
Tensor parse_all(const Tensor& strings) {
  std::vector<T> numbers;
  for (std::string_view text : strings.strings()) {
    if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
    const auto [end, problem] = core::from_chars(text.data(), text.data() + text.size(), numbers.emplace_back());
    if (problem != std::errc() || end != text.data() + text.size()) return {};
  }
  return Tensor::of(strings.dims(), numbers);
}

/// Only text that is a number and nothing else: runtimes differ on the rest.
Tensor from_strings(const Tensor& strings, ElementType to) {
  if (to == Bool || bit_width(to) < (is_float(to) ? 16 : 8)) return {};
  const Tensor numbers = is_float(to) ? parse_all<double>(strings) : parse_all<std::int64_t>(strings);
  return numbers ? converted(numbers, to) : numbers;
}

/// Only integers: how many digits a float gets is up to the runtime.
Tensor to_strings(const Tensor& x) {
  if (!is_integer(x.type())) return {};
  std::vector<std::string> strings;
  for (const std::int64_t number : x.to_ints()) {
    strings.push_back(x.type() == UInt64 ? std::to_string(static_cast<std::uint64_t>(number)) : std::to_string(number));
  }
  return {x.dims(), std::move(strings)};
}

Tensor map_floats(const Tensor& x, ElementType to, const std::function<float(float)>& function) {
  return map_elements({x}, Float32, to, x.dims(), [function](std::span<void* const> blocks, std::size_t count) {
    for (float& element : std::span(static_cast<float*>(blocks[0]), count)) element = function(element);
  });
}

Tensor to_power_of_two(const Tensor& x, std::string_view mode, bool saturate) {
  const auto defined = [saturate](double v) {
    return std::isnan(v) || (saturate ? !std::signbit(v) : v >= 0x1p-126 && v <= 0x1p127);
  };
  if (!all_elements(x, defined) || (mode != "up" && mode != "down" && mode != "nearest")) return {};
  // The least significand that goes up to the next power.
  const float threshold = mode == "up" ? std::nextafter(1.0F, 2.0F) : mode == "nearest" ? 1.5F : 2.0F;
  return map_floats(x, Float8E8M0, [threshold](float value) {
    if (std::isnan(value)) return value;
    const float clamped = std::clamp(value, 0x1p-127F, 0x1p127F);
    const float below = std::ldexp(1.0F, std::ilogb(clamped));
    return clamped / below >= threshold ? 2 * below : below;
  });
}

Tensor to_saturated(const Tensor& x, ElementType to, int opset) {
  // Whether these two types saturate an infinity changed with opset 24, and runtimes do not go by the opset.
  const bool disputed = opset < 24 && (to == Float8E4M3FNUZ || to == Float8E5M2FNUZ);
  if (disputed && !all_elements(x, [](double v) { return !std::isinf(static_cast<float>(v)); })) return {};
  const auto limit = static_cast<float>(largest_finite(to));
  return map_floats(x, to, [limit](float value) { return std::clamp(value, -limit, limit); });
}

/// Some runtimes round a fraction, and others truncate it.
Tensor to_packed_integers(const Tensor& x, ElementType to) {
  return all_elements(x, [](double v) { return v == std::trunc(v); }) ? truncated(x, to) : Tensor();
}

Tensor cast(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  const ElementType to = e.outputs[0].element;
  if (x.type() == to) return x;
  if (to == Undefined || is_complex(to) || is_complex(x.type())) return {};
  if (x.type() == String) return from_strings(x, to);
  if (to == String) return to_strings(x);

  const bool saturate = e.get_int("saturate") != 0;
  if (to == Float8E8M0) return to_power_of_two(x, e.get_string("round_mode"), saturate);
  if (is_float(to) && bit_width(to) == 8 && saturate) return to_saturated(x, to, e.opset);
  if (is_float(x.type()) && is_integer(to)) return bit_width(to) < 8 ? to_packed_integers(x, to) : truncated(x, to);
  return converted(x, to);
}

std::vector<Tensor> evaluate_cast(const Evaluation& e) { return only(cast(e)); }

void infer_bit_cast(Inference& in) {
  const ElementType to = target_type(in);
  if (to != Undefined && in.element(0) != Undefined) {
    agree(in, bit_width(in.element(0)), bit_width(to), "the bits of the new type");
  }
  same_shape(in);
  in.set_element(0, to);
}

std::vector<Tensor> evaluate_bit_cast(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  const ElementType to = e.outputs[0].element;
  if (bit_width(to) == 0) return {};
  if (to == Bool && !all_elements(x, [&](double v) { return v == 0 || (v == 1 && !is_float(x.type())); })) return {};
  if (x.in_memory()) return {Tensor(to, x.dims(), x.load())};
  return {Tensor::streamed(to, x.dims(), x.granule(),
                           [x](std::uint64_t offset, std::span<std::byte> out) { x.read(offset, out); })};
}

Traits cast_traits(const Node& node) {
  const Value* like = node.input(1);
  const ElementType to =
      like != nullptr ? like->element() : element_type_from_number(get_int(node, "to")).value_or(Undefined);
  // A float with few digits has steps too, which a runtime may or may not keep.
  if (to == Bool || to == String || (is_float(to) && bit_width(to) < 16)) return steps_at({0});
  return is_integer(to) ? rounds() : 0;
}

constexpr Operator kCastOperators[] = {
    {Op::BitCast, infer_bit_cast, evaluate_bit_cast, kElementwise | rounds()},
    {Op::Cast, infer_cast, evaluate_cast, kElementwise, cast_traits},
    {Op::CastLike, infer_cast_like, evaluate_cast, 0, cast_traits},
};

}  // namespace

Family cast_family() { return kCastOperators; }

}  // namespace lathe::core::ops::numeric
