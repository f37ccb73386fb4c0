#include "target/fusion_barriers.h"

#include <algorithm>

#include "ir/dead_code.h"
#include "ops/builder.h"
#include "ops/ops.h"

namespace lathe::core::target {
namespace {

constexpr int kMostFoldedSteps = 6;

/// Whether the runtime makes a constant of it as it loads the model.
bool is_folded(const Value& value, int steps = kMostFoldedSteps) {
  const Node* node = value.producer();
  if (node == nullptr) return value.constant() != nullptr;
  const auto is_known = [&](const Value* input) { return input == nullptr || is_folded(*input, steps - 1); };
  return steps > 0 && !node->is(Op::DequantizeLinear) && !node->has_subgraphs() &&
         std::ranges::all_of(node->inputs(), is_known);
}

bool is_clip(const Node& node) { return node.is(Op::Relu) || node.is(Op::Clip); }
bool is_quantization(const Use& use) { return use.node->is(Op::QuantizeLinear) && use.port == 0; }
bool is_only_quantized(const Value& value) { return std::ranges::all_of(value.uses(), is_quantization); }

/// The Add that the runtime joins with a MatMul.
Node* joined_sum(const Node& layer) {
  Node* sum = layer.output()->sole_user();
  const Shape* rows = layer.input(0)->shape();
  if (!layer.is(Op::MatMul) || sum == nullptr || !sum->is(Op::Add) || rows == nullptr) return nullptr;
  const auto is_fixed = [](const Dim& dim) { return dim.number().has_value(); };
  return rows->size() == 2 || std::ranges::all_of(*rows, is_fixed) ? sum : nullptr;
}

bool fuses_as_gemm(const Node& product, const Node& sum, bool is_static) {
  const Value& addend = *sum.input(sum.input(0) == product.output() ? 1 : 0);
  if (is_static) {
    const Node* bias = addend.producer(Op::DequantizeLinear);
    return bias != nullptr && bias->input(0)->element() == ElementType::Int32;
  }
  return product.input(0)->rank() != 2U ||
         (addend.rank() == 1U && product.input(0)->producer(Op::Transpose) == nullptr);
}

void respell_as_sum(Node& addition) {
  Node* sum = ops::Builder(addition.graph(), &addition).node(Op::Sum, addition.inputs());
  sum->set_name(addition.name());
  sum->output()->set_name(addition.output()->name());
  addition.output()->replace_uses_with(sum->output());
  erase_dead_from(&addition);
}

void read_through_sum(Node& reader) {
  ops::Builder builder(reader.graph(), &reader);
  builder.name_after(reader.input(0)->name());
  reader.set_input(0, builder.node(Op::Sum, {reader.input(0)})->output());
}

bool keep_fused(Node& product, const Node& weight) {
  const bool is_static = ops::get_int(weight, "block_size") == 0;
  if (is_static && product.input(0)->producer(Op::DequantizeLinear) == nullptr) return false;
  Node* sum = joined_sum(product);
  if (sum != nullptr && !fuses_as_gemm(product, *sum, is_static)) {
    respell_as_sum(*sum);
    return true;
  }
  const Value& result = *(sum != nullptr ? sum : &product)->output();
  const Node* next = result.sole_user();
  const bool clips = next != nullptr && is_clip(*next) && next->input(0) == &result;
  if (is_static && is_only_quantized(clips ? *next->output() : result)) return false;
  std::vector<Node*> readers;
  for (const Use& use : result.uses()) {
    if (clips || is_quantization(use)) readers.push_back(use.node);
  }
  for (Node* reader : readers) read_through_sum(*reader);
  return !readers.empty();
}

bool keep_in_float(Node& layer) {
  if (layer.input(0)->producer(Op::DequantizeLinear) == nullptr || !is_folded(*layer.input(1))) return false;
  const Node* sum = joined_sum(layer);
  if (layer.is(Op::MatMul) && sum == nullptr) return false;
  const Value* result = (sum != nullptr ? sum : &layer)->output();
  if (const Node* next = result->sole_user(); next != nullptr && is_clip(*next)) result = next->output();
  if (std::ranges::none_of(result->uses(), is_quantization)) return false;
  read_through_sum(layer);
  return true;
}

}  // namespace

bool add_fusion_barrier(Node& layer) {
  const bool is_product = layer.is(Op::MatMul) || layer.is(Op::Gemm);
  if (!is_product && !layer.is(Op::Conv) && !layer.is(Op::ConvTranspose)) return false;
  if (layer.input(0) == nullptr || layer.input(1) == nullptr || layer.output() == nullptr) return false;
  const Node* weight = layer.input(1)->producer(Op::DequantizeLinear);
  if (weight == nullptr) return keep_in_float(layer);
  return is_product && is_folded(*weight->input(0)) && keep_fused(layer, *weight);
}

}  // namespace lathe::core::target
