#include "ops/structural/structural.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/checked.h"
#include "base/limits.h"
#include "base/text.h"
#include "ops/families.h"

namespace lathe::core::ops::structural {
namespace {

bool holds_shape_values(const Inference::Output& output) {
  const Type& type = output.type;
  if (!is_integer(type.element) && type.element != ElementType::Bool) return false;
  const auto dims = type.static_dims();
  const auto count = dims ? checked_count(*dims) : std::nullopt;
  return count && *count <= static_cast<std::int64_t>(kMaxShapeValues);
}

/// Adds the elements of an input to `pool`, and gives their positions there; no tensor if they are not tracked.
Tensor pooled(const Inference& in, std::size_t port, std::vector<Dim>& pool) {
  const auto values = in.values(port);
  const auto dims = in.type(port).static_dims();
  if (!values || !dims) return {};
  Ints positions(values->size());
  std::iota(positions.begin(), positions.end(), std::ssize(pool));
  pool.insert(pool.end(), values->begin(), values->end());
  return Tensor::of(*dims, positions);
}

Tensor known_tensor(const Inference& in, std::size_t port) {
  if (const Tensor* constant = in.constant(port)) return is_integer(constant->type()) ? *constant : Tensor();
  const auto numbers = in.ints(port);
  const auto dims = in.type(port).static_dims();
  return numbers && dims ? Tensor::of(*dims, *numbers) : Tensor();
}

}  // namespace

std::vector<Tensor> only(Tensor result) {
  if (!result) return {};
  return {std::move(result)};
}

std::size_t from_front(std::int64_t axis, std::size_t rank) {
  return static_cast<std::size_t>(axis < 0 ? axis + static_cast<std::int64_t>(rank) : axis);
}

std::vector<std::size_t> distinct_axes(const Inference& in, const Ints& axes, std::size_t rank) {
  std::vector<std::size_t> result;
  std::vector<bool> seen(rank);
  for (const std::int64_t axis : axes) {
    result.push_back(in.axis(axis, rank));
    if (seen[result.back()]) in.reject(fmt::format("axis {} is repeated in {}", result.back(), to_string(axes)));
    seen[result.back()] = true;
  }
  return result;
}

Ints first_numbers(std::size_t count) {
  Ints numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

const Shape* shape_of_rank(const Inference& in, std::size_t port, std::size_t least, std::size_t most) {
  const Shape* shape = in.shape(port);
  if (shape == nullptr || (shape->size() >= least && shape->size() <= most)) return shape;
  const bool too_low = shape->size() < least;
  const std::string_view bound = least == most ? "" : too_low ? "at least " : "at most ";
  in.reject(fmt::format("input {} must have rank {}{}, but has shape {}", port, bound, too_low ? least : most,
                        to_string(*shape)));
}

Dim single_value(const Inference& in, std::size_t port) {
  const auto values = in.values(port);
  return values && values->size() == 1 ? values->front() : Dim();
}

std::optional<Shape> listed_sizes(const Inference& in, std::size_t port) {
  auto sizes = in.values(port);
  if (sizes &&
      std::any_of(sizes->begin(), sizes->end(), [](const Dim& size) { return size.number().value_or(0) < 0; })) {
    in.reject(fmt::format("input {} must hold sizes, but is {}", port, to_string(*sizes)));
  }
  return sizes;
}

Dim same_dim(const Inference& in, const Dim& a, const Dim& b, std::string_view what) {
  if (a.is_number() && b.is_number() && a != b) {
    in.reject(fmt::format("{} must be equal, but are {} and {}", what, to_string(a), to_string(b)));
  }
  return b.is_number() || !a.is_known() || (a.has_anonymous() && b.is_known() && !b.has_anonymous()) ? b : a;
}

void infer_same_shape(Inference& in) { in.set_shape(0, in.type(0).shape); }

void move_values(Inference& in, Kernel kernel, std::initializer_list<std::size_t> data_ports) {
  if (in.outputs.empty() || !std::all_of(in.outputs.begin(), in.outputs.end(), holds_shape_values)) return;
  Evaluation positions{in.node.op(), in.opset, in.node.attributes(), {}, {}};
  std::vector<Dim> pool{0};
  for (std::size_t port = 0; port < in.node.inputs().size(); ++port) {
    const bool is_data = data_ports.size() == 0 || std::count(data_ports.begin(), data_ports.end(), port) > 0;
    positions.inputs.push_back(is_data ? pooled(in, port, pool) : known_tensor(in, port));
    if (in.has(port) && !positions.has(port)) return;
  }
  for (const Inference::Output& output : in.outputs) {
    positions.outputs.push_back(Type::tensor(ElementType::Int64, output.type.shape));
  }
  const std::vector<Tensor> moved = kernel(positions);
  for (std::size_t port = 0; port < moved.size(); ++port) {
    std::vector<Dim> values;
    for (const std::int64_t position : moved[port].to_ints()) values.push_back(pool[position]);
    in.set_values(port, std::move(values));
  }
}

}  // namespace lathe::core::ops::structural

namespace lathe::core::ops {

std::vector<std::span<const Operator>> structural_families() {
  using namespace structural;
  return {view_operators(),     layout_operators(),       slicing_operators(),
          indexing_operators(), selection_operators(),    generator_operators(),
          sequence_operators(), control_flow_operators(), text_operators()};
}

}  // namespace lathe::core::ops
