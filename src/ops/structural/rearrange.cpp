#include "ops/structural/rearrange.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "base/parallel.h"
#include "ir/number_format.h"

namespace lathe::core::ops::structural {
namespace {

/// Results up to this size are computed at once: they are compared by content, and start no chain of deferred work.
constexpr std::uint64_t kEagerBytes = 1 << 14;
/// A source that is not in memory is read in parts that fit the cache, unless those would be thinner than a tile.
constexpr std::int64_t kSlabBytes = 1 << 20;
constexpr std::int64_t kLargestSlab = 10 << 20;
/// The work of one thread at a time.
constexpr std::int64_t kTaskBytes = 1 << 18;
/// Strings cannot be deferred.
constexpr std::int64_t kMostStrings = 1 << 22;
/// Transposing goes by squares of this side: a cache line of float32.
constexpr std::int64_t kTile = 16;

std::int64_t width_of(const Tensor& tensor) { return bit_width(tensor.type()) / 8; }
bool has_whole_bytes(ElementType type) { return bit_width(type) > 0 && bit_width(type) % 8 == 0; }
bool reads_in_parts(const Tensor& tensor) { return tensor.granule() <= kTaskBytes; }
Tensor loaded(const Tensor& tensor) { return {tensor.type(), tensor.dims(), tensor.load()}; }

/// A result that `produce` gives in units of `unit` bytes, or as a whole if `unit` is 0.
Tensor produced(ElementType type, const Ints& dims, std::int64_t unit, Tensor::Producer produce) {
  const auto size = static_cast<std::uint64_t>(*packed_size(type, *checked_count(dims)));
  const Tensor result = Tensor::streamed(type, dims, unit > 0 ? unit : size, std::move(produce));
  return size <= kEagerBytes ? loaded(result) : result;
}

using Move = std::function<Tensor(const std::vector<Tensor>&)>;

/// Moves strings by moving their numbers. Number 0 is the empty string.
Tensor move_strings(const std::vector<Tensor>& sources, const Ints& dims, const Move& move) {
  std::vector<std::string_view> pool(1);
  std::vector<Tensor> numbers;
  for (const Tensor& source : sources) {
    Ints own(source.strings().size());
    std::iota(own.begin(), own.end(), static_cast<std::int64_t>(pool.size()));
    pool.insert(pool.end(), source.strings().begin(), source.strings().end());
    numbers.push_back(Tensor::of(source.dims(), own));
  }
  std::vector<std::string> strings;
  for (const std::int64_t number : move(numbers).to_ints()) strings.emplace_back(pool[number]);
  return {dims, std::move(strings)};
}

Tensor with_width(const Tensor& source, ElementType type) {
  const auto count = static_cast<std::size_t>(source.count());
  const Buffer from = source.load();
  const Buffer to = Buffer::zeros(static_cast<std::size_t>(*packed_size(type, source.count())));
  const int from_width = bit_width(source.type());
  const int to_width = bit_width(type);
  parallel_for(count, kTaskBytes, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) store_bits(to.data(), i, to_width, load_bits(from.data(), i, from_width));
  });
  return {type, source.dims(), to};
}

/// Runs `move`, which knows only elements of whole bytes and results that are not empty, on any sources.
Tensor move_elements(const std::vector<Tensor>& sources, const Ints& dims, const Move& move) {
  if (!std::all_of(sources.begin(), sources.end(), [](const Tensor& source) { return bool(source); })) return {};
  const ElementType type = sources[0].type();
  if (!is_representable(type, dims)) return {};
  if (checked_count(dims) == 0) {
    return type == ElementType::String ? Tensor(dims, std::vector<std::string>()) : Tensor(type, dims, Buffer(0));
  }
  if (type == ElementType::String) return move_strings(sources, dims, move);
  if (has_whole_bytes(type)) return move(sources);
  return Tensor::deferred(type, dims, [sources, move, type] {
    std::vector<Tensor> bytes;
    for (const Tensor& source : sources) bytes.push_back(with_width(source, ElementType::UInt8));
    return with_width(move(bytes), type);
  });
}

/// One axis of a copy, with its steps in bytes.
struct Axis {
  std::int64_t size;
  std::int64_t from;
  std::int64_t to;
};
using Axes = std::vector<Axis>;

/// The fewest axes that describe the same copy; at least one.
Axes merged_axes(const Ints& dims, const Ints& strides, std::int64_t width) {
  Axes axes;
  const Ints steps = strides_of(dims);
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 1) continue;
    const Axis axis{dims[i], strides[i] * width, steps[i] * width};
    if (!axes.empty() && axes.back().from == axis.from * axis.size) {
      axes.back() = {axes.back().size * axis.size, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, width, width});
  return axes;
}

/// Touches each cache line once. Rows that lie a power of two apart would otherwise evict one another.
template <std::int64_t Width>
void transpose_tile(const std::byte* from, std::int64_t from_step, std::byte* to, std::int64_t to_step) {
  std::byte tile[kTile][kTile][Width];
  for (std::int64_t c = 0; c < kTile; ++c) std::memcpy(tile[c], from + c * from_step, sizeof tile[c]);
  for (std::int64_t r = 0; r < kTile; ++r) {
#pragma GCC unroll 16
    for (std::int64_t c = 0; c < kTile; ++c) std::memcpy(to + r * to_step + c * Width, tile[c][r], Width);
  }
}

template <std::int64_t Width>
void copy_plane(const std::byte* from, std::byte* to, Axis rows, Axis columns) {
  if (columns.from == Width) {
    for (std::int64_t r = 0; r < rows.size; ++r)
      std::memcpy(to + r * rows.to, from + r * rows.from, columns.size * Width);
    return;
  }
  for (std::int64_t top = 0; top < rows.size; top += kTile) {
    const std::int64_t bottom = std::min(top + kTile, rows.size);
    for (std::int64_t left = 0; left < columns.size; left += kTile) {
      const std::int64_t right = std::min(left + kTile, columns.size);
      if (rows.from == Width && bottom - top == kTile && right - left == kTile) {
        transpose_tile<Width>(from + top * Width + left * columns.from, columns.from, to + top * rows.to + left * Width,
                              rows.to);
        continue;
      }
      for (std::int64_t r = top; r < bottom; ++r) {
        for (std::int64_t c = left; c < right; ++c) {
          std::memcpy(to + r * rows.to + c * Width, from + r * rows.from + c * columns.from, Width);
        }
      }
    }
  }
}

/// Copies planes that are spanned by the innermost axis of the result and that of the source.
void copy_block(const std::byte* from, std::byte* to, Axes axes) {
  const Axis columns = axes.back();
  axes.pop_back();
  Axis rows{1, 0, 0};
  if (!axes.empty()) {
    const auto nearest =
        std::min_element(axes.begin(), axes.end(), [](Axis a, Axis b) { return std::abs(a.from) < std::abs(b.from); });
    rows = *nearest;
    axes.erase(nearest);
  }
  const auto copy = columns.to == 1   ? copy_plane<1>
                    : columns.to == 2 ? copy_plane<2>
                    : columns.to == 4 ? copy_plane<4>
                    : columns.to == 8 ? copy_plane<8>
                                      : copy_plane<16>;
  std::int64_t planes = 1;
  for (const Axis& axis : axes) planes *= axis.size;
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    std::int64_t rest = plane;
    std::int64_t source = 0;
    std::int64_t target = 0;
    for (auto axis = axes.rbegin(); axis != axes.rend(); rest /= axis->size, ++axis) {
      source += rest % axis->size * axis->from;
      target += rest % axis->size * axis->to;
    }
    copy(from + source, to + target, rows, columns);
  }
}

void copy_in_parallel(const std::byte* from, std::byte* to, const Axes& axes) {
  const Axis outer = axes[0];
  parallel_for(outer.size, std::max(kTile, kTaskBytes / outer.to / kTile * kTile),
               [&](std::size_t begin, std::size_t end) {
                 Axes part = axes;
                 part[0].size = static_cast<std::int64_t>(end - begin);
                 const auto first = static_cast<std::int64_t>(begin);
                 copy_block(from + first * outer.from, to + first * outer.to, std::move(part));
               });
}

std::size_t outermost_in_source(const Axes& axes) {
  return std::max_element(axes.begin(), axes.end(),
                          [](Axis a, Axis b) { return std::abs(a.from) < std::abs(b.from); }) -
         axes.begin();
}

/// How many layers of `bytes` each make a slab.
std::int64_t slab_thickness(std::int64_t bytes) {
  if (bytes * kTile > kLargestSlab) return std::max<std::int64_t>(1, kLargestSlab / bytes);
  return std::max(kTile, kSlabBytes / bytes / kTile * kTile);
}

/// Reads the source a slab at a time, so that it is never in memory beside the result.
void copy_strided(const Tensor& source, std::int64_t offset, std::byte* to, Axes axes) {
  if (source.in_memory() || !reads_in_parts(source)) return copy_in_parallel(source.load().data() + offset, to, axes);
  const std::size_t cut = outermost_in_source(axes);
  const Axis whole = axes[cut];
  const std::int64_t step = whole.from == 0 ? whole.size : slab_thickness(std::abs(whole.from));
  Buffer slab;
  for (std::int64_t begin = 0; begin < whole.size; begin += step) {
    axes[cut].size = std::min(step, whole.size - begin);
    std::int64_t below = 0;
    std::int64_t above = axes.back().to;
    for (const Axis& axis : axes) (axis.from < 0 ? below : above) += (axis.size - 1) * std::abs(axis.from);
    if (begin == 0) slab = Buffer(below + above);  // No later one is larger.
    source.read(offset + begin * whole.from - below, slab.bytes().first(below + above));
    copy_in_parallel(slab.data() + below, to + begin * whole.to, axes);
  }
}

/// Fills `out` with the rows from `first` on, each of which is a row of every part in turn.
void copy_rows(const std::vector<Tensor>& parts, std::int64_t rows, std::int64_t row_bytes, std::int64_t first,
               std::span<std::byte> out) {
  const std::int64_t count = std::ssize(out) / row_bytes;
  std::byte* to = out.data();
  for (const Tensor& part : parts) {
    const std::int64_t size = static_cast<std::int64_t>(part.byte_size()) / rows;
    if (size == 0) continue;
    copy_strided(part, first * size, to, {{count, size, row_bytes}, {size, 1, 1}});
    to += size;
  }
}

/// Fills `out` with the bytes from `offset` on of the parts laid end to end.
void copy_range(const std::vector<Tensor>& parts, std::uint64_t offset, std::span<std::byte> out) {
  for (const Tensor& part : parts) {
    const std::uint64_t skipped = std::min(offset, part.byte_size());
    const std::uint64_t size = std::min<std::uint64_t>(part.byte_size() - skipped, out.size());
    part.read(skipped, out.first(size));
    offset -= skipped;
    out = out.subspan(size);
  }
}

void copy_runs(const Tensor& source, std::int64_t run_bytes, const Origin& origin, std::int64_t first,
               std::span<std::byte> out) {
  const Buffer memory = source.in_memory() ? source.load() : Buffer();
  const auto grain = std::max<std::int64_t>(1, kTaskBytes / run_bytes);
  parallel_for(out.size() / run_bytes, grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const std::int64_t run = origin(first + static_cast<std::int64_t>(i));
      const std::span<std::byte> to = out.subspan(i * run_bytes, run_bytes);
      if (run == kZeros) {
        std::memset(to.data(), 0, to.size());
      } else if (memory.data() != nullptr) {
        std::memcpy(to.data(), memory.data() + run * run_bytes, to.size());
      } else {
        source.read(run * run_bytes, to);
      }
    }
  });
}

}  // namespace

Ints strides_of(const Ints& dims) {
  Ints strides(dims.size(), 1);
  for (std::size_t i = dims.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * dims[i - 1];
  return strides;
}

std::int64_t product(const Ints& dims, std::size_t begin, std::size_t end) {
  std::int64_t result = 1;
  for (std::size_t i = begin; i < std::min(end, dims.size()); ++i) result *= dims[i];
  return result;
}

bool is_representable(ElementType type, const Ints& dims) {
  const auto count = checked_count(dims);
  if (!count) return false;
  return type == ElementType::String ? *count <= kMostStrings : bit_width(type) > 0 && checked_mul(*count, 256);
}

Tensor strided(const Tensor& source, const Ints& dims, const Ints& strides, std::int64_t offset) {
  return move_elements({source}, dims, [=](const std::vector<Tensor>& sources) {
    const Tensor& from = sources[0];
    const std::int64_t width = width_of(from);
    const Axes axes = merged_axes(dims, strides, width);
    if (axes.size() == 1 && axes[0].from == width && axes[0].size == from.count()) return from.reshaped(dims);
    const bool streams = from.in_memory() || (reads_in_parts(from) && outermost_in_source(axes) == 0);
    return produced(from.type(), dims, streams ? axes[0].to : 0, [=](std::uint64_t at, std::span<std::byte> out) {
      Axes part = axes;
      part[0].size = std::ssize(out) / axes[0].to;
      const std::int64_t first = static_cast<std::int64_t>(at) / axes[0].to;
      copy_strided(from, offset * width + first * axes[0].from, out.data(), std::move(part));
    });
  });
}

Tensor permuted(const Tensor& source, const Ints& perm) {
  const Ints own = strides_of(source.dims());
  Ints dims;
  Ints strides;
  for (const std::int64_t axis : perm) {
    dims.push_back(source.dims()[axis]);
    strides.push_back(own[axis]);
  }
  return strided(source, dims, strides);
}

Tensor broadcast_to(const Tensor& source, const Ints& dims) {
  Ints strides = strides_of(source.dims());
  for (std::size_t i = 0; i < strides.size(); ++i) {
    if (source.dims()[i] == 1) strides[i] = 0;
  }
  strides.insert(strides.begin(), dims.size() - strides.size(), 0);
  return strided(source, dims, strides);
}

Tensor narrowed(const Tensor& source, std::size_t axis, std::int64_t start, std::int64_t size) {
  Ints dims = source.dims();
  const Ints strides = strides_of(dims);
  dims[axis] = size;
  return strided(source, dims, strides, start * strides[axis]);
}

Tensor concatenated(const std::vector<Tensor>& parts, std::size_t axis) {
  std::optional<std::int64_t> size = 0;
  for (const Tensor& part : parts) {
    size = part ? checked_add(*size, part.dims()[axis]) : std::nullopt;
    if (!size || part.type() != parts[0].type()) return {};
  }
  Ints dims = parts[0].dims();
  dims[axis] = *size;
  return move_elements(parts, dims, [=](const std::vector<Tensor>& from) {
    const bool streams = std::all_of(from.begin(), from.end(), reads_in_parts);
    const std::int64_t rows = product(dims, 0, axis);
    const std::int64_t width = width_of(from[0]);
    const std::int64_t row_bytes = product(dims, axis) * width;
    const std::int64_t unit = rows == 1 ? width : row_bytes;
    return produced(from[0].type(), dims, streams ? unit : 0, [=](std::uint64_t at, std::span<std::byte> out) {
      if (rows == 1) return copy_range(from, at, out);
      copy_rows(from, rows, row_bytes, static_cast<std::int64_t>(at) / row_bytes, out);
    });
  });
}

Tensor picked(const Tensor& source, const Ints& dims, std::int64_t run, const Origin& origin) {
  return move_elements({source}, dims, [=](const std::vector<Tensor>& sources) {
    const Tensor& from = sources[0];
    const std::int64_t run_bytes = run * width_of(from);
    // A read for each run pays where the runs are long or few, as are the rows taken from an embedding.
    const bool few_reads = run_bytes >= 1024 || product(dims, 0) / run <= 64;
    const bool streams = from.in_memory() || (few_reads && from.granule() <= static_cast<std::uint64_t>(run_bytes));
    return produced(from.type(), dims, streams ? run_bytes : 0, [=](std::uint64_t at, std::span<std::byte> out) {
      copy_runs(streams ? from : loaded(from), run_bytes, origin, static_cast<std::int64_t>(at) / run_bytes, out);
    });
  });
}

Tensor picked_along(const Tensor& source, std::size_t axis, std::int64_t size, const Origin& origin) {
  if (!source) return {};
  Ints dims = source.dims();
  const std::int64_t old_size = std::exchange(dims[axis], size);
  return picked(source, dims, product(dims, axis + 1), [=](std::int64_t run) {
    const std::int64_t index = origin(run % size);
    return index == kZeros ? kZeros : run / size * old_size + index;
  });
}

Origin listed(Ints origins) {
  return [list = std::make_shared<const Ints>(std::move(origins))](std::int64_t i) { return (*list)[i]; };
}

Tensor zero_of(ElementType type) {
  if (type == ElementType::String) return {Ints{}, std::vector<std::string>(1)};
  return {type, {}, Buffer::zeros(static_cast<std::size_t>(*packed_size(type, 1)))};
}

}  // namespace lathe::core::ops::structural
