#include "precision/quantize/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/numeric/lanes.h"

namespace lathe::core::quantize {
namespace {

/// As `LATHE_VECTORISED`, for the two loops that are bound by arithmetic, and so gain from AVX-512.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define LATHE_WIDELY_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define LATHE_WIDELY_VECTORISED
#endif

/// The shares of a block's range that are tried. With 8 bits nothing is gained by clipping, only by a luckier grid.
constexpr std::array kNarrowShares = {1.0F, 0.94F, 0.88F, 0.82F, 1.06F, 0.76F};
constexpr std::array kWideShares = {1.0F, 1.004F, 1.008F};
/// How far a least-squares fit may move a scale from the one that was tried, in steps at the end of the range.
constexpr float kMostRefit = 0.6F;
/// A channel of zeros still needs a scale to be divided by.
constexpr float kLeastScale = 1e-30F;

// These are written so that they become single vector instructions.
inline float larger(float a, float b) { return a > b ? a : b; }
inline float smaller(float a, float b) { return a < b ? a : b; }
inline float clamped(float x, float least, float most) { return smaller(larger(x, least), most); }
inline float chosen(std::uint32_t mask, float a, float b) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(a) & mask) | (std::bit_cast<std::uint32_t>(b) & ~mask));
}
/// To the nearest even integer, for sizes below 2^22.
inline float nearest(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

}  // namespace

LATHE_VECTORISED void cover(const Panel& panel, const Levels& levels, Lanes& scales) {
  const float single_share = 1 / levels.most;
  const float pair_share = levels.limits_pairs ? 1 / kMostPairSum : 0;
  Lanes found;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    float single = 0;
    float pair = 0;
    float sum = 0;
#pragma GCC unroll 16
    for (std::size_t row = 0; row < kBlockSize; row += 2) {
      const float a = panel[row][lane];
      const float b = panel[row + 1][lane];
      single = larger(single, larger(std::fabs(a), std::fabs(b)));
      pair = larger(pair, std::fabs(a + b));
      sum += a + b;
    }
    found[lane] = larger(larger(single * single_share, pair * pair_share), kLeastScale) + sum * 0;
  }
  for (std::size_t lane = 0; lane < kLanes; ++lane) scales[lane] = larger(scales[lane], found[lane]) + scales[lane] * 0;
}

LATHE_WIDELY_VECTORISED void fit_blocks(const Panel& panel, std::span<const float, kBlockSize> importance,
                                        const Levels& levels, Lanes& scales, Lanes& zeros) {
  const float least = levels.least;
  const float most = levels.most;
  const float mirror = least == -most ? 1 : 0;
  std::array<float, kBlockSize> weights;
  std::ranges::copy(importance, weights.begin());
  Lanes steps;
  Lanes middles;
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    float low = 0;
    float high = 0;
    float sum = 0;
#pragma GCC unroll 32
    for (std::size_t row = 0; row < kBlockSize; ++row) {
      low = smaller(low, panel[row][lane]);
      high = larger(high, panel[row][lane]);
      sum += panel[row][lane];
    }
    const float bottom = smaller(low, -high * mirror);
    const float top = larger(high, -low * mirror);
    steps[lane] = larger((top - bottom) / (most - least), kLeastScale) + sum * 0;
    middles[lane] = (top + bottom) / 2;
  }

  Lanes best_scales = steps;
  Lanes best_zeros{};
  Lanes best_gains;
  best_gains.fill(-1);
  const float least_fit = 1 - kMostRefit / most;
  const float most_fit = 1 + kMostRefit / most;
  for (const float share : most < 16 ? std::span<const float>(kNarrowShares) : std::span<const float>(kWideShares)) {
    Lanes tried_zeros;
    Lanes fits;
    Lanes gains;
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      // All is counted in steps, so that no size of weights overflows.
      const float inverse = 1 / (steps[lane] * share);
      const float zero = clamped(nearest((least + most) / 2 - middles[lane] * inverse), least, most);
      float products = 0;
      float squares = kLeastScale;
#pragma GCC unroll 32
      for (std::size_t row = 0; row < kBlockSize; ++row) {
        const float exact = panel[row][lane] * inverse;
        const float stored = clamped(nearest(exact), least - zero, most - zero);
        const float weighed = weights[row] * stored;
        products += weighed * exact;
        squares += weighed * stored;
      }
      const float fit = clamped(products / squares, least_fit, most_fit);
      gains[lane] = share * share * fit * (2 * products - fit * squares);  // The error is a constant less this.
      fits[lane] = steps[lane] * share * fit;
      tried_zeros[lane] = zero;
    }
    for (std::size_t lane = 0; lane < kLanes; ++lane) {
      const auto is_better = static_cast<std::uint32_t>(-static_cast<std::int32_t>(gains[lane] > best_gains[lane]));
      best_scales[lane] = chosen(is_better, fits[lane], best_scales[lane]);
      best_zeros[lane] = chosen(is_better, tried_zeros[lane], best_zeros[lane]);
      best_gains[lane] = larger(gains[lane], best_gains[lane]);
    }
  }
  scales = best_scales;
  zeros = best_zeros;
}

LATHE_VECTORISED float row_scale(std::span<const float> row) {
  // The bits of sizes are in their order, with NaN last.
  std::int32_t largest = 0;
  for (const float weight : row) largest = std::max(largest, std::bit_cast<std::int32_t>(weight) & 0x7FFFFFFF);
  return larger(kLeastScale, std::bit_cast<float>(largest) / 127);
}

LATHE_VECTORISED void round_to_scale(std::span<const float> row, float scale, std::int8_t* __restrict out) {
  for (std::size_t i = 0; i < row.size(); ++i) {
    out[i] = static_cast<std::int8_t>(nearest(row[i] / scale));
  }
}

LATHE_VECTORISED void round_row(const float* weights, const float* scales, const float* zeros, const Levels& levels,
                                const std::int8_t* partners, std::size_t count, std::int8_t* __restrict out) {
  const float least = levels.least;
  const float most = levels.most;
  if (partners == nullptr) {
    for (std::size_t i = 0; i < count; ++i) {
      out[i] = static_cast<std::int8_t>(nearest(clamped(weights[i] / scales[i] + zeros[i], least, most)));
    }
    return;
  }
  for (std::size_t i = 0; i < count; ++i) {
    const auto partner = static_cast<float>(partners[i]);
    const float low = larger(least, -kMostPairSum - partner);
    const float high = smaller(most, kMostPairSum - partner);
    out[i] = static_cast<std::int8_t>(nearest(clamped(weights[i] / scales[i], low, high)));
  }
}

LATHE_WIDELY_VECTORISED void pass_on(std::span<const Lanes> errors, const float* factors, const Lanes& scales,
                                     Lanes& weights) {
  Lanes sums{};
  for (std::size_t row = 0; row < errors.size(); ++row) {
    const float factor = factors[row];
#pragma GCC unroll 64
    for (std::size_t lane = 0; lane < kLanes; ++lane) sums[lane] += factor * errors[row][lane];
  }
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    weights[lane] += clamped(sums[lane], -kMostFeedback * scales[lane], kMostFeedback * scales[lane]);
  }
}

LATHE_VECTORISED void pack_nibbles(std::span<const std::int8_t> numbers, std::byte* __restrict out) {
  const auto nibble = [&](std::size_t i) {
    return static_cast<unsigned>(static_cast<std::uint8_t>(numbers[i])) & 0xFU;
  };
  for (std::size_t i = 0; i < numbers.size() / 2; ++i) {
    out[i] = static_cast<std::byte>(nibble(2 * i) | nibble(2 * i + 1) << 4U);
  }
  if (numbers.size() % 2 != 0) out[numbers.size() / 2] = static_cast<std::byte>(nibble(numbers.size() - 1));
}

LATHE_VECTORISED void unpack_nibbles(const std::byte* packed, std::size_t first, std::span<float> out) {
  for (std::size_t i = 0; i < out.size(); ++i) {
    const int pair = std::to_integer<int>(packed[(first + i) / 2]);
    out[i] = static_cast<float>((((first + i) % 2 == 0 ? pair & 0xF : pair >> 4) ^ 8) - 8);
  }
}

}  // namespace lathe::core::quantize
