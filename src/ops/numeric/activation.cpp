// Functions of one real number. They are computed in float64 and rounded once, whatever the element type.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/numeric/lanes.h"
#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

/// `a` and `b` are the operator's settings.
using Function = double (*)(double x, double a, double b);

struct Setting {
  std::string_view attribute;
  float fallback = 0;
};

struct Curve {
  Op op;
  Function function;
  Setting a = {};
  Setting b = {};
};

template <double (*kFunction)(double)>
double bare(double x, double /*a*/, double /*b*/) {
  return kFunction(x);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
double softsign(double x) { return x / (1 + std::fabs(x)); }
double mish(double x) { return x * std::tanh(softplus(x)); }
double hard_sigmoid(double x, double alpha, double beta) { return std::clamp(alpha * x + beta, 0.0, 1.0); }
double hard_swish(double x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }
double swish(double x, double alpha, double /*b*/) { return x * sigmoid(alpha * x); }
double selu(double x, double alpha, double gamma) { return gamma * (x > 0 ? x : alpha * std::expm1(x)); }
double shrink(double x, double bias, double limit) { return x < -limit ? x + bias : x > limit ? x - bias : 0; }
double erf_gelu(double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }
double tanh_gelu(double x) { return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }

constexpr Curve kCurves[] = {
    {Op::Acos, bare<std::acos>},
    {Op::Acosh, bare<std::acosh>},
    {Op::Asin, bare<std::asin>},
    {Op::Asinh, bare<std::asinh>},
    {Op::Atan, bare<std::atan>},
    {Op::Atanh, bare<std::atanh>},
    {Op::Celu, [](double x, double a, double) { return x > 0 ? x : a * std::expm1(x / a); }, {"alpha", 1}},
    {Op::Cos, bare<std::cos>},
    {Op::Cosh, bare<std::cosh>},
    {Op::Elu, [](double x, double a, double) { return selu(x, a, 1); }, {"alpha", 1}},
    {Op::Erf, bare<std::erf>},
    {Op::Exp, bare<std::exp>},
    {Op::Expm1, bare<std::expm1>},
    {Op::HardSigmoid, hard_sigmoid, {"alpha", 0.2F}, {"beta", 0.5F}},
    {Op::HardSwish, bare<hard_swish>},
    {Op::IsNaN, [](double x, double, double) { return std::isnan(x) ? 1.0 : 0.0; }},
    {Op::LeakyRelu, [](double x, double a, double) { return x >= 0 ? x : a * x; }, {"alpha", 0.01F}},
    {Op::Log, bare<std::log>},
    {Op::Log1p, bare<std::log1p>},
    {Op::Mish, bare<mish>},
    {Op::Selu, selu, {"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
    {Op::Shrink, shrink, {"bias", 0}, {"lambd", 0.5F}},
    {Op::Sigmoid, bare<sigmoid>},
    {Op::Sin, bare<std::sin>},
    {Op::Sinh, bare<std::sinh>},
    {Op::Softplus, bare<softplus>},
    {Op::Softsign, bare<softsign>},
    {Op::Swish, swish, {"alpha", 1}},
    {Op::Tan, bare<std::tan>},
    {Op::Tanh, bare<std::tanh>},
    {Op::ThresholdedRelu, [](double x, double a, double) { return x > a ? x : 0; }, {"alpha", 1}},
};

/// The function of the first input; times the second, if the operator is a gate.
std::vector<Tensor> trace(const Evaluation& e, Function function, double a = 0, double b = 0) {
  if (!is_float(e.inputs[0].type())) return {};
  const auto body = [=](std::span<void* const> blocks, std::size_t count) {
    for (double& x : std::span(static_cast<double*>(blocks[0]), count)) x = function(x, a, b);
    if (blocks.size() > 1) loop_of(Op::Mul, ElementType::Float64)(blocks[0], blocks[1], count);
  };
  return only(map_elements(e.inputs, ElementType::Float64, e.outputs[0].element, e.output_dims(), body));
}

std::vector<Tensor> evaluate_curve(const Evaluation& e) {
  const Curve& curve = *std::find_if(std::begin(kCurves), std::end(kCurves), [&](auto& row) { return row.op == e.op; });
  return trace(e, curve.function, e.get_float(curve.a.attribute, curve.a.fallback),
               e.get_float(curve.b.attribute, curve.b.fallback));
}

std::vector<Tensor> evaluate_gelu(const Evaluation& e) {
  const std::string_view approximate = e.get_string("approximate", "none");
  if (approximate != "none" && approximate != "tanh") return {};
  return trace(e, approximate == "none" ? bare<erf_gelu> : bare<tanh_gelu>);
}

std::vector<Tensor> evaluate_swiglu(const Evaluation& e) { return trace(e, swish, e.get_float("alpha", 1)); }

std::vector<Tensor> evaluate_is_inf(const Evaluation& e) {
  return trace(
      e, [](double x, double positive, double negative) { return !std::isinf(x) ? 0
                                                                 : x > 0        ? positive
                                                                                : negative; },
      static_cast<double>(e.get_int("detect_positive", 1)), static_cast<double>(e.get_int("detect_negative", 1)));
}

void infer_gate(Inference& in) {
  if (const Shape* gate = in.shape(0)) require_shape(in, 1, *gate);
  in.set_shape(0, in.type(in.shape(0) != nullptr ? 0 : 1).shape);
}

void infer_dropout(Inference& in) {
  same_shape(in);
  in.set_shape(1, in.type(0).shape);
}

std::vector<Tensor> evaluate_dropout(const Evaluation& e) {
  if (e.has(2) && e.inputs[2].splat() != 0) return {};
  const Tensor& x = e.inputs[0];
  if (e.outputs.size() < 2) return {x};
  if (e.opset < 12) return {};  // The mask outside training was not defined yet.
  const Tensor kept = Tensor::scalar(ElementType::Bool, 1);
  return {x, map_elements({kept}, ElementType::Int64, ElementType::Bool, x.dims(), nullptr)};
}

}  // namespace

Family activation_family() {
  static const std::vector<Operator> operators = [] {
    std::vector<Operator> rows = {
        {Op::Dropout, infer_dropout, evaluate_dropout, kRandom},
        {Op::GeGLU, infer_gate, evaluate_gelu},
        {Op::Gelu, same_shape, evaluate_gelu, kElementwise},
        {Op::IsInf, same_shape, evaluate_is_inf, kElementwise},
        {Op::SwiGLU, infer_gate, evaluate_swiglu},
    };
    for (const Curve& curve : kCurves) rows.push_back({curve.op, same_shape, evaluate_curve, kElementwise});
    return rows;
  }();
  return operators;
}

}  // namespace lathe::core::ops::numeric
