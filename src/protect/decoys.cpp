#include "protect/decoys.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "ir/model.h"
#include "ops/axes.h"
#include "ops/registry.h"
#include "ops/signature.h"
#include "target/target.h"

namespace lathe::core::protect {
namespace {

/// An operator with weights. Its decoy has the same ones with the input channels and the output channels each in
/// another order. So the two have the same values and singular values, and each is such a shuffle of the other.
struct Layer {
  Op op;
  std::size_t port;
  int output_axis;  // A negative axis counts from the end.
  std::optional<int> input_axis;
  std::array<std::size_t, 3> channel_ports;  // Inputs that may have one entry for each output channel; 0 for none.
};

constexpr std::array<Layer, 12> kLayers{{
    {Op::Conv, 1, 0, 1, {2}},
    {Op::ConvTranspose, 1, 1, 0, {2}},
    {Op::Gemm, 1, 1, 0, {2}},
    {Op::MatMul, 1, -1, -2, {}},
    {Op::ConvInteger, 1, 0, 1, {3}},
    {Op::MatMulInteger, 1, -1, -2, {3}},
    {Op::QLinearConv, 3, 0, 1, {4, 5, 8}},
    {Op::QLinearMatMul, 3, -1, -2, {4, 5}},
    {Op::BatchNormalization, 1, 0, {}, {2, 3, 4}},
    {Op::InstanceNormalization, 1, 0, {}, {2}},
    {Op::LayerNormalization, 1, -1, {}, {2}},
    {Op::PRelu, 1, 0, {}, {}},
}};

/// An operator without weights, and two that may stand in for it: of the same shape, and never close to it in value.
struct Swap {
  Op op;
  std::array<Op, 2> decoys;
};

constexpr std::array<Op, 2> kSquashing{Op::Sigmoid, Op::Tanh};
constexpr std::array<Op, 2> kRectifying{Op::Relu, Op::LeakyRelu};
constexpr std::array<Swap, 21> kSwaps{{
    {Op::Relu, kSquashing},
    {Op::LeakyRelu, kSquashing},
    {Op::Clip, kSquashing},
    {Op::Elu, kSquashing},
    {Op::Selu, kSquashing},
    {Op::Celu, kSquashing},
    {Op::Gelu, kSquashing},
    {Op::HardSwish, kSquashing},
    {Op::Mish, kSquashing},
    {Op::Softplus, kSquashing},
    {Op::Sigmoid, kRectifying},
    {Op::HardSigmoid, kRectifying},
    {Op::Tanh, kRectifying},
    {Op::Erf, kRectifying},
    {Op::Softsign, kRectifying},
    {Op::Softmax, {Op::LogSoftmax, Op::Sigmoid}},
    {Op::LogSoftmax, {Op::Softmax, Op::Sigmoid}},
    {Op::MaxPool, {Op::AveragePool, Op::AveragePool}},
    {Op::AveragePool, {Op::MaxPool, Op::MaxPool}},
    {Op::GlobalMaxPool, {Op::GlobalAveragePool, Op::GlobalAveragePool}},
    {Op::GlobalAveragePool, {Op::GlobalMaxPool, Op::GlobalMaxPool}},
}};

/// Up to this size a decoy is compared with its weight. A larger one differs unless all its elements are equal.
constexpr std::int64_t kComparedCount = 4096;

/// A random order that leaves nothing in its place (Sattolo's algorithm). Its inverse is as likely as it is.
Ints random_cycle(std::int64_t size, Random& random) {
  Ints order(static_cast<std::size_t>(size));
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t left = order.size(); left > 1; --left) std::swap(order[left - 1], order[random.below(left - 1)]);
  return order;
}

/// The stored tensor of a constant that has one use; otherwise null.
const Tensor* own_tensor(const Value* value) {
  if (value == nullptr || value->sole_user() == nullptr) return nullptr;
  const Tensor* tensor = value->is_initializer() || value->producer(Op::Constant) ? value->constant() : nullptr;
  return tensor != nullptr && tensor->is_real() && bit_width(tensor->type()) % 8 == 0 ? tensor : nullptr;
}

bool converts_elements(const Node& node) {
  if (node.has_subgraphs()) return false;
  return node.is(Op::DequantizeLinear) || node.is(Op::QuantizeLinear) || node.is(Op::Cast) || node.is(Op::Identity);
}

/// The constant behind one input of a node, and the nodes between the two, which convert its elements.
struct Source {
  Value* value = nullptr;
  const Tensor* tensor = nullptr;
  std::vector<Node*> converters;  // The last first.
};

Source source_of(Value* value) {
  constexpr std::size_t kMostConverters = 4;
  Source source;
  while (value != nullptr && value->sole_user() != nullptr && value->producer() != nullptr &&
         converts_elements(*value->producer()) && source.converters.size() < kMostConverters) {
    source.converters.push_back(value->producer());
    value = value->producer()->input(0);
  }
  source.value = value;
  source.tensor = own_tensor(value);
  return source;
}

bool is_per_channel(const Tensor* tensor, const Ints& order) {
  const auto channels = static_cast<std::int64_t>(order.size());
  return tensor != nullptr && tensor->rank() > 0 && tensor->count() == channels && tensor->dims().back() == channels;
}

/// Brings a weight into the site, with its converters and their scales and zero points. Returns false where the scales
/// of blocks cannot come along: ONNX Runtime does not load those from another graph.
bool adopt(Site& site, const Source& source, std::size_t axis, const Ints& order, Tensor decoy) {
  site.weights.push_back({source.value, axis, std::move(decoy)});
  for (Node* converter : source.converters) {
    site.nodes.insert(site.nodes.begin(), converter);
    for (const std::size_t port : {1U, 2U}) {
      if (converter->get_int("block_size", 0) != 0 && converter->input(port) != nullptr) {
        const Source blocks = source_of(converter->input(port));
        if (blocks.tensor == nullptr || blocks.tensor->rank() <= axis ||
            blocks.tensor->dims()[axis] != std::ssize(order))
          return false;
        adopt(site, blocks, axis, order, take(*blocks.tensor, axis, order));
      } else if (const Tensor* tensor = own_tensor(converter->input(port)); is_per_channel(tensor, order)) {
        site.weights.push_back({converter->input(port), 0, take(*tensor, tensor->rank() - 1, order)});
      }
    }
  }
  return true;
}

std::optional<Site> layer_site(Node& node, const Layer& layer, Random& random) {
  const Source source = source_of(node.input(layer.port));
  if (source.tensor == nullptr || source.tensor->rank() < (layer.input_axis ? 2U : 1U)) return std::nullopt;
  const Tensor& real = *source.tensor;
  const auto resolved = [&](int axis) { return ops::front_axis(axis, real.rank()).value_or(0); };
  std::size_t output_axis = resolved(layer.output_axis);
  std::size_t input_axis = resolved(layer.input_axis.value_or(0));
  if (node.is(Op::Gemm) && ops::get_int(node, "transB") != 0) std::swap(output_axis, input_axis);
  if (real.count() < 2) return std::nullopt;

  const Ints order = random_cycle(real.dims()[output_axis], random);
  Tensor decoy = take(real, output_axis, order);
  if (layer.input_axis) decoy = take(decoy, input_axis, random_cycle(real.dims()[input_axis], random));
  if (real.count() <= kComparedCount ? Tensor(real.type(), real.dims(), decoy.load()) == real
                                     : real.splat().has_value()) {
    return std::nullopt;
  }
  Site site{&node, {&node}};
  if (!adopt(site, source, output_axis, order, decoy)) return std::nullopt;
  for (const std::size_t port : layer.channel_ports) {
    const Source vector = source_of(port > 0 ? node.input(port) : nullptr);
    if (!is_per_channel(vector.tensor, order)) continue;
    const std::size_t axis = vector.tensor->rank() - 1;
    adopt(site, vector, axis, order, take(*vector.tensor, axis, order));
  }
  return site;
}

std::optional<Site> swap_site(Node& node, const Swap& swap, Random& random) {
  const Ints dilations = node.get_ints("dilations");
  if (std::any_of(dilations.begin(), dilations.end(), [](std::int64_t step) { return step != 1; })) return std::nullopt;
  // ONNX Runtime computes float16 as float32 where it has no kernel.
  const ElementType type = node.input(0)->element();
  const ElementType computed = type == ElementType::Float16 ? ElementType::Float32 : type;
  const Op decoy = swap.decoys[random.below(swap.decoys.size())];
  if (!is_float(type) || !target::default_target().runs(decoy, node.model().opset(), computed)) return std::nullopt;
  return Site{&node, {&node}, {}, decoy};
}

}  // namespace

std::optional<Site> site_at(Node& node, Random& random) {
  if (node.outputs().size() != 1 || node.output() == nullptr || !node.output()->is_used()) return std::nullopt;
  if (node.input(0) == nullptr || node.input(0)->constant() != nullptr || node.has_subgraphs()) return std::nullopt;
  for (const Layer& layer : kLayers) {
    if (node.is(layer.op)) return layer_site(node, layer, random);
  }
  for (const Swap& swap : kSwaps) {
    if (node.is(swap.op)) return swap_site(node, swap, random);
  }
  return std::nullopt;
}

Tensor take(const Tensor& tensor, std::size_t axis, const Ints& indices) {
  Ints dims = tensor.dims();
  dims[axis] = static_cast<std::int64_t>(indices.size());
  return Tensor::deferred(tensor.type(), dims, [tensor, axis, indices, dims] {
    auto slice = static_cast<std::size_t>(bit_width(tensor.type()) / 8);
    for (std::size_t i = axis + 1; i < dims.size(); ++i) slice *= static_cast<std::size_t>(dims[i]);
    const std::size_t block = slice * static_cast<std::size_t>(tensor.dims()[axis]);
    const Buffer from = tensor.load();
    const Buffer to(from.size() / block * slice * indices.size());
    std::byte* out = to.data();
    for (const std::byte* in = from.data(); in != from.data() + from.size(); in += block) {
      for (const std::int64_t index : indices) {
        const std::byte* source = in + static_cast<std::size_t>(index) * slice;
        // A copy of a size that is known here needs no call, which counts when the slices are single floats.
        slice == sizeof(float) ? std::memcpy(out, source, sizeof(float)) : std::memcpy(out, source, slice);
        out += slice;
      }
    }
    return Tensor(tensor.type(), dims, to);
  });
}

}  // namespace lathe::core::protect
