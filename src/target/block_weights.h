#pragma once

#include "ir/graph.h"

namespace lathe::core::target {

/// ONNX Runtime fuses a MatMul with the DequantizeLinear of its weight only if nothing else reads the integers, and is
/// otherwise slower than float. Where they belong to an outer graph, it fails to load. So each product gets operands of
/// its own: moved to its graph, or through a Slice that the runtime folds. Returns whether the inferred graph changed.
bool mend_block_weight(Node& product);

}  // namespace lathe::core::target
