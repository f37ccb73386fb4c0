#include "ops/operator.h"

#include <fmt/core.h>

#include "base/failure.h"
#include "base/limits.h"
#include "ops/axes.h"
#include "ops/ops.h"
#include "ops/signature.h"

namespace lathe::core::ops {

Inference::Inference(const Node& node, int opset, std::vector<Diagnostic>* faults)
    : node(node), opset(opset), faults(faults), outputs(node.outputs().size()) {}

const Type& Inference::type(std::size_t port) const {
  static const Type unknown;
  return has(port) ? node.input(port)->type : unknown;
}

std::optional<Shape> Inference::values(std::size_t port) const {
  return has(port) ? values_of(*node.input(port)) : std::nullopt;
}

std::optional<Ints> Inference::ints(std::size_t port) const {
  return has(port) ? ints_of(*node.input(port)) : std::nullopt;
}
std::optional<Ints> Inference::ints(std::string_view name, std::size_t port) const { return ints_of(node, name, port); }

std::int64_t Inference::get_int(std::string_view name) const { return ops::get_int(node, name); }
std::string_view Inference::get_string(std::string_view name) const { return ops::get_string(node, name); }

std::size_t Inference::axis(std::int64_t axis, std::size_t rank) const {
  const auto counted = front_axis(axis, rank);
  if (!counted) reject(fmt::format("axis {} is out of range for rank {}", axis, rank));
  return *counted;
}

void Inference::set_shape(std::size_t port, std::optional<Shape> shape) {
  if (port >= outputs.size()) return;
  outputs[port].type.kind = Type::Kind::Tensor;
  outputs[port].type.shape = std::move(shape);
}

void Inference::set_element(std::size_t port, ElementType element) {
  if (port >= outputs.size()) return;
  outputs[port].type.kind = Type::Kind::Tensor;
  outputs[port].type.element = element;
}

void Inference::set_type(std::size_t port, Type type) {
  if (port < outputs.size()) outputs[port].type = std::move(type);
}

void Inference::set_values(std::size_t port, Shape values) {
  if (port < outputs.size() && values.size() <= kMaxShapeValues) outputs[port].values = std::move(values);
}

void Inference::set_constant(std::size_t port, Tensor tensor) {
  if (port >= outputs.size() || !tensor) return;
  outputs[port].type = Type::of(tensor);
  outputs[port].constant = std::move(tensor);
}

void Inference::reject(std::string message) const { throw Rejection{std::move(message)}; }

Ints Evaluation::output_dims(std::size_t port) const {
  auto dims = outputs.at(port).static_dims();
  if (!dims) throw Rejection{"the shape of the result is not known"};
  return std::move(*dims);
}

const Attribute* Evaluation::attribute(std::string_view name) const {
  for (const Attribute& candidate : attributes) {
    if (candidate.name == name) return &candidate;
  }
  return nullptr;
}

std::int64_t Evaluation::get_int(std::string_view name) const {
  const Attribute* found = attribute(name);
  return found != nullptr && found->as_int() ? *found->as_int()
                                             : static_cast<std::int64_t>(default_of(op, opset, name).number);
}

float Evaluation::get_float(std::string_view name) const {
  const Attribute* found = attribute(name);
  const float* given = found != nullptr ? found->get<float>() : nullptr;
  return given != nullptr ? *given : static_cast<float>(default_of(op, opset, name).number);
}

std::string_view Evaluation::get_string(std::string_view name) const {
  const Attribute* found = attribute(name);
  const std::string* given = found != nullptr ? found->get<std::string>() : nullptr;
  return given != nullptr ? *given : default_of(op, opset, name).text;
}

Ints Evaluation::ints(std::string_view name, std::size_t port) const {
  if (const Attribute* found = attribute(name); found != nullptr && found->get<Ints>() != nullptr)
    return *found->get<Ints>();
  return has(port) ? inputs[port].to_ints() : Ints();
}

}  // namespace lathe::core::ops
