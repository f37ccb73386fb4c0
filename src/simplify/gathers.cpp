// Exporters spell `x[:, None, :]` as a gather with computed indices that take every element once, in order.

#include <algorithm>

#include "ops/axes.h"
#include "ops/ops.h"
#include "rewrite/reshaping.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

constexpr int kDeepest = 10;
constexpr std::int64_t kLargestTable = 1 << 16;

/// An integer tensor whose element at i, j, ... is offset + i * strides[0] + j * strides[1] ...
struct Grid {
  Shape shape;
  Shape strides;  // 0 along an axis of size 1.
  Dim offset;

  /// Counts from `offset` in steps of `step`, in row-major order.
  static Grid counting(const Shape& shape, const Dim& offset, Dim step) {
    Grid grid{shape, Shape(shape.size(), 0), offset};
    for (std::size_t i = shape.size(); i-- > 0; step = step * shape[i]) {
      if (shape[i] != 1) grid.strides[i] = step;
    }
    return grid;
  }

  bool is_uniform() const {
    return std::all_of(strides.begin(), strides.end(), [](const Dim& s) { return s == 0; });
  }
  bool enumerates() const { return offset == 0 && strides == counting(shape, 0, 1).strides; }

  Grid times(const Dim& factor) const {
    Grid grid{shape, strides, offset * factor};
    for (Dim& stride : grid.strides) stride = stride * factor;
    return grid;
  }
  /// Of two grids of one shape.
  Grid plus(const Grid& other) const {
    Grid grid{shape, strides, offset + other.offset};
    for (std::size_t i = 0; i < strides.size(); ++i) grid.strides[i] = strides[i] + other.strides[i];
    return grid;
  }
};

std::optional<Grid> broadcast_to(const std::optional<Grid>& grid, const Shape& shape) {
  if (!grid || grid->shape.size() > shape.size()) return std::nullopt;
  Grid result{shape, Shape(shape.size() - grid->shape.size(), 0), grid->offset};
  for (std::size_t i = 0; i < grid->shape.size(); ++i) {
    if (grid->strides[i] != 0 && grid->shape[i] != shape[result.strides.size()]) return std::nullopt;
    result.strides.push_back(grid->strides[i]);
  }
  return result;
}

std::optional<Grid> reshaped_to(const std::optional<Grid>& grid, const Shape& shape) {
  if (!grid) return std::nullopt;
  if (grid->enumerates()) return Grid::counting(shape, 0, 1);
  Grid result{shape, {}, grid->offset};
  std::size_t from = 0;
  for (const Dim& dim : shape) {
    while (dim != 1 && from < grid->shape.size() && grid->shape[from] == 1) ++from;
    if (dim != 1 && (from == grid->shape.size() || grid->shape[from] != dim)) return std::nullopt;
    result.strides.push_back(dim == 1 ? Dim(0) : grid->strides[from++]);
  }
  return result;
}

std::optional<Grid> grid_of_constant(const Tensor& constant) {
  if (constant.count() > kLargestTable || constant.count() == 0) return std::nullopt;
  const Ints elements = constant.to_ints();
  const Dim step = elements.size() > 1 ? Dim(elements[1]) - elements[0] : Dim(0);
  for (std::size_t i = 1; i < elements.size(); ++i) {
    if (Dim(elements[i]) - elements[i - 1] != step) return std::nullopt;
  }
  return Grid::counting(to_shape(constant.dims()), elements[0], step);
}

std::optional<Grid> grid_of(const Value* value, int depth = kDeepest) {
  if (value == nullptr || value->shape() == nullptr || depth == 0) return std::nullopt;
  if (value->element() != ElementType::Int64 && value->element() != ElementType::Int32) return std::nullopt;
  if (const Tensor* constant = value->constant()) return grid_of_constant(*constant);
  const Shape& shape = *value->shape();
  if (value->shape_values && value->shape_values->size() == 1)
    return Grid::counting(shape, value->shape_values->front(), 0);
  const Node* node = value->producer();
  if (node == nullptr) return std::nullopt;
  const auto operand = [&](std::size_t port) { return grid_of(node->input(port), depth - 1); };
  if (ops::has_trait(node->op(), ops::kReshapes)) return reshaped_to(operand(0), shape);
  // Arithmetic may wrap around in 32 bits, but not where its results are the positions of an existing tensor.
  if (node->is(Op::Expand) || node->is(Op::Cast)) return broadcast_to(operand(0), shape);
  if (node->is(Op::Range)) {
    const auto start = operand(0);
    const auto step = operand(2);
    return start && step ? std::optional(Grid::counting(shape, start->offset, step->offset)) : std::nullopt;
  }
  if (!node->is(Op::Add) && !node->is(Op::Mul)) return std::nullopt;
  const auto a = broadcast_to(operand(0), shape);
  const auto b = a ? broadcast_to(operand(1), shape) : std::nullopt;
  if (!b) return std::nullopt;
  if (node->is(Op::Add)) return a->plus(*b);
  if (a->is_uniform()) return b->times(a->offset);
  return b->is_uniform() ? std::optional(a->times(b->offset)) : std::nullopt;
}

bool gather_takes_all(const Node& gather, const Shape& data) {
  const auto axis = ops::front_axis(ops::get_int(gather, "axis"), data.size());
  const Shape* indices = gather.input(1)->shape();
  if (!axis || indices == nullptr || element_count(*indices) != data[*axis]) return false;
  const auto grid = grid_of(gather.input(1));
  return grid && grid->enumerates();
}

/// The indices are a Concat with one part for each leading axis of the data.
bool gather_nd_takes_all(const Node& gather, const Shape& data) {
  const Node* stack = gather.input(1)->producer(Op::Concat);
  const std::size_t rank = gather.input(1)->rank().value_or(0);
  if (stack == nullptr || rank == 0 || ops::get_int(gather, "batch_dims") != 0 || stack->inputs().size() > data.size())
    return false;
  if (ops::front_axis(ops::get_int(*stack, "axis"), rank) != rank - 1) return false;
  Shape shape = *gather.input(1)->shape();
  shape.back() = 1;
  Grid flat = Grid::counting(shape, 0, 0);
  Dim count = 1;
  for (std::size_t i = 0; i < stack->inputs().size(); ++i) {
    const auto part = broadcast_to(grid_of(stack->input(i)), shape);
    // A negative index would count from the end.
    const auto rises = [](const Dim& stride) { return at_most(0, stride); };
    if (!part || part->offset != 0 || stack->input(i)->shape()->back() != 1) return false;
    if (!std::all_of(part->strides.begin(), part->strides.end(), rises)) return false;
    flat = flat.times(data[i]).plus(*part);
    count = count * data[i];
  }
  return flat.enumerates() && element_count(shape) == count;
}

bool gather_to_view(Node& gather, Rewriter& rewriter) {
  Value* data = gather.input(0);
  if (data == nullptr || data->shape() == nullptr || gather.input(1) == nullptr || gather.output()->shape() == nullptr)
    return false;
  if (!(gather.is(Op::Gather) ? gather_takes_all : gather_nd_takes_all)(gather, *data->shape())) return false;
  Value* view = nullptr;
  // The data was often flattened for the purpose, and its own shape is the nearer one.
  if (const Node* flatten = data->producer(); flatten != nullptr && ops::has_trait(flatten->op(), ops::kReshapes)) {
    view = rewrite::reshaped(rewriter, *flatten->input(0), *gather.output()->shape());
  }
  if (view == nullptr) view = rewrite::reshaped(rewriter, *data, *gather.output()->shape());
  return view != nullptr && rewriter.replace(gather, view);
}

}  // namespace

Rewrite identity_gathers() {
  return {"gather-all",
          "A Gather or GatherND that takes every element, in order, is only a change of shape",
          Math::Exact,
          Phase::Structure,
          {Op::Gather, Op::GatherND},
          gather_to_view};
}

}  // namespace lathe::core::simplify
