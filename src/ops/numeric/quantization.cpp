// Quantisation. These have no kernels: runtimes find a model's quantised operators by the nodes around them, so even
// those on weights must stay.

#include <fmt/core.h>

#include "base/checked.h"
#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

/// One scale serves the tensor, or each index along the axis, or each block along it.
void require_scales(const Inference& in) {
  const Shape* x = in.shape(0);
  const Shape* scales = in.shape(1);
  if (x == nullptr || scales == nullptr || !never_equal(element_count(*scales), 1)) return;
  Shape blocks = *x;
  Dim& along = blocks[in.axis(in.get_int("axis"), x->size())];
  const std::int64_t block_size = in.get_int("block_size");
  if (block_size <= 0) return require_shape(in, 1, {along});
  along = ceil_div(along, block_size);
  require_shape(in, 1, blocks);
}

void infer_quantize(Inference& in) {
  require_scales(in);
  same_shape(in);
  in.set_element(0, element_attribute(in, "output_dtype", in.has(2) ? in.element(2) : ElementType::UInt8));
}

void infer_dequantize(Inference& in) {
  require_scales(in);
  same_shape(in);
  in.set_element(0, element_attribute(in, "output_dtype", in.opset < 19 ? ElementType::Float32 : in.element(1)));
}

void infer_dynamic_quantize(Inference& in) {
  same_shape(in);
  in.set_shape(1, Shape());
  in.set_shape(2, Shape());
}

void infer_dequantize_packed(Inference& in) {
  const Ints dims = in.node.get_ints("shape");
  if (!checked_count(dims)) in.reject(fmt::format("expected a shape, found {}", to_string(to_shape(dims))));
  in.set_type(0, Type::tensor(element_attribute(in, "output_dtype", ElementType::Float32), to_shape(dims)));
}

constexpr Operator kQuantizationOperators[] = {
    {Op::DequantizeLinear, infer_dequantize, nullptr, kQuantizes | kModerate | kNeedsDigits},
    {Op::DequantizePacked, infer_dequantize_packed, nullptr, kQuantizes | kModerate | kNeedsDigits},
    {Op::DynamicQuantizeLinear, infer_dynamic_quantize, nullptr, kModerate | steps_at({0})},
    {Op::QuantizeLinear, infer_quantize, nullptr, kQuantizes | steps_at({0, 1})},
};

}  // namespace

Family quantization_family() { return kQuantizationOperators; }

}  // namespace lathe::core::ops::numeric
