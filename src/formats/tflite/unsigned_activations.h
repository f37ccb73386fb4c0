#pragma once

#include "ir/model.h"

namespace lathe::core::tflite {

/// Stores the int8 activations within a lowered model as uint8, with zero points that are 128 higher. The numbers stay
/// the same, and ONNX Runtime on x86 fuses only this form into integer kernels. Inputs and outputs keep their types.
/// Weights do too, unless they are shared. Inferred types are stale afterwards.
void make_activations_unsigned(Model& model);

}  // namespace lathe::core::tflite
