#include "precision/quantize/targets.h"

#include <algorithm>

#include "target/usage.h"

namespace lathe::core::quantize {
namespace {

bool has_use(const target::Target& target, Op op, ElementType type, std::vector<std::string> usage = {}) {
  usage.push_back(target::on_type(type));
  usage.push_back(target::with_type(type));
  return target.gap(to_string(op), usage).empty();
}

}  // namespace

bool takes(const target::Target& target, Form form) {
  using enum ElementType;
  // Tables go by rows in every mode that stores weights in blocks.
  const bool has_rows = has_use(target, Op::Cast, Int8) && has_use(target, Op::Gather, Int8);
  switch (form) {
    case Form::Rows: return has_rows;
    case Form::Blocks8: return has_rows && has_use(target, Op::DequantizeLinear, Int8, {"with block_size"});
    case Form::Blocks4: return has_rows && has_use(target, Op::DequantizeLinear, Int4, {"with block_size"});
    case Form::Dynamic:
      return has_use(target, Op::DynamicQuantizeLinear, Float32) && has_use(target, Op::MatMulInteger, UInt8);
    case Form::Static:
      return has_use(target, Op::QuantizeLinear, Float32) && has_use(target, Op::DequantizeLinear, Int8);
    default: return true;
  }
}

void fit_ranges(Calibration& calibration, const target::Target& target) {
  if (has_use(target, Op::DequantizeLinear, ElementType::UInt8, {std::string(target::kWithZeroPoint)})) return;
  for (auto& [value, range] : calibration.ranges) {
    const auto steps = static_cast<float>(std::max(int{range.zero}, 255 - range.zero));
    range = {.scale = range.scale * steps / 127, .is_signed = true};
  }
}

}  // namespace lathe::core::quantize
