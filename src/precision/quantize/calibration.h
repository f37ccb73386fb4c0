#pragma once

// What running a model on real inputs has shown.

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "ir/model.h"

namespace lathe::core::quantize {

/// Of the inputs that a weight multiplies. Each is a float32 tensor with an entry for each input channel.
struct Moments {
  Tensor means;
  /// The rest is absent where channels are not summed together, or are too many.
  Tensor squares;   // The mean squares.
  Tensor order;     // In which the rows are rounded: the most telling first. It is int32.
  Tensor feedback;  // At [i,j], for j < i: the share of row order[j]'s error that row order[i] makes up for.
};

/// How the elements of a value were spread.
struct Histogram {
  double least = 0;
  double greatest = 0;
  std::vector<std::pair<double, double>> bins;  // The middle and the count of each.
};

/// The uint8 grid of an activation.
struct Range {
  float scale = 1;
  std::uint8_t zero = 0;
  bool is_signed = false;  // It is of int8 instead, and `zero` is 0.
};

/// The one that leaves the least squared error: it clips rare extremes where the finer steps make up for that.
Range choose_range(const Histogram& histogram);

struct Calibration {
  std::map<std::size_t, Moments> moments;  // By layer.
  std::map<std::size_t, Range> ranges;     // By the value's index in `computed_values`.
};

/// The inputs and the results of all graphs. A copy of the model has their copies in the same order.
Values computed_values(const Model& model);

}  // namespace lathe::core::quantize
