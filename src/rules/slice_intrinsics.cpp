// Guards and functions about Slice.

#include <algorithm>
#include <limits>

#include "base/checked.h"
#include "ops/ops.h"
#include "rules/intrinsics.h"

namespace lathe::core::rules {
namespace {

constexpr std::int64_t kToTheEnd = std::numeric_limits<std::int64_t>::max();

/// What a Slice takes along one axis.
struct Window {
  std::int64_t axis;
  Dim start;
  Dim end;
  std::int64_t step;
};

std::optional<Shape> bounds(const Node& slice, std::string_view name, std::size_t port) {
  return slice.input(port) != nullptr ? ops::values_of(*slice.input(port)) : to_shape(slice.get_ints(name));
}

std::optional<std::vector<Window>> windows_of(const Node& slice) {
  if (!slice.is(Op::Slice) || !slice.input(0)->rank()) return std::nullopt;
  const auto starts = bounds(slice, "starts", 1);
  const auto ends = bounds(slice, "ends", 2);
  const Datum given_axes = ops::read_setting(slice, "axes");
  const Datum given_steps = ops::read_setting(slice, "steps");
  const auto* axes = std::get_if<Ints>(&given_axes);
  const auto* steps = std::get_if<Ints>(&given_steps);
  if (!starts || !ends || axes == nullptr || steps == nullptr) return std::nullopt;
  if (starts->size() != axes->size() || ends->size() != axes->size() || steps->size() != axes->size())
    return std::nullopt;
  std::vector<Window> windows;
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const auto axis = ops::front_axis((*axes)[i], *slice.input(0)->rank());
    if (!axis || (*steps)[i] == 0) return std::nullopt;
    windows.push_back({static_cast<std::int64_t>(*axis), (*starts)[i], (*ends)[i], (*steps)[i]});
  }
  return windows;
}

Dim dim_at(const Value& value, std::int64_t axis) { return (*value.shape())[static_cast<std::size_t>(axis)]; }

/// A bound of a forward window on an axis of `size`, as a number: from the front wherever the size is known.
std::optional<std::int64_t> constant_bound(const Dim& bound, const Dim& size) {
  if (at_most(size, bound)) return kToTheEnd;
  if (const auto number = bound.number()) {
    return *number < 0 && size.is_number() ? std::max<std::int64_t>(*number + *size.number(), 0) : *number;
  }
  // Where `size - gap` is negative it counts from the end once more; for a gap of up to 2 that still gives 0.
  const auto gap = (size - bound).number();
  return gap && *gap > 0 && (*gap <= 2 || at_most(*gap, size)) ? std::optional(-*gap) : std::nullopt;
}

bool make_constant(Window& window, const Value& source) {
  if (window.step < 0) return window.start.is_number() && window.end.is_number();
  const auto start = constant_bound(window.start, dim_at(source, window.axis));
  const auto end = constant_bound(window.end, dim_at(source, window.axis));
  if (start && end) window = {window.axis, *start, *end, window.step};
  return start && end;
}

std::optional<std::vector<Window>> constant_windows(const Node& slice) {
  auto windows = windows_of(slice);
  const auto succeeds = [&](Window& window) { return make_constant(window, *slice.input(0)); };
  return windows && std::all_of(windows->begin(), windows->end(), succeeds) ? windows : std::nullopt;
}

/// Narrows `first` to what `second` takes of it. All bounds are numbers.
bool narrow(Window& first, const Window& second) {
  const std::int64_t start = first.start.number().value_or(-1);
  const std::int64_t end = first.end.number().value_or(-1);
  const std::int64_t next_start = second.start.number().value_or(-1);
  const std::int64_t next_end = second.end.number().value_or(-1);
  const auto step = checked_mul(first.step, second.step);
  if (first.step < 0 || second.step < 0 || start < 0 || next_start < 0 || !step) return false;
  const auto position = [&](std::int64_t index) {
    return checked_add(start, checked_mul(index, first.step).value_or(kToTheEnd)).value_or(kToTheEnd);
  };
  if (next_end >= 0 && end >= 0) {
    first.end = std::min(end, position(next_end));
  } else if (next_end < 0 && first.step == 1 && (end < 0 || end == kToTheEnd)) {
    first.end = end < 0 ? checked_add(end, next_end).value_or(-kToTheEnd) : next_end;
  } else if (next_end != kToTheEnd) {
    return false;
  }
  first.start = position(next_start);
  first.step = *step;
  return true;
}

Datum slice_of(Value& source, const std::vector<Window>& windows, ops::Builder& builder) {
  std::array<Ints, 4> lists;
  for (const Window& window : windows) {
    if (window.step != 1 && builder.opset() < 10) return {};
    lists[0].push_back(window.start.number().value_or(0));
    lists[1].push_back(window.end.number().value_or(0));
    lists[2].push_back(window.axis);
    lists[3].push_back(window.step);
  }
  return windows.empty() ? &source : builder.slice(&source, lists[0], lists[1], lists[2], lists[3]);
}

/// One Slice for two in a row.
Datum merged_slices(const Call& call) {
  auto windows = constant_windows(call.node(0));
  const auto later = windows ? constant_windows(call.node(1)) : std::nullopt;
  if (!later) return {};
  for (const Window& window : *later) {
    const auto same_axis =
        std::find_if(windows->begin(), windows->end(), [&](const Window& w) { return w.axis == window.axis; });
    if (same_axis == windows->end()) {
      windows->push_back(window);
    } else if (!narrow(*same_axis, window)) {
      return {};
    }
  }
  return slice_of(*call.node(0).input(0), *windows, *call.builder);
}

/// A Slice whose bounds are computed, with constant ones.
Datum constant_slice(const Call& call) {
  const Node& slice = call.node(0);
  const auto is_computed = [&](std::size_t port) {
    return slice.input(port) != nullptr && slice.input(port)->constant() == nullptr;
  };
  const auto windows = is_computed(1) || is_computed(2) ? constant_windows(slice) : std::nullopt;
  return windows ? slice_of(*slice.input(0), *windows, *call.builder) : Datum();
}

/// A Slice that reverses no axis longer than 1.
Datum runs_forward(const Call& call) {
  const auto windows = windows_of(call.node(0));
  const auto is_forward = [&](const Window& w) {
    return w.step > 0 || at_most(dim_at(*call.node(0).input(0), w.axis), 1);
  };
  return truth(windows && std::all_of(windows->begin(), windows->end(), is_forward));
}

constexpr Intrinsic kSlice[] = {
    {"runs_forward", "n", Gives::Truth, runs_forward},
    {"constant_slice", "n", Gives::Value, constant_slice},
    {"merged_slices", "nn", Gives::Value, merged_slices},
};

}  // namespace

std::span<const Intrinsic> slice_intrinsics() { return kSlice; }

}  // namespace lathe::core::rules
