#pragma once

// Exporters group and order the same formula in many ways, so fusions match what a group of nodes computes, as a
// product or a polynomial, and not how it is written.

#include <array>
#include <optional>
#include <vector>

#include "rewrite/rewriter.h"

namespace lathe::core::simplify::fusion {

using rewrite::Rewriter;
using Nodes = std::vector<Node*>;

/// The value of a float constant with one element.
std::optional<double> scalar(const Value* value);
/// Whether `found` is `wanted`, as far as a few roundings to `type` allow.
bool is_near(double found, double wanted, ElementType type);
/// The other input of a node with two.
Value* other_input(const Node& node, const Value* input);
/// The only user of the node's output, if that is the standard operator `op`.
Node* sole_user(const Node& node, Op op);
/// The node, its only user, that one's only user, and so on: the places where a pattern around it might end.
Nodes possible_ends(Node& node);
/// Whether the node's `axis` is the last of its first input.
bool works_on_last_axis(const Node& node);

/// Whether `nodes` lie in the graph of `end`, and nothing else reads any of them but `end`: they go if it does.
bool is_closed(const Nodes& nodes, const Node& end);
/// The same, where the constants among their inputs do not raise the rank of `x` either.
bool is_function_of(const Value& x, const Nodes& nodes, const Node& end);

/// coefficient * (product of `above`) / (product of `below`).
struct Product {
  double coefficient = 1;
  Values above;
  Values below;
  Nodes nodes;
};

/// Takes apart the Mul, Div, Reciprocal and Neg nodes that give `value` and nothing else.
Product as_product(Value* value);

/// scale * base + offset.
struct Line {
  Value* base;
  double scale = 1;
  double offset = 0;
  Nodes nodes;
};

/// Takes off the arithmetic with scalars that gives `value`, as far as each result has one use.
Line as_line(Value* value);

/// Coefficients, from the constant one up.
using Cubic = std::array<double, 4>;

/// `value` as a polynomial in `x`. Adds the nodes between them to `nodes`.
std::optional<Cubic> as_cubic(Value* value, const Value* x, Nodes& nodes);

/// Builds nodes that are to be kept whole.
class Spelling {
 public:
  explicit Spelling(Rewriter& rewriter) : rewriter_(rewriter) {}

  Value* op(Op op, const Values& inputs) { return note(rewriter_.op(op, inputs)); }
  /// With a scalar of the same type as the second input.
  Value* op(Op op, Value* x, double number) { return this->op(op, {x, rewriter_.scalar(x->element(), number)}); }
  Value* note(Value* result);
  bool replace(Node& old, Value* value);

 private:
  Rewriter& rewriter_;
  Nodes nodes_;
};

/// A vector that holds the size of an axis of `value`. It is read from a model's input where one has that size, so
/// that all layers share the node.
Value* size_of_axis(Rewriter& rewriter, Value* value, std::size_t axis);

/// [batch, length, heads, size] as [batch, length, heads * size].
Value* joined_heads(Rewriter& rewriter, Value* x, std::int64_t heads, std::int64_t size);

// The rewrites, and the nodes around `anchor` that runtimes fuse, if any.

bool fuse_normalization(Node& anchor, Rewriter& rewriter);
bool fuse_gelu(Node& anchor, Rewriter& rewriter);
bool fuse_hard_sigmoid(Node& anchor, Rewriter& rewriter);
bool fuse_hard_swish(Node& anchor, Rewriter& rewriter);
bool fuse_softplus(Node& anchor, Rewriter& rewriter);
bool fuse_mish(Node& anchor, Rewriter& rewriter);
bool fuse_swish(Node& anchor, Rewriter& rewriter);
bool fuse_rotary_embedding(Node& anchor, Rewriter& rewriter);
bool fuse_attention(Node& anchor, Rewriter& rewriter);
bool move_cache_into_attention(Node& attention, Rewriter& rewriter);
bool pack_attention_heads(Node& attention, Rewriter& rewriter);
Nodes fusible_normalization(Node& anchor);
Nodes fusible_activation(Node& anchor);

/// Appends `more` to `nodes`.
inline void add_nodes(Nodes& nodes, const Nodes& more) { nodes.insert(nodes.end(), more.begin(), more.end()); }

}  // namespace lathe::core::simplify::fusion
