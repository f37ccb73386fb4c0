#include "formats/lowering/arrays.h"

#include <algorithm>

#include "base/limits.h"
#include "formats/lowering/arithmetic.h"
#include "ops/signature.h"
#include "target/target.h"

namespace lathe::core::lowering {
namespace {

using enum ElementType;

/// The product of the sizes of some axes, as an int64 vector of one element.
Value* extent_of(Builder& b, Value* x, const Ints& axes) {
  if (axes.empty()) return b.ints({1});
  Value* sizes = sizes_of(b, x, axes);
  return axes.size() == 1 ? sizes : b.reduce(Op::ReduceProd, sizes, {0}, true);
}

/// How many axes one index of a GatherND or a ScatterND covers.
std::int64_t index_depth(const Value* indices, const Value* x) {
  const std::optional<std::int64_t> depth = static_size(indices, -1);
  if (!depth) refuse("the length of an index is not known");
  if (*depth > rank_of(x)) refuse("an index is longer than the operand has axes");
  return *depth;
}

/// Keras has `where(i < 0, i + size, i)` before an embedding, which is what ONNX's Gather does by itself.
Value* without_wrapping(Value* indices, std::optional<std::int64_t> size) {
  const Node* choice = indices->producer(Op::Where);
  const Node* test = choice != nullptr ? choice->input(0)->producer(Op::Less) : nullptr;
  const Node* sum = choice != nullptr ? choice->input(1)->producer(Op::Add) : nullptr;
  if (!size || test == nullptr || sum == nullptr) return indices;
  const auto is_with = [&](const Node& node, std::int64_t number) {
    return node.input(0) == choice->input(2) && node.input(1)->rank() == 0U &&
           known_ints(node.input(1)) == Ints{number};
  };
  return is_with(*test, 0) && is_with(*sum, *size) ? choice->input(2) : indices;
}

const Node& find_distinct(Builder& b, Value* x) {
  return *b.node(Op::Unique, {b.cast(x, computing_type(b, Op::Unique, x->element()))}, {{"sorted", std::int64_t{0}}},
                 3);
}

}  // namespace

Value* pack(Builder& b, const Values& parts, std::int64_t axis) {
  Values raised;
  raised.reserve(parts.size());
  for (Value* part : parts) raised.push_back(b.unsqueeze(part, {axis}));
  return b.concat(raised, axis);
}

Values unpack(Builder& b, Value* x, std::int64_t axis, std::int64_t count) {
  if (count == 0) return {};
  Values parts = split_evenly(b, x, axis, count);
  for (Value*& part : parts) part = b.squeeze(part, {axis});
  return parts;
}

Values split_evenly(Builder& b, Value* x, std::int64_t axis, std::int64_t count) {
  if (count < 1) refuse("there are no parts");
  if (count == 1) return {x};
  if (const std::optional<std::int64_t> size = static_size(x, axis)) {
    if (*size % count != 0) refuse("the axis does not divide evenly");
    return b.split(x, axis, Ints(count, *size / count));
  }
  Attributes attributes{{"axis", axis}};
  if (b.opset() >= 18) attributes.emplace_back("num_outputs", count);
  return b.node(Op::Split, {x}, std::move(attributes), count)->outputs();
}

Values split(Builder& b, Value* x, std::int64_t axis, Value* sizes, std::int64_t count) {
  if (count <= 1) return split_evenly(b, x, axis, count);
  sizes = index_vector(b, sizes);
  if (static_size(sizes, 0).value_or(count) != count) refuse("there are not as many sizes as parts");
  const std::optional<Ints> known = known_ints(sizes);
  if (!known || std::count(known->begin(), known->end(), -1) != 0) {
    Value* others = b.op(Op::Add, {b.reduce(Op::ReduceSum, sizes, {0}, true), b.ints({1})});
    Value* rest = b.op(Op::Sub, {sizes_of(b, x, {axis}), others});
    sizes = b.op(Op::Where, {b.op(Op::Less, {sizes, b.ints({0})}), rest, sizes});
  }
  return b.node(Op::Split, {x, sizes}, {{"axis", axis}}, count)->outputs();
}

Value* squeeze(Builder& b, Value* x, const Ints& axes) {
  Ints chosen = axes;
  if (axes.empty()) {
    const std::optional<Ints> dims = x->type.static_dims();
    if (!dims) return b.op(Op::Squeeze, {x});
    for (std::int64_t axis = 0; axis < std::ssize(*dims); ++axis) {
      if ((*dims)[axis] == 1) chosen.push_back(axis);
    }
  } else if (x->rank()) {
    for (std::int64_t& axis : chosen) axis = front_axis(axis, rank_of(x));
  }
  std::sort(chosen.begin(), chosen.end());
  chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
  return b.squeeze(x, chosen);
}

Value* gather(Builder& b, Value* x, Value* indices, std::int64_t axis, std::int64_t batch_dims) {
  if (batch_dims < 0) batch_dims += rank_of(indices);
  if (batch_dims == 0) {
    indices = without_wrapping(indices, static_size(x, axis));
    return b.op(Op::Gather, {x, indices->element() == Int32 ? indices : b.cast(indices, Int64)}, {{"axis", axis}});
  }
  const std::int64_t rank = rank_of(x);
  axis = front_axis(axis, rank);
  if (batch_dims < 0 || batch_dims > axis || batch_dims > rank_of(indices)) refuse("batch_dims is out of range");
  // GatherND takes from the axis that follows the batch axes, so the axes between the two make way.
  Ints forward = axes_from(0, rank);
  std::rotate(forward.begin() + batch_dims, forward.begin() + axis, forward.begin() + axis + 1);
  Value* taken = b.op(Op::GatherND, {b.transpose(x, forward), b.unsqueeze(b.cast(indices, Int64), {-1})},
                      {{"batch_dims", batch_dims}});
  const std::int64_t index_axes = rank_of(indices) - batch_dims;
  Ints back = axes_from(0, rank - 1 + index_axes);
  std::rotate(back.begin() + batch_dims, back.begin() + batch_dims + index_axes, back.begin() + axis + index_axes);
  return b.transpose(taken, back);
}

Value* gather_nd(Builder& b, Value* x, Value* indices) { return b.op(Op::GatherND, {x, b.cast(indices, Int64)}); }

Value* scatter_nd(Builder& b, Value* indices, Value* updates, Value* shape) {
  return scatter_into(b, fill(b, shape, scalar_like(b, updates, 0)), indices, updates, "add");
}

Value* scatter_into(Builder& b, Value* x, Value* indices, Value* updates, std::string_view reduction) {
  indices = b.cast(indices, Int64);
  if (reduction == "none") return b.op(Op::ScatterND, {x, indices, updates});
  require_opset(b, reduction == "add" || reduction == "mul" ? 16 : 18, "a scatter that combines its updates");

  // ONNX Runtime's threads race on the repeated indices of a ScatterND. Its ScatterElements takes them in turn.
  const std::int64_t depth = index_depth(indices, x);
  Values strides;
  for (std::int64_t axis = 0; axis < depth; ++axis) strides.push_back(extent_of(b, x, axes_from(axis + 1, depth)));
  if (strides.empty()) refuse("an index is empty");
  if (depth > 1) indices = b.reduce(Op::ReduceSum, b.op(Op::Mul, {indices, b.concat(strides, 0)}), {-1}, true);
  Value* width = extent_of(b, x, axes_from(depth, rank_of(x)));
  Value* rows = b.op(Op::Flatten, {indices}, {{"axis", std::int64_t{-1}}});
  Value* table_shape = b.concat({sizes_of(b, rows, {0}), width}, 0);

  const ElementType type = x->element();
  const ElementType computing = type == Bool ? Int32 : computing_type(b, Op::Add, type);
  Value* result = b.op(Op::ScatterElements,
                       {b.op(Op::Flatten, {b.cast(x, computing)}, {{"axis", depth}}),
                        b.op(Op::Expand, {rows, table_shape}), reshape(b, b.cast(updates, computing), table_shape)},
                       {{"reduction", std::string(reduction)}});
  return b.cast(reshape(b, result, shape_of(b, x)), type);
}

Value* one_hot(Builder& b, Value* indices, Value* depth, Value* on, Value* off, std::int64_t axis) {
  // ONNX's OneHot counts a negative index from the end, and has kernels for few types.
  const ElementType type = indices->element() == Int32 ? Int32 : Int64;
  const std::int64_t trailing = axis == -1 ? 0 : rank_of(indices) - front_axis(axis, rank_of(indices) + 1);
  Value* classes = range(b, b.scalar(type, 0), b.cast(depth, type), b.scalar(type, 1));
  Value* hit =
      b.op(Op::Equal, {b.unsqueeze(b.cast(indices, type), {axis}), b.unsqueeze(classes, axes_from(1, trailing + 1))});
  if (on->constant_splat() == 1.0 && off->constant_splat() == 0.0) return b.cast(hit, on->element());
  return select(b, hit, as_scalar(b, on), as_scalar(b, off));
}

Value* coordinates_of_nonzero(Builder& b, Value* x) {
  if (x->rank() == 0U) refuse("the operand is a scalar");
  if (!target::default_target().runs(Op::NonZero, b.opset(), x->element())) x = b.cast(x, Bool);
  return b.transpose(b.op(Op::NonZero, {x}), {1, 0});
}

Values unique(Builder& b, Value* x, ElementType index_type) {
  Value* keys = x;
  if (is_float(x->element())) {
    // A NaN equals nothing, and would upset the runtime's sorting. Each gets a negative number of its own.
    Value* is_nan = apply(b, Op::IsNaN, {x});
    Value* numbers = find_distinct(b, select(b, is_nan, scalar_like(b, x, 0), x)).output(2);
    keys = select(b, is_nan, b.op(Op::Sub, {b.ints({-1}), count_up_to(b, sizes_of(b, x, {0}))}), numbers);
  }
  const Node& found = find_distinct(b, keys);
  Value* distinct = keys == x ? b.cast(found.output(0), x->element()) : gather(b, x, found.output(1), 0);
  return {distinct, b.cast(found.output(2), index_type)};
}

Value* count_up_to(Builder& b, Value* count) {
  return b.op(Op::Range, {b.scalar(Int64, 0), as_scalar(b, b.cast(count, Int64)), b.scalar(Int64, 1)});
}

Value* range_length(Builder& b, Value* start, Value* limit, Value* delta) {
  if (is_float(start->element())) {
    return b.cast(apply(b, Op::Ceil, {apply(b, Op::Div, {apply(b, Op::Sub, {limit, start}), delta})}), Int64);
  }
  return b.op(Op::Neg,
              {floor_divide(b, b.op(Op::Sub, {b.cast(start, Int64), b.cast(limit, Int64)}), b.cast(delta, Int64))});
}

Value* range(Builder& b, Value* start, Value* limit, Value* delta, Stepping stepping) {
  start = as_scalar(b, start);
  limit = as_scalar(b, limit);
  delta = as_scalar(b, delta);
  const ElementType type = start->element();
  if (!is_float(type) || (start->constant_splat() == 0.0 && delta->constant_splat() == 1.0)) {
    return apply(b, Op::Range, {start, limit, delta});
  }
  // ONNX Runtime finds the length in float64, and so may differ by one.
  Value* length = range_length(b, start, limit, delta);
  if (stepping == Stepping::Multiplies) {
    return apply(b, Op::Add, {start, apply(b, Op::Mul, {b.cast(count_up_to(b, length), type), delta})});
  }
  Value* terms = select(b, b.cast(count_up_to(b, length), Bool), delta, start);
  return apply(b, Op::CumSum, {terms, b.scalar(Int64, 0)});
}

Value* fill(Builder& b, Value* shape, Value* element) {
  shape = index_vector(b, shape);
  const Tensor* constant = element->constant();
  if (constant == nullptr || !constant->is_real() || constant->count() != 1 || constant->type() == BFloat16) {
    return b.op(Op::Expand, {as_scalar(b, element), shape});
  }
  return b.op(Op::ConstantOfShape, {shape}, {{"value", constant->reshaped({1})}});
}

Value* fill_like(Builder& b, Value* x, double number) { return fill(b, shape_of(b, x), scalar_like(b, x, number)); }

Value* broadcast_shapes(Builder& b, Value* first, Value* second) {
  const std::optional<std::int64_t> first_rank = static_size(first, 0);
  const std::optional<std::int64_t> second_rank = static_size(second, 0);
  if (!first_rank || !second_rank) refuse("the length of a shape is not known");
  const std::int64_t rank = std::max(*first_rank, *second_rank);
  if (rank > static_cast<std::int64_t>(kMaxRank)) refuse("a shape is too long");
  const auto widened = [&](Value* shape, std::int64_t length) {
    shape = index_vector(b, shape);
    return length == rank ? shape : b.concat({b.ints(Ints(rank - length, 1)), shape}, 0);
  };
  Value* left = widened(first, *first_rank);
  Value* result = b.op(Op::Where, {b.op(Op::Equal, {left, b.ints({1})}), widened(second, *second_rank), left});
  return b.cast(result, first->element());
}

}  // namespace lathe::core::lowering
