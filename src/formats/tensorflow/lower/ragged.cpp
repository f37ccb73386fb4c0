// A ragged tensor is its items in a row, and for each ragged axis the splits between the rows, or the row of each item.

#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {
namespace {

using enum ElementType;

/// One ragged axis, in int64.
struct Partition {
  Value* splits;
  Value* rows;  // Of each item.
};

Value* splits_of_lengths(const Site& s, Value* lengths) {
  return s.b.pad(cumulative_sum(s.b, lengths, s.b.scalar(Int64, 0), false, false), {1, 0});
}

Partition by_splits(const Site& s, Value* splits) { return {s.int64(splits), row_of_each_item(s, splits)}; }

/// The place of each item within its row.
Value* columns_of(const Site& s, const Partition& axis) {
  return s.op(Op::Sub, {count_up_to(s.b, sizes_of(s.b, axis.rows, {0})), gather(s.b, axis.splits, axis.rows, 0)});
}

/// A row of coordinates for each item, and the sizes of the smallest box around all.
std::pair<Value*, Value*> locate_items(const Site& s, const std::vector<Partition>& axes) {
  Values sizes{s.op(Op::Sub, sizes_of(s.b, axes.front().splits, {0}), 1)};
  Value* coordinates = nullptr;
  for (const Partition& axis : axes) {
    Value* columns = columns_of(s, axis);
    Value* outer = coordinates != nullptr ? gather(s.b, coordinates, axis.rows, 0) : s.b.unsqueeze(axis.rows, {1});
    coordinates = s.b.concat({outer, s.b.unsqueeze(columns, {1})}, 1);
    sizes.push_back(one_past_largest(s.b, columns));
  }
  return {coordinates, s.b.concat(sizes, 0)};
}

std::vector<Partition> partitions_of(const Site& s) {
  const auto& kinds = *s.node.get<std::vector<std::string>>("row_partition_types");
  const Values tensors = s.inputs(3);
  if (kinds.size() != tensors.size()) refuse("it does not have a kind for each partition");
  std::vector<Partition> axes;
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    if (kinds[i] == "ROW_SPLITS") {
      axes.push_back(by_splits(s, with_rank(tensors[i], 1)));
    } else if (kinds[i] == "VALUE_ROWIDS" && i > 0) {
      Value* rows = s.int64(with_rank(tensors[i], 1));
      Value* count = axes.empty() ? tensors[0] : sizes_of(s.b, axes.back().rows, {0});
      axes.push_back({splits_of_lengths(s, count_ids(s.b, rows, count)), rows});
    } else if (kinds[i] != "FIRST_DIM_SIZE" || i > 0) {
      refuse("its partitions are neither splits nor rows");
    }
  }
  if (axes.empty()) refuse("it has no ragged axis");
  return axes;
}

/// A size of -1 in the shape that is asked for, or a scalar as that shape, stands for what the items need.
Value* ragged_to_dense(const Site& s) {
  const std::vector<Partition> axes = partitions_of(s);
  auto [coordinates, shape] = locate_items(s, axes);
  Value* items = s.in(1);
  const std::int64_t depth = std::ssize(axes) + 1;
  const std::int64_t rank = depth + rank_of(items) - 1;
  shape = s.b.concat({shape, sizes_of(s.b, items, axes_from(1, rank_of(items)))}, 0);
  if (rank_of(s.in(0)) == 1) {
    Value* asked = s.int64(s.in(0));
    shape = select(s.b, is_negative(s.b, asked), shape, asked);
    Value* excess = s.op(Op::GreaterOrEqual, {coordinates, s.b.slice(shape, {0}, {depth}, {0})});
    Value* fits = s.op(Op::Not, {reduce(s.b, Reduction::Any, excess, s.b.ints({1}), false)});
    for (Value** part : {&coordinates, &items})
      *part = s.b.op(Op::Compress, {*part, fits}, {{"axis", std::int64_t{0}}});
    if (rank > depth) {
      Value* growth =
          s.op(Op::Sub, {s.b.slice(shape, {depth}, {rank}, {0}), sizes_of(s.b, items, axes_from(1, rank_of(items)))});
      if (known_ints(growth) != Ints(rank - depth, 0))
        items = s.op(Op::Pad, {items, s.b.concat({s.b.ints(Ints(rank_of(items) + 1, 0)), growth}, 0),
                               s.in(2)->rank() == 0U ? s.in(2) : nullptr});
    }
  }
  return scatter_into(s.b, s.b.op(Op::Expand, {s.in(2), shape}), coordinates, items, "none");
}

Values ragged_to_sparse(const Site& s) {
  std::vector<Partition> axes;
  for (Value* splits : s.inputs(0, 1)) axes.push_back(by_splits(s, splits));
  const auto [coordinates, shape] = locate_items(s, axes);
  Value* items = s.inputs().back();
  if (rank_of(items) != 1) refuse("its items are no scalars");
  return {coordinates, items, shape};
}

Values ragged_range(const Site& s) {
  Value* lengths = s.op(Op::Max, s.b.reshape(range_length(s.b, s.in(0), s.in(1), s.in(2)), {-1}), 0);
  const Partition axis = by_splits(s, splits_of_lengths(s, lengths));
  const auto of_row = [&](Value* x) { return x->rank() == 0U ? x : gather(s.b, x, axis.rows, 0); };
  Value* steps = s.b.cast(columns_of(s, axis), s.result_type(1));
  return {axis.splits, s.op(Op::Add, {of_row(s.in(0)), s.op(Op::Mul, {steps, of_row(s.in(2))})})};
}

Values ragged_gather(const Site& s) {
  const Values operands = s.inputs();
  Value* indices = operands.back();
  Values results;
  // Each further axis of the indices becomes a ragged one whose rows are equally long.
  Value* row_count = s.b.ints({1});
  for (std::int64_t axis = 1; axis < rank_of(indices); ++axis) {
    row_count = s.op(Op::Mul, {row_count, sizes_of(s.b, indices, {axis - 1})});
    results.push_back(s.op(Op::Mul, {count_up_to(s.b, s.op(Op::Add, row_count, 1)), sizes_of(s.b, indices, {axis})}));
  }
  Value* chosen = s.b.reshape(s.int64(indices), {-1});
  for (Value* given : s.inputs(0, 2)) {
    Value* starts = gather(s.b, s.int64(given), chosen, 0);
    Value* ends = gather(s.b, s.int64(given), s.op(Op::Add, chosen, 1), 0);
    const Partition axis = by_splits(s, splits_of_lengths(s, s.op(Op::Sub, {ends, starts})));
    results.push_back(axis.splits);
    chosen = s.op(Op::Add, {gather(s.b, starts, axis.rows, 0), columns_of(s, axis)});
  }
  if (rank_of(indices) == 0) results.erase(results.begin());
  results.push_back(gather(s.b, operands[operands.size() - 2], chosen, 0));
  if (results.size() != s.node.outputs().size()) refuse("its ragged ranks do not suit its indices");
  return results;
}

constexpr Lowering kRaggedLowerings[] = {
    {"RaggedTensorToTensor", ragged_to_dense},
    {"RaggedTensorToSparse", ragged_to_sparse, "Items that are scalars"},
    {"RaggedRange", ragged_range},
    {"RaggedGather", ragged_gather},
};

}  // namespace

/// An item's row is the number of rows that end at or before it.
Value* row_of_each_item(const Site& s, Value* splits) {
  splits = s.int64(splits);
  Value* ends = s.b.slice(splits, {1}, {std::numeric_limits<std::int64_t>::max()}, {0});
  Value* places = s.op(Op::Add, gather(s.b, splits, s.b.ints({-1}), 0), 1);
  return s.b.slice(cumulative_sum(s.b, count_ids(s.b, ends, places), s.b.scalar(Int64, 0), false, false), {0}, {-1},
                   {0});
}

Lowerings ragged_lowerings() { return kRaggedLowerings; }

}  // namespace lathe::core::tensorflow
