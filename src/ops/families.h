#pragma once

#include <span>

#include "ops/operator.h"

namespace lathe::core::ops {

/// The operator's row, from whichever family has it; null for `Op::Other`.
const Operator* find_operator(Op op);

/// Operators that compute numbers: element-wise, cast, reduction, matrix, neural network, quantisation, signal.
std::vector<std::span<const Operator>> numeric_families();

/// Operators that move or make data: shape, indexing, generator, sequence, control flow, text.
std::vector<std::span<const Operator>> structural_families();

}  // namespace lathe::core::ops
