#include "api/ranks.h"

#include <unordered_set>

#include "ir/walk.h"

namespace lathe::api {
namespace {

/// Leaves room for nodes that are inserted later.
constexpr std::uint64_t kSpacing = 1U << 16;

void append_successors(const core::Node& node, std::vector<core::Node*>& list) {
  for (const core::Value* output : node.outputs()) {
    if (output == nullptr) continue;
    for (const core::Use& use : output->uses()) list.push_back(ancestor_in(node.graph(), *use.node));
  }
  list.insert(list.end(), node.details().control_outputs.begin(), node.details().control_outputs.end());
}

}  // namespace

std::uint64_t& Ranks::rank(const core::Node& node) {
  if (node.id() >= ranks_.size()) ranks_.resize(model_.node_id_limit());
  return ranks_[node.id()];
}

void Ranks::number_all() {
  ranks_.resize(model_.node_id_limit());
  for_each_graph(model_.graph(), [&](const core::Graph& graph) {
    const core::Order order = topological_order(graph);
    for (std::size_t i = 0; i < order.nodes.size(); ++i) rank(*order.nodes[i]) = i * kSpacing;
  });
}

core::Node* Ranks::find_dependency(const core::Node& target, const std::vector<core::Node*>& nodes) {
  if (nodes.empty()) return nullptr;
  if (ranks_.empty()) number_all();
  const std::uint64_t limit = rank(target);
  std::unordered_set<const core::Node*> seen;
  for (core::Node* start : nodes) {
    for (std::vector<core::Node*> pending{start}; !pending.empty();) {
      const core::Node* node = pending.back();
      pending.pop_back();
      if (node == &target) return start;
      if (!node->is_sink() && rank(*node) <= limit && seen.insert(node).second) append_successors(*node, pending);
    }
  }
  return nullptr;
}

void Ranks::add_edge(const core::Node& from, core::Node& to) {
  if (ranks_.empty()) return;
  const std::uint64_t least = rank(from) + 1;
  for (std::vector<core::Node*> pending{&to}; !pending.empty();) {
    const core::Node* node = pending.back();
    pending.pop_back();
    if (node->is_sink() || rank(*node) >= least) continue;
    rank(*node) = least;
    append_successors(*node, pending);
  }
}

}  // namespace lathe::api
