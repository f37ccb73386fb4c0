// Elementwise operators, activations and reductions.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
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

Results bucketize(Call& c) {
  const auto* boundaries = c.node.get<std::vector<float>>("boundaries");
  if (boundaries == nullptr || boundaries->empty()) return fill(c.b, shape_of(c.b, c.in(0)), c.b.scalar(Int32, 0));
  // As in C++, an integer is compared with a float as a float.
  const ElementType type = c.in(0)->element() == Float64 ? Float64 : Float32;
  Value* limits = c.b.cast(c.b.constant(Tensor::of({std::ssize(*boundaries)}, *boundaries)), type);
  Value* below = c.b.op(Op::Less, {c.b.unsqueeze(c.b.cast(c.in(0), type), {-1}), limits});
  return c.b.reduce(Op::ReduceSum, c.b.cast(c.b.op(Op::Not, {below}), Int32), {-1}, false);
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

Results cast(Call& c) {
  const ElementType from = c.operand(0).element();
  const ElementType to = c.result().element();
  if (from == to) return c.raw(0);
  if (quantization_of(c.operand(0)) != nullptr && c.as_float) refuse("it reads the integers of a quantised tensor");
  Value* real = is_complex(from) ? part_of(c, 0) : c.data(0);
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

Results quantizes(Call& c) {
  const Quantization* wide = is_integer(c.raw(0)->element()) ? quantization_of(c.operand(0), true) : nullptr;
  return wide != nullptr ? dequantize(c.b, c.raw(0), *wide, c.as_float) : c.raw(0);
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
    {"BUCKETIZE", Computes, bucketize},
    {"CAST", Complex, cast},
    {"CEIL", Computes, unary, Op::Ceil},
    {"COMPLEX_ABS", Complex, [](Call& c) -> Results { return c.b.reduce(Op::ReduceL2, c.raw(0), {-1}, false); }},
    {"COS", Computes, unary, Op::Cos},
    {"CUMSUM", Computes,
     [](Call& c) -> Results { return cumulative_sum(c.b, c.in(0), c.raw(1), c.flag("exclusive"), c.flag("reverse")); }},
    {"DEQUANTIZE", Quantizes, dequantizes},
    {"DIV", Computes, binary, Op::Div},
    {"ELU", Computes, unary, Op::Elu},
    {"EQUAL", Computes, binary, Op::Equal},
    {"EXP", Computes, unary, Op::Exp},
    {"FAKE_QUANT", Computes, fake_quant},
    {"FLOOR", Computes, unary, Op::Floor},
    {"FLOOR_DIV", Computes, shared<floor_divide>},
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
    {"MEAN", Computes, reduces<Reduction::Mean>},
    {"MINIMUM", Moves, binary, Op::Min},
    {"MUL", Computes, multiply},
    {"MULTINOMIAL", Computes, multinomial},
    {"NEG", Computes, unary, Op::Neg},
    {"NOT_EQUAL", Computes, shared<not_equal>},
    {"POW", Computes, binary, Op::Pow},
    {"PRELU", Computes, prelu},
    {"QUANTIZE", Computes, quantizes},
    {"RANDOM_STANDARD_NORMAL", Computes, random_numbers, Op::RandomNormalLike},
    {"RANDOM_UNIFORM", Computes, random_numbers, Op::RandomUniformLike},
    {"REAL", Complex, [](Call& c) -> Results { return part_of(c, 0); }},
    {"REDUCE_ALL", Computes, reduces<Reduction::All>},
    {"REDUCE_ANY", Computes, reduces<Reduction::Any>},
    {"REDUCE_MAX", Moves, reduces<Reduction::Max>},
    {"REDUCE_MIN", Moves, reduces<Reduction::Min>},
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
