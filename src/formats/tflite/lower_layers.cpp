// Convolutions, pools and matrix products.
//
// Transposes and Reshapes go outside the DequantizeLinear and QuantizeLinear around each operator, since ONNX Runtime
// fuses the three into an integer kernel only where they are neighbours.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/images.h"
#include "formats/lowering/reductions.h"
#include "formats/tflite/call.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;

constexpr std::int64_t kMaxTileSize = 64;

/// The window of an operator with `count` spatial axes, for an input that has its channels first.
Window window_of(const Call& c, std::int64_t count) {
  const std::string_view padding = c.node.get_string("padding");
  if (padding != "SAME" && padding != "VALID") refuse("its padding is neither SAME nor VALID");
  Window window{.padding = padding == "SAME" ? Padding::Same : Padding::Valid, .channels_first = true};
  for (const char axis : std::string_view("dhw").substr(3 - count)) {
    window.strides.push_back(c.integer(std::string("stride_") + axis));
    window.dilations.push_back(c.integer(std::string("dilation_") + axis + "_factor", 1));
  }
  return window;
}

Value* image(const Call& c, std::size_t port, std::int64_t count) {
  return c.real(port, count == 2 ? Ints{0, 3, 1, 2} : Ints{0, 4, 1, 2, 3});
}

Value* finish_image(const Call& c, Value* real, std::int64_t count) {
  return to_channels_last(c.b, c.finish(real), count + 2);
}

Results convolves(const Call& c, const Ints& weights_perm, std::int64_t groups = 0) {
  const std::int64_t count = std::ssize(weights_perm) - 2;
  Value* x = image(c, 0, count);
  Value* weights = c.weights(1, weights_perm);
  return finish_image(c, convolution(c.b, x, weights, c.bias(2, 0, 1), window_of(c, count), groups), count);
}

/// The channels that the file declares for an input whose own are not known.
std::optional<std::int64_t> input_channels(const Call& c) {
  const std::optional<std::int64_t> inferred = static_size(c.raw(0), -1);
  return inferred ? inferred : static_size(&c.operand(0), -1);
}

Results conv_2d(Call& c) {
  const std::optional<std::int64_t> channels = input_channels(c);
  const std::int64_t per_group = static_size(c.raw(1), -1).value_or(0);
  return convolves(c, {0, 3, 1, 2}, channels && per_group > 0 ? *channels / per_group : 0);
}

Results depthwise_conv_2d(Call& c) {
  if (static_size(c.raw(1), 0) != 1) refuse("its weights do not have the shape [1, height, width, channels]");
  std::optional<std::int64_t> channels = input_channels(c);
  if (!channels && c.integer("depth_multiplier") > 0 && static_size(c.raw(1), -1)) {
    channels = *static_size(c.raw(1), -1) / c.integer("depth_multiplier");
  }
  if (!channels) refuse("the number of its channels is not known");
  return convolves(c, {3, 0, 1, 2}, *channels);
}

Results convolves_transposed(const Call& c, const Ints& weights_perm) {
  const std::int64_t count = std::ssize(weights_perm) - 2;
  Ints order = axes_from(0, count + 2);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  Value* shape = c.b.op(Op::Gather, {index_vector(c.b, c.raw(0)), c.b.ints(order)});
  Value* x = image(c, 2, count);
  Value* weights = c.weights(1, weights_perm);
  return finish_image(c, transposed_convolution(c.b, x, weights, c.bias(3, 2, 1), shape, window_of(c, count)), count);
}

/// MediaPipe's transposed convolution, whose result is as large as its padding allows.
Results convolves_transposed_with_bias(Call& c) {
  Builder& b = c.b;
  const Window window = window_of(c, 2);
  Value* x = image(c, 0, 2);
  Value* weights = c.weights(1, {3, 0, 1, 2});
  Value* strides = b.ints(window.strides);
  Value* sizes = b.op(Op::Mul, {sizes_of(b, x, {2, 3}), strides});
  if (window.padding == Padding::Valid) {
    sizes = b.op(Op::Add, {sizes, b.op(Op::Sub, {sizes_of(b, weights, {2, 3}), strides})});
  }
  Value* shape = b.concat({sizes_of(b, x, {0}), sizes_of(b, weights, {1}), sizes}, 0);
  return finish_image(c, transposed_convolution(b, x, weights, c.bias(2, 0, 1), shape, window), 2);
}

Value* pooled(const Call& c, Op op, Value* x) {
  return pool(c.b, op, x, {c.integer("filter_height"), c.integer("filter_width")}, window_of(c, 2));
}

Results pools(Call& c) { return finish_image(c, pooled(c, c.op, image(c, 0, 2)), 2); }

Results l2_pool(Call& c) {
  Value* x = image(c, 0, 2);
  return finish_image(c, c.b.op(Op::Sqrt, {pooled(c, Op::AveragePool, c.b.op(Op::Mul, {x, x}))}), 2);
}

/// The side of the windows of MediaPipe's pooling with indices, which are squares that tile the image.
std::int64_t tile_size(const Call& c) {
  const std::int64_t side = c.integer("filter_width");
  const bool tiles = c.integer("filter_height") == side && window_of(c, 2).strides == Ints{side, side};
  if (!tiles || side < 1 || side > kMaxTileSize) refuse("its windows are not small squares that tile the image");
  return side;
}

/// An index counts the places of a window row by row, and is a float that is 0.1 too large.
Results pools_with_indices(Call& c) {
  Builder& b = c.b;
  const std::int64_t side = tile_size(c);
  for (const std::int64_t axis : {1, 2}) {
    if (static_size(c.raw(0), axis).value_or(0) % side != 0) refuse("its windows do not tile the image");
  }
  Value* windows = b.reshape(space_to_depth(b, c.real(0), side), {0, 0, 0, side * side, -1});
  Value* indices = b.cast(arg_extreme(b, Op::ArgMax, windows, 3, ElementType::Int64), ElementType::Float32);
  return Values{c.finish(b.reduce(Op::ReduceMax, windows, {3}, false)),
                b.op(Op::Add, {indices, scalar_like(b, indices, 0.1)})};
}

Results unpools(Call& c) {
  Builder& b = c.b;
  const std::int64_t side = tile_size(c);
  Value* places = b.constant(Tensor::from_ints(ElementType::Int32, {side * side, 1}, axes_from(0, side * side)));
  Value* chosen = b.op(Op::Equal, {b.unsqueeze(b.cast(c.raw(1), ElementType::Int32), {3}), places});
  Value* x = b.unsqueeze(c.real(0), {3});
  return depth_to_space(b, b.reshape(select(b, chosen, x, scalar_like(b, x, 0)), {0, 0, 0, -1}), side);
}

Results fully_connected(Call& c) {
  Builder& b = c.b;
  if (c.node.get_string("weights_format", "DEFAULT") != "DEFAULT") refuse("its weights are shuffled");
  if (c.flag("has_quant_spec")) refuse("it is quantised in a custom way");
  if (rank_of(c.raw(1)) != 2) refuse("its weights are not a matrix");
  Value* x = c.data(0);
  Value* bias = c.bias(2, 0, 1);
  const bool keeps_rank = c.flag("keep_num_dims") && x->rank() != 2U;
  if (keeps_rank && is_float(x->element())) {
    Value* product = apply(b, Op::MatMul, {x, c.weights(1, {1, 0})});
    return c.finish(bias != nullptr ? apply(b, Op::Add, {product, bias}) : product);
  }
  const std::optional<std::int64_t> depth = static_size(c.raw(1), 1);
  const bool is_matrix = x->rank() == 2U && depth && static_size(x, 1) == depth;
  Value* rows = is_matrix ? x : b.op(Op::Reshape, {x, b.concat({b.ints({-1}), sizes_of(b, c.raw(1), {1})}, 0)});
  Value* result =
      c.finish(apply(b, Op::Gemm, {c.real_from(rows, 0), c.weights(1), bias}, {{"transB", std::int64_t{1}}}));
  if (!keeps_rank) return result;
  return reshape(b, result, b.concat({sizes_of(b, x, axes_from(0, rank_of(x) - 1)), sizes_of(b, c.raw(1), {0})}, 0));
}

Results batch_product(Call& c) {
  const auto matrix = [&](std::size_t port, std::string_view adjoint) {
    if (!c.flag(adjoint)) return c.real(port);
    Ints perm = axes_from(0, rank_of(c.raw(port)));
    if (perm.size() < 2) refuse("an operand is not a matrix");
    std::iter_swap(perm.end() - 2, perm.end() - 1);
    return c.real(port, perm);
  };
  return apply(c.b, Op::MatMul, {matrix(0, "adj_x"), matrix(1, "adj_y")});
}

template <Interpolation interpolation>
Results resizes(Call& c) {
  return resize(c.b, c.in(0), c.raw(1), {interpolation, c.flag("align_corners"), c.flag("half_pixel_centers")});
}

Results normalizes_locally(Call& c) {
  return local_response_normalization(c.b, c.in(0), c.integer("radius"), c.node.get_float("bias", 0),
                                      c.node.get_float("alpha", 0), c.node.get_float("beta", 0));
}

using enum Kind;

// clang-format off
constexpr Lowering kLayerLowerings[] = {
    {"AVERAGE_POOL_2D", Quantizes, pools, Op::AveragePool},
    {"BATCH_MATMUL", Computes, batch_product},
    {"CONV_2D", Quantizes, conv_2d},
    {"CONV_3D", Quantizes, [](Call& c) { return convolves(c, {4, 3, 0, 1, 2}); }},
    {"CONV_3D_TRANSPOSE", Quantizes, [](Call& c) { return convolves_transposed(c, {4, 3, 0, 1, 2}); }},
    {"Convolution2DTransposeBias", Quantizes, convolves_transposed_with_bias},
    {"DEPTHWISE_CONV_2D", Quantizes, depthwise_conv_2d},
    {"FULLY_CONNECTED", Quantizes, fully_connected},
    {"L2_POOL_2D", Quantizes, l2_pool},
    {"LOCAL_RESPONSE_NORMALIZATION", Computes, normalizes_locally},
    {"MAX_POOL_2D", Quantizes, pools, Op::MaxPool},
    {"MaxPoolingWithArgmax2D", Quantizes, pools_with_indices},
    {"MaxUnpooling2D", Quantizes, unpools},
    {"RESIZE_BILINEAR", Computes, resizes<Interpolation::Bilinear>},
    {"RESIZE_NEAREST_NEIGHBOR", Moves, resizes<Interpolation::Nearest>},
    {"TRANSPOSE_CONV", Quantizes, [](Call& c) { return convolves_transposed(c, {3, 0, 1, 2}); }},
};
// clang-format on

}  // namespace

std::span<const Lowering> layer_lowerings() { return kLayerLowerings; }

}  // namespace lathe::core::tflite
