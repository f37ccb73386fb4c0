// Operators that give a tensor's elements as they are, under another shape, or that give its shape.

#include <fmt/core.h>

#include <algorithm>

#include "base/checked.h"
#include "base/text.h"
#include "ir/model.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

void set_view(Inference& in, Shape shape) {
  if (auto values = in.values(0); values && std::ranges::all_of(shape, &Dim::is_number))
    in.set_values(0, std::move(*values));
  in.set_shape(0, std::move(shape));
}

std::vector<Tensor> evaluate_view(const Evaluation& e) {
  const auto dims = e.outputs[0].static_dims();
  if (!dims || checked_count(*dims) != e.inputs[0].count()) return {};
  return {e.inputs[0].reshaped(*dims)};
}

void infer_identity(Inference& in) {
  in.set_type(0, in.type(0));
  if (auto values = in.values(0)) in.set_values(0, std::move(*values));
}

void infer_shape(Inference& in) {
  const Shape* shape = in.shape(0);
  if (shape == nullptr) return in.set_shape(0, Shape(1));
  const std::int64_t rank = std::ssize(*shape);
  const auto clamped = [rank](std::int64_t at) { return std::clamp<std::int64_t>(at < 0 ? at + rank : at, 0, rank); };
  const std::int64_t start = clamped(in.get_int("start"));
  const std::int64_t end = std::max(start, clamped(in.node.get_int("end", rank)));
  in.set_shape(0, Shape{end - start});
  in.set_values(0, Shape(shape->begin() + start, shape->begin() + end));
}

std::vector<Tensor> evaluate_shape(const Evaluation& e) {
  const Ints& dims = e.inputs[0].dims();
  const std::int64_t rank = std::ssize(dims);
  const std::int64_t start = std::clamp(e.get_int("start"), -rank, rank);
  const auto first = dims.begin() + (start < 0 ? start + rank : start);
  return {Tensor::vector(Ints(first, first + e.output_dims()[0]))};
}

void infer_size(Inference& in) {
  in.set_shape(0, Shape{});
  if (const Shape* shape = in.shape(0)) in.set_values(0, {element_count(*shape)});
}

std::vector<Tensor> evaluate_size(const Evaluation& e) { return {Tensor::of({}, Ints{e.inputs[0].count()})}; }

bool at_least(const Dim& dim, std::int64_t bound) { return at_most(bound, dim); }

/// Whether `dim` is 0 in every case in which `symbol` is.
bool vanishes_with(const Dim& dim, const Dim& symbol) {
  return dim.substitute([&](const Dim& other) { return other == symbol ? Dim(0) : other; }) == Dim(0);
}

/// Whether the entries of `target` up to `i` only join or split the leading axes of `input`.
bool regroups(const Shape& input, const Shape& target, std::size_t i) {
  Shape bounds{1};
  for (const Dim& dim : input) bounds.push_back(bounds.back() * dim);
  Dim leading = 1;
  const auto nests = [&](const Dim& bound) {
    return exact_div(bound, leading).is_known() || exact_div(leading, bound).is_known();
  };
  for (std::size_t j = 0; j <= i; ++j) {
    leading = leading * (target[j] == 0 ? input[j] : target[j]);
    if (!std::all_of(bounds.begin(), bounds.end(), nests)) return false;
  }
  return true;
}

/// Whether the Reshape fails, or copies a 0, whenever entry `i` of its target is 0.
///
/// The input is then empty. The result can be so only through a -1, or through another entry that copies a 0.
/// `first_axis` is 1 to leave out the case that the batch happens to be 0 too.
bool zero_entry_is_harmless(const Shape& input, const Shape& target, std::size_t i, std::size_t first_axis) {
  if (exact_div(input[i], target[i]).is_known() || exact_div(target[i], input[i]).is_number()) return true;
  if (!exact_div(element_count(input), target[i]).is_known()) return false;
  if (!std::all_of(target.begin(), target.end(), [](const Dim& entry) { return at_least(entry, 0); })) return false;
  const auto may_vanish_alone = [&](const Dim& dim) {
    return !at_least(dim, 1) && !exact_div(input[i], dim).is_known();
  };
  for (std::size_t j = first_axis; j < std::min(input.size(), target.size()); ++j) {
    if (j != i && may_vanish_alone(input[j]) && may_vanish_alone(target[j])) return false;
  }
  Shape symbols;
  target[i].substitute([&](const Dim& symbol) { return symbols.emplace_back(symbol); });
  return std::none_of(symbols.begin(), symbols.end(), [&](const Dim& symbol) {
    return !vanishes_with(input[i], symbol) && vanishes_with(target[0], symbol) && vanishes_with(input[0], symbol);
  });
}

/// Whether a batch of 0 beside another 0 may be left out, as every export that joins or splits axes needs. If so, the
/// model notes that it was.
bool takes_one_empty_axis(const Inference& in) {
  Premises& premises = in.node.model().premises;
  premises.relied_on_one_empty_axis |= !premises.empty_inputs;
  return !premises.empty_inputs;
}

/// The size that entry `i` of a Reshape's target stands for; unknown if that is, or may be, the rest.
Dim reshaped_dim(const Inference& in, const Shape& target, std::size_t i) {
  const Shape* input = in.shape(0);
  const Dim& entry = target[i];
  const bool can_copy = input == nullptr || i < input->size();
  if (input != nullptr && can_copy && entry == (*input)[i]) return entry;
  if (!at_least(entry, 0)) return {};
  if (at_least(entry, 1) || in.get_int("allowzero") != 0) return entry;
  if (input == nullptr) return {};
  if (entry == Dim(0)) {
    if (!can_copy) in.reject(fmt::format("the target copies dimension {} of {}", i, to_string(*input)));
    return (*input)[i];
  }
  if (!can_copy || zero_entry_is_harmless(*input, target, i, 0)) return entry;
  const bool nearly = regroups(*input, target, i) && zero_entry_is_harmless(*input, target, i, 1);
  return nearly && takes_one_empty_axis(in) ? entry : Dim();
}

/// The one dimension that `others` leave of `input`.
Dim remaining_dim(const Inference& in, Shape input, const Shape& others) {
  const Dim batch = input.empty() ? Dim() : input.front();
  Dim divisor = 1;
  for (const Dim& dim : others) {
    if (dim == Dim(0)) return {};
    const auto twin = std::find(input.begin(), input.end(), dim);
    if (twin != input.end()) {
      input.erase(twin);
    } else {
      divisor = divisor * dim;
    }
  }
  const Dim count = element_count(input);
  // With `allowzero`, ONNX Runtime takes a -1 beside a 0, and leaves out the zeros of both shapes. That
  // shows only where the rest is 0 as well.
  if (in.get_int("allowzero") != 0 && !at_least(element_count(others), 1)) {
    const bool zeros_cancel =
        at_least(divisor, 1) && (at_least(count, 1) || (count == batch && takes_one_empty_axis(in)));
    if (!zeros_cancel) return {};
  }
  const Dim exact = exact_div(count, divisor);
  return exact.is_known() ? exact : floor_div(count, divisor);
}

void infer_reshape(Inference& in) {
  const auto target = in.values(1);
  if (!target) return;
  const auto is_invalid = [](const Dim& entry) { return entry.number().value_or(0) < -1; };
  if (std::count(target->begin(), target->end(), Dim(-1)) > 1 ||
      std::any_of(target->begin(), target->end(), is_invalid)) {
    in.reject(fmt::format("the target {} may have one -1, and no other negative entry", to_string(*target)));
  }
  Shape result;
  Shape known;
  std::size_t open = 0;
  for (std::size_t i = 0; i < target->size(); ++i) {
    result.push_back(reshaped_dim(in, *target, i));
    if (result[i].is_known()) known.push_back(result[i]);
    if (!result[i].is_known()) open = i;
  }
  if (const Shape* input = in.shape(0)) {
    // Beside a 0, a -1 fails, while a size that is given at run time may be anything.
    const bool follows =
        known.size() + 1 == result.size() && ((*target)[open] == Dim(-1) || at_least(element_count(known), 1));
    if (follows) result[open] = remaining_dim(in, *input, known);
    const auto before = known_count(*input);
    if (const auto after = known_count(result); before && after && before != after) {
      in.reject(fmt::format("the {} elements of {} do not fit the target {}", *before, to_string(*input),
                            to_string(*target)));
    }
  }
  set_view(in, std::move(result));
}

void infer_flatten(Inference& in) {
  const Shape* shape = in.shape(0);
  const std::int64_t axis = in.get_int("axis");
  if (shape == nullptr) return in.set_shape(0, Shape{axis == 0 ? Dim(1) : Dim(), Dim()});
  const auto cut =
      axis == std::ssize(*shape) ? shape->end() : shape->begin() + std::ptrdiff_t(in.axis(axis, shape->size()));
  set_view(in, {element_count(Shape(shape->begin(), cut)), element_count(Shape(cut, shape->end()))});
}

/// Without axes, a dimension goes whenever it happens to be 1.
void squeeze_all(Inference& in, const Shape& shape) {
  Shape result;
  for (const Dim& dim : shape) {
    if (dim == Dim(1)) continue;
    if (!never_equal(dim, 1)) return;
    result.push_back(dim);
  }
  set_view(in, std::move(result));
}

void infer_squeeze(Inference& in) {
  const Shape* shape = in.shape(0);
  if (shape == nullptr) return;
  const auto axes = in.ints("axes", 1);
  if (!axes) {
    const auto unknown = in.values(1);
    const std::size_t count = unknown ? unknown->size() : 0;
    if (count > 0 && count <= shape->size()) in.set_shape(0, Shape(shape->size() - count));
    return;
  }
  if (axes->empty()) {
    // An empty list means every axis to ONNX Runtime, and none to ONNX's own inference.
    const bool is_listed = in.has(1) || in.node.attribute("axes") != nullptr;
    if (is_listed && std::count(shape->begin(), shape->end(), Dim(1)) > 0) return;
    return squeeze_all(in, *shape);
  }
  SmallVector<bool, 8> dropped(shape->size());
  for (const std::int64_t axis : *axes) dropped[in.axis(axis, shape->size())] = true;
  Shape result;
  for (std::size_t i = 0; i < shape->size(); ++i) {
    if (!dropped[i]) result.push_back((*shape)[i]);
    if (dropped[i] && never_equal((*shape)[i], 1)) {
      in.reject(fmt::format("axis {} of {} must have size 1 to be squeezed", i, to_string(*shape)));
    }
  }
  set_view(in, std::move(result));
}

void infer_unsqueeze(Inference& in) {
  const Shape* shape = in.shape(0);
  if (shape == nullptr) return;
  const auto axes = in.ints("axes", 1);
  if (!axes) {
    if (const auto unknown = in.values(1)) in.set_shape(0, Shape(shape->size() + unknown->size()));
    return;
  }
  SmallVector<bool, 8> added(shape->size() + axes->size());
  for (const std::size_t axis : distinct_axes(in, *axes, added.size())) added[axis] = true;
  Shape result;
  auto next = shape->begin();
  for (const bool is_new : added) result.push_back(is_new ? Dim(1) : *next++);
  set_view(in, std::move(result));
}

constexpr Operator kViewOperators[] = {
    {Op::Identity, infer_identity, evaluate_view, kView},
    {Op::Reshape, infer_reshape, evaluate_view, kView | kSettingInputs},
    {Op::Flatten, infer_flatten, evaluate_view, kView},
    {Op::Squeeze, infer_squeeze, evaluate_view, kView | kSettingInputs},
    {Op::Unsqueeze, infer_unsqueeze, evaluate_view, kView | kSettingInputs},
    {Op::Shape, infer_shape, evaluate_shape, kReadsShape},
    {Op::Size, infer_size, evaluate_size, kReadsShape},
};

}  // namespace

std::span<const Operator> view_operators() { return kViewOperators; }

}  // namespace lathe::core::ops::structural
