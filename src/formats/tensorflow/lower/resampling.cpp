// Resizing images. What ONNX's Resize cannot do is a product with a matrix of weights along each axis.

#include <algorithm>
#include <limits>
#include <numbers>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/images.h"
#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {
namespace {

using enum ElementType;

template <Interpolation kInterpolation>
Value* resized(const Site& s) {
  return resize(s.b, s.b.cast(with_rank(s.in(0), 4), s.result_type()), s.in(1),
                {kInterpolation, s.flag("align_corners"), s.flag("half_pixel_centers")});
}

/// One spatial axis, in floats.
struct Axis {
  std::int64_t index;  // 0 for the height.
  Value* old_size;
  Value* new_size;
  Value* sources;  // 0, 1, ... as a row.
  Value* targets;  // The same as a column.
};

Value* entry_for(const Site& s, const Axis& axis, Value* pair) {
  return s.b.slice(pair, {axis.index}, {axis.index + 1}, {0});
}

/// `weights` gives the matrix [new size, old size].
Value* blend_pixels(const Site& s, Value* (*weights)(const Site&, const Axis&)) {
  const auto weights_for = [&](std::int64_t index) {
    Value* from = sizes_of(s.b, s.in(0), {index + 1});
    Value* to = s.b.slice(index_vector(s.b, s.in(1)), {index}, {index + 1}, {0});
    return weights(s, {index, s.b.cast(from, Float32), s.b.cast(to, Float32), s.b.cast(count_up_to(s.b, from), Float32),
                       s.b.unsqueeze(s.b.cast(count_up_to(s.b, to), Float32), {1})});
  };
  Value* x = to_channels_first(s.b, s.b.cast(with_rank(s.in(0), 4), Float32), 4);
  x = s.op(Op::MatMul, {weights_for(0), x});
  return to_channels_last(s.b, s.op(Op::MatMul, {x, s.b.transpose(weights_for(1), {1, 0})}), 4);
}

/// The share of each new pixel that each old one covers.
Value* area_weights(const Site& s, const Axis& axis) {
  if (s.flag("align_corners")) refuse("it has aligned corners");
  Value* width = s.op(Op::Div, {axis.old_size, axis.new_size});
  Value* start = s.op(Op::Max, {s.op(Op::Mul, {axis.targets, width}), axis.sources});
  Value* end = s.op(Op::Min, {s.op(Op::Mul, {s.op(Op::Add, axis.targets, 1), width}), s.op(Op::Add, axis.sources, 1)});
  return s.op(Op::Div, {s.op(Op::Relu, {s.op(Op::Sub, {end, start})}), width});
}

/// By Horner's scheme, from the highest coefficient down.
Value* cubic_of(const Site& s, Value* x, std::initializer_list<double> coefficients) {
  Value* sum = nullptr;
  for (const double next : coefficients)
    sum = sum == nullptr ? scalar_like(s.b, x, next) : s.op(Op::Add, s.op(Op::Mul, {sum, x}), next);
  return sum;
}

/// The kernel at a distance that is not negative.
Value* kernel_at(const Site& s, Value* distance) {
  const std::string_view kind = s.text("kernel_type");
  Value* zero = s.b.scalar(Float32, 0);
  Value* one = s.b.scalar(Float32, 1);
  const auto within = [&](double radius, Value* near, Value* far) {
    return select(s.b, s.op(Op::Less, distance, radius), near, far);
  };
  if (kind == "triangle") return s.op(Op::Relu, {s.op(Op::Sub, {one, distance})});
  if (kind == "keyscubic")
    return within(1, cubic_of(s, distance, {1.5, -2.5, 0, 1}),
                  within(2, cubic_of(s, distance, {-0.5, 2.5, -4, 2}), zero));
  if (kind != "lanczos1" && kind != "lanczos3" && kind != "lanczos5")
    refuse("its kernel is not linear, cubic or Lanczos");
  const double radius = kind.back() - '0';
  const auto sinc = [&](double frequency) {
    Value* angle = s.op(Op::Mul, distance, frequency);
    return s.op(Op::Div, {s.op(Op::Sin, {angle}), angle});
  };
  return within(1e-3, one,
                within(radius, s.op(Op::Mul, {sinc(std::numbers::pi), sinc(std::numbers::pi / radius)}), zero));
}

/// The weights of a new pixel add up to 1, unless its centre lies outside the image.
Value* kernel_weights(const Site& s, const Axis& axis) {
  Value* step = s.op(Op::Reciprocal, {entry_for(s, axis, s.in(2))});
  Value* centres = s.op(Op::Sub, {s.op(Op::Mul, {s.op(Op::Add, axis.targets, 0.5), step}),
                                  s.op(Op::Mul, {entry_for(s, axis, s.in(3)), step})});
  Value* distances = s.op(Op::Abs, {s.op(Op::Sub, {s.op(Op::Add, axis.sources, 0.5), centres})});
  Value* weights = kernel_at(s, s.flag("antialias") ? s.op(Op::Div, {distances, s.op(Op::Max, step, 1)}) : distances);
  Value* sums = s.b.reduce(Op::ReduceSum, weights, {1}, true);
  Value* is_inside = s.op(Op::Equal, {s.op(Op::Min, {s.op(Op::Relu, {centres}), axis.old_size}), centres});
  Value* has_weight = s.op(Op::Greater, s.op(Op::Abs, {sums}), 1000 * std::numeric_limits<float>::min());
  return select(s.b, s.op(Op::And, {is_inside, has_weight}), s.op(Op::Div, {weights, sums}), s.b.scalar(Float32, 0));
}

constexpr Lowering kResamplingLowerings[] = {
    {"ResizeBilinear", resized<Interpolation::Bilinear>},
    {"ResizeBicubic", resized<Interpolation::Bicubic>, "TensorFlow rounds its weights to 1/1024, and ONNX does not"},
    {"ResizeNearestNeighbor", resized<Interpolation::Nearest>},
    {"ResizeArea", [](const Site& s) { return blend_pixels(s, area_weights); }, "Finite pixels; no `align_corners`"},
    {"ScaleAndTranslate", [](const Site& s) { return blend_pixels(s, kernel_weights); },
     "Finite pixels; the triangle, Keys and Lanczos kernels"},
};

}  // namespace

Lowerings resampling_lowerings() { return kResamplingLowerings; }

}  // namespace lathe::core::tensorflow
