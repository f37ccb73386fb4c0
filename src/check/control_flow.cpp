#include "check/control_flow.h"

#include <algorithm>

#include "check/findings.h"

namespace lathe::core::check {
namespace {

using Kind = ControlFlow::Kind;

/// An operator that runs subgraphs.
struct Form {
  Format dialect;
  std::string_view type;
  Kind kind;
  std::string_view first;   // A branch, a list of them, the callee, or the condition.
  std::string_view second;  // The other branch, or the body.
};

constexpr Form kForms[] = {
    {Format::Onnx, "If", Kind::Branch, "then_branch", "else_branch"},
    {Format::Onnx, "Loop", Kind::Loop, "", "body"},
    {Format::Onnx, "Scan", Kind::Loop, "", "body"},
    {Format::TensorFlow, "If", Kind::Branch, "then_branch", "else_branch"},
    {Format::TensorFlow, "StatelessIf", Kind::Branch, "then_branch", "else_branch"},
    {Format::TensorFlow, "Case", Kind::Branch, "branches", ""},
    {Format::TensorFlow, "StatelessCase", Kind::Branch, "branches", ""},
    {Format::TensorFlow, "While", Kind::Loop, "cond", "body"},
    {Format::TensorFlow, "StatelessWhile", Kind::Loop, "cond", "body"},
    {Format::TensorFlow, "PartitionedCall", Kind::Call, "f", ""},
    {Format::TensorFlow, "StatefulPartitionedCall", Kind::Call, "f", ""},
    {Format::TFLite, "IF", Kind::Branch, "then_branch", "else_branch"},
    {Format::TFLite, "WHILE", Kind::Loop, "cond", "body"},
    {Format::TFLite, "CALL_ONCE", Kind::Call, "init", ""},
    {Format::TFLite, "STABLEHLO_COMPOSITE", Kind::Call, "decomposition", ""},
};

/// A TensorFlow node whose type is the name of a function.
constexpr Form kDirectCall{Format::TensorFlow, "", Kind::Call, "f", ""};

const Form* form_of(const Node& node) {
  const bool foreign = is_foreign(node);
  if (!foreign && !node.is(Op::If) && !node.is(Op::Loop) && !node.is(Op::Scan)) return nullptr;
  const Format dialect = foreign ? node.model().format : Format::Onnx;
  for (const Form& form : kForms) {
    if (form.dialect == dialect && form.type == node.type()) return &form;
  }
  const Graph* callee = dialect == Format::TensorFlow ? node.get_graph("f") : nullptr;
  return callee != nullptr && callee->name == node.type() ? &kDirectCall : nullptr;
}

Value* at(const Values& values, std::size_t index) { return index < values.size() ? values[index] : nullptr; }

std::vector<Region> branches_of(const Node& node, const Form& form) {
  std::vector<Region> regions;
  if (const auto* list = node.get<std::vector<Graph*>>(form.first); list != nullptr && form.first == "branches") {
    for (Graph* graph : *list) regions.push_back({form.first, graph});
  }
  if (regions.empty()) regions.push_back({form.first, node.get_graph(form.first)});
  if (!form.second.empty()) regions.push_back({form.second, node.get_graph(form.second)});
  return regions;
}

void find_operands(ControlFlow& flow) {
  const Node& node = *flow.node;
  std::size_t end = node.inputs().size();
  if (flow.kind == Kind::Branch) {
    flow.selector = node.input(0);
    flow.first_operand = 1;
  } else if (node.is(Op::Loop)) {
    flow.first_operand = flow.first_argument = 2;
    flow.first_body_result = 1;
  } else if (node.is(Op::Scan)) {
    flow.first_operand = node.model().opset() < 9 ? 1 : 0;  // At first, Scan began with the sequence lengths.
    end -= std::clamp<std::int64_t>(node.get_int("num_scan_inputs", 0), 0, static_cast<std::int64_t>(end));
  }
  for (std::size_t port = flow.first_operand; port < end; ++port) flow.operands.push_back(node.input(port));
}

void find_loop_values(ControlFlow& flow) {
  for (std::size_t i = 0; i < flow.operands.size(); ++i) {
    LoopValue value{.initial = flow.operands[i], .result = flow.node->output(i)};
    if (const Graph* body = flow.body.graph) {
      value.argument = at(body->inputs(), flow.first_argument + i);
      value.next = at(body->outputs(), flow.first_body_result + i);
    }
    if (value.argument != nullptr && through_identities(value.next) == value.argument) {
      value.role = LoopValue::Role::Invariant;
      ++flow.n;
    } else if (value.result == nullptr || !value.result->is_used()) {
      value.role = LoopValue::Role::Carried;
      ++flow.k;
    } else {
      ++flow.m;
    }
    flow.values.push_back(value);
  }
}

}  // namespace

std::optional<ControlFlow> control_flow_of(const Node& node) {
  const Form* form = form_of(node);
  if (form == nullptr) return std::nullopt;
  ControlFlow flow{.node = &node, .dialect = form->dialect, .kind = form->kind};
  find_operands(flow);
  if (flow.kind != Kind::Loop) {
    flow.branches = branches_of(node, *form);
    return flow;
  }
  if (!form->first.empty()) flow.condition = {form->first, node.get_graph(form->first)};
  flow.body = {form->second, node.get_graph(form->second)};
  find_loop_values(flow);
  return flow;
}

Value* through_identities(Value* value) {
  if (value == nullptr) return nullptr;
  const Graph& graph = value->graph();
  // The count bounds the walk in a faulty model, where Identity nodes may form a cycle.
  for (std::size_t steps = graph.node_count(); steps > 0 && &value->graph() == &graph; --steps) {
    const Node* producer = value->producer();
    const bool copies = producer != nullptr &&
                        (producer->is(Op::Identity) || (is_foreign(*producer) && producer->type() == "Identity"));
    if (!copies || producer->input(0) == nullptr) break;
    value = producer->input(0);
  }
  return value;
}

Value* passed_value(const Value& argument) {
  const Graph& graph = argument.graph();
  if (!argument.is_input() || graph.parent() == nullptr) return nullptr;
  const std::optional<ControlFlow> flow = control_flow_of(*graph.parent());
  if (!flow) return nullptr;
  const auto position = static_cast<std::size_t>(std::find(graph.inputs().begin(), graph.inputs().end(), &argument) -
                                                 graph.inputs().begin());
  if (flow->kind != Kind::Loop) {
    const bool is_branch = std::any_of(flow->branches.begin(), flow->branches.end(),
                                       [&](const Region& region) { return region.graph == &graph; });
    return is_branch ? at(flow->operands, position) : nullptr;
  }
  // The first Scan gave its body one batch entry of each state.
  if (flow->node->is(Op::Scan) && flow->first_operand == 1) return nullptr;
  if ((&graph != flow->body.graph && &graph != flow->condition.graph) || position < flow->first_argument)
    return nullptr;
  const std::size_t index = position - flow->first_argument;
  const bool invariant = index < flow->values.size() && flow->values[index].role == LoopValue::Role::Invariant;
  return invariant ? flow->values[index].initial : nullptr;
}

}  // namespace lathe::core::check
