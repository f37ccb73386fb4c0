// Operators that make tensors, or move their elements.

#include "formats/lowering/arrays.h"

#include <algorithm>
#include <limits>

#include "base/limits.h"
#include "formats/lowering/arithmetic.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/lower/site.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

Value* rank(const Site& s) {
  if (const auto known = s.in(0)->rank()) return s.b.scalar(ElementType::Int64, static_cast<double>(*known));
  return s.b.op(Op::Size, {shape_of(s.b, s.in(0))});
}

Values shapes(const Site& s) {
  Values results = s.inputs();
  for (Value*& result : results) result = shape_of(s.b, result);
  return results;
}

Value* like(const Site& s, double number) {
  if (s.result_type() == ElementType::Undefined) refuse("it works on a variant");
  return fill_like(s.b, s.in(0), number);
}

Value* concat(const Site& s, const Values& parts, const Value* axis) {
  share_rank(parts);
  return s.b.concat(parts, int_of(axis, "the axis"));
}

Value* stack(const Site& s) {
  share_rank(s.inputs());
  return pack(s.b, s.inputs(), s.integer("axis"));
}

/// The first operand, of which the second has an entry for each axis.
Value* data_of(const Site& s) {
  const auto axes = s.in(1)->rank() > 0U ? static_size(s.in(1), 0) : std::nullopt;
  return axes ? with_rank(s.in(0), static_cast<std::size_t>(*axes)) : s.in(0);
}

Value* transpose(const Site& s) {
  Ints order = ints_of(s.in(1), "the permutation");
  for (std::int64_t& axis : order) axis = front_axis(axis, std::ssize(order));
  const Ints axes = axes_from(0, std::ssize(order));
  assume_rank(*s.in(0), order.size());
  if (s.in(0)->rank() != order.size() || !std::is_permutation(order.begin(), order.end(), axes.begin()))
    refuse("the permutation does not suit the operand");
  return s.b.transpose(s.in(0), order);
}

Value* invert_permutation(const Site& s) {
  Value* order = s.int64(s.in(0));
  return s.b.op(Op::ScatterElements, {order, order, count_up_to(s.b, shape_of(s.b, order))});
}

SliceMasks masks(const Site& s) {
  return {s.integer("begin_mask"), s.integer("end_mask"), s.integer("ellipsis_mask"), s.integer("new_axis_mask"),
          s.integer("shrink_axis_mask")};
}

Value* gather_along(const Site& s) {
  return gather(s.b, s.in(0), s.in(1), int_of(s.in(2), "the axis"), s.integer("batch_dims"));
}

void require_checked_indices(const Site& s) {
  if (s.text("bad_indices_policy") == "IGNORE") refuse("it ignores indices that are out of range");
}

Value* scatter(const Site& s, Value* updates, std::string_view reduction) {
  require_checked_indices(s);
  return scatter_into(s.b, s.in(0), s.in(1), updates, reduction);
}

Value* sparse_to_dense(const Site& s) {
  Value* indices = rank_of(s.in(0)) == 2 ? s.in(0) : s.b.reshape(s.in(0), {-1, 1});
  Value* values = s.op(Op::Expand, {s.in(2), sizes_of(s.b, indices, {0})});
  return scatter_into(s.b, fill(s.b, s.in(1), s.in(3)), indices, values, "none");
}

Values dynamic_partition(const Site& s) {
  Values parts;
  for (std::int64_t i = 0; i < s.integer("num_partitions"); ++i) {
    Value* is_chosen = s.op(Op::Equal, s.in(1), static_cast<double>(i));
    parts.push_back(rank_of(is_chosen) == 0
                        ? s.b.op(Op::Compress, {s.b.unsqueeze(s.in(0), {0}), s.b.unsqueeze(is_chosen, {0})},
                                 {{"axis", std::int64_t{0}}})
                        : gather_nd(s.b, s.in(0), coordinates_of_nonzero(s.b, is_chosen)));
  }
  return parts;
}

Value* dynamic_stitch(const Site& s) {
  const Values operands = s.inputs();
  const std::size_t count = operands.size() / 2;
  Values positions;
  for (std::size_t i = 0; i < count; ++i) positions.push_back(s.b.reshape(s.int64(operands[i]), {-1}));
  Value* length = one_past_largest(s.b, s.b.concat(positions, 0));
  Value* row = sizes_of(s.b, operands[count], axes_from(rank_of(operands[0]), rank_of(operands[count])));
  Value* result = fill(s.b, s.b.concat({length, row}, 0), scalar_like(s.b, operands[count], 0));
  for (std::size_t i = 0; i < count; ++i)
    result = scatter_into(s.b, result, s.b.unsqueeze(operands[i], {-1}), operands[count + i], "none");
  return result;
}

Value* reverse_by_flags(const Site& s) {
  const Ints flags = ints_of(s.in(1), "the axes");
  Ints axes = axes_from(0, std::ssize(flags));
  erase_if(axes, [&](std::int64_t axis) { return flags[axis] == 0; });
  return reverse(s.b, s.in(0), axes);
}

Value* roll(const Site& s) {
  Value* x = s.in(0);
  Value* shifts = index_vector(s.b, s.in(1));
  std::int64_t entry = 0;
  for (const std::int64_t given : ints_of(s.in(2), "the axes")) {
    const std::int64_t axis = front_axis(given, rank_of(x));
    Value* size = sizes_of(s.b, x, {axis});
    Value* shifted = s.op(Op::Sub, {size, s.b.slice(shifts, {entry}, {entry + 1}, {0})});
    Value* cut = floor_modulo(s.b, shifted, s.op(Op::Max, size, 1));
    Value* end = s.b.ints({std::numeric_limits<std::int64_t>::max()});
    x = s.b.concat(
        {s.op(Op::Slice, {x, cut, end, s.b.ints({axis})}), s.op(Op::Slice, {x, s.b.ints({0}), cut, s.b.ints({axis})})},
        axis);
    ++entry;
  }
  return x;
}

/// The ends are the operands themselves, whatever the rounding.
Value* linear_space(const Site& s) {
  Value* steps = s.b.cast(count_up_to(s.b, s.in(2)), s.result_type());
  Value* intervals = s.b.cast(s.op(Op::Max, s.op(Op::Sub, s.in(2), 1), 1), s.result_type());
  Value* step = s.op(Op::Div, {s.op(Op::Sub, {s.in(1), s.in(0)}), intervals});
  Value* later =
      select(s.b, s.op(Op::Equal, {steps, intervals}), s.in(1), s.op(Op::Add, {s.in(0), s.op(Op::Mul, {steps, step})}));
  return select(s.b, s.op(Op::Equal, steps, 0), s.in(0), later);
}

Values unique_with_counts(const Site& s) {
  Values results = unique(s.b, s.in(0), s.result_type(1));
  results.push_back(count_ids(s.b, results[1], sizes_of(s.b, results[0], {0})));
  return results;
}

/// The elements of the first vector that the second lacks, and where they are.
Values list_difference(const Site& s) {
  Value* matches = s.op(Op::Equal, {s.b.unsqueeze(with_rank(s.in(0), 1), {1}), with_rank(s.in(1), 1)});
  Value* is_kept = s.op(Op::Equal, reduce(s.b, Reduction::Sum, s.int64(matches), s.b.ints({1}), false), 0);
  // `tf.tensordot` picks its free axes so, and they must stay constants.
  const std::optional<Ints> known = known_ints(is_kept);
  Ints places = axes_from(0, known ? std::ssize(*known) : 0);
  erase_if(places, [&](std::int64_t place) { return (*known)[place] == 0; });
  Value* kept = known ? s.b.ints(places) : s.b.reshape(coordinates_of_nonzero(s.b, is_kept), {-1});
  return {gather(s.b, s.in(0), kept, 0), kept};
}

Value* unravel_index(const Site& s) {
  const auto rank = static_size(with_rank(s.in(1), 1), 0);
  if (!rank || *rank < 1 || *rank > static_cast<std::int64_t>(kMaxRank)) refuse("the number of axes is not known");
  Values coordinates(static_cast<std::size_t>(*rank));
  Value* rest = s.in(0);
  for (std::int64_t axis = *rank; axis-- > 0;) {
    Value* size = gather(s.b, s.in(1), s.b.scalar(ElementType::Int64, static_cast<double>(axis)), 0);
    coordinates[axis] = s.op(Op::Mod, {rest, size});
    rest = s.op(Op::Div, {rest, size});
  }
  return pack(s.b, coordinates, 0);
}

Value* bitcast(const Site& s) {
  const ElementType from = s.in(0)->element();
  const bool are_alike =
      is_integer(from) && is_integer(s.result_type()) && bit_width(from) == bit_width(s.result_type());
  if (from != s.result_type() && !are_alike) refuse("it is not between integers of one width");
  return s.in(0);
}

constexpr Lowering kArrayLowerings[] = {
    {"Shape ShapeN", shapes},
    {"Rank", rank},
    {"Size", [](const Site& s) { return s.b.op(Op::Size, {s.in(0)}); }},
    {"Reshape", [](const Site& s) { return reshape(s.b, s.in(0), s.in(1)); }},
    {"ExpandDims", [](const Site& s) { return s.b.unsqueeze(s.in(0), {int_of(s.in(1), "the axis")}); }},
    {"Squeeze", [](const Site& s) { return squeeze(s.b, s.in(0), s.node.get_ints("squeeze_dims")); }},
    {"Transpose ConjugateTranspose", transpose, "A constant permutation"},
    {"InvertPermutation", invert_permutation},
    {"Bitcast", bitcast, "Between integers of one width"},
    {"BroadcastTo",
     [](const Site& s) {
       return s.op(Op::Expand, {s.in(0), index_vector(s.b, s.in(1))});
     }},
    {"BroadcastArgs", [](const Site& s) { return broadcast_shapes(s.b, s.in(0), s.in(1)); }},
    {"Tile",
     [](const Site& s) {
       return s.op(Op::Tile, {data_of(s), index_vector(s.b, s.in(1))});
     }},

    {"Fill", [](const Site& s) { return fill(s.b, s.in(0), s.in(1)); }},
    {"Empty", [](const Site& s) { return fill(s.b, s.in(0), s.b.scalar(s.result_type(), 0)); }},
    {"ZerosLike", [](const Site& s) { return like(s, 0); }},
    {"OnesLike", [](const Site& s) { return like(s, 1); }},
    {"Range", [](const Site& s) { return range(s.b, s.in(0), s.in(1), s.in(2)); }},
    {"LinSpace", linear_space},
    {"OneHot", [](const Site& s) { return one_hot(s.b, s.in(0), s.in(1), s.in(2), s.in(3), s.integer("axis")); }},

    {"Concat", [](const Site& s) { return concat(s, s.inputs(1), s.in(0)); }},
    {"ConcatV2", [](const Site& s) { return concat(s, s.inputs(0, 1), s.inputs().back()); }},
    {"ParallelConcat", [](const Site& s) { return s.b.concat(s.inputs(), 0); }},
    {"Pack", stack},
    {"Unpack", [](const Site& s) { return unpack(s.b, s.in(0), s.integer("axis"), s.integer("num")); }},
    {"Split",
     [](const Site& s) { return split_evenly(s.b, s.in(1), int_of(s.in(0), "the axis"), s.integer("num_split")); }},
    {"SplitV",
     [](const Site& s) { return split(s.b, s.in(0), int_of(s.in(2), "the axis"), s.in(1), s.integer("num_split")); }},
    {"Slice", [](const Site& s) { return slice(s.b, data_of(s), s.in(1), s.in(2)); }},
    {"StridedSlice", [](const Site& s) { return strided_slice(s.b, s.in(0), s.in(1), s.in(2), s.in(3), masks(s)); }},
    {"TensorStridedSliceUpdate", update_slice},
    {"Reverse", reverse_by_flags},
    {"ReverseV2", [](const Site& s) { return reverse(s.b, s.in(0), ints_of(s.in(1), "the axes")); }},
    {"ReverseSequence",
     [](const Site& s) {
       return reverse_sequence(s.b, s.in(0), s.in(1), s.integer("seq_dim"), s.integer("batch_dim"));
     }},
    {"Roll", roll},
    {"Pad", [](const Site& s) { return pad(s.b, data_of(s), s.in(1)); }},
    {"PadV2", [](const Site& s) { return pad(s.b, data_of(s), s.in(1), PadMode::Constant, s.in(2)); }},
    {"MirrorPad",
     [](const Site& s) {
       return pad(s.b, data_of(s), s.in(1), s.text("mode") == "REFLECT" ? PadMode::Reflect : PadMode::Symmetric);
     }},

    {"Gather", [](const Site& s) { return gather(s.b, s.in(0), s.in(1), 0); }},
    {"GatherV2", gather_along},
    {"GatherNd",
     [](const Site& s) {
       require_checked_indices(s);
       return gather_nd(s.b, s.in(0), s.in(1));
     }},
    {"ScatterNd",
     [](const Site& s) {
       require_checked_indices(s);
       return scatter_nd(s.b, s.in(0), s.in(1), s.in(2));
     }},
    {"TensorScatterUpdate", [](const Site& s) { return scatter(s, s.in(2), "none"); }},
    {"TensorScatterAdd", [](const Site& s) { return scatter(s, s.in(2), "add"); }},
    {"TensorScatterSub", [](const Site& s) { return scatter(s, s.op(Op::Neg, {s.in(2)}), "add"); }},
    {"TensorScatterMax", [](const Site& s) { return scatter(s, s.in(2), "max"); }},
    {"TensorScatterMin", [](const Site& s) { return scatter(s, s.in(2), "min"); }},
    {"SparseToDense", sparse_to_dense},
    {"SparseTensorDenseAdd", [](const Site& s) { return scatter_into(s.b, s.in(3), s.in(0), s.in(1), "add"); }},
    {"DynamicPartition", dynamic_partition},
    {"DynamicStitch ParallelDynamicStitch", dynamic_stitch},
    {"Where", [](const Site& s) { return coordinates_of_nonzero(s.b, s.in(0)); }},
    {"Unique", [](const Site& s) { return unique(s.b, s.in(0), s.result_type(1)); }},
    {"UniqueWithCounts", unique_with_counts},
    {"ListDiff", list_difference, "Memory grows with the product of the lengths"},
    {"UnravelIndex", unravel_index},
};

}  // namespace

/// Slices the positions of the elements, and scatters to those.
Value* update_slice(const Site& s) {
  Value* shape = shape_of(s.b, s.in(0));
  Value* positions = reshape(s.b, count_up_to(s.b, s.b.op(Op::Size, {s.in(0)})), shape);
  Value* chosen = strided_slice(s.b, positions, s.in(1), s.in(2), s.in(3), masks(s));
  Value* updates = s.b.reshape(s.op(Op::Expand, {s.in(4), shape_of(s.b, chosen)}), {-1});
  return reshape(s.b, s.op(Op::ScatterElements, {s.b.reshape(s.in(0), {-1}), s.b.reshape(chosen, {-1}), updates}),
                 shape);
}

Lowerings array_lowerings() { return kArrayLowerings; }

}  // namespace lathe::core::tensorflow
