#include "precision/quantize/calibration.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ir/walk.h"

namespace lathe::core::quantize {
namespace {

constexpr double kSteps = 255;
constexpr int kClippings = 40;
constexpr double kClippingRatio = 0.96;

double squared_error(const Histogram& histogram, double least, double greatest) {
  const double step = (greatest - least) / kSteps;
  double sum = 0;
  for (const auto& [middle, count] : histogram.bins) {
    const double clipped = middle - std::clamp(middle, least, greatest);
    // What is smaller than a step is rounded to 0, which the grid has.
    sum += count * (clipped * clipped + std::min(middle * middle, step * step / 12));
  }
  return sum;
}

}  // namespace

Range choose_range(const Histogram& histogram) {
  std::array ends = {std::min(histogram.least, 0.0), std::max(histogram.greatest, 0.0)};
  double best = squared_error(histogram, ends[0], ends[1]);
  for (const std::size_t end : {1, 0}) {
    std::array tried = ends;
    for (int clipping = 0; clipping < kClippings; ++clipping) {
      tried[end] *= kClippingRatio;
      if (const double error = squared_error(histogram, tried[0], tried[1]); error < best) {
        best = error;
        ends = tried;
      }
    }
  }
  const auto scale = static_cast<float>((ends[1] - ends[0]) / kSteps);
  if (scale < std::numeric_limits<float>::min()) return {};
  return {scale, static_cast<std::uint8_t>(std::clamp(std::round(-ends[0] / scale), 0.0, kSteps))};
}

Values computed_values(const Model& model) {
  Values values;
  for_each_graph(model.graph(), [&](const Graph& graph) {
    values.insert(values.end(), graph.inputs().begin(), graph.inputs().end());
    for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
      std::ranges::copy_if(node->outputs(), std::back_inserter(values), [](Value* each) { return each != nullptr; });
    }
  });
  return values;
}

}  // namespace lathe::core::quantize
