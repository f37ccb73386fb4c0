#pragma once

// Which activations the static form rounds. The runtime computes on integers from a QuantizeLinear to the next
// DequantizeLinear, so what lies between two layers is rounded too, where it has an integer kernel.

#include <functional>
#include <unordered_map>
#include <vector>

#include "precision/quantize/calibration.h"
#include "precision/quantize/layers.h"

namespace lathe::core::quantize {

struct RoundedActivation {
  Value* value;
  Range range;
  /// The nodes that read it rounded. Empty for all, where an integer kernel gives it.
  std::vector<Node*> readers{};
};

/// A node's result, or that of the Relu or Clip that alone reads it. Rounding there makes that operator needless.
Value* clipped_result(const Node& node);

/// Those whose ranges `rounded_activations` may ask for, if all of `layers` had the static form.
Values calibrated_values(const Model& model, const std::vector<Layer>& layers);

using Ranges = std::unordered_map<const Value*, Range>;

/// For the layers' `nodes`, in topological order. `may_round` tells which other nodes may compute on integers.
std::vector<RoundedActivation> rounded_activations(const Model& model, const std::vector<Node*>& nodes,
                                                   const Ranges& ranges,
                                                   const std::function<bool(const Node&)>& may_round);

}  // namespace lathe::core::quantize
