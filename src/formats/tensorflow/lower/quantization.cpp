// Operators that simulate quantisation in floats, or undo it.

#include <algorithm>
#include <cmath>
#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/lower/site.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

/// Whether `value` comes from a sum of products, which no two runtimes round alike.
bool is_inexact(const Value* value) {
  constexpr int kMostSteps = 4;
  for (int step = 0; step < kMostSteps; ++step) {
    const Node* node = producer_of(value, {"Add", "AddV2", "BiasAdd", "Relu", "Relu6"});
    if (node != nullptr) value = node->input(0);
  }
  return producer_of(value, {"Conv2D", "DepthwiseConv2dNative", "MatMul"}) != nullptr;
}

/// Whether `value` goes straight to the model's outputs, in some shape.
bool is_final(const Value* value) {
  while (const Node* view = value->sole_user()) {
    if (!is_one_of(*view, {"Reshape", "Squeeze", "ExpandDims", "Transpose"})) return false;
    value = view->output();
  }
  return value->uses().size() == 1 && &value->graph() == &value->graph().model().graph();
}

/// QuantizeLinear rounds a tie to even, and runtimes compute in integers between a DequantizeLinear and the next. So
/// the pair serves only as the last layer, and on steps that no sum hits halfway but by chance. Null anywhere else.
Value* quantize_last_layer(const Site& s, Value* low, Value* high) {
  if (s.integer("num_bits") != 8 || s.flag("narrow_range") || low->rank() != 0U || high->rank() != 0U) return nullptr;
  if (!is_inexact(s.node.input(0)) || !is_final(s.node.output())) return nullptr;
  const Steps steps = steps_between(s.b, low, high, 8, false);
  int exponent = 0;
  const double digits = std::ldexp(std::frexp(steps.scale->constant_splat().value_or(0), &exponent), 12);
  if (!(digits > std::floor(digits) && digits > 0)) return nullptr;
  Value* zero_point = s.b.cast(steps.zero_point, ElementType::UInt8);
  Value* stored = s.b.op(Op::QuantizeLinear, {s.in(0), steps.scale, zero_point});
  return s.b.op(Op::DequantizeLinear, {stored, steps.scale, zero_point});
}

Value* fake_quantize_between(const Site& s, Value* low, Value* high) {
  if (s.integer("num_bits") < 2 || s.integer("num_bits") > 16) refuse("num_bits is not between 2 and 16");
  if (Value* paired = quantize_last_layer(s, low, high)) return paired;
  return fake_quantize(s.b, s.in(0), low, high, static_cast<int>(s.integer("num_bits")), s.flag("narrow_range"));
}

Value* fake_quantize_by_attributes(const Site& s) {
  return fake_quantize_between(s, scalar_like(s.b, s.in(0), s.number("min")),
                               scalar_like(s.b, s.in(0), s.number("max")));
}

/// The limits of the data, in a shape that broadcasts against it.
Values range_of(const Site& s) {
  const std::int64_t axis = s.integer("axis");
  const std::int64_t rank = rank_of(s.in(0));
  Ints others = axes_from(0, rank);
  if (axis != -1) others.erase(others.begin() + front_axis(axis, rank));
  if (!s.flag("range_given")) {
    return {extreme_or_nan(s.b, Reduction::Min, s.in(0), s.b.ints(others), true),
            extreme_or_nan(s.b, Reduction::Max, s.in(0), s.b.ints(others), true)};
  }
  return axis == -1 ? Values{s.in(1), s.in(2)} : Values{s.b.unsqueeze(s.in(1), others), s.b.unsqueeze(s.in(2), others)};
}

/// Zero is a step, and the side of the range that needs the larger steps decides their size.
Value* quantize_and_dequantize(const Site& s) {
  const std::int64_t bits = s.node.input(3) != nullptr ? int_of(s.in(3), "num_bits") : s.integer("num_bits");
  if (bits < 2 || bits > 32) refuse("num_bits is not between 2 and 32");
  const bool is_signed = s.flag("signed_input");
  const double highest = std::ldexp(1, static_cast<int>(bits) - (is_signed ? 1 : 0)) - 1;
  const double lowest = !is_signed ? 0 : s.flag("narrow_range") ? -highest : -highest - 1;
  const Values range = range_of(s);
  const auto scale_for = [&](double level, Value* limit) {
    return select(s.b, s.op(Op::Greater, s.op(Op::Mul, limit, level), 0),
                  s.op(Op::Div, {scalar_like(s.b, limit, level), limit}),
                  scalar_like(s.b, limit, std::numeric_limits<float>::max()));
  };
  Value* scale = s.op(Op::Min, {scale_for(lowest, range[0]), scale_for(highest, range[1])});
  Value* levels = s.op(Op::Mul, {s.in(0), scale});
  if (s.flag("range_given"))
    levels = s.op(Op::Clip, {levels, scalar_like(s.b, levels, lowest), scalar_like(s.b, levels, highest)});
  levels =
      s.text("round_mode") == "HALF_UP" ? s.op(Op::Floor, {s.op(Op::Add, levels, 0.5)}) : s.op(Op::Round, {levels});
  return s.op(Op::Div, {levels, scale});
}

Value* dequantize(const Site& s) {
  const ElementType type = s.in(0)->element();
  if (bit_width(type) > 16 || s.integer("axis") != -1) refuse("it has 32 bits, or a range for each channel");
  const auto low = static_cast<float>(real_of(s.in(1), "the range"));
  const auto high = static_cast<float>(real_of(s.in(2), "the range"));
  const float steps = std::ldexp(1.0F, bit_width(type)) - 1;
  const float lowest = is_unsigned(type) ? 0 : -(steps + 1) / 2;
  Value* levels = s.b.cast(s.in(0), ElementType::Float32);
  if (s.text("mode") == "SCALED") {
    const float upwards = high / (lowest + steps);
    return s.op(Op::Mul, levels,
                lowest == 0 ? upwards : std::max(upwards, low / (lowest + (s.flag("narrow_range") ? 1.0F : 0.0F))));
  }
  const float scale = (high - low) / steps;
  const float first = s.text("mode") == "MIN_FIRST" && scale != 0 ? std::round(low / scale) * scale : low;
  return s.op(Op::Add, s.op(Op::Mul, levels, scale), first - lowest * scale);
}

constexpr Lowering kQuantizationLowerings[] = {
    {"FakeQuantWithMinMaxArgs", fake_quantize_by_attributes},
    {"FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
     [](const Site& s) { return fake_quantize_between(s, s.in(1), s.in(2)); }},
    {"QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", quantize_and_dequantize},
    {"Dequantize", dequantize, "8 or 16 bits, and one constant range"},
};

}  // namespace

Lowerings quantization_lowerings() { return kQuantizationLowerings; }

}  // namespace lathe::core::tensorflow
