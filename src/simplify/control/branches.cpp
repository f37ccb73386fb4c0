// The passes on If.

#include <algorithm>
#include <map>

#include "ops/structural/control_flow.h"
#include "simplify/control/passes.h"

namespace lathe::core::simplify::control {
namespace {

struct Branches {
  Graph* yes;
  Graph* no;
};

/// Nothing unless both branches match the node value for value.
std::optional<Branches> branches_of(const Node& node) {
  const Branches branches{node.get_graph("then_branch"), node.get_graph("else_branch")};
  for (const Graph* branch : {branches.yes, branches.no}) {
    if (branch == nullptr || !branch->inputs().empty() || branch->outputs().size() != node.outputs().size())
      return std::nullopt;
    if (std::count(branch->outputs().begin(), branch->outputs().end(), nullptr) > 0) return std::nullopt;
  }
  return node.input(0) != nullptr ? std::optional(branches) : std::nullopt;
}

/// A condition is known if it is a constant, or within a branch of another If on it.
std::optional<bool> known_condition(const Node& node) {
  if (const auto truth = ops::structural::truth_of(node.input(0))) return truth;
  for (const Graph* scope = &node.graph(); scope->parent() != nullptr; scope = scope->outer()) {
    const Node& outer = *scope->parent();
    if (outer.is(Op::If) && outer.input(0) == node.input(0)) return scope == outer.get_graph("then_branch");
  }
  return std::nullopt;
}

}  // namespace

bool inline_known_branch(Node& node, Rewriter& rewriter) {
  const auto branches = branches_of(node);
  const auto condition = branches ? known_condition(node) : std::nullopt;
  if (!condition) return false;
  Graph& taken = *condition ? *branches->yes : *branches->no;
  const Values results = taken.outputs();
  for (std::size_t port = 0; port < results.size(); ++port) {
    if (is_used(node.output(port)) && !can_stand_for(*results[port], *node.output(port))) return false;
  }
  return rewriter.edit([&] {
    for (Value* initializer : taken.initializers()) node.graph().move_initializer(*initializer);
    for (Node* inner : taken.nodes()) node.graph().move_node(*inner, &node);
    dissolve(node, results);
  });
}

bool swap_negated_branches(Node& node, Rewriter& rewriter) {
  const Node* negation = branches_of(node) ? node.input(0)->producer(Op::Not) : nullptr;
  if (negation == nullptr || negation->input(0) == nullptr || node.input(0)->sole_user() == nullptr) return false;
  return rewriter.edit([&] {
    Graph* yes = node.release_graph("then_branch");
    Graph* no = node.release_graph("else_branch");
    node.set("else_branch", yes);
    node.set("then_branch", no);
    node.set_input(0, negation->input(0));
  });
}

bool forward_branch_results(Node& node, Rewriter& rewriter) {
  const auto branches = branches_of(node);
  if (!branches) return false;
  bool changed = false;
  std::map<std::pair<const Value*, const Value*>, Value*> earlier;
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    Value* result = node.output(port);
    if (!is_used(result)) continue;
    Value* yes = branches->yes->outputs()[port];
    const Value* no = branches->no->outputs()[port];
    // A value that both branches give belongs to neither.
    Value* same = yes == no ? yes : earlier.try_emplace({yes, no}, result).first->second;
    changed |= can_stand_for(*same, *result) && rewriter.replace_uses(*result, *same);
  }
  return changed;
}

bool drop_branch_results(Node& node, Rewriter& rewriter) {
  const auto branches = branches_of(node);
  if (!branches || node.is_unused() || std::all_of(node.outputs().begin(), node.outputs().end(), is_used)) return false;
  return rewriter.edit([&] {
    for (std::size_t port = node.outputs().size(); port-- > 0;) {
      if (is_used(node.output(port))) continue;
      node.remove_output(port);
      branches->yes->remove_output(port);
      branches->no->remove_output(port);
    }
  });
}

}  // namespace lathe::core::simplify::control
