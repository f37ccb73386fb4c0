// Operators that work on each line of elements along one axis: Softmax, running totals, ArgMax and TopK.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checked.h"
#include "base/parallel.h"
#include "ops/numeric/lanes.h"
#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

using enum ElementType;

/// A tensor seen as `count` lines of `length` elements that lie `stride` apart.
struct Lines {
  std::size_t count = 1;
  std::size_t length = 1;
  std::size_t stride = 1;

  /// With `to_end`, a line takes in all the axes from `axis` on.
  Lines(const Ints& dims, std::int64_t axis, bool to_end = false) {
    const std::size_t along = from_front(axis, dims.size());
    for (std::size_t i = 0; i < dims.size(); ++i) {
      const auto size = static_cast<std::size_t>(dims[i]);
      const bool within = i == along || (to_end && i > along);
      (within ? length : count) *= size;
      if (!within && i > along) stride *= size;
    }
  }

  /// Where an element lies in a tensor whose lines have `line_length` elements.
  std::size_t at(std::size_t line, std::size_t index, std::size_t line_length) const {
    return (line / stride * line_length + index) * stride + line % stride;
  }

  void for_each(const std::function<void(std::size_t line)>& visit) const {
    if (length == 0) return;
    parallel_for(count, kGrain / length, [&](std::size_t begin, std::size_t end) {
      for (std::size_t line = begin; line < end; ++line) visit(line);
    });
  }
};

/// `x` with each line changed in place by `change`, as float64.
Tensor map_lines(const Tensor& x, const Lines& lines, const std::function<void(std::vector<double>&)>& change) {
  const Buffer input = converted(x, Float64).load();
  const Buffer output(input.size());
  lines.for_each([&](std::size_t line) {
    const std::size_t first = lines.at(line, 0, lines.length);
    std::vector<double> values(lines.length);
    for (std::size_t i = 0; i < lines.length; ++i) values[i] = input.as<double>()[first + i * lines.stride];
    change(values);
    for (std::size_t i = 0; i < lines.length; ++i) output.as<double>()[first + i * lines.stride] = values[i];
  });
  return {Float64, x.dims(), output};
}

/// A large result waits until it is read, so that it takes no memory until then.
Tensor map_float_lines(const Tensor& x, const Lines& lines, const std::function<void(std::vector<double>&)>& change) {
  const auto compute = [=] {
    return Tensor(x.type(), x.dims(), converted(map_lines(x, lines, change), x.type()).load());
  };
  return static_cast<std::size_t>(x.count()) > kGrain ? Tensor::deferred(x.type(), x.dims(), compute) : compute();
}

bool has_nan(const Tensor& x) {
  return is_float(x.type()) && !all_elements(x, [](double v) { return !std::isnan(v); });
}

// Softmax and its kin. Before opset 13 they flatten the axes from `axis` on.

void infer_softmax(Inference& in) {
  const Shape* shape = in.shape(0);
  if (shape != nullptr) in.axis(in.get_int("axis"), shape->size());
  same_shape(in);
}

void softmax(std::vector<double>& line, bool logarithm) {
  const double& top = *std::max_element(line.begin(), line.end());
  const double largest = top;
  // The largest gives 1, beside which small terms would vanish from the logarithm.
  double others = std::isfinite(largest) ? 0 : NAN;
  for (double& x : line) {
    const double power = std::exp(x - largest);
    if (&x != &top) others += power;
    x = logarithm ? x - largest : power;
  }
  const double log_total = std::log1p(others);
  for (double& x : line) x = logarithm ? x - log_total : x / (1 + others);
}

void hardmax(std::vector<double>& line) {
  const auto largest = std::max_element(line.begin(), line.end());
  std::fill(line.begin(), line.end(), 0.0);
  *largest = 1;
}

std::vector<Tensor> evaluate_softmax(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  if (!is_float(x.type()) || has_nan(x)) return {};
  const Lines lines(x.dims(), e.get_int("axis"), e.opset < 13);
  if (e.op == Op::Hardmax) return {map_float_lines(x, lines, hardmax)};
  return {map_float_lines(x, lines, [logarithm = e.op == Op::LogSoftmax](auto& line) { softmax(line, logarithm); })};
}

// Running totals.

void infer_running(Inference& in) {
  const auto axis = in.has(1) ? scalar_value(in, 1).number() : in.get_int("axis");
  if (axis && in.shape(0) != nullptr) in.axis(*axis, in.shape(0)->size());
  same_shape(in);
}

double log_add_exp(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  const double larger = std::max(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(std::min(a, b) - larger));
}

struct Running {
  Op op;
  bool exclusive;
  bool reverse;
  bool in_float32;  // Runtimes round after each step, and over a long line that adds up.

  void operator()(std::vector<double>& line) const {
    if (reverse) std::reverse(line.begin(), line.end());
    double total = op == Op::CumSum ? 0 : op == Op::CumProd ? 1 : -HUGE_VAL;
    for (double& x : line) {
      const double before = total;
      total = op == Op::CumSum ? total + x : op == Op::CumProd ? total * x : log_add_exp(total, x);
      if (in_float32) total = static_cast<float>(total);
      x = exclusive ? before : total;
    }
    if (reverse) std::reverse(line.begin(), line.end());
  }
};

std::vector<Tensor> evaluate_running(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  if (!x.is_real() || (e.has(1) && e.inputs[1].count() != 1)) return {};
  const Lines lines(x.dims(), e.has(1) ? e.inputs[1].to_ints()[0] : e.get_int("axis"));
  const Running running{e.op, e.get_int("exclusive") != 0, e.get_int("reverse") != 0,
                        lane_of(x.type()) == Float32 && e.op != Op::LogCumSumExp};
  if (is_float(x.type())) return {map_float_lines(x, lines, running)};
  if (!all_elements(x, [](double v) { return std::fabs(v) < 0x1p53; })) return {};
  return only(exact_integers(map_lines(x, lines, running), x.type()));
}

// Selection.

/// Integers that are ordered as the elements are, none of which is NaN.
Ints order_keys(const Tensor& x) {
  const ElementType lane = is_float(x.type()) ? Float64 : lane_of(x.type());
  const Buffer data = converted(x, lane).load();
  Ints keys(data.as<std::int64_t>().begin(), data.as<std::int64_t>().end());
  for (std::int64_t& key : keys) {
    if (lane == UInt64) key ^= INT64_MIN;
    if (lane == Float64 && key < 0) key = INT64_MIN - key;
  }
  return keys;
}

/// For each line, the places of its `k` largest or smallest elements, in order.
Ints best_indices(const Tensor& x, const Lines& lines, std::size_t k, bool largest, bool ties_to_last) {
  const Ints keys = order_keys(x);
  Ints result(lines.count * k);
  lines.for_each([&](std::size_t line) {
    const std::int64_t* first = &keys[lines.at(line, 0, lines.length)];
    std::vector<std::size_t> order(lines.length);
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.data(), order.data() + k, order.data() + order.size(), [&](std::size_t a, std::size_t b) {
      const std::int64_t left = first[a * lines.stride];
      const std::int64_t right = first[b * lines.stride];
      if (left == right) return ties_to_last ? a > b : a < b;
      return largest ? left > right : left < right;
    });
    for (std::size_t i = 0; i < k; ++i) result[lines.at(line, i, k)] = static_cast<std::int64_t>(order[i]);
  });
  return result;
}

void infer_arg_extreme(Inference& in) {
  if (in.shape(0) == nullptr) return;
  Shape shape = *in.shape(0);
  const std::size_t axis = in.axis(in.get_int("axis"), shape.size());
  shape[axis] = 1;
  if (in.get_int("keepdims") == 0) shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  in.set_shape(0, std::move(shape));
}

std::vector<Tensor> evaluate_arg_extreme(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  const Lines lines(x.dims(), e.get_int("axis"));
  if (!x.is_real() || lines.length == 0 || has_nan(x)) return {};
  const bool last = e.get_int("select_last_index") != 0;
  return {Tensor::of(e.output_dims(), best_indices(x, lines, 1, e.op == Op::ArgMax, last))};
}

void infer_top_k(Inference& in) {
  if (in.shape(0) == nullptr) return;
  Shape shape = *in.shape(0);
  Dim& length = shape[in.axis(in.get_int("axis"), shape.size())];
  const Dim k = in.has(1) ? scalar_value(in, 1) : in.get_int("k");
  if (k.is_number() && (at_most(k, -1) || (length.is_number() && !at_most(k, length)))) {
    in.reject(fmt::format("expected a k from 0 to {}, found {}", to_string(length), to_string(k)));
  }
  length = k;
  in.set_shape(0, shape);
  in.set_shape(1, shape);
}

std::vector<Tensor> evaluate_top_k(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  // Unsorted, the order is the runtime's own.
  if (!x.is_real() || has_nan(x) || e.get_int("sorted") == 0 || (e.has(1) && e.inputs[1].count() != 1)) return {};
  const std::int64_t axis = e.get_int("axis");
  const Lines lines(x.dims(), axis);
  Ints dims = x.dims();
  const std::int64_t wanted = e.has(1) ? e.inputs[1].to_ints()[0] : e.get_int("k");
  dims[from_front(axis, dims.size())] = wanted;
  const auto k = static_cast<std::size_t>(wanted);
  const Ints indices = best_indices(x, lines, k, e.get_int("largest") != 0, false);

  const std::size_t width = size_of(x.type());
  const Buffer data = x.load();
  const Buffer values(indices.size() * width);
  lines.for_each([&](std::size_t line) {
    for (std::size_t i = 0; i < k; ++i) {
      const std::size_t to = lines.at(line, i, k);
      const std::size_t from = lines.at(line, static_cast<std::size_t>(indices[to]), lines.length);
      std::copy_n(data.data() + from * width, width, values.data() + to * width);
    }
  });
  return {Tensor(x.type(), dims, values), Tensor::of(dims, indices)};
}

constexpr Operator kAxisOperators[] = {
    {Op::ArgMax, infer_arg_extreme, evaluate_arg_extreme, steps_at({0})},
    {Op::ArgMin, infer_arg_extreme, evaluate_arg_extreme, steps_at({0})},
    {Op::CumProd, infer_running, evaluate_running, kGrows},
    {Op::CumSum, infer_running, evaluate_running, kGrows | kModerate},
    {Op::Hardmax, infer_softmax, evaluate_softmax, kBounded | steps_at({0})},
    {Op::LogCumSumExp, infer_running, evaluate_running, kGrows},
    {Op::LogSoftmax, infer_softmax, evaluate_softmax, kNormalizes | kModerate},
    {Op::Softmax, infer_softmax, evaluate_softmax, kNormalizes | kBounded},
    {Op::TopK, infer_top_k, evaluate_top_k, picks() | steps_at({0})},
};

}  // namespace

Family axis_family() { return kAxisOperators; }

}  // namespace lathe::core::ops::numeric
