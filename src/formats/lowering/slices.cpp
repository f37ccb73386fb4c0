// The part of arrays.h that takes ranges of a tensor, or adds to its edges.

#include <algorithm>
#include <limits>

#include "base/checked.h"
#include "base/limits.h"
#include "formats/lowering/arrays.h"
#include "ops/ops.h"

namespace lathe::core::lowering {
namespace {

constexpr std::int64_t kToEnd = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t kToStart = std::numeric_limits<std::int64_t>::min();

/// Element `index` of an int64 vector, as a vector: a constant if it is known, whatever the others are.
Value* entry(Builder& b, Value* vector, std::int64_t index) {
  if (const std::optional<Shape> values = ops::values_of(*vector)) {
    if (index >= std::ssize(*values)) refuse("the operands differ in length");
    if (const std::optional<std::int64_t> number = (*values)[index].number()) return b.ints({*number});
  }
  // A vector that was packed from single numbers gives them back.
  const Node* cast = vector->producer(Op::Cast);
  const Node* packed = (cast != nullptr ? cast->input(0) : vector)->producer(Op::Concat);
  const auto is_single = [](const Value* part) { return part->type.static_dims() == Ints{1}; };
  if (packed != nullptr && packed->input(index) != nullptr &&
      std::all_of(packed->inputs().begin(), packed->inputs().end(), is_single)) {
    return b.cast(packed->input(index), ElementType::Int64);
  }
  return static_size(vector, 0) == 1 ? vector : b.slice(vector, {index}, {index + 1}, {0});
}

std::optional<std::int64_t> known_int(const Value* value) {
  const std::optional<Ints> known = known_ints(value);
  return known && known->size() == 1 ? std::optional(known->front()) : std::nullopt;
}

/// `number < 0 ? if_negative : otherwise`, with no node where the sign is known.
Value* by_sign(Builder& b, Value* number, Value* if_negative, Value* otherwise) {
  if (const std::optional<std::int64_t> known = known_int(number)) return *known < 0 ? if_negative : otherwise;
  return b.op(Op::Where, {b.op(Op::Less, {number, b.ints({0})}), if_negative, otherwise});
}

std::int64_t entry_count(const Value* vector) {
  const std::optional<std::int64_t> count = static_size(vector, 0);
  if (!count) refuse("the number of sliced axes is not known");
  if (*count >= static_cast<std::int64_t>(kMaxRank)) refuse("there are too many sliced axes");
  return *count;
}

/// Collects the ranges of one Slice.
class Ranges {
 public:
  void add(std::int64_t axis, Value* start, Value* end, Value* step) {
    if (known_int(start) == 0 && known_int(end) == kToEnd && known_int(step) == 1) return;
    axes_.push_back(axis);
    starts_.push_back(start);
    ends_.push_back(end);
    steps_.push_back(step);
    strided_ |= known_int(step) != 1;
  }

  bool empty() const { return axes_.empty(); }

  Value* take(Builder& b, Value* x) const {
    if (axes_.empty()) return x;
    return b.op(Op::Slice,
                {x, b.concat(starts_, 0), b.concat(ends_, 0), b.ints(axes_), strided_ ? b.concat(steps_, 0) : nullptr});
  }

 private:
  Ints axes_;
  Values starts_, ends_, steps_;
  bool strided_ = false;
};

/// An axis, and the scalar index that takes it away.
using Picks = std::vector<std::pair<std::int64_t, Value*>>;

/// A Gather for each pick, unless a Slice and a Squeeze do with fewer nodes.
Value* take_and_pick(Builder& b, Value* x, Ranges ranges, const Picks& picks) {
  const auto is_known = [](const auto& pick) { return known_int(pick.second).has_value(); };
  if (picks.size() + (ranges.empty() ? 0 : 1) > 2 && std::all_of(picks.begin(), picks.end(), is_known)) {
    Ints picked;
    for (const auto& [axis, index] : picks) {
      const std::int64_t first = *known_int(index);
      ranges.add(axis, b.ints({first}), b.ints({first == -1 || first == kToEnd ? kToEnd : first + 1}), b.ints({1}));
      picked.push_back(axis);
    }
    return b.squeeze(ranges.take(b, x), picked);
  }
  x = ranges.take(b, x);
  for (auto pick = picks.rbegin(); pick != picks.rend(); ++pick) {
    x = b.op(Op::Gather, {x, pick->second}, {{"axis", pick->first}});
  }
  return x;
}

/// Going backwards from before the first element, TensorFlow takes nothing, where ONNX would take that element.
Value* backward_end(Builder& b, Value* x, std::int64_t axis, Value* start, Value* end, Value* step) {
  if (known_int(step) > 0 || known_int(start) >= -1) return end;
  Value* from_front = b.op(Op::Add, {b.op(Op::Min, {start, b.ints({0})}), sizes_of(b, x, {axis})});
  return by_sign(b, step, by_sign(b, from_front, b.ints({0}), end), end);
}

/// `start`, counted from the front and kept within the axis.
Value* true_start(Builder& b, Value* x, std::int64_t axis, Value* start, Value* step) {
  Value* size = sizes_of(b, x, {axis});
  Value* least = by_sign(b, step, b.ints({-1}), b.ints({0}));
  Value* from_front = by_sign(b, start, b.op(Op::Add, {start, size}), start);
  return b.op(Op::Min, {b.op(Op::Max, {from_front, least}), b.op(Op::Add, {size, least})});
}

/// Mirrors `x` about its edges, which are repeated.
Value* pad_symmetric(Builder& b, Value* x, Value* pads) {
  const std::int64_t rank = rank_of(x);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    Value* before = entry(b, pads, axis);
    Value* after = entry(b, pads, rank + axis);
    Value* axes = b.ints({axis});
    Value* back = b.ints({-1});
    Values parts{x};
    if (known_int(before) != 0) {
      parts.insert(parts.begin(), reverse(b, b.op(Op::Slice, {x, b.ints({0}), before, axes}), {axis}));
    }
    if (known_int(after) != 0) parts.push_back(b.op(Op::Slice, {x, back, b.op(Op::Sub, {back, after}), axes, back}));
    x = b.concat(parts, axis);
  }
  return x;
}

}  // namespace

Value* strided_slice(Builder& b, Value* x, Value* begin, Value* end, Value* strides, const SliceMasks& masks) {
  begin = index_vector(b, begin);
  end = index_vector(b, end);
  strides = index_vector(b, strides);
  const std::int64_t count = entry_count(static_size(strides, 0) ? strides : begin);
  const auto has = [](std::int64_t mask, std::int64_t index) { return (mask >> index & 1) != 0; };

  Ranges ranges;
  Picks picks;
  Ints new_axes;
  std::int64_t axis = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if (has(masks.ellipsis, i)) {
      std::int64_t later = 0;
      for (std::int64_t j = i + 1; j < count; ++j) {
        if (has(masks.ellipsis, j)) refuse("there is more than one ellipsis");
        later += has(masks.new_axis, j) ? 0 : 1;
      }
      if (rank_of(x) - later < axis) refuse("there are more indices than axes");
      axis = rank_of(x) - later;
    } else if (has(masks.new_axis, i)) {
      new_axes.push_back(axis - std::ssize(picks) + std::ssize(new_axes));
    } else if (x->rank() && axis >= rank_of(x)) {
      refuse("there are more indices than axes");
    } else if (has(masks.shrink_axis, i)) {
      picks.emplace_back(axis++, as_scalar(b, entry(b, begin, i)));
    } else {
      Value* step = entry(b, strides, i);
      if (known_int(step) == 0) refuse("a stride is 0");
      Value* start = has(masks.begin, i) ? by_sign(b, step, b.ints({-1}), b.ints({0})) : entry(b, begin, i);
      Value* stop = has(masks.end, i) ? by_sign(b, step, b.ints({kToStart}), b.ints({kToEnd})) : entry(b, end, i);
      if (masks.ends_are_offsets && !has(masks.end, i))
        stop = b.op(Op::Add, {true_start(b, x, axis, start, step), stop});
      ranges.add(axis, start, has(masks.begin, i) ? stop : backward_end(b, x, axis, start, stop, step), step);
      ++axis;
    }
  }
  return b.unsqueeze(take_and_pick(b, x, std::move(ranges), picks), new_axes);
}

Value* slice(Builder& b, Value* x, Value* begin, Value* size) {
  begin = index_vector(b, begin);
  size = index_vector(b, size);
  const std::optional<Ints> starts = known_ints(begin);
  const std::optional<Ints> sizes = known_ints(size);
  if (starts && sizes) {
    if (starts->size() != sizes->size()) refuse("the operands differ in length");
    Ranges ranges;
    for (std::int64_t axis = 0; axis < std::ssize(*starts); ++axis) {
      const std::int64_t stop = checked_add((*starts)[axis], (*sizes)[axis]).value_or(kToEnd);
      const bool to_end = (*sizes)[axis] < 0 || static_size(x, axis) == stop;
      ranges.add(axis, b.ints({(*starts)[axis]}), b.ints({to_end ? kToEnd : stop}), b.ints({1}));
    }
    return ranges.take(b, x);
  }
  Value* end = b.op(Op::Add, {begin, size});
  const std::optional<Shape> values = ops::values_of(*size);
  if (!values || !std::all_of(values->begin(), values->end(), [](const Dim& value) { return at_most(0, value); })) {
    end = b.op(Op::Where, {b.op(Op::Less, {size, b.ints({0})}), b.ints({kToEnd}), end});
  }
  return b.op(Op::Slice, {x, begin, end});
}

Value* reverse(Builder& b, Value* x, const Ints& axes) {
  if (axes.empty()) return x;
  return b.slice(x, Ints(axes.size(), -1), Ints(axes.size(), kToStart), axes, Ints(axes.size(), -1));
}

Value* reverse_sequence(Builder& b, Value* x, Value* lengths, std::int64_t sequence_axis, std::int64_t batch_axis) {
  const std::int64_t rank = rank_of(x);
  sequence_axis = front_axis(sequence_axis, rank);
  batch_axis = front_axis(batch_axis, rank);
  if (sequence_axis == batch_axis) refuse("the sequence axis is the batch axis");
  // ONNX wants the two axes in front, in either order.
  Ints perm{std::min(sequence_axis, batch_axis), std::max(sequence_axis, batch_axis)};
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (axis != sequence_axis && axis != batch_axis) perm.push_back(axis);
  }
  Ints inverse(perm.size());
  for (std::int64_t axis = 0; axis < rank; ++axis) inverse[perm[axis]] = axis;
  const std::int64_t time_axis = sequence_axis < batch_axis ? 0 : 1;
  Value* reversed = b.op(Op::ReverseSequence, {b.transpose(x, perm), index_vector(b, lengths)},
                         {{"batch_axis", 1 - time_axis}, {"time_axis", time_axis}});
  return b.transpose(reversed, inverse);
}

Value* pad(Builder& b, Value* x, Value* paddings, PadMode mode, Value* fill) {
  Value* pads = index_vector(b, b.transpose(b.cast(paddings, ElementType::Int64), {1, 0}));
  const std::optional<Ints> known = known_ints(pads);
  const auto all_within = [&](std::int64_t most) {
    return known && std::all_of(known->begin(), known->end(), [&](std::int64_t n) { return n >= 0 && n <= most; });
  };
  if (all_within(0)) return x;
  if (mode == PadMode::Reflect) return apply(b, Op::Pad, {x, pads}, {{"mode", std::string("reflect")}});
  if (mode == PadMode::Constant) return apply(b, Op::Pad, {x, pads, fill != nullptr ? as_scalar(b, fill) : nullptr});
  return all_within(1) ? apply(b, Op::Pad, {x, pads}, {{"mode", std::string("edge")}}) : pad_symmetric(b, x, pads);
}

}  // namespace lathe::core::lowering
