// Elementwise operators.

#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/tensorflow/lower/site.h"
#include "formats/tensorflow/nodes.h"
#include "ops/signature.h"
#include "target/target.h"

namespace lathe::core::tensorflow {
namespace {

template <Value* (*kFunction)(Builder&, Value*, Value*)>
Value* binary(const Site& s) {
  return kFunction(s.b, s.in(0), s.in(1));
}

/// Rounding leaves integers as they are.
template <Op kOp>
Value* rounding(const Site& s) {
  return is_integer(s.result_type()) ? s.in(0) : s.op(kOp, {s.in(0)});
}

Value* add(const Site& s) {
  if (s.result_type() != ElementType::String) return channelwise(s, Op::Add);
  require_opset(s.b, 20, "StringConcat");
  return s.b.op(Op::StringConcat, s.inputs());
}

Value* add_all(const Site& s) {
  if (s.result_type() == ElementType::Undefined) refuse("it adds variants");
  const Values terms = s.inputs();
  share_rank(terms);
  if (terms.size() > 2 && target::default_target().runs(Op::Sum, s.b.opset(), s.result_type()))
    return s.b.op(Op::Sum, terms);
  Value* sum = terms[0];
  for (std::size_t i = 1; i < terms.size(); ++i) sum = s.op(Op::Add, {sum, terms[i]});
  return sum;
}

Value* erfc(const Site& s) {
  // Keras spells Gelu with erfc(-x * c). As 1 + erf(x * c) it is the form that runtimes know.
  const auto [negation, factor] = operand_from(producer_of(s.node.input(0), {"Mul"}), {"Neg"});
  if (negation != nullptr) {
    return s.op(Op::Add, s.op(Op::Erf, {s.op(Op::Mul, {s.lowered(negation->input(0)), s.lowered(factor)})}), 1);
  }
  return s.op(Op::Sub, {scalar_like(s.b, s.in(0), 1), s.op(Op::Erf, {s.in(0)})});
}

bool has_operator(const Site& s, Op op) { return target::default_target().runs(op, s.b.opset(), s.in(0)->element()); }

Value* log1p(const Site& s, Value* x) {
  return has_operator(s, Op::Log1p) ? s.op(Op::Log1p, {x}) : s.op(Op::Log, {s.op(Op::Add, x, 1)});
}

Value* expm1(const Site& s) {
  return has_operator(s, Op::Expm1) ? s.op(Op::Expm1, {s.in(0)}) : s.op(Op::Sub, s.op(Op::Exp, {s.in(0)}), 1);
}

/// `result`, but 0 where input `port` is, whatever the other input.
Value* zero_with(const Site& s, std::size_t port, Value* result) {
  return select(s.b, s.op(Op::Equal, s.in(port), 0), scalar_like(s.b, result, 0), result);
}

Value* is_finite(const Site& s) {
  return s.op(Op::Less, s.op(Op::Abs, {s.in(0)}), std::numeric_limits<double>::infinity());
}

Value* are_equal(const Site& s) {
  // Where shapes turn out not to broadcast, the run fails, and TensorFlow's may give one False.
  if (s.in(0)->shape() && s.in(1)->shape() && !broadcast(*s.in(0)->shape(), *s.in(1)->shape()))
    refuse("its operands do not broadcast");
  return equal(s.b, s.in(0), s.in(1));
}

/// ONNX Runtime gives 0 for a NaN in float16.
Value* sign(const Site& s) {
  const bool is_narrow = is_float(s.result_type()) && bit_width(s.result_type()) < 32;
  return s.op(Op::Sign, {is_narrow ? s.b.cast(s.in(0), ElementType::Float32) : s.in(0)});
}

/// ONNX Runtime has these for float32 only, whose range is too small. `kCombine` is Add for Cosh, and Sub for Sinh.
template <Op kOp, Op kCombine>
Value* hyperbolic(const Site& s) {
  if (s.result_type() != ElementType::Float64) return s.op(kOp, {s.in(0)});
  return s.op(Op::Mul, s.op(kCombine, {s.op(Op::Exp, {s.in(0)}), s.op(Op::Exp, {s.op(Op::Neg, {s.in(0)})})}), 0.5);
}

Value* tangent(const Site& s) {
  if (s.result_type() != ElementType::Float64) return s.op(Op::Tan, {s.in(0)});
  return s.op(Op::Div, {s.op(Op::Sin, {s.in(0)}), s.op(Op::Cos, {s.in(0)})});
}

Value* shift_left(const Site& s) {
  const int width = bit_width(s.result_type());
  const ElementType bits = width == 64 ? ElementType::UInt64 : ElementType::UInt32;
  Value* count = s.b.cast(s.op(Op::Min, s.op(Op::Max, s.in(1), 0), width - 1), bits);
  return s.b.op(Op::BitShift, {s.b.cast(s.in(0), bits), count}, {{"direction", std::string("LEFT")}});
}

Value* clip(const Site& s) {
  Value* low = s.in(1);
  Value* high = s.in(2);
  // Where the limits cross, TensorFlow gives the lower and ONNX the upper.
  const bool are_fixed = low->constant() && high->constant() && low->rank() == 0U && high->rank() == 0U;
  if (are_fixed && real_of(low, "the limit") <= real_of(high, "the limit")) return s.op(Op::Clip, s.inputs());
  return s.op(Op::Max, {s.op(Op::Min, {s.in(0), high}), low});
}

Value* cast(const Site& s) {
  const ElementType from = s.in(0)->element();
  if (s.flag("Truncate") && is_float(from) && is_float(s.result_type()) && from != s.result_type())
    refuse("it truncates the mantissa");
  return s.in(0);
}

constexpr std::string_view kAbsoluteError = "Accurate in absolute terms only, where the result is near 0";

constexpr Lowering kMathLowerings[] = {
    {"Abs", Op::Abs},
    {"Acos", Op::Acos},
    {"Acosh", Op::Acosh},
    {"Asin", Op::Asin},
    {"Asinh", Op::Asinh},
    {"Atan", Op::Atan},
    {"Atanh", Op::Atanh},
    {"Cos", Op::Cos},
    {"Cosh", hyperbolic<Op::Cosh, Op::Add>},
    {"Erf", Op::Erf},
    {"Exp", Op::Exp},
    {"Log", Op::Log},
    {"Neg", Op::Neg},
    {"Sigmoid", Op::Sigmoid},
    {"Sign", sign},
    {"Sin", Op::Sin},
    {"Sinh", hyperbolic<Op::Sinh, Op::Sub>},
    {"Sqrt", Op::Sqrt},
    {"Tan", tangent},
    {"Tanh", Op::Tanh},
    {"Inv Reciprocal", Op::Reciprocal},
    {"Ceil", rounding<Op::Ceil>},
    {"Floor", rounding<Op::Floor>},
    {"Rint Round", rounding<Op::Round>},
    {"IsInf", Op::IsInf},
    {"IsNan", Op::IsNaN},
    {"IsFinite", is_finite},
    {"Rsqrt", [](const Site& s) { return reciprocal_sqrt(s.b, s.in(0)); }},
    {"Square",
     [](const Site& s) {
       return s.op(Op::Mul, {s.in(0), s.in(0)});
     }},
    {"Erfc", erfc, kAbsoluteError},
    {"Expm1", expm1, kAbsoluteError},
    {"Log1p", [](const Site& s) { return log1p(s, s.in(0)); }, kAbsoluteError},
    {"Cast", cast, "No `Truncate` between floats"},

    {"Add AddV2", add},
    {"AccumulateNV2 AddN", add_all},
    {"Sub", [](const Site& s) { return channelwise(s, Op::Sub); }},
    {"Mul", [](const Site& s) { return channelwise(s, Op::Mul); }},
    {"Div RealDiv", Op::Div},
    {"Pow", binary<power>},
    {"Maximum", Op::Max},
    {"Minimum", Op::Min},
    {"FloorDiv", binary<floor_divide>},
    {"FloorMod", binary<floor_modulo>},
    {"TruncateDiv", binary<truncate_divide>},
    {"Mod TruncateMod", binary<truncate_modulo>},
    {"SquaredDifference", binary<squared_difference>},
    {"Atan2", binary<arc_tangent2>},
    {"DivNoNan", [](const Site& s) { return zero_with(s, 1, s.op(Op::Div, s.inputs())); }},
    {"MulNoNan", [](const Site& s) { return zero_with(s, 1, s.op(Op::Mul, s.inputs())); }},
    {"Xdivy", [](const Site& s) { return zero_with(s, 0, s.op(Op::Div, s.inputs())); }},
    {"Xlogy",
     [](const Site& s) {
       return zero_with(s, 0, s.op(Op::Mul, {s.in(0), s.op(Op::Log, {s.in(1)})}));
     }},
    {"Xlog1py",
     [](const Site& s) {
       return zero_with(s, 0, s.op(Op::Mul, {s.in(0), log1p(s, s.in(1))}));
     }},
    {"ClipByValue", clip},
    {"Bucketize", [](const Site& s) { return bucketize(s.b, s.in(0), *s.node.get<std::vector<float>>("boundaries")); }},

    {"Equal", are_equal, "The operands broadcast"},
    {"NotEqual", [](const Site& s) { return s.op(Op::Not, {are_equal(s)}); }, "The operands broadcast"},
    {"Less", Op::Less},
    {"LessEqual", Op::LessOrEqual},
    {"Greater", Op::Greater},
    {"GreaterEqual", Op::GreaterOrEqual},
    {"ApproximateEqual",
     [](const Site& s) { return s.op(Op::Less, s.op(Op::Abs, {s.op(Op::Sub, s.inputs())}), s.number("tolerance")); }},
    {"LogicalAnd", Op::And},
    {"LogicalOr", Op::Or},
    {"LogicalNot", Op::Not},
    {"BitwiseAnd", Op::BitwiseAnd},
    {"BitwiseOr", Op::BitwiseOr},
    {"BitwiseXor", Op::BitwiseXor},
    {"Invert", Op::BitwiseNot},
    {"LeftShift", shift_left},
    {"RightShift", binary<shift_right>},
    {"Select", [](const Site& s) { return select_rows(s.b, s.in(0), s.in(1), s.in(2)); }},
    {"SelectV2", [](const Site& s) { return select(s.b, s.in(0), s.in(1), s.in(2)); }},
};

}  // namespace

Lowerings math_lowerings() { return kMathLowerings; }

}  // namespace lathe::core::tensorflow
