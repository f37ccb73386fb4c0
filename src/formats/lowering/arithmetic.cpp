#include "formats/lowering/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "ops/ops.h"

namespace lathe::core::lowering {
namespace {

using enum ElementType;

bool never_negative(const Value* x) {
  if (is_unsigned(x->element())) return true;
  const std::optional<Shape> values = ops::values_of(*x);
  return values && std::all_of(values->begin(), values->end(), [](const Dim& value) { return at_most(0, value); });
}

/// As `is_negative`, and true for -0 too.
Value* has_sign_bit(Builder& b, Value* x) {
  return is_negative(b, apply(b, Op::Add, {x, apply(b, Op::Reciprocal, {x})}));
}

Value* round_half_up(Builder& b, Value* x) { return b.op(Op::Floor, {b.op(Op::Add, {x, scalar_like(b, x, 0.5)})}); }

/// By squaring, for an exponent that is known.
Value* known_power(Builder& b, Value* x, std::int64_t exponent) {
  Value* result = nullptr;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = result != nullptr ? b.op(Op::Mul, {result, x}) : x;
    if (exponent > 1) x = b.op(Op::Mul, {x, x});
  }
  return result != nullptr ? result : fill_like(b, x, 1);
}

}  // namespace

Value* is_negative(Builder& b, Value* x) { return apply(b, Op::Less, {x, scalar_like(b, x, 0)}); }

Value* power(Builder& b, Value* x, Value* y) {
  const ElementType type = x->element();
  if (!is_integer(type) || (type == Int32 && is_count(x) && is_count(y))) return apply(b, Op::Pow, {x, y});
  // ONNX Runtime takes integers through a double, which neither holds 64 bits nor wraps.
  x = b.cast(x, Int64);
  if (const std::optional<Ints> known = known_ints(y); known && y->rank() == 0U && known->front() >= 0) {
    return b.cast(known_power(b, x, known->front()), type);
  }
  y = b.cast(y, Int64);
  Value* two = b.scalar(Int64, 2);
  const LoopBody next_bit = [&](Builder& inner, const Values& state) {
    Value* is_set = inner.cast(inner.op(Op::Mod, {state[2], two}), Bool);
    return Values{inner.op(Op::Where, {is_set, inner.op(Op::Mul, {state[0], state[1]}), state[0]}),
                  inner.op(Op::Mul, {state[1], state[1]}), inner.op(Op::Div, {state[2], two})};
  };
  Value* ones = fill_like(b, b.op(Op::Add, {x, y}), 1);
  return b.cast(while_loop(b, {{ones}, {x}, {y}}, {}, next_bit, b.scalar(Int64, bit_width(type)))[0], type);
}

Value* saturating_cast(Builder& b, Value* x, ElementType to) {
  const ElementType wide = bit_width(to) < 32 ? Int32 : to;
  if (bit_width(x->element()) < 32) x = b.cast(x, Float32);
  // The first number past the type is a power of two, which a float holds exactly.
  const double past = std::ldexp(1, bit_width(to) - (is_unsigned(to) ? 0 : 1));
  Value* within = b.cast(b.op(Op::Max, {x, scalar_like(b, x, is_unsigned(to) ? 0 : -past)}), wide);
  Value* largest = b.cast(b.constant(finite_limit(to, true)), wide);
  return b.cast(select(b, b.op(Op::Less, {x, scalar_like(b, x, past)}), within, largest), to);
}

Value* equal(Builder& b, Value* x, Value* y) {
  if (x->element() == String) require_opset(b, 19, "Equal on strings");
  return apply(b, Op::Equal, {x, y});
}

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
  return b.op(Op::Not, {equal(b, x, y)});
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

Value* bucketize(Builder& b, Value* x, const std::vector<float>& boundaries) {
  if (boundaries.empty()) return fill(b, shape_of(b, x), b.scalar(Int32, 0));
  // As in C++, an integer is compared with a float as a float.
  const ElementType type = x->element() == Float64 ? Float64 : Float32;
  Value* limits = b.cast(b.constant(Tensor::of({std::ssize(boundaries)}, boundaries)), type);
  Value* below = b.op(Op::Less, {b.unsqueeze(b.cast(x, type), {-1}), limits});
  return b.reduce(Op::ReduceSum, b.cast(b.op(Op::Not, {below}), Int32), {-1}, false);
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
  Value* clamped = low->rank() == 0U ? b.op(Op::Clip, {x, low, high}) : b.op(Op::Max, {b.op(Op::Min, {x, high}), low});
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

}  // namespace lathe::core::lowering
