#include "simplify/fusion/fusion.h"

#include "simplify/fusion/pattern.h"

namespace lathe::core::simplify {

std::vector<rewrite::Rewrite> fusion_rewrites() {
  using namespace fusion;
  constexpr auto kFusion = rewrite::Phase::Fusion;
  constexpr Math kSafe = Math::Safe;
  // Each is tried on the rarest operator of its pattern, so that plain arithmetic costs nothing here.
  const std::vector<Op> clamps = {Op::Clip, Op::Min, Op::Max};
  return {
      {"fuse-normalization",
       "a spelt-out LayerNormalization, RMSNormalization or InstanceNormalization",
       kSafe,
       kFusion,
       {Op::Sqrt, Op::Pow},
       fuse_normalization},
      {"fuse-gelu", "a Gelu spelt out with Erf or Tanh", kSafe, kFusion, {Op::Erf, Op::Tanh}, fuse_gelu},
      {"fuse-hard-sigmoid", "a line clipped to 0 and 1 is HardSigmoid", kSafe, kFusion, clamps, fuse_hard_sigmoid},
      {"fuse-hard-swish", "x*HardSigmoid(x) is HardSwish", kSafe, kFusion, {Op::HardSigmoid}, fuse_hard_swish},
      {"fuse-softplus", "Log(1+Exp(x)) is Softplus", kSafe, kFusion, {Op::Log, Op::Log1p, Op::Softplus}, fuse_softplus},
      {"fuse-mish", "x*Tanh(Softplus(x)) is Mish", kSafe, kFusion, {Op::Tanh}, fuse_mish},
      {"fuse-swish",
       "x*Sigmoid(k*x) is Swish, which ONNX Runtime runs slower",
       kSafe,
       kFusion,
       {Op::Sigmoid},
       fuse_swish,
       0,
       true},
      {"fuse-rotary-embedding",
       "pairs rotated by a cosine and a sine are RotaryEmbedding",
       kSafe,
       kFusion,
       {Op::Neg},
       fuse_rotary_embedding},
      {"fuse-attention",
       "Softmax(Q*K'*scale+mask)*V is Attention",
       kSafe,
       kFusion,
       {Op::Softmax, Op::Attention},
       fuse_attention},
      {"attention-cache",
       "Attention appends to its cache of keys and values itself",
       Math::Exact,
       kFusion,
       {Op::Attention},
       move_cache_into_attention},
      {"pack-attention-heads",
       "Attention splits and joins its heads itself",
       Math::Exact,
       kFusion,
       {Op::Attention},
       pack_attention_heads},
      {"keep-fusible",
       "shields the normalisations and activations that runtimes fuse from other rules",
       Math::Exact,
       kFusion,
       {Op::Sqrt, Op::Erf, Op::Tanh, Op::Sigmoid},
       [](Node& node, Rewriter& rewriter) {
         rewriter.keep_whole(node.is(Op::Sqrt) ? fusible_normalization(node) : fusible_activation(node));
         return false;
       }},
  };
}

}  // namespace lathe::core::simplify
