// Operators that make a tensor from attributes, sizes or chance.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "base/limits.h"
#include "ir/number_format.h"
#include "ops/structural/rearrange.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

Tensor tensor_in(const Attribute& attribute) {
  if (const auto* tensor = attribute.get<Tensor>()) return *tensor;
  if (const auto* number = attribute.get<std::int64_t>()) return Tensor::of({}, Ints{*number});
  if (const auto* number = attribute.get<float>()) return Tensor::of({}, std::vector{*number});
  if (const auto* text = attribute.get<std::string>()) return {Ints{}, std::vector{*text}};
  if (const auto* list = attribute.get<Ints>()) return Tensor::vector(*list);
  if (const auto* list = attribute.get<std::vector<float>>()) return Tensor::of({std::ssize(*list)}, *list);
  if (const auto* list = attribute.get<std::vector<std::string>>()) return {{std::ssize(*list)}, *list};
  return {};
}

void infer_constant(Inference& in) {
  const Attributes& attributes = in.node.attributes();
  const auto gives_value = [](const Attribute& a) { return a.name.starts_with("value") || a.name == "sparse_value"; };
  if (const auto count = std::count_if(attributes.begin(), attributes.end(), gives_value); count != 1) {
    in.reject(fmt::format("it must have one attribute that gives its value, but has {}", count));
  }
  const Attribute& attribute = *std::find_if(attributes.begin(), attributes.end(), gives_value);
  if (const auto* sparse = attribute.get<SparseTensor>(); sparse != nullptr && sparse->values) {
    in.set_type(0, Type::tensor(sparse->values.type(), to_shape(sparse->dims)));
  } else if (Tensor tensor = tensor_in(attribute)) {
    in.set_type(0, Type::of(tensor));
    in.set_constant(0, std::move(tensor));
  }
}

std::vector<Tensor> evaluate_constant(const Evaluation& e) {
  return only(e.attributes.size() == 1 ? tensor_in(e.attributes[0]) : Tensor());
}

Tensor fill_of(const Attribute* value) { return value != nullptr ? tensor_in(*value) : zero_of(ElementType::Float32); }

/// Whether a tensor of `count` elements of this type has shape values.
bool is_tracked(ElementType type, const Dim& count) {
  const bool exact = (is_integer(type) && type != ElementType::UInt64) || type == ElementType::Bool;
  return exact && count.is_number() && at_most(count, static_cast<std::int64_t>(kMaxShapeValues));
}

void infer_constant_of_shape(Inference& in) {
  const Tensor fill = fill_of(in.node.attribute("value"));
  if (!fill) return;
  if (fill.count() != 1) in.reject(fmt::format("value must have one element, but has {}", fill.count()));
  const auto shape = listed_sizes(in, 0);
  in.set_type(0, Type::tensor(fill.type(), shape));
  if (const Dim count = shape ? element_count(*shape) : Dim();
      to_numbers(shape.value_or(Shape{})) && is_tracked(fill.type(), count)) {
    in.set_values(0, Shape(*count.number(), fill.to_ints()[0]));
  }
}

std::vector<Tensor> evaluate_constant_of_shape(const Evaluation& e) {
  const Tensor fill = fill_of(e.attribute("value"));
  return only(fill ? broadcast_to(fill.reshaped({}), e.inputs[0].to_ints()) : fill);
}

/// Unknown where the precision in which a runtime computes it would matter.
Dim real_range_length(const Inference& in) {
  double bounds[3];
  for (std::size_t port = 0; port < 3; ++port) {
    const Tensor* constant = in.constant(port);
    if (constant == nullptr || !constant->is_real() || constant->count() != 1) return {};
    bounds[port] = constant->to_reals()[0];
  }
  const auto [start, limit, delta] = bounds;
  if (delta == 0) in.reject("delta is 0");
  const double length = std::ceil((limit - start) / delta);
  if (!(std::fabs(length) < 0x1p53)) return {};
  if (in.element(0) != ElementType::Float64) {
    const auto span = static_cast<float>(limit - start);
    if (std::ceil(span / delta) != length || std::ceil(span / static_cast<float>(delta)) != length) return {};
  }
  return static_cast<std::int64_t>(std::max(length, 0.0));
}

void infer_range(Inference& in) {
  if (is_float(in.element(0))) return in.set_shape(0, Shape{real_range_length(in)});
  const Dim start = scalar_value(in, 0);
  const Dim limit = scalar_value(in, 1);
  const Dim delta = scalar_value(in, 2);
  if (delta == Dim(0)) in.reject("delta is 0");
  Dim length;
  if (at_most(0, delta)) length = ceil_div(max(limit - start, 0), delta);
  if (at_most(delta, -1)) length = ceil_div(max(start - limit, 0), -delta);
  in.set_shape(0, Shape{length});
  if (!is_tracked(in.element(0), length)) return;
  Shape values;
  for (std::int64_t i = 0; i < *length.number(); ++i) values.push_back(start + delta * i);
  in.set_values(0, std::move(values));
}

/// Floats are summed step by step, as in the operator's defining function and in ONNX Runtime.
Tensor real_range(ElementType type, std::int64_t length, double start, double delta) {
  std::vector<double> values(static_cast<std::size_t>(length));
  for (double& value : values) {
    value = start;
    start = type == ElementType::Float64 ? start + delta : static_cast<float>(start + delta);
  }
  return Tensor::from_reals(type, {length}, values);
}

std::vector<Tensor> evaluate_range(const Evaluation& e) {
  const ElementType type = e.inputs[0].type();
  const auto dims = e.outputs[0].static_dims();
  if (!dims || !is_representable(type, *dims) || e.get_int("stash_type") != 1) return {};
  if (is_float(type)) {
    const double start = e.inputs[0].to_reals()[0];
    const double delta = e.inputs[2].to_reals()[0];
    return {Tensor::deferred(type, *dims, [=] { return real_range(type, dims->front(), start, delta); })};
  }
  const auto start = static_cast<std::uint64_t>(e.inputs[0].to_ints()[0]);
  const auto delta = static_cast<std::uint64_t>(e.inputs[2].to_ints()[0]);
  const int width = bit_width(type);
  return {Tensor::streamed(type, *dims, width / 8, [=](std::uint64_t offset, std::span<std::byte> out) {
    const std::uint64_t first = offset / (width / 8);
    for (std::size_t i = 0; i < out.size() / (width / 8); ++i)
      store_bits(out.data(), i, width, start + (first + i) * delta);
  })};
}

void set_dtype(Inference& in, ElementType fallback) {
  if (in.node.attribute("dtype") == nullptr) return in.set_element(0, fallback);
  const std::int64_t number = in.node.get_int("dtype", 0);
  const auto type = element_type_from_number(number);
  if (!type) in.reject(fmt::format("dtype {} is no element type", number));
  in.set_element(0, *type);
}

void infer_like(Inference& in) {
  set_dtype(in, in.element(0));
  same_shape(in);
}

void infer_eye_like(Inference& in) {
  infer_like(in);
  in.set_shape(0, shape_of_rank(in, 0, 2));
}

std::vector<Tensor> evaluate_eye_like(const Evaluation& e) {
  const ElementType type = e.outputs[0].element;
  if (type == ElementType::String || is_complex(type)) return {};
  const std::int64_t columns = e.inputs[0].dims()[1];
  const std::int64_t k = e.get_int("k");
  return only(picked(Tensor::scalar(type, 1), e.inputs[0].dims(), 1,
                     [=](std::int64_t i) { return i % columns - i / columns == k ? 0 : kZeros; }));
}

void infer_random(Inference& in) {
  set_dtype(in, ElementType::Float32);
  const Ints* dims = in.node.get<Ints>("shape");
  if (dims == nullptr) return;
  if (!checked_count(*dims)) in.reject(fmt::format("{} is no shape", to_string(to_shape(*dims))));
  in.set_shape(0, to_shape(*dims));
}

void infer_multinomial(Inference& in) {
  set_dtype(in, ElementType::Int32);
  const std::int64_t samples = in.get_int("sample_size");
  if (samples < 0) in.reject(fmt::format("sample_size must not be negative, but is {}", samples));
  in.set_shape(0, Shape{shape_of_rank(in, 0, 2).front(), samples});
}

constexpr Operator kGeneratorOperators[] = {
    {Op::Constant, infer_constant, evaluate_constant},
    {Op::ConstantOfShape, infer_constant_of_shape, evaluate_constant_of_shape},
    {Op::Range, infer_range, evaluate_range, kGrows | rounds({0, 1, 2})},
    {Op::EyeLike, infer_eye_like, evaluate_eye_like, kReadsShape | kBounded},
    {Op::RandomNormal, infer_random, nullptr, kRandom},
    {Op::RandomUniform, infer_random, nullptr, kRandom},
    {Op::RandomNormalLike, infer_like, nullptr, kRandom | kReadsShape},
    {Op::RandomUniformLike, infer_like, nullptr, kRandom | kReadsShape},
    {Op::Bernoulli, infer_like, nullptr, kRandom},
    {Op::Multinomial, infer_multinomial, nullptr, kRandom},
};

}  // namespace

std::span<const Operator> generator_operators() { return kGeneratorOperators; }

}  // namespace lathe::core::ops::structural
