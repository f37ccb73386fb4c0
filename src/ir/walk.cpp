#include "ir/walk.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/failure.h"
#include "base/text.h"
#include "ir/model.h"

namespace lathe::core {
namespace {

/// Calls `visit` on each use, within `graph`, of a value that is defined outside `boundary`'s subgraphs.
template <typename Visit>
void visit_captures(const Graph& graph, const Node& boundary, const Visit& visit) {
  const auto is_inside = [&](const Graph* home) {
    for (const Graph* scope = &graph; scope != &boundary.graph(); scope = scope->outer()) {
      if (scope == home) return true;
    }
    return false;
  };
  const auto look_at = [&](const Node& node) {
    for (Value* input : node.inputs()) {
      if (input != nullptr && !is_inside(&input->graph())) visit(input);
    }
  };
  for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    look_at(*node);
    for (const Graph* inner : node->subgraphs()) visit_captures(*inner, boundary, visit);
  }
  look_at(graph.sink());
}

void append_dependencies(const Node& node, std::vector<Node*>& list) {
  const auto add = [&](const Value* value) {
    if (value != nullptr && value->producer() != nullptr && &value->graph() == &node.graph()) {
      list.push_back(value->producer());
    }
  };
  for (const Value* input : node.inputs()) add(input);
  for (const Graph* graph : node.subgraphs()) visit_captures(*graph, node, add);
  for (Node* predecessor : node.details().control_inputs) {
    if (&predecessor->graph() == &node.graph()) list.push_back(predecessor);
  }
}

enum class Visit : std::uint8_t { New, Open, Done };

/// A state for each node of one graph. A table by id is faster, but a small subgraph must not pay for a large model.
class Visits {
 public:
  explicit Visits(const Graph& graph) {
    if (graph.node_count() * 64 >= graph.model().node_id_limit()) by_id_.resize(graph.model().node_id_limit());
  }
  Visit& operator[](const Node* node) { return by_id_.empty() ? by_node_[node] : by_id_[node->id()]; }

 private:
  std::vector<Visit> by_id_;
  std::unordered_map<const Node*, Visit> by_node_;
};

/// Whether each node of the list already follows what it depends on, as in nearly every file. `passed` gets the
/// nodes on the way, which saves a second walk.
bool is_sorted(const Graph& graph, std::vector<Node*>* passed = nullptr) {
  Visits visits(graph);
  std::vector<Node*> dependencies;
  const auto is_done = [&](const Node* node) { return visits[node] == Visit::Done; };
  for (Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    if (node->has_subgraphs() || !node->details().control_inputs.empty()) {
      dependencies.clear();
      append_dependencies(*node, dependencies);
      if (!std::all_of(dependencies.begin(), dependencies.end(), is_done)) return false;
    }
    for (const Value* input : node->inputs()) {
      const Node* producer = input != nullptr ? input->producer() : nullptr;
      if (producer != nullptr && &input->graph() == &graph && !is_done(producer)) return false;
    }
    visits[node] = Visit::Done;
    if (passed != nullptr) passed->push_back(node);
  }
  return true;
}

std::string attribute_holding(const Node& node, const Graph& graph) {
  for (const Attribute& attribute : node.attributes()) {
    if (const auto* one = attribute.get<Graph*>(); one != nullptr && *one == &graph) return printable(attribute.name);
    const auto* many = attribute.get<std::vector<Graph*>>();
    if (many == nullptr) continue;
    const auto found = std::find(many->begin(), many->end(), &graph);
    if (found != many->end()) return fmt::format("{}[{}]", printable(attribute.name), found - many->begin());
  }
  return "subgraph";
}

std::string within(const std::string& outer, const std::string& inner) {
  return outer.empty() ? inner : outer + " > " + inner;
}

}  // namespace

void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit) {
  visit(graph);
  if (!graph.may_have_subgraphs()) return;
  for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    if (!node->has_subgraphs()) continue;
    for (Graph* inner : node->subgraphs()) for_each_graph(*inner, visit);
  }
}

void for_each_node(const Graph& graph, const std::function<void(Node&)>& visit) {
  for (Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    if (!node->erased()) visit(*node);
    if (!node->has_subgraphs()) continue;
    for (const Graph* inner : node->subgraphs()) for_each_node(*inner, visit);
  }
}

Values captured_values(const Node& node) {
  Values captured;
  std::unordered_set<const Value*> seen;
  for (const Graph* graph : node.subgraphs()) {
    visit_captures(*graph, node, [&](Value* value) {
      if (seen.insert(value).second) captured.push_back(value);
    });
  }
  return captured;
}

Node* ancestor_in(const Graph& graph, Node& node) {
  Node* holder = &node;
  while (holder != nullptr && &holder->graph() != &graph) holder = holder->graph().parent();
  return holder;
}

Order topological_order(const Graph& graph) {
  struct Frame {
    Node* node;
    std::size_t first;  // Its dependencies are the end of `pending`, from here on.
    std::size_t next;
  };
  Order order;
  order.nodes.reserve(graph.node_count());
  if (is_sorted(graph, &order.nodes)) return order;
  order.nodes.clear();
  Visits visits(graph);
  std::vector<Frame> path;
  std::vector<Node*> pending;
  const auto open = [&](Node* node) {
    visits[node] = Visit::Open;
    path.push_back({node, pending.size(), pending.size()});
    append_dependencies(*node, pending);
  };
  for (Node* start = graph.first_node(); start != nullptr; start = start->next()) {
    if (visits[start] == Visit::New) open(start);
    while (!path.empty()) {
      Frame& frame = path.back();
      if (frame.next == pending.size()) {
        visits[frame.node] = Visit::Done;
        order.nodes.push_back(frame.node);
        pending.resize(frame.first);
        path.pop_back();
        continue;
      }
      Node* dependency = pending[frame.next++];
      if (visits[dependency] == Visit::New) {
        open(dependency);
      } else if (visits[dependency] == Visit::Open && order.cycle.empty()) {
        auto step = std::find_if(path.begin(), path.end(), [&](const Frame& on) { return on.node == dependency; });
        for (; step != path.end(); ++step) order.cycle.push_back(step->node);
      }
    }
  }
  return order;
}

void sort_nodes(Graph& graph) {
  if (is_sorted(graph)) return;
  const Order order = topological_order(graph);
  LATHE_ASSERT(order.cycle.empty());
  for (Node* node : order.nodes) graph.move_node(*node);
}

std::vector<bool> forwarded_outputs(const Graph& graph) {
  std::vector<bool> forwarded;
  std::unordered_map<const Value*, std::string_view> given;
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const Value* value = graph.outputs()[i];
    const std::string_view name = graph.output_label(i).name;
    if (value == nullptr || &value->graph() != &graph) {
      forwarded.push_back(true);
      continue;
    }
    const auto [entry, is_first] = given.try_emplace(value, value->is_input() ? value->name() : name);
    const bool repeats_name = !name.empty() && entry->second == name;
    forwarded.push_back(!repeats_name && (!is_first || value->is_input()));
  }
  return forwarded;
}

bool is_forwarded_by_constant(const Value& value) {
  // Before opset 9 a Constant holds only floats.
  const Tensor* constant = value.is_initializer() ? value.constant() : nullptr;
  return constant != nullptr && constant->byte_size() <= 1024 && value.graph().model().opset() >= 9;
}

std::string place(const Graph& graph) {
  if (const Node* parent = graph.parent()) return within(place(*parent), attribute_holding(*parent, graph));
  const Model& model = graph.model();
  for (const Function& function : model.functions) {
    if (function.body == &graph) return within(model.source_name, "function " + quote(function.name));
  }
  return model.source_name;
}

std::string place(const Node& node) {
  if (node.is_sink()) return within(place(node.graph()), "outputs");
  if (node.model().is_being_rewritten) {
    const std::string label = !node.name().empty()       ? " " + quote(node.name())
                              : node.output() != nullptr ? " that gives " + quote(node.output()->name())
                                                         : "";
    return within(place(node.graph()), fmt::format("node{} ({})", label, printable(node.type())));
  }
  std::size_t index = 0;
  for (const Node* other = node.graph().first_node(); other != nullptr && other != &node; other = other->next())
    ++index;
  const std::string name = node.name().empty() ? "" : " " + quote(node.name());
  return within(place(node.graph()), fmt::format("node {}{} ({})", index, name, printable(node.type())));
}

}  // namespace lathe::core
