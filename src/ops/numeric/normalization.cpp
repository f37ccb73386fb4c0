// Normalisation, and the losses.

#include <algorithm>

#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

void infer_batch_normalization(Inference& in) {
  same_shape(in);
  const Shape* x = shape_of_least_rank(in, 0, 1);
  Shape statistics = {x == nullptr ? Dim() : x->size() > 1 ? (*x)[1] : 1};
  // Before opset 9 there may be statistics for each position too.
  if (in.get_int("spatial") == 0) {
    if (x == nullptr || x->size() < 2) return;
    statistics.assign(x->begin() + 1, x->end());
  }
  for (std::size_t port = 1; port <= 4; ++port) {
    require_shape(in, port, statistics);
    in.set_shape(port, in.shape(3) != nullptr ? *in.shape(3) : statistics);
  }
}

void infer_instance_normalization(Inference& in) {
  same_shape(in);
  const Shape* x = shape_of_least_rank(in, 0, 2);
  if (x == nullptr) return;
  require_shape(in, 1, {(*x)[1]});
  require_shape(in, 2, {(*x)[1]});
}

void infer_group_normalization(Inference& in) {
  same_shape(in);
  const std::int64_t groups = positive_attribute(in, "num_groups");
  const Shape* x = shape_of_least_rank(in, 0, 2);
  if (x != nullptr) agree(in, 0, floor_mod((*x)[1], groups), "the remainder of the channels over the groups");
}

void infer_layer_normalization(Inference& in) {
  same_shape(in);
  if (in.node.is(Op::RMSNormalization)) in.set_element(0, in.element(1));
  const ElementType stash = element_attribute(in, "stash_type", ElementType::Float32);
  in.set_element(1, stash);
  in.set_element(2, stash);
  if (in.shape(0) == nullptr) return;
  Shape shape = *in.shape(0);
  const auto first = shape.begin() + static_cast<std::ptrdiff_t>(in.axis(in.get_int("axis"), shape.size()));
  const Dim normalized = element_count(Shape(first, shape.end()));
  for (const std::size_t port : {1, 2}) {
    // ONNX Runtime has taken any shape with an element for each that is normalised.
    const Shape* weights = in.shape(port);
    if (weights != nullptr && never_equal(element_count(*weights), normalized)) require_broadcast(in, port, shape);
  }
  std::fill(first, shape.end(), 1);
  in.set_shape(1, shape);
  in.set_shape(2, shape);
}

void infer_lp_normalization(Inference& in) {
  if (const Shape* x = in.shape(0)) in.axis(in.get_int("axis"), x->size());
  same_shape(in);
}

void infer_loss(Inference& in) {
  std::optional<Shape> losses = in.type(1).shape;
  if (const Shape* scores = shape_of_least_rank(in, 0, 2)) {
    losses = *scores;
    losses->erase(losses->begin() + 1);
    require_shape(in, 1, *losses);
  }
  in.set_shape(0, in.get_string("reduction") == "none" ? losses : Shape());
  in.set_shape(1, in.type(0).shape);
}

constexpr Operator kNormalizationOperators[] = {
    {Op::BatchNormalization, infer_batch_normalization, nullptr, kNormalizes | kLayer},
    {Op::GroupNormalization, infer_group_normalization, nullptr, kNormalizes | kLayer | bounded_by({1, 2})},
    {Op::InstanceNormalization, infer_instance_normalization, nullptr, kNormalizes | kLayer | bounded_by({1, 2})},
    {Op::LayerNormalization, infer_layer_normalization, nullptr, kNormalizes | kLayer | bounded_by({1, 2})},
    {Op::LpNormalization, infer_lp_normalization, nullptr, kBounded | singular_at({0})},
    {Op::LRN, same_shape, nullptr, kLayer},
    {Op::MeanVarianceNormalization, same_shape, nullptr, kBounded | singular_at({0})},
    {Op::NegativeLogLikelihoodLoss, infer_loss, nullptr, kGrows},
    {Op::RMSNormalization, infer_layer_normalization, nullptr, kNormalizes | kLayer | bounded_by({1, 2})},
    {Op::SoftmaxCrossEntropyLoss, infer_loss, nullptr, kGrows},
};

}  // namespace

Family normalization_family() { return kNormalizationOperators; }

}  // namespace lathe::core::ops::numeric
