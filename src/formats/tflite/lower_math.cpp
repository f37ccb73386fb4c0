// Elementwise operators, activations and reductions.

#include <algorithm>

#include <cmath>
#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/reductions.h"
#include "formats/tflite/site.h"
#include "ops/ops.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;
using enum ElementType;

Results unary(Site& s) { return s.op(s.same, {s.in(0)}); }
Results binary(Site& s) { return s.op(s.same, {s.in(0), s.in(1)}); }

template <Value* (*function)(Builder&, Value*, Value*)>
Results shared(Site& s) {
  return function(s.b, s.in(0), s.in(1));
}

template <Reduction reduction>
Results reduces(Site& s) {
  return reduce(s.b, reduction, s.in(0), s.raw(1), s.flag("keep_dims"));
}

template <Reduction reduction>
Results segments(Site& s) {
  return reduce_segments(s.b, reduction, s.in(0), s.raw(1), s.has(2) ? s.raw(2) : nullptr);
}

Results relu(Site& s) { return s.finish(s.real(0), 0, *bounds_of(s.node.type())); }

Results square(Site& s) {
  Value* x = s.in(0);
  return s.op(Op::Mul, {x, x});
}

Results multiply(Site& s) {
  return s.operand(0).element() == Bool ? s.b.op(Op::And, {s.in(0), s.in(1)}) : s.op(Op::Mul, {s.in(0), s.in(1)});
}

Results add_all(Site& s) {
  const Values terms = s.all();
  if (terms[0]->element() == Float32) return s.b.op(Op::Sum, terms);
  Value* sum = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) sum = s.op(Op::Add, {sum, terms[i]});
  return sum;
}

Results hard_swish(Site& s) {
  Value* x = s.in(0);
  if (s.b.opset() >= 14 && x->element() == Float32) return s.b.op(Op::HardSwish, {x});
  return s.op(Op::Mul, {x, s.op(Op::HardSigmoid, {x}, {{"alpha", 1.0F / 6}, {"beta", 0.5F}})});
}

Results leaky_relu(Site& s) { return s.op(Op::LeakyRelu, {s.in(0)}, {{"alpha", s.number("alpha")}}); }

Results prelu(Site& s) {
  if (s.raw(0)->rank() && s.raw(1)->rank() > s.raw(0)->rank()) refuse("its slopes have more axes than its input");
  return s.op(Op::PRelu, {s.in(0), s.in(1)});
}

Results softmax(Site& s) {
  Value* x = s.in(0);
  const float beta = s.number("beta");
  return s.op(Op::Softmax, {beta == 1 ? x : s.op(Op::Mul, {x, scalar_like(s.b, x, beta)})});
}

Results l2_normalization(Site& s) {
  constexpr double kLeastNorm = 1e-6;
  Value* x = s.in(0);
  return s.b.op(Op::Div, {x, clamp(s.b, s.b.reduce(Op::ReduceL2, x, {-1}, true), {.low = kLeastNorm})});
}

Results fake_quant(Site& s) {
  const auto limit = [&](std::string_view name) { return s.b.scalar(Float32, s.number(name)); };
  return fake_quantize(s.b, s.in(0), limit("min"), limit("max"), static_cast<int>(s.integer("num_bits")),
                       s.flag("narrow_range"));
}

Results buckets(Site& s) {
  const auto* boundaries = s.node.get<std::vector<float>>("boundaries");
  return bucketize(s.b, s.in(0), boundaries != nullptr ? *boundaries : std::vector<float>());
}

/// LiteRT divides floats in float64, so 1 by 0.1 gives 9.
Results floor_quotient(Site& s) {
  Value* x = s.in(0);
  Value* y = s.in(1);
  int exponent = 0;
  const bool is_exact =
      !is_float(x->element()) || std::abs(std::frexp(y->constant_splat().value_or(0), &exponent)) == 0.5;
  if (is_exact) return floor_divide(s.b, x, y);
  return s.b.cast(floor_divide(s.b, s.b.cast(x, Float64), s.b.cast(y, Float64)), x->element());
}

Results mean(Site& s) {
  Value* x = s.in(0);
  Value* result = reduce(s.b, Reduction::Mean, x, s.raw(1), s.flag("keep_dims"));
  const bool may_be_nan = is_float(s.operand(0).element()) &&
                          may_reduce_nothing(x, s.raw(1), s.operand(0).is_input() ? nullptr : s.operand(0).shape());
  return may_be_nan ? nan_if_empty(s.b, result, x) : result;
}

/// LiteRT starts from the limit of the finite numbers, and passes over a NaN. Behind a layer this is a pool.
template <Reduction reduction>
Results extreme(Site& s) {
  constexpr bool kIsMax = reduction == Reduction::Max;
  Value* x = s.in(0);
  if (!is_float(x->element()) || follows_layer(x)) return reduces<reduction>(s);
  Value* limit = s.b.constant(finite_limit(x->element(), !kIsMax));
  x = select(s.b, s.op(Op::IsNaN, {x}), limit, x);
  return s.op(kIsMax ? Op::Max : Op::Min, {reduce(s.b, reduction, x, s.raw(1), s.flag("keep_dims")), limit});
}

Results arg(Site& s) { return arg_extreme(s.b, s.same, s.in(0), int_of(s.raw(1), "the axis"), s.result_type()); }

/// Runtimes draw other numbers from one seed, so only the distribution carries over.
Results random_numbers(Site& s) { return s.b.op(s.same, {fill(s.b, s.raw(0), s.b.scalar(Float32, 0))}); }

Results multinomial(Site& s) {
  return s.b.op(Op::Multinomial, {s.in(0)},
                {{"dtype", static_cast<std::int64_t>(s.result_type())},
                 {"sample_size", int_of(s.raw(1), "the number of samples")}});
}

Value* part_of(Site& s, int part) { return gather(s.b, s.raw(0), s.b.scalar(Int64, part), -1); }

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

Results cast(Site& s) {
  const ElementType from = s.operand(0).element();
  const ElementType to = s.result_type();
  if (from == to) return s.raw(0);
  if (quantization_of(s.operand(0)) != nullptr && s.as_float) refuse("it reads the integers of a quantised tensor");
  Value* real = is_complex(from) ? part_of(s, 0) : s.data(0);
  if (is_float(real->element()) && is_integer(to) && !only_indexes(s.result())) return saturating_cast(s.b, real, to);
  if (!is_complex(to)) return s.b.cast(real, to);
  if (to != Complex64) refuse("it gives complex128");
  real = s.b.cast(real, Float32);
  return pack(s.b, {real, fill_like(s.b, real, 0)}, -1);
}

Results bitcast(Site& s) {
  const ElementType from = s.operand(0).element();
  const ElementType to = s.result_type();
  if (from != to && (!is_integer(from) || !is_integer(to) || bit_width(from) != bit_width(to))) {
    refuse("it is not between integers of one width");
  }
  return s.b.cast(s.raw(0), to);
}

Results real_fft(Site& s) {
  require_opset(s.b, 17, "a Fourier transform");
  const Ints lengths = ints_of(s.raw(1), "the lengths");
  const std::int64_t rank = rank_of(s.raw(0));
  if (lengths.size() != 2 || rank < 2 || lengths[0] < 1 || lengths[1] < 1) refuse("it is not over two axes");
  // DFT wants a batch axis in front. The input is cut or padded here, as runtimes do not agree on `dft_length`.
  Value* missing = s.b.op(Op::Sub, {s.b.ints(lengths), sizes_of(s.b, s.raw(0), {rank - 2, rank - 1})});
  Value* x = s.b.op(Op::Pad, {s.raw(0), s.b.concat({s.b.ints(Ints(2 * rank - 2, 0)), missing}, 0)});
  x = s.b.unsqueeze(x, {0, rank + 1});
  const auto transform = [&](std::int64_t axis, std::int64_t onesided) {
    if (s.b.opset() < 20) return s.b.op(Op::DFT, {x}, {{"axis", axis}, {"onesided", onesided}});
    return s.b.op(Op::DFT, {x, nullptr, s.b.scalar(Int64, static_cast<double>(axis))}, {{"onesided", onesided}});
  };
  x = transform(rank, 1);
  if (lengths[0] > 1) x = transform(rank - 1, 0);
  return s.b.squeeze(x, {0});
}

/// float16 weights stay narrow. Biases and slopes are small, and as plain constants they fold into their neighbours.
Results dequantizes(Site& s) {
  const Tensor* half = s.raw(0)->element() == Float16 ? s.raw(0)->constant() : nullptr;
  if (half != nullptr && (s.as_float || std::count(half->dims().begin(), half->dims().end(), half->count()) != 0)) {
    const Tensor wide = ops::evaluate(Op::Cast, {*half}, {{"to", static_cast<std::int64_t>(Float32)}});
    if (wide) return s.b.constant(wide);
  }
  return s.b.cast(s.real(0), Float32);
}

/// QuantizeLinear gives no int32. A tie goes away from zero, as in LiteRT.
Value* quantize_to_int32(const Site& s, Value* real, const Quantization& steps) {
  if (steps.scales.size() != 1) refuse("its int32 result has several scales");
  Builder& b = s.b;
  Value* scaled = b.op(Op::Div, {real, b.scalar(Float64, steps.scales[0])});
  Value* rounded = b.op(Op::Add, {scaled, b.op(Op::Mul, {b.op(Op::Sign, {scaled}), b.scalar(Float64, 0.5)})});
  return b.op(Op::Add,
              {saturating_cast(b, rounded, Int32), b.scalar(Int32, static_cast<double>(steps.zero_points[0]))});
}

Results quantizes(Site& s) {
  const Quantization* from = is_integer(s.raw(0)->element()) ? quantization_of(s.operand(0), true) : nullptr;
  const Quantization* to = s.result_type() == Int32 ? quantization_of(s.result(), true) : nullptr;
  if (to == nullptr) return from != nullptr ? dequantize(s.b, s.raw(0), *from, s.as_float) : s.raw(0);
  Value* real = s.b.cast(s.raw(0), Float64);
  if (from != nullptr) {
    real = s.b.op(Op::Sub, {real, s.b.scalar(Float64, static_cast<double>(from->zero_points[0]))});
    real = s.b.op(Op::Mul, {real, s.b.scalar(Float64, from->scales[0])});
  }
  return quantize_to_int32(s, real, *to);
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
    {"COMPLEX_ABS", Complex, [](Site& s) -> Results { return s.b.reduce(Op::ReduceL2, s.raw(0), {-1}, false); }},
    {"COS", Computes, unary, Op::Cos},
    {"CUMSUM", Computes,
     [](Site& s) -> Results { return cumulative_sum(s.b, s.in(0), s.raw(1), s.flag("exclusive"), s.flag("reverse")); }},
    {"DEQUANTIZE", Quantizes, dequantizes},
    {"DIV", Computes, binary, Op::Div},
    {"ELU", Computes, unary, Op::Elu},
    {"EQUAL", Computes, shared<equal>},
    {"EXP", Computes, unary, Op::Exp},
    {"FAKE_QUANT", Computes, fake_quant},
    {"FLOOR", Computes, unary, Op::Floor},
    {"FLOOR_DIV", Computes, floor_quotient},
    {"FLOOR_MOD", Computes, shared<floor_modulo>},
    {"GELU", Computes, [](Site& s) -> Results { return gelu(s.b, s.in(0), s.flag("approximate")); }},
    {"GREATER", Computes, binary, Op::Greater},
    {"GREATER_EQUAL", Computes, binary, Op::GreaterOrEqual},
    {"HARD_SWISH", Computes, hard_swish},
    {"IMAG", Complex, [](Site& s) -> Results { return part_of(s, 1); }},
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
    {"REAL", Complex, [](Site& s) -> Results { return part_of(s, 0); }},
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
    {"RSQRT", Computes, [](Site& s) -> Results { return reciprocal_sqrt(s.b, s.in(0)); }},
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
    {"TOPK_V2", Moves, [](Site& s) -> Results { return top_k(s.b, s.in(0), s.raw(1), s.result_type(1)); }},
    {"UNSORTED_SEGMENT_MAX", Computes, segments<Reduction::Max>},
    {"UNSORTED_SEGMENT_MIN", Computes, segments<Reduction::Min>},
    {"UNSORTED_SEGMENT_PROD", Computes, segments<Reduction::Product>},
    {"UNSORTED_SEGMENT_SUM", Computes, segments<Reduction::Sum>},
};

}  // namespace

std::span<const Lowering> math_lowerings() { return kMathLowerings; }

}  // namespace lathe::core::tflite
