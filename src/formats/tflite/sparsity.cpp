#include "formats/tflite/sparsity.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "base/checked.h"
#include "ir/number_format.h"

namespace lathe::core::tflite {
namespace {

enum SparsityField { kTraversalOrder, kBlockMap, kLevels };
enum LevelField { kFormat, kDenseSize, kSegmentsTag, kSegments, kIndicesTag, kIndices };

/// LiteRT counts the elements of the dense tensor in an int.
constexpr std::int64_t kMaxDenseCount = std::numeric_limits<std::int32_t>::max();

/// An axis of the tensor, counted in blocks, or an axis of a block.
struct Axis {
  std::int64_t size;
  std::int64_t stride;
};

Ints index_list(const FlatTable& level, int tag_field) {
  const FlatTable list = level.table(tag_field + 1);
  switch (level.scalar<std::uint8_t>(tag_field)) {
    case 1: return list.numbers<std::int32_t>(0);
    case 2: return list.numbers<std::uint16_t>(0);
    case 3: return list.numbers<std::uint8_t>(0);
    default: return {};
  }
}

/// The axis that each level runs along.
std::optional<std::vector<Axis>> axes_of(const FlatTable& sparsity, const std::vector<FlatTable>& levels,
                                         const Ints& dims) {
  const Ints order = sparsity.numbers<std::int32_t>(kTraversalOrder);
  const Ints blocked = sparsity.numbers<std::int32_t>(kBlockMap);
  if (order.size() != levels.size() || order.size() != dims.size() + blocked.size()) return std::nullopt;
  if (blocked.size() > dims.size()) return std::nullopt;
  std::vector<Axis> axes(dims.size());
  for (std::int64_t axis = std::ssize(dims) - 1, stride = 1; axis >= 0; stride *= dims[axis--]) {
    axes[axis] = {dims[axis], stride};
  }
  for (const std::int64_t axis : blocked) {
    const auto level = std::find(order.begin(), order.end(), std::ssize(axes));
    if (axis < 0 || axis >= std::ssize(dims) || level == order.end()) return std::nullopt;
    const std::int64_t block = levels[level - order.begin()].scalar<std::int32_t>(kDenseSize);
    const Axis whole = axes[axis];
    if (block < 1 || whole.size % block != 0) return std::nullopt;
    axes[axis] = {whole.size / block, whole.stride * block};
    axes.push_back({block, whole.stride});
  }
  std::vector<Axis> ordered;
  for (const std::int64_t axis : order) {
    if (axis < 0 || axis >= std::ssize(axes) || std::count(order.begin(), order.end(), axis) != 1) return std::nullopt;
    ordered.push_back(axes[axis]);
  }
  return ordered;
}

/// The places that a compressed level reaches from each of `starts`.
std::optional<Ints> follow_compressed(const Ints& starts, const Ints& segments, const Ints& indices, const Axis& axis) {
  if (segments.size() != starts.size() + 1 || segments.front() != 0 || segments.back() != std::ssize(indices) ||
      !std::is_sorted(segments.begin(), segments.end())) {
    return std::nullopt;
  }
  Ints places;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    for (std::int64_t at = segments[i]; at < segments[i + 1]; ++at) {
      if (indices[at] < 0 || indices[at] >= axis.size) return std::nullopt;
      places.push_back(starts[i] + indices[at] * axis.stride);
    }
  }
  return places;
}

/// Where each of `count` stored elements goes in the dense tensor.
std::optional<Ints> places_of(const FlatTable& sparsity, const Ints& dims, std::int64_t count) {
  const std::vector<FlatTable> levels = sparsity.tables(kLevels);
  const std::optional<std::vector<Axis>> axes = axes_of(sparsity, levels, dims);
  if (!axes) return std::nullopt;
  // Every place that a dense level reaches has a segment or a value, which bounds their number by the file's size.
  std::vector<Ints> segments;
  std::int64_t most = count;
  for (const FlatTable& level : levels) {
    segments.push_back(index_list(level, kSegmentsTag));
    most = std::max<std::int64_t>(most, std::ssize(segments.back()));
  }
  std::optional<Ints> places = Ints{0};
  for (std::size_t i = 0; i < levels.size() && places; ++i) {
    const Axis& axis = (*axes)[i];
    if (levels[i].flag(kFormat)) {
      places = follow_compressed(*places, segments[i], index_list(levels[i], kIndicesTag), axis);
      continue;
    }
    if (std::ssize(*places) * axis.size > most) return std::nullopt;
    Ints next;
    for (const std::int64_t start : *places) {
      for (std::int64_t index = 0; index < axis.size; ++index) next.push_back(start + index * axis.stride);
    }
    places = std::move(next);
  }
  return places && std::ssize(*places) == count ? places : std::nullopt;
}

}  // namespace

Tensor densify(const FlatTable& sparsity, const Tensor& values, const Ints& dims) {
  const std::int64_t count = checked_count(dims).value_or(0);
  if (count < 1 || count > kMaxDenseCount || !values.is_real()) return {};
  std::optional<Ints> places = places_of(sparsity, dims, values.count());
  if (!places) return {};
  return Tensor::deferred(values.type(), dims, [values, dims, count, places = *std::move(places)] {
    const int width = bit_width(values.type());
    const Buffer stored = values.load();
    const Buffer dense = Buffer::zeros(*packed_size(values.type(), count));
    for (std::size_t i = 0; i < places.size(); ++i) {
      store_bits(dense.data(), places[i], width, load_bits(stored.data(), i, width));
    }
    return Tensor(values.type(), dims, dense);
  });
}

}  // namespace lathe::core::tflite
