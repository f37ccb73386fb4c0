// The operators of `com.microsoft` that ONNX Runtime's optimiser and quantisers write. They have no generated
// signatures, so each function sets the element types too, and may meet a node with any inputs.

#include "ops/numeric/numeric.h"

namespace lathe::core::ops {
namespace {

using enum ElementType;

void like_input(Inference& in) { in.set_type(0, Type::tensor(in.element(0), in.type(0).shape)); }

void require_given(const Inference& in, std::initializer_list<std::size_t> ports) {
  for (const std::size_t port : ports) {
    if (in.shape(port) == nullptr || in.shape(port)->empty()) in.reject("the rank of an operand is not known");
  }
}

void infer_normalization(Inference& in) {
  like_input(in);
  in.set_type(3, in.outputs.empty() ? Type() : in.outputs[0].type);  // The sum, of the kinds that add a skip.
}

void infer_embedding(Inference& in, ElementType element) {
  const Shape ids = shape_of_rank(in, 0, 2);
  const Type result = Type::tensor(element, Shape{ids[0], ids[1], shape_of_rank(in, 2, 2)[1]});
  in.set_type(0, result);
  in.set_element(1, Int32);
  in.set_type(2, result);
}

// Products.

/// With `transBatch`, the first axis is a matrix axis, and moves behind the batch.
Shape matrix_operand(const Inference& in, std::size_t port, std::string_view side) {
  Shape shape = *in.shape(port);
  if (shape.size() < 2) return shape;
  if (in.get_int("transBatch" + std::string(side)) != 0) std::rotate(shape.begin(), shape.begin() + 1, shape.end() - 1);
  if (in.get_int("trans" + std::string(side)) != 0) std::swap(shape[shape.size() - 2], shape.back());
  return shape;
}

void infer_product(Inference& in, ElementType element, std::size_t second = 1) {
  require_given(in, {0, second});
  in.set_type(0, Type::tensor(element,
                              numeric::product_shape(in, matrix_operand(in, 0, "A"), matrix_operand(in, second, "B"))));
}

void infer_fused_product(Inference& in) { infer_product(in, in.element(0)); }

/// The weights are packed, and the attribute N has their number of columns.
void infer_packed_product(Inference& in) {
  require_given(in, {0});
  Shape shape = *in.shape(0);
  shape.back() = positive_attribute(in, "N");
  in.set_type(0, Type::tensor(in.element(0), std::move(shape)));
}

void infer_bnb4_product(Inference& in) {
  if (in.node.get_int("transB", 1) == 0) in.reject("the weights are not transposed");
  infer_packed_product(in);
}

void infer_block_gather(Inference& in) {
  require_given(in, {0});
  Shape data = *in.shape(0);
  // In uint8, narrower numbers are packed along the last axis.
  if (in.element(0) == UInt8) data.back() = data.back() * floor_div(8, in.node.get_int("bits", 4));
  const auto axis = data.begin() + static_cast<std::ptrdiff_t>(in.axis(in.get_int("gather_axis"), data.size()));
  in.set_element(0, in.element(2));
  if (in.shape(1) == nullptr) return;
  data.insert(data.erase(axis), in.shape(1)->begin(), in.shape(1)->end());
  in.set_shape(0, std::move(data));
}

// Attention. The length of a cache that comes out depends on whether the caller shares its buffer, so it stays open.

/// The three projections are one matrix, of equal parts unless an attribute gives their widths.
void infer_projected_attention(Inference& in, ElementType element) {
  const Shape x = shape_of_rank(in, 0, 3);
  const Ints widths = in.node.get_ints("qkv_hidden_sizes");
  const Dim width = widths.size() == 3 ? widths[2] : floor_div(shape_of_rank(in, 1, 2)[1], 3);
  const std::int64_t heads = positive_attribute(in, "num_heads");
  in.set_type(0, Type::tensor(element, Shape{x[0], x[1], width}));
  in.set_type(1, Type::tensor(element, Shape{2, x[0], heads, Dim(), floor_div(width, heads)}));
}

void infer_multi_head_attention(Inference& in) {
  require_given(in, {0, 2});
  const Shape query = shape_of_rank(in, 0, 3);
  const Shape& value = *in.shape(2);
  const Dim width = value.size() == 4 ? value[1] * value[3] : shape_of_rank(in, 2, 3)[2];
  in.set_type(0, Type::tensor(in.element(0), Shape{query[0], query[1], width}));
  for (const std::size_t port : {1, 2}) {
    in.set_type(port, Type::tensor(in.element(0), Shape{query[0], positive_attribute(in, "num_heads"), Dim(), Dim()}));
  }
}

void infer_grouped_attention(Inference& in) {
  const Shape query = shape_of_rank(in, 0, 3);
  const std::int64_t heads = positive_attribute(in, "num_heads");
  const std::int64_t shared_heads = positive_attribute(in, "kv_num_heads");
  // Without keys, the first input holds the queries, the keys and the values.
  const Dim width = in.has(2) ? floor_div(shape_of_rank(in, 2, 3)[2], shared_heads) * heads
                              : floor_div(query[2], Dim(shared_heads) * 2 + heads) * heads;
  in.set_type(0, Type::tensor(in.element(0), Shape{query[0], query[1], width}));
  for (const std::size_t port : {1, 2}) {
    const ElementType element = in.element(in.has(port + 2) ? port + 2 : 0);
    in.set_type(port, Type::tensor(element, Shape{query[0], shared_heads, Dim(), Dim()}));
  }
}

// Quantised operators. Each operand comes with its scale and its zero point.

void infer_quantize(Inference& in) {
  in.set_type(0, Type::tensor(in.has(2) ? in.element(2) : UInt8, in.type(0).shape));
}
void infer_dequantize(Inference& in) { in.set_type(0, Type::tensor(in.element(1), in.type(0).shape)); }

void infer_broadcast(Inference& in, std::initializer_list<std::size_t> ports, ElementType element) {
  in.set_element(0, element);
  Shape shape;
  for (const std::size_t port : ports) {
    if (in.shape(port) == nullptr) return;
    shape = broadcast_or_reject(in, shape, *in.shape(port));
  }
  in.set_shape(0, std::move(shape));
}

void infer_quantized_binary(Inference& in) { infer_broadcast(in, {0, 3}, in.element(0)); }

void infer_quantized_concat(Inference& in) {
  require_given(in, {2});
  Shape shape = *in.shape(2);
  const std::size_t axis = in.axis(in.get_int("axis"), shape.size());
  for (std::size_t port = 5; port < in.node.inputs().size(); port += 3) {
    shape[axis] = shape[axis] + shape_of_rank(in, port, shape.size())[axis];
  }
  in.set_type(0, Type::tensor(in.element(2), std::move(shape)));
}

void infer_quantized_pool(Inference& in, bool is_global) {
  require_given(in, {0});
  const std::size_t spatial = is_global ? in.shape(0)->size() : in.node.get_ints("kernel_shape").size() + 2;
  if (spatial < 3) in.reject("it has no spatial axis");
  Shape shape = shape_of_rank(in, 0, spatial);
  const bool channels_last = in.get_int("channels_last") != 0;
  if (channels_last) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  if (is_global) {
    std::fill(shape.begin() + 2, shape.end(), 1);
  } else {
    shape = numeric::pooled_shape(in, std::move(shape));
  }
  if (channels_last) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  in.set_type(0, Type::tensor(in.element(0), std::move(shape)));
}

void infer_quantized_lstm(Inference& in) {
  const Shape x = shape_of_rank(in, 0, 3);
  const Dim directions = in.get_string("direction") == "bidirectional" ? 2 : 1;
  const Dim hidden = positive_attribute(in, "hidden_size");
  in.set_type(0, Type::tensor(Float32, Shape{x[0], directions, x[1], hidden}));
  for (const std::size_t port : {1, 2}) in.set_type(port, Type::tensor(Float32, Shape{directions, x[1], hidden}));
}

void infer_fused_conv(Inference& in) {
  in.set_element(0, in.element(0));
  numeric::infer_convolution(in, 1, 2);
}

constexpr OperatorName microsoft(std::string_view type, Op like = Op::Other) { return {"com.microsoft", type, like}; }

constexpr Traits kNormalization = kNormalizes | kLayer;

constexpr Operator kMicrosoftOperators[] = {
    {microsoft("BiasGelu"), like_input, nullptr, kModerate},
    {microsoft("FastGelu"), like_input, nullptr, kModerate},
    {microsoft("Gelu"), like_input, nullptr, kModerate},
    {microsoft("QuickGelu"), like_input, nullptr, kModerate},
    {microsoft("RotaryEmbedding"), like_input, nullptr, kModerate},
    {microsoft("MoE"), like_input, nullptr, kLayer},
    {microsoft("QMoE"), like_input, nullptr, kLayer},

    // ONNX Runtime keeps this one in the default domain.
    {{"", "SimplifiedLayerNormalization"}, like_input, nullptr, kNormalization | bounded_by({1})},
    {microsoft("SkipLayerNormalization"), infer_normalization, nullptr, kNormalization},
    {microsoft("SkipSimplifiedLayerNormalization"), infer_normalization, nullptr, kNormalization},
    {microsoft("EmbedLayerNormalization"), [](Inference& in) { infer_embedding(in, in.element(2)); }, nullptr,
     kNormalization},
    {microsoft("QEmbedLayerNormalization"), [](Inference& in) { infer_embedding(in, Float32); }, nullptr,
     kNormalization},

    {microsoft("FusedConv", Op::Conv), infer_fused_conv, nullptr, kLayer},
    {microsoft("FusedGemm"), infer_fused_product, nullptr, kLayer},
    {microsoft("FusedMatMul"), infer_fused_product, nullptr, kLayer},
    {microsoft("TransposeMatMul"), infer_fused_product, nullptr, kLayer},
    {microsoft("DynamicQuantizeMatMul"), infer_fused_product, nullptr, kLayer | steps_at({0})},
    {microsoft("MatMulIntegerToFloat"), [](Inference& in) { infer_product(in, in.element(2)); }, nullptr, kLayer},
    {microsoft("QGemm"), [](Inference& in) { infer_product(in, in.has(8) ? in.element(8) : Float32, 3); }, nullptr,
     kLayer},
    {microsoft("MatMulNBits"), infer_packed_product, nullptr, kLayer},
    {microsoft("MatMulBnb4"), infer_bnb4_product, nullptr, kLayer},
    {microsoft("GatherBlockQuantized"), infer_block_gather, nullptr, kModerate},

    {microsoft("Attention"), [](Inference& in) { infer_projected_attention(in, in.element(0)); }, nullptr, kLayer},
    {microsoft("QAttention"), [](Inference& in) { infer_projected_attention(in, in.element(2)); }, nullptr, kLayer},
    {microsoft("MultiHeadAttention"), infer_multi_head_attention, nullptr, kLayer},
    {microsoft("GroupQueryAttention"), infer_grouped_attention, nullptr, kLayer},

    {microsoft("QuantizeLinear"), infer_quantize, nullptr, kQuantizes | steps_at({0, 1})},
    {microsoft("DequantizeLinear"), infer_dequantize, nullptr, kQuantizes | kModerate},
    {microsoft("QLinearAdd"), infer_quantized_binary},
    {microsoft("QLinearMul"), infer_quantized_binary},
    {microsoft("QLinearWhere"),
     [](Inference& in) {
       infer_broadcast(in, {0, 1, 4}, in.element(1));
     }},
    {microsoft("QLinearLeakyRelu"), like_input},
    {microsoft("QLinearSigmoid"), like_input},
    {microsoft("QLinearSoftmax"), like_input},
    {microsoft("QLinearConcat"), infer_quantized_concat},
    {microsoft("QLinearAveragePool"), [](Inference& in) { infer_quantized_pool(in, /*is_global=*/false); }},
    {microsoft("QLinearGlobalAveragePool"), [](Inference& in) { infer_quantized_pool(in, /*is_global=*/true); }},
    {microsoft("DynamicQuantizeLSTM"), infer_quantized_lstm, nullptr, kLayer},
};

}  // namespace

Family microsoft_family() { return kMicrosoftOperators; }

}  // namespace lathe::core::ops
