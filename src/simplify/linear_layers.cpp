// What folds into Conv, ConvTranspose, Gemm and MatMul.

#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "simplify/channel_scaling.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

/// A node with constant weights whose result has channels, and the Add that gives a MatMul its bias, if any.
struct Layer {
  Node* node = nullptr;
  Node* bias_add = nullptr;
  Value* weights = nullptr;
  Value* bias = nullptr;
  std::size_t rank = 0;  // Of the result.
  std::size_t axis = 1;
  std::int64_t channels = 0;
};

/// `alpha` or `beta`, which are as 1 in the other layers.
float gemm_factor(const Node& layer, std::string_view name) {
  return layer.is(Op::Gemm) ? ops::get_float(layer, name) : 1;
}

bool is_convolution(const Node& node) { return node.is(Op::Conv) || node.is(Op::ConvTranspose); }

std::optional<Layer> as_layer(Node* node) {
  if (node == nullptr || !(is_convolution(*node) || node->is(Op::Gemm) || node->is(Op::MatMul))) return std::nullopt;
  const Tensor* weights = node->input(1) != nullptr ? node->input(1)->constant() : nullptr;
  if (weights == nullptr || !is_float(weights->type()) || weights->count() == 0 || node->input(0) == nullptr)
    return std::nullopt;
  const Ints& dims = weights->dims();
  Layer layer{node, nullptr, node->input(1), node->input(2), dims.size()};
  if (is_convolution(*node)) {
    const std::int64_t groups = ops::get_int(*node, "group");
    if (dims.size() < 3 || groups < 1 || dims[0] % groups != 0) return std::nullopt;
    layer.channels = node->is(Op::Conv) ? dims[0] : dims[1] * groups;
    return layer;
  }
  if (dims.size() != 2) return std::nullopt;
  layer.channels = dims[ops::get_int(*node, "transB") != 0 ? 0 : 1];
  if (node->is(Op::MatMul) || node->input(0)->rank() != 2) {
    layer.rank = node->input(0)->rank().value_or(node->is(Op::Gemm) && node->model().opset() < 29 ? 2 : 1);
    if (layer.rank == 0) return std::nullopt;
    layer.axis = layer.rank - 1;
  }
  return layer;
}

/// The layer that gives `value` to one user alone.
std::optional<Layer> layer_behind(const Value* value, const Node& user, const Rewriter& rewriter) {
  Node* producer = value != nullptr && value->uses().size() == 1 ? value->producer() : nullptr;
  if (producer == nullptr || &producer->graph() != &user.graph() || rewriter.is_kept(*producer)) return std::nullopt;
  if (!producer->is(Op::Add) || producer->inputs().size() != 2) return as_layer(producer);
  for (const std::size_t port : {0U, 1U}) {
    const Value* product = producer->input(port);
    auto layer =
        product != nullptr && product->uses().size() == 1 ? as_layer(product->producer(Op::MatMul)) : std::nullopt;
    if (!layer || &layer->node->graph() != &user.graph()) continue;
    layer->bias_add = producer;
    layer->bias = producer->input(1 - port);
    return layer;
  }
  return std::nullopt;
}

/// A number for each channel; nothing for a bias that is no constant, or varies along another axis.
std::optional<std::vector<double>> bias_of(const Layer& layer) {
  std::vector<double> values{0.0};
  if (layer.bias != nullptr) {
    const Tensor* bias = layer.bias->constant();
    if (bias == nullptr || bias->rank() > layer.rank || !bias->is_real()) return std::nullopt;
    if (bias->count() != 1 && (bias->count() != layer.channels || bias->dims().back() != layer.channels))
      return std::nullopt;
    values = bias->to_reals();
  }
  values.resize(static_cast<std::size_t>(layer.channels), values.front());
  for (double& value : values) value *= gemm_factor(*layer.node, "beta");
  return values;
}

std::int64_t trailing_count(const Ints& dims, std::size_t from) {
  return *element_count(Shape(dims.begin() + static_cast<std::ptrdiff_t>(from), dims.end())).number();
}

/// Both kinds of convolution keep the channels of one side on axis 0, and those of the other on axis 1, by group.
Tensor scaled_within_groups(const Tensor& weights, std::int64_t groups, const std::vector<double>& scale) {
  const Ints& dims = weights.dims();
  std::vector<double> factors;
  for (std::int64_t row = 0; row < dims[0]; ++row) {
    const auto first = scale.begin() + row / (dims[0] / groups) * dims[1];
    factors.insert(factors.end(), first, first + dims[1]);
    if (groups == 1) break;
  }
  return scaled(weights, trailing_count(dims, 2), factors);
}

Tensor with_outputs_scaled(const Layer& layer, const std::vector<double>& scale) {
  const Tensor& weights = *layer.weights->constant();
  const Node& node = *layer.node;
  if (node.is(Op::ConvTranspose)) return scaled_within_groups(weights, ops::get_int(node, "group"), scale);
  const bool by_row = node.is(Op::Conv) || ops::get_int(node, "transB") != 0;
  return scaled(weights, by_row ? trailing_count(weights.dims(), 1) : 1, scale);
}

/// Weights that others use too are not copied for the sake of a node, unless they are tiny.
bool may_rewrite(const Value& weights) { return weights.uses().size() == 1 || weights.tensor.byte_size() <= 1024; }

Value* renamed(Rewriter& rewriter, Tensor tensor, const Value* old) {
  Value* value = rewriter.constant(std::move(tensor));
  if (value->name().empty() && old != nullptr) value->set_name(old->name());
  return value;
}

Value* rebuilt(Rewriter& rewriter, const Layer& layer, Value* input, Value* weights, Value* bias) {
  const Node& old = *layer.node;
  Attributes attributes = old.attributes();
  if (bias != layer.bias)
    std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "beta"; });
  const bool separate = old.is(Op::MatMul);
  Node* made = rewriter.node(old.op(), {input, weights, separate ? nullptr : bias}, std::move(attributes));
  made->set_name(old.name());
  return separate && bias != nullptr ? rewriter.op(Op::Add, {made->output(), bias}) : made->output();
}

/// A shift beyond ordinary sizes masks or rounds. In a bias it would drown the other, or cancel against the next.
bool joins_ordinary_shifts(const std::vector<double>& bias, const ChannelLine& line) {
  constexpr double kLargestShift = 1e4;
  for (std::size_t c = 0; c < bias.size(); ++c) {
    if (line.shift[c] != 0 && bias[c] != 0 &&
        std::max(std::fabs(bias[c] * line.scale[c]), std::fabs(line.shift[c])) > kLargestShift)
      return false;
  }
  return true;
}

/// (W x + b) * s + t = (W * s) x + (b * s + t)
bool fold_after(Node& node, Rewriter& rewriter) {
  for (std::size_t port = 0; port < std::min<std::size_t>(node.inputs().size(), 2); ++port) {
    const auto layer = layer_behind(node.input(port), node, rewriter);
    if (!layer || (node.is(Op::BatchNormalization) && !node.input(0)->rank() && layer->node->is(Op::MatMul))) continue;
    const auto line = as_channel_line(node, port, layer->rank, layer->axis, layer->channels);
    auto bias = line ? bias_of(*layer) : std::nullopt;
    if (!bias) continue;
    // A bare MatMul has nowhere to put a shift but in another Add.
    if (layer->node->is(Op::MatMul) && layer->bias == nullptr && line->shifts() && !node.is(Op::BatchNormalization))
      continue;
    if (!joins_ordinary_shifts(*bias, *line)) continue;
    Value* weights = layer->weights;
    if (line->scales()) {
      Tensor tensor = may_rewrite(*weights) ? with_outputs_scaled(*layer, line->scale) : Tensor();
      if (!tensor) continue;
      weights = renamed(rewriter, std::move(tensor), weights);
    }
    for (std::size_t c = 0; c < bias->size(); ++c) (*bias)[c] = (*bias)[c] * line->scale[c] + line->shift[c];
    Tensor shifted = finite_vector(weights->element(), *bias);
    if (!shifted) continue;
    Value* new_bias =
        layer->bias != nullptr || line->shifts() ? renamed(rewriter, std::move(shifted), layer->bias) : nullptr;
    if (new_bias == layer->bias && gemm_factor(*layer->node, "beta") != 1 && new_bias != nullptr) continue;
    return rewriter.replace(node, rebuilt(rewriter, *layer, layer->node->input(0), weights, new_bias));
  }
  return false;
}

/// W (x * s) = (W * s) x. Padding with zeros commutes with a scale, but not with a shift.
bool fold_before(Node& conv, Rewriter& rewriter) {
  const auto layer = as_layer(&conv);
  Node* scaling = layer && conv.input(0)->uses().size() == 1 ? conv.input(0)->producer() : nullptr;
  if (scaling == nullptr || !(scaling->is(Op::Mul) || scaling->is(Op::Div)) || rewriter.is_kept(*scaling)) return false;
  const Tensor& weights = *layer->weights->constant();
  const std::int64_t groups = ops::get_int(conv, "group");
  const std::int64_t channels = weights.dims()[1] * groups;
  for (const std::size_t port : {0U, 1U}) {
    const auto line = as_channel_line(*scaling, port, layer->rank, 1, channels);
    if (!line || line->x->rank() != layer->rank || (*line->x->shape())[1] != channels) continue;
    // In float16, the scale may be what keeps the sums in range.
    if (!may_rewrite(*layer->weights) || weights.type() == ElementType::Float16) continue;
    Tensor tensor = scaled_within_groups(weights, groups, line->scale);
    if (!tensor) continue;
    return rewriter.replace(
        conv, rebuilt(rewriter, *layer, line->x, renamed(rewriter, std::move(tensor), layer->weights), layer->bias));
  }
  return false;
}

bool is_quantized(const Node& product) {
  return std::any_of(product.inputs().begin(), product.inputs().end(), [](const Value* input) {
    return input != nullptr && input->producer(Op::DequantizeLinear) != nullptr;
  });
}

/// A B + C = Gemm(A, B, C) for matrices, where C does not widen the result.
bool make_gemm(Node& add, Rewriter& rewriter) {
  for (const std::size_t port : {0U, 1U}) {
    const Value* result = add.input(port);
    Value* addend = add.input(1 - port);
    Node* product = result != nullptr && addend != nullptr && result->uses().size() == 1 ? result->producer() : nullptr;
    if (product == nullptr || !(product->is(Op::MatMul) || product->is(Op::Gemm)) || product->input(2) != nullptr)
      continue;
    if (&product->graph() != &add.graph() || is_quantized(*product) || result->rank() != 2 ||
        addend->shape() == nullptr)
      continue;
    if (product->input(0)->rank() != 2 || product->input(1)->rank() != 2) continue;
    // Gemm broadcasts one way only, so each size must be seen to be 1 or the result's.
    const Shape& shape = *addend->shape();
    const auto suits = [](const Dim& own, const Dim& full) { return own == 1 || own == full; };
    if (shape.size() > 2 || !std::equal(shape.rbegin(), shape.rend(), result->shape()->rbegin(), suits)) continue;
    Attributes attributes = product->attributes();
    std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "beta"; });
    return rewriter.replace(
        add, rewriter.op(Op::Gemm, {product->input(0), product->input(1), addend}, std::move(attributes)));
  }
  return false;
}

/// Gemm reads either operand transposed at no cost.
bool absorb_transposes(Node& product, Rewriter& rewriter) {
  if (product.input(0) == nullptr || product.input(1) == nullptr || is_quantized(product)) return false;
  if (product.input(0)->rank() != 2 || product.input(1)->rank() != 2 ||
      (product.is(Op::MatMul) && rewriter.opset() < 11))
    return false;
  Values inputs = product.inputs();
  Attributes attributes = product.attributes();
  for (const std::size_t port : {0U, 1U}) {
    const Node* transpose = inputs[port]->producer(Op::Transpose);
    if (transpose == nullptr || transpose->get_ints("perm", {1, 0}) != Ints{1, 0}) continue;
    if (transpose->input(0)->producer(Op::DequantizeLinear) != nullptr) continue;
    const std::string_view name = port == 0 ? "transA" : "transB";
    std::erase_if(attributes, [&](const Attribute& attribute) { return attribute.name == name; });
    attributes.emplace_back(name, std::int64_t{ops::get_int(product, name) == 0 ? 1 : 0});
    inputs[port] = transpose->input(0);
  }
  return inputs != product.inputs() && rewriter.replace(product, rewriter.op(Op::Gemm, inputs, std::move(attributes)));
}

/// (A * k) (B * m) = (A * (k * m)) B: exporters split the scale of attention between the query and the key.
bool join_scales(Node& product, Rewriter& rewriter) {
  Values bare;
  double scale = 1;
  for (const Value* operand : product.inputs()) {
    const Node* scaling = operand != nullptr && operand->uses().size() == 1 ? operand->producer(Op::Mul) : nullptr;
    if (scaling == nullptr || rewriter.is_kept(*scaling) || scaling->inputs().size() != 2) return false;
    const std::size_t port = scaling->input(1)->constant() != nullptr ? 0 : 1;
    const Tensor* factor = scaling->input(1 - port)->constant();
    const bool is_number =
        factor != nullptr && factor->count() == 1 && factor->rank() <= scaling->input(port)->rank().value_or(0);
    if (!is_number || (factor->type() != ElementType::Float32 && factor->type() != ElementType::Float64)) return false;
    bare.push_back(scaling->input(port));
    scale *= factor->to_reals().front();
  }
  if (bare.size() != 2 || !(std::fabs(scale) > 1e-8 && std::fabs(scale) < 1e8)) return false;
  Value* scaled_once = rewriter.op(Op::Mul, {bare[0], rewriter.scalar(product.output()->element(), scale)});
  return rewriter.replace(product, rewriter.op(Op::MatMul, {scaled_once, bare[1]}));
}

/// Reshape(Gemm(Reshape(x, [-1, K]), W, b), [..., N]) = MatMul(x, W) + b
bool unflatten_product(Node& restore, Rewriter& rewriter) {
  const Value* flat = restore.input(0);
  Node* product = flat != nullptr && flat->uses().size() == 1 ? flat->producer() : nullptr;
  if (product == nullptr || !(product->is(Op::Gemm) || product->is(Op::MatMul)) ||
      &product->graph() != &restore.graph())
    return false;
  Value* weights = product->input(1);
  Value* bias = product->input(2);
  const Node* flatten = product->input(0) != nullptr ? product->input(0)->producer() : nullptr;
  if (flatten == nullptr || weights == nullptr || !ops::has_trait(flatten->op(), ops::kReshapes) ||
      is_quantized(*product))
    return false;
  if (ops::get_int(*product, "transA") != 0 || gemm_factor(*product, "alpha") != 1 ||
      gemm_factor(*product, "beta") != 1)
    return false;
  Value* x = flatten->input(0);
  if (x->rank().value_or(0) < 2 || weights->rank() != 2 || flatten->output()->rank() != 2 ||
      restore.output()->shape() == nullptr)
    return false;
  const bool transposed = ops::get_int(*product, "transB") != 0;
  if (transposed && (weights->constant() == nullptr || !may_rewrite(*weights))) return false;
  Shape result = *x->shape();
  if (result.back() != (*weights->shape())[transposed ? 1 : 0]) return false;
  result.back() = (*weights->shape())[transposed ? 0 : 1];
  if (result != *restore.output()->shape()) return false;
  if (bias != nullptr &&
      (bias->shape() == nullptr || bias->rank() > 2 || (bias->rank() == 2 && bias->shape()->front() != 1)))
    return false;
  Value* y = rewriter.op(Op::MatMul, {x, transposed ? rewriter.transpose(weights, {1, 0}) : weights});
  return rewriter.replace(restore, bias != nullptr ? rewriter.op(Op::Add, {y, bias}) : y);
}

/// A Transpose before the flattening that feeds a layer only reorders that layer's inputs: it lands in the weights.
bool transpose_into_weights(Node& product, Rewriter& rewriter) {
  const auto layer = as_layer(&product);
  if (!layer || ops::get_int(product, "transA") != 0 || !may_rewrite(*layer->weights)) return false;
  const Value* flat = product.input(0);
  const Node* flatten = flat->uses().size() == 1 && flat->rank() == 2 ? flat->producer() : nullptr;
  if (flatten == nullptr || !(flatten->is(Op::Reshape) || flatten->is(Op::Flatten))) return false;
  const Value* moved = flatten->input(0);
  const Node* transpose =
      moved->uses().size() == 1 && moved->shape() != nullptr ? moved->producer(Op::Transpose) : nullptr;
  const Ints perm = transpose != nullptr ? transpose->get_ints("perm") : Ints();
  if (perm.size() < 3 || perm.size() != moved->rank() || perm[0] != 0) return false;
  auto dims = to_numbers(Shape(moved->shape()->begin() + 1, moved->shape()->end()));
  const bool by_row = ops::get_int(product, "transB") != 0;
  const Tensor& weights = *layer->weights->constant();
  if (!dims || element_count(to_shape(*dims)) != weights.dims()[by_row ? 1 : 0]) return false;
  dims->insert(by_row ? dims->begin() : dims->end(), layer->channels);
  Ints back(perm.size(), by_row ? 0 : std::ssize(perm) - 1);
  const std::int64_t shift = by_row ? 0 : 1;
  for (std::int64_t i = 1; i < std::ssize(perm); ++i)
    back[static_cast<std::size_t>(perm[static_cast<std::size_t>(i)] - shift)] = i - shift;
  const Tensor reordered = ops::evaluate(Op::Transpose, {weights.reshaped(*dims)}, {{"perm", back}});
  if (!reordered) return false;
  Value* input = rewriter.op(Op::Flatten, {transpose->input(0)}, {{"axis", std::int64_t{1}}});
  Value* new_weights = renamed(rewriter, reordered.reshaped(weights.dims()), layer->weights);
  return rewriter.replace(product, rebuilt(rewriter, *layer, input, new_weights, layer->bias));
}

}  // namespace

Rewrites linear_layer_passes() {
  constexpr Math kSafe = Math::Safe;
  constexpr Phase kAlgebra = Phase::Algebra;
  return {
      {"fold-batch-norm",
       "BatchNormalization goes into the Conv, ConvTranspose, Gemm or MatMul before it",
       kSafe,
       kAlgebra,
       {Op::BatchNormalization},
       fold_after},
      {"fold-scale-and-bias",
       "Arithmetic with a constant for each channel goes into the layer before it",
       kSafe,
       kAlgebra,
       {Op::Add, Op::Sub, Op::Mul, Op::Div},
       fold_after},
      {"fold-input-scale",
       "A scale for each channel goes into the Conv after it",
       kSafe,
       kAlgebra,
       {Op::Conv},
       fold_before},
      {"matmul-add-to-gemm", "A product of matrices and a sum become Gemm", kSafe, kAlgebra, {Op::Add}, make_gemm},
      {"join-product-scales",
       "The scales of both operands of a MatMul become one",
       kSafe,
       kAlgebra,
       {Op::MatMul},
       join_scales},
      {"transpose-into-gemm",
       "A transposed matrix becomes Gemm's transA or transB",
       kSafe,
       kAlgebra,
       {Op::Gemm, Op::MatMul},
       absorb_transposes},
      {"transpose-into-weights",
       "A Transpose before a flattening goes into the weights after it",
       kSafe,
       kAlgebra,
       {Op::Gemm, Op::MatMul},
       transpose_into_weights},
      {"unflatten-product",
       "Reshape, Gemm, Reshape become MatMul and Add",
       kSafe,
       Phase::Structure,
       {Op::Reshape, Op::Unsqueeze},
       unflatten_product},
  };
}

}  // namespace lathe::core::simplify
