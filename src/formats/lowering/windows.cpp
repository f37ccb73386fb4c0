// The part of images.h that slides a kernel: convolutions and pools.

#include <algorithm>
#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/images.h"
#include "ops/ops.h"

namespace lathe::core::lowering {
namespace {

/// Keeps products of strides, dilations and kernel sizes far from overflow.
constexpr std::int64_t kMaxStep = std::numeric_limits<std::int32_t>::max();

/// A window, checked, with the size of its kernel.
struct Geometry {
  Geometry(const Window& window, Ints kernel_sizes)
      : count(std::ssize(window.strides)),
        strides(window.strides),
        dilations(window.dilations.empty() ? Ints(count, 1) : window.dilations),
        kernel(std::move(kernel_sizes)),
        pads(window.padding == Padding::Explicit ? window.pads : Ints(2 * count, 0)),
        same(window.padding == Padding::Same) {
    if (std::ssize(dilations) != count || std::ssize(kernel) != count || std::ssize(pads) != 2 * count || count == 0) {
      refuse("the strides, dilations, padding and kernel differ in rank");
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const auto [least, most] = std::minmax({strides[i], dilations[i], kernel[i]});
      if (least < 1 || most > kMaxStep) refuse("a stride, a dilation or a kernel size is out of range");
      spans.push_back((kernel[i] - 1) * dilations[i] + 1);
    }
  }

  bool dilated() const { return spans != kernel; }

  /// The padding of an axis of the given size, in front and in all.
  std::pair<Dim, Dim> padding(std::int64_t i, const Dim& size) const {
    if (!same) return {pads[i], Dim(pads[i]) + pads[count + i]};
    const Dim total = strides[i] == 1 || spans[i] == 1
                          ? Dim(spans[i] - 1)
                          : max((ceil_div(size, strides[i]) - 1) * strides[i] + spans[i] - size, 0);
    return {floor_div(total, 2), total};
  }

  /// The same for all axes, computed at run time from their sizes.
  std::pair<Value*, Value*> padding(Builder& b, Value* sizes) const {
    if (!same) {
      Value* begins = b.ints({pads.begin(), pads.begin() + count});
      return {begins, b.op(Op::Add, {begins, b.ints({pads.begin() + count, pads.end()})})};
    }
    // The last window starts (size - 1) mod stride before the last element.
    Value* one = b.ints({1});
    Value* within = b.op(Op::Mod, {b.op(Op::Sub, {sizes, one}), b.ints(strides)});
    Value* total = b.op(Op::Max, {b.op(Op::Sub, {b.op(Op::Sub, {b.ints(spans), one}), within}), b.ints({0})});
    return {b.op(Op::Div, {total, b.ints({2})}), total};
  }

  Attributes attributes() const {
    Attributes result{{"kernel_shape", kernel}, {"strides", strides}};
    if (dilated()) result.emplace_back("dilations", dilations);
    return result;
  }

  std::int64_t count;
  Ints strides, dilations, kernel, pads;
  Ints spans;  // Of the dilated kernel.
  bool same;
};

Dim spatial_size(const Value* x, std::int64_t i) { return x->shape() != nullptr ? (*x->shape())[2 + i] : Dim(); }

Ints kernel_of(const Value* weights) {
  Ints kernel;
  for (const std::int64_t axis : axes_from(2, rank_of(weights))) {
    const std::optional<std::int64_t> size = static_size(weights, axis);
    if (!size) refuse("the size of the kernel is not known");
    kernel.push_back(*size);
  }
  return kernel;
}

Value* enter(Builder& b, Value* x, const Window& window) {
  const std::int64_t rank = std::ssize(window.strides) + 2;
  if (x->rank() && rank_of(x) != rank) refuse("the input's rank does not suit the kernel");
  return window.channels_first ? x : to_channels_first(b, x, rank);
}

Value* leave(Builder& b, Value* x, const Window& window) {
  return window.channels_first ? x : to_channels_last(b, x, std::ssize(window.strides) + 2);
}

/// Adds the attribute that says how `x` is padded, if there is one that ONNX Runtime gets right.
bool describe_padding(const Geometry& geometry, const Value* x, Attributes& attributes) {
  Shape pads(2 * geometry.count);
  bool covers = true;
  for (std::int64_t i = 0; i < geometry.count; ++i) {
    const auto [begin, total] = geometry.padding(i, spatial_size(x, i));
    pads[i] = begin;
    pads[geometry.count + i] = total - begin;
    covers &= geometry.spans[i] >= geometry.strides[i];
  }
  if (std::optional<Ints> numbers = to_numbers(pads)) {
    if (*numbers != Ints(pads.size(), 0)) attributes.emplace_back("pads", *std::move(numbers));
    return true;
  }
  // Its `auto_pad` takes no dilation, and goes negative where the kernel is smaller than the stride.
  if (geometry.dilated() || !covers) return false;
  attributes.emplace_back("auto_pad", std::string("SAME_UPPER"));
  return true;
}

Value* pad_spatial(Builder& b, Value* x, Value* begins, Value* ends, Value* fill = nullptr) {
  Value* none = b.ints({0, 0});
  return apply(b, Op::Pad, {x, b.concat({none, begins, none, ends}, 0), fill});
}

Value* pad_at_run_time(Builder& b, const Geometry& geometry, Value* x, Value* fill = nullptr) {
  const auto [begins, totals] = geometry.padding(b, sizes_of(b, x, axes_from(2, geometry.count + 2)));
  return pad_spatial(b, x, begins, b.op(Op::Sub, {totals, begins}), fill);
}

/// Adds the attributes that cut a transposed convolution of `x` to `sizes`, where those are numbers.
bool describe_cropping(const Geometry& geometry, const Value* x, const Shape& sizes, Attributes& attributes) {
  Ints pads(2 * geometry.count);
  Ints extra(geometry.count);
  for (std::int64_t i = 0; i < geometry.count; ++i) {
    const Dim begin = geometry.padding(i, sizes[i]).first;
    const Dim end = (spatial_size(x, i) - 1) * geometry.strides[i] + geometry.spans[i] - sizes[i] - begin;
    if (!begin.is_number() || !end.is_number() || *end.number() <= -geometry.strides[i]) return false;
    pads[i] = *begin.number();
    pads[geometry.count + i] = std::max<std::int64_t>(*end.number(), 0);
    extra[i] = std::max<std::int64_t>(-*end.number(), 0);
  }
  if (pads != Ints(pads.size(), 0)) attributes.emplace_back("pads", pads);
  if (extra != Ints(extra.size(), 0)) attributes.emplace_back("output_padding", extra);
  return true;
}

}  // namespace

Value* to_channels_first(Builder& b, Value* x, std::int64_t rank) {
  Ints perm = axes_from(0, rank);
  std::rotate(perm.begin() + 1, perm.end() - 1, perm.end());
  return b.transpose(x, perm);
}

Value* to_channels_last(Builder& b, Value* x, std::int64_t rank) {
  Ints perm = axes_from(0, rank);
  std::rotate(perm.begin() + 1, perm.begin() + 2, perm.end());
  return b.transpose(x, perm);
}

Value* convolution(Builder& b, Value* x, Value* weights, Value* bias, const Window& window, std::int64_t groups) {
  const Geometry geometry(window, kernel_of(weights));
  x = enter(b, x, window);
  const std::optional<std::int64_t> channels = static_size(x, 1);
  const std::optional<std::int64_t> per_group = static_size(weights, 1);
  if (channels && per_group) {
    if (*per_group == 0 || *channels % *per_group != 0 || (groups != 0 && groups != *channels / *per_group)) {
      refuse("the input's channels do not suit the weights");
    }
    groups = *channels / *per_group;
  }
  Attributes attributes = geometry.attributes();
  if (groups > 1) attributes.emplace_back("group", groups);
  if (!describe_padding(geometry, x, attributes)) x = pad_at_run_time(b, geometry, x);
  return leave(b, apply(b, Op::Conv, {x, weights, bias}, std::move(attributes)), window);
}

Value* weights_for_any_groups(Builder& b, Value* weights, Value* channels) {
  Value* outputs = sizes_of(b, weights, {0});
  Value* per_group = sizes_of(b, weights, {1});
  Value* groups = b.op(Op::Div, {channels, per_group});
  Value* inputs = count_up_to(b, channels);
  Value* group_of_output = b.op(Op::Div, {b.op(Op::Mul, {count_up_to(b, outputs), groups}), outputs});
  Value* is_joined = b.op(Op::Equal, {b.unsqueeze(group_of_output, {1}), b.op(Op::Div, {inputs, per_group})});
  return select(b, b.unsqueeze(is_joined, axes_from(2, rank_of(weights))),
                gather(b, weights, b.op(Op::Mod, {inputs, per_group}), 1), scalar_like(b, weights, 0));
}

Value* depthwise_convolution(Builder& b, Value* x, Value* weights, Value* bias, const Window& window) {
  const std::optional<Ints> dims = weights->type.static_dims();
  if (!dims || dims->size() < 3) refuse("the shape of the weights is not known");
  const std::int64_t count = std::ssize(*dims) - 2;
  Ints perm = axes_from(0, count + 2);
  std::rotate(perm.begin(), perm.begin() + count, perm.end());
  Ints target{-1, 1};
  target.insert(target.end(), dims->begin(), dims->begin() + count);
  return convolution(b, x, b.reshape(b.transpose(weights, perm), target), bias, window, (*dims)[count]);
}

Value* transposed_convolution(Builder& b, Value* x, Value* weights, Value* bias, Value* result_shape,
                              const Window& window, std::int64_t groups) {
  const Geometry geometry(window, kernel_of(weights));
  x = enter(b, x, window);
  result_shape = index_vector(b, result_shape);
  const Shape shape = ops::values_of(*result_shape).value_or(Shape(geometry.count + 2));
  if (std::ssize(shape) != geometry.count + 2) refuse("the shape of the result does not suit the kernel");
  const std::int64_t first = window.channels_first ? 2 : 1;

  Attributes attributes = geometry.attributes();
  if (groups > 1) attributes.emplace_back("group", groups);
  if (describe_cropping(geometry, x, {shape.begin() + first, shape.begin() + first + geometry.count}, attributes)) {
    return leave(b, apply(b, Op::ConvTranspose, {x, weights, bias}, std::move(attributes)), window);
  }
  // A negative pad crops.
  Value* whole = apply(b, Op::ConvTranspose, {x, weights}, std::move(attributes));
  Value* sizes = b.slice(result_shape, {first}, {first + geometry.count}, {0});
  Value* begins = geometry.padding(b, sizes).first;
  Value* ends = b.op(Op::Sub, {b.op(Op::Add, {begins, sizes}), sizes_of(b, whole, axes_from(2, geometry.count + 2))});
  Value* result = pad_spatial(b, whole, b.op(Op::Neg, {begins}), ends);
  if (bias != nullptr) result = apply(b, Op::Add, {result, b.unsqueeze(bias, axes_from(1, geometry.count + 1))});
  return leave(b, result, window);
}

Value* pool(Builder& b, Op op, Value* x, const Ints& kernel, const Window& window) {
  const Geometry geometry(window, kernel);
  if (geometry.dilated() && op == Op::AveragePool) require_opset(b, 19, "a dilated average pool");
  const ElementType type = x->element();
  x = b.cast(enter(b, x, window), computing_type(b, op, type));
  Attributes attributes = geometry.attributes();
  Value* result = nullptr;
  if (describe_padding(geometry, x, attributes)) {
    result = b.op(op, {x}, attributes);
  } else if (op == Op::MaxPool) {
    const double lowest = is_float(x->element())      ? -std::numeric_limits<double>::infinity()
                          : is_unsigned(x->element()) ? 0
                                                      : std::numeric_limits<std::int8_t>::min();
    result = b.op(op, {pad_at_run_time(b, geometry, x, scalar_like(b, x, lowest))}, attributes);
  } else {
    // The share of each window that is no padding.
    Value* share = b.op(op, {pad_at_run_time(b, geometry, fill_like(b, x, 1))}, attributes);
    result = b.op(Op::Div, {b.op(op, {pad_at_run_time(b, geometry, x)}, attributes), share});
  }
  return leave(b, b.cast(result, type), window);
}

Values max_pool_with_indices(Builder& b, Value* x, const Ints& kernel, const Window& window) {
  const Geometry geometry(window, kernel);
  const ElementType type = x->element();
  x = b.cast(enter(b, x, window), computing_type(b, Op::MaxPool, type));
  Attributes attributes = geometry.attributes();
  if (!describe_padding(geometry, x, attributes)) refuse("its padding depends on a size that is not known");
  const Node* node = b.node(Op::MaxPool, {x}, std::move(attributes), 2);
  return {leave(b, b.cast(node->output(0), type), window), leave(b, node->output(1), window)};
}

Value* local_response_normalization(Builder& b, Value* x, std::int64_t radius, float bias, float alpha, float beta) {
  if (radius < 0 || radius > kMaxStep) refuse("the radius is out of range");
  if (!(alpha > 0 && beta > 0)) refuse("ONNX Runtime takes only a positive alpha and beta");
  const std::int64_t size = 2 * radius + 1;
  Attributes attributes{{"alpha", alpha * static_cast<float>(size)}, {"beta", beta}, {"bias", bias}, {"size", size}};
  return to_channels_last(b, apply(b, Op::LRN, {to_channels_first(b, x, 4)}, std::move(attributes)), 4);
}

}  // namespace lathe::core::lowering
