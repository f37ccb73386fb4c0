#include "rewrite/reshaping.h"

#include <algorithm>

#include "ops/ops.h"

namespace lathe::core::rewrite {
namespace {

bool is_positive(const Dim& dim) { return dim.lower_bound().value_or(0) > 0; }

std::optional<Shape> target_of(const Node* reshape) {
  const bool has_target = reshape != nullptr && reshape->is(Op::Reshape) && reshape->input(1) != nullptr;
  return has_target ? ops::values_of(*reshape->input(1)) : std::nullopt;
}

/// The target, in numbers, 0 and -1, that gives `source` the `shape`. A -1 fails beside a dimension that is 0, so there
/// must be none; or else `old_reshape` would fail in the same way, as one with `allowzero` does not.
std::optional<Ints> constant_target(const Value& source, const Shape& shape, const Node* old_reshape) {
  Ints target;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t size = shape[axis].number().value_or(0);
    target.push_back(size > 0 ? size : same_dim(source, axis, shape[axis]) ? 0 : -1);
  }
  const auto free = std::count(target.begin(), target.end(), -1);
  if (free != 1) return free == 0 ? std::optional(target) : std::nullopt;
  const Shape old = target_of(old_reshape).value_or(Shape());
  const bool was_free = old.size() == shape.size() && std::count(old.begin(), old.end(), Dim(-1)) == 1 &&
                        ops::get_int(*old_reshape, "allowzero") == 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (target[axis] == 0 && !is_positive(shape[axis]) && !(was_free && old[axis] != -1)) return std::nullopt;
  }
  return target;
}

/// With `allowzero`, ONNX Runtime takes a -1 beside a 0, and fills it from the input's dimensions that are not 0.
bool reads_input_axes(const Node& reshape, const std::optional<Shape>& target) {
  const Shape* input = reshape.input(0)->shape();
  if (input != nullptr && is_positive(element_count(*input))) return false;
  if (!target || !std::all_of(target->begin(), target->end(), [](const Dim& dim) { return dim.is_known(); }))
    return true;
  const auto may_be = [&](std::int64_t entry) {
    return std::any_of(target->begin(), target->end(), [entry](const Dim& dim) { return !never_equal(dim, entry); });
  };
  return reshape.model().premises.empty_inputs && may_be(-1) && may_be(0);
}

/// `reshape` on another input. Where its target is 0 it copies a dimension of its input, which must not show.
Value* retargeted(Value& source, const Node& reshape, ops::Builder& builder) {
  const auto target = target_of(&reshape);
  if (ops::get_int(reshape, "allowzero") != 0) {
    return reads_input_axes(reshape, target) ? nullptr : builder.like(reshape, {&source, reshape.input(1)});
  }
  if (!target) return nullptr;
  const Shape* old = reshape.input(0)->shape();
  const bool has_free = std::count(target->begin(), target->end(), Dim(-1)) != 0;
  bool copies_alike = true;
  bool only_sizes = true;
  for (std::size_t axis = 0; axis < target->size(); ++axis) {
    const Dim& dim = (*target)[axis];
    const bool is_size = dim.lower_bound().value_or(-1) >= 0 && dim != 0 && same_dim(*reshape.output(), axis, dim);
    const bool same_copy = old != nullptr && axis < old->size() && same_dim(source, axis, (*old)[axis]);
    copies_alike &= never_equal(dim, 0) || same_copy || (is_size && (has_free || same_dim(source, axis, dim)));
    only_sizes &= is_size;
  }
  if (copies_alike) return builder.like(reshape, {&source, reshape.input(1)});
  if (!only_sizes || builder.opset() < 14) return nullptr;
  return builder.op(Op::Reshape, {&source, reshape.input(1)}, {{"allowzero", std::int64_t{1}}});
}

Value* flattened(Value& source, const Shape& wanted, ops::Builder& builder) {
  if (wanted.size() != 2 || source.shape() == nullptr) return nullptr;
  const Shape& shape = *source.shape();
  for (auto split = shape.begin(); split != shape.end(); ++split) {
    if (Shape{element_count({shape.begin(), split}), element_count({split, shape.end()})} != wanted) continue;
    return builder.op(Op::Flatten, {&source}, {{"axis", std::int64_t{split - shape.begin()}}});
  }
  return nullptr;
}

}  // namespace

bool same_dim(const Value& value, std::size_t axis, const Dim& dim) {
  return axis < value.rank().value_or(0) && (*value.shape())[axis] == dim;
}

std::optional<Ints> extra_axes(const Shape* longer, const Shape* shorter) {
  if (longer == nullptr || shorter == nullptr) return std::nullopt;
  Ints axes;
  std::size_t next = 0;
  for (std::size_t axis = 0; axis < longer->size(); ++axis) {
    if (next < shorter->size() && (*longer)[axis] == (*shorter)[next]) {
      ++next;
    } else if ((*longer)[axis] == 1) {
      axes.push_back(static_cast<std::int64_t>(axis));
    } else {
      return std::nullopt;
    }
  }
  return next == shorter->size() ? std::optional(axes) : std::nullopt;
}

Value* reshaped(ops::Builder& builder, Value& source, const Shape& shape, const Node* old_reshape) {
  if (source.type.shape == shape) return &source;
  const auto target = constant_target(source, shape, old_reshape);
  if (target && old_reshape != nullptr) return builder.reshape(&source, *target);
  if (const auto axes = extra_axes(source.shape(), &shape)) return builder.squeeze(&source, *axes);
  if (const auto axes = extra_axes(&shape, source.shape())) return builder.unsqueeze(&source, *axes);
  if (target) return builder.reshape(&source, *target);
  if (Value* flat = flattened(source, shape, builder)) return flat;
  const bool may_reuse = old_reshape != nullptr && old_reshape->input(0) != &source && old_reshape->input(1) != nullptr;
  // Going round a view that others read saves nothing, and hides the axes that a -1 joins from the view chains.
  return may_reuse && old_reshape->input(0)->uses().size() == 1 ? retargeted(source, *old_reshape, builder) : nullptr;
}

}  // namespace lathe::core::rewrite
