#include "ops/operands.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "ops/signature.h"

namespace lathe::core::ops {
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
      if (result) {
        *result = broadcast_or_reject(in, *result, *shape);
      } else {
        result.emplace(*shape);
      }
    } else if (in.has(port)) {
      complete = false;
    }
  }
  if (!complete) result.reset();
  return result;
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
  const bool says_more = expected.has_anonymous() && found.is_known() && !found.has_anonymous();
  return found.is_number() || !expected.is_known() || says_more ? found : expected;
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

Type without_shapes(Type type) {
  type.shape.reset();
  if (type.inner) type.inner = share(without_shapes(*type.inner));
  return type;
}

std::int64_t positive_attribute(const Inference& in, std::string_view name) {
  const std::int64_t value = in.get_int(name);
  if (value < 1) in.reject(fmt::format("expected a positive {}, found {}", name, value));
  return value;
}

ElementType element_attribute(const Inference& in, std::string_view name, ElementType fallback) {
  const std::int64_t number = in.get_int(name);
  return number == 0 ? fallback : element_type_from_number(number).value_or(ElementType::Undefined);
}

Dim scalar_value(const Inference& in, std::size_t port) {
  const auto values = in.values(port);
  return values && values->size() == 1 ? values->front() : Dim();
}

std::optional<Shape> listed_sizes(const Inference& in, std::size_t port) {
  auto sizes = in.values(port);
  if (sizes &&
      std::any_of(sizes->begin(), sizes->end(), [](const Dim& size) { return size.number().value_or(0) < 0; })) {
    in.reject(fmt::format("expected sizes for {}, found {}", input_name(in, port), to_string(*sizes)));
  }
  return sizes;
}

bool carries_values(const Inference::Output& output) {
  const Type& type = output.type;
  if (!is_integer(type.element) && type.element != ElementType::Bool) return false;
  if (!type.shape || !std::ranges::all_of(*type.shape, &Dim::is_number)) return false;
  const auto count = known_count(*type.shape);
  return count && *count >= 0 && *count <= static_cast<std::int64_t>(kMaxShapeValues);
}

std::vector<Tensor> only(Tensor result) {
  if (!result) return {};
  return {std::move(result)};
}

std::size_t from_front(std::int64_t axis, std::size_t rank) { return front_axis(axis, rank).value_or(rank); }

SmallVector<std::size_t, 4> distinct_axes(const Inference& in, const Ints& axes, std::size_t rank) {
  SmallVector<std::size_t, 4> result;
  SmallVector<bool, 8> seen(rank);
  for (const std::int64_t axis : axes) {
    result.push_back(in.axis(axis, rank));
    if (seen[result.back()]) in.reject(fmt::format("axis {} is repeated in {}", result.back(), to_string(axes)));
    seen[result.back()] = true;
  }
  return result;
}

}  // namespace lathe::core::ops
