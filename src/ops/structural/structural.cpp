#include "ops/structural/structural.h"

#include <algorithm>
#include <numeric>

#include "ops/registry.h"

namespace lathe::core::ops::structural {
namespace {

/// Adds the elements of an input to `pool`, and gives their positions there; no tensor if they are not tracked.
Tensor pooled(const Inference& in, std::size_t port, Shape& pool) {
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

void move_values(Inference& in, Kernel kernel, std::initializer_list<std::size_t> data_ports) {
  if (in.outputs.empty() || !std::all_of(in.outputs.begin(), in.outputs.end(), carries_values)) return;
  Evaluation positions{in.node.op(), in.opset, in.node.attributes(), {}, {}};
  Shape pool{0};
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
    Shape values;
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
