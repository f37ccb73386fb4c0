// Reductions over a set of axes.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/checked.h"
#include "base/parallel.h"
#include "ops/numeric/lanes.h"
#include "ops/numeric/numeric.h"
#include "ops/numeric/shape_values.h"

namespace lathe::core::ops::numeric {
namespace {

using enum ElementType;

/// For each axis, whether it is reduced. `axes` are in range.
std::vector<bool> reduced_flags(const Ints& axes, std::size_t rank, bool empty_is_noop) {
  std::vector<bool> reduced(rank, axes.empty() && !empty_is_noop);
  for (const std::int64_t axis : axes) reduced[from_front(axis, rank)] = true;
  return reduced;
}

/// Shape values, where all of them are reduced to one.
void reduce_values(Inference& in) {
  const Op op = in.node.op();
  if (op != Op::ReduceSum && op != Op::ReduceProd && op != Op::ReduceMin && op != Op::ReduceMax) return;
  if (!gives_values(in) || element_count(in.outputs[0].type.shape.value_or(Shape())) != 1) return;
  const auto values = in.values(0);
  if (!values || values->empty()) return;
  Dim total = values->front();
  for (const Dim& value : std::span(*values).subspan(1)) {
    if (op == Op::ReduceSum || op == Op::ReduceProd) {
      total = op == Op::ReduceSum ? total + value : total * value;
    } else {
      total = op == Op::ReduceMin ? min(total, value) : max(total, value);
    }
  }
  offer_values(in, {total});
}

/// Axes that are known only at run time still leave the rank, where they are kept or there is only one.
void infer_unknown_axes(Inference& in, const Shape& shape, bool keep) {
  if (keep) {
    Shape result;
    for (const Dim& dim : shape) result.push_back(dim == 1 ? dim : Dim());
    in.set_shape(0, result);
  } else if (in.shape(1) != nullptr && element_count(*in.shape(1)) == 1 && !shape.empty()) {
    in.set_shape(0, Shape(shape.size() - 1));
  }
}

void infer_reduction(Inference& in) {
  const bool keep = in.get_int("keepdims") != 0;
  const bool noop = in.get_int("noop_with_empty_axes") != 0;
  auto axes = in.ints("axes", 1);
  if (!axes && in.shape(1) != nullptr && element_count(*in.shape(1)) == 0) axes = Ints();
  const Shape* shape = in.shape(0);
  if (shape == nullptr) {
    if (axes && axes->empty() && !noop && !keep) in.set_shape(0, Shape());
    return;
  }
  if (!axes) return infer_unknown_axes(in, *shape, keep);
  for (const std::int64_t axis : *axes) in.axis(axis, shape->size());
  const std::vector<bool> reduced = reduced_flags(*axes, shape->size(), noop);
  Shape result;
  for (std::size_t i = 0; i < shape->size(); ++i) {
    if (!reduced[i] || keep) result.push_back(reduced[i] ? 1 : (*shape)[i]);
  }
  in.set_shape(0, std::move(result));
  reduce_values(in);
}

/// Combines the rows of an array of [outer, rows, columns], in an order that depends on those sizes alone.
struct RowFold {
  Buffer data;
  ElementType type;
  ElementType lane;
  Loop combine;
  std::size_t rows;
  std::size_t columns;

  /// Rows in a segment. Each is folded apart, so that a tall array is shared among threads too.
  std::size_t segment() const { return kGrain / std::min(columns, kBlock); }
  std::size_t segments() const { return (rows + segment() - 1) / segment(); }

  /// An array of [outer, segments, columns].
  Buffer run(std::size_t outer) const {
    Buffer result(size_of(lane, outer * segments() * columns));
    const std::size_t tiles = (columns + kBlock - 1) / kBlock;
    const std::size_t work = std::min(rows, segment()) * std::min(columns, kBlock);
    parallel_for(outer * segments() * tiles, kGrain / work, [&](std::size_t begin, std::size_t end) {
      for (std::size_t task = begin; task < end; ++task) {
        const std::size_t group = task / tiles;
        const std::size_t column = task % tiles * kBlock;
        const std::size_t row = group % segments() * segment();
        fold_tile((group / segments() * rows + row) * columns + column, std::min(segment(), rows - row),
                  std::min(kBlock, columns - column), result.data() + size_of(lane, group * columns + column));
      }
    });
    return result;
  }

  /// Short rows are taken a block of them at a time, and that block is then halved down to one row.
  void fold_tile(std::size_t first, std::size_t height, std::size_t width, std::byte* out) const {
    alignas(32) std::array<std::byte, kBlock * 8> total;
    alignas(32) std::array<std::byte, kBlock * 8> next;
    std::size_t held = std::min(height, std::max<std::size_t>(kBlock / columns, 1));
    convert(type, data.data() + size_of(type, first), lane, total.data(), held * width);
    for (std::size_t row = held; row < height; row += held) {
      const std::size_t count = std::min(held, height - row) * width;
      convert(type, data.data() + size_of(type, first + row * columns), lane, next.data(), count);
      combine(total.data(), next.data(), count);
    }
    for (; held > 1; held -= held / 2) {
      combine(total.data(), total.data() + size_of(lane, (held - held / 2) * width), held / 2 * width);
    }
    std::memcpy(out, total.data(), size_of(lane, width));
  }
};

/// `x` combined by the operator `combine` over the axes, which stay as 1. `identity` is the result over no elements.
Tensor fold(const Tensor& x, const std::vector<bool>& reduced, Op combine, ElementType lane, const Tensor& identity) {
  Ints dims = x.dims();
  for (std::size_t i = 0; i < dims.size(); ++i) dims[i] = reduced[i] ? 1 : dims[i];
  if (x.count() == 0) return map_elements({identity}, lane, lane, dims, nullptr);

  RowFold step{x.load(), x.type(), lane, loop_of(combine, lane), 1, 1};
  auto outer = static_cast<std::size_t>(x.count());
  for (std::size_t axis = dims.size(); axis-- > 0;) {
    const auto size = static_cast<std::size_t>(x.dims()[axis]);
    outer /= size;
    (reduced[axis] ? step.rows : step.columns) *= size;
    if (axis > 0 && reduced[axis - 1] && reduced[axis]) continue;
    for (; step.rows > 1; step.rows = step.segments()) {
      step.data = step.run(outer);
      step.type = lane;
    }
  }
  return converted(Tensor(step.type, dims, step.data), lane);
}

Tensor combined(Op op, const Tensor& a, const Tensor& b, ElementType lane) {
  const Loop loop = loop_of(op, lane);
  return map_elements({a, b}, lane, lane, a.dims(),
                      [loop](std::span<void* const> blocks, std::size_t count) { loop(blocks[0], blocks[1], count); });
}

Tensor mapped(const Tensor& x, double (*function)(double)) {
  return map_elements({x}, Float64, Float64, x.dims(), [function](std::span<void* const> blocks, std::size_t count) {
    for (double& element : std::span(static_cast<double*>(blocks[0]), count)) element = function(element);
  });
}

Tensor extreme(const Tensor& x, const std::vector<bool>& reduced, Op op) {
  const ElementType type = x.type();
  // Whether a NaN wins depends, in ONNX Runtime, on where it stands.
  if (is_float(type) && !all_elements(x, [](double v) { return !std::isnan(v); })) return {};
  double limit = HUGE_VAL;
  if (!is_float(type) && bit_width(type) < 64) limit = std::ldexp(1.0, bit_width(type) - (is_unsigned(type) ? 0 : 1));
  const double highest = type == Bool ? 1 : limit - 1;
  const double lowest = type == Bool || is_unsigned(type) ? 0 : -limit;
  return fold(x, reduced, op, lane_of(type), Tensor::scalar(type, op == Op::Max ? lowest : highest));
}

Tensor sum(const Tensor& x, const std::vector<bool>& reduced) {
  return fold(x, reduced, Op::Add, Float64, Tensor::scalar(Float64, 0));
}

Tensor log_sum_exp(const Tensor& x, const std::vector<bool>& reduced) {
  const Tensor largest = extreme(x, reduced, Op::Max);
  if (!largest) return {};
  const Tensor shift = mapped(largest, [](double v) { return std::isinf(v) ? 0 : v; });
  const Tensor total = sum(mapped(combined(Op::Sub, x, shift, Float64), std::exp), reduced);
  return combined(Op::Add, mapped(total, std::log), shift, Float64);
}

/// Every reduction but the extremes, in float64.
Tensor accumulate(Op op, const Tensor& x, const std::vector<bool>& reduced) {
  const auto squares = [&] { return mapped(x, [](double v) { return v * v; }); };
  switch (op) {
    case Op::ReduceSum: return sum(x, reduced);
    case Op::ReduceL1: return sum(mapped(x, std::fabs), reduced);
    case Op::ReduceSumSquare: return sum(squares(), reduced);
    case Op::ReduceL2: return mapped(sum(squares(), reduced), std::sqrt);
    case Op::ReduceLogSum: return mapped(sum(x, reduced), std::log);
    case Op::ReduceLogSumExp: return is_float(x.type()) ? log_sum_exp(x, reduced) : Tensor();
    case Op::ReduceProd: return fold(x, reduced, Op::Mul, Float64, Tensor::scalar(Float64, 1));
    default: break;
  }
  const Tensor total = sum(x, reduced);
  if (x.count() == 0) return total.count() == 0 ? total : Tensor();  // The mean of nothing is not defined.
  const std::int64_t terms = x.count() / total.count();
  return combined(Op::Div, total, Tensor::scalar(Float64, static_cast<double>(terms)), Float64);
}

std::vector<Tensor> evaluate_reduction(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  const ElementType type = x.type();
  if (!x.is_real() || !checked_count(e.output_dims())) return {};
  const auto reduced = reduced_flags(e.ints("axes", 1), x.rank(), e.get_int("noop_with_empty_axes") != 0);
  Tensor result;
  if (e.op == Op::ReduceMax || e.op == Op::ReduceMin) {
    result = extreme(x, reduced, e.op == Op::ReduceMax ? Op::Max : Op::Min);
  } else if (is_float(type)) {
    result = accumulate(e.op, x, reduced);
  } else if (all_elements(x, [&](double v) { return std::fabs(v) * static_cast<double>(x.count()) < 0x1p53; })) {
    // On overflow some runtimes wrap and others saturate.
    result = exact_integers(accumulate(e.op, x, reduced), type);
  }
  return only(result ? converted(result, type).reshaped(e.output_dims()) : result);
}

constexpr Operator reduction(Op op, Traits traits) {
  return {op, infer_reduction, evaluate_reduction, kReduces | kSettingInputs | traits};
}

constexpr Operator kReductionOperators[] = {
    reduction(Op::ReduceL1, kGrows),
    reduction(Op::ReduceL2, kGrows),
    reduction(Op::ReduceLogSum, kGrows | singular_at({0})),
    reduction(Op::ReduceLogSumExp, kGrows),
    reduction(Op::ReduceMax, picks()),
    reduction(Op::ReduceMean, kModerate),
    reduction(Op::ReduceMin, picks()),
    reduction(Op::ReduceProd, kGrows),
    reduction(Op::ReduceSum, kGrows),
    reduction(Op::ReduceSumSquare, kGrows),
};

}  // namespace

Family reduction_family() { return kReductionOperators; }

}  // namespace lathe::core::ops::numeric
