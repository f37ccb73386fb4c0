#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "base/name_table.h"
#include "ir/model.h"

namespace lathe::core::onnx {

/// Turns labels into names that a file can have. A value's name differs from all in its graph and the graphs around
/// it, and a node's from those in its graph. A label stays if it is free; those of inputs and outputs come first.
class Naming {
 public:
  explicit Naming(const Model& model) : values_(model.value_id_limit()) {}

  struct GraphNames {
    std::vector<std::string_view> outputs;
    std::vector<bool> forwarded;          // For each output.
    std::vector<std::string_view> nodes;  // In the order given.
  };

  /// Names what `graph` defines, until `leave`.
  GraphNames enter(const Graph& graph, const std::vector<Node*>& nodes);
  void leave() { scopes_.pop_back(); }

  /// Empty for an omitted value.
  std::string_view operator()(const Value* value) const;

 private:
  bool claim(std::string_view name);
  std::string_view variant_of(std::string_view label);
  std::string_view claim_any(std::string_view label);
  std::vector<std::string_view> name_nodes(const std::vector<Node*>& nodes);

  std::vector<std::string_view> values_;  // By id.
  std::vector<NameTable<bool>> scopes_;
  std::deque<std::string> made_;
  std::uint64_t counter_ = 0;
};

}  // namespace lathe::core::onnx
