#include "formats/lowering/reductions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"

namespace lathe::core::lowering {
namespace {

using enum ElementType;

/// With more segments than this, a scatter takes fewer nodes than a reduction for each.
constexpr std::int64_t kMaxUnrolledSegments = 8;

Op operator_of(Reduction reduction) {
  constexpr std::array kOperators{Op::ReduceSum, Op::ReduceMean, Op::ReduceProd, Op::ReduceMax,
                                  Op::ReduceMin, Op::ReduceMax,  Op::ReduceMin};
  return kOperators[static_cast<std::size_t>(reduction)];
}

/// A reduction for each segment, which shape inference can follow. Null unless the segments are few, known and filled.
Value* reduce_known_segments(Builder& b, Reduction reduction, Value* x, const Value* ids, const Value* count) {
  const std::optional<Ints> known = known_ints(ids);
  const std::optional<Ints> segments = known_ints(count);
  if (!known || ids->rank() != 1U || !segments || segments->size() != 1) return nullptr;
  if (segments->front() < 1 || segments->front() > kMaxUnrolledSegments) return nullptr;
  std::vector<Ints> members(segments->front());
  for (std::size_t row = 0; row < known->size(); ++row) {
    const std::int64_t id = (*known)[row];
    if (id >= segments->front()) refuse("a segment id is out of range");
    if (id >= 0) members[id].push_back(static_cast<std::int64_t>(row));
  }
  if (std::any_of(members.begin(), members.end(), [](const Ints& rows) { return rows.empty(); })) return nullptr;
  Values parts;
  for (const Ints& rows : members) {
    Value* part = b.op(Op::Gather, {x, b.ints(rows)});
    parts.push_back(rows.size() == 1 ? part : reduce(b, reduction, part, b.ints({0}), true));
  }
  return b.concat(parts, 0);
}

/// Counted from the front where the rank is known, in order, and each once.
Ints distinct(Ints axes, const Value* x) {
  if (x->rank()) {
    for (std::int64_t& axis : axes) axis = front_axis(axis, rank_of(x));
  }
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

/// ONNX's operator, on a type that it has.
Value* reduce_as_onnx(Builder& b, Op op, Value* x, Value* axes, bool keep_dims) {
  if (const std::optional<Ints> known = known_ints(axes)) return b.reduce(op, x, distinct(*known, x), keep_dims);
  if (op != Op::ReduceSum) require_opset(b, 18, "a reduction over axes that are not constant");
  const Attributes attributes{{"keepdims", std::int64_t{keep_dims}}, {"noop_with_empty_axes", std::int64_t{1}}};
  return b.op(op, {x, index_vector(b, axes)}, attributes);
}

/// ONNX Runtime adds integers in a double. That is exact for 2^31 pieces of 21 bits, which are therefore added apart.
Value* exact_sum(Builder& b, Value* x, Value* axes, bool keep_dims) {
  const bool is_wide = bit_width(x->element()) == 64;
  x = b.cast(x, Int64);
  Values sums;
  for (int shift = 42; is_wide && shift > 0; shift -= 21) {
    Value* unit = b.scalar(Int64, std::ldexp(1, shift));
    Value* piece = b.op(Op::Div, {x, unit});
    x = b.op(Op::Sub, {x, b.op(Op::Mul, {piece, unit})});
    sums.push_back(b.op(Op::Mul, {reduce_as_onnx(b, Op::ReduceSum, piece, axes, keep_dims), unit}));
  }
  Value* total = reduce_as_onnx(b, Op::ReduceSum, x, axes, keep_dims);
  for (Value* sum : sums) total = b.op(Op::Add, {total, sum});
  return total;
}

Value* exact_mean(Builder& b, Value* x, Value* axes, bool keep_dims) {
  Value* sum = exact_sum(b, x, axes, keep_dims);
  const auto at_least_one = [&](Value* number) { return b.op(Op::Max, {number, b.scalar(Int64, 1)}); };
  Value* count = b.op(Op::Div, {b.op(Op::Size, {x}), at_least_one(b.op(Op::Size, {sum}))});
  return apply(b, Op::Div, {b.cast(sum, x->element()), b.cast(at_least_one(count), x->element())});
}

/// ONNX Runtime multiplies integers in a double too, so here they go one slice at a time.
Value* exact_product(Builder& b, Value* x, const Ints& axes, bool keep_dims) {
  x = b.cast(x, Int64);
  for (const std::int64_t axis : axes) {
    Value* ones = fill_like(b, b.reduce(Op::ReduceSum, x, {axis}, true), 1);
    const LoopBody multiply = [&](Builder& inner, const Values& product) {
      Value* slice = gather(inner, x, inner.unsqueeze(inner.graph().inputs()[0], {0}), axis);
      return Values{inner.op(Op::Mul, {product[0], slice})};
    };
    x = while_loop(b, {{ones}}, {}, multiply, as_scalar(b, sizes_of(b, x, {axis})))[0];
  }
  return keep_dims ? x : b.squeeze(x, axes);
}

/// Null where ONNX Runtime's own arithmetic is exact.
Value* reduce_exactly(Builder& b, Reduction reduction, Value* x, Value* axes, bool keep_dims) {
  if (!is_integer(x->element())) return nullptr;
  if (reduction == Reduction::Product && !is_count(x, /*takes_narrow=*/false)) {
    const std::optional<Ints> known = known_ints(axes);
    return known ? exact_product(b, x, distinct(*known, x), keep_dims) : nullptr;
  }
  if (reduction == Reduction::Sum && !is_count(x)) return exact_sum(b, x, axes, keep_dims);
  const bool is_wide_mean = reduction == Reduction::Mean && bit_width(x->element()) == 64 && !is_count(x);
  return is_wide_mean ? exact_mean(b, x, axes, keep_dims) : nullptr;
}

}  // namespace

Value* reduce(Builder& b, Reduction reduction, Value* x, Value* axes, bool keep_dims) {
  if (const std::optional<Ints> known = known_ints(axes); known && (known->empty() || x->rank() == 0U)) return x;
  const ElementType type = x->element();
  if (Value* exact = reduce_exactly(b, reduction, x, axes, keep_dims)) return b.cast(exact, type);
  const Op op = operator_of(reduction);
  // In uint8, the maximum of nothing is false and the minimum true.
  const ElementType computing = type == Bool ? UInt8 : computing_type(b, op, type);
  Value* result = reduce_as_onnx(b, op, b.cast(x, computing), axes, keep_dims);
  const bool is_extreme = reduction == Reduction::Max || reduction == Reduction::Min;
  if (is_extreme && is_integer(type) && computing != type && may_reduce_nothing(x, axes)) {
    // The extreme of nothing is the limit of the type, and not of the wider one.
    Value* limit = b.cast(b.constant(finite_limit(type, reduction == Reduction::Min)), computing);
    result = b.op(reduction == Reduction::Max ? Op::Max : Op::Min, {result, limit});
  }
  return b.cast(result, type);
}

Value* extreme_or_nan(Builder& b, Reduction reduction, Value* x, Value* axes, bool keep_dims) {
  Value* result = reduce(b, reduction, x, axes, keep_dims);
  if (!is_float(x->element()) || result == x || follows_layer(x)) return result;
  Value* nans = select(b, apply(b, Op::IsNaN, {x}), x, scalar_like(b, x, 0));
  return apply(b, Op::Add, {result, reduce(b, Reduction::Sum, nans, axes, keep_dims)});
}

bool may_reduce_nothing(const Value* x, const Value* axes, const Shape* stored) {
  const std::optional<Ints> known = known_ints(axes);
  if (!known || !x->shape()) return true;
  return x->rank() > 0U && std::any_of(known->begin(), known->end(), [&](std::int64_t given) {
           const std::int64_t axis = front_axis(given, rank_of(x));
           const Dim& size = (*x->shape())[axis];
           if (size.is_number()) return size == 0;
           const bool is_fixed = stored != nullptr && stored->size() == x->rank() && (*stored)[axis].number() > 0;
           return !is_fixed && !at_most(1, size) && !(rank_of(x) >= 4 && axis > 0);
         });
}

Value* nan_if_empty(Builder& b, Value* mean, Value* x) {
  Value* has_elements = b.cast(b.op(Op::Size, {x}), Bool);
  return select(b, has_elements, mean, scalar_like(b, mean, std::numeric_limits<double>::quiet_NaN()));
}

Value* arg_extreme(Builder& b, Op op, Value* x, std::int64_t axis, ElementType index_type) {
  if (is_float(x->element()) && !follows_layer(x)) {
    const double worst = (op == Op::ArgMax ? -1 : 1) * std::numeric_limits<double>::infinity();
    x = select(b, apply(b, Op::IsNaN, {x}), scalar_like(b, x, worst), x);
  }
  return b.cast(apply(b, op, {x}, {{"axis", axis}, {"keepdims", std::int64_t{0}}}), index_type);
}

Values top_k(Builder& b, Value* x, Value* k, ElementType index_type) {
  Value* data = b.cast(x, computing_type(b, Op::TopK, x->element()));
  const Node* node = b.node(Op::TopK, {data, index_vector(b, k)}, {}, 2);
  return {b.cast(node->output(0), x->element()), b.cast(node->output(1), index_type)};
}

Value* cumulative_sum(Builder& b, Value* x, Value* axis, bool exclusive, bool reverse) {
  return apply(b, Op::CumSum, {x, b.cast(as_scalar(b, axis), Int64)},
               {{"exclusive", std::int64_t{exclusive}}, {"reverse", std::int64_t{reverse}}});
}

Value* reduce_segments(Builder& b, Reduction reduction, Value* x, Value* ids, Value* count, Value* neutral) {
  ids = b.cast(ids, Int64);
  count = count != nullptr ? index_vector(b, count) : one_past_largest(b, ids);
  if (Value* unrolled = reduce_known_segments(b, reduction, x, ids, count)) return unrolled;

  const bool is_extreme = reduction == Reduction::Max || reduction == Reduction::Min;
  if (neutral == nullptr) {
    neutral = is_extreme ? b.constant(finite_limit(x->element(), reduction == Reduction::Min))
                         : scalar_like(b, x, reduction == Reduction::Product ? 1 : 0);
  }
  const std::string_view name =
      is_extreme ? (reduction == Reduction::Max ? "max" : "min") : (reduction == Reduction::Product ? "mul" : "add");
  // What is dropped goes to one more row.
  Value* shape =
      b.concat({b.op(Op::Add, {count, b.ints({1})}), sizes_of(b, x, axes_from(rank_of(ids), rank_of(x)))}, 0);
  Value* rows = b.unsqueeze(select(b, is_negative(b, ids), as_scalar(b, count), ids), {-1});
  return b.slice(scatter_into(b, fill(b, shape, neutral), rows, x, name), {0}, {-1}, {0});
}

Value* count_ids(Builder& b, Value* ids, Value* count) {
  return reduce_segments(b, Reduction::Sum, fill(b, shape_of(b, ids), b.scalar(Int64, 1)), ids, count);
}

Value* one_past_largest(Builder& b, Value* numbers) {
  Value* largest = b.reduce(Op::ReduceMax, b.concat({index_vector(b, numbers), b.ints({-1})}, 0), {0}, true);
  return b.op(Op::Add, {largest, b.ints({1})});
}

}  // namespace lathe::core::lowering
