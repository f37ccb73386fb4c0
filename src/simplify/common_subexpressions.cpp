#include <algorithm>
#include <memory>

#include "base/hash.h"
#include "base/hash_table.h"
#include "ops/ops.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

/// The last node seen with each hash, in each graph. Nodes change, so an entry is only a hint.
using Table = HashTable<Node>;

bool commutes(const Node& node) { return node.inputs().size() == 2 && ops::has_trait(node.op(), ops::kCommutative); }

std::uint64_t hash_of(const Node& node) {
  std::uint64_t inputs = 0;
  const bool in_any_order = commutes(node);
  for (const Value* input : node.inputs()) {
    const std::uint64_t one = hash_combine(7, input != nullptr ? input->id() + 1 : 0);
    inputs = in_any_order ? inputs + one : hash_combine(inputs, one);
  }
  std::uint64_t attributes = 0;
  for (const Attribute& attribute : node.attributes()) attributes += attribute.hash();
  return hash_combine(hash_combine(hash_combine(static_cast<std::uint64_t>(node.op()), inputs), attributes),
                      node.outputs().size());
}

/// Whether `twin` gives all that `node` gives.
bool can_stand_for(const Node& twin, const Node& node) {
  if (twin.erased() || twin.op() != node.op() || twin.type() != node.type() ||
      (node.is(Op::Other) && twin.domain() != node.domain()) || twin.outputs().size() != node.outputs().size())
    return false;
  const bool swapped = commutes(node) && twin.inputs() == Values{node.input(1), node.input(0)};
  if ((twin.inputs() != node.inputs() && !swapped) || twin.attributes().size() != node.attributes().size())
    return false;
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    if ((node.output(port) == nullptr) != (twin.output(port) == nullptr)) return false;
  }
  return std::all_of(node.attributes().begin(), node.attributes().end(), [&](const Attribute& attribute) {
    const Attribute* other = twin.attribute(attribute.name);
    return other != nullptr && *other == attribute;
  });
}

bool merge(Table& table, Node& node, Rewriter& rewriter) {
  const auto is_shared = [](const Value* input) { return input == nullptr || input->uses().size() > 1; };
  if (!std::all_of(node.inputs().begin(), node.inputs().end(), is_shared)) return false;
  if (node.has_subgraphs() || !ops::is_deterministic(node)) return false;
  const std::uint64_t hash = hash_of(node);
  const auto key = [hash](const Graph& graph) { return hash_combine(hash, graph.sink().id()); };
  // A twin has the same inputs, so it cannot depend on this node, wherever it stands in the list.
  for (const Graph* graph = &node.graph(); graph != nullptr; graph = graph->outer()) {
    const Node* twin = table.find(key(*graph));
    if (twin == nullptr || twin == &node || &twin->graph() != graph) continue;
    if (can_stand_for(*twin, node) && rewriter.replace(node, twin->outputs())) return true;
  }
  table.set(key(node.graph()), &node);
  return false;
}

}  // namespace

Rewrite common_subexpressions() {
  return {.name = "common-subexpressions",
          .summary = "Nodes with the same operator, attributes and inputs become one",
          .apply = [table = std::make_shared<Table>()](Node& node, Rewriter& rewriter) {
            return merge(*table, node, rewriter);
          }};
}

}  // namespace lathe::core::simplify
