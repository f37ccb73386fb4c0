#pragma once

// Rounding one weight. Its scales are computed at once, and its integers as they are written.

#include <optional>

#include "precision/quantize/calibration.h"
#include "precision/quantize/matrix.h"

namespace lathe::core::quantize {

/// How a weight is to be rounded.
struct Scheme {
  int bits = 8;
  bool in_blocks = false;     // Otherwise there is a scale for each channel.
  bool limits_pairs = false;  // See `kMostPairSum`.
  bool keeps_layout = false;  // Otherwise it is stored as [depth, channels].
  const Moments* moments = nullptr;
  /// For each channel, or empty. A bias is stored in steps of the scale, and must fit int32.
  std::vector<float> least_scales{};
};

struct RoundedWeight {
  Tensor stored;
  Tensor scales;  // float32[channels], or [blocks, channels] in float16 where that holds them.
  Tensor zeros;   // As the scales, in the stored type; absent where all are 0.
  /// The floats that those stand for, in the weight's own layout.
  Tensor restored;
  /// For each channel, how far rounding moves the mean of its result; empty without `Scheme::moments`.
  std::vector<float> shifts{};
  /// The most that an element may have moved, in steps of the grid that just covers its block or channel.
  float reach = 0;
};

/// Nothing for a weight that is not finite.
std::optional<RoundedWeight> round_weight(const Matrix& matrix, const Scheme& scheme);

}  // namespace lathe::core::quantize
