#include "api/ranks.h"

#include <algorithm>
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
  raised_ = 0;
  for_each_graph(model_.graph(), [&](const core::Graph& graph) {
    std::vector<core::Node*> successors;
    for (const core::Node* node : topological_order(graph).nodes) {
      successors.clear();
      append_successors(*node, successors);
      for (const core::Node* successor : successors)
        rank(*successor) = std::max(rank(*successor), rank(*node) + kSpacing);
    }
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
    ++raised_;
    append_successors(*node, pending);
  }
  // Raising uses up the room between ranks, and then each edit raises more. Numbering anew costs no more than that did.
  if (raised_ > ranks_.size()) ranks_.clear();
}

}  // namespace lathe::api
