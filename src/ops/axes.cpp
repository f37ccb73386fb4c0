#include "ops/axes.h"

#include <numeric>

#include "ops/ops.h"

namespace lathe::core::ops {
namespace {

std::optional<std::size_t> data_rank(const Node& node) {
  return node.input(0) != nullptr ? node.input(0)->rank() : std::nullopt;
}

}  // namespace

std::optional<Ints> front_axes(Ints axes, std::size_t rank) {
  for (std::int64_t& axis : axes) {
    const auto counted = front_axis(axis, rank);
    if (!counted) return std::nullopt;
    axis = static_cast<std::int64_t>(*counted);
  }
  return axes;
}

std::optional<std::size_t> axis_of(const Node& node) {
  return front_axis(get_int(node, "axis"), data_rank(node).value_or(0));
}

std::optional<Ints> reduced_axes(const Node& reduction) {
  const auto rank = data_rank(reduction);
  auto axes = rank ? ints_of(reduction, "axes", 1) : std::nullopt;
  if (axes) axes = front_axes(std::move(*axes), *rank);
  if (!axes) return std::nullopt;
  if (axes->empty()) return get_int(reduction, "noop_with_empty_axes") != 0 ? *axes : all_axes(*rank);
  std::sort(axes->begin(), axes->end());
  axes->erase(std::unique(axes->begin(), axes->end()), axes->end());
  return axes;
}

std::optional<Ints> perm_of(const Node& transpose) {
  const auto rank = data_rank(transpose);
  if (!rank) return std::nullopt;
  const Ints* perm = transpose.get<Ints>("perm");
  if (perm == nullptr) {
    const Ints axes = all_axes(*rank);
    return Ints(axes.rbegin(), axes.rend());
  }
  SmallVector<bool, 8> is_listed(*rank);
  for (const std::int64_t axis : *perm) {
    if (static_cast<std::uint64_t>(axis) >= *rank || std::exchange(is_listed[axis], true)) return std::nullopt;
  }
  return perm->size() == *rank ? std::optional(*perm) : std::nullopt;
}

std::optional<Ints> pads_of(const Node& pad) {
  auto given = pad.input(0) != nullptr ? ints_of(pad, "pads", 1) : std::nullopt;
  if (!given || given->size() % 2 != 0) return std::nullopt;
  const auto rank = data_rank(pad);
  if (pad.input(3) == nullptr) return !rank || given->size() == *rank * 2 ? given : std::nullopt;
  auto axes = rank ? ints_of(*pad.input(3)) : std::nullopt;
  if (axes) axes = front_axes(std::move(*axes), *rank);
  if (!axes || axes->size() * 2 != given->size()) return std::nullopt;
  Ints pads(*rank * 2);
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const auto axis = static_cast<std::size_t>((*axes)[i]);
    pads[axis] = (*given)[i];
    pads[*rank + axis] = (*given)[axes->size() + i];
  }
  return pads;
}

Ints all_axes(std::size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints inverse(const Ints& perm) {
  Ints result(perm.size());
  for (std::size_t i = 0; i < perm.size(); ++i)
    result[static_cast<std::size_t>(perm[i])] = static_cast<std::int64_t>(i);
  return result;
}

}  // namespace lathe::core::ops
