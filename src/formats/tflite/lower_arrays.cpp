// Operators that make tensors, or move their elements.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/images.h"
#include "formats/tflite/call.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;
using enum ElementType;

/// What stands for zero among the elements of `x`, which are those of the result.
Value* zero_of(const Call& c, const Value* x) {
  const Quantization* quantization = is_integer(x->element()) ? quantization_of(c.result()) : nullptr;
  return quantization != nullptr ? scalar_like(c.b, x, static_cast<double>(quantization->zero_points[0])) : nullptr;
}

Results reshapes(Call& c) {
  if (c.has(1) && c.operand(1).rank().value_or(1) == 1 && c.operand(1).element() == Int32) {
    return reshape(c.b, c.in(0), c.raw(1));
  }
  // Old converters wrote the shape of a scalar as [0].
  const Ints target = c.node.get_ints("new_shape");
  return reshape(c.b, c.in(0), c.b.ints(target == Ints{0} ? Ints{} : target));
}

Results transposes(Call& c) {
  Ints perm = ints_of(c.raw(1), "the permutation");
  for (std::int64_t& axis : perm) axis = front_axis(axis, std::ssize(perm));
  const Ints axes = axes_from(0, c.in(0)->rank() ? rank_of(c.in(0)) : std::ssize(perm));
  if (!std::is_permutation(perm.begin(), perm.end(), axes.begin(), axes.end())) refuse("it does not permute the axes");
  return c.b.transpose(c.in(0), perm);
}

Results concatenation(Call& c) {
  Values parts;
  bool rescales = c.node.get_string("fused_activation_function", "NONE") != "NONE";
  for (std::size_t port = 0; port < c.node.inputs().size(); ++port) {
    const Quantization* own = quantization_of(c.operand(port));
    rescales |= own != nullptr && *own != c.result().details().quantization;
  }
  if (!rescales) return c.b.concat(c.all(), c.integer("axis"));
  if (c.node.get_string("fused_activation_function", "NONE") != "NONE") refuse("LiteRT takes no fused activation here");
  for (std::size_t port = 0; port < c.node.inputs().size(); ++port) parts.push_back(c.real(port));
  return c.finish(c.b.concat(parts, c.integer("axis")));
}

Results strided(Call& c) {
  return strided_slice(c.b, c.in(0), c.raw(1), c.raw(2), c.raw(3),
                       {c.integer("begin_mask"), c.integer("end_mask"), c.integer("ellipsis_mask"),
                        c.integer("new_axis_mask"), c.integer("shrink_axis_mask"), c.flag("offset")});
}

Results pads(Call& c) {
  Value* x = c.in(0);
  return pad(c.b, x, c.raw(1), PadMode::Constant, c.has(2) ? c.in(2) : zero_of(c, x));
}

Results mirror_pad(Call& c) {
  return pad(c.b, c.in(0), c.raw(1), c.node.get_string("mode") == "SYMMETRIC" ? PadMode::Symmetric : PadMode::Reflect);
}

Results splits(Call& c) { return split_evenly(c.b, c.in(1), int_of(c.raw(0), "the axis"), c.result_count()); }

Results splits_by_sizes(Call& c) {
  return split(c.b, c.in(0), int_of(c.raw(2), "the axis"), c.raw(1), c.result_count());
}

Results gathers(Call& c) { return gather(c.b, c.in(0), c.raw(1), c.integer("axis"), c.integer("batch_dims")); }

/// Rows are taken before they are made real, so that a run never holds the whole table as floats.
Results embedding_lookup(Call& c) {
  if (rank_of(c.raw(0)) != 1 || rank_of(c.raw(1)) < 2) refuse("it does not look up a vector in a table");
  if (const Tensor* scales = c.block_scales()) {
    if (c.as_float) return gather(c.b, c.weights(1), c.raw(0), 0);
    Value* rows = gather(c.b, c.data(1), c.raw(0), 0);
    return dequantize_blocks(c.b, rows, gather(c.b, c.b.constant(*scales), c.raw(0), 0), 1);
  }
  const Quantization* quantization = quantization_of(c.operand(1));
  if (quantization == nullptr || c.as_float || c.result().element() != Float32)
    return gather(c.b, c.data(1), c.raw(0), 0);
  if (c.operand(1).element() == UInt8) return gather(c.b, c.weights(1), c.raw(0), 0);
  Value* rows = gather(c.b, c.data(1), c.raw(0), 0);
  if (quantization->scales.size() == 1) return dequantize(c.b, rows, {quantization->scales, {0}}, false);
  if (quantization->axis != 0) refuse("its table is not quantised by rows");
  Ints dims(rank_of(c.raw(1)), 1);
  dims[0] = std::ssize(quantization->scales);
  Value* scales = gather(c.b, c.b.constant(Tensor::of(dims, quantization->scales)), c.raw(0), 0);
  return c.b.op(Op::Mul, {c.b.cast(rows, Float32), scales});
}

Results sparse_to_dense(Call& c) {
  Value* indices = rank_of(c.raw(0)) < 2 ? c.b.reshape(c.raw(0), {-1, 1}) : c.raw(0);
  Value* updates = c.b.op(Op::Expand, {c.in(2), sizes_of(c.b, indices, {0})});
  return scatter_into(c.b, fill(c.b, c.raw(1), c.in(3)), indices, updates, "none");
}

/// Where the last two axes of a tensor with `rows` and `columns` have their diagonal.
Value* diagonal_mask(Builder& b, Value* rows, Value* columns) {
  return b.op(Op::Equal, {b.unsqueeze(count_up_to(b, rows), {1}), count_up_to(b, columns)});
}

Results matrix_diag(Call& c) {
  Value* diagonal = c.in(0);
  Value* size = sizes_of(c.b, diagonal, {-1});
  return select(c.b, diagonal_mask(c.b, size, size), c.b.unsqueeze(diagonal, {-1}), scalar_like(c.b, diagonal, 0));
}

Results matrix_set_diag(Call& c) {
  Value* x = c.in(0);
  Value* diagonal = c.in(1);
  Value* rows = sizes_of(c.b, x, {-2});
  // A tall matrix has more rows than its diagonal has elements.
  Value* missing = c.b.op(Op::Sub, {rows, sizes_of(c.b, diagonal, {-1})});
  const Ints others(std::max<std::int64_t>(2 * rank_of(diagonal) - 1, 0), 0);
  diagonal = apply(c.b, Op::Pad, {diagonal, c.b.concat({c.b.ints(others), missing}, 0)});
  return select(c.b, diagonal_mask(c.b, rows, sizes_of(c.b, x, {-1})), c.b.unsqueeze(diagonal, {-1}), x);
}

/// The start moves so that the update fits.
Results dynamic_update_slice(Call& c) {
  Builder& b = c.b;
  Value* x = c.in(0);
  Value* update = c.in(1);
  Value* room = b.op(Op::Sub, {shape_of(b, x), shape_of(b, update)});
  Value* before = b.op(Op::Min, {b.op(Op::Max, {index_vector(b, c.raw(2)), b.ints({0})}), room});
  Value* margins = b.concat({before, b.op(Op::Sub, {room, before})}, 0);
  Value* inside = apply(b, Op::Pad, {fill(b, shape_of(b, update), b.scalar(Bool, 1)), margins});
  return select(b, inside, apply(b, Op::Pad, {update, margins}), x);
}

Results dilate(Call& c) {
  Builder& b = c.b;
  Value* x = c.in(0);
  const Ints dilations = ints_of(c.raw(1), "the dilations");
  const std::int64_t rank = rank_of(x);
  if (std::ssize(dilations) != rank) refuse("it does not have a dilation for each axis");
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (dilations[axis] < 1) refuse("a dilation is not positive");
    if (dilations[axis] == 1) continue;
    Ints margins(2 * (rank + 1), 0);
    margins[rank + 1 + axis + 1] = dilations[axis] - 1;
    Ints factors(rank, 1);
    factors[axis] = dilations[axis];
    Value* spread = apply(b, Op::Pad, {b.unsqueeze(x, {axis + 1}), b.ints(margins), as_scalar(b, c.in(2))});
    x = reshape(b, spread, b.op(Op::Mul, {shape_of(b, x), b.ints(factors)}));
    x = b.slice(x, {0}, {1 - dilations[axis]}, {axis});
  }
  return x;
}

Results ranks(Call& c) { return c.b.cast(c.b.op(Op::Size, {shape_of(c.b, c.raw(0))}), Int32); }

Results reverses_sequence(Call& c) {
  return reverse_sequence(c.b, c.in(0), c.raw(1), c.integer("seq_dim"), c.integer("batch_dim"));
}

using enum Kind;

constexpr Lowering kArrayLowerings[] = {
    {"BATCH_TO_SPACE_ND", Moves,
     [](Call& c) -> Results { return batch_to_space(c.b, c.in(0), ints_of(c.raw(1), "the block"), c.raw(2)); }},
    {"BROADCAST_ARGS", Moves, [](Call& c) -> Results { return broadcast_shapes(c.b, c.raw(0), c.raw(1)); }},
    {"BROADCAST_TO", Moves,
     [](Call& c) -> Results {
       return c.b.op(Op::Expand, {c.in(0), index_vector(c.b, c.raw(1))});
     }},
    {"CONCATENATION", Moves, concatenation},
    {"DENSIFY", Quantizes, [](Call& c) -> Results { return c.raw(0); }},
    {"DEPTH_TO_SPACE", Moves, [](Call& c) -> Results { return depth_to_space(c.b, c.in(0), c.integer("block_size")); }},
    {"DILATE", Moves, dilate},
    {"DYNAMIC_UPDATE_SLICE", Moves, dynamic_update_slice},
    {"EMBEDDING_LOOKUP", Quantizes, embedding_lookup},
    {"EXPAND_DIMS", Moves, [](Call& c) -> Results { return c.b.unsqueeze(c.in(0), {int_of(c.raw(1), "the axis")}); }},
    {"FILL", Moves, [](Call& c) -> Results { return fill(c.b, c.raw(0), c.in(1)); }},
    {"GATHER", Moves, gathers},
    {"GATHER_ND", Moves, [](Call& c) -> Results { return gather_nd(c.b, c.in(0), c.raw(1)); }},
    {"MATRIX_DIAG", Moves, matrix_diag},
    {"MATRIX_SET_DIAG", Moves, matrix_set_diag},
    {"MIRROR_PAD", Moves, mirror_pad},
    {"ONE_HOT", Moves,
     [](Call& c) -> Results { return one_hot(c.b, c.raw(0), c.raw(1), c.in(2), c.in(3), c.integer("axis")); }},
    {"PACK", Moves, [](Call& c) -> Results { return pack(c.b, c.all(), c.integer("axis")); }},
    {"PAD", Moves, pads},
    {"PADV2", Moves, pads},
    {"RANGE", Moves, [](Call& c) -> Results { return range(c.b, c.in(0), c.in(1), c.in(2), Stepping::Adds); }},
    {"RANK", Moves, ranks},
    {"RESHAPE", Moves, reshapes},
    {"REVERSE_SEQUENCE", Moves, reverses_sequence},
    {"REVERSE_V2", Moves, [](Call& c) -> Results { return reverse(c.b, c.in(0), ints_of(c.raw(1), "the axes")); }},
    {"SCATTER_ND", Moves, [](Call& c) -> Results { return scatter_nd(c.b, c.raw(0), c.in(1), c.raw(2)); }},
    {"SELECT", Moves, [](Call& c) -> Results { return select_rows(c.b, c.raw(0), c.in(1), c.in(2)); }},
    {"SELECT_V2", Moves, [](Call& c) -> Results { return select(c.b, c.raw(0), c.in(1), c.in(2)); }},
    {"SHAPE", Moves, [](Call& c) -> Results { return c.b.cast(shape_of(c.b, c.raw(0)), c.result().element()); }},
    {"SLICE", Moves, [](Call& c) -> Results { return slice(c.b, c.in(0), c.raw(1), c.raw(2)); }},
    {"SPACE_TO_BATCH_ND", Computes,
     [](Call& c) -> Results { return space_to_batch(c.b, c.in(0), ints_of(c.raw(1), "the block"), c.raw(2)); }},
    {"SPACE_TO_DEPTH", Moves, [](Call& c) -> Results { return space_to_depth(c.b, c.in(0), c.integer("block_size")); }},
    {"SPARSE_TO_DENSE", Moves, sparse_to_dense},
    {"SPLIT", Moves, splits},
    {"SPLIT_V", Moves, splits_by_sizes},
    {"SQUEEZE", Moves, [](Call& c) -> Results { return squeeze(c.b, c.in(0), c.node.get_ints("squeeze_dims")); }},
    {"STRIDED_SLICE", Moves, strided},
    {"TILE", Moves,
     [](Call& c) -> Results {
       return apply(c.b, Op::Tile, {c.in(0), index_vector(c.b, c.raw(1))});
     }},
    {"TRANSPOSE", Moves, transposes},
    {"UNIQUE", Moves, [](Call& c) -> Results { return unique(c.b, c.in(0), c.result(1).element()); }},
    {"UNPACK", Moves, [](Call& c) -> Results { return unpack(c.b, c.in(0), c.integer("axis"), c.result_count()); }},
    {"WHERE", Moves, [](Call& c) -> Results { return coordinates_of_nonzero(c.b, c.in(0)); }},
    {"ZEROS_LIKE", Moves, [](Call& c) -> Results { return fill_like(c.b, c.in(0), 0); }},
};

}  // namespace

std::span<const Lowering> array_lowerings() { return kArrayLowerings; }

}  // namespace lathe::core::tflite
