#include "formats/lowering/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "formats/lowering/arrays.h"
#include "ir/number_format.h"
#include "ops/ops.h"

namespace lathe::core::lowering {
namespace {

using enum ElementType;

/// With more segments than this, a scatter takes fewer nodes than a reduction for each.
constexpr std::int64_t kMaxUnrolledSegments = 8;

bool never_negative(const Value* x) {
  if (is_unsigned(x->element())) return true;
  const std::optional<std::vector<Dim>> values = ops::values_of(*x);
  return values && std::all_of(values->begin(), values->end(), [](const Dim& value) { return at_most(0, value); });
}

Value* is_negative(Builder& b, Value* x) { return apply(b, Op::Less, {x, scalar_like(b, x, 0)}); }

/// As `is_negative`, and true for -0 too.
Value* has_sign_bit(Builder& b, Value* x) {
  return is_negative(b, apply(b, Op::Add, {x, apply(b, Op::Reciprocal, {x})}));
}

Value* round_half_up(Builder& b, Value* x) { return b.op(Op::Floor, {b.op(Op::Add, {x, scalar_like(b, x, 0.5)})}); }

Op operator_of(Reduction reduction) {
  constexpr std::array kOperators{Op::ReduceSum, Op::ReduceMean, Op::ReduceProd, Op::ReduceMax,
                                  Op::ReduceMin, Op::ReduceMax,  Op::ReduceMin};
  return kOperators[static_cast<std::size_t>(reduction)];
}

/// The largest finite number of a type, or the lowest.
Tensor finite_limit(ElementType type, bool largest) {
  const int width = bit_width(type);
  if (!is_integer(type)) {
    // The bits of the largest number come just before those of infinity.
    const double limit = decode_real(type, encode_real(type, std::numeric_limits<double>::infinity()) - 1);
    return Tensor::scalar(type, largest ? limit : -limit);
  }
  const auto signed_max = static_cast<std::int64_t>((std::uint64_t{1} << (width - 1)) - 1);
  const std::int64_t limit = is_unsigned(type) ? (largest ? -1 : 0) : (largest ? signed_max : -signed_max - 1);
  return Tensor::from_ints(type, {}, {&limit, 1});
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

}  // namespace

Value* floor_divide(Builder& b, Value* x, Value* y) {
  const ElementType type = x->element();
  if (is_float(type)) return apply(b, Op::Floor, {apply(b, Op::Div, {x, y})});
  if (never_negative(x) && never_negative(y)) return apply(b, Op::Div, {x, y});
  if (type != Int64) {
    // (x - x mod y) / y, in a type where the difference cannot overflow.
    x = b.cast(x, Int64);
    y = b.cast(y, Int64);
    return b.cast(b.op(Op::Div, {b.op(Op::Sub, {x, b.op(Op::Mod, {x, y})}), y}), type);
  }
  // The two quotients differ, by one, just where the two remainders do.
  Value* differ = not_equal(b, floor_modulo(b, x, y), truncate_modulo(b, x, y));
  return b.op(Op::Sub, {b.op(Op::Div, {x, y}), b.cast(differ, Int64)});
}

Value* floor_modulo(Builder& b, Value* x, Value* y) {
  if (!is_float(x->element())) return apply(b, Op::Mod, {x, y});
  Value* rest = truncate_modulo(b, x, y);
  Value* signs_differ = is_negative(b, apply(b, Op::Mul, {apply(b, Op::Sign, {rest}), y}));
  return select(b, signs_differ, apply(b, Op::Add, {rest, y}), rest);
}

Value* truncate_divide(Builder& b, Value* x, Value* y) {
  Value* quotient = apply(b, Op::Div, {x, y});
  if (!is_float(x->element())) return quotient;
  return select(b, is_negative(b, quotient), apply(b, Op::Ceil, {quotient}), apply(b, Op::Floor, {quotient}));
}

Value* truncate_modulo(Builder& b, Value* x, Value* y) {
  // ONNX Runtime takes integers through a double for `fmod`, which does not hold 64 bits.
  if (is_float(x->element()) || bit_width(x->element()) < 64) {
    return apply(b, Op::Mod, {x, y}, {{"fmod", std::int64_t{1}}});
  }
  return apply(b, Op::Sub, {x, apply(b, Op::Mul, {apply(b, Op::Div, {x, y}), y})});
}

Value* not_equal(Builder& b, Value* x, Value* y) {
  if (x->element() == Bool) return b.op(Op::Xor, {x, y});
  return b.op(Op::Not, {apply(b, Op::Equal, {x, y})});
}

Value* reciprocal_sqrt(Builder& b, Value* x) { return apply(b, Op::Reciprocal, {apply(b, Op::Sqrt, {x})}); }

Value* squared_difference(Builder& b, Value* x, Value* y) {
  Value* difference = apply(b, Op::Sub, {x, y});
  // Runtimes look for a Pow when they fuse a layer normalisation.
  if (x->element() == Float32) return b.op(Op::Pow, {difference, b.scalar(Float32, 2)});
  return apply(b, Op::Mul, {difference, difference});
}

Value* arc_tangent2(Builder& b, Value* y, Value* x) {
  // Equal magnitudes are set apart for the sake of 0/0 and inf/inf.
  Value* diagonal = apply(b, Op::Equal, {apply(b, Op::Abs, {x}), apply(b, Op::Abs, {y})});
  Value* unit_slope = apply(b, Op::Mul, {apply(b, Op::Sign, {x}), apply(b, Op::Sign, {y})});
  Value* angle = apply(b, Op::Atan, {select(b, diagonal, unit_slope, apply(b, Op::Div, {y, x}))});
  Value* half_turn =
      select(b, has_sign_bit(b, y), scalar_like(b, x, -std::numbers::pi), scalar_like(b, x, std::numbers::pi));
  return select(b, has_sign_bit(b, x), apply(b, Op::Add, {angle, half_turn}), angle);
}

Value* gelu(Builder& b, Value* x, bool approximate) {
  if (b.opset() >= 20) return apply(b, Op::Gelu, {x}, {{"approximate", std::string(approximate ? "tanh" : "none")}});
  // The operations are in the order that ONNX Runtime fuses.
  const ElementType type = x->element();
  x = b.cast(x, computing_type(b, approximate ? Op::Tanh : Op::Erf, type));
  const auto with = [&](Op op, Value* value, double number) { return b.op(op, {value, scalar_like(b, x, number)}); };
  if (!approximate) {
    Value* gate = with(Op::Add, b.op(Op::Erf, {with(Op::Div, x, std::numbers::sqrt2)}), 1);
    return b.cast(with(Op::Mul, b.op(Op::Mul, {x, gate}), 0.5), type);
  }
  Value* cubic = b.op(Op::Add, {x, with(Op::Mul, with(Op::Pow, x, 3), 0.044715)});
  Value* gate = with(Op::Add, b.op(Op::Tanh, {with(Op::Mul, cubic, std::sqrt(2 / std::numbers::pi))}), 1);
  return b.cast(b.op(Op::Mul, {with(Op::Mul, x, 0.5), gate}), type);
}

Value* shift_right(Builder& b, Value* x, Value* count) {
  const ElementType type = x->element();
  Value* most = scalar_like(b, count, bit_width(type) - 1);
  count = b.cast(apply(b, Op::Clip, {count, scalar_like(b, count, 0), most}), UInt64);
  const auto shifted = [&](Value* value) {
    return b.cast(b.op(Op::BitShift, {b.cast(value, UInt64), count}, {{"direction", std::string("RIGHT")}}), type);
  };
  if (is_unsigned(type)) return shifted(x);
  // For a negative x, x >> n is ~(~x >> n).
  Value* negative = is_negative(b, x);
  const auto flipped = [&](Value* value) {
    return select(b, negative, apply(b, Op::Sub, {scalar_like(b, x, -1), value}), value);
  };
  return flipped(shifted(flipped(x)));
}

Steps steps_between(Builder& b, Value* low, Value* high, int bits, bool narrow_range) {
  if (bits < 2 || bits > 16) refuse("the number of bits must be from 2 to 16");
  Value* first = scalar_like(b, low, narrow_range ? 1 : 0);
  Value* last = scalar_like(b, low, (1 << bits) - 1);
  Value* scale = b.op(Op::Div, {b.op(Op::Sub, {high, low}), b.op(Op::Sub, {last, first})});
  Value* divisor = select(b, b.op(Op::Equal, {low, high}), scalar_like(b, low, 1), scale);
  Value* zero = b.op(Op::Clip, {b.op(Op::Sub, {first, b.op(Op::Div, {low, divisor})}), first, last});
  return {first, last, round_half_up(b, zero), scale, divisor};
}

Value* fake_quantize(Builder& b, Value* x, Value* low, Value* high, int bits, bool narrow_range) {
  const Steps steps = steps_between(b, low, high, bits, narrow_range);
  low = b.op(Op::Mul, {b.op(Op::Sub, {steps.first, steps.zero_point}), steps.scale});
  high = b.op(Op::Mul, {b.op(Op::Sub, {steps.last, steps.zero_point}), steps.scale});
  Value* clamped = low->rank() == 0U ? b.op(Op::Clip, {x, low, high}) : b.op(Op::Min, {b.op(Op::Max, {x, low}), high});
  Value* inverse = b.op(Op::Div, {scalar_like(b, x, 1), steps.divisor});
  Value* taken = round_half_up(b, b.op(Op::Mul, {b.op(Op::Sub, {clamped, low}), inverse}));
  return b.op(Op::Add, {b.op(Op::Mul, {taken, steps.scale}), low});
}

Value* select(Builder& b, Value* condition, Value* x, Value* y) {
  if (x->element() != UInt64) return apply(b, Op::Where, {condition, x, y});
  // No type holds these numbers, but int64 holds their bits.
  return b.cast(b.op(Op::Where, {condition, b.cast(x, Int64), b.cast(y, Int64)}), UInt64);
}

Value* select_rows(Builder& b, Value* condition, Value* x, Value* y) {
  if (rank_of(condition) == 1) condition = b.unsqueeze(condition, axes_from(1, rank_of(x->rank() ? x : y)));
  return select(b, condition, x, y);
}

Value* batch_matmul(Builder& b, Value* x, Value* y, bool transpose_x, bool transpose_y) {
  const auto swapped = [&](Value* value) {
    Ints perm = axes_from(0, rank_of(value));
    if (perm.size() < 2) refuse("an operand is not a matrix");
    std::iter_swap(perm.end() - 2, perm.end() - 1);
    return b.transpose(value, perm);
  };
  return apply(b, Op::MatMul, {transpose_x ? swapped(x) : x, transpose_y ? swapped(y) : y});
}

Value* reduce(Builder& b, Reduction reduction, Value* x, Value* axes, bool keep_dims) {
  std::optional<Ints> known = known_ints(axes);
  if (known && (known->empty() || x->rank() == 0U)) return x;
  const Op op = operator_of(reduction);
  const ElementType type = x->element();
  // In uint8, the maximum of nothing is false and the minimum true.
  Value* data = b.cast(x, type == Bool ? UInt8 : computing_type(b, op, type));
  if (!known) {
    if (op != Op::ReduceSum) require_opset(b, 18, "a reduction over axes that are not constant");
    const Attributes attributes{{"keepdims", std::int64_t{keep_dims}}, {"noop_with_empty_axes", std::int64_t{1}}};
    return b.cast(b.op(op, {data, index_vector(b, axes)}, attributes), type);
  }
  if (x->rank()) {
    for (std::int64_t& axis : *known) axis = front_axis(axis, rank_of(x));
  }
  std::sort(known->begin(), known->end());
  known->erase(std::unique(known->begin(), known->end()), known->end());
  return b.cast(b.reduce(op, data, *known, keep_dims), type);
}

Value* arg_extreme(Builder& b, Op op, Value* x, std::int64_t axis, ElementType index_type) {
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

Value* reduce_segments(Builder& b, Reduction reduction, Value* x, Value* ids, Value* count) {
  ids = b.cast(ids, Int64);
  Value* one = b.ints({1});
  if (count == nullptr) {
    Value* last = b.reduce(Op::ReduceMax, b.concat({index_vector(b, ids), b.ints({-1})}, 0), {0}, true);
    count = b.op(Op::Add, {last, one});
  }
  count = index_vector(b, count);
  if (Value* unrolled = reduce_known_segments(b, reduction, x, ids, count)) return unrolled;

  const bool is_extreme = reduction == Reduction::Max || reduction == Reduction::Min;
  Value* neutral = is_extreme ? b.constant(finite_limit(x->element(), reduction == Reduction::Min))
                              : scalar_like(b, x, reduction == Reduction::Product ? 1 : 0);
  const std::string_view name =
      is_extreme ? (reduction == Reduction::Max ? "max" : "min") : (reduction == Reduction::Product ? "mul" : "add");
  // What is dropped goes to one more row.
  Value* shape = b.concat({b.op(Op::Add, {count, one}), sizes_of(b, x, axes_from(rank_of(ids), rank_of(x)))}, 0);
  Value* rows = b.unsqueeze(select(b, is_negative(b, ids), as_scalar(b, count), ids), {-1});
  return b.slice(scatter_into(b, fill(b, shape, neutral), rows, x, name), {0}, {-1}, {0});
}

}  // namespace lathe::core::lowering
