// Resampling, and the operators of detection models.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/limits.h"
#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

/// floor(size * scale). Runtimes multiply in float32 and ONNX's checker in float64; where that matters it is unknown.
Dim scaled(const Dim& size, double scale) {
  if (scale == 1) return size;
  if (const auto number = size.number()) {
    const double product = std::floor(static_cast<double>(*number) * scale);
    const bool agreed = product == std::floor(static_cast<float>(*number) * static_cast<float>(scale));
    return agreed && product < 0x1p62 ? static_cast<std::int64_t>(product) : Dim();
  }
  // Sixteenths multiply without rounding, at any size that an image has.
  const double sixteenths = scale * 16;
  if (sixteenths != std::floor(sixteenths) || scale > 4096) return {};
  const auto numerator = static_cast<std::int64_t>(sixteenths);
  const std::int64_t common = std::gcd(numerator, std::int64_t{16});
  return floor_div(size * (numerator / common), 16 / common);
}

std::vector<std::size_t> resized_axes(const Inference& in, std::size_t rank) {
  const Ints axes = in.node.get_ints("axes");
  return distinct_axes(in, axes.empty() ? all_axes(rank) : axes, rank);
}

/// The sizes that keep the proportions of `from`, and fit within `wanted` or cover it.
Shape in_proportion(const Shape& from, const Shape& wanted, bool within) {
  const auto old_sizes = to_numbers(from);
  const auto new_sizes = to_numbers(wanted);
  Shape result(from.size());
  if (!old_sizes || !new_sizes || std::count(old_sizes->begin(), old_sizes->end(), 0) > 0) return result;
  float scale = within ? HUGE_VALF : 0;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const float ratio = static_cast<float>((*new_sizes)[i]) / static_cast<float>((*old_sizes)[i]);
    scale = within ? std::min(scale, ratio) : std::max(scale, ratio);
  }
  for (std::size_t i = 0; i < from.size(); ++i) {
    const float size = std::round(scale * static_cast<float>((*old_sizes)[i]));
    if (size >= 0 && size < 0x1p62F) result[i] = static_cast<std::int64_t>(size);
  }
  return result;
}

Shape resize_to_sizes(const Inference& in, const Shape& from) {
  const auto sizes = listed_sizes(in, 3);
  if (!sizes) return Shape(from.size());
  agree(in, std::ssize(from), std::ssize(*sizes), "the number of sizes");
  const std::string_view policy = in.get_string("keep_aspect_ratio_policy");
  return policy == "stretch" ? *sizes : in_proportion(from, *sizes, policy == "not_larger");
}

Shape resize_by_scales(const Inference& in, const Shape& from, std::size_t port) {
  std::vector<double> scales;
  if (const auto* listed = in.node.get<std::vector<float>>("scales")) {
    scales.assign(listed->begin(), listed->end());
  } else if (const Tensor* given = in.constant(port); given != nullptr && given->is_real()) {
    agree(in, std::ssize(from), given->count(), "the number of scales");
    scales = given->to_reals();
  }
  Shape result(from.size());
  // ONNX scales the region of interest, and ONNX Runtime the whole input.
  if (scales.empty() || in.get_string("coordinate_transformation_mode") == "tf_crop_and_resize") return result;
  agree(in, std::ssize(from), std::ssize(scales), "the number of scales");
  for (std::size_t i = 0; i < from.size(); ++i) {
    if (!(scales[i] > 0)) in.reject(fmt::format("expected positive scales, found {}", scales[i]));
    result[i] = scaled(from[i], scales[i]);
  }
  return result;
}

void infer_resize(Inference& in) {
  const std::size_t scales_port = in.node.is(Op::Upsample) || in.opset < 11 ? 1 : 2;
  const auto length = [&](std::size_t port) {
    return !in.has(port) ? 0 : in.shape(port) != nullptr ? element_count(*in.shape(port)) : Dim();
  };
  const bool by_sizes = length(3) != 0 && (length(3).is_number() || length(scales_port) == 0);
  std::optional<Shape> shape = in.type(0).shape;
  if (!shape) {
    const std::int64_t rank = length(by_sizes ? 3 : scales_port).number().value_or(0);
    if (rank == 0 || rank > std::int64_t{kMaxRank} || in.node.attribute("axes") != nullptr) return;
    shape.emplace(static_cast<std::size_t>(rank));
  }
  const std::vector<std::size_t> axes = resized_axes(in, shape->size());
  Shape from;
  for (const std::size_t axis : axes) from.push_back((*shape)[axis]);
  Shape to(from.size());
  if (by_sizes) {
    to = resize_to_sizes(in, from);
  } else if (length(3) == 0 || never_equal(length(scales_port), 0)) {
    to = resize_by_scales(in, from, scales_port);
  }
  for (std::size_t i = 0; i < axes.size(); ++i) (*shape)[axes[i]] = to[i];
  in.set_shape(0, std::move(shape));
}

void infer_grid_sample(Inference& in) {
  const Shape* known = shape_of_least_rank(in, in.shape(0) != nullptr ? 0 : 1, 3);
  if (known == nullptr) return;
  const Shape x = shape_of_rank(in, 0, known->size());
  const Shape grid = shape_of_rank(in, 1, known->size());
  agree(in, std::ssize(x) - 2, grid.back(), "the last dimension of the grid");
  Shape result = {agree(in, x[0], grid[0], "the batch of the grid"), x[1]};
  result.insert(result.end(), grid.begin() + 1, grid.end() - 1);
  in.set_shape(0, std::move(result));
}

void infer_affine_grid(Inference& in) {
  const Shape theta = shape_of_rank(in, 0, 3);
  const Dim length = agree(in, theta[1] + 2, shape_of_rank(in, 1, 1)[0], "the length of the size");
  if (!length.is_number()) return;
  if (length != 4 && length != 5)
    in.reject(fmt::format("expected a size of length 4 or 5, found {}", to_string(length)));
  Shape result = in.values(1).value_or(Shape(length == 4 ? 4 : 5));
  result.erase(result.begin() + 1);
  result.push_back(length - 2);
  if (!result[0].is_known()) result[0] = theta[0];
  in.set_shape(0, std::move(result));
}

void infer_roi_align(Inference& in) {
  const Shape regions = shape_of_rank(in, 1, 2);
  agree(in, 4, regions[1], "the coordinates of a region");
  in.set_shape(0, Shape{agree(in, regions[0], shape_of_rank(in, 2, 1)[0], "the number of batch indices"),
                        shape_of_rank(in, 0, 4)[1], positive_attribute(in, "output_height"),
                        positive_attribute(in, "output_width")});
}

void infer_max_roi_pool(Inference& in) {
  const Ints pooled = in.node.get_ints("pooled_shape");
  agree(in, 2, std::ssize(pooled), "the length of pooled_shape");
  if (pooled[0] < 1 || pooled[1] < 1) {
    in.reject(fmt::format("expected a positive pooled_shape, found [{},{}]", pooled[0], pooled[1]));
  }
  in.set_shape(0, Shape{shape_of_rank(in, 1, 2)[0], shape_of_rank(in, 0, 4)[1], pooled[0], pooled[1]});
}

void infer_non_max_suppression(Inference& in) {
  const Shape boxes = shape_of_rank(in, 0, 3);
  agree(in, 4, boxes[2], "the coordinates of a box");
  require_shape(in, 1, {boxes[0], Dim(), boxes[1]});
  in.set_shape(0, Shape{Dim(), 3});
}

constexpr Operator kImageOperators[] = {
    {Op::AffineGrid, infer_affine_grid, nullptr, kModerate | kNeedsDigits},
    {Op::GridSample, infer_grid_sample, nullptr, kModerate | kNeedsDigits | steps_at({1})},
    {Op::MaxRoiPool, infer_max_roi_pool, nullptr, kModerate | rounds({1})},
    {Op::NonMaxSuppression, infer_non_max_suppression, nullptr, steps_at(kAllPorts)},
    {Op::Resize, infer_resize, nullptr, kModerate | kSettingInputs | rounds({1, 2})},
    {Op::RoiAlign, infer_roi_align, nullptr, kModerate | kNeedsDigits | steps_at({1})},
    {Op::Upsample, infer_resize, nullptr, kModerate | kNeedsDigits | rounds({1})},
};

}  // namespace

Family image_family() { return kImageOperators; }

}  // namespace lathe::core::ops::numeric
