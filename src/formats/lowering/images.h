#pragma once

// Operators with spatial axes. Their data has its channels last, unless an argument says otherwise; the Transposes
// that go around ONNX's operators are for the simplifier to cancel.

#include "formats/lowering/operands.h"

namespace lathe::core::lowering {

/// NHWC to NCHW and back, with any number of spatial axes.
Value* to_channels_first(Builder& b, Value* x, std::int64_t rank);
Value* to_channels_last(Builder& b, Value* x, std::int64_t rank);

enum class Padding : std::uint8_t { Valid, Same, Explicit };

/// How a kernel moves. Lists have an entry for each spatial axis, and `strides` says how many those are.
struct Window {
  Ints strides;
  Ints dilations;  // Empty for none.
  Padding padding = Padding::Valid;
  Ints pads;  // With explicit padding: all the begins, then all the ends.
  bool channels_first = false;
};

/// `weights` are [out, in / groups, spatial...], and `bias` may be null. With 0 `groups`, they follow from the
/// channels; an input with an unknown number of them then has one group.
Value* convolution(Builder& b, Value* x, Value* weights, Value* bias, const Window& window, std::int64_t groups = 0);
/// Such weights for one group of `channels`, with zeros between the groups. It serves where only a run tells those.
Value* weights_for_any_groups(Builder& b, Value* weights, Value* channels);
/// `weights` are [spatial..., in, multiplier].
Value* depthwise_convolution(Builder& b, Value* x, Value* weights, Value* bias, const Window& window);
/// The gradient of a convolution whose input has the shape `result_shape`, which is in the layout of `x`.
/// `weights` are [channels of x, channels of the result / groups, spatial...].
Value* transposed_convolution(Builder& b, Value* x, Value* weights, Value* bias, Value* result_shape,
                              const Window& window, std::int64_t groups = 1);

/// `op` is MaxPool or AveragePool. Padding never counts.
Value* pool(Builder& b, Op op, Value* x, const Ints& kernel, const Window& window);
/// The maxima, and where they lie in `x` as ONNX counts: flat, with the channels first.
Values max_pool_with_indices(Builder& b, Value* x, const Ints& kernel, const Window& window);

/// x / (bias + alpha * (sum of squares over the channels within `radius`)) ^ beta.
Value* local_response_normalization(Builder& b, Value* x, std::int64_t radius, float bias, float alpha, float beta);

enum class Interpolation : std::uint8_t { Nearest, Bilinear, Bicubic };

struct Sampling {
  Interpolation interpolation = Interpolation::Bilinear;
  bool align_corners = false;
  bool half_pixel_centers = false;
};

/// `size` is the new height and width. The result has the type of `x`.
Value* resize(Builder& b, Value* x, Value* size, const Sampling& sampling);

Value* space_to_depth(Builder& b, Value* x, std::int64_t block, bool channels_first = false);
Value* depth_to_space(Builder& b, Value* x, std::int64_t block, bool channels_first = false);
/// `paddings` and `crops` have the shape [entries of `block`, 2].
Value* space_to_batch(Builder& b, Value* x, const Ints& block, Value* paddings);
Value* batch_to_space(Builder& b, Value* x, const Ints& block, Value* crops);

/// The int32 indices of the `boxes` [n, 4] that are kept, best first. `score_threshold` may be null.
Value* non_max_suppression(Builder& b, Value* boxes, Value* scores, Value* max_count, Value* iou_threshold,
                           Value* score_threshold);
/// Overlap lowers a box's score by a Gaussian with that `sigma`, and removes the box from `iou_limit` on, unless that
/// is null. Gives the int32 indices of the boxes that are kept, and their lowered scores.
Values soft_suppression(Builder& b, Value* boxes, Value* scores, Value* max_count, Value* iou_limit,
                        Value* score_threshold, Value* sigma);
/// `x` with zeros after it, up to `length` along its first axis.
Value* pad_to_length(Builder& b, Value* x, Value* length);
/// The size of the first axis, as an int32 scalar.
Value* length_of(Builder& b, Value* x);

}  // namespace lathe::core::lowering
