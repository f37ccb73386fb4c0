#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {

/// Lowers the graphs of a normalised model, node by node. Each TensorFlow value becomes one ONNX value: a complex
/// tensor gains a last axis of size 2, a variable's handle is its value, and for lists see lists.h.
class Translation {
 public:
  Translation(const Model& source, Refusals& refusals);

  /// Lowers the nodes of `graph` with `b`, and gives its outputs. One is null if something before it was refused.
  Values lower_graph(Builder& b, const Graph& graph, const Values& arguments);

  /// Lowers the one node of a graph, whose inputs are `arguments`. It throws its `Refusal`.
  Values lower_only_node(Builder& b, const Node& node, const Values& arguments);

  /// The results of the node's ordinary lowering, on `operands` in place of its own.
  Values lower_as_real(const Site& site, const Values& operands);

  Value* lowered(const Value* source) const { return values_[source->id()]; }

  bool inputs_came_with_ranks = false;
  /// By list value, the node that made the list; by such a node, the rank of the items that were put in.
  std::unordered_map<const Value*, const Node*> list_origins;
  std::unordered_map<const Node*, std::size_t> item_ranks;
  /// The makers of lists that meet others, once they have been looked for.
  std::optional<std::unordered_set<const Node*>> mixed_origins;
  /// The writes whose index is known to be the length of their list.
  std::unordered_set<const Node*> appending_writes;

 private:
  struct Entry {
    const Lowering* lowering = nullptr;
    const Lowering* on_complex = nullptr;
  };

  static const Entry* find_entry(const Node& node);
  void lower_node(Builder& b, const Node& node);
  void run_entry(Builder b, const Node& node, const Entry& entry);
  const Entry* find_or_refuse(const Node& node);
  void bind_results(const Site& site, const Values& results);

  Refusals& refusals_;
  Values values_;
};

/// The table of operators for the docs, in Markdown.
std::string operator_table();

}  // namespace lathe::core::tensorflow
