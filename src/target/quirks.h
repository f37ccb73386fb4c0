#pragma once

// Standard graphs that ONNX Runtime fails on, and forms of the same meaning that it takes. Each `mend_` function takes
// a node of an inferred model, and returns whether it changed the graph.

#include "ir/graph.h"

namespace lathe::core::target {

/// Whether the runtime infers another size for the node's result than it computes. Before opset 22, ONNX's inference
/// counts a last window of `ceil_mode` that starts beyond the input. The runtime then fails wherever it goes by that
/// size: in a subgraph's result, or when it folds a Shape.
bool is_misjudged_pool(const Node& node);
/// Writes such a pool with explicit padding, where that means the same.
bool mend_misjudged_pool(Node& node);

/// The optimiser copies a DequantizeLinear behind a view that reads it. It then fails on its own copy if that is int8
/// from opset 21, and crashes if a subgraph reads it. With the view before the DequantizeLinear there is nothing to
/// copy.
bool mend_dequantized_view(Node& node);

/// The runtime refuses a whole model for shapes that do not fit in a branch or loop body, even one that never runs.
/// This hides the shapes of the node's inputs, so that it fails only if it runs, as in the original.
bool mend_unfit_node(Node& node);

/// The runtime infers a Reshape as if an entry that it does not know were -1, and refuses that beside a size of 0. This
/// hides all of such a target.
bool mend_empty_target(Node& node);

/// The optimiser crashes on a MatMul of unequal ranks that reads, through a Cast, a Transpose of the first axis behind
/// the batch. A Concat of one operand keeps the two apart.
bool mend_transposed_batch(Node& node);

/// In float16, the optimiser fuses a Gelu with Tanh though another node reads its `x * 0.5`. It is kept from that in
/// the same way.
bool mend_shared_half(Node& node);

/// Spells out an operator that the runtime has lost at a later opset.
bool mend_lost_kernel(Node& node);

}  // namespace lathe::core::target
