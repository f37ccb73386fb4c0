// Convolutions, pools and matrix products.
//
// Transposes and Reshapes go outside the DequantizeLinear and QuantizeLinear around each operator, since ONNX Runtime
// fuses the three into an integer kernel only where they are neighbours.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/images.h"
#include "formats/lowering/reductions.h"
#include "formats/tflite/site.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;

constexpr std::int64_t kMaxTileSize = 64;

/// The window of an operator with `count` spatial axes, for an input that has its channels first.
Window window_of(const Site& s, std::int64_t count) {
  const std::string_view padding = s.text("padding");
  if (padding != "SAME" && padding != "VALID") refuse("its padding is neither SAME nor VALID");
  Window window{.padding = padding == "SAME" ? Padding::Same : Padding::Valid, .channels_first = true};
  for (const char axis : std::string_view("dhw").substr(3 - count)) {
    window.strides.push_back(s.integer(std::string("stride_") + axis));
    window.dilations.push_back(s.integer(std::string("dilation_") + axis + "_factor", 1));
  }
  return window;
}

Value* image(const Site& s, std::size_t port, std::int64_t count) {
  return s.real(port, count == 2 ? Ints{0, 3, 1, 2} : Ints{0, 4, 1, 2, 3});
}

Value* finish_image(const Site& s, Value* real, std::int64_t count) {
  return to_channels_last(s.b, s.finish(real), count + 2);
}

Results convolves(const Site& s, const Ints& weights_perm, std::int64_t groups = 0) {
  const std::int64_t count = std::ssize(weights_perm) - 2;
  Value* x = image(s, 0, count);
  Value* weights = s.weights(1, weights_perm);
  return finish_image(s, convolution(s.b, x, weights, s.bias(2, 0, 1), window_of(s, count), groups), count);
}

/// The channels that the file declares for an input whose own are not known.
std::optional<std::int64_t> input_channels(const Site& s) {
  const std::optional<std::int64_t> inferred = static_size(s.raw(0), -1);
  return inferred ? inferred : static_size(&s.operand(0), -1);
}

Results conv_2d(Site& s) {
  const std::optional<std::int64_t> channels = input_channels(s);
  const std::int64_t per_group = static_size(s.raw(1), -1).value_or(0);
  return convolves(s, {0, 3, 1, 2}, channels && per_group > 0 ? *channels / per_group : 0);
}

Results depthwise_conv_2d(Site& s) {
  if (static_size(s.raw(1), 0) != 1) refuse("its weights do not have the shape [1, height, width, channels]");
  std::optional<std::int64_t> channels = input_channels(s);
  if (!channels && s.integer("depth_multiplier") > 0 && static_size(s.raw(1), -1)) {
    channels = *static_size(s.raw(1), -1) / s.integer("depth_multiplier");
  }
  if (!channels) refuse("the number of its channels is not known");
  return convolves(s, {3, 0, 1, 2}, *channels);
}

Results convolves_transposed(const Site& s, const Ints& weights_perm) {
  const std::int64_t count = std::ssize(weights_perm) - 2;
  Ints order = axes_from(0, count + 2);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  Value* shape = s.b.op(Op::Gather, {index_vector(s.b, s.raw(0)), s.b.ints(order)});
  Value* x = image(s, 2, count);
  Value* weights = s.weights(1, weights_perm);
  return finish_image(s, transposed_convolution(s.b, x, weights, s.bias(3, 2, 1), shape, window_of(s, count)), count);
}

/// MediaPipe's transposed convolution, whose result is as large as its padding allows.
Results convolves_transposed_with_bias(Site& s) {
  Builder& b = s.b;
  const Window window = window_of(s, 2);
  Value* x = image(s, 0, 2);
  Value* weights = s.weights(1, {3, 0, 1, 2});
  Value* strides = b.ints(window.strides);
  Value* sizes = b.op(Op::Mul, {sizes_of(b, x, {2, 3}), strides});
  if (window.padding == Padding::Valid) {
    sizes = b.op(Op::Add, {sizes, b.op(Op::Sub, {sizes_of(b, weights, {2, 3}), strides})});
  }
  Value* shape = b.concat({sizes_of(b, x, {0}), sizes_of(b, weights, {1}), sizes}, 0);
  return finish_image(s, transposed_convolution(b, x, weights, s.bias(2, 0, 1), shape, window), 2);
}

Value* pooled(const Site& s, Op op, Value* x) {
  return pool(s.b, op, x, {s.integer("filter_height"), s.integer("filter_width")}, window_of(s, 2));
}

Results pools(Site& s) { return finish_image(s, pooled(s, s.same, image(s, 0, 2)), 2); }

Results l2_pool(Site& s) {
  Value* x = image(s, 0, 2);
  return finish_image(s, s.b.op(Op::Sqrt, {pooled(s, Op::AveragePool, s.b.op(Op::Mul, {x, x}))}), 2);
}

/// The side of the windows of MediaPipe's pooling with indices, which are squares that tile the image.
std::int64_t tile_size(const Site& s) {
  const std::int64_t side = s.integer("filter_width");
  const bool tiles = s.integer("filter_height") == side && window_of(s, 2).strides == Ints{side, side};
  if (!tiles || side < 1 || side > kMaxTileSize) refuse("its windows are not small squares that tile the image");
  return side;
}

/// An index counts the places of a window row by row, and is a float that is 0.1 too large.
Results pools_with_indices(Site& s) {
  Builder& b = s.b;
  const std::int64_t side = tile_size(s);
  for (const std::int64_t axis : {1, 2}) {
    if (static_size(s.raw(0), axis).value_or(0) % side != 0) refuse("its windows do not tile the image");
  }
  Value* windows = b.reshape(space_to_depth(b, s.real(0), side), {0, 0, 0, side * side, -1});
  Value* indices = b.cast(arg_extreme(b, Op::ArgMax, windows, 3, ElementType::Int64), ElementType::Float32);
  return Values{s.finish(b.reduce(Op::ReduceMax, windows, {3}, false)),
                b.op(Op::Add, {indices, scalar_like(b, indices, 0.1)})};
}

Results unpools(Site& s) {
  Builder& b = s.b;
  const std::int64_t side = tile_size(s);
  Value* places = b.constant(Tensor::from_ints(ElementType::Int32, {side * side, 1}, axes_from(0, side * side)));
  Value* chosen = b.op(Op::Equal, {b.unsqueeze(b.cast(s.raw(1), ElementType::Int32), {3}), places});
  Value* x = b.unsqueeze(s.real(0), {3});
  return depth_to_space(b, b.reshape(select(b, chosen, x, scalar_like(b, x, 0)), {0, 0, 0, -1}), side);
}

Results fully_connected(Site& s) {
  Builder& b = s.b;
  if (s.text("weights_format", "DEFAULT") != "DEFAULT") refuse("its weights are shuffled");
  if (s.flag("has_quant_spec")) refuse("it is quantised in a custom way");
  if (rank_of(s.raw(1)) != 2) refuse("its weights are not a matrix");
  Value* x = s.data(0);
  Value* bias = s.bias(2, 0, 1);
  const bool keeps_rank = s.flag("keep_num_dims") && x->rank() != 2U;
  if (keeps_rank && is_float(x->element())) {
    Value* product = apply(b, Op::MatMul, {x, s.weights(1, {1, 0})});
    return s.finish(bias != nullptr ? apply(b, Op::Add, {product, bias}) : product);
  }
  const std::optional<std::int64_t> depth = static_size(s.raw(1), 1);
  const bool is_matrix = x->rank() == 2U && depth && static_size(x, 1) == depth;
  Value* rows = is_matrix ? x : b.op(Op::Reshape, {x, b.concat({b.ints({-1}), sizes_of(b, s.raw(1), {1})}, 0)});
  Value* result =
      s.finish(apply(b, Op::Gemm, {s.real_from(rows, 0), s.weights(1), bias}, {{"transB", std::int64_t{1}}}));
  if (!keeps_rank) return result;
  return reshape(b, result, b.concat({sizes_of(b, x, axes_from(0, rank_of(x) - 1)), sizes_of(b, s.raw(1), {0})}, 0));
}

Results batch_product(Site& s) {
  const auto matrix = [&](std::size_t port, std::string_view adjoint) {
    if (!s.flag(adjoint)) return s.real(port);
    Ints perm = axes_from(0, rank_of(s.raw(port)));
    if (perm.size() < 2) refuse("an operand is not a matrix");
    std::iter_swap(perm.end() - 2, perm.end() - 1);
    return s.real(port, perm);
  };
  return s.op(Op::MatMul, {matrix(0, "adj_x"), matrix(1, "adj_y")});
}

template <Interpolation interpolation>
Results resizes(Site& s) {
  return resize(s.b, s.in(0), s.raw(1), {interpolation, s.flag("align_corners"), s.flag("half_pixel_centers")});
}

Results normalizes_locally(Site& s) {
  return local_response_normalization(s.b, s.in(0), s.integer("radius"), s.number("bias"), s.number("alpha"),
                                      s.number("beta"));
}

using enum Kind;

// clang-format off
constexpr Lowering kLayerLowerings[] = {
    {"AVERAGE_POOL_2D", Quantizes, pools, Op::AveragePool},
    {"BATCH_MATMUL", Computes, batch_product},
    {"CONV_2D", Quantizes, conv_2d},
    {"CONV_3D", Quantizes, [](Site& s) { return convolves(s, {4, 3, 0, 1, 2}); }},
    {"CONV_3D_TRANSPOSE", Quantizes, [](Site& s) { return convolves_transposed(s, {4, 3, 0, 1, 2}); }},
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
    {"TRANSPOSE_CONV", Quantizes, [](Site& s) { return convolves_transposed(s, {3, 0, 1, 2}); }},
};
// clang-format on

}  // namespace

std::span<const Lowering> layer_lowerings() { return kLayerLowerings; }

}  // namespace lathe::core::tflite
