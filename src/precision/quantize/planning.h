#pragma once

// Which form each layer gets.

#include <functional>

#include "graphlathe/options.h"
#include "precision/quantize/quantizer.h"

namespace lathe::core::quantize {

/// The forms to start from, where a layer can take them.
struct Recipe {
  Form products;
  Form convolutions;
};

/// Of a named mode.
Recipe recipe_of(QuantizeMode mode);

/// The first opset that has the operators of a form.
int least_opset(Form form);

/// `Form::Float` for the layers that are kept. A layer that cannot take the recipe's form gets the next more exact one.
Plan plan_by(const Recipe& recipe, const Quantizer& quantizer, const KeptLayers& kept, int opset);

/// Runs of the model.
struct Trials {
  /// With all layers as planned. It sets a layer that cannot be rounded to `Form::Float`.
  std::function<double(Plan&)> error;
  /// For each layer, with only that one as planned.
  std::function<std::vector<double>(const Plan&)> layer_errors;
};

/// Gives more exact forms to the layers whose error is largest for their work, until the error is within the budget.
Plan fit_to_budget(Plan plan, const std::vector<Layer>& layers, int opset, double budget, const Trials& trials);

}  // namespace lathe::core::quantize
