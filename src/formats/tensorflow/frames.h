#pragma once

// TF1's control flow: loops as frames between Enter and Exit, and branches between Switch and Merge.

#include <string_view>
#include <unordered_map>
#include <vector>

#include "graphlathe/error.h"
#include "ir/graph.h"

namespace lathe::core::tensorflow {

struct Frame {
  std::string_view name;
  std::size_t parent = 0;
  int depth = 0;
  /// In topological order, from its Enter nodes to its Exit nodes, and without those of the frames within it.
  std::vector<Node*> nodes;
};

/// For each loop's Merge in `graph`, the NextIteration node that feeds it.
std::unordered_map<const Node*, Node*> back_edges(const Graph& graph);

/// The graph itself, then its frames, each after the one around it; nothing for a graph without TF1 loops.
/// Adds to `faults` where frames do not nest or do not close.
std::vector<Frame> find_frames(const Graph& graph, std::vector<Diagnostic>& faults);

/// By node id, whether the graph's outputs depend on it through data, control or back edges.
std::vector<bool> reached_nodes(const Graph& graph);
void erase_unreachable(Graph& graph);

/// Makes a While node of each frame. Its subgraphs read what is constant in the loop from outside.
void structure_loops(Graph& graph);

/// Makes If and Case nodes of the Switch and Merge nodes of a graph without frames, and drops its control edges.
/// Their branches have no inputs, and read what they need from outside.
void structure_branches(Graph& graph);

/// Throws for Switch, Merge and frame nodes that are not wired as TensorFlow's `cond` and `while_loop` wire them.
[[noreturn]] void fail_unstructured(const Node& node, std::string_view cause);

}  // namespace lathe::core::tensorflow
