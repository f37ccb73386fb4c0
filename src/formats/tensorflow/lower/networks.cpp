// Activations, convolutions, pooling and normalisation.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/images.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"
#include "ops/ops.h"

namespace lathe::core::tensorflow {
namespace {

bool has_channels_first(const Node& node) {
  const std::string_view format = node.get_string("data_format");
  if (format.find("VECT") != std::string_view::npos) refuse("its channels are vectorised");
  return format.starts_with("NC") || format == "CHANNELS_FIRST";
}

/// The entries for the spatial axes, of a list with one for each axis whose others must be `neutral`.
Ints spatial(const Node& node, Ints list, std::size_t rank, std::int64_t neutral = 1) {
  if (list.size() != rank) refuse("a list of strides, sizes or pads does not have an entry for each axis");
  if (!has_channels_first(node)) std::rotate(list.begin() + 1, list.end() - 1, list.end());
  if (list[0] != neutral || list[1] != neutral) refuse("it moves along the batch or the channels");
  if (*std::min_element(list.begin(), list.end()) < neutral) refuse("a stride, size or pad is too small");
  return {list.begin() + 2, list.end()};
}

std::size_t rank_for(const Node& node) {
  if (node.type() != "Conv") return node.type().find("3D") != std::string_view::npos ? 5 : 4;
  const std::size_t rank = node.get_ints("strides").size();
  if (node.get_int("batch_dims", 1) != 1 || rank < 3) refuse("it has not one batch axis and a spatial one");
  return rank;
}

Window window_of(const Node& node, const Ints& strides) {
  const std::size_t rank = rank_for(node);
  Window window{.strides = spatial(node, strides, rank), .channels_first = has_channels_first(node)};
  const Ints dilations = node.get_ints("dilations");
  window.dilations = spatial(node, dilations.empty() ? Ints(rank, 1) : dilations, rank);
  if (node.get_string("padding") == "SAME") window.padding = Padding::Same;
  if (node.get_string("padding") != "EXPLICIT") return window;
  window.padding = Padding::Explicit;
  const Ints pairs = node.get_ints("explicit_paddings");
  for (const std::size_t side : {0U, 1U}) {
    Ints pads;
    for (std::size_t i = side; i < pairs.size(); i += 2) pads.push_back(pairs[i]);
    for (const std::int64_t size : spatial(node, pads, rank, 0)) window.pads.push_back(size);
  }
  return window;
}

Window window_of(const Node& node) { return window_of(node, node.get_ints("strides")); }

/// From [spatial..., a, b] to [b, a, spatial...].
Value* onnx_filter(const Site& s, Value* filter) {
  const std::int64_t rank = rank_of(filter);
  Ints order = axes_from(0, rank - 2);
  order.insert(order.begin(), {rank - 1, rank - 2});
  return s.b.transpose(filter, order);
}

/// Whether `size` is one that the model's inputs declare as dynamic. A rank that we found out declares nothing.
bool is_left_to_the_caller(const Site& s, const Dim& size) {
  const Values& inputs = s.b.model().graph().inputs();
  return s.translation.inputs_came_with_ranks && std::any_of(inputs.begin(), inputs.end(), [&](const Value* input) {
           return input->shape() != nullptr && std::count(input->shape()->begin(), input->shape()->end(), size) > 0;
         });
}

Value* convolve(const Site& s, const Node& node, Value* x, const Window& window) {
  x = with_rank(x, rank_for(node));
  Value* filter = with_rank(s.lowered(node.input(1)), rank_for(node));
  if (node.type() == "DepthwiseConv2dNative") return depthwise_convolution(s.b, x, filter, nullptr, window);
  Value* weights = onnx_filter(s, filter);
  if (const std::int64_t groups = node.get_int("groups", 1); groups > 1)
    return convolution(s.b, x, weights, nullptr, window, groups);
  // Only the channels tell of groups.
  const std::int64_t axis = window.channels_first ? 1 : rank_of(x) - 1;
  const Value* stored = node.input(0);
  const std::int64_t per_group = static_size(weights, 1).value_or(0);
  if (static_size(x, axis) || per_group < 1 || &node != &s.node) return convolution(s.b, x, weights, nullptr, window);
  if (const auto channels = stored->rank() == x->rank() ? static_size(stored, axis) : std::nullopt)
    return convolution(s.b, x, weights, nullptr, window, *channels / per_group);
  if (static_size(weights, 0) != 1 && is_left_to_the_caller(s, (*x->shape())[axis]))
    weights = weights_for_any_groups(s.b, weights, sizes_of(s.b, x, {axis}));
  return convolution(s.b, x, weights, nullptr, window);
}

/// What `optimize_for_inference` makes of a MirrorPad and a convolution, and of a bilinear resize before them.
Value* convolve_fused(const Site& s) {
  const std::size_t last = s.node.inputs().size() - 1;
  Value* x = with_rank(s.in(0), 4);
  if (s.node.type() == "FusedResizeAndPadConv2D")
    x = resize(s.b, x, s.in(1), {.align_corners = s.flag("resize_align_corners")});
  x = pad(s.b, x, s.in(last - 1), s.text("mode") == "REFLECT" ? PadMode::Reflect : PadMode::Symmetric);
  return convolution(s.b, x, onnx_filter(s, with_rank(s.in(last), 4)), nullptr, window_of(s.node));
}

Value* convolve_backwards(const Site& s) {
  const std::size_t rank = rank_for(s.node);
  Value* filter = onnx_filter(s, with_rank(s.in(1), rank));
  const Window window = window_of(s.node);
  // Only the channels of the result tell of groups.
  const Shape sizes = ops::values_of(*s.in(0)).value_or(Shape());
  const Dim channels = sizes.size() == rank ? sizes[window.channels_first ? 1 : rank - 1] : Dim();
  const std::int64_t per_group = static_size(filter, 1).value_or(0);
  const std::int64_t groups = per_group > 0 ? channels.number().value_or(per_group) / per_group : 1;
  return transposed_convolution(s.b, with_rank(s.in(2), rank), filter, nullptr, s.in(0), window, groups);
}

Value* convolve_depthwise_backwards(const Site& s) {
  const auto dims = with_rank(s.in(1), 4)->type.static_dims();
  if (!dims) refuse("the shape of the filter is not known");
  Value* filter = s.b.reshape(s.in(1), {(*dims)[0], (*dims)[1], 1, -1});
  return transposed_convolution(s.b, with_rank(s.in(2), 4), onnx_filter(s, filter), nullptr, s.in(0), window_of(s.node),
                                (*dims)[2]);
}

/// TensorFlow spells a dilated convolution as a plain one between SpaceToBatchND and BatchToSpaceND, with a further
/// ExpandDims and Squeeze in one dimension. Cropping the result is the same as padding the input less.
Value* dilated_convolution(const Site& s, const Ints& block) {
  const Node* squeeze = producer_of(s.node.input(0), {"Squeeze"});
  const Node* conv =
      producer_of((squeeze != nullptr ? *squeeze : s.node).input(0), {"Conv2D", "Conv3D", "DepthwiseConv2dNative"});
  if (conv == nullptr) return nullptr;
  const Node* expand = producer_of(conv->input(0), {"ExpandDims"});
  const Node* spread = producer_of((expand != nullptr ? *expand : *conv).input(0), {"SpaceToBatchND"});
  if (spread == nullptr || (expand == nullptr) != (squeeze == nullptr) ||
      known_ints(s.lowered(spread->input(1))) != block)
    return nullptr;
  const auto is_height = [](const std::optional<Ints>& axes) { return axes == Ints{1} || axes == Ints{-3}; };
  if (expand != nullptr &&
      !(is_height(known_ints(s.lowered(expand->input(1)))) && is_height(squeeze->get_ints("squeeze_dims"))))
    return nullptr;
  Window window = window_of(*conv);
  const Ints ones(block.size() + (expand != nullptr ? 1 : 0), 1);
  if (window.channels_first || window.padding != Padding::Valid || window.strides != ones || window.dilations != ones)
    return nullptr;

  std::copy_backward(block.begin(), block.end(), window.dilations.end());
  Value* x = s.lowered(spread->input(0));
  Value* pads = s.op(Op::Sub, {s.int64(s.lowered(spread->input(2))), s.int64(s.in(2))});
  if (const auto known = known_ints(pads);
      known && known->size() == 2 * block.size() && *std::min_element(known->begin(), known->end()) >= 0) {
    window.padding = Padding::Explicit;
    for (const std::size_t side : {0U, 1U}) {
      if (expand != nullptr) window.pads.push_back(0);
      for (std::size_t i = side; i < known->size(); i += 2) window.pads.push_back((*known)[i]);
    }
  } else {
    x = pad(s.b, x, s.b.pad(pads, {1, 0, 1, 0}));
  }
  const Ints height = expand != nullptr ? Ints{1} : Ints{};
  return s.b.squeeze(convolve(s, *conv, s.b.unsqueeze(x, height), window), height);
}

Value* gather_batches(const Site& s) {
  const Ints block = ints_of(s.in(1), "the block's shape");
  Value* dilated = block.empty() ? nullptr : dilated_convolution(s, block);
  return dilated != nullptr ? dilated : batch_to_space(s.b, s.in(0), block, s.in(2));
}

Value* pooled(const Site& s, Op op, const Ints& kernel, const Ints& strides) {
  const std::size_t rank = rank_for(s.node);
  return pool(s.b, op, with_rank(s.in(0), rank), spatial(s.node, kernel, rank), window_of(s.node, strides));
}

template <Op kOp>
Value* pooling(const Site& s) {
  return pooled(s, kOp, s.node.get_ints("ksize"), s.node.get_ints("strides"));
}

/// ONNX numbers the places with the channels first, and TensorFlow with the channels last.
Values max_pool_with_places(const Site& s) {
  Value* x = with_rank(s.in(0), 4);
  const Values results = max_pool_with_indices(s.b, x, spatial(s.node, s.node.get_ints("ksize"), 4), window_of(s.node));
  Value* area = s.b.reduce(Op::ReduceProd, sizes_of(s.b, x, {1, 2}), {0}, true);
  Value* channels = sizes_of(s.b, x, {3});
  Value* plane = s.op(Op::Div, {results[1], area});
  Value* pixel = s.op(Op::Mod, {results[1], area});
  if (s.flag("include_batch_in_index"))
    pixel = s.op(Op::Add, {pixel, s.op(Op::Mul, {s.op(Op::Div, {plane, channels}), area})});
  return {results[0], s.op(Op::Add, {s.op(Op::Mul, {pixel, channels}), s.op(Op::Mod, {plane, channels})})};
}

/// A vector of one entry a channel, in a shape that broadcasts against `x`.
Value* along_channels(const Site& s, Value* vector, const Value* x) {
  return has_channels_first(s.node) ? s.b.unsqueeze(vector, axes_from(1, rank_of(x) - 1)) : vector;
}

Value* add_bias(const Site& s) {
  Value* bias = with_rank(s.in(1), 1);
  return has_channels_first(s.node) ? s.op(Op::Add, {s.in(0), along_channels(s, bias, s.in(0))})
                                    : channelwise(s, Op::Add);
}

/// Whether `x` is the result of a convolution, scaled and shifted at most.
bool is_convolved(const Value* x) {
  constexpr int kMostSteps = 4;
  for (int step = 0; step < kMostSteps && x->producer() != nullptr; ++step, x = x->producer()->input(0)) {
    const Node& node = *x->producer();
    if (node.is(Op::Conv) || node.is(Op::ConvTranspose)) return true;
    if (!node.is(Op::Add) && !node.is(Op::Sub) && !node.is(Op::Mul)) return false;
  }
  return false;
}

Values normalise_by_batch(const Site& s, Value* x) {
  Ints axes = axes_from(0, rank_of(x));
  axes.erase(has_channels_first(s.node) ? axes.begin() + 1 : axes.end() - 1);
  Value* mean = s.b.reduce(Op::ReduceMean, x, axes, true);
  Value* centred = s.op(Op::Sub, {x, mean});
  Value* variance = s.b.reduce(Op::ReduceMean, s.op(Op::Mul, {centred, centred}), axes, true);
  Value* y = s.op(Op::Div, {centred, s.op(Op::Sqrt, {s.op(Op::Add, variance, s.number("epsilon"))})});
  y = s.op(Op::Add, {s.op(Op::Mul, {y, along_channels(s, s.in(1), x)}), along_channels(s, s.in(2), x)});
  if (s.number("exponential_avg_factor") != 1) return {y};
  Value* count = s.b.cast(s.b.reduce(Op::ReduceProd, sizes_of(s.b, x, axes), {}, false), x->element());
  Value* unbiased = s.op(Op::Mul, {variance, s.op(Op::Div, {count, s.op(Op::Max, s.op(Op::Sub, count, 1), 1)})});
  return {y, s.b.reshape(mean, {-1}), s.b.reshape(unbiased, {-1})};
}

Values batch_norm(const Site& s) {
  const std::size_t rank = s.text("data_format").size();
  Value* x = s.b.cast(with_rank(s.in(0), rank), s.in(1)->element());
  const bool is_first = has_channels_first(s.node);
  const Ints axes = is_first ? axes_from(2, rank_of(x)) : axes_from(1, rank_of(x) - 1);
  // Keras spells LayerNormalization as the statistics of a batch of one. ONNX Runtime crashes on an empty instance.
  const bool has_pixels =
      std::all_of(axes.begin(), axes.end(), [&](std::int64_t axis) { return static_size(x, axis) > 0; });
  const bool is_instance =
      s.flag("is_training") && static_size(x, 0) == 1 && has_pixels && !s.is_used(1) && !s.is_used(2);
  if (s.flag("is_training") && !is_instance) return normalise_by_batch(s, x);
  Values inputs = s.inputs(0, is_instance ? 2 : 0);
  inputs[0] = is_first ? x : to_channels_first(s.b, x, rank_of(x));
  Value* y = s.op(is_instance ? Op::InstanceNormalization : Op::BatchNormalization, inputs,
                  {{"epsilon", s.number("epsilon")}});
  return {is_first ? y : to_channels_last(s.b, y, rank_of(x)), s.in(3), s.in(4)};
}

Value* global_normalization(const Site& s) {
  Value* scale = reciprocal_sqrt(s.b, s.op(Op::Add, s.in(2), s.number("variance_epsilon")));
  if (s.flag("scale_after_normalization")) scale = s.op(Op::Mul, {scale, s.in(4)});
  return s.op(Op::Add, {s.op(Op::Mul, {s.in(0), scale}), s.op(Op::Sub, {s.in(3), s.op(Op::Mul, {s.in(1), scale})})});
}

/// In float64, ONNX Runtime's makes numbers of a NaN.
Value* log_softmax(const Site& s, Value* x) {
  if (x->element() != ElementType::Float64) return s.op(Op::LogSoftmax, {x});
  Value* shifted = s.op(Op::Sub, {x, s.b.reduce(Op::ReduceMax, x, {-1}, true)});
  return s.op(Op::Sub, {shifted, s.op(Op::Log, {s.b.reduce(Op::ReduceSum, s.op(Op::Exp, {shifted}), {-1}, true)})});
}

Values cross_entropy(const Site& s, Value* labels) {
  Value* logarithms = log_softmax(s, s.in(0));
  Value* loss = reduce(s.b, Reduction::Sum, s.op(Op::Mul, {labels, logarithms}), s.b.ints({-1}), false);
  return {s.op(Op::Neg, {loss}), s.op(Op::Sub, {s.op(Op::Exp, {logarithms}), labels})};
}

Values sparse_cross_entropy(const Site& s) {
  Value* depth = as_scalar(s.b, sizes_of(s.b, with_rank(s.in(0), 2), {1}));
  Values results =
      cross_entropy(s, one_hot(s.b, s.in(1), depth, scalar_like(s.b, s.in(0), 1), scalar_like(s.b, s.in(0), 0), -1));
  // A masked class has the logarithm minus infinity, which a product with 0 would not survive.
  results[0] = s.op(Op::Neg, {gather(s.b, log_softmax(s, s.in(0)), s.in(1), 1, 1)});
  return results;
}

/// In float64, ONNX Runtime's overflows.
Value* softplus(const Site& s) {
  Value* x = s.in(0);
  if (x->element() != ElementType::Float64) return s.op(Op::Softplus, {x});
  Value* rest = s.op(Op::Add, s.op(Op::Exp, {s.op(Op::Neg, {s.op(Op::Abs, {x})})}), 1);
  return s.op(Op::Add, {s.op(Op::Max, x, 0), s.op(Op::Log, {rest})});
}

Value* relu6(const Site& s) {
  return s.op(Op::Clip, {s.in(0), scalar_like(s.b, s.in(0), 0), scalar_like(s.b, s.in(0), 6)});
}

Value* response_normalization(const Site& s) {
  return local_response_normalization(s.b, with_rank(s.in(0), 4), s.integer("depth_radius"), s.number("bias"),
                                      s.number("alpha"), s.number("beta"));
}

Ints square_block(const Site& s) { return Ints(2, s.integer("block_size")); }

constexpr Lowering kNetworkLowerings[] = {
    {"Relu",
     [](const Site& s) { return is_integer(s.result_type()) ? s.op(Op::Max, s.in(0), 0) : s.op(Op::Relu, {s.in(0)}); }},
    {"Relu6", relu6},
    {"Elu", Op::Elu},
    {"Selu", Op::Selu},
    {"Softplus", softplus},
    {"Softsign", Op::Softsign},
    {"Softmax", Op::Softmax},
    {"LogSoftmax", [](const Site& s) { return log_softmax(s, s.in(0)); }},
    {"LeakyRelu",
     [](const Site& s) {
       return s.op(Op::LeakyRelu, {s.in(0)}, {{"alpha", s.number("alpha")}});
     }},
    {"BiasAdd BiasAddV1", add_bias},
    {"Conv Conv2D Conv3D DepthwiseConv2dNative",
     [](const Site& s) { return convolve(s, s.node, s.in(0), window_of(s.node)); }},
    {"FusedPadConv2D FusedResizeAndPadConv2D", convolve_fused,
     "Right for each image of a batch, where TensorFlow's kernel may repeat the first"},
    {"Conv2DBackpropInput Conv3DBackpropInputV2", convolve_backwards},
    {"DepthwiseConv2dNativeBackpropInput", convolve_depthwise_backwards},
    {"MaxPool MaxPool3D", pooling<Op::MaxPool>, "Along spatial axes only"},
    {"AvgPool AvgPool3D", pooling<Op::AveragePool>},
    {"MaxPoolWithArgmax", max_pool_with_places},
    {"MaxPoolV2",
     [](const Site& s) {
       return pooled(s, Op::MaxPool, ints_of(s.in(1), "the size"), ints_of(s.in(2), "the strides"));
     }},
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", batch_norm, "Not the outputs that only gradients read"},
    {"BatchNormWithGlobalNormalization", global_normalization},
    {"LRN", response_normalization},
    {"SoftmaxCrossEntropyWithLogits", [](const Site& s) { return cross_entropy(s, s.in(1)); }},
    {"SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy},
    {"SpaceToDepth",
     [](const Site& s) {
       return space_to_depth(s.b, with_rank(s.in(0), 4), s.integer("block_size"), has_channels_first(s.node));
     }},
    {"DepthToSpace",
     [](const Site& s) {
       return depth_to_space(s.b, with_rank(s.in(0), 4), s.integer("block_size"), has_channels_first(s.node));
     }},
    {"SpaceToBatchND",
     [](const Site& s) { return space_to_batch(s.b, s.in(0), ints_of(s.in(1), "the block's shape"), s.in(2)); }},
    {"BatchToSpaceND", gather_batches},
    {"SpaceToBatch", [](const Site& s) { return space_to_batch(s.b, s.in(0), square_block(s), s.in(1)); }},
    {"BatchToSpace", [](const Site& s) { return batch_to_space(s.b, s.in(0), square_block(s), s.in(1)); }},
};

}  // namespace

Value* channelwise(const Site& s, Op op) {
  const Node* back = s.in(0)->producer(Op::Transpose);
  Value* constant = s.in(1);
  const bool applies = back != nullptr && s.node.input(0)->uses().size() == 1 && constant->constant() != nullptr &&
                       constant->rank() == 1U && back->get_ints("perm") == Ints{0, 2, 3, 1} &&
                       is_convolved(back->input(0));
  if (!applies) return s.op(op, s.inputs());
  return to_channels_last(s.b, s.op(op, {back->input(0), s.b.unsqueeze(constant, {1, 2})}), 4);
}

Lowerings network_lowerings() { return kNetworkLowerings; }

}  // namespace lathe::core::tensorflow
