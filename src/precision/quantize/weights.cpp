#include "precision/quantize/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>

#include "ops/numeric/lanes.h"

namespace lathe::core::quantize {
namespace {

constexpr std::size_t kFloatsAtOnce = 1 << 16;
constexpr float kLeastHalf = 0x1p-24F;
constexpr float kLeastNormalHalf = 0x1p-14F;
constexpr float kLargestHalf = 65504;
// These are in steps. With 4 bits, clipping cuts up to 12% off each end of 15 steps, and the zero and the fit move the
// grid.
constexpr double kMostUsualError = 0.7;
constexpr float kReachOfChannels = 1;
constexpr float kReachOfWideBlocks = 1.5F;
constexpr float kReachOfNarrowBlocks = 3.5F;

Levels levels_of(const Scheme& scheme) {
  return scheme.bits == 4 ? Levels{-8, 7} : Levels{-127, 127, scheme.limits_pairs};
}

/// A weight near the largest float stands for infinity, and would come back as that.
bool is_usable(float scale) { return scale < 1e35F; }

std::int64_t extent(std::size_t size) { return static_cast<std::int64_t>(size); }

/// The scale and the zero of each channel, or of each block of each channel.
struct Grid {
  Tensor scales;
  Tensor zeros;  // In int4; absent where all are 0.
  std::size_t channels;
  std::size_t rows_per_scale;

  /// Those of `out_scales.size()` channels, from `channel` on.
  void read(std::size_t row, std::size_t channel, std::span<float> out_scales, std::span<float> out_zeros) const {
    const std::size_t first = row / rows_per_scale * channels + channel;
    const Buffer data = scales.load();
    ops::numeric::convert(scales.type(), data.data() + ops::numeric::size_of(scales.type(), first),
                          ElementType::Float32, out_scales.data(), out_scales.size());
    if (zeros) unpack_nibbles(zeros.load().data(), first, out_zeros.first(out_scales.size()));
  }
};

std::vector<float> floats_of(const Tensor& tensor) {
  std::vector<float> floats(tensor ? static_cast<std::size_t>(tensor.count()) : 0);
  if (tensor) read_floats(tensor, 0, floats);
  return floats;
}

/// Scales take a ninth of an int8 weight in float32, and a fifth of an int4 one.
Tensor narrowed(Ints dims, std::vector<float>& scales) {
  const float largest = *std::ranges::max_element(scales);
  if (largest < kLeastNormalHalf || largest > kLargestHalf) return Tensor::of(std::move(dims), scales);
  // Below its normal numbers float16 has few digits, and a scale that is rounded down would clip.
  for (float& scale : scales) scale += scale < kLeastNormalHalf ? kLeastHalf : 0;
  const Buffer halves(2 * scales.size());
  ops::numeric::convert(ElementType::Float32, scales.data(), ElementType::Float16, halves.data(), scales.size());
  return {ElementType::Float16, std::move(dims), halves};
}

std::optional<Grid> fit_grid(const Matrix& matrix, const Scheme& scheme) {
  const std::size_t channels = matrix.channels();
  const Levels levels = levels_of(scheme);
  std::vector<float> scales = scheme.least_scales;
  scales.resize(channels * (scheme.in_blocks ? matrix.blocks() : 1));
  std::vector<std::int8_t> zeros(scheme.bits == 4 ? scales.size() : 0);
  std::vector<float> importance = floats_of(scheme.moments != nullptr ? scheme.moments->squares : Tensor());
  importance.resize(matrix.blocks() * kBlockSize, 1);
  matrix.for_each_panel([&](std::size_t block, std::size_t channel, const Panel& panel) {
    const std::size_t lanes = std::min(kLanes, channels - channel);
    const std::size_t first = (scheme.in_blocks ? block * channels : 0) + channel;
    Lanes found_scales{};
    Lanes found_zeros{};
    if (scheme.in_blocks) {
      fit_blocks(panel, std::span(importance).subspan(block * kBlockSize).first<kBlockSize>(), levels, found_scales,
                 found_zeros);
    } else {
      std::copy_n(&scales[first], lanes, found_scales.begin());
      cover(panel, levels, found_scales);
    }
    std::copy_n(found_scales.begin(), lanes, &scales[first]);
    for (std::size_t lane = 0; lane < lanes && !zeros.empty(); ++lane) {
      zeros[first + lane] = static_cast<std::int8_t>(found_zeros[lane]);
    }
  });
  if (!std::ranges::all_of(scales, is_usable)) return std::nullopt;
  if (!scheme.in_blocks) return Grid{Tensor::of({extent(channels)}, scales), {}, channels, matrix.depth()};
  const Ints dims{extent(matrix.blocks()), extent(channels)};
  Grid grid{narrowed(dims, scales), {}, channels, kBlockSize};
  if (zeros.empty()) return grid;
  const Buffer packed((zeros.size() + 1) / 2);
  pack_nibbles(zeros, packed.data());
  grid.zeros = {ElementType::Int4, dims, packed};
  return grid;
}

/// Rounds each element by itself, as it is asked for. The weight lies as it is stored, by depth.
Tensor stream_by_depth(const Matrix& matrix, const std::shared_ptr<const Grid>& grid, Levels levels) {
  const auto produce = [=](std::uint64_t offset, std::span<std::byte> out) {
    const std::size_t channels = matrix.channels();
    const std::size_t step = std::max<std::size_t>(kFloatsAtOnce / channels / 2, 1) * 2;  // Whole pairs.
    const std::size_t end = std::min(matrix.depth(), (offset + out.size() + channels - 1) / channels);
    std::vector<float> weights(std::min(step, matrix.depth()) * channels);
    std::vector<std::int8_t> stored(weights.size());
    std::vector<float> scales(channels);
    std::vector<float> zeros(channels);
    const std::size_t start = offset / channels / 2 * 2;
    for (std::size_t first = start; first < end; first += step) {
      const std::size_t rows = std::min(step, end - first);
      read_floats(matrix.weight(), first * channels, {weights.data(), rows * channels});
      for (std::size_t row = 0; row < rows; ++row) {
        if (first + row == start || (first + row) % grid->rows_per_scale == 0)
          grid->read(first + row, 0, scales, zeros);
        const std::int8_t* partners = levels.limits_pairs && row % 2 == 1 ? &stored[(row - 1) * channels] : nullptr;
        round_row(&weights[row * channels], scales.data(), zeros.data(), levels, partners, channels,
                  &stored[row * channels]);
      }
      const std::size_t from = std::max<std::size_t>(first * channels, offset);
      const std::size_t to = std::min<std::size_t>((first + rows) * channels, offset + out.size());
      if (from < to) std::memcpy(&out[from - offset], &stored[from - first * channels], to - from);
    }
  };
  return Tensor::streamed(ElementType::Int8, matrix.weight().dims(), 1, produce);
}

/// Rounds the rows of a strip one after another. With feedback, later rows make up for the errors of earlier ones, as
/// far as their inputs go together. That is the method of GPTQ, in the form of its LDL factors.
class StripRounder {
 public:
  StripRounder(const Matrix& matrix, const Grid& grid, Levels levels, const Moments* moments)
      : matrix_(matrix), grid_(grid), levels_(levels), stored_(matrix.depth()) {
    if (moments == nullptr || !moments->feedback) return;
    order_ = moments->order.to_ints();
    feedback_ = floats_of(moments->feedback);
    errors_.resize(matrix.inputs());
  }

  /// Feedback that moves most weights far is fitted to a few extreme inputs, and would spoil the rest.
  std::span<const std::array<std::int8_t, kLanes>> round(std::size_t channel, std::span<const Panel> strip) {
    if (errors_.empty() || sweep(channel, strip, /*passes_on=*/true) > kMostUsualError) {
      sweep(channel, strip, /*passes_on=*/false);
    }
    return stored_;
  }

 private:
  /// With `passes_on`, returns the root mean square of the errors, in steps.
  double sweep(std::size_t channel, std::span<const Panel> strip, bool passes_on) {
    const std::size_t inputs = matrix_.inputs();
    const std::size_t lanes = std::min(kLanes, matrix_.channels() - channel);
    std::vector<bool> is_done(matrix_.depth() + 1);
    Lanes scales;
    Lanes zeros{};
    Lanes squares{};
    scales.fill(1);
    for (std::size_t turn = 0; turn < matrix_.depth(); ++turn) {
      const std::size_t rank = turn % inputs;
      const std::size_t row = passes_on ? turn - rank + static_cast<std::size_t>(order_[rank]) : turn;
      const Lanes& exact = strip[row / kBlockSize][row % kBlockSize];
      Lanes wanted = exact;
      if (turn % grid_.rows_per_scale == 0 || (passes_on && grid_.rows_per_scale < matrix_.depth())) {
        grid_.read(row, channel, {scales.data(), lanes}, zeros);
      }
      if (passes_on) pass_on({errors_.data(), rank}, &feedback_[rank * inputs], scales, wanted);
      const std::int8_t* partners = levels_.limits_pairs && is_done[row ^ 1U] ? stored_[row ^ 1U].data() : nullptr;
      round_row(wanted.data(), scales.data(), zeros.data(), levels_, partners, kLanes, stored_[row].data());
      is_done[row] = true;
      for (std::size_t lane = 0; lane < kLanes && passes_on; ++lane) {
        const float steps = exact[lane] / scales[lane] - (static_cast<float>(stored_[row][lane]) - zeros[lane]);
        errors_[rank][lane] = steps * scales[lane];
        squares[lane] += steps * steps;
      }
    }
    return std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0) /
                     static_cast<double>(lanes * matrix_.depth()));
  }

  const Matrix& matrix_;
  const Grid& grid_;
  Levels levels_;
  Ints order_;
  std::vector<float> feedback_;
  std::vector<Lanes> errors_;  // In the order of rounding.
  std::vector<std::array<std::int8_t, kLanes>> stored_;
};

Ints stored_dims(const Matrix& matrix, bool keeps_layout) {
  return keeps_layout ? matrix.weight().dims() : Ints{extent(matrix.depth()), extent(matrix.channels())};
}

Tensor round_whole(const Matrix& matrix, const Grid& grid, Levels levels, bool keeps_layout, const Moments* moments) {
  const Buffer data(matrix.depth() * matrix.channels());
  const std::span<std::int8_t> out = data.as<std::int8_t>();
  StripRounder rounder(matrix, grid, levels, moments);
  matrix.for_each_strip([&](std::size_t channel, std::span<const Panel> strip) {
    const std::size_t lanes = std::min(kLanes, matrix.channels() - channel);
    const auto rows = rounder.round(channel, strip);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (!keeps_layout || !matrix.by_channel()) {
        std::copy_n(rows[row].begin(), lanes, &out[row * matrix.channels() + channel]);
        continue;
      }
      const std::size_t first = matrix.index(row, channel);
      for (std::size_t lane = 0; lane < lanes; ++lane) out[first + lane * matrix.depth()] = rows[row][lane];
    }
  });
  return {ElementType::Int8, stored_dims(matrix, keeps_layout), data};
}

/// An int8 tensor whose elements fit int4, in that type.
Tensor as_int4(const Tensor& wide) {
  const auto pack = [](const Tensor& from, std::uint64_t offset, std::span<std::byte> out) {
    const Buffer numbers(std::min<std::uint64_t>(2 * out.size(), from.byte_size() - 2 * offset));
    from.read(2 * offset, numbers.bytes());
    pack_nibbles(numbers.as<const std::int8_t>(), out.data());
  };
  const std::uint64_t size = (wide.byte_size() + 1) / 2;
  return Tensor::streamed(ElementType::Int4, wide.dims(), wide.granule() > 1 ? size : 1,
                          [=](std::uint64_t offset, std::span<std::byte> out) { pack(wide, offset, out); });
}

Tensor restore(const Matrix& matrix, const Grid& grid, const Tensor& stored, bool keeps_layout) {
  const Buffer integers = stored.load();
  const Buffer data(sizeof(float) * integers.size());
  const std::span<const std::int8_t> in = integers.as<const std::int8_t>();
  const std::span<float> out = data.as<float>();
  // A part of the channels at a time, so that a transposed layout stays in the cache.
  const std::size_t width = matrix.by_channel() ? kLanes : matrix.channels();
  std::vector<float> scales(width);
  std::vector<float> zeros(width);
  for (std::size_t channel = 0; channel < matrix.channels(); channel += width) {
    const std::size_t lanes = std::min(width, matrix.channels() - channel);
    const std::size_t stride = matrix.by_channel() ? matrix.depth() : 1;
    for (std::size_t row = 0; row < matrix.depth(); ++row) {
      if (row % grid.rows_per_scale == 0) grid.read(row, channel, {scales.data(), lanes}, zeros);
      const std::size_t to = matrix.index(row, channel);
      const std::size_t from = keeps_layout ? to : row * matrix.channels() + channel;
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        const auto integer = static_cast<float>(in[from + lane * (keeps_layout ? stride : 1)]);
        out[to + lane * stride] = scales[lane] * (integer - zeros[lane]);
      }
    }
  }
  return {ElementType::Float32, matrix.weight().dims(), data};
}

/// In a convolution with groups, each channel reads the inputs of its own group.
std::vector<float> shifts_of(const Matrix& matrix, const Tensor& restored, const Tensor& input_means) {
  const std::vector<float> before = floats_of(matrix.weight());
  const std::vector<float> after = floats_of(restored);
  const std::vector<float> means = floats_of(input_means);
  const std::size_t group_size = matrix.channels() / (means.size() / matrix.inputs());
  const std::size_t taps = matrix.depth() / matrix.inputs();
  std::vector<float> shifts(matrix.channels());
  for (std::size_t major = 0, at = 0; at < before.size(); ++major) {
    if (!matrix.by_channel()) {
      for (float& shift : shifts) shift += means[major] * (after[at] - before[at]), ++at;
      continue;
    }
    for (const float mean : std::span(means).subspan(major / group_size * matrix.inputs(), matrix.inputs())) {
      for (std::size_t tap = 0; tap < taps; ++tap, ++at) shifts[major] += mean * (after[at] - before[at]);
    }
  }
  return shifts;
}

/// Visits the rows from `first` up to `end` of a weight that lies by channel.
void for_each_row(const Matrix& matrix, std::size_t first, std::size_t end,
                  const std::function<void(std::size_t, std::span<const float>)>& visit) {
  const std::size_t length = matrix.depth();
  const std::size_t step = std::max<std::size_t>(kFloatsAtOnce / length, 1);
  std::vector<float> rows(std::min(step, end - first) * length);
  for (std::size_t row = first; row < end; ++row) {
    const std::size_t at = (row - first) % step * length;
    if (at == 0) read_floats(matrix.weight(), row * length, {rows.data(), std::min(step, end - row) * length});
    visit(row, {&rows[at], length});
  }
}

/// A table needs no panels: each row has its own scale, and is stored where it lies.
std::optional<RoundedWeight> round_table(const Matrix& table) {
  const Matrix matrix = table.streams() ? table : table.loaded();
  std::vector<float> scales(matrix.channels());
  for_each_row(matrix, 0, scales.size(), [&](std::size_t row, auto weights) { scales[row] = row_scale(weights); });
  if (!std::ranges::all_of(scales, is_usable)) return std::nullopt;
  const Grid grid{Tensor::of({extent(scales.size())}, scales), {}, scales.size(), matrix.depth()};
  const auto produce = [table, grid](std::uint64_t offset, std::span<std::byte> out) {
    const std::size_t length = table.depth();
    const Buffer row_scales = grid.scales.load();
    for_each_row(table.streams() ? table : table.loaded(), offset / length, (offset + out.size()) / length,
                 [&](std::size_t row, std::span<const float> weights) {
                   round_to_scale(weights, row_scales.as<float>()[row],
                                  reinterpret_cast<std::int8_t*>(&out[row * length - offset]));
                 });
  };
  const Ints& dims = matrix.weight().dims();
  const std::size_t granule = matrix.depth() * (table.streams() ? 1 : matrix.channels());
  const Tensor stored = Tensor::streamed(ElementType::Int8, dims, granule, produce);
  const auto restored = [=] { return restore(table, grid, stored, /*keeps_layout=*/true); };
  return RoundedWeight{stored, grid.scales,     {}, Tensor::deferred(ElementType::Float32, dims, restored),
                       {},     kReachOfChannels};
}

}  // namespace

std::optional<RoundedWeight> round_weight(const Matrix& matrix, const Scheme& scheme) {
  const Moments* moments = scheme.moments;
  const bool keeps_layout = scheme.keeps_layout;
  if (keeps_layout && !scheme.limits_pairs && moments == nullptr && scheme.least_scales.empty())
    return round_table(matrix);
  const Matrix source = moments != nullptr ? matrix.loaded() : matrix;
  std::optional<Grid> fitted = fit_grid(source, scheme);
  if (!fitted) return std::nullopt;
  const auto grid = std::make_shared<const Grid>(std::move(*fitted));
  const Levels levels = levels_of(scheme);

  Tensor stored;
  if (moments != nullptr) {
    stored = round_whole(source, *grid, levels, keeps_layout, moments);
  } else if (!matrix.by_channel() && matrix.streams()) {
    stored = stream_by_depth(matrix, grid, levels);
  } else {
    stored = Tensor::deferred(ElementType::Int8, stored_dims(matrix, keeps_layout),
                              [=] { return round_whole(matrix, *grid, levels, keeps_layout, nullptr); });
  }
  RoundedWeight rounded{scheme.bits == 4 ? as_int4(stored) : stored, grid->scales, grid->zeros};
  rounded.restored = Tensor::deferred(ElementType::Float32, matrix.weight().dims(),
                                      [=] { return restore(matrix, *grid, stored, keeps_layout); });
  rounded.reach = !scheme.in_blocks ? kReachOfChannels : scheme.bits == 4 ? kReachOfNarrowBlocks : kReachOfWideBlocks;
  if (moments == nullptr) return rounded;
  rounded.shifts = shifts_of(source, rounded.restored, moments->means);
  // A row that was moved may push the other of its pair as far again.
  if (moments->feedback) rounded.reach += (scheme.limits_pairs ? 2 : 1.2F) * kMostFeedback;
  return rounded;
}

}  // namespace lathe::core::quantize
