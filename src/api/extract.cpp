// Cutting a model between named values.

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "api/session.h"
#include "base/failure.h"
#include "base/text.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe {
namespace {

using core::quote;

/// A value at which the model is cut.
struct Cut {
  std::string name;
  core::Value* value;
  core::Declaration declared;
};

std::vector<std::string> hints_for(core::Graph& graph, const std::string& name) {
  bool is_inner = false;
  for_each_graph(graph, [&](const core::Graph& inner) { is_inner |= api::find_own_value(inner, name) != nullptr; });
  if (is_inner) return {"it lies in a subgraph, and a model is cut only in its main graph"};
  std::vector<std::string_view> names;
  for (const core::Value* input : graph.inputs()) names.push_back(input->name());
  for (const core::Node* node : graph.nodes()) {
    if (node->name() == name && node->output() != nullptr) {
      return {fmt::format("that is a node; its first output is {}", quote(api::name_of(*node->output())))};
    }
    for (const core::Value* output : node->outputs()) {
      if (output != nullptr) names.push_back(api::name_of(*output));
    }
  }
  return core::suggest(name, names);
}

/// The model's own inputs and outputs keep their declarations.
core::Declaration declaration_of(const core::Graph& graph, const core::Value& value, std::string_view name) {
  for (std::size_t i = 0; i < graph.outputs().size() && !graph.model().carries_inferred_types; ++i) {
    const core::OutputLabel& label = graph.output_label(i);
    if (label.name == name && label.declared && !contradict(label.declared->type, value.type)) return *label.declared;
  }
  const auto& declared = value.details().declared;
  if (value.is_input() && declared) return *declared;
  return {.type = api::interface_type(value.type, declared ? declared->type : core::Type())};
}

std::vector<Cut> find_cuts(core::Graph& graph, const std::vector<std::string>& names, std::vector<Diagnostic>& faults) {
  std::vector<Cut> cuts;
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) continue;
    core::Value* value = api::find_own_value(graph, name);
    if (value == nullptr) {
      faults.push_back(core::error("unknown-value", fmt::format("the model has no value {}", quote(name)), place(graph),
                                   hints_for(graph, name)));
      continue;
    }
    const Cut& cut = cuts.emplace_back(Cut{name, value, declaration_of(graph, *value, name)});
    if (cut.declared.type.is_complete()) continue;
    faults.push_back(core::error("missing-type", fmt::format("the type of {} is not known", quote(name)),
                                 value->producer() != nullptr ? place(*value->producer()) : place(graph),
                                 {"cut elsewhere, or first declare it with set_descriptor"}));
  }
  return cuts;
}

void replace_outputs(core::Graph& graph, const std::vector<Cut>& cuts) {
  while (!graph.outputs().empty()) graph.remove_output(graph.outputs().size() - 1);
  for (const Cut& cut : cuts) {
    graph.add_output(cut.value, cut.name);
    graph.output_label(graph.outputs().size() - 1).declared = cut.declared;
  }
}

/// Each cut becomes a new input, so that they come in the order in which they were named.
void append_inputs(core::Graph& graph, const std::vector<Cut>& cuts) {
  for (const Cut& cut : cuts) {
    core::Value* input = graph.add_input(cut.name, cut.declared.type);
    input->edit_details().declared = cut.declared;
    cut.value->replace_uses_with(input);
    cut.value->set_name(cut.name + "_unused");  // It stays where its node has another output that is needed.
  }
}

/// Removes the first `count` inputs as far as they are unused. With `is_complete`, no caller is to feed any of them.
void prune_inputs(core::Graph& graph, std::size_t count, bool is_complete) {
  std::vector<std::string> needed;
  for (std::size_t i = count; i-- > 0;) {
    core::Value& input = *graph.inputs()[i];
    if (input.is_used()) {
      if (!input.is_initializer()) needed.insert(needed.begin(), quote(input.name()));
      continue;
    }
    graph.remove_input(i);
    if (input.is_initializer()) graph.erase(input);
  }
  if (!is_complete || needed.empty()) return;
  api::refuse("missing-input", fmt::format("the outputs also depend on {}", core::join(needed, ", ")), place(graph),
              {"name that among the inputs too, or a value between it and the outputs"});
}

}  // namespace

Model Model::extract(const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) const {
  if (format() != Format::Onnx) {
    core::fail("not-onnx", "only an ONNX model can be cut", session_->model().source_name,
               {"convert it first; `convert --inputs --outputs` cuts a TensorFlow graph"});
  }
  const Model part = clone();
  core::Model& model = Access::unwrap(part);
  core::Graph& graph = model.graph();
  core::ops::infer_model(model);
  std::vector<Diagnostic> faults;
  const std::vector<Cut> starts = find_cuts(graph, inputs, faults), ends = find_cuts(graph, outputs, faults);
  if (!faults.empty()) throw Error(std::move(faults), Error::Kind::Usage);

  if (!ends.empty()) replace_outputs(graph, ends);
  append_inputs(graph, starts);
  core::erase_dead(graph);
  prune_inputs(graph, graph.inputs().size() - starts.size(), !starts.empty());
  if (model.carries_inferred_types) core::ops::infer_model(model);
  return part;
}

}  // namespace lathe
