// A view keeps the order of the elements, and so the number of those that come before the batch.

#include <algorithm>

#include "ops/axes.h"
#include "ops/ops.h"
#include "simplify/batch/step.h"

namespace lathe::core::simplify::batch {
namespace {

Dim count_before(const Shape& shape, std::size_t axis) {
  return element_count({shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(axis)});
}

/// Where a node without a target puts the batch by itself; nothing if it would fail on another size.
std::optional<std::size_t> natural_axis(const Step& step, std::size_t from) {
  const Node& node = step.node;
  if (node.is(Op::Flatten)) {
    const std::int64_t cut = ops::get_int(node, "axis");
    return static_cast<std::int64_t>(from) < (cut < 0 ? cut + std::ssize(step.shape(0)) : cut) ? 0 : 1;
  }
  const auto given = node.is(Op::Reshape) ? std::nullopt : ops::ints_of(node, "axes", 1);
  auto axes = given ? ops::front_axes(*given, std::max(step.rank(0), step.result_shape().size())) : std::nullopt;
  if (!axes || axes->empty()) return std::nullopt;
  std::ranges::sort(*axes);
  auto axis = static_cast<std::int64_t>(from);
  if (node.is(Op::Unsqueeze)) {
    for (const std::int64_t added : *axes) axis += added <= axis ? 1 : 0;
    return axis;
  }
  if (std::ranges::binary_search(*axes, axis)) return std::nullopt;
  return axis - (std::ranges::lower_bound(*axes, axis) - axes->begin());
}

/// The axes of the result that can hold the batch, the likeliest first.
std::vector<BatchAxis> possible_axes(const Step& step, const BatchAxis& from, std::optional<std::size_t> natural) {
  const Shape& result = step.result_shape();
  const Dim before = count_before(step.shape(0), from.axis) * from.outer;
  std::vector<BatchAxis> found;
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    const Dim outer = exact_div(before, count_before(result, axis));
    if (exact_div(result[axis], outer * step.samples).is_known()) found.push_back({axis, outer});
  }
  // An axis of its own is likeliest. Layers work along the last axis, and a batch is joined with heads or windows that
  // come after it.
  const auto doubt = [&](const BatchAxis& each) {
    if (result[each.axis] == step.samples) return each.axis == natural ? 0 : each.axis == from.axis ? 1 : 2;
    if (each.axis == natural) return 3;
    return each.axis + 1 == result.size() && each.axis > 0 ? 6 : each.outer == 1 ? 4 : 5;
  };
  std::ranges::stable_sort(found, {}, doubt);
  return found;
}

/// Writes the view as a Reshape whose target follows the batch.
void retarget(Repair& r, const BatchAxis& from, const BatchAxis& to) {
  Value* x = r.old.input(0);
  Value* target = r.old.is(Op::Reshape) ? r.old.input(1) : nullptr;
  const Shape source = *x->shape(), result = *r.old.output()->shape();
  const auto old_entry = [&](std::size_t axis) {
    return r.op(Op::Gather, {target, r.ints({static_cast<std::int64_t>(axis)})});
  };
  Values entries(result.size());
  bool may_have_rest = false;
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    if (axis == to.axis) continue;
    std::size_t twin = 0;
    while (twin < source.size() && (twin == from.axis || source[twin] != result[axis])) ++twin;
    if (const auto number = result[axis].number(); number > 0) {
      entries[axis] = r.ints({*number});
    } else if (twin < source.size()) {
      entries[axis] = twin == axis ? r.ints({0}) : r.size(x, twin);
    } else if (target != nullptr) {
      entries[axis] = old_entry(axis);
      may_have_rest = true;
    } else {
      entries[axis] = r.ints({-1});
      may_have_rest = true;
    }
  }
  const Dim& size = result[to.axis];
  if (from.axis == to.axis && source[from.axis] == size) {
    entries[to.axis] = r.ints({0});
  } else if (!may_have_rest) {
    entries[to.axis] = r.ints({-1});
  } else if (const auto number = size.number()) {
    entries[to.axis] = r.scaled(r.ints({*number}));
  } else {
    const auto stated = target != nullptr ? ops::values_of(*target) : std::nullopt;
    const bool is_rest = !stated || (*stated)[to.axis] == -1;
    entries[to.axis] = is_rest ? r.ints({-1}) : r.scaled(old_entry(to.axis));
  }
  r.replace(r.op(Op::Reshape, {x, r.concat(entries, 0)}));
}

}  // namespace

void step_through_view(const Step& step) {
  step.need_none_from(1);
  const BatchAxis from = step.at(0).value_or(BatchAxis());
  const auto natural = natural_axis(step, from.axis);
  const std::vector<BatchAxis> possible = possible_axes(step, from, natural);
  if (possible.empty()) mixes_samples();
  const bool is_plain = natural == possible.front().axis && !step.node.is(Op::Flatten);
  step.plan.choices = is_plain ? 1 : possible.size();
  const BatchAxis to = possible[std::min(step.plan.chosen, possible.size() - 1)];
  step.give(0, to);
  if (to.axis != natural) step.plan.repair = [from, to](Repair& r) { retarget(r, from, to); };
}

}  // namespace lathe::core::simplify::batch
