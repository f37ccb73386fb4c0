// Operators that move data, spelt out.

#include <algorithm>
#include <utility>

#include "ops/axes.h"
#include "ops/ops.h"
#include "target/expansion.h"

namespace lathe::core::target {
namespace {

Values shape_then_slice(Expander& e) {
  if (e.old.attribute("start") == nullptr && e.old.attribute("end") == nullptr) return {};
  return {e.slice(e.op(Op::Shape, {e.in(0)}), {e.get_int("start")}, {e.old.get_int("end", INT64_MAX)}, {0})};
}

/// The entries of a Reshape's target that may be 0 where the input's size is not, which it would then copy.
std::vector<std::size_t> doubtful_entries(const Value& x, const Shape& target) {
  std::vector<std::size_t> doubtful;
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    const bool copies_zero = axis < x.rank().value_or(0) && exact_div((*x.shape())[axis], target[axis]).is_known();
    if (!never_equal(target[axis], 0) && !copies_zero) doubtful.push_back(axis);
  }
  return doubtful;
}

/// Without `allowzero`, only a -1 can stand for a size of 0. Further zeros become 1, and are broadcast to 0 afterwards.
Values reshape_without_allowzero(Expander& e) {
  if (e.get_int("allowzero") == 0) return {};
  Value* x = e.in(0);
  const auto target = ops::values_of(*e.in(1));
  const bool has_elements = x->shape() != nullptr && at_most(1, element_count(*x->shape()));
  if (has_elements || (target && doubtful_entries(*x, *target).empty())) return e.again(e.old.inputs(), {"allowzero"});

  // The standard allows no 0 beside a -1, but exporters write one where the rest is a fixed size.
  Value* sizes = e.in(1);
  const Shape* result = e.old.output()->shape();
  if (target && result != nullptr && result->size() == target->size()) {
    const auto rest = static_cast<std::size_t>(std::ranges::find(*target, Dim(-1)) - target->begin());
    if (rest < target->size() && !(*result)[rest].is_number()) return e.again(e.old.inputs(), {"allowzero"});
    if (rest < target->size()) {
      Ints filling(target->size());
      filling[rest] = (*result)[rest].number().value_or(0) + 1;
      sizes = e.op(Op::Add, {sizes, e.ints(filling)});
    }
  }
  const auto flags = [&](Value* numbers, double wanted) {
    return e.cast(e.op(Op::Equal, numbers, wanted), ElementType::Int64);
  };
  Value* zeros = flags(sizes, 0);
  const auto may_be_zero = [](const Dim& entry) { return !never_equal(entry, 0); };
  if (target && std::ranges::count_if(*target, may_be_zero) == 1)
    return {e.op(Op::Reshape, {x, e.op(Op::Sub, {sizes, zeros})})};
  Value* first = e.op(Op::Mul, {zeros, flags(e.op(Op::CumSum, {zeros, e.scalar(ElementType::Int64, 0)}), 1)});
  Value* view = e.op(Op::Reshape, {x, e.op(Op::Sub, {e.op(Op::Add, {sizes, zeros}), e.op(Op::Mul, first, 2)})});
  return {e.op(Op::Expand, {view, e.op(Op::Abs, {sizes})})};
}

Values slices_up_to(Expander& e, const std::function<Value*(std::int64_t)>& end_of) {
  Values parts;
  Value* start = e.ints({0});
  for (std::int64_t part = 0; part < std::ssize(e.old.outputs()); ++part) {
    Value* end = end_of(part);
    parts.push_back(e.op(Op::Slice, {e.in(0), std::exchange(start, end), end, e.ints({e.get_int("axis")})}));
  }
  return parts;
}

/// `num_outputs` lets the last part be smaller.
Values split_unevenly(Expander& e) {
  if (e.old.attribute("num_outputs") == nullptr || e.in(1) != nullptr) return {};
  const auto axis = ops::axis_of(e.old);
  const Dim whole = axis ? (*e.in(0)->shape())[*axis] : Dim();
  const std::int64_t count = std::ssize(e.old.outputs());
  if (floor_mod(whole, count) == 0 && !whole.is_number()) return {};
  if (const auto most = ceil_div(whole, count).number()) {
    Ints sizes(e.old.outputs().size(), *most);
    sizes.back() = whole.number().value_or(0) - *most * (count - 1);
    return e.split(e.in(0), e.get_int("axis"), sizes);
  }
  const auto parts = static_cast<double>(count);
  Value* most = e.op(Op::Div, e.op(Op::Add, e.size(e.in(0), e.get_int("axis")), parts - 1), parts);
  return slices_up_to(e, [&](std::int64_t part) { return e.op(Op::Mul, {most, e.ints({part + 1})}); });
}

Values split_by_computed_sizes(Expander& e) {
  if (ops::ints_of(e.old, "split", 1)) return {};
  Value* ends = e.op(Op::CumSum, {e.in(1), e.scalar(ElementType::Int64, 0)});
  return slices_up_to(e, [&](std::int64_t part) { return e.op(Op::Gather, {ends, e.ints({part})}); });
}

/// `given` has `runs` lists with an entry for each of `axes`. This has one for every axis, from `others` if need be.
Value* for_every_axis(Expander& e, Value* given, const Ints& axes, std::int64_t runs, Value* others) {
  const std::int64_t rank = Expander::rank_of(e.in(0));
  Ints picks = ops::all_axes(static_cast<std::size_t>(runs * rank));
  std::int64_t next = runs * rank;
  for (std::int64_t run = 0; run < runs; ++run) {
    for (const std::int64_t axis : axes)
      picks[static_cast<std::size_t>(run * rank + Expander::axis_in(e.in(0), axis))] = next++;
  }
  return e.op(Op::Gather, {e.concat({others, given}, 0), e.ints(picks)});
}

Values pad_every_axis(Expander& e) {
  if (e.in(3) == nullptr) return {};
  const auto axes = ops::ints_of(*e.in(3));
  if (!axes) refuse("its axes are not constant");
  Value* zeros = e.ints(Ints(2 * static_cast<std::size_t>(Expander::rank_of(e.in(0)))));
  return e.again({e.in(0), for_every_axis(e, e.in(1), *axes, 2, zeros), e.in(2)}, {});
}

Values resize_every_axis(Expander& e) {
  const Ints axes = e.old.get_ints("axes");
  if (axes.empty() || ops::get_string(e.old, "keep_aspect_ratio_policy") != "stretch") return {};
  const std::int64_t rank = Expander::rank_of(e.in(0));
  const auto is_given = [&](std::size_t port) {
    return e.in(port) != nullptr && e.in(port)->type.static_dims() != Ints{0};
  };
  const auto all = [&](std::size_t port, double number) {
    const std::vector<double> numbers(static_cast<std::size_t>(rank), number);
    return e.constant(Tensor::from_reals(Expander::type_of(e.in(port)), {rank}, numbers));
  };
  Values inputs = {e.in(0), nullptr, nullptr, nullptr};
  if (is_given(1)) inputs[1] = for_every_axis(e, e.in(1), axes, 2, e.concat({all(1, 0), all(1, 1)}, 0));
  if (is_given(2)) inputs[2] = for_every_axis(e, e.in(2), axes, 1, all(2, 1));
  if (is_given(3)) inputs[3] = for_every_axis(e, e.in(3), axes, 1, e.op(Op::Shape, {e.in(0)}));
  return e.again(inputs, {"axes"});
}

Values resize_with_stated_mode(Expander& e) {
  return e.old.attribute("mode") == nullptr ? e.again(e.old.inputs(), {}, {{"mode", std::string("nearest")}})
                                            : Values();
}

Values triangle_by_mask(Expander& e) {
  Value* x = e.in(0);
  Value* diagonal = e.unsqueeze(e.positions(x, -2), {1});
  if (e.in(1) != nullptr) diagonal = e.op(Op::Add, {diagonal, e.in(1)});
  Value* outside = e.op(e.get_int("upper") != 0 ? Op::Less : Op::Greater, {e.positions(x, -1), diagonal});
  return {e.op(Op::Where, {outside, e.scalar(Expander::type_of(x), 0), x})};
}

Values indices_as_int64(Expander& e) {
  if (e.in(1)->element() != ElementType::Int32) return {};
  Values inputs = e.old.inputs();
  inputs[1] = e.cast(inputs[1], ElementType::Int64);
  return e.again(inputs, {});
}

Values dropout_outside_training(Expander& e) {
  if (e.in(2) != nullptr && e.in(2)->constant_splat() != 0.0) refuse("it may be in training mode");
  if (!e.gives(1)) return {e.in(0)};
  return {e.in(0), e.op(Op::Expand, {e.scalar(ElementType::Bool, 1), e.op(Op::Shape, {e.in(0)})})};
}

Values squeeze_named_axes(Expander& e) {
  if (e.in(1) != nullptr || e.old.attribute("axes") != nullptr || e.old.output()->shape() == nullptr) return {};
  Ints axes;
  for (std::int64_t axis = 0; axis < Expander::rank_of(e.in(0)); ++axis) {
    if ((*e.in(0)->shape())[static_cast<std::size_t>(axis)] == 1) axes.push_back(axis);
  }
  return {e.squeeze(e.in(0), axes)};
}

/// A runtime may count iterations in a vector.
Values index_as_scalar(Expander& e) {
  if (!e.in(1)->is_input() || e.in(1)->rank() != 0) return {};
  return e.again({e.in(0), e.reshape(e.in(1), {})}, {});
}

constexpr Expansion kArrays[] = {
    {Op::Dropout, 12, dropout_outside_training},
    {Op::Gather, 0, index_as_scalar},
    {Op::GatherND, 29, indices_as_int64},
    {Op::Pad, 18, pad_every_axis},
    {Op::Reshape, 14, reshape_without_allowzero},
    {Op::Resize, 18, resize_every_axis},
    {Op::Resize, 0, resize_with_stated_mode},
    {Op::ScatterND, 29, indices_as_int64},
    {Op::Shape, 15, shape_then_slice},
    {Op::Split, 18, split_unevenly},
    {Op::Split, 13, split_by_computed_sizes},
    {Op::Squeeze, 0, squeeze_named_axes},
    {Op::Trilu, 14, triangle_by_mask},
};

}  // namespace

std::span<const Expansion> array_expansions() { return kArrays; }

}  // namespace lathe::core::target
