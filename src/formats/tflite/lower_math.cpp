// Elementwise operators, activations and reductions.

#include <algorithm>

#include <cmath>
#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/reductions.h"
#include "formats/tflite/call.h"
#include "ops/ops.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;
using enum ElementType;

Results unary(Call& c) { return apply(c.b, c.op, {c.in(0)}); }
Results binary(Call& c) { return apply(c.b, c.op, {c.in(0), c.in(1)}); }

template <Value* (*function)(Builder&, Value*, Value*)>
Results shared(Call& c) {
  return function(c.b, c.in(0), c.in(1));
}

template <Reduction reduction>
Results reduces(Call& c) {
  return reduce(c.b, reduction, c.in(0), c.raw(1), c.flag("keep_dims"));
}

template <Reduction reduction>
Results segments(Call& c) {
  return reduce_segments(c.b, reduction, c.in(0), c.raw(1), c.has(2) ? c.raw(2) : nullptr);
}

Results relu(Call& c) { return c.finish(c.real(0), 0, *bounds_of(c.node.type())); }

Results square(Call& c) {
  Value* x = c.in(0);
  return apply(c.b, Op::Mul, {x, x});
}

Results multiply(Call& c) {
  return c.operand(0).element() == Bool ? c.b.op(Op::And, {c.in(0), c.in(1)}) : apply(c.b, Op::Mul, {c.in(0), c.in(1)});
}

Results add_all(Call& c) {
  const Values terms = c.all();
  if (terms[0]->element() == Float32) return c.b.op(Op::Sum, terms);
  Value* sum = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) sum = apply(c.b, Op::Add, {sum, terms[i]});
  return sum;
}

Results hard_swish(Call& c) {
  Value* x = c.in(0);
  if (c.b.opset() >= 14 && x->element() == Float32) return c.b.op(Op::HardSwish, {x});
  return apply(c.b, Op::Mul, {x, apply(c.b, Op::HardSigmoid, {x}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}})});
}

Results leaky_relu(Call& c) { return apply(c.b, Op::LeakyRelu, {c.in(0)}, {{"alpha", c.node.get_float("alpha", 0)}}); }

Results prelu(Call& c) {
  if (c.raw(0)->rank() && c.raw(1)->rank() > c.raw(0)->rank()) refuse("its slopes have more axes than its input");
  return apply(c.b, Op::PRelu, {c.in(0), c.in(1)});
}

Results softmax(Call& c) {
  Value* x = c.in(0);
  const float beta = c.node.get_float("beta", 0);
  return apply(c.b, Op::Softmax, {beta == 1 ? x : apply(c.b, Op::Mul, {x, scalar_like(c.b, x, beta)})});
}

Results l2_normalization(Call& c) {
  constexpr double kLeastNorm = 1e-6;
  Value* x = c.in(0);
  return c.b.op(Op::Div, {x, clamp(c.b, c.b.reduce(Op::ReduceL2, x, {-1}, true), {.low = kLeastNorm})});
}

Results fake_quant(Call& c) {
  const auto limit = [&](std::string_view name) { return c.b.scalar(Float32, c.node.get_float(name, 0)); };
  return fake_quantize(c.b, c.in(0), limit("min"), limit("max"), static_cast<int>(c.integer("num_bits")),
                       c.flag("narrow_range"));
}

Results buckets(Call& c) {
  const auto* boundaries = c.node.get<std::vector<float>>("boundaries");
  return bucketize(c.b, c.in(0), boundaries != nullptr ? *boundaries : std::vector<float>());
}

/// LiteRT divides floats in float64, so 1 by 0.1 gives 9.
Results floor_quotient(Call& c) {
  Value* x = c.in(0);
  Value* y = c.in(1);
  int exponent = 0;
  const bool is_exact =
      !is_float(x->element()) || std::abs(std::frexp(y->constant_splat().value_or(0), &exponent)) == 0.5;
  if (is_exact) return floor_divide(c.b, x, y);
  return c.b.cast(floor_divide(c.b, c.b.cast(x, Float64), c.b.cast(y, Float64)), x->element());
}

Results mean(Call& c) {
  Value* x = c.in(0);
  Value* result = reduce(c.b, Reduction::Mean, x, c.raw(1), c.flag("keep_dims"));
  const bool may_be_nan = is_float(c.operand(0).element()) &&
                          may_reduce_nothing(x, c.raw(1), c.operand(0).is_input() ? nullptr : c.operand(0).shape());
  return may_be_nan ? nan_if_empty(c.b, result, x) : result;
}

/// LiteRT starts from the limit of the finite numbers, and passes over a NaN. Behind a layer this is a pool.
template <Reduction reduction>
Results extreme(Call& c) {
  constexpr bool kIsMax = reduction == Reduction::Max;
  Value* x = c.in(0);
  if (!is_float(x->element()) || follows_layer(x)) return reduces<reduction>(c);
  Value* limit = c.b.constant(finite_limit(x->element(), !kIsMax));
  x = select(c.b, apply(c.b, Op::IsNaN, {x}), limit, x);
  return apply(c.b, kIsMax ? Op::Max : Op::Min, {reduce(c.b, reduction, x, c.raw(1), c.flag("keep_dims")), limit});
}

Results arg(Call& c) { return arg_extreme(c.b, c.op, c.in(0), int_of(c.raw(1), "the axis"), c.result().element()); }

/// Runtimes draw other numbers from one seed, so only the distribution carries over.
Results random_numbers(Call& c) { return c.b.op(c.op, {fill(c.b, c.raw(0), c.b.scalar(Float32, 0))}); }

Results multinomial(Call& c) {
  return c.b.op(Op::Multinomial, {c.in(0)},
                {{"dtype", static_cast<std::int64_t>(c.result().element())},
                 {"sample_size", int_of(c.raw(1), "the number of samples")}});
}

Value* part_of(Call& c, int part) { return gather(c.b, c.raw(0), c.b.scalar(Int64, part), -1); }

/// Whether `value` only chooses rows of a table, perhaps from the end. A number that its type does not hold fails
/// there.
bool only_indexes(const Value& value) {
  return bit_width(value.element()) >= 32 && value.is_used() && std::ranges::all_of(value.uses(), [](const Use& use) {
           const std::string_view type = use.node->type();
           if (use.node->output() == nullptr) return false;
           const Node* next = type == "LESS" || type == "ADD" ? use.node->output()->sole_user() : use.node;
           if (next != nullptr && next->type() == "SELECT_V2" && next->output() != nullptr)
             next = next->output()->sole_user();
           return next != nullptr && next->type() == "GATHER" && (next != use.node || use.port == 1) &&
                  next->input(0) != nullptr && next->input(0)->is_initializer();
         });
}

Results cast(Call& c) {
  const ElementType from = c.operand(0).element();
  const ElementType to = c.result().element();
  if (from == to) return c.raw(0);
  if (quantization_of(c.operand(0)) != nullptr && c.as_float) refuse("it reads the integers of a quantised tensor");
  Value* real = is_complex(from) ? part_of(c, 0) : c.data(0);
  if (is_float(real->element()) && is_integer(to) && !only_indexes(c.result())) return saturating_cast(c.b, real, to);
  if (!is_complex(to)) return c.b.cast(real, to);
  if (to != Complex64) refuse("it gives complex128");
  real = c.b.cast(real, Float32);
  return pack(c.b, {real, fill_like(c.b, real, 0)}, -1);
}

Results bitcast(Call& c) {
  const ElementType from = c.operand(0).element();
  const ElementType to = c.result().element();
  if (from != to && (!is_integer(from) || !is_integer(to) || bit_width(from) != bit_width(to))) {
    refuse("it is not between integers of one width");
  }
  return c.b.cast(c.raw(0), to);
}

Results real_fft(Call& c) {
  require_opset(c.b, 17, "a Fourier transform");
  const Ints lengths = ints_of(c.raw(1), "the lengths");
  const std::int64_t rank = rank_of(c.raw(0));
  if (lengths.size() != 2 || rank < 2 || lengths[0] < 1 || lengths[1] < 1) refuse("it is not over two axes");
  // DFT wants a batch axis in front. The input is cut or padded here, as runtimes do not agree on `dft_length`.
  Value* missing = c.b.op(Op::Sub, {c.b.ints(lengths), sizes_of(c.b, c.raw(0), {rank - 2, rank - 1})});
  Value* x = c.b.op(Op::Pad, {c.raw(0), c.b.concat({c.b.ints(Ints(2 * rank - 2, 0)), missing}, 0)});
  x = c.b.unsqueeze(x, {0, rank + 1});
  const auto transform = [&](std::int64_t axis, std::int64_t onesided) {
    if (c.b.opset() < 20) return c.b.op(Op::DFT, {x}, {{"axis", axis}, {"onesided", onesided}});
    return c.b.op(Op::DFT, {x, nullptr, c.b.scalar(Int64, static_cast<double>(axis))}, {{"onesided", onesided}});
  };
  x = transform(rank, 1);
  if (lengths[0] > 1) x = transform(rank - 1, 0);
  return c.b.squeeze(x, {0});
}

/// float16 weights stay narrow. Biases and slopes are small, and as plain constants they fold into their neighbours.
Results dequantizes(Call& c) {
  const Tensor* half = c.raw(0)->element() == Float16 ? c.raw(0)->constant() : nullptr;
  if (half != nullptr && (c.as_float || std::count(half->dims().begin(), half->dims().end(), half->count()) != 0)) {
    const Tensor wide = ops::evaluate(Op::Cast, {*half}, {{"to", static_cast<std::int64_t>(Float32)}});
    if (wide) return c.b.constant(wide);
  }
  return c.b.cast(c.real(0), Float32);
}

/// QuantizeLinear gives no int32. A tie goes away from zero, as in LiteRT.
Value* quantize_to_int32(const Call& c, Value* real, const Quantization& steps) {
  if (steps.scales.size() != 1) refuse("its int32 result has several scales");
  Builder& b = c.b;
  Value* scaled = b.op(Op::Div, {real, b.scalar(Float64, steps.scales[0])});
  Value* rounded = b.op(Op::Add, {scaled, b.op(Op::Mul, {b.op(Op::Sign, {scaled}), b.scalar(Float64, 0.5)})});
  return b.op(Op::Add,
              {saturating_cast(b, rounded, Int32), b.scalar(Int32, static_cast<double>(steps.zero_points[0]))});
}

Results quantizes(Call& c) {
  const Quantization* from = is_integer(c.raw(0)->element()) ? quantization_of(c.operand(0), true) : nullptr;
  const Quantization* to = c.result().element() == Int32 ? quantization_of(c.result(), true) : nullptr;
  if (to == nullptr) return from != nullptr ? dequantize(c.b, c.raw(0), *from, c.as_float) : c.raw(0);
  Value* real = c.b.cast(c.raw(0), Float64);
  if (from != nullptr) {
    real = c.b.op(Op::Sub, {real, c.b.scalar(Float64, static_cast<double>(from->zero_points[0]))});
    real = c.b.op(Op::Mul, {real, c.b.scalar(Float64, from->scales[0])});
  }
  return quantize_to_int32(c, real, *to);
}

using enum Kind;

constexpr Lowering kMathLowerings[] = {
    {"ABS", Computes, unary, Op::Abs},
    {"ADD", Computes, binary, Op::Add},
    {"ADD_N", Computes, add_all},
    {"ARG_MAX", Moves, arg, Op::ArgMax},
    {"ARG_MIN", Moves, arg, Op::ArgMin},
    {"ATAN2", Computes, shared<arc_tangent2>},
    {"BITCAST", Quantizes, bitcast},
    {"BITWISE_XOR", Computes, binary, Op::BitwiseXor},
    {"BUCKETIZE", Computes, buckets},
    {"CAST", Complex, cast},
    {"CEIL", Computes, unary, Op::Ceil},
    {"COMPLEX_ABS", Complex, [](Call& c) -> Results { return c.b.reduce(Op::ReduceL2, c.raw(0), {-1}, false); }},
    {"COS", Computes, unary, Op::Cos},
    {"CUMSUM", Computes,
     [](Call& c) -> Results { return cumulative_sum(c.b, c.in(0), c.raw(1), c.flag("exclusive"), c.flag("reverse")); }},
    {"DEQUANTIZE", Quantizes, dequantizes},
    {"DIV", Computes, binary, Op::Div},
    {"ELU", Computes, unary, Op::Elu},
    {"EQUAL", Computes, shared<equal>},
    {"EXP", Computes, unary, Op::Exp},
    {"FAKE_QUANT", Computes, fake_quant},
    {"FLOOR", Computes, unary, Op::Floor},
    {"FLOOR_DIV", Computes, floor_quotient},
    {"FLOOR_MOD", Computes, shared<floor_modulo>},
    {"GELU", Computes, [](Call& c) -> Results { return gelu(c.b, c.in(0), c.flag("approximate")); }},
    {"GREATER", Computes, binary, Op::Greater},
    {"GREATER_EQUAL", Computes, binary, Op::GreaterOrEqual},
    {"HARD_SWISH", Computes, hard_swish},
    {"IMAG", Complex, [](Call& c) -> Results { return part_of(c, 1); }},
    {"L2_NORMALIZATION", Computes, l2_normalization},
    {"LEAKY_RELU", Computes, leaky_relu},
    {"LESS", Computes, binary, Op::Less},
    {"LESS_EQUAL", Computes, binary, Op::LessOrEqual},
    {"LOG", Computes, unary, Op::Log},
    {"LOGICAL_AND", Computes, binary, Op::And},
    {"LOGICAL_NOT", Computes, unary, Op::Not},
    {"LOGICAL_OR", Computes, binary, Op::Or},
    {"LOGISTIC", Computes, unary, Op::Sigmoid},
    {"LOG_SOFTMAX", Computes, unary, Op::LogSoftmax},
    {"MAXIMUM", Moves, binary, Op::Max},
    {"MEAN", Computes, mean},
    {"MINIMUM", Moves, binary, Op::Min},
    {"MUL", Computes, multiply},
    {"MULTINOMIAL", Computes, multinomial},
    {"NEG", Computes, unary, Op::Neg},
    {"NOT_EQUAL", Computes, shared<not_equal>},
    {"POW", Computes, shared<power>},
    {"PRELU", Computes, prelu},
    {"QUANTIZE", Computes, quantizes},
    {"RANDOM_STANDARD_NORMAL", Computes, random_numbers, Op::RandomNormalLike},
    {"RANDOM_UNIFORM", Computes, random_numbers, Op::RandomUniformLike},
    {"REAL", Complex, [](Call& c) -> Results { return part_of(c, 0); }},
    {"REDUCE_ALL", Computes, reduces<Reduction::All>},
    {"REDUCE_ANY", Computes, reduces<Reduction::Any>},
    {"REDUCE_MAX", Moves, extreme<Reduction::Max>},
    {"REDUCE_MIN", Moves, extreme<Reduction::Min>},
    {"REDUCE_PROD", Computes, reduces<Reduction::Product>},
    {"RELU", Quantizes, relu},
    {"RELU6", Quantizes, relu},
    {"RELU_0_TO_1", Quantizes, relu},
    {"RELU_N1_TO_1", Quantizes, relu},
    {"RFFT2D", Complex, real_fft},
    {"RIGHT_SHIFT", Computes, shared<shift_right>},
    {"ROUND", Computes, unary, Op::Round},
    {"RSQRT", Computes, [](Call& c) -> Results { return reciprocal_sqrt(c.b, c.in(0)); }},
    {"SEGMENT_SUM", Computes, segments<Reduction::Sum>},
    {"SIGN", Computes, unary, Op::Sign},
    {"SIN", Computes, unary, Op::Sin},
    {"SOFTMAX", Computes, softmax},
    {"SQRT", Computes, unary, Op::Sqrt},
    {"SQUARE", Computes, square},
    {"SQUARED_DIFFERENCE", Computes, shared<squared_difference>},
    {"STABLEHLO_ADD", Computes, binary, Op::Add},
    {"STABLEHLO_MAXIMUM", Computes, binary, Op::Max},
    {"STABLEHLO_MINIMUM", Computes, binary, Op::Min},
    {"STABLEHLO_MULTIPLY", Computes, multiply},
    {"SUB", Computes, binary, Op::Sub},
    {"SUM", Computes, reduces<Reduction::Sum>},
    {"TANH", Computes, unary, Op::Tanh},
    {"TOPK_V2", Moves, [](Call& c) -> Results { return top_k(c.b, c.in(0), c.raw(1), c.result(1).element()); }},
    {"UNSORTED_SEGMENT_MAX", Computes, segments<Reduction::Max>},
    {"UNSORTED_SEGMENT_MIN", Computes, segments<Reduction::Min>},
    {"UNSORTED_SEGMENT_PROD", Computes, segments<Reduction::Product>},
    {"UNSORTED_SEGMENT_SUM", Computes, segments<Reduction::Sum>},
};

}  // namespace

std::span<const Lowering> math_lowerings() { return kMathLowerings; }

}  // namespace lathe::core::tflite
