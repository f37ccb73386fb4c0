#pragma once

// ONNX Runtime chooses a layer's kernel by the nodes around it. It has no pattern with a Sum in it, so a Sum keeps it
// from a wrong choice.

#include "ir/graph.h"

namespace lathe::core::target {

/// Mends three such choices, and returns whether the inferred graph changed:
///
/// - It joins a MatMul and an Add into a Gemm, and fuses the DequantizeLinear of a Gemm's weight only for some addends.
/// - It does not fuse that DequantizeLinear where a Relu, a Clip or a QuantizeLinear follows that is no part of the
///   pattern. Unfused, the layer runs slower than float.
/// - It quantises a float layer between a DequantizeLinear and a QuantizeLinear by itself, with one scale for all
///   channels, and with weights that saturate on processors without VNNI.
bool add_fusion_barrier(Node& layer);

}  // namespace lathe::core::target
