#include "ir/invariants.h"

#include <algorithm>

#include "ir/walk.h"

namespace lathe::core {
namespace {

std::string_view broken_at(const Value& value) {
  const auto reads_it = [&](const Use& use) { return !use.node->erased() && use.node->input(use.port) == &value; };
  if (!std::all_of(value.uses().begin(), value.uses().end(), reads_it)) return "has a use that does not read it";
  return value.constant() != nullptr && contradict(Type::of(value.tensor), value.type) ? "contradicts its type" : "";
}

std::string broken_at(const Node& node) {
  for (const Value* input : node.inputs()) {
    if (input == nullptr) continue;
    if (input->erased()) return "an input is erased";
    if (!input->graph().encloses(node.graph())) return "an input is out of scope";
  }
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    const Value* output = node.output(port);
    if (output == nullptr) continue;
    if (output->producer() != &node || output->port() != port) return "an output belongs to another place";
    if (const std::string_view fault = broken_at(*output); !fault.empty()) return "an output " + std::string(fault);
  }
  return {};
}

std::string broken_within(const Graph& graph) {
  Order order = topological_order(graph);
  if (!order.cycle.empty()) return "there is a cycle through " + place(*order.cycle.front());
  order.nodes.push_back(&graph.sink());
  for (const Node* node : order.nodes) {
    if (const std::string fault = broken_at(*node); !fault.empty()) return fault + " at " + place(*node);
  }
  for (const Value* initializer : graph.initializers()) {
    if (const std::string_view fault = broken_at(*initializer); !fault.empty()) {
      return "an initializer " + std::string(fault) + " in " + place(graph);
    }
  }
  return {};
}

}  // namespace

std::string broken_invariant(Graph& graph) {
  std::string fault;
  for_each_graph(graph, [&](const Graph& each) {
    if (fault.empty()) fault = broken_within(each);
  });
  return fault;
}

}  // namespace lathe::core
