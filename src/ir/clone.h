#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace lathe::core {

/// Copies nodes and graphs, within a model or into another. A value that has no counterpart stands for itself.
class Cloner {
 public:
  /// With `keep_facts`, copies get the inferred types of their originals. That is wrong where a copy runs on other
  /// values than its original, since a symbol would then stand for two sizes.
  explicit Cloner(bool keep_facts = false) : keep_facts_(keep_facts) {}

  void map(const Value* from, Value* to) { values_[from] = to; }
  Value* mapped(Value* value) const;

  /// Copies the initializers and nodes of `from` into `into`, before `before`. The inputs of `from` must be mapped.
  /// Returns the counterparts of its outputs.
  Values copy_body(const Graph& from, Graph& into, Node* before = nullptr);
  /// Fills the empty graph `into` with a whole copy of `from`.
  void copy_graph(const Graph& from, Graph& into);
  /// A copy with its own copies of any graphs, which belong to `model`.
  Attribute copy_attribute(const Attribute& attribute, Model& model);

 private:
  void copy_initializers(const Graph& from, Graph& into, bool with_defaults);
  Values copy_nodes(const Graph& from, Graph& into, Node* before);
  void describe(const Value& from, Value& to);

  std::unordered_map<const Value*, Value*> values_;
  bool keep_facts_;
};

}  // namespace lathe::core
