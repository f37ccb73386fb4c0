// Softmax(scale * Q K' + mask) V.

#include "simplify/fusion/attention.h"

#include <algorithm>
#include <cmath>

#include "ops/axes.h"
#include "ops/registry.h"

namespace lathe::core::simplify::fusion {
namespace {

/// The standard takes the root of the scale.
bool is_usable_scale(double scale) { return scale > 0 && std::isnormal(static_cast<float>(scale)); }

/// `value` without the scalar factors that it alone has.
Value* unscaled(Value* value, double& scale, Nodes& nodes) {
  const Line line = as_line(value);
  if (line.offset != 0 || line.base->rank() != value->rank()) return value;
  scale *= line.scale;
  add_nodes(nodes, line.nodes);
  return line.base;
}

/// An Einsum as Transpose(MatMul(Transpose(a, left), Transpose(b, right)), result).
struct ProductAxes {
  Ints left;
  Ints right;
  Ints result;
};

/// The perm that takes the subscripts `from` to `to`; nothing unless both are the same different letters.
std::optional<Ints> subscript_perm(std::string_view from, std::string_view to) {
  Ints perm;
  for (const char letter : to) perm.push_back(static_cast<std::int64_t>(from.find(letter)));
  const Ints axes = ops::all_axes(from.size());
  return std::is_permutation(perm.begin(), perm.end(), axes.begin(), axes.end()) ? std::optional(perm) : std::nullopt;
}

/// With the input `side` as the left factor. The batch axes keep the order of that one, or else of the result, which
/// must then need no Transpose.
std::optional<ProductAxes> einsum_as_product(const Node& node, std::size_t side, bool as_result = false) {
  if (!node.is(Op::Einsum) || node.inputs().size() != 2 || node.output()->rank() > 4) return std::nullopt;
  std::string equation(ops::get_string(node, "equation"));
  std::erase(equation, ' ');
  const std::size_t rank = node.output()->rank().value_or(0);
  if (rank < 3 || equation.size() != 3 * rank + 3 || equation[rank] != ',' || equation[2 * rank + 1] != '-') return {};
  const std::string a = equation.substr(side * (rank + 1), rank);
  const std::string b = equation.substr((1 - side) * (rank + 1), rank);
  const std::string result = equation.substr(2 * rank + 3);
  const std::size_t summed = a.find_first_not_of(result);
  const std::size_t column = b.find_first_not_of(a);
  if (summed == std::string::npos || column == std::string::npos) return std::nullopt;
  const std::string rows = (as_result ? result : a).substr(0, rank - 1);
  const auto left = subscript_perm(a, rows + a[summed]);
  const auto right = subscript_perm(b, rows.substr(0, rank - 2) + a[summed] + b[column]);
  const auto order = subscript_perm(rows + b[column], result);
  return left && right && order ? std::optional(ProductAxes{*left, *right, *order}) : std::nullopt;
}

bool match_scores(Attention& found, Value* scores, Rewriter& rewriter) {
  if (match_product(found, scores, rewriter)) return true;
  Node* masking = scores->producer();
  if (masking == nullptr || (!masking->is(Op::Add) && !masking->is(Op::Where))) return false;
  found.nodes.push_back(masking);
  for (const std::size_t side : {0, 1}) {
    if (masking->is(Op::Add) && match_product(found, masking->input(side), rewriter)) {
      found.mask = masking->input(1 - side);
    } else if (masking->is(Op::Where) && scalar(masking->input(2 - side)) == -HUGE_VAL &&
               match_product(found, masking->input(1 + side), rewriter)) {
      found.mask = masking->input(0);
      found.mask_inverted = side == 1;
    }
    if (found.mask != nullptr) return true;
  }
  return false;
}

/// From the Softmax to the product with the values.
bool match_weights(Attention& found, Node& softmax, Rewriter& rewriter) {
  Node* weights = &softmax;
  for (const Use use : softmax.output()->uses().first(softmax.output()->uses().size() == 2 ? 2 : 0)) {
    Node* where = use.node->is(Op::IsNaN) ? sole_user(*use.node, Op::Where) : nullptr;
    if (where == nullptr || scalar(where->input(1)) != 0 || where->input(2) != softmax.output()) continue;
    add_nodes(found.nodes, {use.node, where});
    found.zeroes_nan = true;
    weights = where;
  }
  if (Node* cast = sole_user(*weights, Op::Cast)) {
    found.nodes.push_back(cast);
    weights = cast;
  }
  found.end = sole_user(*weights, Op::MatMul);
  if (found.end == nullptr) found.end = sole_user(*weights, Op::Einsum);
  if (found.end == nullptr) return false;
  found.nodes.push_back(found.end);
  const std::size_t side = found.end->input(0) == weights->output() ? 0 : 1;
  found.value = found.end->input(1 - side);
  if (found.end->is(Op::MatMul)) return side == 0;
  const auto product = einsum_as_product(*found.end, side);
  if (!product || !ops::is_identity(product->left)) return false;
  found.value = rewriter.transpose(found.value, product->right);
  found.end_perm = product->result;
  return true;
}

/// MatMul broadcasts; the operator only shares one head of keys and values among all queries.
bool shapes_suit(const Attention& found) {
  const std::size_t rank = found.query->rank().value_or(0);
  if ((rank != 3 && rank != 4) || found.key->rank() != rank || found.value->rank() != rank) return false;
  Shape scores = *found.query->shape();
  const Shape& key = *found.key->shape();
  const Shape& value = *found.value->shape();
  if (scores[0] != key[0] || scores[0] != value[0]) return false;
  if (rank == 4 && (key[1] != value[1] || (key[1] != scores[1] && key[1] != 1))) return false;
  // An Einsum also broadcasts the axis that it sums over.
  const bool has_einsum =
      std::any_of(found.nodes.begin(), found.nodes.end(), [](auto* n) { return n->is(Op::Einsum); });
  if (has_einsum && (scores.back() != key[rank - 2] || key.back() != value[rank - 2])) return false;
  scores.back() = key.back();
  return found.mask == nullptr || (found.mask->shape() != nullptr && broadcasts_into(*found.mask->shape(), scores));
}

std::optional<Attention> match_attention(Node& softmax, Rewriter& rewriter) {
  if (!works_on_last_axis(softmax)) return std::nullopt;
  Attention found;
  found.nodes = {&softmax};
  Value* scores = softmax.input(0);
  if (Node* cast = scores->producer(Op::Cast); cast != nullptr && scores->element() == ElementType::Float32) {
    found.nodes.push_back(cast);
    scores = cast->input(0);
  }
  if (!match_weights(found, softmax, rewriter) || !match_scores(found, scores, rewriter) ||
      !is_closed(found.nodes, *found.end))
    return {};
  return found.end->output()->rank() == found.query->rank() ? std::optional(found) : std::nullopt;
}

/// Some models scale the queries before they split the heads, which shows only once those are packed.
bool absorb_query_scale(Node& attention, Rewriter& rewriter) {
  double scale = ops::get_float(attention, "scale");
  Nodes nodes;
  Values inputs = attention.inputs();
  inputs[0] = unscaled(inputs[0], scale, nodes);
  if (nodes.empty() || !is_usable_scale(scale) || attention.outputs().size() > 3) return false;
  Attributes attributes = attention.attributes();
  set_attribute(attributes, {"scale", static_cast<float>(scale)});
  return rewriter.replace(attention,
                          rewriter.node(Op::Attention, inputs, attributes, attention.outputs().size())->outputs());
}

}  // namespace

bool match_product(Attention& found, Value* scores, Rewriter& rewriter) {
  double scale = 1;
  Nodes nodes;
  Node* node = unscaled(scores, scale, nodes)->producer();
  if (node == nullptr) return false;
  for (const std::size_t side : {0, 1}) {
    // Of the two ways to read an Einsum, one has the keys last in the scores.
    const auto product = node->is(Op::MatMul) ? ProductAxes() : einsum_as_product(*node, side, true);
    if (!product) continue;
    found.query = rewriter.transpose(unscaled(node->input(side), scale, nodes), product->left);
    found.key = rewriter.transpose(unscaled(node->input(1 - side), scale, nodes), product->right);
    found.scale = scale;
    found.nodes.push_back(node);
    add_nodes(found.nodes, nodes);
    return true;
  }
  return false;
}

Value* untransposed_key(const Attention& found, Rewriter& rewriter) {
  Ints perm = ops::all_axes(found.key->shape()->size());
  Value* source = found.key;
  const Node* transpose = source->producer(Op::Transpose);
  if (const auto own = transpose != nullptr ? ops::perm_of(*transpose) : std::nullopt) {
    perm = *own;
    source = transpose->input(0);
  }
  std::swap(perm[perm.size() - 2], perm.back());
  return rewriter.transpose(source, perm);
}

void set_attribute(Attributes& attributes, Attribute attribute) {
  std::erase_if(attributes, [&](const Attribute& old) { return old.name == attribute.name; });
  attributes.push_back(std::move(attribute));
}

Value* attention_operator(const Attention& found, const Node& softmax, Rewriter& rewriter) {
  const ElementType type = found.query->element();
  const bool typed = (type == ElementType::Float32 || type == ElementType::Float16) && found.value->element() == type;
  if (!typed || !is_usable_scale(found.scale) || !shapes_suit(found)) return nullptr;
  const Shape sizes = {element_count(*found.query->shape()), element_count(*found.value->shape())};
  if (sizes[0] == 0 || sizes[1] == 0) return nullptr;
  // The operator gives zeros for a masked row, but hands on a NaN of the product, which the guard does not.
  const auto is_ordinary = [&](const Value* value) { return rewriter.ordinary_ranges().facts(*value).is_ordinary(); };
  if (found.zeroes_nan && rewriter.math() != Math::Fast && !(is_ordinary(found.query) && is_ordinary(found.key)))
    return nullptr;
  rewriter.move_to(softmax.graph(), found.end);
  Value* mask = operator_mask(found, rewriter);
  if (found.mask != nullptr && mask == nullptr) return nullptr;

  Values inputs = {found.query, untransposed_key(found, rewriter), found.value, mask};
  share_heads(inputs[1], inputs[2]);
  Attributes attributes = {{"scale", static_cast<float>(found.scale)}};
  if (softmax.output()->element() != found.query->element())
    attributes.emplace_back("softmax_precision", std::int64_t{1});
  if (found.query->rank() == 3) {
    attributes.emplace_back("q_num_heads", std::int64_t{1});
    attributes.emplace_back("kv_num_heads", std::int64_t{1});
  }
  Value* result = rewriter.op(Op::Attention, inputs, attributes);
  const bool may_fail =
      rewriter.model().premises.empty_inputs && rewriter.target().may_fail_on_empty(*result->producer());
  return may_fail ? nullptr : result;
}

bool fuse_attention(Node& anchor, Rewriter& rewriter) {
  if (anchor.is(Op::Attention)) return absorb_query_scale(anchor, rewriter);
  if (!rewriter.can_run(Op::Attention, ElementType::Float32)) return false;
  const auto found = match_attention(anchor, rewriter);
  if (!found) return fuse_regrouped_attention(anchor, rewriter);
  Value* result = attention_operator(*found, anchor, rewriter);
  return result != nullptr && rewriter.replace(*found->end, rewriter.transpose(result, found->end_perm));
}

}  // namespace lathe::core::simplify::fusion
