#pragma once

// Which forms a target runs.

#include "precision/quantize/calibration.h"
#include "precision/quantize/layers.h"
#include "target/target.h"

namespace lathe::core::quantize {

bool takes(const target::Target& target, Form form);

/// Makes the grids of the activations signed and symmetric, for a target that takes no other.
void fit_ranges(Calibration& calibration, const target::Target& target);

}  // namespace lathe::core::quantize
