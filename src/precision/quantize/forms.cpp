#include "precision/quantize/forms.h"

#include <algorithm>
#include <cmath>

#include "ops/numeric/lanes.h"
#include "ops/ops.h"

namespace lathe::core::quantize {
namespace {

constexpr ElementType kFloat = ElementType::Float32;
constexpr auto kRowsInBlock = static_cast<std::int64_t>(kBlockSize);
constexpr double kLargestBias = 0x1p31 - 1;

bool is_depthwise(const Reader& reader, const Tensor& weight) {
  return reader.kind == Reader::Kind::Convolution && weight.dims()[1] == 1 && weight.dims()[0] > 1 &&
         ops::get_int(*reader.node, "group") == weight.dims()[0];
}

}  // namespace

Scheme scheme_of(const Layer& layer, Form form) {
  const auto sums_pairs = [&](const Reader& reader) { return !is_depthwise(reader, layer.weight->tensor); };
  const bool is_table = form == Form::Rows || layer.is_tied();
  return {
      .bits = form == Form::Blocks4 ? 4 : 8,
      .in_blocks = !is_table && (form == Form::Blocks8 || form == Form::Blocks4),
      .limits_pairs = (form == Form::Dynamic || form == Form::Static) && std::ranges::any_of(layer.readers, sums_pairs),
      .keeps_layout = is_table || layer.has(Reader::Kind::Convolution)};
}

StoredBias store_bias(const Value* bias, const RoundedWeight& weight, bool corrects, const Range* input) {
  const std::int64_t channels = weight.scales.dims().back();
  std::vector<double> values =
      bias != nullptr ? bias->tensor.to_reals() : std::vector<double>(static_cast<std::size_t>(channels));
  for (std::size_t i = 0; corrects && i < weight.shifts.size(); ++i) values[i] -= weight.shifts[i];
  if (input == nullptr) return {Tensor::from_reals(kFloat, {channels}, values)};
  std::vector<double> scales = weight.scales.to_reals();
  std::vector<double> integers;
  for (std::size_t i = 0; i < values.size(); ++i) {
    scales[i] = static_cast<float>(scales[i]) * input->scale;
    integers.push_back(scales[i] > 0 ? std::clamp(std::nearbyint(values[i] / scales[i]), -kLargestBias, kLargestBias)
                                     : 0);
    values[i] = integers[i] * scales[i];
  }
  return {Tensor::from_reals(kFloat, {channels}, values), Tensor::from_reals(ElementType::Int32, {channels}, integers),
          Tensor::from_reals(kFloat, {channels}, scales)};
}

void Forms::begin(Graph& graph, Node* before, std::string_view stem) {
  builder_.move_to(graph, before);
  stem_ = stem_of(stem);
}

std::string Forms::unique_name(std::string_view role) {
  const std::string name = stem_ + "/" + std::string(role);
  const int count = name_counts_[name]++;
  return count == 0 ? name : name + std::to_string(count);
}

Value* Forms::constant(const Tensor& tensor, std::string_view role) {
  return builder_.model().graph().add_initializer(unique_name(role), tensor);
}

Node* Forms::add_node(Op op, const Values& inputs, Attributes attributes, std::size_t output_count) {
  Node* node = builder_.node(op, inputs, std::move(attributes), output_count);
  for (Value* output : node->outputs()) output->set_name(unique_name(to_string(op)));
  return node;
}

Value* Forms::add(Op op, const Values& inputs, Attributes attributes) {
  return add_node(op, inputs, std::move(attributes))->output();
}

Value* Forms::cast(Value* x, ElementType type) {
  return x->element() == type ? x : add(Op::Cast, {x}, {{"to", static_cast<std::int64_t>(type)}});
}

Value* Forms::quantized(Value* x, const Range& range) {
  return add(Op::QuantizeLinear,
             {cast(x, kFloat), constant(Tensor::of<float>({}, {range.scale}), "step"),
              constant(Tensor::scalar(range.is_signed ? ElementType::Int8 : ElementType::UInt8, range.zero), "zero")});
}

Value* Forms::dequantized(Value* integers, ElementType type) {
  const Node& maker = *integers->producer();
  return cast(add(Op::DequantizeLinear, {integers, maker.input(1), maker.input(2)}), type);
}

Node* Forms::dynamic_quantization(Value* x) {
  Node*& node = dynamic_inputs_[{&builder_.graph(), x}];
  if (node == nullptr) node = add_node(Op::DynamicQuantizeLinear, {cast(x, kFloat)}, {}, 3);
  return node;
}

Value* Forms::dynamically_rounded(Value* x) {
  return cast(add(Op::DequantizeLinear, dynamic_quantization(x)->outputs()), x->element());
}

Forms::Constants& Forms::constants_of(const Layer& layer, const RoundedWeight& weight, bool as_rows) {
  Constants& made = constants_[layer.weight];
  if (made.stored != nullptr) return made;
  Ints column(weight.stored.rank(), 1);
  column[0] = weight.stored.dims()[0];
  made.stored = constant(weight.stored, "weight");
  made.scales = constant(as_rows ? weight.scales.reshaped(column) : weight.scales, "scales");
  if (weight.zeros) made.zeros = constant(weight.zeros, "zeros");
  return made;
}

/// A DequantizeLinear before the Gather would restore the whole table in each run.
Value* Forms::gather(const Node& node, const Constants& table) {
  Value* rows = cast(add(Op::Gather, {table.stored, node.input(1)}), kFloat);
  return add(Op::Mul, {rows, add(Op::Gather, {table.scales, node.input(1)})});
}

/// The runtime folds these as it loads the model, which it does not do with a DequantizeLinear.
Value* Forms::restored(Constants& rows, ElementType type) {
  if (rows.restored == nullptr || !rows.restored->graph().encloses(builder_.graph())) {
    rows.restored = add(Op::Mul, {cast(rows.stored, kFloat), rows.scales});
  }
  return cast(rows.restored, type);
}

Value* Forms::static_weight(Value* stored, Value* scales, std::int64_t axis) {
  const std::int64_t channels = (*stored->shape())[static_cast<std::size_t>(axis)].number().value_or(0);
  const Tensor zeros(stored->element(), {channels},
                     Buffer::zeros(ops::numeric::size_of(stored->element(), static_cast<std::size_t>(channels))));
  return add(Op::DequantizeLinear, {stored, scales, constant(zeros, "zeros")}, {{"axis", axis}});
}

Value* Forms::bias_input(const Node& node, const StoredBias* bias) {
  if (bias == nullptr) return node.input(2) != nullptr ? cast(node.input(2), kFloat) : nullptr;
  if (!bias->integers) return constant(bias->values, "bias");
  return add(Op::DequantizeLinear, {constant(bias->integers, "bias"), constant(bias->scales, "bias_scales")},
             {{"axis", std::int64_t{0}}});
}

Value* Forms::integer_product(Value* x, Value* stored, Value* scales) {
  const Node& input = *dynamic_quantization(x);
  Value* sums = cast(add(Op::MatMulInteger, {input.output(0), stored, input.output(2)}), kFloat);
  return add(Op::Mul, {sums, add(Op::Mul, {input.output(1), scales})});
}

/// A table is stored once, by rows. What turns it into a product's layout is folded as the model loads.
Forms::Constants Forms::operands_of(Form form, const Constants& weight, bool is_table) {
  Constants made = weight;
  if (is_table) {
    made.stored = add(Op::Transpose, {weight.stored}, {{"perm", Ints{1, 0}}});
    made.scales = add(Op::Reshape, {weight.scales, constant(Tensor::vector({-1}), "flat")});
  }
  if (is_table && form == Form::Blocks8) {
    const Ints& dims = weight.stored->tensor.dims();
    const Ints blocks = {(dims[1] + kRowsInBlock - 1) / kRowsInBlock, dims[0]};
    made.scales = add(Op::Expand, {made.scales, constant(Tensor::vector(blocks), "blocks")});
  }
  made.scales = cast(made.scales, kFloat);
  return made;
}

Value* Forms::product(Form form, const Constants& weight, bool is_table, Value* x) {
  Constants& own = operands_[{&builder_.graph(), weight.stored}];
  if (own.stored == nullptr) own = operands_of(form, weight, is_table);
  if (form == Form::Dynamic) return integer_product(x, own.stored, own.scales);
  const Attributes blocks = {{"axis", std::int64_t{0}}, {"block_size", kRowsInBlock}};
  Value* floats = form == Form::Static ? static_weight(own.stored, own.scales, 1)
                                       : add(Op::DequantizeLinear, {own.stored, own.scales, own.zeros}, blocks);
  return add(Op::MatMul, {cast(x, kFloat), floats});
}

/// What a Gemm does to its product.
Value* Forms::affine(const Node& node, Value* product, Value* bias) {
  const auto scaled = [&](Value* x, std::string_view name) {
    const float factor = node.get_float(name, 1);
    return factor == 1 ? x : add(Op::Mul, {x, constant(Tensor::of<float>({}, {factor}), name)});
  };
  product = scaled(product, "alpha");
  return bias != nullptr && node.get_float("beta", 1) != 0 ? add(Op::Add, {product, scaled(bias, "beta")}) : product;
}

Value* Forms::compute(const Reader& reader, const Layer& layer, Form form, const RoundedWeight& weight, Value* x,
                      const StoredBias* bias) {
  const Node& node = *reader.node;
  const ElementType type = node.output()->element();
  const bool is_table = form == Form::Rows || layer.is_tied();
  Constants& constants = constants_of(layer, weight, is_table);
  if (reader.kind == Reader::Kind::Table) return cast(gather(node, constants), type);
  if (form == Form::Rows) {
    Value* added = bias != nullptr ? cast(bias_input(node, bias), type) : node.input(2);
    return add(node.op(), {x, restored(constants, type), added}, node.attributes());
  }
  if (reader.kind == Reader::Kind::Convolution) {
    Value* kernel = static_weight(constants.stored, constants.scales, 0);
    return cast(add(Op::Conv, {cast(x, kFloat), kernel, bias_input(node, bias)}, node.attributes()), type);
  }
  Value* added = bias_input(node, bias);
  if (form == Form::Static && bias != nullptr && !is_table && node.get_int("transA", 0) == 0) {
    return cast(add(Op::Gemm, {cast(x, kFloat), static_weight(constants.stored, constants.scales, 1), added}), type);
  }
  if (node.get_int("transA", 0) != 0) x = add(Op::Transpose, {x}, {{"perm", Ints{1, 0}}});
  const bool sums_along_rows = is_table && !reader.by_channel;  // Their scales differ, so integers cannot be summed.
  Value* result = sums_along_rows ? add(Op::MatMul, {cast(x, kFloat), restored(constants, kFloat)})
                                  : product(form, constants, is_table, x);
  return cast(affine(node, result, added), type);
}

}  // namespace lathe::core::quantize
