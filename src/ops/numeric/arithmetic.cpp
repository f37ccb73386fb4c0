// Element-wise arithmetic, comparison and logic: the operators that compute on shapes as well as on weights.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <type_traits>

#include "base/text.h"
#include "ir/number_format.h"
#include "ops/numeric/lanes.h"
#include "ops/numeric/numeric.h"
#include "ops/numeric/shape_values.h"

namespace lathe::core::ops::numeric {
namespace {

using enum ElementType;

// Loops.

template <typename T, typename F>
inline void apply(void* x, const void* y, std::size_t count) {
  T* __restrict a = static_cast<T*>(x);
  const T* __restrict b = static_cast<const T*>(y);
  for (std::size_t i = 0; i < count; ++i) {
    if constexpr (std::is_invocable_v<F, T>) {
      a[i] = static_cast<T>(F()(a[i]));
    } else {
      a[i] = static_cast<T>(F()(a[i], b[i]));
    }
  }
}

/// Weights are float32 or narrower, so only that lane is worth a second copy.
template <typename F>
LATHE_VECTORISED void apply_float32(void* x, const void* y, std::size_t count) {
  apply<float, F>(x, y, count);
}

struct Loops {
  Loop float32 = nullptr;
  Loop float64 = nullptr;
  Loop int64 = nullptr;
  Loop uint64 = nullptr;

  Loop in(ElementType lane) const {
    if (is_float(lane)) return lane == Float32 ? float32 : float64;
    return lane == Int64 ? int64 : uint64;
  }
};

template <typename F>
constexpr Loops on_floats(F /*function*/) {
  return {apply_float32<F>, apply<double, F>};
}

/// Signed integers go through the unsigned loop, where overflow wraps.
template <typename F>
constexpr Loops on_bits(F /*function*/) {
  return {nullptr, nullptr, apply<std::uint64_t, F>, apply<std::uint64_t, F>};
}

template <typename F>
constexpr Loops on_all_wrapping(F /*function*/) {
  return {apply_float32<F>, apply<double, F>, apply<std::uint64_t, F>, apply<std::uint64_t, F>};
}

template <typename F>
constexpr Loops on_all(F /*function*/) {
  return {apply_float32<F>, apply<double, F>, apply<std::int64_t, F>, apply<std::uint64_t, F>};
}

template <typename T>
bool is_nan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}

template <typename T>
T magnitude(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fabs(x);
  } else {
    return x > 0 ? x : static_cast<T>(0 - static_cast<std::uint64_t>(x));
  }
}

template <typename T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return a % b;
  }
}

template <typename T>
T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if (rest == 0) return b > 0 ? T{0} : -T{0};
  return (rest > 0) != (b > 0) ? rest + b : rest;
}

constexpr Loops kAdd = on_all_wrapping([](auto a, auto b) { return a + b; });
constexpr Loops kAnd = on_bits([](auto a, auto b) { return a & b; });
constexpr Loops kOr = on_bits([](auto a, auto b) { return a | b; });
constexpr Loops kXor = on_bits([](auto a, auto b) { return a ^ b; });
constexpr Loops kFlooredMod = on_all([](auto a, auto b) { return floored_remainder(a, b); });
constexpr Loops kTruncatedMod = on_all([](auto a, auto b) { return truncated_remainder(a, b); });

// Shape values.

using Symbolic = Dim (*)(const Dim& a, const Dim& b);

void infer_with(Inference& in, Symbolic symbolic) {
  in.set_shape(0, broadcast_inputs(in));
  auto operands = symbolic != nullptr ? broadcast_values(in) : std::nullopt;
  if (!operands) return;
  Shape& result = operands->front();
  for (std::size_t i = 0; i < result.size(); ++i) {
    if (in.node.is(Op::Abs) || in.node.is(Op::Neg) || in.node.is(Op::Not)) result[i] = symbolic(result[i], {});
    for (std::size_t port = 1; port < operands->size(); ++port) result[i] = symbolic(result[i], (*operands)[port][i]);
  }
  offer_values(in, std::move(result));
}

// The operators that are no more than a loop.

struct Plain {
  Op op;
  Loops loops;
  Symbolic symbolic = nullptr;
  Traits traits = 0;
};

/// Marks an operator of one input, in a bit that no trait has.
constexpr Traits kUnary = Traits{1} << 63;

using D = const Dim&;

constexpr Plain kPlain[] = {
    {Op::Add, kAdd, [](D a, D b) { return a + b; }, kCommutative},
    {Op::Sum, kAdd, nullptr, kCommutative | kModerate},
    {Op::Sub, on_all_wrapping([](auto a, auto b) { return a - b; }), [](D a, D b) { return a - b; }},
    {Op::Mul, on_all_wrapping([](auto a, auto b) { return a * b; }), [](D a, D b) { return a * b; }, kCommutative},
    {Op::Div, on_all([](auto a, auto b) { return a / b; }), quotient, singular_at({1})},
    {Op::Max, on_all([](auto a, auto b) { return a < b || is_nan(b) ? b : a; }), max, kCommutative | picks(kAllPorts)},
    {Op::Min, on_all([](auto a, auto b) { return b < a || is_nan(b) ? b : a; }), min, kCommutative | picks(kAllPorts)},

    {Op::Neg, on_all_wrapping([](auto a) { return -a; }), [](D a, D) { return -a; }, kUnary},
    {Op::Abs, on_all([](auto a) { return magnitude(a); }), [](D a, D) { return absolute(a); }, kUnary},
    {Op::Relu, on_all([](auto a) { return a > 0 || is_nan(a) ? a : 0; }), nullptr, kUnary},
    {Op::Sign, on_all([](auto a) { return a > 0                 ? 1
                                          : a == 0 || is_nan(a) ? a
                                                                : -1; }), nullptr,
     kUnary | kBounded | steps_at({0})},
    {Op::Sqrt, on_floats([](auto a) { return std::sqrt(a); }), nullptr, kUnary | singular_at({0})},
    {Op::Reciprocal, on_floats([](auto a) { return 1 / a; }), nullptr, kUnary | kGrows | singular_at({0})},
    {Op::Floor, on_floats([](auto a) { return std::floor(a); }), nullptr, kUnary | kModerate | rounds()},
    {Op::Ceil, on_floats([](auto a) { return std::ceil(a); }), nullptr, kUnary | kModerate | rounds()},
    {Op::Round, on_floats([](auto a) { return std::nearbyint(a); }), nullptr, kUnary | kModerate | rounds()},

    {Op::Equal, on_all_wrapping([](auto a, auto b) { return a == b; }), is_equal, kCommutative | kComparison},
    {Op::Less, on_all([](auto a, auto b) { return a < b; }), is_less, kComparison},
    {Op::LessOrEqual, on_all([](auto a, auto b) { return a <= b; }), is_at_most, kComparison},
    {Op::Greater, on_all([](auto a, auto b) { return a > b; }), [](D a, D b) { return is_less(b, a); }, kComparison},
    {Op::GreaterOrEqual, on_all([](auto a, auto b) { return a >= b; }), [](D a, D b) { return is_at_most(b, a); },
     kComparison},

    {Op::Not, on_bits([](auto a) { return a == 0; }), [](D a, D) { return 1 - a; }, kUnary},
    {Op::And, kAnd, [](D a, D b) { return truth(a == 1 && b == 1, a == 0 || b == 0); }, kCommutative},
    {Op::Or, kOr, [](D a, D b) { return truth(a == 1 || b == 1, a == 0 && b == 0); }, kCommutative},
    {Op::Xor, kXor, [](D a, D b) { return 1 - is_equal(a, b); }, kCommutative},
    {Op::BitwiseNot, on_bits([](auto a) { return ~a; }), nullptr, kUnary},
    {Op::BitwiseAnd, kAnd, nullptr, kCommutative},
    {Op::BitwiseOr, kOr, nullptr, kCommutative},
    {Op::BitwiseXor, kXor, nullptr, kCommutative},
};

const Plain& plain(Op op) {
  return *std::find_if(std::begin(kPlain), std::end(kPlain), [op](const Plain& row) { return row.op == op; });
}

Tensor map_inputs(const Evaluation& e, ElementType lane, Body body) {
  const bool real = std::all_of(e.inputs.begin(), e.inputs.end(), [](const Tensor& x) { return x && x.is_real(); });
  return real ? map_elements(e.inputs, lane, e.outputs[0].element, e.output_dims(), std::move(body)) : Tensor();
}

/// Runs `loops` on the only input, or from left to right over several.
std::vector<Tensor> run(const Evaluation& e, const Loops& loops, bool unary = false) {
  const ElementType lane = lane_of(e.inputs[0].type());
  const Loop loop = loops.in(lane);
  if (loop == nullptr) return {};
  return only(map_inputs(e, lane, [loop, unary](std::span<void* const> blocks, std::size_t count) {
    for (void* block : blocks.subspan(unary ? 0 : 1)) loop(blocks[0], block, count);
  }));
}

/// Integer division traps on a zero divisor, and on the lowest number over -1.
bool can_divide(const Tensor& a, const Tensor& b) {
  if (!is_integer(a.type())) return true;
  if (!all_elements(b, [](double x) { return x != 0; })) return false;
  const double lowest = -std::ldexp(1.0, bit_width(a.type()) - 1);
  return all_elements(b, [](double x) { return x != -1; }) || all_elements(a, [&](double x) { return x != lowest; });
}

/// Replaces the strings among the inputs by numbers, equal for equal ones; gives the string of each number.
std::vector<std::string> number_strings(Evaluation& e) {
  std::map<std::string, std::int64_t> numbers;
  std::vector<std::string> strings;
  for (Tensor& input : e.inputs) {
    if (input.type() != String) continue;
    Ints elements;
    for (const std::string& text : input.strings()) {
      const auto [entry, is_new] = numbers.emplace(text, std::ssize(strings));
      if (is_new) strings.push_back(text);
      elements.push_back(entry->second);
    }
    input = Tensor::of(input.dims(), elements);
  }
  return strings;
}

std::vector<Tensor> evaluate_plain(const Evaluation& e) {
  const Plain& row = plain(e.op);
  if (e.op == Op::Div && !can_divide(e.inputs[0], e.inputs[1])) return {};
  if (e.op == Op::Equal && e.inputs[0].type() == String) {
    Evaluation numbered = e;
    number_strings(numbered);
    return run(numbered, row.loops);
  }
  return run(e, row.loops, (row.traits & kUnary) != 0);
}

// The others.

void infer_broadcast(Inference& in) { infer_with(in, nullptr); }

void infer_mod(Inference& in) {
  const Symbolic floored = [](D a, D b) { return b == 0 ? Dim() : floor_mod(a, b); };
  const Symbolic toward_zero = [](D a, D b) { return a - quotient(a, b) * b; };
  infer_with(in, in.get_int("fmod") == 0 ? floored : toward_zero);
}

std::vector<Tensor> evaluate_mod(const Evaluation& e) {
  if (!can_divide(e.inputs[0], e.inputs[1])) return {};
  if (e.get_int("fmod") == 0) return run(e, kFlooredMod);
  // ONNX Runtime takes integers through float64 here.
  const auto exact = [](const Tensor& x) { return all_elements(x, [](double v) { return std::fabs(v) < 0x1p53; }); };
  if (is_integer(e.inputs[0].type()) && !(exact(e.inputs[0]) && exact(e.inputs[1]))) return {};
  return run(e, kTruncatedMod);
}

std::vector<Tensor> evaluate_mean(const Evaluation& e) {
  return only(map_inputs(e, Float64, [](std::span<void* const> blocks, std::size_t count) {
    for (void* block : blocks.subspan(1)) kAdd.float64(blocks[0], block, count);
    for (double& x : std::span(static_cast<double*>(blocks[0]), count)) x /= static_cast<double>(blocks.size());
  }));
}

std::vector<Tensor> evaluate_pow(const Evaluation& e) {
  const ElementType type = e.inputs[0].type();
  if (e.inputs[1].count() == 1 && e.inputs[1].splat() == 2 && is_float(type)) {
    const Tensor base = e.inputs[0].reshaped(e.output_dims());
    return run({Op::Mul, e.opset, {}, {base, base}, e.outputs}, plain(Op::Mul).loops);
  }
  const auto power = [](double a, double b) { return std::pow(a, b); };
  const Tensor result = map_elements(
      e.inputs, Float64, is_float(type) ? type : Float64, e.output_dims(),
      [](std::span<void* const> x, std::size_t count) { apply<double, decltype(power)>(x[0], x[1], count); });
  return only(is_float(type) ? result : exact_integers(result, type));
}

void infer_bit_shift(Inference& in) {
  const std::string_view direction = in.get_string("direction");
  if (direction != "LEFT" && direction != "RIGHT") {
    in.reject(fmt::format("expected the direction LEFT or RIGHT, found {}", quote(direction)));
  }
  infer_broadcast(in);
}

std::vector<Tensor> evaluate_bit_shift(const Evaluation& e) {
  // Before opset 28 a shift by the width or more is whatever the processor makes of it.
  const int width = bit_width(e.inputs[0].type());
  if (e.opset < 28 && !all_elements(e.inputs[1], [width](double x) { return x < width; })) return {};
  if (e.get_string("direction") == "LEFT") return run(e, on_bits([](auto a, auto b) { return b < 64 ? a << b : 0; }));
  if (is_unsigned(e.inputs[0].type())) return run(e, on_bits([](auto a, auto b) { return b < 64 ? a >> b : 0; }));
  return run(e, on_bits([](auto a, auto b) { return static_cast<std::int64_t>(a) >> (b < 64 ? b : 63); }));
}

std::vector<Tensor> evaluate_prelu(const Evaluation& e) {
  if (is_unsigned(e.inputs[0].type())) return run(e, on_bits([](auto a, auto) { return a; }));
  Loops loops = on_floats([](auto a, auto slope) { return a >= 0 ? a : a * slope; });
  loops.int64 = on_bits([](auto a, auto slope) { return static_cast<std::int64_t>(a) > 0 ? a : a * slope; }).int64;
  return run(e, loops);
}

void infer_where(Inference& in) {
  infer_broadcast(in);
  auto operands = broadcast_values(in);
  if (!operands) return;
  Shape& result = operands->front();
  for (std::size_t i = 0; i < result.size(); ++i) {
    const Dim& yes = (*operands)[1][i];
    const Dim& no = (*operands)[2][i];
    result[i] = result[i] == 1 || yes == no ? yes : result[i] == 0 ? no : Dim();
  }
  offer_values(in, std::move(result));
}

template <typename T>
void select(std::span<void* const> blocks, std::size_t count) {
  T* __restrict condition = static_cast<T*>(blocks[0]);
  for (std::size_t i = 0; i < count; ++i) {
    const T yes = static_cast<const T*>(blocks[1])[i];
    const T no = static_cast<const T*>(blocks[2])[i];
    condition[i] = condition[i] != 0 ? yes : no;
  }
}

std::vector<Tensor> evaluate_where(const Evaluation& e) {
  const ElementType type = e.inputs[1].type();
  if (type != String) {
    const ElementType lane = lane_of(type);
    const auto body = lane == Float32 ? select<float> : lane == Float64 ? select<double> : select<std::uint64_t>;
    return only(map_inputs(e, lane, body));
  }
  Evaluation numbered = e;
  const std::vector<std::string> strings = number_strings(numbered);
  const Tensor numbers = map_elements(numbered.inputs, Int64, Int64, e.output_dims(), select<std::uint64_t>);
  if (!numbers) return {};
  std::vector<std::string> chosen;
  for (const std::int64_t number : numbers.to_ints()) chosen.push_back(strings[static_cast<std::size_t>(number)]);
  return {Tensor(numbers.dims(), std::move(chosen))};
}

void infer_clip(Inference& in) {
  same_shape(in);
  for (const std::size_t port : {1, 2}) {
    if (const Shape* bound = in.shape(port)) agree(in, 1, element_count(*bound), "the number of elements of a bound");
  }
  auto values = gives_values(in) ? in.values(0) : std::nullopt;
  if (!values) return;
  for (Dim& value : *values) {
    if (in.has(1)) value = max(value, scalar_value(in, 1));
    if (in.has(2)) value = min(value, scalar_value(in, 2));
  }
  offer_values(in, std::move(*values));
}

std::vector<Tensor> evaluate_clip(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  const ElementType lane = lane_of(x.type());
  // A bound that is left out is the largest finite number, so infinities are clipped all the same.
  const auto bound = [&](std::size_t port, std::string_view name, double sign) {
    if (e.has(port)) return e.inputs[port].reshaped({});
    if (e.attribute(name) != nullptr) return Tensor::scalar(lane, e.get_float(name));
    if (is_float(lane)) return Tensor::scalar(lane, sign * largest_finite(x.type()));
    return Tensor::scalar(lane, lane == UInt64 && sign < 0 ? 0 : sign * HUGE_VAL);
  };
  const Tensor low = bound(1, "min", -1);
  const Tensor high = bound(2, "max", 1);
  if (std::isnan(low.to_reals()[0]) || std::isnan(high.to_reals()[0])) return {};
  const Loop raise = loop_of(Op::Max, lane);
  const Loop lower = loop_of(Op::Min, lane);
  return only(map_elements({x, low, high}, lane, x.type(), x.dims(), [=](std::span<void* const> b, std::size_t n) {
    raise(b[0], b[1], n);
    lower(b[0], b[2], n);
  }));
}

}  // namespace

Loop loop_of(Op op, ElementType lane) { return plain(op).loops.in(lane); }

Family arithmetic_family() {
  static const std::vector<Operator> operators = [] {
    std::vector<Operator> rows = {
        {Op::BitShift, infer_bit_shift, evaluate_bit_shift, kElementwise},
        {Op::Clip, infer_clip, evaluate_clip, kElementwise | picks({0, 1, 2}) | kSettingInputs},
        {Op::Mean, infer_broadcast, evaluate_mean, kElementwise | kCommutative | kModerate},
        {Op::Mod, infer_mod, evaluate_mod, kElementwise | rounds({0, 1}) | singular_at({1})},
        {Op::Pow, infer_broadcast, evaluate_pow, kElementwise | kGrows | singular_at({0})},
        {Op::PRelu, infer_broadcast, evaluate_prelu, kElementwise | kModerate},
        {Op::Where, infer_where, evaluate_where, kElementwise | moves({1, 2})},
    };
    const ShapeFunction infer = [](Inference& in) { infer_with(in, plain(in.node.op()).symbolic); };
    for (const Plain& row : kPlain) {
      rows.push_back({row.op, infer, evaluate_plain, (row.traits & ~kUnary) | kElementwise});
    }
    return rows;
  }();
  return operators;
}

}  // namespace lathe::core::ops::numeric
