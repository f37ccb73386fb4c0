// Switch and Merge to If and Case. A value lives only where some predicates have certain outcomes: its guards.
// A Merge joins values whose guards differ in one predicate, and the nodes under that guard are a branch.

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/limits.h"
#include "formats/tensorflow/frames.h"
#include "formats/tensorflow/nodes.h"
#include "ir/model.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

/// For each predicate, the output of its Switch nodes that a value comes from.
using Guards = std::map<Value*, std::size_t>;

struct Join {
  Node* merge;
  Value* predicate;
  std::vector<std::size_t> ports;  // The Merge's input for each outcome.
};

Value* predicate_of(const Node& choice) {
  Value* predicate = choice.input(1);
  while (const Node* copy = producer_of(predicate, {"Identity"})) predicate = copy->input(0);
  return predicate;
}

class Branches {
 public:
  explicit Branches(Graph& graph) : graph_(graph) {}

  void analyse() {
    for (Node* node : topological_order(graph_).nodes) {
      if (node->attribute(kBackEdgeAttribute) != nullptr)
        fail_unstructured(*node, "it has a back edge, and lies in no frame");
      guards_[node] = is_merge(*node) && node->inputs().size() > 1 ? analyse_merge(*node) : guards_of_operands(*node);
      if (!guards_[node].empty() && changes_state(*node)) node->set(kGuardedAttribute, true);
      if (!is_switch(*node)) continue;
      if (guards_[node].contains(predicate_of(*node)))
        fail_unstructured(*node, "its data already depends on its predicate");
      predicates_[node] = predicate_of(*node);
      outcomes_[predicate_of(*node)] = node->outputs().size();
    }
    for (const Value* output : graph_.outputs()) {
      if (!guards_of(*output).empty())
        fail_unstructured(*output->producer(), "an output of the graph lies within a branch");
    }
  }

  void rebuild() {
    // As an operand, a predicate is carried along into the branch that its Merge lies in.
    for (const Join& join : joins_) join.merge->set_input(join.merge->inputs().size(), join.predicate);
    std::vector<const Join*> outermost_first;
    for (const Join& join : joins_) outermost_first.push_back(&join);
    std::stable_sort(outermost_first.begin(), outermost_first.end(), [this](const Join* a, const Join* b) {
      return guards_[a->merge].size() < guards_[b->merge].size();
    });
    for (const Join* join : outermost_first) {
      if (!join->merge->erased()) make_conditional(*join);
    }
    for_each_node(graph_, [this](Node& node) {
      if (!predicates_.contains(&node)) return;
      for (Value* output : node.outputs()) output->replace_uses_with(node.input(0));
      node.graph().erase(node);
    });
  }

 private:
  Guards guards_of(const Value& value) {
    const Node* producer = value.producer();
    if (producer == nullptr || &value.graph() != &graph_) return {};
    Guards guards = guards_[producer];
    if (is_switch(*producer)) guards[predicates_[producer]] = value.port();
    return guards;
  }

  static void add_guards(Guards& all, const Guards& more, const Node& node) {
    for (const auto& guard : more) {
      if (all.insert(guard).first->second != guard.second)
        fail_unstructured(node, "it reads from two branches of one predicate");
    }
    if (std::ssize(all) > kMaxNesting) fail_unstructured(node, "branches are nested too deeply");
  }

  Guards guards_of_operands(const Node& node) {
    Guards guards;
    for (const Value* operand : operands(node)) add_guards(guards, guards_of(*operand), node);
    for (const Node* before : node.details().control_inputs) add_guards(guards, guards_[before], node);
    return guards;
  }

  Guards analyse_merge(Node& merge) {
    const std::size_t count = merge.inputs().size();
    Join join{&merge, nullptr, std::vector<std::size_t>(count, count)};
    const Guards second = guards_of(*merge.input(1));
    for (const auto& guard : guards_of(*merge.input(0))) {
      if (second.contains(guard.first) && second.at(guard.first) != guard.second) join.predicate = guard.first;
    }
    Guards rest;
    for (std::size_t port = 0; port < count; ++port) {
      Guards guards = guards_of(*merge.input(port));
      const auto outcome = guards.extract(join.predicate);
      if (!outcome || outcomes_[join.predicate] != count || join.ports[outcome.mapped()] != count) {
        fail_unstructured(merge, "its inputs are not one from each branch of a predicate");
      }
      join.ports[outcome.mapped()] = port;
      add_guards(rest, guards, merge);
    }
    join_of_[&merge] = joins_.size();
    joins_.push_back(std::move(join));
    return rest;
  }

  /// The Merge nodes and guarded nodes that share any computation with `first`. Constants stay outside.
  std::vector<Node*> region_of(const Join& first) {
    const Graph& graph = first.merge->graph();
    std::vector<Node*> region{first.merge};
    std::unordered_set<const Node*> seen{first.merge};
    const auto is_guarded = [&](const Node* node) { return guards_[node].contains(first.predicate); };
    const auto add = [&](Node* node) {
      if (seen.insert(node).second) region.push_back(node);
    };
    for (std::size_t next = 0; next < region.size();) {
      const Node* node = region[next++];
      for (Node* before : predecessors(*node)) {
        if (is_guarded(before) && before->type() != "Const") add(before);
      }
      if (!is_guarded(node)) continue;
      for (const Value* output : node->outputs()) {
        for (const Use& use : output->uses()) {
          Node* user = ancestor_in(graph, *use.node);
          const bool closes = join_of_.contains(user) && joins_[join_of_.at(user)].predicate == first.predicate;
          if (user == nullptr || !(closes || is_guarded(user)))
            fail_unstructured(*node, "its result leaves its branch without a Merge");
          add(user);
        }
      }
    }
    return region;
  }

  void make_conditional(const Join& first) {
    Graph& graph = first.merge->graph();
    const std::vector<Node*> region = region_of(first);
    Value* predicate = first.merge->inputs().back();
    const bool is_case = predicate->element() != ElementType::Bool;
    Node& conditional = *graph.add_node(kTensorFlowDomain, is_case ? "Case" : "If", {predicate}, 0, first.merge);
    conditional.set_name(first.merge->name());
    guards_[&conditional] = guards_[first.merge];
    std::vector<Graph*> branches;
    while (branches.size() < first.ports.size()) branches.push_back(graph.model().new_graph());
    for (Node* node : region) {
      const auto guard = guards_[node].find(first.predicate);
      if (guard != guards_[node].end()) {
        branches[guard->second]->move_node(*node);
        continue;
      }
      if (node->output(1)->is_used()) fail_unstructured(*node, "the index of its live input is read");
      const Join& join = joins_[join_of_.at(node)];
      for (std::size_t i = 0; i < branches.size(); ++i) branches[i]->add_output(node->input(join.ports[i]));
      Value* result = conditional.add_output();
      result->type = node->output()->type;
      node->output()->replace_uses_with(result);
      graph.erase(*node);
    }
    if (is_case) return conditional.set("branches", branches);
    conditional.set("then_branch", branches[1]);
    conditional.set("else_branch", branches[0]);
  }

  Graph& graph_;
  std::unordered_map<const Node*, Guards> guards_;  // Of a Switch, those of its inputs.
  std::unordered_map<const Node*, Value*> predicates_;
  std::unordered_map<const Value*, std::size_t> outcomes_;
  std::vector<Join> joins_;
  std::unordered_map<const Node*, std::size_t> join_of_;
};

}  // namespace

void structure_branches(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  const bool has_branches = std::any_of(nodes.begin(), nodes.end(), [](const Node* node) { return is_switch(*node); });
  Branches branches(graph);
  if (has_branches) branches.analyse();
  // From here on, the order of the list says which read of a variable comes before which write.
  if (topological_order(graph).cycle.empty()) sort_nodes(graph);
  for (Node* node : nodes) {
    while (!node->details().control_inputs.empty()) node->remove_control_input(*node->details().control_inputs.back());
  }
  if (has_branches) branches.rebuild();
}

}  // namespace lathe::core::tensorflow
