// The front and the back end of speech models.

#include <bit>
#include <cmath>
#include <numbers>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {
namespace {

using enum ElementType;

/// Each frame gets a periodic Hann window, and zeros up to a power of two.
Value* spectrogram(const Site& s) {
  constexpr std::int64_t kLongestWindow = 1 << 16;
  require_opset(s.b, 17, "STFT");
  const std::int64_t size = s.integer("window_size");
  if (size < 2 || size > kLongestWindow || s.integer("stride") < 1) refuse("the window or the stride is out of range");
  const auto length = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
  std::vector<double> window(static_cast<std::size_t>(length));
  for (std::int64_t i = 0; i < size; ++i)
    window[i] = 0.5 - 0.5 * std::cos(2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(size));
  Value* channels = s.b.pad(s.b.transpose(with_rank(s.in(0), 2), {1, 0}), {0, 0, 0, length - size});
  Value* spectra = s.b.op(Op::STFT, {s.b.unsqueeze(channels, {2}), as_scalar(s.b, s.b.ints({s.integer("stride")})),
                                     s.b.constant(Tensor::from_reals(Float32, {length}, window))});
  return s.b.reduce(s.flag("magnitude_squared") ? Op::ReduceSumSquare : Op::ReduceL2, spectra, {3}, false);
}

/// [bins, channels]: triangles of one width on the mel scale, which leaves out a constant factor that cancels.
Value* mel_filters(const Site& s, std::int64_t channels) {
  constexpr double kKnee = 700;
  const double lowest = s.number("lower_frequency_limit");
  const double highest = s.number("upper_frequency_limit");
  if (!(lowest >= 0 && highest > lowest)) refuse("the frequency limits are out of range");
  const double first = std::log1p(lowest / kKnee);
  const double spacing = (std::log1p(highest / kKnee) - first) / static_cast<double>(channels + 1);

  Value* count = sizes_of(s.b, s.in(0), {2});
  Value* bins = s.b.cast(s.b.unsqueeze(count_up_to(s.b, count), {1}), Float64);
  Value* hertz_per_bin = s.op(Op::Div, {s.b.cast(with_rank(s.in(1), 0), Float64),
                                        s.b.cast(s.op(Op::Mul, s.op(Op::Sub, count, 1), 2), Float64)});
  Value* mels = s.op(Op::Log, {s.op(Op::Add, s.op(Op::Div, s.op(Op::Mul, {bins, hertz_per_bin}), kKnee), 1)});
  Value* offsets = s.op(Op::Sub, {s.op(Op::Div, s.op(Op::Sub, mels, first), spacing),
                                  s.b.cast(s.b.ints(axes_from(1, channels + 1)), Float64)});
  Value* triangles = s.op(Op::Relu, {s.op(Op::Sub, {s.b.scalar(Float64, 1), s.op(Op::Abs, {offsets})})});
  // The first bin that counts is the one after that nearest to the lower limit.
  Value* counts = s.op(Op::Greater, s.op(Op::Mul, {s.op(Op::Sub, bins, 0.5), hertz_per_bin}), lowest);
  return s.b.cast(s.op(Op::Mul, {triangles, s.b.cast(counts, Float64)}), Float32);
}

Value* cepstrum(const Site& s) {
  constexpr std::int64_t kMostChannels = 1 << 9;
  constexpr double kLeastEnergy = 1e-12;
  const std::int64_t channels = s.integer("filterbank_channel_count");
  const std::int64_t kept = s.integer("dct_coefficient_count");
  if (kept < 1 || kept > channels || channels > kMostChannels) refuse("the number of coefficients is out of range");
  const auto width = static_cast<double>(channels);
  std::vector<double> cosines;
  for (std::int64_t row = 0; row < channels; ++row) {
    const double angle = std::numbers::pi * (static_cast<double>(row) + 0.5) / width;
    for (std::int64_t k = 0; k < kept; ++k)
      cosines.push_back(std::sqrt(2 / width) * std::cos(angle * static_cast<double>(k)));
  }
  Value* magnitudes = s.op(Op::Sqrt, {with_rank(s.in(0), 3)});
  Value* energies = s.op(Op::Max, s.op(Op::MatMul, {magnitudes, mel_filters(s, channels)}), kLeastEnergy);
  return s.op(Op::MatMul,
              {s.op(Op::Log, {energies}), s.b.constant(Tensor::from_reals(Float32, {channels, kept}, cosines))});
}

/// The best class of each step, without blanks and repeats, as a sparse tensor; then minus the sum of their scores.
Values decode_greedily(const Site& s) {
  Value* scores = s.b.transpose(with_rank(s.in(0), 3), {1, 0, 2});
  Value* best = arg_extreme(s.b, Op::ArgMax, scores, 2, Int64);
  Value* blank = s.b.ints({s.integer("blank_index")});
  if (s.integer("blank_index") < 0) blank = s.op(Op::Add, {sizes_of(s.b, scores, {2}), blank});
  Value* is_step = s.op(
      Op::Less, {count_up_to(s.b, sizes_of(s.b, scores, {1})), s.b.unsqueeze(s.int64(with_rank(s.in(1), 1)), {1})});
  Value* is_kept = s.op(Op::And, {is_step, not_equal(s.b, best, blank)});
  if (s.flag("merge_repeated")) {
    Value* before = s.b.slice(s.b.pad(best, {0, 1, 0, 0}, "constant", -1), {0}, {-1}, {1});
    is_kept = s.op(Op::And, {is_kept, not_equal(s.b, best, before)});
  }
  Value* steps = coordinates_of_nonzero(s.b, is_kept);
  Value* columns = gather_nd(s.b, cumulative_sum(s.b, s.int64(is_kept), s.b.scalar(Int64, 1), true, false), steps);
  Value* longest = s.b.reduce(Op::ReduceMax, s.b.reduce(Op::ReduceSum, s.int64(is_kept), {1}, false), {0}, true);
  Value* costs = select(s.b, is_step, s.op(Op::Neg, {reduce(s.b, Reduction::Max, scores, s.b.ints({2}), false)}),
                        scalar_like(s.b, scores, 0));
  return {s.b.concat({s.b.slice(steps, {0}, {1}, {1}), s.b.unsqueeze(columns, {1})}, 1), gather_nd(s.b, best, steps),
          s.b.concat({sizes_of(s.b, scores, {0}), longest}, 0),
          reduce(s.b, Reduction::Sum, costs, s.b.ints({1}), true)};
}

constexpr Lowering kAudioLowerings[] = {
    {"AudioSpectrogram", spectrogram, "At least one window of samples"},
    {"Mfcc", cepstrum},
    {"CTCGreedyDecoder", decode_greedily},
};

}  // namespace

Lowerings audio_lowerings() { return kAudioLowerings; }

}  // namespace lathe::core::tensorflow
