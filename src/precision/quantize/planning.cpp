#include "precision/quantize/planning.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace lathe::core::quantize {
namespace {

/// Errors of layers only roughly add up, so each round aims below the budget.
constexpr double kAim = 0.85;
constexpr double kLeastExplained = 0.1;
/// By this round, all layers that are left move on.
constexpr int kRoundsForOneRanking = 6;

/// Slower, and closer to float.
Form more_exact(Form form, const Layer& layer, int opset) {
  if (form == Form::Rows || form == Form::Blocks8) return Form::Float;
  if (layer.has(Reader::Kind::Convolution)) return Form::Rows;
  return opset >= least_opset(Form::Blocks8) ? Form::Blocks8 : Form::Float;
}

Form form_by(const Recipe& recipe, const Layer& layer, const Quantizer& quantizer) {
  const bool convolves = layer.has(Reader::Kind::Convolution);
  if (!convolves && !layer.has(Reader::Kind::Product)) {
    // A ConvTranspose has no integer kernel, and goes with the convolutions.
    return layer.has(Reader::Kind::Other) && recipe.convolutions == Form::Float ? Form::Float : Form::Rows;
  }
  const Form form = convolves ? recipe.convolutions : recipe.products;
  const auto has_computed_bias = [](const Reader& reader) {
    return reader.node->input(2) != nullptr && reader.node->input(2)->constant() == nullptr;
  };
  if (convolves && form != Form::Float && (layer.is_tied() || std::ranges::any_of(layer.readers, has_computed_bias))) {
    return Form::Rows;
  }
  if (form == Form::Static && (layer.is_half() || !quantizer.has_ranges(layer)))
    return convolves ? Form::Rows : Form::Dynamic;
  // No later layer evens out the errors of the last one.
  return form == Form::Blocks4 && (layer.is_tied() || layer.is_last()) ? Form::Blocks8 : form;
}

}  // namespace

Recipe recipe_of(QuantizeMode mode) {
  switch (mode) {
    case QuantizeMode::Int8: return {Form::Dynamic, Form::Float};
    case QuantizeMode::Int8Static: return {Form::Static, Form::Static};
    case QuantizeMode::Int4Weights: return {Form::Blocks4, Form::Rows};
    default: return {Form::Blocks8, Form::Rows};
  }
}

int least_opset(Form form) {
  constexpr std::array kOpsets = {1, 7, 21, 21, 11, 13};
  return kOpsets[static_cast<std::size_t>(form)];
}

Plan plan_by(const Recipe& recipe, const Quantizer& quantizer, const KeptLayers& kept, int opset) {
  Plan plan;
  for (const Layer& layer : quantizer.layers()) {
    Form form = kept.has(layer) ? Form::Float : form_by(recipe, layer, quantizer);
    while (opset < least_opset(form)) form = more_exact(form, layer, opset);
    plan.push_back(form);
  }
  return plan;
}

Plan fit_to_budget(Plan plan, const std::vector<Layer>& layers, int opset, double budget, const Trials& trials) {
  std::vector<double> errors;
  std::vector<std::size_t> ranking;  // The worst last.
  int round = 0;
  while (std::ranges::count(plan, Form::Float) < std::ssize(plan)) {
    const double error = trials.error(plan);
    if (error <= budget) break;
    const auto add_error = [&](double sum, std::size_t i) { return sum + errors[i]; };
    const auto ranked_error = [&] { return std::accumulate(ranking.begin(), ranking.end(), 0.0, add_error); };
    // Where the layers that are left cannot explain the excess, one that has moved must move again.
    if (ranked_error() <= kLeastExplained * (error - budget)) {
      round = ranking.empty() ? 0 : round;
      ranking.clear();
      errors = trials.layer_errors(plan);
      for (std::size_t i = 0; i < plan.size(); ++i) {
        if (plan[i] != Form::Float) ranking.push_back(i);
      }
      std::ranges::stable_sort(ranking, {}, [&](std::size_t i) { return errors[i] / layers[i].work(); });
    }
    const double share = std::max(1 - kAim * budget / error, static_cast<double>(round++) / kRoundsForOneRanking);
    const double wanted = share * ranked_error();
    for (double gained = 0; !ranking.empty() && (gained <= wanted || share >= 1); ranking.pop_back()) {
      const std::size_t worst = ranking.back();
      gained += errors[worst];
      plan[worst] = more_exact(plan[worst], layers[worst], opset);
    }
  }
  return plan;
}

}  // namespace lathe::core::quantize
