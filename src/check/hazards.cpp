// What runs but bites, and what a file says of its values against what they are.

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "base/text.h"
#include "check/control_flow.h"
#include "check/findings.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::check {
namespace {

/// The operators of TensorFlow and TFLite that conditions are made of, and that depend on their inputs alone.
constexpr std::string_view kPureForeign[] = {
    "Add",        "AddV2",       "Cast",        "Const",      "Equal",      "Greater",       "GreaterEqual",
    "Identity",   "Less",        "LessEqual",   "LogicalAnd", "LogicalNot", "LogicalOr",     "NotEqual",
    "Sub",        "ADD",         "CAST",        "EQUAL",      "GREATER",    "GREATER_EQUAL", "LESS",
    "LESS_EQUAL", "LOGICAL_AND", "LOGICAL_NOT", "LOGICAL_OR", "NOT_EQUAL",  "RESHAPE",       "SUB"};

void check_declaration(const Graph& graph, const Value& value, std::string_view name,
                       const std::optional<Declaration>& declared, Findings& findings) {
  if (!declared || !contradict(declared->type, value.type) || value.details().sparse) return;
  if (value.producer() != nullptr && findings.has_error(*value.producer())) return;  // That is the cause.
  const auto report = [&](Grade grade, const char* code, std::string_view part, std::string advice) {
    std::string message = fmt::format("{} is declared with the wrong {}", quote(name), part);
    std::vector<std::string> notes{
        fmt::format("declared as {}, but it is {}", to_string(declared->type), to_string(value.type)),
        std::move(advice)};
    if (value.producer() != nullptr) return findings.add(grade, code, message, *value.producer(), notes);
    findings.add(grade, code, message, graph, notes);
  };
  if (differ_in_kind(declared->type, value.type)) {
    report(Grade::Fault, "declared-type", "type", "correct the declaration, or cast the value");
  } else {
    report(Grade::Hazard, "stale-shape", "shape",
           "a runtime may plan by the stored shape; `graphlathe simplify` renews it");
  }
}

void check_default(const Graph& graph, const Value& input, Findings& findings) {
  const auto& declared = input.details().declared;
  if (!declared || !input.tensor || !contradict(declared->type, Type::of(input.tensor))) return;
  findings.add(Grade::Fault, "declared-type", fmt::format("initializer {} does not fit its input", quote(input.name())),
               graph,
               {fmt::format("declared as {}, but the data is {}", to_string(declared->type),
                            to_string(Type::of(input.tensor)))});
}

bool is_pure(const Node& node) {
  if (!is_foreign(node)) return !node.has_subgraphs() && ops::is_deterministic(node);
  return std::find(std::begin(kPureForeign), std::end(kPureForeign), node.type()) != std::end(kPureForeign);
}

/// Whether `condition`, a value of `graph`, is the same in every iteration. `steady` is an input that counts as such.
bool never_changes(const Value& condition, const Graph& graph, const ControlFlow& flow, const Value* steady) {
  std::unordered_set<const Value*> seen{steady};
  for (std::size_t i = 0; i < flow.values.size() && flow.first_argument + i < graph.inputs().size(); ++i) {
    if (flow.values[i].role == LoopValue::Role::Invariant) seen.insert(graph.inputs()[flow.first_argument + i]);
  }
  for (std::vector<const Value*> pending{&condition}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || &value->graph() != &graph || !seen.insert(value).second || value->constant()) continue;
    if (value->producer() == nullptr || !is_pure(*value->producer())) return false;
    pending.insert(pending.end(), value->producer()->inputs().begin(), value->producer()->inputs().end());
  }
  return true;
}

void check_ending(const ControlFlow& flow, Findings& findings) {
  const Node& node = *flow.node;
  const Graph* graph = node.is(Op::Loop) ? flow.body.graph : flow.condition.graph;
  if (graph == nullptr || graph->outputs().empty() || graph->outputs()[0] == nullptr) return;
  const auto is_false = [](const Value* value) { return value != nullptr && value->constant_splat() == 0.0; };
  const Value* steady = nullptr;
  if (node.is(Op::Loop)) {
    // Exporters spell "no limit" as the largest trip count.
    const Value* trips = node.input(0);
    if (trips != nullptr && trips->constant_ints() != Ints{INT64_MAX}) return;
    if (is_false(node.input(1)) || graph->inputs().size() < 2) return;
    steady = graph->inputs()[1];  // True in each iteration that runs.
    const Node* producer = through_identities(graph->outputs()[0])->producer();
    if (producer != nullptr && producer->is(Op::Not) && through_identities(producer->input(0)) == steady) return;
  }
  if (is_false(graph->outputs()[0]) || !never_changes(*graph->outputs()[0], *graph, flow, steady)) return;
  findings.add(Grade::Hazard, "endless-loop", "a loop that goes round twice can never end", node,
               {node.is(Op::Loop) ? "it has no trip count, and its condition depends on nothing that the body changes"
                                  : "its condition depends on nothing that the body changes"});
}

void check_inputs(const Model& model, Findings& findings) {
  const Graph& graph = model.graph();
  std::vector<const Value*> overridable;
  for (const Value* input : graph.inputs()) {
    if (input->is_initializer()) {
      if (input->constant() == nullptr && input->is_used()) overridable.push_back(input);
    } else if (!input->is_used()) {
      findings.add(Grade::Hazard, "unused-input", fmt::format("input {} is never read", quote(input->name())), graph,
                   {"callers must feed it all the same"});
    }
  }
  if (overridable.empty() || model.format != Format::Onnx) return;
  findings.add(
      Grade::Hazard, "overridable-weight",
      fmt::format("{} can be overridden, being among the inputs too", counted(overridable.size(), "initializer")),
      graph,
      {fmt::format("the first is {}", quote(overridable.front()->name())),
       "no optimiser may fold them; `graphlathe simplify --freeze-initializers` makes them constants"});
}

}  // namespace

void check_declarations(const Model& model, Findings& findings) {
  if (model.format != Format::Onnx || model.carries_inferred_types) return;
  for_each_graph(model.graph(), [&](const Graph& graph) {
    for (const Value* initializer : graph.initializers()) check_default(graph, *initializer, findings);
    for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
      for (const Value* output : node->outputs()) {
        if (output != nullptr) check_declaration(graph, *output, output->name(), output->details().declared, findings);
      }
    }
    for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
      const Value* value = graph.outputs()[i];
      const OutputLabel& label = graph.output_label(i);
      if (value == nullptr || !label.declared) continue;
      const auto& own = value->details().declared;
      const bool said = value->producer() != nullptr && own && identical(own->type, label.declared->type);
      if (!said) check_declaration(graph, *value, label.name, label.declared, findings);
    }
  });
}

void check_hazards(const Model& model, Findings& findings) {
  check_inputs(model, findings);
  for_each_node(model.graph(), [&](const Node& node) {
    const std::optional<ControlFlow> flow = control_flow_of(node);
    if (flow && flow->kind == ControlFlow::Kind::Loop) check_ending(*flow, findings);
  });
}

}  // namespace lathe::core::check
