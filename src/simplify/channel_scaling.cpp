#include "simplify/channel_scaling.h"

#include <algorithm>
#include <cmath>

#include "ir/number_format.h"
#include "ops/registry.h"

namespace lathe::core::simplify {
namespace {

/// Weights of ordinary size stay far from the ends of float32 under such a factor, so they need not be read to tell.
constexpr double kLargestFactor = 1e12;
/// Below this, float16 has too few digits left for the largest weights of a channel.
constexpr double kSmallestHalfPeak = 0x1p-10;

std::optional<std::vector<double>> along_axis(const Value* value, std::size_t rank, std::size_t axis,
                                              std::int64_t channels) {
  const Tensor* constant = value != nullptr ? value->constant() : nullptr;
  if (constant == nullptr || !is_float(constant->type()) || constant->rank() > rank) return std::nullopt;
  const std::size_t missing = rank - constant->rank();
  const bool varies = constant->count() == channels && axis >= missing && constant->dims()[axis - missing] == channels;
  if (!varies && constant->count() != 1) return std::nullopt;
  std::vector<double> values = constant->to_reals();
  values.resize(static_cast<std::size_t>(channels), values.front());
  return values;
}

bool normalizes(const Node& node, std::int64_t channels, ChannelLine& line) {
  const bool trains = ops::get_int(node, "training_mode") != 0 || node.outputs().size() != 1;
  if (trains || ops::get_int(node, "spatial") == 0 || node.inputs().size() != 5) return false;
  std::vector<std::vector<double>> parts;
  for (std::size_t port = 1; port < 5; ++port) {
    const Tensor* part = node.input(port) != nullptr ? node.input(port)->constant() : nullptr;
    if (part == nullptr || part->dims() != Ints{channels} || !is_float(part->type())) return false;
    parts.push_back(part->to_reals());
  }
  const double epsilon = ops::get_float(node, "epsilon");
  for (std::size_t c = 0; c < line.scale.size(); ++c) {
    line.scale[c] = parts[0][c] / std::sqrt(parts[3][c] + epsilon);
    line.shift[c] = parts[1][c] - parts[2][c] * line.scale[c];
  }
  return true;
}

template <typename T>
void scale_part(std::span<T> part, std::size_t first, std::size_t run, const std::vector<T>& factors) {
  for (std::size_t done = 0; done < part.size();) {
    const std::size_t index = (first + done) / run % factors.size();
    const std::size_t left = run == 1 ? factors.size() - index : run - (first + done) % run;
    const std::size_t count = std::min(left, part.size() - done);
    T* __restrict out = part.data() + done;
    const T* __restrict factor = factors.data() + index;
    if (run == 1) {
      for (std::size_t i = 0; i < count; ++i) out[i] *= factor[i];
    } else {
      for (std::size_t i = 0; i < count; ++i) out[i] *= *factor;
    }
    done += count;
  }
}

template <typename T>
Tensor scaled_as(const Tensor& weights, std::size_t run, std::vector<T> factors) {
  const std::uint64_t granule = std::max<std::uint64_t>(weights.granule(), sizeof(T));
  const auto produce = [weights, run, factors = std::move(factors)](std::uint64_t offset, std::span<std::byte> out) {
    weights.read(offset, out);
    scale_part(std::span(reinterpret_cast<T*>(out.data()), out.size() / sizeof(T)), offset / sizeof(T), run, factors);
  };
  return Tensor::streamed(weights.type(), weights.dims(), granule, produce).derived_from({&weights, 1});
}

/// Float16 has so little range that the products have to be seen.
Tensor scaled_halves(const Tensor& weights, std::size_t run, const std::vector<double>& factors) {
  std::vector<double> values = weights.to_reals();
  std::vector<double> peaks(factors.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t index = i / run % factors.size();
    peaks[index] = std::max(peaks[index], std::fabs(values[i]));
    values[i] *= factors[index];
  }
  for (std::size_t i = 0; i < peaks.size(); ++i) {
    const double peak = peaks[i] * std::fabs(factors[i]);
    if (peak > 65504 || (peak != 0 && peak < std::min(peaks[i], kSmallestHalfPeak))) return {};
  }
  return Tensor::from_reals(weights.type(), weights.dims(), values);
}

}  // namespace

bool ChannelLine::scales() const {
  return std::any_of(scale.begin(), scale.end(), [](double s) { return s != 1; });
}
bool ChannelLine::shifts() const {
  return std::any_of(shift.begin(), shift.end(), [](double s) { return s != 0; });
}

std::optional<ChannelLine> as_channel_line(const Node& node, std::size_t port, std::size_t rank, std::size_t axis,
                                           std::int64_t channels) {
  if (channels <= 0) return std::nullopt;
  const auto count = static_cast<std::size_t>(channels);
  if (node.is(Op::BatchNormalization)) {
    ChannelLine line{node.input(0), std::vector<double>(count), std::vector<double>(count)};
    return port == 0 && axis == 1 && normalizes(node, channels, line) ? std::optional(line) : std::nullopt;
  }
  const bool arithmetic = node.is(Op::Add) || node.is(Op::Sub) || node.is(Op::Mul) || (node.is(Op::Div) && port == 0);
  if (!arithmetic || node.inputs().size() != 2) return std::nullopt;
  const auto k = along_axis(node.input(1 - port), rank, axis, channels);
  if (!k) return std::nullopt;
  ChannelLine line{node.input(port), std::vector<double>(count, node.is(Op::Sub) && port == 1 ? -1 : 1),
                   std::vector<double>(count)};
  for (std::size_t c = 0; c < count; ++c) {
    if (node.is(Op::Mul) || node.is(Op::Div)) {
      line.scale[c] = node.is(Op::Mul) ? (*k)[c] : 1 / (*k)[c];
    } else {
      line.shift[c] = node.is(Op::Sub) && port == 0 ? -(*k)[c] : (*k)[c];
    }
  }
  return line;
}

Tensor scaled(const Tensor& weights, std::int64_t run, const std::vector<double>& factors) {
  const auto is_moderate = [](double factor) { return std::fabs(factor) <= kLargestFactor; };
  const auto is_visible = [](double factor) { return std::fabs(factor) >= 1 / kLargestFactor; };
  // Trained networks have dead channels with tiny factors, whose results vanish beside those of the others.
  if (!std::all_of(factors.begin(), factors.end(), is_moderate) ||
      std::none_of(factors.begin(), factors.end(), is_visible))
    return {};
  if (weights.count() == 0) return {};
  const auto length = static_cast<std::size_t>(run);
  switch (weights.type()) {
    case ElementType::Float32: return scaled_as(weights, length, std::vector<float>(factors.begin(), factors.end()));
    case ElementType::Float64: return scaled_as(weights, length, factors);
    case ElementType::Float16: return scaled_halves(weights, length, factors);
    default: return {};
  }
}

Tensor finite_vector(ElementType type, const std::vector<double>& values) {
  const auto fits = [type](double value) { return std::isfinite(decode_real(type, encode_real(type, value))); };
  if (!std::all_of(values.begin(), values.end(), fits)) return {};
  return Tensor::from_reals(type, {std::ssize(values)}, values);
}

}  // namespace lathe::core::simplify
