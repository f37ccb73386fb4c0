// Each change of an operator, since opset 7, that alters what an existing node means or how it is written.

#include <algorithm>
#include <cmath>

#include "ops/axes.h"
#include "ops/registry.h"
#include "ops/signature.h"
#include "target/upgrade.h"

namespace lathe::core::target {
namespace {

/// As given, or else the default at the old opset.
std::int64_t int_attribute(const Upgrade& u, std::string_view name) {
  if (u.attribute(name) != nullptr) return ops::get_int(u.node(), name);
  return static_cast<std::int64_t>(ops::default_of(u.node().op(), u.from, name).number);
}

std::string string_attribute(const Upgrade& u, std::string_view name) {
  return std::string(u.attribute(name) != nullptr ? ops::get_string(u.node(), name)
                                                  : ops::default_of(u.node().op(), u.from, name).text);
}

void float_to_input(const Upgrade& u, std::string_view name, std::size_t port) {
  if (u.attribute(name) == nullptr) return;
  u.node().set_input(port, u.scalar_like_input(ops::get_float(u.node(), name)));
  u.node().remove_attribute(name);
}

void axes_to_input(Upgrade& u) { u.list_to_input("axes", 1); }

/// A mask with one column was broadcast over the keys, and is now padded with minus infinity.
void attention_24(Upgrade& u) {
  const Value* mask = u.node().input(3);
  if (mask == nullptr || mask->rank().value_or(0) == 0 || mask->shape()->back() != 1) return;
  const Shape* keys = u.node().input(1)->shape();
  if (u.node().input(4) == nullptr && keys != nullptr && keys->size() > 2 && (*keys)[keys->size() - 2] == 1) return;
  refuse("its mask is no longer broadcast over the keys", "choose an opset below 24");
}

void batch_normalization_9(Upgrade& u) {
  if (int_attribute(u, "spatial") == 0) refuse("statistics for each position (spatial=0) were dropped");
  u.node().remove_attribute("spatial");
}

void batch_normalization_14(Upgrade& u) {
  Node& node = u.node();
  while (node.outputs().size() > 1) {
    if (node.outputs().back() != nullptr) refuse("its outputs for training changed", "export the model for inference");
    node.remove_output(node.outputs().size() - 1);
  }
}

void clip_11(Upgrade& u) {
  float_to_input(u, "min", 1);
  float_to_input(u, "max", 2);
}

void dft_20(Upgrade& u) {
  const std::int64_t axis = int_attribute(u, "axis");
  u.node().set_input(2, u.constant(Tensor::of({}, Ints{axis})));
  u.node().remove_attribute("axis");
}

void dropout_12(Upgrade& u) {
  Node& node = u.node();
  if (node.output(1) != nullptr && node.output(1)->is_used()) refuse("its mask was not defined outside training");
  if (node.outputs().size() > 1) node.remove_output(1);
  // Without an input that turns training on, the ratio has no effect.
  node.remove_attribute("ratio");
}

void grid_sample_20(Upgrade& u) {
  const std::string mode = string_attribute(u, "mode");
  u.node().set("mode", mode.starts_with("bi") ? mode.substr(2) : mode);
}

/// The scale and the bias had an element for each group, and now have one for each channel.
void group_normalization_21(Upgrade& u) {
  const Shape* shape = u.node().input(0)->shape();
  const auto channels = shape != nullptr && shape->size() >= 2 ? (*shape)[1].number() : std::nullopt;
  const std::int64_t groups = int_attribute(u, "num_groups");
  if (!channels || groups <= 0) refuse("its number of channels is not known", "fix the shapes of the inputs");
  const auto ints = [&](const Ints& values) { return u.constant(Tensor::vector(values)); };
  for (const std::size_t port : {1, 2}) {
    Value* column = u.add(Op::Reshape, {u.node().input(port), ints({-1, 1})});
    Value* repeated = u.add(Op::Expand, {column, ints({groups, *channels / groups})});
    u.node().set_input(port, u.add(Op::Reshape, {repeated, ints({-1})}));
  }
}

void pad_11(Upgrade& u) {
  u.list_to_input("pads", 1);
  if (u.attribute("value") != nullptr && ops::get_float(u.node(), "value") == 0) u.node().remove_attribute("value");
  float_to_input(u, "value", 2);
}

Value* resize(const Upgrade& u, Value* x, Value* scales, const std::string& mode, const std::string& rounding) {
  Attributes attributes = {{"coordinate_transformation_mode", std::string("asymmetric")}, {"mode", mode}};
  if (mode == "nearest") attributes.emplace_back("nearest_mode", rounding);
  return u.add(Op::Resize, {x, nullptr, scales}, attributes);
}

void upsample_9(Upgrade& u) {
  const auto* scales = u.attribute("scales") != nullptr ? u.node().get<std::vector<float>>("scales") : nullptr;
  if (scales == nullptr) refuse("it has no scales");
  u.node().set_input(1, u.constant(Tensor::of({std::ssize(*scales)}, *scales)));
  u.node().remove_attribute("scales");
}

/// Whether the scales give some axis more elements than it has.
bool surely_enlarges(const Value& x, const Value& scales) {
  const Tensor* known = scales.constant();
  const std::vector<double> factors = known != nullptr && known->is_real() ? known->to_reals() : std::vector<double>();
  for (std::size_t axis = 0; axis < factors.size(); ++axis) {
    const auto size = static_cast<float>(x.rank() == factors.size() ? (*x.shape())[axis].number().value_or(1) : 1);
    if (std::floor(size * static_cast<float>(factors[axis])) > size) return true;
  }
  return false;
}

/// Upsample and the first Resize take the nearest element below where they enlarge, and above where they shrink.
void resize_11(Upgrade& u) {
  Value* x = u.node().input(0);
  Value* scales = u.node().input(1);
  if (scales == nullptr) refuse("it has no scales");
  const std::string mode = string_attribute(u, "mode");
  if (mode != "nearest") return u.replace_with(resize(u, x, scales, "linear", {}));
  bool shrinks = u.node().is(Op::Resize);
  bool enlarges = true;
  if (const Tensor* known = scales->constant(); known != nullptr && known->is_real()) {
    const std::vector<double> factors = known->to_reals();
    shrinks = std::any_of(factors.begin(), factors.end(), [](double factor) { return factor < 1; });
    enlarges = std::any_of(factors.begin(), factors.end(), [](double factor) { return factor > 1; });
  }
  if (!shrinks || !enlarges) return u.replace_with(resize(u, x, scales, mode, shrinks ? "ceil" : "floor"));
  Value* one = u.constant(Tensor::of<float>({1}, {1}));
  Value* down = u.add(Op::Min, {scales, one});
  Value* up = u.add(Op::Max, {scales, one});
  if (surely_enlarges(*x, *scales))
    return u.replace_with(resize(u, resize(u, x, down, mode, "ceil"), up, mode, "floor"));
  // ONNX Runtime copies a tensor whose shape stays, though a scale such as 1.1 would resample it. So where any axis
  // shrinks, an axis is added in front, which the enlarging step doubles and the shrinking step halves.
  const Attribute to_float("to", static_cast<std::int64_t>(ElementType::Float32));
  Value* doubling =
      u.add(Op::Add, {one, u.add(Op::Cast, {u.add(Op::Less, {u.add(Op::ReduceMin, {scales}), one})}, {to_float})});
  const auto led_by = [&](Value* first, Value* rest) {
    return u.add(Op::Concat, {first, rest}, {{"axis", std::int64_t{0}}});
  };
  Value* front = u.constant(Tensor::vector({0}));
  Value* larger = resize(u, u.add(Op::Unsqueeze, {x, front}), led_by(doubling, up), mode, "floor");
  Value* result = resize(u, larger, led_by(u.add(Op::Reciprocal, {doubling}), down), mode, "ceil");
  u.replace_with(u.add(Op::Squeeze, {result, front}));
}

void resize_13(Upgrade& u) {
  if (string_attribute(u, "coordinate_transformation_mode") == "tf_half_pixel_for_nn") {
    refuse("the coordinate transformation tf_half_pixel_for_nn was dropped");
  }
  // An empty tensor stood for an omitted input.
  for (const std::size_t port : {1, 2}) {
    const Value* input = u.node().input(port);
    if (input != nullptr && input->shape() != nullptr && element_count(*input->shape()) == 0) {
      u.node().set_input(port, nullptr);
    }
  }
}

void roi_align_16(Upgrade& u) { u.node().set("coordinate_transformation_mode", std::string("output_half_pixel")); }

void scan_9(Upgrade& /*u*/) { refuse("it ran over a batch, with a length for each sequence, only in opset 8"); }

void scatter_11(Upgrade& u) { u.replace_with(u.add(Op::ScatterElements, u.node().inputs(), u.node().attributes())); }

void slice_10(Upgrade& u) {
  u.list_to_input("starts", 1);
  u.list_to_input("ends", 2);
  u.list_to_input("axes", 3);
}

/// The one axis that the axes from `first` on amount to, because the others have size 1.
std::optional<std::int64_t> only_axis(const Shape* shape, std::int64_t first) {
  if (first == -1) return first;
  const auto start = shape != nullptr ? ops::front_axis(first, shape->size()) : std::nullopt;
  if (!start) return std::nullopt;
  std::optional<std::int64_t> found;
  for (std::size_t axis = *start; axis < shape->size(); ++axis) {
    if ((*shape)[axis] == 1) continue;
    if (found) return std::nullopt;
    found = static_cast<std::int64_t>(axis);
  }
  return found.value_or(-1);
}

/// Whether, in a Reshape back from the matrix that Flatten makes at `first`, each 0 of the target copies a 0.
bool zeros_copy_zeros(const Shape* shape, std::int64_t first) {
  const auto cut = shape != nullptr ? ops::front_axis(first, shape->size()) : std::nullopt;
  for (std::size_t axis = 0; cut && axis < shape->size(); ++axis) {
    if (!at_most(1, (*shape)[axis]) && axis != (axis < *cut ? 0 : 1)) return false;
  }
  return cut.has_value();
}

/// It worked on all the axes from `axis` on as one.
void softmax_13(Upgrade& u) {
  Value* x = u.node().input(0);
  const std::int64_t first = int_attribute(u, "axis");
  if (const auto axis = only_axis(x->shape(), first)) return u.node().set("axis", *axis);
  Value* rows = u.add(Op::Flatten, {x}, {{"axis", first}});
  Value* result = u.add(u.node().op(), {rows}, {{"axis", std::int64_t{-1}}});
  Value* shape = u.add(Op::Shape, {x});
  if (u.to >= 14) return u.replace_with(u.add(Op::Reshape, {result, shape}, {{"allowzero", std::int64_t{1}}}));
  if (zeros_copy_zeros(x->shape(), first)) return u.replace_with(u.add(Op::Reshape, {result, shape}));
  // Without `allowzero` no target can say 0. So the tensor is padded to one without an empty axis, and cut back.
  Value* nonempty = u.add(Op::Max, {shape, u.constant(Tensor::vector({1}))});
  Value* flat = u.add(Op::Reshape, {result, u.constant(Tensor::vector({-1}))});
  Value* lacking = u.add(Op::Sub, {u.add(Op::ReduceProd, {nonempty}), u.add(Op::Shape, {flat})});
  Value* pads = u.add(Op::Concat, {u.constant(Tensor::vector({0})), lacking}, {{"axis", std::int64_t{0}}});
  Value* full = u.add(Op::Reshape, {u.add(Op::Pad, {flat, pads}), nonempty});
  u.replace_with(u.add(Op::Slice, {full, u.add(Op::Sub, {shape, shape}), shape}));
}

void split_18(Upgrade& u) {
  if (u.node().input(1) == nullptr) u.node().set("num_outputs", std::int64_t{std::ssize(u.node().outputs())});
}

void top_k_10(Upgrade& u) {
  u.node().set_input(1, u.constant(Tensor::vector({int_attribute(u, "k")})));
  u.node().remove_attribute("k");
}

constexpr UpgradeStep kSteps[] = {
    {Op::BatchNormalization, 9, batch_normalization_9},
    {Op::Scan, 9, scan_9},
    {Op::Upsample, 9, upsample_9},
    {Op::Slice, 10, slice_10},
    {Op::TopK, 10, top_k_10},
    {Op::Clip, 11, clip_11},
    {Op::Pad, 11, pad_11},
    {Op::Resize, 11, resize_11},
    {Op::Scatter, 11, scatter_11},
    {Op::Upsample, 11, resize_11},
    {Op::Dropout, 12, dropout_12},
    {Op::Hardmax, 13, softmax_13},
    {Op::LogSoftmax, 13, softmax_13},
    {Op::ReduceSum, 13, axes_to_input},
    {Op::Resize, 13, resize_13},
    {Op::Softmax, 13, softmax_13},
    {Op::Split, 13, [](Upgrade& u) { u.list_to_input("split", 1); }},
    {Op::Squeeze, 13, axes_to_input},
    {Op::Unsqueeze, 13, axes_to_input},
    {Op::BatchNormalization, 14, batch_normalization_14},
    {Op::RoiAlign, 16, roi_align_16},
    {Op::ReduceL1, 18, axes_to_input},
    {Op::ReduceL2, 18, axes_to_input},
    {Op::ReduceLogSum, 18, axes_to_input},
    {Op::ReduceLogSumExp, 18, axes_to_input},
    {Op::ReduceMax, 18, axes_to_input},
    {Op::ReduceMean, 18, axes_to_input},
    {Op::ReduceMin, 18, axes_to_input},
    {Op::ReduceProd, 18, axes_to_input},
    {Op::ReduceSumSquare, 18, axes_to_input},
    {Op::Split, 18, split_18},
    {Op::DFT, 20, dft_20},
    {Op::GridSample, 20, grid_sample_20},
    {Op::GroupNormalization, 21, group_normalization_21},
    {Op::Attention, 24, attention_24},
};

}  // namespace

std::span<const UpgradeStep> upgrade_steps() { return kSteps; }

}  // namespace lathe::core::target
