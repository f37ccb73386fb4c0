// Operators that make tensors, or move their elements.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/images.h"
#include "formats/tflite/site.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;
using enum ElementType;

/// What stands for zero among the elements of `x`, which are those of the result.
Value* zero_of(const Site& s, const Value* x) {
  const Quantization* quantization = is_integer(x->element()) ? quantization_of(s.result()) : nullptr;
  return quantization != nullptr ? scalar_like(s.b, x, static_cast<double>(quantization->zero_points[0])) : nullptr;
}

Results reshapes(Site& s) {
  if (s.has(1) && s.operand(1).rank().value_or(1) == 1 && s.operand(1).element() == Int32) {
    return reshape(s.b, s.in(0), s.raw(1));
  }
  // Old converters wrote the shape of a scalar as [0].
  const Ints target = s.node.get_ints("new_shape");
  return reshape(s.b, s.in(0), s.b.ints(target == Ints{0} ? Ints{} : target));
}

Results transposes(Site& s) {
  Ints perm = ints_of(s.raw(1), "the permutation");
  for (std::int64_t& axis : perm) axis = front_axis(axis, std::ssize(perm));
  const Ints axes = axes_from(0, s.in(0)->rank() ? rank_of(s.in(0)) : std::ssize(perm));
  if (!std::is_permutation(perm.begin(), perm.end(), axes.begin(), axes.end())) refuse("it does not permute the axes");
  return s.b.transpose(s.in(0), perm);
}

Results concatenation(Site& s) {
  Values parts;
  bool rescales = s.text("fused_activation_function", "NONE") != "NONE";
  for (std::size_t port = 0; port < s.node.inputs().size(); ++port) {
    const Quantization* own = quantization_of(s.operand(port));
    rescales |= own != nullptr && *own != s.result().details().quantization;
  }
  if (!rescales) return s.b.concat(s.all(), s.integer("axis"));
  if (s.text("fused_activation_function", "NONE") != "NONE") refuse("LiteRT takes no fused activation here");
  for (std::size_t port = 0; port < s.node.inputs().size(); ++port) parts.push_back(s.real(port));
  return s.finish(s.b.concat(parts, s.integer("axis")));
}

Results strided(Site& s) {
  return strided_slice(s.b, s.in(0), s.raw(1), s.raw(2), s.raw(3),
                       {s.integer("begin_mask"), s.integer("end_mask"), s.integer("ellipsis_mask"),
                        s.integer("new_axis_mask"), s.integer("shrink_axis_mask"), s.flag("offset")});
}

Results pads(Site& s) {
  Value* x = s.in(0);
  return pad(s.b, x, s.raw(1), PadMode::Constant, s.has(2) ? s.in(2) : zero_of(s, x));
}

Results mirror_pad(Site& s) {
  return pad(s.b, s.in(0), s.raw(1), s.text("mode") == "SYMMETRIC" ? PadMode::Symmetric : PadMode::Reflect);
}

Results splits(Site& s) { return split_evenly(s.b, s.in(1), int_of(s.raw(0), "the axis"), s.result_count()); }

Results splits_by_sizes(Site& s) {
  return split(s.b, s.in(0), int_of(s.raw(2), "the axis"), s.raw(1), s.result_count());
}

Results gathers(Site& s) { return gather(s.b, s.in(0), s.raw(1), s.integer("axis"), s.integer("batch_dims")); }

/// Rows are taken before they are made real, so that a run never holds the whole table as floats.
Results embedding_lookup(Site& s) {
  if (rank_of(s.raw(0)) != 1 || rank_of(s.raw(1)) < 2) refuse("it does not look up a vector in a table");
  if (const Tensor* scales = s.block_scales()) {
    if (s.as_float) return gather(s.b, s.weights(1), s.raw(0), 0);
    Value* rows = gather(s.b, s.data(1), s.raw(0), 0);
    return dequantize_blocks(s.b, rows, gather(s.b, s.b.constant(*scales), s.raw(0), 0), 1);
  }
  const Quantization* quantization = quantization_of(s.operand(1));
  if (quantization == nullptr || s.as_float || s.result_type() != Float32) return gather(s.b, s.data(1), s.raw(0), 0);
  if (s.operand(1).element() == UInt8) return gather(s.b, s.weights(1), s.raw(0), 0);
  Value* rows = gather(s.b, s.data(1), s.raw(0), 0);
  if (quantization->scales.size() == 1) return dequantize(s.b, rows, {quantization->scales, {0}}, false);
  if (quantization->axis != 0) refuse("its table is not quantised by rows");
  Ints dims(rank_of(s.raw(1)), 1);
  dims[0] = std::ssize(quantization->scales);
  Value* scales = gather(s.b, s.b.constant(Tensor::of(dims, quantization->scales)), s.raw(0), 0);
  return s.b.op(Op::Mul, {s.b.cast(rows, Float32), scales});
}

Results sparse_to_dense(Site& s) {
  Value* indices = rank_of(s.raw(0)) < 2 ? s.b.reshape(s.raw(0), {-1, 1}) : s.raw(0);
  Value* updates = s.b.op(Op::Expand, {s.in(2), sizes_of(s.b, indices, {0})});
  return scatter_into(s.b, fill(s.b, s.raw(1), s.in(3)), indices, updates, "none");
}

/// Where the last two axes of a tensor with `rows` and `columns` have their diagonal.
Value* diagonal_mask(Builder& b, Value* rows, Value* columns) {
  return b.op(Op::Equal, {b.unsqueeze(count_up_to(b, rows), {1}), count_up_to(b, columns)});
}

Results matrix_diag(Site& s) {
  Value* diagonal = s.in(0);
  Value* size = sizes_of(s.b, diagonal, {-1});
  return select(s.b, diagonal_mask(s.b, size, size), s.b.unsqueeze(diagonal, {-1}), scalar_like(s.b, diagonal, 0));
}

Results matrix_set_diag(Site& s) {
  Value* x = s.in(0);
  Value* diagonal = s.in(1);
  Value* rows = sizes_of(s.b, x, {-2});
  // A tall matrix has more rows than its diagonal has elements.
  Value* missing = s.b.op(Op::Sub, {rows, sizes_of(s.b, diagonal, {-1})});
  const Ints others(std::max<std::int64_t>(2 * rank_of(diagonal) - 1, 0), 0);
  diagonal = s.op(Op::Pad, {diagonal, s.b.concat({s.b.ints(others), missing}, 0)});
  return select(s.b, diagonal_mask(s.b, rows, sizes_of(s.b, x, {-1})), s.b.unsqueeze(diagonal, {-1}), x);
}

/// The start moves so that the update fits.
Results dynamic_update_slice(Site& s) {
  Builder& b = s.b;
  Value* x = s.in(0);
  Value* update = s.in(1);
  Value* room = b.op(Op::Sub, {shape_of(b, x), shape_of(b, update)});
  Value* before = b.op(Op::Min, {b.op(Op::Max, {index_vector(b, s.raw(2)), b.ints({0})}), room});
  Value* margins = b.concat({before, b.op(Op::Sub, {room, before})}, 0);
  Value* inside = apply(b, Op::Pad, {fill(b, shape_of(b, update), b.scalar(Bool, 1)), margins});
  return select(b, inside, apply(b, Op::Pad, {update, margins}), x);
}

Results dilate(Site& s) {
  Builder& b = s.b;
  Value* x = s.in(0);
  const Ints dilations = ints_of(s.raw(1), "the dilations");
  const std::int64_t rank = rank_of(x);
  if (std::ssize(dilations) != rank) refuse("it does not have a dilation for each axis");
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (dilations[axis] < 1) refuse("a dilation is not positive");
    if (dilations[axis] == 1) continue;
    Ints margins(2 * (rank + 1), 0);
    margins[rank + 1 + axis + 1] = dilations[axis] - 1;
    Ints factors(rank, 1);
    factors[axis] = dilations[axis];
    Value* spread = apply(b, Op::Pad, {b.unsqueeze(x, {axis + 1}), b.ints(margins), as_scalar(b, s.in(2))});
    x = reshape(b, spread, b.op(Op::Mul, {shape_of(b, x), b.ints(factors)}));
    x = b.slice(x, {0}, {1 - dilations[axis]}, {axis});
  }
  return x;
}

Results ranks(Site& s) { return s.b.cast(s.b.op(Op::Size, {shape_of(s.b, s.raw(0))}), Int32); }

Results reverses_sequence(Site& s) {
  return reverse_sequence(s.b, s.in(0), s.raw(1), s.integer("seq_dim"), s.integer("batch_dim"));
}

using enum Kind;

constexpr Lowering kArrayLowerings[] = {
    {"BATCH_TO_SPACE_ND", Moves,
     [](Site& s) -> Results { return batch_to_space(s.b, s.in(0), ints_of(s.raw(1), "the block"), s.raw(2)); }},
    {"BROADCAST_ARGS", Moves, [](Site& s) -> Results { return broadcast_shapes(s.b, s.raw(0), s.raw(1)); }},
    {"BROADCAST_TO", Moves,
     [](Site& s) -> Results {
       return s.b.op(Op::Expand, {s.in(0), index_vector(s.b, s.raw(1))});
     }},
    {"CONCATENATION", Moves, concatenation},
    {"DENSIFY", Quantizes, [](Site& s) -> Results { return s.raw(0); }},
    {"DEPTH_TO_SPACE", Moves, [](Site& s) -> Results { return depth_to_space(s.b, s.in(0), s.integer("block_size")); }},
    {"DILATE", Moves, dilate},
    {"DYNAMIC_UPDATE_SLICE", Moves, dynamic_update_slice},
    {"EMBEDDING_LOOKUP", Quantizes, embedding_lookup},
    {"EXPAND_DIMS", Moves, [](Site& s) -> Results { return s.b.unsqueeze(s.in(0), {int_of(s.raw(1), "the axis")}); }},
    {"FILL", Moves, [](Site& s) -> Results { return fill(s.b, s.raw(0), s.in(1)); }},
    {"GATHER", Moves, gathers},
    {"GATHER_ND", Moves, [](Site& s) -> Results { return gather_nd(s.b, s.in(0), s.raw(1)); }},
    {"MATRIX_DIAG", Moves, matrix_diag},
    {"MATRIX_SET_DIAG", Moves, matrix_set_diag},
    {"MIRROR_PAD", Moves, mirror_pad},
    {"ONE_HOT", Moves,
     [](Site& s) -> Results { return one_hot(s.b, s.raw(0), s.raw(1), s.in(2), s.in(3), s.integer("axis")); }},
    {"PACK", Moves, [](Site& s) -> Results { return pack(s.b, s.all(), s.integer("axis")); }},
    {"PAD", Moves, pads},
    {"PADV2", Moves, pads},
    {"RANGE", Moves, [](Site& s) -> Results { return range(s.b, s.in(0), s.in(1), s.in(2), Stepping::Adds); }},
    {"RANK", Moves, ranks},
    {"RESHAPE", Moves, reshapes},
    {"REVERSE_SEQUENCE", Moves, reverses_sequence},
    {"REVERSE_V2", Moves, [](Site& s) -> Results { return reverse(s.b, s.in(0), ints_of(s.raw(1), "the axes")); }},
    {"SCATTER_ND", Moves, [](Site& s) -> Results { return scatter_nd(s.b, s.raw(0), s.in(1), s.raw(2)); }},
    {"SELECT", Moves, [](Site& s) -> Results { return select_rows(s.b, s.raw(0), s.in(1), s.in(2)); }},
    {"SELECT_V2", Moves, [](Site& s) -> Results { return select(s.b, s.raw(0), s.in(1), s.in(2)); }},
    {"SHAPE", Moves, [](Site& s) -> Results { return s.b.cast(shape_of(s.b, s.raw(0)), s.result_type()); }},
    {"SLICE", Moves, [](Site& s) -> Results { return slice(s.b, s.in(0), s.raw(1), s.raw(2)); }},
    {"SPACE_TO_BATCH_ND", Computes,
     [](Site& s) -> Results { return space_to_batch(s.b, s.in(0), ints_of(s.raw(1), "the block"), s.raw(2)); }},
    {"SPACE_TO_DEPTH", Moves, [](Site& s) -> Results { return space_to_depth(s.b, s.in(0), s.integer("block_size")); }},
    {"SPARSE_TO_DENSE", Moves, sparse_to_dense},
    {"SPLIT", Moves, splits},
    {"SPLIT_V", Moves, splits_by_sizes},
    {"SQUEEZE", Moves, [](Site& s) -> Results { return squeeze(s.b, s.in(0), s.node.get_ints("squeeze_dims")); }},
    {"STRIDED_SLICE", Moves, strided},
    {"TILE", Moves,
     [](Site& s) -> Results {
       return s.op(Op::Tile, {s.in(0), index_vector(s.b, s.raw(1))});
     }},
    {"TRANSPOSE", Moves, transposes},
    {"UNIQUE", Moves, [](Site& s) -> Results { return unique(s.b, s.in(0), s.result_type(1)); }},
    {"UNPACK", Moves, [](Site& s) -> Results { return unpack(s.b, s.in(0), s.integer("axis"), s.result_count()); }},
    {"WHERE", Moves, [](Site& s) -> Results { return coordinates_of_nonzero(s.b, s.in(0)); }},
    {"ZEROS_LIKE", Moves, [](Site& s) -> Results { return fill_like(s.b, s.in(0), 0); }},
};

}  // namespace

std::span<const Lowering> array_lowerings() { return kArrayLowerings; }

}  // namespace lathe::core::tflite
