#include "formats/lowering/images.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checked.h"
#include "formats/lowering/arrays.h"
#include "ops/ops.h"
#include "ops/signature.h"
#include "target/target.h"

namespace lathe::core::lowering {
namespace {

using enum ElementType;

/// The longest axis whose nearest neighbours are compared one by one.
constexpr std::int64_t kMaxComparedSize = 1 << 16;
/// In float32, `i * (1 / f)` rounds down to the right whole number for every factor up to this one.
constexpr std::int64_t kMaxExactFactor = 40;

/// Whether Resize picks the neighbours that TensorFlow does. One divides by a ratio where the other multiplies by its
/// inverse, so they may fall on different sides of a tie.
bool picks_same_neighbours(const Dim& from, const Dim& to, const Sampling& sampling) {
  if (sampling.align_corners && sampling.half_pixel_centers) return false;
  if (!from.is_number() || !to.is_number()) {
    const std::optional<std::int64_t> factor = exact_div(to, from).number();
    return !sampling.align_corners && factor && *factor <= kMaxExactFactor;
  }
  if (*from.number() < 1 || *to.number() > kMaxComparedSize) return false;
  const auto in = static_cast<float>(*from.number());
  const auto out = static_cast<float>(*to.number());
  for (std::int64_t index = 0; index < *to.number(); ++index) {
    const auto i = static_cast<float>(index);
    float theirs = std::floor(i * (in / out));
    float ours = std::floor(i / (out / in));
    if (sampling.half_pixel_centers) {
      theirs = std::floor((i + 0.5F) * (in / out));
      ours = std::round((i + 0.5F) / (out / in) - 0.5F);
    } else if (sampling.align_corners && out > 1) {
      theirs = std::round(i * ((in - 1) / (out - 1)));
      ours = std::round(i * (in - 1) / (out - 1));
    }
    if (std::clamp(theirs, 0.0F, in - 1) != std::clamp(ours, 0.0F, in - 1)) return false;
  }
  return true;
}

/// Nearest neighbours along one axis, by TensorFlow's own arithmetic.
Value* gather_neighbours(Builder& b, Value* x, std::int64_t axis, Value* size, const Sampling& sampling) {
  Value* one = b.scalar(Float32, 1);
  Value* half = b.scalar(Float32, 0.5);
  Value* in = b.cast(sizes_of(b, x, {axis}), Float32);
  Value* out = b.cast(size, Float32);
  Value* last = b.op(Op::Sub, {in, one});
  Value* ratio = b.op(Op::Div, {in, out});
  if (sampling.align_corners) {
    ratio = b.op(Op::Where, {b.op(Op::Greater, {out, one}), b.op(Op::Div, {last, b.op(Op::Sub, {out, one})}), ratio});
  }
  Value* places = b.op(
      Op::Mul,
      {b.op(Op::Range, {sampling.half_pixel_centers ? half : b.scalar(Float32, 0), as_scalar(b, out), one}), ratio});
  if (sampling.align_corners) places = b.op(Op::Add, {places, half});
  return b.op(Op::Gather, {x, b.cast(b.op(Op::Min, {places, last}), Int64)}, {{"axis", axis}});
}

/// `to / from`, where a float holds it exactly.
std::optional<float> exact_ratio(const Dim& from, const Dim& to) {
  constexpr std::int64_t kFractions = 64;
  if (from == 0) return std::nullopt;
  const std::optional<std::int64_t> parts = exact_div(to * kFractions, from).number();
  if (!parts || *parts < 1 || *parts > kMaxComparedSize) return std::nullopt;
  return static_cast<float>(*parts) / kFractions;
}

Attributes resize_attributes(const Sampling& sampling) {
  const char* coordinates =
      sampling.align_corners ? "align_corners" : (sampling.half_pixel_centers ? "half_pixel" : "asymmetric");
  Attributes attributes{{"coordinate_transformation_mode", std::string(coordinates)}};
  if (sampling.interpolation == Interpolation::Nearest) {
    const bool rounds = sampling.align_corners || sampling.half_pixel_centers;
    attributes.emplace_back("nearest_mode", std::string(rounds ? "round_prefer_ceil" : "floor"));
    return attributes;
  }
  if (sampling.align_corners && sampling.half_pixel_centers) refuse("it has aligned corners and half-pixel centres");
  const bool cubic = sampling.interpolation == Interpolation::Bicubic;
  attributes.emplace_back("mode", std::string(cubic ? "cubic" : "linear"));
  if (cubic && sampling.half_pixel_centers) {
    attributes.emplace_back("cubic_coeff_a", -0.5F);
    attributes.emplace_back("exclude_outside", std::int64_t{1});
  }
  return attributes;
}

/// Sizes for a Reshape, each a vector of one element, so that those that are static stay so.
class Sizes {
 public:
  Sizes(Builder& b, Value* x) : b_(b), x_(x) {}

  Value* of(std::int64_t axis) const { return sizes_of(b_, x_, {axis}); }
  Value* times(std::int64_t axis, std::int64_t factor) const { return b_.op(Op::Mul, {of(axis), b_.ints({factor})}); }
  Value* over(std::int64_t axis, std::int64_t divisor) const {
    if (static_size(x_, axis).value_or(0) % divisor != 0) refuse("a size is not a multiple of the block");
    return b_.op(Op::Div, {of(axis), b_.ints({divisor})});
  }
  /// Splits the axes into `parts`, permutes those, and merges them into `result`.
  Value* rearrange(const Values& parts, const Ints& perm, const Values& result) const {
    return reshape(b_, b_.transpose(reshape(b_, x_, b_.concat(parts, 0)), perm), b_.concat(result, 0));
  }

 private:
  Builder& b_;
  Value* x_;
};

std::int64_t block_volume(const Ints& block) {
  const std::optional<std::int64_t> volume = checked_count(block);
  if (!volume || *volume < 1) refuse("the block size is out of range");
  return *volume;
}

/// `op` is SpaceToDepth or DepthToSpace.
Value* move_blocks(Builder& b, Op op, Value* x, std::int64_t block, bool channels_first) {
  const std::int64_t area = block_volume({block, block});
  if (!channels_first) x = to_channels_first(b, x, 4);
  const Sizes sizes(b, x);
  if (target::default_target().runs(op, b.opset(), x->element())) {
    x = b.op(op, {x}, {{"blocksize", block}});
  } else if (Value* side = b.ints({block}); op == Op::SpaceToDepth) {
    x = sizes.rearrange({sizes.of(0), sizes.of(1), sizes.over(2, block), side, sizes.over(3, block), side},
                        {0, 3, 5, 1, 2, 4},
                        {sizes.of(0), sizes.times(1, area), sizes.over(2, block), sizes.over(3, block)});
  } else {
    x = sizes.rearrange({sizes.of(0), side, side, sizes.over(1, area), sizes.of(2), sizes.of(3)}, {0, 3, 4, 1, 5, 2},
                        {sizes.of(0), sizes.over(1, area), sizes.times(2, block), sizes.times(3, block)});
  }
  return channels_first ? x : to_channels_last(b, x, 4);
}

/// Amounts for the `count` axes that follow the batch axis, as amounts for all axes.
Value* for_all_axes(Builder& b, Value* amounts, std::int64_t count, std::int64_t rank) {
  if (count >= rank) refuse("the block has too many axes");
  return b.pad(b.cast(amounts, Int64), {1, 0, rank - 1 - count, 0});
}

}  // namespace

Value* resize(Builder& b, Value* x, Value* size, const Sampling& sampling) {
  x = to_channels_first(b, x, 4);
  size = index_vector(b, size);
  const Shape from = x->shape() != nullptr ? *x->shape() : Shape(4);
  const Shape to = ops::values_of(*size).value_or(Shape(2));
  if (from.size() != 4 || to.size() != 2) refuse("it does not resize a batch of images");

  if (sampling.interpolation == Interpolation::Nearest &&
      !(picks_same_neighbours(from[2], to[0], sampling) && picks_same_neighbours(from[3], to[1], sampling))) {
    for (const std::int64_t i : {0, 1}) x = gather_neighbours(b, x, 2 + i, b.slice(size, {i}, {i + 1}, {0}), sampling);
    return to_channels_last(b, x, 4);
  }
  const std::optional<float> height = exact_ratio(from[2], to[0]);
  const std::optional<float> width = exact_ratio(from[3], to[1]);
  const Values inputs = height && width
                            ? Values{x, nullptr, b.constant(Tensor::of<float>({4}, {1, 1, *height, *width}))}
                            : Values{x, nullptr, nullptr, b.concat({sizes_of(b, x, {0, 1}), size}, 0)};
  return to_channels_last(b, apply(b, Op::Resize, inputs, resize_attributes(sampling)), 4);
}

Value* space_to_depth(Builder& b, Value* x, std::int64_t block, bool channels_first) {
  return move_blocks(b, Op::SpaceToDepth, x, block, channels_first);
}

Value* depth_to_space(Builder& b, Value* x, std::int64_t block, bool channels_first) {
  return move_blocks(b, Op::DepthToSpace, x, block, channels_first);
}

Value* space_to_batch(Builder& b, Value* x, const Ints& block, Value* paddings) {
  const std::int64_t rank = rank_of(x);
  const std::int64_t count = std::ssize(block);
  const std::int64_t volume = block_volume(block);
  const Sizes sizes(b, pad(b, x, for_all_axes(b, paddings, count, rank)));
  // [n, h, block, ..., rest] becomes [block, ..., n, h, ..., rest].
  Values parts{sizes.of(0)};
  Values result{sizes.times(0, volume)};
  Ints perm(2 * count + 1, 0);
  for (std::int64_t i = 0; i < count; ++i) {
    result.push_back(sizes.over(i + 1, block[i]));
    parts.insert(parts.end(), {result.back(), b.ints({block[i]})});
    perm[i] = 2 * i + 2;
    perm[count + 1 + i] = 2 * i + 1;
  }
  for (const std::int64_t axis : axes_from(count + 1, rank)) {
    parts.push_back(sizes.of(axis));
    result.push_back(parts.back());
    perm.push_back(count + axis);
  }
  return sizes.rearrange(parts, perm, result);
}

Value* batch_to_space(Builder& b, Value* x, const Ints& block, Value* crops) {
  const std::int64_t rank = rank_of(x);
  const std::int64_t count = std::ssize(block);
  if (count >= rank) refuse("the block has too many axes");
  const Sizes sizes(b, x);
  // [block, ..., n, h, ..., rest] becomes [n, h, block, ..., rest].
  Values result{sizes.over(0, block_volume(block))};
  Values parts{b.ints(block), result[0]};
  Ints perm{count};
  for (const std::int64_t axis : axes_from(1, rank)) {
    parts.push_back(sizes.of(axis));
    result.push_back(axis <= count ? sizes.times(axis, block[axis - 1]) : parts.back());
    perm.push_back(count + axis);
    if (axis <= count) perm.push_back(axis - 1);
  }
  Value* whole = sizes.rearrange(parts, perm, result);
  if (crops->constant_splat() == 0.0) return whole;

  crops = b.cast(crops, Int64);
  const auto side = [&](int index) { return gather(b, crops, b.scalar(Int64, index), 1); };
  // Counted from the end, a crop is the same for every size; but -0 is the start.
  Value* ends = b.op(Op::Where, {b.op(Op::Equal, {side(1), b.ints({0})}),
                                 b.ints({std::numeric_limits<std::int64_t>::max()}), b.op(Op::Neg, {side(1)})});
  return b.op(Op::Slice, {whole, side(0), ends, b.ints(axes_from(1, count + 1))});
}

Value* pad_to_length(Builder& b, Value* x, Value* length) {
  const std::int64_t rank = rank_of(x);
  length = index_vector(b, length);
  Value* missing = b.op(Op::Sub, {length, sizes_of(b, x, {0})});
  Values pads{b.ints(Ints(rank, 0)), missing};
  if (rank > 1) pads.push_back(b.ints(Ints(rank - 1, 0)));
  return apply(b, Op::Pad, {x, b.concat(pads, 0)});
}

Value* length_of(Builder& b, Value* x) { return b.cast(as_scalar(b, sizes_of(b, x, {0})), Int32); }

}  // namespace lathe::core::lowering
