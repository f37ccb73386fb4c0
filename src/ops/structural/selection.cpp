// Operators that choose elements by their value or their position.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ops/structural/rearrange.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

/// A result whose size depends on the data has to be computed at once, which we do for inputs up to this size.
constexpr std::int64_t kMostScanned = 1 << 22;

bool can_scan(const Tensor& x) { return x.is_real() && x.count() <= kMostScanned; }

Ints nonzero_positions(const Tensor& x) {
  const std::vector<double> values = x.to_reals();
  Ints positions;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != 0) positions.push_back(static_cast<std::int64_t>(i));
  }
  return positions;
}

/// The first input's shape with `size` along the node's axis; without an axis, the input is flattened.
std::optional<Shape> shape_with_chosen(const Inference& in, const Dim& size) {
  if (in.node.attribute("axis") == nullptr) return Shape{size};
  std::optional<Shape> result = in.type(0).shape;
  if (result) (*result)[in.axis(in.get_int("axis"), result->size())] = size;
  return result;
}

/// The first input, flattened if the node has no axis, and the axis along which it is chosen from.
std::pair<Tensor, std::size_t> choice_of(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  if (e.attribute("axis") == nullptr) return {x.reshaped({x.count()}), 0};
  return {x, from_front(e.get_int("axis"), x.rank())};
}

void infer_compress(Inference& in) { in.set_shape(0, shape_with_chosen(in, Dim())); }

std::vector<Tensor> evaluate_compress(const Evaluation& e) {
  if (!can_scan(e.inputs[1])) return {};
  const auto [x, axis] = choice_of(e);
  const Ints kept = nonzero_positions(e.inputs[1]);
  if (!kept.empty() && kept.back() >= x.dims()[axis]) return {};
  return only(picked_along(x, axis, std::ssize(kept), listed(kept)));
}

void infer_nonzero(Inference& in) {
  // A scalar has one coordinate on ONNX Runtime, and none by the standard.
  const Shape* shape = in.shape(0);
  in.set_shape(0, Shape{shape != nullptr && !shape->empty() ? Dim(std::ssize(*shape)) : Dim(), Dim()});
}

std::vector<Tensor> evaluate_nonzero(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  if (!can_scan(x) || x.rank() == 0 || x.count() * std::ssize(x.dims()) > 4 * kMostScanned) return {};
  const Ints positions = nonzero_positions(x);
  const Ints strides = strides_of(x.dims());
  Ints coordinates;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    for (const std::int64_t position : positions) coordinates.push_back(position / strides[axis] % x.dims()[axis]);
  }
  return {Tensor::of({std::ssize(strides), std::ssize(positions)}, coordinates)};
}

void infer_one_hot(Inference& in) {
  if (in.shape(0) == nullptr) return;
  const Tensor* given = in.constant(1);
  const Dim depth =
      given != nullptr && given->is_real() && given->count() == 1 ? given->to_ints()[0] : scalar_value(in, 1);
  if (at_most(depth, 0)) in.reject(fmt::format("depth must be positive, but is {}", to_string(depth)));
  Shape result = *in.shape(0);
  const std::size_t axis = in.axis(in.get_int("axis"), result.size() + 1);
  result.insert(result.begin() + static_cast<std::ptrdiff_t>(axis), depth);
  in.set_shape(0, std::move(result));
}

std::vector<Tensor> evaluate_one_hot(const Evaluation& e) {
  const auto dims = e.outputs[0].static_dims();
  if (!dims || e.inputs[2].count() != 2 || !is_representable(e.inputs[2].type(), *dims)) return {};
  const std::size_t axis = from_front(e.get_int("axis"), dims->size());
  const std::int64_t depth = (*dims)[axis];
  const std::int64_t inner = product(*dims, axis + 1);
  // Runtimes differ on an index with a fraction, and before opset 11 on a negative one.
  for (const double index : e.inputs[0].to_reals()) {
    if (index != std::trunc(index) || index >= 0x1p63 || (index < 0 && e.opset < 11)) return {};
  }
  return only(picked(e.inputs[2], *dims, 1, [=, index_at = listed(e.inputs[0].to_ints())](std::int64_t i) {
    const std::int64_t index = index_at(i / inner / depth * inner + i % inner);
    return static_cast<std::int64_t>((index < 0 ? index + depth : index) == i / inner % depth);
  }));
}

void infer_matrices(Inference& in) {
  shape_of_least_rank(in, 0, 2);
  same_shape(in);
}

std::vector<Tensor> evaluate_trilu(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  if (e.has(1) && e.inputs[1].count() != 1) return {};
  const std::int64_t k = e.has(1) ? e.inputs[1].to_ints()[0] : 0;
  const bool upper = e.get_int("upper") != 0;
  const std::int64_t rows = x.dims()[x.rank() - 2];
  const std::int64_t columns = x.dims().back();
  return only(picked(x, x.dims(), 1, [=](std::int64_t i) {
    const std::int64_t diagonal = i % columns - i / columns % rows;
    return (upper ? diagonal >= k : diagonal <= k) ? i : kZeros;
  }));
}

std::vector<Tensor> evaluate_reverse_sequence(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  const std::int64_t time_axis = e.get_int("time_axis");
  if ((time_axis != 0 && time_axis != 1) || e.get_int("batch_axis") != 1 - time_axis) return {};
  const Ints lengths = e.inputs[1].to_ints();
  const auto is_invalid = [&](std::int64_t length) { return length < 0 || length > x.dims()[time_axis]; };
  if (std::ssize(lengths) != x.dims()[1 - time_axis] || std::any_of(lengths.begin(), lengths.end(), is_invalid))
    return {};
  const std::int64_t columns = x.dims()[1];
  return only(picked(x, x.dims(), product(x.dims(), 2), [=](std::int64_t i) {
    const std::int64_t time = time_axis == 0 ? i / columns : i % columns;
    const std::int64_t length = lengths[time_axis == 0 ? i % columns : i / columns];
    return time < length ? i + (length - 1 - 2 * time) * (time_axis == 0 ? columns : 1) : i;
  }));
}

void infer_unique(Inference& in) {
  in.set_shape(0, shape_with_chosen(in, Dim()));
  Dim length;
  if (const Shape* shape = in.shape(0)) {
    const bool has_axis = in.node.attribute("axis") != nullptr;
    length = has_axis ? (*shape)[in.axis(in.get_int("axis"), shape->size())] : element_count(*shape);
  }
  in.set_shape(1, Shape(1));
  in.set_shape(2, Shape{length});
  in.set_shape(3, Shape(1));
}

/// The indices along `axis` in groups of equal slices, ascending both ways. `values` has no NaN.
std::vector<Ints> equal_slices(const std::vector<double>& values, const Ints& dims, std::size_t axis) {
  const std::int64_t inner = product(dims, axis + 1);
  const auto less = [&](std::int64_t a, std::int64_t b) {
    for (std::int64_t base = 0; base < std::ssize(values); base += dims[axis] * inner) {
      const auto x = values.begin() + base + a * inner;
      const auto differing = std::mismatch(x, x + inner, values.begin() + base + b * inner);
      if (differing.first != x + inner) return *differing.first < *differing.second;
    }
    return false;
  };
  Ints order = all_axes(static_cast<std::size_t>(dims[axis]));
  std::stable_sort(order.begin(), order.end(), less);
  std::vector<Ints> groups;
  for (const std::int64_t index : order) {
    if (groups.empty() || less(groups.back()[0], index)) groups.emplace_back();
    groups.back().push_back(index);
  }
  return groups;
}

std::vector<Tensor> evaluate_unique(const Evaluation& e) {
  const auto [x, axis] = choice_of(e);
  if (!can_scan(x) || x.count() == 0) return {};
  const std::vector<double> values = x.to_reals();
  const bool integers = is_integer(x.type());
  const auto has_no_order = [=](double value) { return std::isnan(value) || (integers && std::fabs(value) >= 0x1p53); };
  if (std::any_of(values.begin(), values.end(), has_no_order)) return {};
  std::vector<Ints> groups = equal_slices(values, x.dims(), axis);
  if (e.get_int("sorted") == 0) std::sort(groups.begin(), groups.end());
  Ints firsts;
  Ints counts;
  Ints inverse(x.dims()[axis]);
  for (const Ints& group : groups) {
    for (const std::int64_t index : group) inverse[index] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  std::vector<Tensor> results{picked_along(x, axis, std::ssize(firsts), listed(firsts)), Tensor::vector(firsts),
                              Tensor::vector(inverse), Tensor::vector(counts)};
  results.resize(e.outputs.size());
  return results;
}

constexpr Operator kSelectionOperators[] = {
    {Op::Compress, infer_compress, evaluate_compress, moves()},
    {Op::NonZero, infer_nonzero, evaluate_nonzero, steps_at({0})},
    {Op::OneHot, infer_one_hot, evaluate_one_hot, kModerate | rounds({0, 1})},
    {Op::Trilu, infer_matrices, evaluate_trilu, moves() | kFills | kSettingInputs},
    {Op::ReverseSequence, infer_matrices, evaluate_reverse_sequence, moves()},
    {Op::Unique, infer_unique, evaluate_unique, steps_at({0})},
};

}  // namespace

std::span<const Operator> selection_operators() { return kSelectionOperators; }

}  // namespace lathe::core::ops::structural
