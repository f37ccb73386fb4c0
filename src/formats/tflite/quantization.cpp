#include "formats/tflite/quantization.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ir/number_format.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;
using enum ElementType;

/// The numbers that an integer type holds.
Bounds range_of(ElementType type) {
  const double count = std::ldexp(1, bit_width(type));
  return is_unsigned(type) ? Bounds{0, count - 1} : Bounds{-count / 2, count / 2 - 1};
}

void check_zero_points(const Quantization& quantization, ElementType type) {
  const Bounds range = range_of(type);
  for (const std::int64_t zero_point : quantization.zero_points) {
    if (static_cast<double>(zero_point) < range.low || static_cast<double>(zero_point) > range.high) {
      refuse(fmt::format("the zero point {} is no {}", zero_point, to_string(type)));
    }
  }
}

/// A scalar for one parameter; otherwise a vector, with `trailing` axes of size 1 after it.
Ints parameter_dims(const Quantization& quantization, std::int64_t trailing = 0) {
  if (quantization.scales.size() == 1) return {};
  Ints dims(1 + trailing, 1);
  dims[0] = std::ssize(quantization.scales);
  return dims;
}

/// `op` is QuantizeLinear or DequantizeLinear.
Value* linear(Builder& b, Op op, Value* x, const Quantization& quantization, ElementType type) {
  if (bit_width(type) != 8 && type != Int32) require_opset(b, 21, fmt::format("{} quantisation", to_string(type)));
  const Ints dims = parameter_dims(quantization);
  Attributes attributes;
  if (!dims.empty()) attributes.emplace_back("axis", quantization.axis);
  Value* zero_point = type == Int32 ? nullptr : b.constant(Tensor::from_ints(type, dims, quantization.zero_points));
  return b.node(op, {x, b.constant(Tensor::of(dims, quantization.scales)), zero_point}, std::move(attributes))
      ->output();
}

Tensor real_tensor(const Tensor& stored, const Quantization& quantization) {
  return Tensor::deferred(Float32, stored.dims(), [stored, quantization] {
    const std::size_t channels = quantization.scales.size();
    std::size_t run = 1;
    for (std::size_t axis = channels == 1 ? 0 : quantization.axis + 1; axis < stored.rank(); ++axis) {
      run *= stored.dims()[axis];
    }
    const ElementType type = stored.type();
    const int width = bit_width(type);
    const Buffer bits = stored.load();
    const Buffer result(stored.count() * sizeof(float));
    const std::span<float> reals = result.as<float>();
    for (std::size_t i = 0, channel = 0; i < reals.size(); channel = (channel + 1) % channels) {
      const auto zero_point = static_cast<double>(quantization.zero_points[channel]);
      for (const std::size_t end = i + run; i < end; ++i) {
        const double steps = decode_real(type, load_bits(bits.data(), i, width)) - zero_point;
        reals[i] = static_cast<float>(steps * quantization.scales[channel]);
      }
    }
    return Tensor(Float32, stored.dims(), result);
  });
}

}  // namespace

const Quantization* quantization_of(const Value& source, bool wide) {
  const std::optional<Quantization>& quantization = source.details().quantization;
  const bool counts = quantization && is_integer(source.element()) && (wide || bit_width(source.element()) <= 16);
  if (!counts) return nullptr;
  if (quantization->scales.empty() || quantization->scales.size() != quantization->zero_points.size()) {
    refuse("a tensor does not have a zero point for each scale");
  }
  return &*quantization;
}

Value* dequantize(Builder& b, Value* stored, const Quantization& quantization, bool as_float) {
  const ElementType type = stored->element();
  check_zero_points(quantization, type);
  const bool per_axis = quantization.scales.size() > 1;
  if (per_axis &&
      (quantization.axis < 0 || static_size(stored, quantization.axis) != std::ssize(quantization.scales))) {
    refuse("a tensor does not have a scale for each channel");
  }
  const bool symmetric = quantization.zero_points == Ints(quantization.zero_points.size(), 0);
  if (!as_float && (bit_width(type) <= 16 || (type == Int32 && symmetric))) {
    return linear(b, Op::DequantizeLinear, stored, quantization, type);
  }
  if (const Tensor* constant = stored->constant()) return b.constant(real_tensor(*constant, quantization));
  const Ints dims = parameter_dims(quantization, per_axis ? rank_of(stored) - 1 - quantization.axis : 0);
  Value* steps = b.cast(stored, Float32);
  if (!symmetric)
    steps = b.op(Op::Sub, {steps, b.constant(Tensor::from_ints(Float32, dims, quantization.zero_points))});
  return b.op(Op::Mul, {steps, b.constant(Tensor::of(dims, quantization.scales))});
}

Value* dequantize_blocks(Builder& b, Value* stored, Value* scales, std::int64_t axis) {
  require_opset(b, 21, "quantisation by blocks");
  const std::int64_t size = *static_size(stored, axis) / *static_size(scales, axis);
  return b.node(Op::DequantizeLinear, {stored, b.cast(scales, Float32)}, {{"axis", axis}, {"block_size", size}})
      ->output();
}

Tensor real_blocks(const Tensor& stored, const Tensor& scales) {
  const std::vector<double> factors = scales.to_reals();
  const Tensor blocks = stored.reshaped({scales.count(), stored.count() / scales.count()});
  return real_tensor(blocks, {{factors.begin(), factors.end()}, Ints(factors.size(), 0)}).reshaped(stored.dims());
}

Value* quantize(Builder& b, Value* real, const Quantization& quantization, ElementType type, const Bounds& bounds,
                bool as_float) {
  check_zero_points(quantization, type);
  if (quantization.scales.size() > 1) {
    real = clamp(b, real, bounds);
    return as_float ? real : linear(b, Op::QuantizeLinear, real, quantization, type);
  }
  const double scale = quantization.scales[0];
  const auto zero_point = static_cast<double>(quantization.zero_points[0]);
  const Bounds range = range_of(type);
  if (as_float) {
    return clamp(b, real,
                 {std::max(bounds.low, scale * (range.low - zero_point)),
                  std::min(bounds.high, scale * (range.high - zero_point))});
  }
  // Saturation is the activation, as a rule. What is left of one comes last, so that it does not hinder a fusion.
  Bounds steps;
  const double low = zero_point + std::round(bounds.low / scale);
  const double high = zero_point + std::round(bounds.high / scale);
  if (low > range.low) steps.low = low;
  if (high < range.high) steps.high = high;
  return clamp(b, linear(b, Op::QuantizeLinear, real, quantization, type), steps);
}

Value* clamp(Builder& b, Value* x, const Bounds& bounds) {
  if (std::isinf(bounds.low) && std::isinf(bounds.high)) return x;
  if (bounds.low == 0 && std::isinf(bounds.high) && is_float(x->element())) return apply(b, Op::Relu, {x});
  const auto limit = [&](double bound) {
    return std::isinf(bound) ? nullptr : scalar_like(b, x, is_unsigned(x->element()) ? std::max(bound, 0.0) : bound);
  };
  return apply(b, Op::Clip, {x, limit(bounds.low), limit(bounds.high)});
}

}  // namespace lathe::core::tflite
