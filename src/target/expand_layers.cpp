// Normalisations, recurrent layers and quantisation, spelt out.

#include <cmath>

#include "ops/axes.h"
#include "target/expansion.h"

namespace lathe::core::target {
namespace {

/// The input, in the type that the statistics are computed in.
Value* stashed(Expander& e) {
  const ElementType stash = element_type_from_number(e.get_int("stash_type")).value_or(ElementType::Float32);
  return bit_width(Expander::type_of(e.in(0))) >= bit_width(stash) ? e.in(0) : e.cast(e.in(0), stash);
}

Ints normalized_axes(const Expander& e) {
  std::int64_t axis = e.get_int("axis");
  if (axis >= 0) axis = Expander::axis_in(e.in(0), axis) - Expander::rank_of(e.in(0));
  if (axis < -64) refuse("its input lacks the axis that it works on");
  Ints axes;
  for (; axis < 0; ++axis) axes.push_back(axis);
  return axes;
}

Value* root_mean_square(Expander& e, Value* x, const Ints& axes) {
  Value* mean = e.reduce(Op::ReduceMean, e.op(Op::Pow, x, 2), axes, /*keep_dims=*/true);
  return e.op(Op::Sqrt, {e.op(Op::Add, mean, ops::get_float(e.old, "epsilon"))});
}

/// In the spelling that runtimes fuse again, as is the next.
Values layer_normalization_by_formula(Expander& e) {
  const Ints axes = normalized_axes(e);
  Value* x = stashed(e);
  Value* mean = e.reduce(Op::ReduceMean, x, axes, /*keep_dims=*/true);
  Value* centred = e.op(Op::Sub, {x, mean});
  Value* deviation = root_mean_square(e, centred, axes);
  Value* y = e.op(Op::Mul, {e.cast(e.op(Op::Div, {centred, deviation}), e.in(0)->element()), e.in(1)});
  Values results = {e.in(2) != nullptr ? e.op(Op::Add, {y, e.in(2)}) : y, mean, e.op(Op::Reciprocal, {deviation})};
  for (const std::size_t port : {1, 2}) {
    if (e.gives(port)) results[port] = e.cast(results[port], Expander::type_of(e.old.output(port)));
  }
  return results;
}

Values rms_normalization_by_formula(Expander& e) {
  Value* x = stashed(e);
  Value* normal = e.op(Op::Div, {x, root_mean_square(e, x, normalized_axes(e))});
  return {e.op(Op::Mul, {e.cast(normal, Expander::type_of(e.in(1))), e.in(1)})};
}

/// Before opset 21 the scale and the bias have an element for each group, and from then on one for each channel.
Values groups_as_instances(Expander& e) {
  const std::int64_t groups = e.get_int("num_groups");
  if (groups <= 0 || groups > Expander::fixed_size(e.in(0), 1)) refuse("it has more groups than channels, or none");
  Value* x = stashed(e);
  const bool by_group = e.opset() < 21;
  const auto for_groups = [&](std::size_t port, double neutral) {
    if (by_group) return e.cast(e.in(port), x->element());
    return e.constant(
        Tensor::from_reals(x->element(), {groups}, std::vector<double>(static_cast<std::size_t>(groups), neutral)));
  };
  Value* normal = e.op(Op::InstanceNormalization, {e.reshape(x, {0, groups, -1}), for_groups(1, 1), for_groups(2, 0)},
                       {{"epsilon", ops::get_float(e.old, "epsilon")}});
  Value* y = e.cast(e.op(Op::Reshape, {normal, e.op(Op::Shape, {x})}), e.in(0)->element());
  if (by_group) return {y};
  Ints column(static_cast<std::size_t>(Expander::rank_of(x) - 1), 1);
  column[0] = -1;
  return {e.op(Op::Add, {e.op(Op::Mul, {y, e.reshape(e.in(1), column)}), e.reshape(e.in(2), column)})};
}

Values instances_by_formula(Expander& e) {
  Ints spatial, column = {-1};
  for (std::int64_t axis = 2; axis < Expander::rank_of(e.in(0)); ++axis) spatial.push_back(axis);
  if (spatial.empty()) return {};
  column.resize(spatial.size() + 1, 1);
  Value* x = bit_width(Expander::type_of(e.in(0))) < 32 ? e.cast(e.in(0), ElementType::Float32) : e.in(0);
  Value* centred = e.op(Op::Sub, {x, e.reduce(Op::ReduceMean, x, spatial, /*keep_dims=*/true)});
  Value* y = e.cast(e.op(Op::Div, {centred, root_mean_square(e, centred, spatial)}), e.in(0)->element());
  return {e.op(Op::Add, {e.op(Op::Mul, {y, e.reshape(e.in(1), column)}), e.reshape(e.in(2), column)})};
}

Values mean_variance_by_formula(Expander& e) {
  const Ints axes = e.old.get_ints("axes", {0, 2, 3});
  Value* centred = e.op(Op::Sub, {e.in(0), e.reduce(Op::ReduceMean, e.in(0), axes, /*keep_dims=*/true)});
  Value* variance = e.reduce(Op::ReduceMean, e.op(Op::Mul, {centred, centred}), axes, /*keep_dims=*/true);
  return {e.op(Op::Div, {centred, e.op(Op::Add, e.op(Op::Sqrt, {variance}), ops::get_float(e.old, "epsilon"))})};
}

Values recurrence_with_time_first(Expander& e) {
  if (e.get_int("layout") == 0) return {};
  const Ints swap = {1, 0, 2};
  Values inputs = e.old.inputs();
  for (const std::size_t port : {0, 5, 6}) {
    if (e.in(port) != nullptr) inputs[port] = e.transpose(inputs[port], swap);
  }
  Values results = e.again(inputs, {"layout"});
  for (std::size_t port = 0; port < results.size(); ++port) {
    if (e.gives(port)) results[port] = e.transpose(results[port], port == 0 ? Ints{2, 0, 1, 3} : swap);
  }
  return results;
}

bool has_one_scale(const Expander& e) { return e.in(1)->shape() != nullptr && element_count(*e.in(1)->shape()) == 1; }

/// The scale or the zero point in `type`, such that it broadcasts against the data.
Value* along_data(Expander& e, std::size_t port, ElementType type) {
  Value* numbers = e.cast(e.in(port), type);
  if (has_one_scale(e)) return e.reshape(numbers, {});
  const std::int64_t axis = Expander::axis_in(e.in(0), e.get_int("axis"));
  if (const std::int64_t block = e.get_int("block_size"); block > 0) {
    Value* blocks = e.op(Op::Div, e.positions(e.in(0), axis), static_cast<double>(block));
    return e.op(Op::Gather, {numbers, blocks}, {{"axis", axis}});
  }
  Ints column(static_cast<std::size_t>(Expander::rank_of(e.in(0)) - axis), 1);
  column[0] = -1;
  return e.reshape(numbers, column);
}

Values dequantize_by_formula(Expander& e) {
  constexpr ElementType kReal = ElementType::Float32;
  Value* x = e.cast(e.in(0), kReal);
  if (e.in(2) != nullptr) x = e.op(Op::Sub, {x, along_data(e, 2, kReal)});
  return {e.cast(e.op(Op::Mul, {x, along_data(e, 1, kReal)}), Expander::type_of(e.old.output()))};
}

Values quantize_by_formula(Expander& e) {
  constexpr ElementType kReal = ElementType::Float32;
  const ElementType type = Expander::type_of(e.old.output());
  if (!is_integer(type) || bit_width(type) < 8) return {};
  Value* steps = e.op(Op::Round, {e.op(Op::Div, {e.cast(e.in(0), kReal), along_data(e, 1, kReal)})});
  if (e.in(2) != nullptr) steps = e.op(Op::Add, {steps, along_data(e, 2, kReal)});
  const double count = std::exp2(bit_width(type));
  const double lowest = is_unsigned(type) ? 0 : -count / 2;
  return {e.cast(e.clip(steps, lowest, lowest + count - 1), type)};
}

Values by_formula(Expander& e) {
  return e.old.is(Op::QuantizeLinear) ? quantize_by_formula(e) : dequantize_by_formula(e);
}

Values blocks_by_formula(Expander& e) { return e.get_int("block_size") != 0 ? by_formula(e) : Values(); }
Values channels_by_formula(Expander& e) { return has_one_scale(e) ? Values() : by_formula(e); }

Values narrow_scale_by_formula(Expander& e) {
  const Value* real = e.old.is(Op::QuantizeLinear) ? e.in(0) : e.old.output();
  const bool is_plain = e.in(1)->element() == ElementType::Float32 && bit_width(real->element()) == 32;
  return is_plain ? Values() : by_formula(e);
}

Values mixed_scale_by_formula(Expander& e) {
  const Value* real = e.old.is(Op::QuantizeLinear) ? e.in(0) : e.old.output();
  return e.in(1)->element() == real->element() ? Values() : by_formula(e);
}

/// Before `output_dtype`, the zero point told the type.
Values quantize_with_zero_point(Expander& e) {
  if (e.get_int("output_dtype") == 0) return {};
  Value* zero = e.in(2);
  if (zero == nullptr) {
    zero = e.op(Op::Expand, {e.scalar(Expander::type_of(e.old.output()), 0), e.op(Op::Shape, {e.in(1)})});
  }
  return e.again({e.in(0), e.in(1), zero}, {"output_dtype"});
}

constexpr Expansion kLayers[] = {
    {Op::DequantizeLinear, 23, mixed_scale_by_formula},
    {Op::DequantizeLinear, 21, blocks_by_formula},
    {Op::DequantizeLinear, 19, narrow_scale_by_formula},
    {Op::DequantizeLinear, 13, channels_by_formula},
    {Op::DequantizeLinear, 0, dequantize_by_formula},
    {Op::GRU, 14, recurrence_with_time_first},
    {Op::GroupNormalization, 21, groups_as_instances},
    {Op::InstanceNormalization, 0, instances_by_formula},
    {Op::LSTM, 14, recurrence_with_time_first},
    {Op::LayerNormalization, 17, layer_normalization_by_formula},
    {Op::MeanVarianceNormalization, 29, mean_variance_by_formula},
    {Op::QuantizeLinear, 23, mixed_scale_by_formula},
    {Op::QuantizeLinear, 21, blocks_by_formula},
    {Op::QuantizeLinear, 21, quantize_with_zero_point},
    {Op::QuantizeLinear, 19, narrow_scale_by_formula},
    {Op::QuantizeLinear, 13, channels_by_formula},
    {Op::QuantizeLinear, 0, quantize_by_formula},
    {Op::RMSNormalization, 23, rms_normalization_by_formula},
    {Op::RNN, 14, recurrence_with_time_first},
};

}  // namespace

std::span<const Expansion> layer_expansions() { return kLayers; }

}  // namespace lathe::core::target
