#pragma once

// The kernels that round floats to a grid of integers: real = scale * (stored - zero).

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace lathe::core::quantize {

/// The weights along the summed axis that share a scale. The runtime's kernels are fastest at this size.
inline constexpr std::size_t kBlockSize = 32;
/// The channels that a kernel works on at once.
inline constexpr std::size_t kLanes = 64;
/// Without VNNI, x86 adds two neighbouring products of uint8 and int8 in 16 bits. Their weights may sum to this.
inline constexpr float kMostPairSum = 128;
/// How far errors that are passed on may move a weight, in steps.
inline constexpr float kMostFeedback = 2;

using Lanes = std::array<float, kLanes>;
/// One block of each of `kLanes` channels, with zeros where the weight ends.
using Panel = std::array<Lanes, kBlockSize>;

/// The integers that may be stored.
struct Levels {
  float least;
  float most;
  bool limits_pairs = false;
};

/// Raises each channel's `scales` until the panel's weights fit the levels. A weight that is not finite gives NaN.
void cover(const Panel& panel, const Levels& levels, Lanes& scales);

/// The scale and the zero of each block that leave the least squared error, with rows weighed by `importance`. It tries
/// several ranges, since clipping a few weights leaves finer steps for the rest. Levels that are symmetric get no zero.
void fit_blocks(const Panel& panel, std::span<const float, kBlockSize> importance, const Levels& levels, Lanes& scales,
                Lanes& zeros);

/// The scale at which a row of a table fits int8, and the integers at that scale.
float row_scale(std::span<const float> row);
void round_to_scale(std::span<const float> row, float scale, std::int8_t* out);

/// Rounds one weight of each of `count` channels to the nearest level. `partners` are null, or the integers that
/// the results will be summed with.
void round_row(const float* weights, const float* scales, const float* zeros, const Levels& levels,
               const std::int8_t* partners, std::size_t count, std::int8_t* out);

/// Adds the errors of earlier rows, each times its factor, as far as `kMostFeedback` allows.
void pass_on(std::span<const Lanes> errors, const float* factors, const Lanes& scales, Lanes& weights);

/// Two to a byte, the first in the low half.
void pack_nibbles(std::span<const std::int8_t> numbers, std::byte* out);
/// The packed numbers from `first` on.
void unpack_nibbles(const std::byte* packed, std::size_t first, std::span<float> out);

}  // namespace lathe::core::quantize
