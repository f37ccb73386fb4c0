#pragma once

#include <functional>

#include "ir/tensor.h"
#include "precision/quantize/rounding.h"

namespace lathe::core::quantize {

/// A weight as the runtime's integer kernels see it: `depth` rows, along which they sum, and a column for each output
/// channel. The rows of a convolution go by tap, and within a tap by input channel.
class Matrix {
 public:
  /// With `by_channel`, the first axis of `weight` counts the channels. It is read as float32.
  Matrix(const Tensor& weight, bool by_channel);

  const Tensor& weight() const { return weight_; }
  bool by_channel() const { return by_channel_; }
  std::size_t depth() const { return depth_; }
  std::size_t channels() const { return channels_; }
  /// The rows that one tap has; all, for a product.
  std::size_t inputs() const { return depth_ / taps_; }
  std::size_t blocks() const { return (depth_ + kBlockSize - 1) / kBlockSize; }

  /// Where an element lies in the weight.
  std::size_t index(std::size_t row, std::size_t channel) const {
    if (!by_channel_) return row * channels_ + channel;
    return channel * depth_ + (taps_ == 1 ? row : row % inputs() * taps_ + row / inputs());
  }

  /// Whether reading a part costs no more than that part.
  bool streams() const;
  /// The same matrix, in memory.
  Matrix loaded() const;

  /// Reads the weight once, and visits each block of each `kLanes` channels.
  void for_each_panel(const std::function<void(std::size_t block, std::size_t channel, const Panel&)>& visit) const;
  /// Reads the weight once, and visits all rows of each `kLanes` channels, padded to whole blocks.
  void for_each_strip(const std::function<void(std::size_t channel, std::span<const Panel>)>& visit) const;

 private:
  Tensor weight_;
  bool by_channel_;
  std::size_t channels_;
  std::size_t depth_;
  std::size_t taps_;
};

/// Reads `out.size()` elements of a float32 tensor, from `first` on.
inline void read_floats(const Tensor& tensor, std::size_t first, std::span<float> out) {
  tensor.read(first * sizeof(float), std::as_writable_bytes(out));
}

}  // namespace lathe::core::quantize
