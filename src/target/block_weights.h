#pragma once

#include "ir/graph.h"

namespace lathe::core::target {

/// ONNX Runtime fuses a MatMul with the DequantizeLinear of its weight only if nothing else reads the integers, and is
/// otherwise slower than float. Where they belong to an outer graph, it fails to load. So each product gets operands of
/// its own: moved to its graph, or through a Slice that the runtime folds. Returns whether the inferred graph changed.
bool mend_block_weight(Node& product);

/// ONNX Runtime first joins a MatMul and an Add into a Gemm, and then fuses the weight's DequantizeLinear only for some
/// addends. For any other the Add becomes a Sum, which it leaves alone. Returns whether the inferred graph changed.
bool mend_quantized_sum(Node& sum);

}  // namespace lathe::core::target
