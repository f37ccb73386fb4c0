// Convolution and pooling: windows that slide over the axes after the batch and the channels.

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

/// An attribute with `size` entries of at least `least`, which is also what each is if there is none.
Ints list_attribute(const Inference& in, std::string_view name, std::size_t size, std::int64_t least) {
  Ints list = in.node.get_ints(name);
  if (list.empty()) list.assign(size, least);
  if (list.size() != size || std::any_of(list.begin(), list.end(), [&](std::int64_t x) { return x < least; })) {
    in.reject(fmt::format("expected {} of at least {} as {}, found {}", counted(size, "number"), least, name,
                          to_string(std::span<const std::int64_t>(list))));
  }
  return list;
}

class Window {
 public:
  Window(const Inference& in, Shape kernel)
      : in_(in),
        kernel_(std::move(kernel)),
        strides_(list_attribute(in, "strides", kernel_.size(), 1)),
        dilations_(list_attribute(in, "dilations", kernel_.size(), 1)) {
    const std::string_view mode = in.get_string("auto_pad");
    same_ = mode == "SAME_UPPER" || mode == "SAME_LOWER";
    if (!same_ && !mode.empty() && mode != "NOTSET" && mode != "VALID") {
      in.reject(fmt::format("expected NOTSET, VALID, SAME_UPPER or SAME_LOWER as auto_pad, found {}", quote(mode)));
    }
    pads_ = same_ || mode == "VALID" ? Ints(2 * kernel_.size()) : list_attribute(in, "pads", 2 * kernel_.size(), 0);
  }

  /// The places that a convolution takes along a spatial axis.
  Dim convolved(std::size_t axis, const Dim& size) const {
    if (same_) return ceil_div(size, strides_[axis]);
    const Dim room = size + padding(axis) - extent(axis);
    if (room.is_number() && at_most(room + strides_[axis], 0) && size != 0) {
      in_.reject(fmt::format("expected at least the kernel's extent of {} along axis {}, found {} with padding",
                             to_string(extent(axis)), axis + 2, to_string(size + padding(axis))));
    }
    return steps(axis, room, false);
  }

  Dim pooled(std::size_t axis, const Dim& size) const {
    // ONNX Runtime pads for the kernel as if it were not dilated.
    if (same_) return dilations_[axis] == 1 ? ceil_div(size, strides_[axis]) : Dim();
    const Dim room = size + padding(axis) - extent(axis);
    if (in_.get_int("ceil_mode") == 0) return steps(axis, room, false);
    // No window starts in the padding at the end.
    const Dim overhang = extent(axis) - pads_[axis + kernel_.size()] - strides_[axis];
    if (at_most(0, overhang)) return steps(axis, room, true);
    if (!at_most(0, overhang + strides_[axis])) return {};
    Dim places = ceil_div(size + pads_[axis], strides_[axis]);
    // ONNX says so only from opset 22, and its checker would refuse the size that runtimes give.
    return in_.opset < 22 && places.is_number() && places != steps(axis, room, true) ? Dim() : places;
  }

  /// The size that a transposed convolution gives, with `extra` added at the end.
  Dim spread(std::size_t axis, const Dim& size, std::int64_t extra) const {
    const Dim full = (size - 1) * strides_[axis] + extent(axis) + extra;
    if (!same_) return full - padding(axis);
    // Runtimes differ where it would take negative padding, or output padding, to reach that size.
    return extra == 0 && at_most(strides_[axis], extent(axis)) ? size * strides_[axis] : Dim();
  }

 private:
  Dim extent(std::size_t axis) const { return (kernel_[axis] - 1) * dilations_[axis] + 1; }
  Dim padding(std::size_t axis) const { return Dim(pads_[axis]) + pads_[axis + kernel_.size()]; }

  /// Runtimes round differently where the kernel does not fit even once.
  Dim steps(std::size_t axis, const Dim& room, bool round_up) const {
    if (room.is_number() && at_most(room, round_up ? -strides_[axis] : -1)) return {};
    return (round_up ? ceil_div(room, strides_[axis]) : floor_div(room, strides_[axis])) + 1;
  }

  const Inference& in_;
  Shape kernel_;
  Ints strides_;
  Ints dilations_;
  Ints pads_;
  bool same_ = false;
};

/// The shapes of a convolution's input and weights, and its kernel.
struct Operands {
  Shape x;
  Shape weights;
  Shape kernel;
  std::int64_t groups;
};

std::optional<Operands> convolution_operands(const Inference& in, std::size_t weights_port) {
  const Shape* known = shape_of_least_rank(in, in.shape(0) != nullptr ? 0 : weights_port, 3);
  if (known == nullptr) return std::nullopt;
  Operands operands{shape_of_rank(in, 0, known->size()),
                    shape_of_rank(in, weights_port, known->size()),
                    {},
                    positive_attribute(in, "group")};
  operands.kernel.assign(operands.weights.begin() + 2, operands.weights.end());
  if (!in.node.get_ints("kernel_shape").empty()) {
    const Ints stated = list_attribute(in, "kernel_shape", operands.kernel.size(), 1);
    for (std::size_t i = 0; i < stated.size(); ++i) {
      operands.kernel[i] = agree(in, operands.kernel[i], stated[i], "an entry of kernel_shape, as the weights have it");
    }
  }
  return operands;
}

void require_bias(const Inference& in, std::size_t port, const Dim& channels) {
  if (const Shape* bias = in.shape(port)) agree(in, channels, element_count(*bias), "the length of the bias");
}

template <std::size_t kWeights, std::size_t kBias>
void infer_conv(Inference& in) {
  infer_convolution(in, kWeights, kBias);
}

void infer_conv_transpose(Inference& in) {
  const auto operands = convolution_operands(in, 1);
  if (!operands) return;
  const auto& [x, weights, kernel, groups] = *operands;
  agree(in, weights[0], x[1], "the input's channels, as the weights have it");
  Shape result = {x[0], weights[1] * groups};
  require_bias(in, 2, result[1]);
  const Window window(in, kernel);
  const Ints extra = list_attribute(in, "output_padding", kernel.size(), 0);
  Ints stated = in.node.get_ints("output_shape");
  // ONNX Runtime also takes it with the batch and the channels in front.
  if (stated.size() == x.size()) {
    stated.erase(stated.begin(), stated.begin() + 2);
  } else if (!stated.empty()) {
    stated = list_attribute(in, "output_shape", kernel.size(), 0);
  }
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    result.push_back(stated.empty() ? window.spread(i, x[i + 2], extra[i]) : stated[i] >= 0 ? stated[i] : Dim());
  }
  in.set_shape(0, std::move(result));
}

void infer_causal_conv(Inference& in) {
  const Shape x = shape_of_rank(in, 0, 3);
  const Shape weights = shape_of_rank(in, 1, 3);
  const Dim channels = agree(in, x[1], weights[0], "the channels of the weights");
  const Shape state = {x[0], channels, (weights[2] - 1) * positive_attribute(in, "dilation")};
  require_bias(in, 2, channels);
  require_shape(in, 3, state);
  in.set_shape(0, Shape{x[0], channels, x[2]});
  in.set_shape(1, state);
}

Shape pool_kernel(const Inference& in) {
  const std::size_t rank = in.node.get_ints("kernel_shape").size();
  if (rank == 0) in.reject("expected a size for each spatial axis as kernel_shape, found none");
  return to_shape(list_attribute(in, "kernel_shape", rank, 1));
}

void infer_pool(Inference& in) {
  const Shape shape = pooled_shape(in, shape_of_rank(in, 0, pool_kernel(in).size() + 2));
  in.set_shape(0, shape);
  in.set_shape(1, shape);
}

void infer_max_unpool(Inference& in) {
  const Shape kernel = pool_kernel(in);
  Shape shape = shape_of_rank(in, 0, kernel.size() + 2);
  const Window window(in, kernel);
  for (std::size_t i = 0; i < kernel.size(); ++i) shape[i + 2] = window.spread(i, shape[i + 2], 0);
  if (in.has(2)) {
    const auto stated = in.values(2);
    shape = stated && stated->size() == shape.size() ? *stated : Shape(shape.size());
  }
  in.set_shape(0, std::move(shape));
}

void infer_global_pool(Inference& in) {
  const Shape* x = shape_of_least_rank(in, 0, 2);
  if (x == nullptr) return;
  Shape shape = *x;
  std::fill(shape.begin() + 2, shape.end(), 1);
  in.set_shape(0, std::move(shape));
}

constexpr std::size_t kNoBias = SIZE_MAX;

constexpr Operator kConvolutionOperators[] = {
    {Op::AveragePool, infer_pool, nullptr, kPools | kModerate},
    {Op::CausalConvWithState, infer_causal_conv, nullptr, kLayer},
    {Op::Conv, infer_conv<1, 2>, nullptr, kLayer | kSpatial},
    {Op::ConvInteger, infer_conv<1, kNoBias>, nullptr, kLayer},
    {Op::ConvTranspose, infer_conv_transpose, nullptr, kLayer | kSpatial},
    {Op::DeformConv, infer_conv<1, 3>, nullptr, kLayer},
    {Op::GlobalAveragePool, infer_global_pool, nullptr, kPools | kModerate},
    {Op::GlobalLpPool, infer_global_pool, nullptr, kPools | kModerate},
    {Op::GlobalMaxPool, infer_global_pool, nullptr, kPools | kModerate | picks()},
    {Op::LpPool, infer_pool, nullptr, kPools | kModerate},
    {Op::MaxPool, infer_pool, nullptr, kPools | kModerate | picks()},
    {Op::MaxUnpool, infer_max_unpool, nullptr, moves() | kFills},
    {Op::QLinearConv, infer_conv<3, 8>, nullptr, kLayer},
};

}  // namespace

void infer_convolution(Inference& in, std::size_t weights_port, std::size_t bias_port) {
  const auto operands = convolution_operands(in, weights_port);
  if (!operands) return;
  const auto& [x, weights, kernel, groups] = *operands;
  agree(in, weights[1] * groups, x[1], "the input's channels, as the weights and groups have it");
  agree(in, 0, floor_mod(weights[0], groups), "the remainder of the output channels over the groups");
  require_bias(in, bias_port, weights[0]);
  const Window window(in, kernel);
  Shape result = {x[0], weights[0]};
  for (std::size_t i = 0; i < kernel.size(); ++i) result.push_back(window.convolved(i, x[i + 2]));
  in.set_shape(0, std::move(result));
}

Shape pooled_shape(const Inference& in, Shape shape) {
  const Window window(in, pool_kernel(in));
  for (std::size_t i = 2; i < shape.size(); ++i) shape[i] = window.pooled(i - 2, shape[i]);
  return shape;
}

Family convolution_family() { return kConvolutionOperators; }

}  // namespace lathe::core::ops::numeric
