#pragma once

#include "ir/graph.h"

namespace lathe::core::target {

/// Spells out RandomUniform, RandomNormal, their `Like` forms and Bernoulli, which ONNX Runtime has lost from opset 22.
/// The numbers have the same distribution. Returns whether it changed the inferred graph.
bool mend_lost_generator(Node& node);

}  // namespace lathe::core::target
