// ONNX Runtime's CPU provider: its kernels, and what they refuse beyond their types.

#include "ops/registry.h"
#include "target/target.h"

namespace lathe::core::target {
namespace {

#include "target/onnxruntime_kernels.inc"

bool combines_narrow_floats(const Node& node, const ops::TypeBindings& types) {
  return ops::get_string(node, "reduction") != "none" && is_float(types[0]) && bit_width(types[0]) == 16;
}

constexpr Restriction kCpuRestrictions[] = {
    {Op::ScatterElements, combines_narrow_floats, "with a reduction"},
    {Op::ScatterND, combines_narrow_floats, "with a reduction"},
};

constexpr EmptyLimit kCpuEmptyLimits[] = {
    {Op::Attention, "batch or sequence"},
    {Op::GRU, "batch or sequence"},
    {Op::LSTM, "batch"},
};

}  // namespace

const Target& default_target() {
  static const Target cpu("ONNX Runtime", kNewestRuntimeOpset, kCpuKernels, kCpuRestrictions, kCpuEmptyLimits);
  return cpu;
}

}  // namespace lathe::core::target
