#pragma once

// ONNX Runtime infers shapes as it loads a model, and trusts them. The more constants and sizes a result has, the more
// it infers, so it may now refuse or misjudge what it ran before. Each `mend_` function takes a node of an inferred
// model, and returns whether it changed the graph.

#include "ir/graph.h"

namespace lathe::core::target {

/// Whether the runtime infers another size for the node's result than it computes, and so fails wherever it goes by
/// that size. Before opset 22, it counts a pool's last window of `ceil_mode` that starts beyond the input. It pads a
/// dilated pool as if it were not dilated. And it rounds a size times a Resize's scale in two ways.
bool is_misjudged(const Node& node);
/// Writes such a pool with explicit padding where that means the same, and otherwise hides the input's sizes.
bool mend_misjudged(Node& node);

/// The runtime refuses a whole model for operands that do not fit in a branch or loop body, even one that never runs.
/// This hides their shapes and constants, so that the node fails only if it runs, as in the original.
bool mend_unfit_node(Node& node);

/// The runtime infers a Reshape as if an entry that it does not know were -1, and refuses that beside a size of 0. This
/// hides all of such a target.
bool mend_empty_target(Node& node);

}  // namespace lathe::core::target
