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

struct Curve {
  Op op;
  Function function;
  Traits traits;
  std::string_view a = {};  // The attributes that are its settings.
  std::string_view b = {};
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
    {Op::Acos, bare<std::acos>, kBounded | singular_at({0})},
    {Op::Acosh, bare<std::acosh>, kBounded | singular_at({0})},
    {Op::Asin, bare<std::asin>, kBounded | singular_at({0})},
    {Op::Asinh, bare<std::asinh>, kModerate},
    {Op::Atan, bare<std::atan>, kBounded | kPhase},
    {Op::Atanh, bare<std::atanh>, kBounded | singular_at({0})},
    {Op::Celu, [](double x, double a, double) { return x > 0 ? x : a * std::expm1(x / a); }, kModerate, "alpha"},
    {Op::Cos, bare<std::cos>, kBounded},
    {Op::Cosh, bare<std::cosh>, kGrows},
    {Op::Elu, [](double x, double a, double) { return selu(x, a, 1); }, kModerate, "alpha"},
    {Op::Erf, bare<std::erf>, kBounded},
    {Op::Exp, bare<std::exp>, kGrows},
    {Op::Expm1, bare<std::expm1>, kGrows},
    {Op::HardSigmoid, hard_sigmoid, kBounded, "alpha", "beta"},
    {Op::HardSwish, bare<hard_swish>, kModerate},
    {Op::IsNaN, [](double x, double, double) { return std::isnan(x) ? 1.0 : 0.0; }, 0},
    {Op::LeakyRelu, [](double x, double a, double) { return x >= 0 ? x : a * x; }, kModerate, "alpha"},
    {Op::Log, bare<std::log>, kBounded | singular_at({0})},
    {Op::Log1p, bare<std::log1p>, kBounded | singular_at({0})},
    {Op::Mish, bare<mish>, kModerate},
    {Op::Selu, selu, kModerate, "alpha", "gamma"},
    {Op::Shrink, shrink, kModerate | steps_at({0}), "bias", "lambd"},
    {Op::Sigmoid, bare<sigmoid>, kBounded},
    {Op::Sin, bare<std::sin>, kBounded},
    {Op::Sinh, bare<std::sinh>, kGrows},
    {Op::Softplus, bare<softplus>, kModerate},
    {Op::Softsign, bare<softsign>, kBounded},
    {Op::Swish, swish, kModerate, "alpha"},
    {Op::Tan, bare<std::tan>, kGrows},
    {Op::Tanh, bare<std::tanh>, kBounded},
    {Op::ThresholdedRelu, [](double x, double a, double) { return x > a ? x : 0; }, kModerate | steps_at({0}), "alpha"},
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
  return trace(e, curve.function, e.get_float(curve.a), e.get_float(curve.b));
}

std::vector<Tensor> evaluate_gelu(const Evaluation& e) {
  const std::string_view approximate = e.get_string("approximate");
  if (approximate != "none" && approximate != "tanh") return {};
  return trace(e, approximate == "none" ? bare<erf_gelu> : bare<tanh_gelu>);
}

std::vector<Tensor> evaluate_swiglu(const Evaluation& e) { return trace(e, swish, e.get_float("alpha")); }

std::vector<Tensor> evaluate_is_inf(const Evaluation& e) {
  return trace(
      e, [](double x, double positive, double negative) { return !std::isinf(x) ? 0
                                                                 : x > 0        ? positive
                                                                                : negative; },
      static_cast<double>(e.get_int("detect_positive")), static_cast<double>(e.get_int("detect_negative")));
}

void infer_gate(Inference& in) {
  if (const Shape* gate = in.shape(0)) require_shape(in, 1, *gate);
  in.set_shape(0, in.type(in.shape(0) != nullptr ? 0 : 1).shape);
}

void infer_dropout(Inference& in) {
  same_shape(in);
  in.set_shape(1, in.type(0).shape);
}

Traits dropout_traits(const Node& node) {
  const Value* training = node.input(2);
  return training != nullptr && training->constant_splat() != 0.0 ? kRandom : moves();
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
        {Op::Dropout, infer_dropout, evaluate_dropout, kSettingInputs, dropout_traits},
        {Op::GeGLU, infer_gate, evaluate_gelu, kModerate},
        {Op::Gelu, same_shape, evaluate_gelu, kElementwise | kModerate},
        {Op::IsInf, same_shape, evaluate_is_inf, kElementwise},
        {Op::SwiGLU, infer_gate, evaluate_swiglu, kModerate},
    };
    for (const Curve& curve : kCurves)
      rows.push_back({curve.op, same_shape, evaluate_curve, kElementwise | curve.traits});
    return rows;
  }();
  return operators;
}

}  // namespace lathe::core::ops::numeric
