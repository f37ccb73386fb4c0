#pragma once

// Telling whether a new edge would close a cycle, without a walk over the whole graph for each edit.

#include <cstdint>
#include <vector>

#include "ir/model.h"

namespace lathe::api {

/// A number for each node that never falls along an edge, so a search for a node need not go above that node's number.
/// An edge into a subgraph counts as one to the node that holds it.
class Ranks {
 public:
  explicit Ranks(const core::Model& model) : model_(model) {}

  /// The first of `nodes` that `target`, of the same graph, is or depends on; null if there is none.
  core::Node* find_dependency(const core::Node& target, const std::vector<core::Node*>& nodes);
  /// To be called for each edge that is added.
  void add_edge(const core::Node& from, core::Node& to);

 private:
  std::uint64_t& rank(const core::Node& node);
  void number_all();

  const core::Model& model_;
  std::vector<std::uint64_t> ranks_;  // By node id; empty until the first search.
  std::size_t raised_ = 0;            // Since they were numbered.
};

}  // namespace lathe::api
