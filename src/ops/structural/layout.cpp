// Operators that reorder or repeat all the elements of a tensor.

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/checked.h"
#include "base/text.h"
#include "ops/structural/rearrange.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

Ints perm_or_reversal(Ints perm, std::size_t rank) {
  if (!perm.empty()) return perm;
  perm = all_axes(rank);
  std::reverse(perm.begin(), perm.end());
  return perm;
}

std::vector<Tensor> evaluate_transpose(const Evaluation& e) {
  return only(permuted(e.inputs[0], perm_or_reversal(e.ints("perm"), e.inputs[0].rank())));
}

void infer_transpose(Inference& in) {
  const Ints given = in.node.get_ints("perm");
  if (in.shape(0) == nullptr && given.empty()) return;
  const Shape shape = in.type(0).shape.value_or(Shape(given.size()));
  const Ints perm = perm_or_reversal(given, shape.size());
  Ints sorted = perm;
  std::sort(sorted.begin(), sorted.end());
  if (sorted != all_axes(shape.size())) {
    in.reject(fmt::format("perm {} is no order of the axes of {}", to_string(perm), to_string(shape)));
  }
  Shape result;
  for (const std::int64_t axis : perm) result.push_back(shape[axis]);
  in.set_shape(0, std::move(result));
  move_values(in, evaluate_transpose);
}

std::vector<Tensor> evaluate_expand(const Evaluation& e) {
  const auto dims = e.outputs[0].static_dims();
  return only(dims ? broadcast_to(e.inputs[0], *dims) : Tensor());
}

void infer_expand(Inference& in) {
  const auto target = listed_sizes(in, 1);
  if (!target || in.shape(0) == nullptr) return;
  in.set_shape(0, broadcast_or_reject(in, *in.shape(0), *target));
  move_values(in, evaluate_expand, {0});
}

std::vector<Tensor> evaluate_tile(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  const Ints repeats = e.inputs[1].to_ints();
  const Ints own = strides_of(x.dims());
  if (repeats.size() != x.rank() || !e.outputs[0].static_dims()) return {};
  Ints dims;
  Ints strides;
  for (std::size_t i = 0; i < x.rank(); ++i) {
    dims.insert(dims.end(), {repeats[i], x.dims()[i]});
    strides.insert(strides.end(), {0, own[i]});
  }
  const Tensor tiled = strided(x, dims, strides);
  return only(tiled ? tiled.reshaped(e.output_dims()) : tiled);
}

void infer_tile(Inference& in) {
  const Shape* shape = in.shape(0);
  auto result = listed_sizes(in, 1);
  if (shape == nullptr) return in.set_shape(0, result ? std::optional(Shape(result->size())) : std::nullopt);
  if (!result) return in.set_shape(0, Shape(shape->size()));
  if (result->size() != shape->size()) {
    in.reject(fmt::format("repeats {} must have an entry for each axis of {}", to_string(*result), to_string(*shape)));
  }
  for (std::size_t i = 0; i < shape->size(); ++i) (*result)[i] = (*result)[i] * (*shape)[i];
  in.set_shape(0, std::move(result));
  move_values(in, evaluate_tile, {0});
}

Dim divided(const Inference& in, const Dim& size, const Dim& block) {
  if (floor_mod(size, block).number().value_or(0) != 0) {
    in.reject(fmt::format("a dimension of {} is no multiple of {}", to_string(size), to_string(block)));
  }
  return floor_div(size, block);
}

void infer_blocks(Inference& in) {
  const Dim block = positive_attribute(in, "blocksize");
  const Shape s = shape_of_rank(in, 0, 4);
  if (in.node.is(Op::DepthToSpace)) {
    return in.set_shape(0, Shape{s[0], divided(in, s[1], block * block), s[2] * block, s[3] * block});
  }
  in.set_shape(0, Shape{s[0], s[1] * block * block, divided(in, s[2], block), divided(in, s[3], block)});
}

std::vector<Tensor> evaluate_blocks(const Evaluation& e) {
  const std::string_view mode = e.get_string("mode");
  if ((mode != "DCR" && mode != "CRD") || !e.outputs[0].static_dims() || e.inputs[0].count() == 0) return {};
  const bool depth_first = mode == "DCR";
  const std::int64_t b = e.get_int("blocksize");
  const Ints& d = e.inputs[0].dims();
  Ints split;
  Ints perm;
  if (e.op == Op::DepthToSpace) {
    split = depth_first ? Ints{d[0], b, b, d[1] / b / b, d[2], d[3]} : Ints{d[0], d[1] / b / b, b, b, d[2], d[3]};
    perm = depth_first ? Ints{0, 3, 4, 1, 5, 2} : Ints{0, 1, 4, 2, 5, 3};
  } else {
    split = {d[0], d[1], d[2] / b, b, d[3] / b, b};
    perm = depth_first ? Ints{0, 3, 5, 1, 2, 4} : Ints{0, 1, 3, 5, 2, 4};
  }
  const Tensor moved = permuted(e.inputs[0].reshaped(split), perm);
  return only(moved ? moved.reshaped(e.output_dims()) : moved);
}

void infer_col2im(Inference& in) {
  const Shape columns = shape_of_rank(in, 0, 3);
  const auto image = listed_sizes(in, 1);
  const auto block = listed_sizes(in, 2);
  if (!image) return;
  const Dim block_size = block ? element_count(*block) : Dim();
  if (block_size == Dim(0)) in.reject("block_shape must be positive, but has a 0");
  Shape result{columns[0], divided(in, columns[1], block_size)};
  result.insert(result.end(), image->begin(), image->end());
  in.set_shape(0, std::move(result));
}

/// The bits that Pack gives to `codes` codes.
Dim packed_bits(const Inference& in, const Dim& codes) {
  if (const std::int64_t bits = in.get_int("bits"); bits >= 1 && bits <= 8) return codes * bits;
  const std::int64_t radix = in.get_int("radix");
  const std::int64_t group = in.get_int("group_size");
  std::optional<std::int64_t> states = radix >= 2 && radix <= 256 && group > 0 ? std::optional(radix) : std::nullopt;
  for (std::int64_t i = 1; states && i < group; ++i) states = checked_mul(*states, radix);
  if (!states) in.reject("it needs bits from 1 to 8, or a radix from 2 to 256 whose power group_size fits in int64");
  return ceil_div(codes, group) * static_cast<std::int64_t>(std::bit_width(static_cast<std::uint64_t>(*states - 1)));
}

void infer_packing(Inference& in) {
  const bool packs = in.node.is(Op::Pack);
  const bool wide = packs && in.get_int("output_type") == static_cast<int>(ElementType::UInt32);
  in.set_element(0, wide ? ElementType::UInt32 : ElementType::UInt8);
  if (shape_of_least_rank(in, 0, 1) == nullptr) return;
  Shape result = *in.shape(0);
  Dim& size = result[in.axis(in.get_int("axis"), result.size())];
  size = packs ? ceil_div(packed_bits(in, size), wide ? 32 : 8) : scalar_value(in, 1);
  in.set_shape(0, std::move(result));
}

// Pack and Unpack have no kernel: like DequantizeLinear, they say how a weight is stored.
constexpr Operator kLayoutOperators[] = {
    {Op::Transpose, infer_transpose, evaluate_transpose, moves()},
    {Op::Expand, infer_expand, evaluate_expand, moves() | kSettingInputs},
    {Op::Tile, infer_tile, evaluate_tile, moves() | kSettingInputs},
    {Op::DepthToSpace, infer_blocks, evaluate_blocks, moves()},
    {Op::SpaceToDepth, infer_blocks, evaluate_blocks, moves()},
    {Op::Col2Im, infer_col2im, nullptr, kModerate},
    {Op::Pack, infer_packing},
    {Op::Unpack, infer_packing},
};

}  // namespace

std::span<const Operator> layout_operators() { return kLayoutOperators; }

}  // namespace lathe::core::ops::structural
