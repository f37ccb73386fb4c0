#pragma once

// The passes of this folder, and what they have in common.

#include <optional>

#include "rewrite/rewriter.h"

namespace lathe::core::simplify::control {

using rewrite::Rewriter;

bool inline_known_branch(Node& node, Rewriter& rewriter);
bool swap_negated_branches(Node& node, Rewriter& rewriter);
bool forward_branch_results(Node& node, Rewriter& rewriter);
bool drop_branch_results(Node& node, Rewriter& rewriter);

bool forward_carried_values(Node& node, Rewriter& rewriter);
bool drop_loop_results(Node& node, Rewriter& rewriter);
bool hoist_invariants(Node& node, Rewriter& rewriter);
bool unroll_loop(Node& node, Rewriter& rewriter);

bool construct_sequence(Node& node, Rewriter& rewriter);
bool read_sequence(Node& node, Rewriter& rewriter);
bool split_sequence(Node& node, Rewriter& rewriter);
bool read_optional(Node& node, Rewriter& rewriter);

/// A Loop, or a Scan from opset 9 on, whose body matches it value for value.
struct LoopView {
  /// Nothing for any other node.
  static std::optional<LoopView> of(Node& node);

  Node& node;
  Graph& body;
  std::size_t carried;      // The node's first outputs. The rest are stacked from all iterations.
  std::size_t first_input;  // Of the carried values, in the node and in the body.
  std::size_t first_next;   // Of the body's outputs, the one that belongs to the node's first.

  Value* initial(std::size_t i) const { return node.input(first_input + i); }
  Value* argument(std::size_t i) const { return body.inputs()[first_input + i]; }
  Value* next(std::size_t port) const { return body.outputs()[first_next + port]; }
};

inline bool is_used(const Value* value) { return value != nullptr && value->is_used(); }

/// Whether `value` may take over the uses of `old`. As a graph's output it may need an Identity, which older opsets
/// have for tensors only.
bool can_stand_for(const Value& value, const Value& old);

/// Gives the uses of the node's outputs to `values`, and erases it. It is for `Rewriter::edit` to call.
void dissolve(Node& node, const Values& values);

}  // namespace lathe::core::simplify::control
