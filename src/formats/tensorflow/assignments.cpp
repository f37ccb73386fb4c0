#include "formats/tensorflow/assignments.h"

#include <algorithm>
#include <map>
#include <set>

#include "formats/tensorflow/nodes.h"
#include "ir/model.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

struct ById {
  bool operator()(const Value* a, const Value* b) const { return a->id() < b->id(); }
};

using Handles = std::set<Value*, ById>;
/// The present value of each variable that is written, by the output of its node.
using Current = std::map<Value*, Value*, ById>;

bool replaces_value(const Node& node) { return is_one_of(node, {"Assign", "AssignVariableOp"}); }

bool lies_in_condition(const Node& node) {
  for (const Graph* graph = &node.graph(); graph->parent() != nullptr; graph = graph->outer()) {
    if (graph == graph->parent()->get_graph("cond")) return true;
  }
  return false;
}

/// The variable that `node` writes, if it is a write that can be followed.
Value* target_of(const Node& node) {
  if (!changes_state(node) || node.attribute(kGuardedAttribute) != nullptr || lies_in_condition(node)) return nullptr;
  const std::string_view op = node.type();
  if (op.find("Assign") == std::string_view::npos && op.find("Scatter") == std::string_view::npos) return nullptr;
  Value* handle = node.input(0);
  const Node* variable = handle != nullptr ? handle->producer() : nullptr;
  if (variable == nullptr || !is_variable(*variable) || variable->graph().parent() != nullptr) return nullptr;
  // Which variable a branch or a loop hands on is known only when the model runs.
  const auto hands_on = [](const Use& use) { return use.node->is_sink() || use.node->has_subgraphs(); };
  return !handle->type.is_tensor() && std::ranges::any_of(handle->uses(), hands_on) ? nullptr : handle;
}

Type type_in(const Value& handle) {
  return Type::tensor(static_cast<ElementType>(handle.producer()->get_int("dtype", 0)));
}

class Threading {
 public:
  explicit Threading(const Graph& graph) {
    for_each_node(graph, [this](Node& node) {
      Value* handle = target_of(node);
      if (handle == nullptr) return;
      targets_[&node] = handle;
      for (const Graph* around = &node.graph(); around != nullptr; around = around->outer())
        written_[around].insert(handle);
      // TF1's writes give the variable itself, which is read only when it is used.
      if (node.output() != nullptr) node.output()->replace_uses_with(handle);
    });
  }

  const Handles& written_in(const Graph& graph) { return written_[&graph]; }

  void follow(Graph& graph, Current& current) {
    for (Node* node : graph.nodes()) {
      read(*node, current);
      if (const auto target = targets_.find(node); target != targets_.end()) {
        current[target->second] = write(*node, *target->second);
      } else if (node->has_subgraphs()) {
        follow_within(*node, current);
      } else if (node->type() == "ReadVariableOp") {
        node->output()->replace_uses_with(node->input(0));
        graph.erase(*node);
      }
    }
    read(graph.sink(), current);
  }

 private:
  static void read(Node& node, const Current& current) {
    for (std::size_t port = 0; port < node.inputs().size(); ++port) {
      const auto found = node.input(port) != nullptr ? current.find(node.input(port)) : current.end();
      if (found != current.end()) node.set_input(port, found->second);
    }
  }

  static Value* write(Node& node, const Value& handle) {
    if (replaces_value(node)) {
      Value* value = node.input(1);
      node.graph().erase(node);
      return value;
    }
    node.set(kPureAttribute, true);
    if (node.outputs().empty()) node.add_output();
    node.output()->type = type_in(handle);
    return node.output();
  }

  void follow_within(Node& node, Current& current) {
    Handles changed;
    for (const Graph* graph : node.subgraphs()) changed.insert(written_[graph].begin(), written_[graph].end());
    for (Graph* graph : node.subgraphs()) {
      Current inner = current;
      for (Value* handle : is_while(node) ? changed : Handles()) inner[handle] = graph->add_input({}, type_in(*handle));
      follow(*graph, inner);
      for (Value* handle : graph != node.get_graph("cond") ? changed : Handles()) graph->add_output(inner[handle]);
    }
    for (Value* handle : changed) {
      if (is_while(node)) node.set_input(node.inputs().size(), current[handle]);
      current[handle] = node.add_output();
      current[handle]->type = type_in(*handle);
    }
  }

  std::map<const Node*, Value*> targets_;
  std::map<const Graph*, Handles> written_;
};

}  // namespace

std::vector<Written> thread_variables(Graph& graph) {
  Threading threading(graph);
  // Until all is followed, a first value needs a name of its own: the variable's stands for whatever it holds.
  Current first;
  for (Value* handle : threading.written_in(graph)) first[handle] = graph.add_undefined({});
  Current current = first;
  threading.follow(graph, current);

  const std::size_t output_count = graph.outputs().size();
  for (const auto& [handle, last] : current) graph.add_output(last);
  for (const auto& [handle, value] : first) value->replace_uses_with(handle);
  std::vector<Written> written;
  for (const auto& entry : current)
    written.push_back({entry.first->producer(), graph.outputs()[output_count + written.size()]});
  while (graph.outputs().size() > output_count) graph.remove_output(graph.outputs().size() - 1);
  return written;
}

}  // namespace lathe::core::tensorflow
