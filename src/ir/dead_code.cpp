#include "ir/dead_code.h"

#include "ir/model.h"
#include "ir/walk.h"

namespace lathe::core {
namespace {

std::size_t erase_dead_nodes(Graph& graph) {
  std::size_t count = 0;
  const std::vector<Node*> order = topological_order(graph).nodes;
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    if (is_dead(**node)) {
      graph.erase(**node);
      ++count;
    }
    for (Graph* subgraph : (*node)->subgraphs()) count += erase_dead_nodes(*subgraph);
  }
  return count;
}

}  // namespace

bool is_dead(const Node& node) {
  if (node.erased() || node.outputs().empty() || !node.is_unused()) return false;
  // The back edge of a TensorFlow 1 loop is no use.
  const bool closes_loop = node.domain() == kTensorFlowDomain && node.type().ends_with("NextIteration");
  return !closes_loop && node.details().control_outputs.empty();
}

void erase_dead_from(Node* last) {
  for (std::vector<Node*> pending{last}; !pending.empty();) {
    Node* node = pending.back();
    pending.pop_back();
    if (node == nullptr || !is_dead(*node)) continue;
    for (const Value* input : node->inputs()) pending.push_back(input != nullptr ? input->producer() : nullptr);
    node->graph().erase(*node);
  }
}

std::size_t erase_dead(Graph& graph) {
  const std::size_t count = erase_dead_nodes(graph);
  erase_unused_constants(graph);
  return count;
}

void erase_unused_constants(Graph& graph) {
  for_each_graph(graph, [](Graph& each) {
    // Before IR version 4 a constant was listed among the inputs.
    for (std::size_t i = each.inputs().size(); i-- > 0;) {
      if (each.inputs()[i]->constant() != nullptr && !each.inputs()[i]->is_used()) each.remove_input(i);
    }
    for (Value* initializer : each.initializers()) {
      if (!initializer->is_used() && !initializer->is_input()) each.erase(*initializer);
    }
  });
}

}  // namespace lathe::core
