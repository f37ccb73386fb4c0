#pragma once

// What a TFLite model keeps between runs: resource variables, and the variable tensors of recurrent operators.

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/graph.h"

namespace lathe::core::tflite {

struct Variable {
  std::string name;
  /// A value of the source model that has the variable's type and quantisation. Null if nothing reads or writes it.
  const Value* descriptor = nullptr;
  /// A variable tensor's first value. A resource has what CALL_ONCE gives it.
  Tensor first;
  /// The last node that writes it outside CALL_ONCE. Without one it is a constant.
  const Node* writer = nullptr;
};

/// Finds the variables of a model, and which one each resource stands for. That is the same in every run, as each node
/// has its own subgraphs.
class Variables {
 public:
  explicit Variables(const Graph& graph) { scan(graph, false); }

  const std::vector<Variable>& all() const { return variables_; }
  /// The variable that a resource or a variable tensor stands for, where that is known.
  std::optional<std::size_t> find(const Value* value) const;
  /// Those that `graph` writes, at any depth.
  const std::set<std::size_t>& written_in(const Graph& graph) const { return written_.at(&graph); }
  /// The CALL_ONCE nodes of the main graph that come before every use of a variable.
  const std::vector<const Node*>& initializers() const { return initializers_; }

 private:
  void scan(const Graph& graph, bool once);
  void scan_call(const Node& node, bool once);
  std::size_t declare(const std::string& key, std::string_view name);
  void note_access(const Node& node, std::size_t index, const Value* descriptor, bool writes, bool once);

  std::vector<Variable> variables_;
  std::map<std::string, std::size_t> by_key_;
  std::unordered_map<const Value*, std::size_t> by_value_;
  std::unordered_map<const Graph*, std::set<std::size_t>> written_;
  std::vector<const Node*> initializers_;
  bool accessed_ = false;
};

/// Whether the body of the WHILE `node` gives its argument `index` back as it got it.
bool passes_through(const Node& node, std::size_t index);

}  // namespace lathe::core::tflite
