#include "precision/quantize/matrix.h"

#include <algorithm>
#include <cstring>

#include "ops/numeric/lanes.h"

namespace lathe::core::quantize {
namespace {

constexpr std::uint64_t kLargestStreamedGranule = 1 << 20;
/// A band of one block and so many channels stays in the cache.
constexpr std::size_t kBandChannels = 4096;

/// From rows that lie `stride` apart.
void fill_panel(const float* first, std::size_t stride, std::size_t rows, std::size_t lanes, Panel& panel) {
  if (rows == kBlockSize && lanes == kLanes) {
    for (std::size_t row = 0; row < kBlockSize; ++row) std::memcpy(&panel[row], first + row * stride, sizeof(Lanes));
    return;
  }
  panel = {};
  for (std::size_t row = 0; row < rows; ++row) std::copy_n(first + row * stride, lanes, panel[row].begin());
}

}  // namespace

Matrix::Matrix(const Tensor& weight, bool by_channel)
    : weight_(ops::numeric::converted(weight, ElementType::Float32)),
      by_channel_(by_channel),
      channels_(static_cast<std::size_t>(weight.dims()[by_channel ? 0 : 1])),
      depth_(static_cast<std::size_t>(weight.count()) / channels_),
      taps_(by_channel ? depth_ / static_cast<std::size_t>(weight.dims()[1]) : 1) {}

bool Matrix::streams() const { return weight_.granule() <= kLargestStreamedGranule; }

Matrix Matrix::loaded() const { return {Tensor(weight_.type(), weight_.dims(), weight_.load()), by_channel_}; }

void Matrix::for_each_panel(const std::function<void(std::size_t, std::size_t, const Panel&)>& visit) const {
  if (by_channel_ || !streams()) {
    return for_each_strip([&](std::size_t channel, std::span<const Panel> strip) {
      for (std::size_t block = 0; block < strip.size(); ++block) visit(block, channel, strip[block]);
    });
  }
  std::vector<float> band(kBlockSize * std::min(channels_, kBandChannels));
  Panel panel;
  for (std::size_t block = 0; block < blocks(); ++block) {
    const std::size_t rows = std::min(kBlockSize, depth_ - block * kBlockSize);
    for (std::size_t first = 0; first < channels_; first += kBandChannels) {
      const std::size_t width = std::min(kBandChannels, channels_ - first);
      const std::size_t rows_at_once = width == channels_ ? rows : 1;
      for (std::size_t row = 0; row < rows; row += rows_at_once) {
        read_floats(weight_, index(block * kBlockSize + row, first), {&band[row * width], rows_at_once * width});
      }
      for (std::size_t at = 0; at < width; at += kLanes) {
        fill_panel(&band[at], width, rows, std::min(kLanes, width - at), panel);
        visit(block, first + at, panel);
      }
    }
  }
}

void Matrix::for_each_strip(const std::function<void(std::size_t, std::span<const Panel>)>& visit) const {
  const Buffer whole = by_channel_ && streams() ? Buffer() : weight_.load();
  std::vector<float> part(whole.size() == 0 ? std::min(kLanes, channels_) * depth_ : 0);
  std::vector<Panel> strip(blocks());
  for (std::size_t channel = 0; channel < channels_; channel += kLanes) {
    const std::size_t lanes = std::min(kLanes, channels_ - channel);
    if (!part.empty()) read_floats(weight_, index(0, channel), {part.data(), lanes * depth_});
    const float* first = part.empty() ? &whole.as<float>()[index(0, channel)] : part.data();
    for (std::size_t block = 0; block < strip.size(); ++block) {
      const std::size_t rows = std::min(kBlockSize, depth_ - block * kBlockSize);
      if (!by_channel_) {
        fill_panel(first + index(block * kBlockSize, 0), channels_, rows, lanes, strip[block]);
        continue;
      }
      if (lanes < kLanes) strip[block] = {};
      for (std::size_t row = 0; row < rows; ++row) {
        const float* column = first + index(block * kBlockSize + row, 0);
        for (std::size_t lane = 0; lane < lanes; ++lane) strip[block][row][lane] = column[lane * depth_];
      }
    }
    visit(channel, strip);
  }
}

}  // namespace lathe::core::quantize
