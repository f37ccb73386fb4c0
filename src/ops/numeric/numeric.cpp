#include "ops/numeric/numeric.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/checked.h"
#include "base/limits.h"
#include "ops/families.h"
#include "ops/signature.h"

namespace lathe::core::ops {

std::vector<std::span<const Operator>> numeric_families() {
  using namespace numeric;
  return {activation_family(),  arithmetic_family(), attention_family(), axis_family(),          cast_family(),
          convolution_family(), image_family(),      matrix_family(),    normalization_family(), quantization_family(),
          recurrent_family(),   reduction_family(),  signal_family()};
}

namespace numeric {
namespace {

bool differ(const Dim& a, const Dim& b) { return a.is_number() && b.is_number() && a != b; }

}  // namespace

void same_shape(Inference& in) { in.set_shape(0, in.type(0).shape); }

Shape broadcast_or_reject(const Inference& in, const Shape& a, const Shape& b) {
  auto shape = broadcast(a, b);
  if (!shape) in.reject(fmt::format("expected shapes that broadcast, found {} and {}", to_string(a), to_string(b)));
  return std::move(*shape);
}

std::optional<Shape> broadcast_inputs(const Inference& in) {
  std::optional<Shape> result;
  bool complete = true;
  for (std::size_t port = 0; port < in.node.inputs().size(); ++port) {
    if (const Shape* shape = in.shape(port)) {
      result = result ? broadcast_or_reject(in, *result, *shape) : *shape;
    } else if (in.has(port)) {
      complete = false;
    }
  }
  return complete ? result : std::nullopt;
}

std::string input_name(const Inference& in, std::size_t port) {
  const Signature* signature = find_signature(in.node.op(), in.opset);
  const Parameter* parameter = signature != nullptr ? signature->input(port) : nullptr;
  return parameter != nullptr ? fmt::format("input {} ({})", port, parameter->name) : fmt::format("input {}", port);
}

Shape shape_of_rank(const Inference& in, std::size_t port, std::size_t rank) {
  const Shape* shape = in.shape(port);
  if (shape == nullptr) return Shape(rank);
  if (shape->size() != rank) {
    in.reject(fmt::format("expected rank {} for {}, found {}", rank, input_name(in, port), to_string(*shape)));
  }
  return *shape;
}

const Shape* shape_of_least_rank(const Inference& in, std::size_t port, std::size_t rank) {
  const Shape* shape = in.shape(port);
  if (shape != nullptr && shape->size() < rank) {
    in.reject(fmt::format("expected rank {} or more for {}, found {}", rank, input_name(in, port), to_string(*shape)));
  }
  return shape;
}

Dim agree(const Inference& in, const Dim& expected, const Dim& found, std::string_view what) {
  if (differ(expected, found)) {
    in.reject(fmt::format("expected {} for {}, found {}", to_string(expected), what, to_string(found)));
  }
  return found.is_number() || !expected.is_known() ? found : expected;
}

void require_shape(const Inference& in, std::size_t port, const Shape& expected) {
  const Shape* found = in.shape(port);
  if (found == nullptr || std::equal(found->begin(), found->end(), expected.begin(), expected.end(),
                                     [](const Dim& a, const Dim& b) { return !differ(a, b); })) {
    return;
  }
  in.reject(
      fmt::format("expected shape {} for {}, found {}", to_string(expected), input_name(in, port), to_string(*found)));
}

void require_broadcast(const Inference& in, std::size_t port, const Shape& target) {
  const Shape* found = in.shape(port);
  if (found == nullptr) return;
  const auto fits = [](const Dim& from, const Dim& to) { return from == 1 || !differ(from, to); };
  if (found->size() <= target.size() && std::equal(found->rbegin(), found->rend(), target.rbegin(), fits)) return;
  in.reject(fmt::format("expected a shape that broadcasts to {} for {}, found {}", to_string(target),
                        input_name(in, port), to_string(*found)));
}

std::int64_t positive_attribute(const Inference& in, std::string_view name, std::int64_t fallback) {
  const std::int64_t value = in.node.get_int(name, fallback);
  if (value < 1) in.reject(fmt::format("expected a positive {}, found {}", name, value));
  return value;
}

ElementType element_attribute(const Inference& in, std::string_view name, ElementType fallback) {
  const std::int64_t number = in.node.get_int(name, 0);
  return number == 0 ? fallback : element_type_from_number(number).value_or(ElementType::Undefined);
}

Dim scalar_value(const Inference& in, std::size_t port) {
  const auto values = in.has(port) ? in.values(port) : std::nullopt;
  return values && values->size() == 1 ? values->front() : Dim();
}

Dim value_in(ElementType type, const Dim& value) {
  if (type == ElementType::Int64 || type == ElementType::Bool) return value;
  const int width = bit_width(type);
  if (!value.is_number() && width < 32) return {};
  if (is_unsigned(type) && !at_most(0, value)) return {};
  if (width == 64) return value;
  // A size times a large constant, as in a hash, is meant to wrap: try the expression on a small size.
  const auto sample = value.is_number() ? value.number() : value.substitute([](const Dim&) { return 16; }).number();
  const std::int64_t limit = std::int64_t{1} << (is_unsigned(type) ? width : width - 1);
  return sample && *sample >= -limit && *sample < limit ? value : Dim();
}

bool carries_values(const Inference& in) {
  if (in.outputs.empty()) return false;
  const Type& type = in.outputs[0].type;
  if (!is_integer(type.element) && type.element != ElementType::Bool) return false;
  const auto dims = type.static_dims();
  const auto count = dims ? checked_count(*dims) : std::nullopt;
  return count && *count <= static_cast<std::int64_t>(kMaxShapeValues);
}

void offer_values(Inference& in, std::vector<Dim> values) {
  for (Dim& value : values) value = value_in(in.outputs[0].type.element, value);
  if (std::any_of(values.begin(), values.end(), [](const Dim& value) { return value.is_known(); })) {
    in.set_values(0, std::move(values));
  }
}

std::size_t broadcast_source(std::size_t index, const Ints& from, const Ints& to) {
  std::size_t source = 0;
  std::size_t stride = 1;
  for (std::size_t back = 1; back <= from.size(); ++back) {
    const auto size = static_cast<std::size_t>(to[to.size() - back]);
    if (from[from.size() - back] != 1) {
      source += index % size * stride;
      stride *= size;
    }
    index /= size;
  }
  return source;
}

}  // namespace numeric
}  // namespace lathe::core::ops
