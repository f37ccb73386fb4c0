#pragma once

// Standard graphs that ONNX Runtime fails on, and forms of the same meaning that it takes. Each `mend_` function takes
// a node of an inferred model, and returns whether it changed the graph.

#include "ir/graph.h"

namespace lathe::core::target {

/// The optimiser copies a DequantizeLinear behind a view that reads it. It then fails on its own copy if that is int8
/// from opset 21, and crashes if a subgraph reads it. With the view before the DequantizeLinear there is nothing to
/// copy.
bool mend_dequantized_view(Node& node);

/// The optimiser crashes on a MatMul of unequal ranks that reads, through a Cast, a Transpose of the first axis behind
/// the batch. It sees through scalar factors. A Concat of one operand keeps the two apart.
bool mend_transposed_batch(Node& node);

/// In float16, the optimiser fuses a Gelu with Tanh though another node reads its `x * 0.5`. It is kept from that in
/// the same way.
bool mend_shared_half(Node& node);

/// The optimiser also copies a QuantizeLinear before a view, and fails on that where the scale has another type than
/// the data.
bool mend_quantized_view(Node& node);

/// The optimiser fuses a residual Add with the normalisation behind it, into a kernel that is slower than the two. That
/// costs a fifth of the time where the products are in integers. It leaves a Sum alone.
bool mend_slow_residual(Node& node);

/// Spells out an operator that the runtime has lost at a later opset.
bool mend_lost_kernel(Node& node);

}  // namespace lathe::core::target
