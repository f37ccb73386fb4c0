// ONNX Runtime's CPU provider: its kernels, and what they refuse beyond their types.

#include <algorithm>

#include "ops/registry.h"
#include "target/target.h"

namespace lathe::core::target {
namespace {

#include "target/onnxruntime_kernels.inc"

bool combines_narrow_floats(const Node& node, int, const ops::TypeBindings& types) {
  return ops::get_string(node, "reduction") != "none" && is_float(types[0]) && bit_width(types[0]) == 16;
}

/// The kernel would take them, but the optimiser fails on them where a MatMul comes before.
bool mixes_floats(const Node& node, int, const ops::TypeBindings& types) {
  const auto differs = [&](ElementType type) { return type != ElementType::Undefined && type != types[0]; };
  if (types[0] == ElementType::Undefined || std::none_of(types.begin(), types.end(), differs)) return false;
  const auto source = [](const Node* reader) {
    return reader->input(0) != nullptr ? reader->input(0)->producer() : nullptr;
  };
  const Node* before = source(&node);
  while (before != nullptr && ops::has_trait(*before, ops::kMoves)) before = source(before);
  return before != nullptr && before->is(Op::MatMul);
}

/// At this one opset it computes Log(1+Exp(x)) in float16.
bool is_spelt_out(const Node&, int opset, const ops::TypeBindings& types) {
  return opset == 18 && types[0] == ElementType::Float16;
}

/// Its kernels give the lowest float for a masked score. From opset 25 it has none, and the formula gives minus
/// infinity.
bool gives_masked_scores(const Node& node, int opset, const ops::TypeBindings&) {
  const bool has_bool_mask = node.input(3) != nullptr && node.input(3)->element() == ElementType::Bool;
  return opset >= 25 && node.output(3) != nullptr && ops::get_int(node, "qk_matmul_output_mode") != 0 &&
         (has_bool_mask || ops::get_int(node, "is_causal") != 0);
}

constexpr Restriction kCpuRestrictions[] = {
    {Op::Attention, gives_masked_scores, "with the same masked scores"},
    {Op::BatchNormalization, mixes_floats, "after a MatMul"},
    {Op::ScatterElements, combines_narrow_floats, "with a reduction"},
    {Op::ScatterND, combines_narrow_floats, "with a reduction"},
    {Op::Softplus, is_spelt_out, "without overflowing"},
};

constexpr EmptyLimit kCpuEmptyLimits[] = {
    {Op::Attention, "batch or sequence"},
    {Op::Einsum, "batch or sequence"},
    {Op::GRU, "batch or sequence"},
    {Op::LSTM, "batch or sequence"},
    {Op::RNN, "sequence"},
};

}  // namespace

const Target& default_target() {
  static const Target cpu("ONNX Runtime", kNewestRuntimeOpset, kCpuKernels, kCpuRestrictions, kCpuEmptyLimits);
  return cpu;
}

}  // namespace lathe::core::target
