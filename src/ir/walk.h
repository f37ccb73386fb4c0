#pragma once

// Going through graphs. Nothing here recurses along edges.

#include <functional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace lathe::core {

/// Visits `graph`, then the graphs within it, at every depth.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);

/// Visits each node of `graph` and of the graphs within it, in list order, a node before its subgraphs.
/// `visit` may erase the node that it is given.
void for_each_node(const Graph& graph, const std::function<void(Node&)>& visit);

/// The values that the subgraphs of `node` read from outside it, each once.
Values captured_values(const Node& node);

/// The node of `graph` that is `node` or holds it in a subgraph; null if there is none.
Node* ancestor_in(const Graph& graph, Node& node);

/// The nodes of one graph, each after all that it depends on through inputs, subgraphs and control edges.
struct Order {
  std::vector<Node*> nodes;
  std::vector<Node*> cycle;  // One cycle, each node depending on the next, if there is any. `nodes` still has all.
};

/// Leaves nodes in list order as far as it can.
Order topological_order(const Graph& graph);

/// Puts the list in topological order. The graph must have no cycle.
void sort_nodes(Graph& graph);

/// For each output of `graph`, whether a file needs a node to give it: its value belongs to another graph, is an
/// input under another name, or is an earlier output too.
std::vector<bool> forwarded_outputs(const Graph& graph);

/// Whether the node that forwards `value` is a Constant with a copy of it. If not, it is an Identity.
bool is_forwarded_by_constant(const Value& value);

/// For diagnostics: `model.onnx > node 3 "loop" (Loop) > body > node 0 (Add)`. It costs the length of the lists.
std::string place(const Node& node);
std::string place(const Graph& graph);

}  // namespace lathe::core
