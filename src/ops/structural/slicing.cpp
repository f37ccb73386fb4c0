// Operators that cut, join and pad along axes.

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "ops/registry.h"
#include "ops/structural/rearrange.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

/// Exporters write this, or more, for "to the end".
constexpr std::int64_t kFar = std::numeric_limits<std::int32_t>::max();

/// A list that is an attribute in old opsets and an input in new ones, with its symbolic entries.
std::optional<Shape> symbolic_list(const Inference& in, std::string_view name, std::size_t port) {
  return in.has(port) && in.node.get<Ints>(name) == nullptr ? in.values(port) : to_shape(in.node.get_ints(name));
}

Ints axes_or_first(Ints axes, std::size_t count) { return axes.empty() ? all_axes(count) : std::move(axes); }

/// A Slice's bound counted from the front, though not yet within the axis; unknown if its sign is.
Dim position(const Dim& bound, const Dim& size) {
  if (const auto number = bound.number()) {
    const std::int64_t reach = size.number().value_or(kFar - 1);
    if (*number > reach) return size;
    if (*number < -reach) return -1;
  }
  if (at_most(0, bound)) return bound;
  return at_most(bound, -1) ? bound + size : Dim();
}

Dim first_index(const Dim& start, std::int64_t step, const Dim& size) {
  const Dim first = max(position(start, size), 0);
  return step > 0 ? first : min(first, size - 1);
}

Dim slice_length(const Dim& start, const Dim& end, std::int64_t step, const Dim& size) {
  const Dim first = first_index(start, step, size);
  const Dim last = position(end, size);
  if (step < 0) {
    // Going backward, ONNX Runtime takes the largest integer for "to the beginning", and the standard does not.
    if (end == Dim(kFar) || end == Dim(std::numeric_limits<std::int64_t>::max())) return {};
    return ceil_div(max(first - max(last, -1), 0), -Dim(step));
  }
  const bool is_tail = last == size && at_most(start, -1) && at_most(-kFar + 1, start);
  return ceil_div(is_tail ? min(-start, size) : max(min(last, size) - first, 0), step);
}

std::vector<Tensor> evaluate_slice(const Evaluation& e) {
  const auto dims = e.outputs[0].static_dims();
  if (!dims) return {};
  const Tensor& x = e.inputs[0];
  const Ints starts = e.ints("starts", 1);
  const Ints axes = axes_or_first(e.ints("axes", 3), starts.size());
  const Ints steps = e.ints("steps", 4);
  Ints strides = strides_of(x.dims());
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = from_front(axes[i], x.rank());
    const std::int64_t step = steps.empty() ? 1 : steps[i];
    if ((*dims)[axis] > 0) offset += *first_index(starts[i], step, x.dims()[axis]).number() * strides[axis];
    if ((*dims)[axis] > 1) strides[axis] *= step;
  }
  return only(strided(x, *dims, strides, offset));
}

void infer_slice(Inference& in) {
  const Shape* shape = shape_of_least_rank(in, 0, 1);
  if (shape == nullptr) return;
  const auto starts = symbolic_list(in, "starts", 1);
  const auto ends = symbolic_list(in, "ends", 2);
  const auto given_axes = in.ints("axes", 3);
  const auto steps = symbolic_list(in, "steps", 4);
  if (!given_axes || (given_axes->empty() && !starts)) return in.set_shape(0, Shape(shape->size()));
  const Ints axes = axes_or_first(*given_axes, starts ? starts->size() : 0);
  const std::size_t count = axes.size();
  if ((starts && starts->size() != count) || (ends && ends->size() != count) ||
      (steps && !steps->empty() && steps->size() != count)) {
    in.reject(fmt::format("starts, ends and steps must each have an entry for each of the axes {}", to_string(axes)));
  }
  Shape result = *shape;
  std::size_t i = 0;
  for (const std::size_t axis : distinct_axes(in, axes, shape->size())) {
    const auto step = !steps ? std::nullopt : steps->empty() ? std::optional<std::int64_t>(1) : (*steps)[i].number();
    if (step == 0) in.reject(fmt::format("the step along axis {} is 0", axis));
    result[axis] = starts && ends && step ? slice_length((*starts)[i], (*ends)[i], *step, result[axis]) : Dim();
    ++i;
  }
  in.set_shape(0, std::move(result));
  move_values(in, evaluate_slice, {0});
}

std::vector<Tensor> evaluate_concat(const Evaluation& e) {
  if (!e.outputs[0].static_dims()) return {};
  return only(concatenated(e.inputs, from_front(e.get_int("axis"), e.inputs[0].rank())));
}

bool is_empty(const Shape& shape) { return std::count(shape.begin(), shape.end(), Dim(0)) > 0; }

bool can_join(const Shape& a, const Shape& b, std::size_t axis) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (i != axis && a[i].is_number() && b[i].is_number() && a[i] != b[i]) return false;
  }
  return true;
}

void infer_concat(Inference& in) {
  const std::size_t count = in.node.inputs().size();
  std::size_t first = 0;
  while (first < count && in.shape(first) == nullptr) ++first;
  if (first == count) return;
  Shape result = *shape_of_least_rank(in, first, 1);
  const std::size_t axis = in.axis(in.get_int("axis"), result.size());
  Dim total = 0;
  for (std::size_t port = 0; port < count; ++port) {
    const Shape* shape = in.shape(port);
    if (shape != nullptr && !can_join(result, *shape, axis)) {
      if (is_empty(result) || is_empty(*shape)) return;  // ONNX Runtime passes over an empty input.
      in.reject(fmt::format("{} and {} must agree in all but axis {}", to_string(result), to_string(*shape), axis));
    }
    total = total + (shape != nullptr ? (*shape)[axis] : Dim());
    for (std::size_t i = 0; shape != nullptr && i < result.size(); ++i) {
      if (i != axis) result[i] = agree(in, result[i], (*shape)[i], "a dimension beside the axis");
    }
  }
  result[axis] = total;
  in.set_shape(0, std::move(result));
  if (axis > 0) return move_values(in, evaluate_concat);
  // Listing sizes is so common that it does without the kernel.
  if (in.outputs.empty() || !carries_values(in.outputs[0])) return;
  Shape listed;
  for (std::size_t port = 0; port < count; ++port) {
    const auto part = in.values(port);
    if (!part) return;
    listed.insert(listed.end(), part->begin(), part->end());
  }
  in.set_values(0, std::move(listed));
}

std::vector<Tensor> evaluate_split(const Evaluation& e) {
  const std::size_t axis = from_front(e.get_int("axis"), e.inputs[0].rank());
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const Type& output : e.outputs) {
    const auto dims = output.static_dims();
    if (!dims) return {};
    parts.push_back(narrowed(e.inputs[0], axis, start, (*dims)[axis]));
    if (!parts.back()) return {};
    start += (*dims)[axis];
  }
  return parts;
}

Shape split_sizes(const Inference& in, const Dim& size) {
  const std::size_t count = in.outputs.size();
  auto sizes = symbolic_list(in, "split", 1);
  if (!sizes) return Shape(count);
  if (sizes->empty()) {
    const std::int64_t parts = std::ssize(in.outputs);
    const bool may_be_uneven = in.node.attribute("num_outputs") != nullptr;
    if (in.node.get_int("num_outputs", parts) != parts) {
      in.reject(fmt::format("num_outputs is {}, but there are {}", in.node.get_int("num_outputs", 0), parts));
    }
    sizes = Shape(count, may_be_uneven ? ceil_div(size, parts) : floor_div(size, parts));
    if (may_be_uneven) sizes->back() = size - sizes->front() * (parts - 1);
  }
  Dim total = 0;
  for (const Dim& part : *sizes) total = total + part;
  const bool negative = std::any_of(sizes->begin(), sizes->end(), [](const Dim& part) { return at_most(part, -1); });
  const bool overflows = !total.is_known() && to_numbers(*sizes);
  if (sizes->size() != count || negative || overflows || never_equal(total, size)) {
    in.reject(fmt::format("a dimension of {} does not split into {} of sizes {}", to_string(size),
                          counted(count, "output"), to_string(*sizes)));
  }
  return *sizes;
}

void infer_split(Inference& in) {
  if (shape_of_least_rank(in, 0, 1) == nullptr || in.outputs.empty()) return;
  Shape shape = *in.shape(0);
  const std::size_t axis = in.axis(in.get_int("axis"), shape.size());
  const Shape sizes = split_sizes(in, shape[axis]);
  for (std::size_t port = 0; port < sizes.size(); ++port) {
    shape[axis] = sizes[port];
    in.set_shape(port, shape);
  }
  move_values(in, evaluate_split, {0});
}

/// `x` with `before` and `after` more indices along `axis`, or fewer where they are negative.
Tensor padded(Tensor x, std::size_t axis, std::int64_t before, std::int64_t after, std::string_view mode,
              const Tensor& fill) {
  const std::int64_t size = x.dims()[axis] + std::min<std::int64_t>(before, 0) + std::min<std::int64_t>(after, 0);
  if (size < 0) return {};
  x = narrowed(x, axis, std::max<std::int64_t>(-before, 0), size);
  if (!x || (before <= 0 && after <= 0)) return x;
  before = std::max<std::int64_t>(before, 0);
  after = std::max<std::int64_t>(after, 0);
  if (mode == "constant") {
    const auto margin = [&](std::int64_t width) {
      Ints dims = x.dims();
      dims[axis] = width;
      return broadcast_to(fill, dims);
    };
    return concatenated({margin(before), x, margin(after)}, axis);
  }
  Origin origin;
  if (mode == "edge") origin = [=](std::int64_t i) { return std::clamp<std::int64_t>(i - before, 0, size - 1); };
  if (mode == "wrap") origin = [=](std::int64_t i) { return ((i - before) % size + size) % size; };
  // Runtimes differ on a reflection that is wider than the data.
  if (mode == "reflect" && std::max(before, after) < size) {
    origin = [=](std::int64_t i) { return size - 1 - std::abs(size - 1 - std::abs(i - before)); };
  }
  return origin && size > 0 ? picked_along(x, axis, before + size + after, origin) : Tensor();
}

std::vector<Tensor> evaluate_pad(const Evaluation& e) {
  Tensor x = e.inputs[0];
  const auto dims = e.outputs[0].static_dims();
  if (!dims || !is_representable(x.type(), *dims)) return {};
  if (e.has(2) && (e.inputs[2].count() != 1 || e.inputs[2].type() != x.type())) return {};
  const Tensor fill = e.has(2)                             ? e.inputs[2].reshaped({})
                      : e.opset < 11 && is_float(x.type()) ? Tensor::scalar(x.type(), e.get_float("value"))
                                                           : zero_of(x.type());
  const Ints pads = e.ints("pads", 1);
  const Ints axes = e.has(3) ? e.inputs[3].to_ints() : all_axes(x.rank());
  for (std::size_t i = 0; x && i < axes.size(); ++i) {
    const std::size_t axis = from_front(axes[i], x.rank());
    if (std::min(pads[i], pads[i + axes.size()]) < -x.dims()[axis]) return {};
    x = padded(x, axis, pads[i], pads[i + axes.size()], e.get_string("mode"), fill);
  }
  return only(x);
}

void infer_pad(Inference& in) {
  const Shape* shape = in.shape(0);
  if (shape == nullptr) return;
  const auto axes = in.has(3) ? in.ints(3) : all_axes(shape->size());
  if (!axes) return in.set_shape(0, Shape(shape->size()));
  const Shape pads = symbolic_list(in, "pads", 1).value_or(Shape(2 * axes->size()));
  if (pads.size() != 2 * axes->size()) {
    in.reject(fmt::format("pads must have {} entries, but is {}", 2 * axes->size(), to_string(pads)));
  }
  Shape result = *shape;
  std::size_t i = 0;
  for (const std::size_t axis : distinct_axes(in, *axes, shape->size())) {
    result[axis] = result[axis] + pads[i] + pads[i + axes->size()];
    if (at_most(result[axis], -1))
      in.reject(fmt::format("pads {} remove more than all of {}", to_string(pads), to_string(*shape)));
    ++i;
  }
  in.set_shape(0, std::move(result));
  if (in.opset >= 11) move_values(in, evaluate_pad, {0, 2});
}

void infer_center_crop_pad(Inference& in) {
  if (in.shape(0) == nullptr) return;
  Shape result = *in.shape(0);
  const Ints axes = axes_or_first(in.node.get_ints("axes"), result.size());
  const Shape sizes = listed_sizes(in, 1).value_or(Shape(axes.size()));
  if (sizes.size() != axes.size()) {
    in.reject(fmt::format("shape {} must have an entry for each of the axes {}", to_string(sizes), to_string(axes)));
  }
  auto size = sizes.begin();
  for (const std::size_t axis : distinct_axes(in, axes, result.size())) result[axis] = *size++;
  in.set_shape(0, std::move(result));
}

std::vector<Tensor> evaluate_center_crop_pad(const Evaluation& e) {
  Tensor x = e.inputs[0];
  const auto dims = e.outputs[0].static_dims();
  if (!dims) return {};
  for (std::size_t axis = 0; x && axis < dims->size(); ++axis) {
    const std::int64_t growth = (*dims)[axis] - x.dims()[axis];
    x = padded(x, axis, growth / 2, growth - growth / 2, "constant", zero_of(x.type()));
  }
  return only(x);
}

Traits pad_traits(const Node& node) {
  return node.input(2) == nullptr && get_string(node, "mode") == "constant" ? kFills : 0;
}

constexpr Operator kSlicingOperators[] = {
    {Op::Slice, infer_slice, evaluate_slice, moves() | kSettingInputs},
    {Op::Concat, infer_concat, evaluate_concat, moves(kAllPorts)},
    {Op::Split, infer_split, evaluate_split, moves() | kSettingInputs},
    {Op::Pad, infer_pad, evaluate_pad, moves({0, 2}) | kSettingInputs, pad_traits},
    {Op::CenterCropPad, infer_center_crop_pad, evaluate_center_crop_pad, moves() | kFills},
};

}  // namespace

std::span<const Operator> slicing_operators() { return kSlicingOperators; }

}  // namespace lathe::core::ops::structural
