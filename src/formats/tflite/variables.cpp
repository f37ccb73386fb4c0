#include "formats/tflite/variables.h"

#include <fmt/core.h>

#include "formats/tflite/tflite.h"
#include "ir/walk.h"

namespace lathe::core::tflite {

bool passes_through(const Node& node, std::size_t index) {
  const Graph* body = node.get_graph("body");
  return body != nullptr && index < body->inputs().size() && index < body->outputs().size() &&
         body->inputs()[index] == body->outputs()[index];
}

std::optional<std::size_t> Variables::find(const Value* value) const {
  const auto found = by_value_.find(value);
  return found != by_value_.end() ? std::optional(found->second) : std::nullopt;
}

std::size_t Variables::declare(const std::string& key, std::string_view name) {
  const auto [entry, is_new] = by_key_.emplace(key, variables_.size());
  if (is_new) variables_.push_back({std::string(name.empty() ? "state" : name)});
  return entry->second;
}

void Variables::note_access(const Node& node, std::size_t index, const Value* descriptor, bool writes, bool once) {
  Variable& variable = variables_[index];
  if (variable.descriptor == nullptr || (!once && descriptor != nullptr)) variable.descriptor = descriptor;
  if (writes) written_[&node.graph()].insert(index);
  if (writes && !once) variable.writer = &node;
  accessed_ |= !once;
}

void Variables::scan(const Graph& graph, bool once) {
  written_[&graph];
  for (const Node* node : topological_order(graph).nodes) {
    if (node->type() == "VAR_HANDLE") {
      const std::string_view name = node->get_string("shared_name");
      const std::string_view container = node->get_string("container");
      by_value_[node->output()] = declare(fmt::format("{}:{}{}", container.size(), container, name), name);
    } else if (const std::optional<std::size_t> index = find(node->input(0))) {
      if (node->type() == "READ_VARIABLE") note_access(*node, *index, node->output(), false, once);
      if (node->type() == "ASSIGN_VARIABLE") note_access(*node, *index, node->input(1), true, once);
    }
    const Ints tensors = node->get_ints(kVariableTensors);
    for (std::size_t port = 0; port < tensors.size(); ++port) {
      const Value* value = node->input(port);
      if (tensors[port] < 0 || value == nullptr || !value->is_initializer() || value->tensor.count() == 0) continue;
      const std::size_t index = declare(fmt::format("{}/{}", graph.name, tensors[port]), value->name());
      by_value_[value] = index;
      variables_[index].first = value->tensor;
      note_access(*node, index, value, true, once);
    }
    if (node->has_subgraphs()) scan_call(*node, once);
  }
}

void Variables::scan_call(const Node& node, bool once) {
  const bool initializes = node.type() == "CALL_ONCE";
  if (initializes && !accessed_ && node.graph().parent() == nullptr) initializers_.push_back(&node);
  const bool is_loop = node.type() == "WHILE";
  const std::size_t first_operand = node.type() == "IF" ? 1 : 0;
  for (const Graph* graph : node.subgraphs()) {
    for (std::size_t i = 0; i < graph->inputs().size(); ++i) {
      const std::optional<std::size_t> index = find(node.input(first_operand + i));
      if (!index || graph->inputs()[i]->type.is_tensor() || (is_loop && !passes_through(node, i))) continue;
      by_value_[graph->inputs()[i]] = *index;
      if (is_loop) by_value_[node.output(i)] = *index;
    }
    scan(*graph, once || initializes);
    const std::set<std::size_t> inner = written_[graph];
    written_[&node.graph()].insert(inner.begin(), inner.end());
  }
}

}  // namespace lathe::core::tflite
