// Transpose(Reshape(x W) + B), for several W and B on one x, is one product and a Split along the heads.
//
// That is how TFLite spells the query, the key and the value of Keras's attention. Other exporters add the bias before
// they reshape. Runtimes fuse that order as it is, so it is left alone.

#include <optional>

#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

/// More readers of one value are not looked through, so that time stays linear in the graph.
constexpr std::size_t kMostProjectionReaders = 16;

struct Projection {
  Node* product;
  Node* view;
  Node* end;
  Value* bias;  // [heads, size of a head]
  Ints target;
};

/// The one node that reads the result of `node`, at its first input.
Node* next_in_chain(const Node* node, Op op, const Rewriter& rewriter) {
  Node* next = node != nullptr ? node->output()->sole_user() : nullptr;
  const bool fits =
      next != nullptr && next->is(op) && next->input(0) == node->output() && &next->graph() == &node->graph();
  return fits && !rewriter.is_kept(*next) ? next : nullptr;
}

std::optional<Projection> match_projection(Node& product, const Rewriter& rewriter) {
  Node* view =
      product.is(Op::MatMul) && !rewriter.is_kept(product) ? next_in_chain(&product, Op::Reshape, rewriter) : nullptr;
  const Node* sum = next_in_chain(view, Op::Add, rewriter);
  Node* end = next_in_chain(sum, Op::Transpose, rewriter);
  if (end == nullptr || view->input(1) == nullptr || end->get<Ints>("perm") == nullptr) return std::nullopt;
  const Tensor* weights = product.input(1)->constant();
  const Tensor* target = view->input(1)->constant();
  const Tensor* bias = sum->input(1)->constant();
  if (weights == nullptr || target == nullptr || bias == nullptr || product.input(1)->uses().size() != 1)
    return std::nullopt;
  if (product.input(0)->rank() != 3U || weights->rank() != 2 || target->count() != 4 || end->output()->rank() != 4U)
    return std::nullopt;
  const Ints sizes = target->to_ints();
  if (bias->dims() != Ints{sizes[2], sizes[3]} || bias->count() == 0 || bias->count() != weights->dims()[1])
    return std::nullopt;
  return Projection{&product, view, end, sum->input(1), sizes};
}

bool are_alike(const Projection& a, const Projection& b) {
  return &a.product->graph() == &b.product->graph() && a.product->input(0) == b.product->input(0) &&
         a.target[0] == b.target[0] && a.target[1] == b.target[1] && a.target[3] == b.target[3] &&
         a.view->get_int("allowzero", 0) == b.view->get_int("allowzero", 0);
}

bool join_projections(Node& product, Rewriter& rewriter) {
  const std::optional<Projection> first = match_projection(product, rewriter);
  Value* x = product.input(0);
  // Attention takes the three apart, with no views at all.
  if (!first || x->uses().size() > kMostProjectionReaders || rewriter.can_run(Op::Attention, x->element()))
    return false;
  std::vector<Projection> all;
  Values weights;
  Values biases;
  Ints heads;
  Ints target{first->target[0], first->target[1], 0, first->target[3]};
  for (const Use& use : x->uses()) {
    const std::optional<Projection> other = match_projection(*use.node, rewriter);
    if (!other || !are_alike(*first, *other)) continue;
    all.push_back(*other);
    weights.push_back(other->product->input(1));
    biases.push_back(other->bias);
    heads.push_back(other->target[2]);
    target[2] += heads.back();
  }
  if (all.size() < 2) return false;

  const Ints heads_first{0, 2, 1, 3};
  Value* joint = rewriter.op(Op::MatMul, {x, rewriter.concat(weights, 1)});
  joint = rewriter.op(Op::Add, {joint, rewriter.reshape(rewriter.concat(biases, 0), {-1})});
  const Values parts = rewriter.split(
      rewriter.transpose(rewriter.like(*first->view, {joint, rewriter.ints(target)}), heads_first), 1, heads);
  bool changed = false;
  for (std::size_t i = 0; i < all.size() && (i == 0 || changed); ++i) {
    Ints rest;
    for (const std::int64_t axis : *all[i].end->get<Ints>("perm"))
      rest.push_back(heads_first.at(static_cast<std::size_t>(axis)));
    changed |= rewriter.replace(*all[i].end, rewriter.transpose(parts[i], rest));
  }
  return changed;
}

}  // namespace

Rewrite projection_joining() {
  return {"join-projections", "Make one product of those that cut the same value into heads",
          Math::Safe,         Phase::Algebra,
          {Op::MatMul},       join_projections};
}

}  // namespace lathe::core::simplify
