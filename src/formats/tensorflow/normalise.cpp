#include "formats/tensorflow/normalise.h"

#include <algorithm>

#include <unordered_map>
#include "formats/lowering/state.h"
#include "formats/tensorflow/frames.h"
#include "formats/tensorflow/nodes.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

constexpr std::string_view kIdentities[] = {"CheckNumerics",   "CheckNumericsV2", "DebugGradientIdentity",
                                            "DeepCopy",        "EnsureShape",     "GuaranteeConst",
                                            "Identity",        "IdentityN",       "PlaceholderWithDefault",
                                            "PreventGradient", "Print",           "ReadVariableOp",
                                            "RefIdentity",     "Snapshot",        "StopGradient"};

std::vector<Graph*> all_graphs(Model& model) {
  std::vector<Graph*> graphs;
  for_each_graph(model.graph(), [&](Graph& graph) { graphs.push_back(&graph); });
  return graphs;
}

/// Keeps the stored shape of `from` as a hint, where `to` has none.
void forward(Value& from, Value& to) {
  if (to.type.is_tensor() && !to.shape() && !to.is_input()) to.type.shape = from.type.shape;
  from.replace_uses_with(&to);
}

/// Has `callee` read the inputs of `node` from `first_port` on in place of its arguments.
void bind_arguments(Graph& callee, const Node& node, std::size_t first_port) {
  for (std::size_t i = callee.inputs().size(); i-- > 0;) {
    callee.inputs()[i]->replace_uses_with(node.input(first_port + i));
    callee.remove_input(i);
  }
}

void flatten(Graph& graph);

void inline_call(Node& call, Graph& callee) {
  bind_arguments(callee, call, 0);
  flatten(callee);
  for (Node* node : callee.nodes()) call.graph().move_node(*node, &call);
  for (std::size_t i = 0; i < call.outputs().size(); ++i) forward(*call.output(i), *callee.outputs()[i]);
  call.graph().erase(call);
}

void open_conditional(Node& node) {
  const std::vector<Graph*> branches = node.subgraphs();
  for (Graph* branch : branches) {
    bind_arguments(*branch, node, 1);
    flatten(*branch);
  }
  node.set_inputs({node.input(0)});
  for (std::size_t i = 0; i < node.outputs().size() && !branches.empty(); ++i) {
    Value* result = branches[0]->outputs()[i];
    const auto gives_it = [&](const Graph* branch) {
      return branch->outputs()[i] == result && &result->graph() != branch;
    };
    if (std::all_of(branches.begin(), branches.end(), gives_it)) node.output(i)->replace_uses_with(result);
  }
}

/// The values at `port` have no uses left, but as the body's result.
void remove_loop_value(Node& loop, std::size_t port) {
  for (Graph* subgraph : loop.subgraphs()) subgraph->remove_input(port);
  loop.remove_output(port);
  Values inputs = loop.inputs();
  inputs.erase(inputs.begin() + static_cast<std::ptrdiff_t>(port));
  loop.set_inputs(inputs);
}

void open_loop(Node& loop) {
  for (Graph* subgraph : loop.subgraphs()) flatten(*subgraph);
  Graph& body = *loop.get_graph("body");
  for (std::size_t i = loop.inputs().size(); i-- > 0;) {
    if (body.outputs()[i] != body.inputs()[i] && body.outputs()[i] != loop.input(i)) continue;
    body.remove_output(i);
    for (Graph* subgraph : loop.subgraphs()) subgraph->inputs()[i]->replace_uses_with(loop.input(i));
    loop.output(i)->replace_uses_with(loop.input(i));
    remove_loop_value(loop, i);
  }
}

void flatten(Graph& graph) {
  const Order order = topological_order(graph);
  if (!order.cycle.empty()) fail_unstructured(*order.cycle.front(), "it depends on the result of its own branch");
  for (Node* node : order.nodes) {
    if (Graph* callee = node->get_graph("f")) {
      inline_call(*node, *callee);
    } else if (is_conditional(*node)) {
      open_conditional(*node);
    } else if (is_while(*node)) {
      open_loop(*node);
    } else if (node->type() != "ReadVariableOp" &&
               std::binary_search(std::begin(kIdentities), std::end(kIdentities), node->type())) {
      for (Value* output : node->outputs()) forward(*output, *node->input(output->port()));
      graph.erase(*node);
    } else if (is_merge(*node) && node->inputs().size() == 1 && node->input(0) != nullptr) {
      forward(*node->output(), *node->input(0));
    }
  }
}

/// What the outputs need, port by port: loops and branches give much that only gradients would read.
class Liveness {
 public:
  /// What a variable holds after a run matters if what it held before does.
  Liveness(Model& model, const std::vector<Written>& written)
      : nodes_(model.node_id_limit()), values_(model.value_id_limit()), ports_(model.value_id_limit()) {
    for (const Graph* graph : all_graphs(model)) {
      for (std::size_t i = 0; i < graph->inputs().size(); ++i) ports_[graph->inputs()[i]->id()] = i;
    }
    for (const Written& each : written) last_values_[each.variable] = each.last;
    pending_ = model.graph().outputs();
    for_each_node(model.graph(), [this](Node& node) {
      if (changes_state(node)) need(node);
    });
    while (!pending_.empty()) {
      const Value* value = pending_.back();
      pending_.pop_back();
      if (value != nullptr && !values_[value->id()]) need(*value);
    }
  }

  void sweep(Graph& graph) const {
    const std::vector<Node*> order = topological_order(graph).nodes;
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      if (!nodes_[(*node)->id()]) {
        graph.erase(**node);
      } else if ((*node)->has_subgraphs()) {
        sweep_ports(**node);
      }
    }
  }

 private:
  void need(const Node& first) {
    for (const Node* node = &first; node != nullptr && !nodes_[node->id()]; node = node->graph().parent()) {
      nodes_[node->id()] = true;
      const Values& needed = is_while(*node) ? node->get_graph("cond")->outputs() : node->inputs();
      pending_.insert(pending_.end(), needed.begin(), needed.end());
    }
  }

  void need(const Value& value) {
    values_[value.id()] = true;
    const Node* node = value.producer();
    if (node == nullptr) {
      if (const Node* loop = value.graph().parent()) pending_.push_back(loop->output(ports_[value.id()]));
      return;
    }
    need(*node);
    if (last_values_.contains(node)) pending_.push_back(last_values_.at(node));
    if (is_while(*node)) {
      pending_.push_back(node->input(value.port()));
      pending_.push_back(node->get_graph("body")->outputs()[value.port()]);
    } else if (is_conditional(*node)) {
      for (const Graph* branch : node->subgraphs()) pending_.push_back(branch->outputs()[value.port()]);
    }
  }

  void sweep_ports(Node& node) const {
    std::vector<std::size_t> dead;
    for (std::size_t i = node.outputs().size(); i-- > 0;) {
      if (!values_[node.output(i)->id()]) dead.push_back(i);
    }
    for (Graph* subgraph : node.subgraphs()) {
      if (subgraph != node.get_graph("cond")) {
        for (const std::size_t port : dead) subgraph->remove_output(port);
      }
      sweep(*subgraph);
    }
    for (const std::size_t port : dead) is_while(node) ? remove_loop_value(node, port) : node.remove_output(port);
  }

  std::vector<bool> nodes_;
  std::vector<bool> values_;
  std::vector<std::size_t> ports_;  // Of the arguments of subgraphs.
  std::unordered_map<const Node*, Value*> last_values_;
  Values pending_;
};

bool is_repeatable(const Node& node) {
  const std::string_view op = node.type();
  return !node.has_subgraphs() && !changes_state(node) && op.find("Random") == std::string_view::npos &&
         !is_one_of(op, {"Multinomial", "TruncatedNormal"});
}

/// Also puts each graph in order. `is_constant` is by node.
void hoist_constants(Graph& graph, std::vector<bool>& is_constant) {
  for (Node* node : topological_order(graph).nodes) {
    for (Graph* subgraph : node->subgraphs()) hoist_constants(*subgraph, is_constant);
    const auto is_fixed = [&](const Value* input) {
      return input != nullptr && input->producer() != nullptr && is_constant[input->producer()->id()];
    };
    is_constant[node->id()] =
        is_repeatable(*node) && std::all_of(node->inputs().begin(), node->inputs().end(), is_fixed);
  }
  sort_nodes(graph);
  Node* loop = graph.parent();
  if (loop == nullptr || !is_while(*loop)) return;
  for (Node* node : graph.nodes()) {
    if (is_constant[node->id()]) loop->graph().move_node(*node, loop);
  }
}

/// A variable without a first value stays a node, for lowering to refuse.
std::vector<StateVariable> expose_state(Graph& graph, std::vector<Written> written) {
  std::erase_if(written, [](const Written& each) {
    const Tensor* first = each.variable->erased() ? nullptr : each.variable->get<Tensor>(kValueAttribute);
    return first == nullptr || !first->is_real();
  });
  lowering::PortNames names;
  for (const Value* input : graph.inputs()) names.take(std::string(input->name()));
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) names.take(graph.output_label(i).name);
  for (const Written& each : written)
    graph.add_output(each.last, names.take(std::string(each.variable->name()) + "_out"));
  std::vector<StateVariable> states;
  for (const Written& each : written) {
    Node& variable = *each.variable;
    const Tensor first = *variable.get<Tensor>(kValueAttribute);
    states.push_back({first, variable.get<TypeAttribute>("shape")->type.static_dims().has_value()});
    variable.output()->replace_uses_with(
        graph.add_input(names.take(std::string(variable.name()) + "_in"), Type::of(first)));
    graph.erase(variable);
  }
  return states;
}

}  // namespace

std::span<const std::string_view> identity_operators() { return kIdentities; }

std::vector<Written> structure(Model& model) {
  for (Graph* graph : all_graphs(model)) structure_loops(*graph);
  for (Graph* graph : all_graphs(model)) structure_branches(*graph);
  flatten(model.graph());
  for (Graph* graph : all_graphs(model)) sort_nodes(*graph);
  return thread_variables(model.graph());
}

void prune(Model& model, const std::vector<Written>& written) { Liveness(model, written).sweep(model.graph()); }

std::vector<StateVariable> normalise(Model& model) {
  erase_unreachable(model.graph());
  const std::vector<Written> written = structure(model);
  prune(model, written);
  std::vector<StateVariable> states = expose_state(model.graph(), written);
  std::vector<bool> is_constant(model.node_id_limit());
  hoist_constants(model.graph(), is_constant);
  return states;
}

}  // namespace lathe::core::tensorflow
