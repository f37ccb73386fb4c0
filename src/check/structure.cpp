// What lies outside the nodes: the model's header, its functions, and the types of its inputs and outputs.
// The reader has seen to it that each value is defined once, and before its uses.

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "base/text.h"
#include "check/findings.h"
#include "ir/walk.h"
#include "ops/calls.h"
#include "ops/signature.h"
#include "target/target.h"

namespace lathe::core::check {
namespace {

void check_header(const Model& model, Findings& findings) {
  const std::string& file = model.source_name;
  const int newest_ir = ops::ir_version_for(ops::newest_opset());
  if (model.ir_version > newest_ir) {
    findings.add(Grade::Fault, "ir-version", fmt::format("IR version {} is unknown", model.ir_version), file,
                 {fmt::format("the newest that this graphlathe knows is {}", newest_ir)});
  }
  if (model.opsets.empty()) {
    findings.add(Grade::Blocking, "missing-opset", "the model imports no opset", file,
                 {"without opset_import, no operator has a meaning"});
  }
  if (model.opset() > target::default_target().newest_opset()) {
    findings.add(Grade::Hazard, "opset-too-new", fmt::format("ONNX Runtime may not load opset {}", model.opset()), file,
                 {fmt::format("the release that this graphlathe knows loads up to {}",
                              target::default_target().newest_opset())});
  }
  std::set<std::string_view> keys;
  for (const MetadataEntry& entry : model.metadata) {
    if (keys.insert(entry.key).second) continue;
    findings.add(Grade::Fault, "duplicate-metadata", fmt::format("metadata key {} is given twice", quote(entry.key)),
                 file);
  }
}

/// One of the main graph's inputs or outputs.
void check_port(const Graph& graph, const std::string& subject, const Type& type, Findings& findings) {
  if (!type.is_complete()) {
    findings.add(Grade::Fault, "missing-type", subject + " has no type", graph, {"declare its element type and shape"});
  } else if (type.is_tensor() && !type.shape) {
    findings.add(Grade::Fault, "missing-shape", subject + " has no shape", graph,
                 {"ONNX demands the rank, though each dimension may be unknown; ONNX Runtime does without"});
  }
}

void check_interface(const Graph& graph, Findings& findings) {
  const bool carries_types = graph.model().carries_inferred_types;
  for (const Value* input : graph.inputs()) {
    const auto& declared = input->details().declared;
    check_port(graph, "input " + quote(input->name()), declared ? declared->type : input->type, findings);
  }
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const OutputLabel& label = graph.output_label(i);
    const Value* value = graph.outputs()[i];
    if (value == nullptr) continue;
    const Type& type = !label.declared ? value->type : label.declared->type;
    check_port(graph, "output " + quote(label.name), carries_types ? refine(value->type, type) : type, findings);
  }
}

/// A declaration may be left out, but a runtime refuses half of one.
void check_declared_elements(const Graph& graph, Findings& findings) {
  const auto check = [&](std::string_view name, const std::optional<Declaration>& declared) {
    if (!declared || !declared->type.is_tensor() || declared->type.element != ElementType::Undefined) return;
    findings.add(Grade::Fault, "missing-type", fmt::format("{} is declared without an element type", quote(name)),
                 graph);
  };
  for (const auto& entry : graph.stored_value_info) {
    if (entry.first != nullptr && !entry.first->erased()) check(entry.first->name(), entry.first->details().declared);
  }
  if (graph.parent() == nullptr) return;
  for (const Value* input : graph.inputs()) check(input->name(), input->details().declared);
  for (std::size_t i = 0; i < graph.outputs().size(); ++i)
    check(graph.output_label(i).name, graph.output_label(i).declared);
}

void check_node_names(const Graph& graph, Findings& findings) {
  std::unordered_set<std::string_view> names;
  for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    if (node->name().empty() || names.insert(node->name()).second) continue;
    findings.add(Grade::Fault, "duplicate-node", "an earlier node has the same name", *node,
                 {"ONNX Runtime refuses that; saving the model makes the names unique"});
  }
}

/// A reader makes a graph's nodes in the order of the file, so their ids are in that order.
void check_node_order(const Graph& graph, Findings& findings) {
  for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    Values read = captured_values(*node);
    read.insert(read.end(), node->inputs().begin(), node->inputs().end());
    const auto early = std::find_if(read.begin(), read.end(), [&](const Value* value) {
      return value != nullptr && &value->graph() == &graph && value->producer() && value->producer()->id() > node->id();
    });
    if (early == read.end()) continue;
    findings.add(Grade::Fault, "unsorted-nodes",
                 fmt::format("{} is read before it is computed", quote((*early)->name())), *node,
                 {"ONNX wants the nodes in topological order; saving the model sorts them"});
  }
}

/// A node of a subgraph may not give a name that is in sight there. `outer` has those of the graphs around `graph`.
void check_shadowing(const Graph& graph, std::unordered_set<std::string_view>& outer, Findings& findings) {
  std::unordered_set<std::string_view> own;
  const auto define = [&](const Value* value) {
    if (outer.insert(value->name()).second) own.insert(value->name());
    return own.contains(value->name());
  };
  for (const Value* input : graph.inputs()) define(input);
  for (const Value* initializer : graph.initializers()) define(initializer);
  for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    for (const Graph* inner : node->subgraphs()) check_shadowing(*inner, outer, findings);
    for (const Value* output : node->outputs()) {
      if (output == nullptr || define(output)) continue;
      findings.add(Grade::Fault, "duplicate-value",
                   fmt::format("the value {} is defined in a graph around this one too", quote(output->name())), *node,
                   {"saving the model makes the names unique"});
    }
  }
  for (const std::string_view name : own) outer.erase(name);
}

using Calls = std::unordered_map<const Function*, std::vector<const Function*>>;

/// Peels off the functions that call none that is left. Those that remain lie on or before a cycle.
void check_recursion(const Model& model, const Calls& callers, Findings& findings) {
  std::unordered_map<const Function*, std::size_t> waiting;
  for (const auto& entry : callers) {
    for (const Function* caller : entry.second) ++waiting[caller];
  }
  std::vector<const Function*> ready;
  for (const Function& function : model.functions) {
    if (waiting[&function] == 0) ready.push_back(&function);
  }
  for (std::size_t i = 0; i < ready.size(); ++i) {
    const auto found = callers.find(ready[i]);
    if (found == callers.end()) continue;
    for (const Function* caller : found->second) {
      if (--waiting[caller] == 0) ready.push_back(caller);
    }
  }
  for (const Function& function : model.functions) {
    if (waiting[&function] == 0) continue;
    findings.add(Grade::Fault, "recursive-function", fmt::format("function {} never returns", quote(function.name)),
                 *function.body, {"its calls lead round in a cycle, which ONNX forbids"});
  }
}

/// Only in a function may an attribute refer to another, and only to one of that function's.
void check_references(const Graph& graph, const std::set<std::string_view>& parameters, Findings& findings) {
  for_each_node(graph, [&](const Node& node) {
    for (const Attribute& attribute : node.attributes()) {
      const auto* reference = attribute.get<AttributeReference>();
      if (reference == nullptr || parameters.contains(reference->name)) continue;
      findings.add(Grade::Fault, "undefined-attribute",
                   fmt::format("attribute {} refers to {}, which no function around it declares", quote(attribute.name),
                               quote(reference->name)),
                   node);
    }
  });
}

void check_parameters(const Function& function, Findings& findings) {
  const Graph& body = *function.body;
  const auto add = [&](std::set<std::string_view>& names, std::string_view name, const char* code, const char* noun) {
    if (names.insert(name).second) return;
    findings.add(Grade::Fault, code, fmt::format("the function has the {} {} twice", noun, quote(name)), body);
  };
  std::set<std::string_view> attributes;
  for (const std::string& name : function.attribute_names) add(attributes, name, "duplicate-attribute", "attribute");
  for (const Attribute& one : function.attribute_defaults)
    add(attributes, one.name, "duplicate-attribute", "attribute");
  check_references(body, attributes, findings);
  std::set<std::string_view> outputs;
  for (std::size_t i = 0; i < body.outputs().size(); ++i) {
    add(outputs, body.output_label(i).name, "duplicate-value", "output");
  }
}

void check_functions(const Model& model, Findings& findings) {
  std::set<std::tuple<std::string_view, std::string_view, std::string_view>> names;
  Calls callers;
  for (const Function& function : model.functions) {
    if (function.body == nullptr) continue;
    if (function.name.empty()) findings.add(Grade::Fault, "missing-name", "the function has no name", *function.body);
    if (!names.emplace(function.domain, function.name, function.overload).second) {
      findings.add(Grade::Fault, "duplicate-function",
                   fmt::format("function {} is defined twice", quote(function.name)), *function.body);
    }
    check_parameters(function, findings);
    const int opset = ops::opset_of(function);
    for_each_node(*function.body, [&](const Node& node) {
      if (const Function* callee = model.function(node)) callers[callee].push_back(&function);
      if (opset == 0 || opset > ops::newest_opset() || model.opset() == 0) return;
      if (ops::find_signature(node.op(), opset) == ops::find_signature(node.op(), model.opset())) return;
      findings.add(Grade::Fault, "function-opset",
                   fmt::format("{} is not the same in the function's opset as in the model's", node.type()), node,
                   {fmt::format("the function imports opset {}, the model {}", opset, model.opset())});
    });
  }
  check_recursion(model, callers, findings);
}

}  // namespace

void check_spelling(const Model& model, Findings& findings) {
  if (model.format != Format::Onnx) return;
  for_each_scope(model, [&](const Graph& graph, const Function* function) {
    if (graph.name.empty() && (function == nullptr || function->body != &graph)) {
      findings.add(Grade::Fault, "missing-name", "the graph has no name", graph);
    }
    check_node_names(graph, findings);
    if (std::unordered_set<std::string_view> names; graph.parent() == nullptr) check_shadowing(graph, names, findings);
    if (topological_order(graph).cycle.empty()) check_node_order(graph, findings);
    for (const Value* initializer : graph.initializers()) {
      if (model.ir_version != 3 || initializer->is_input()) continue;
      findings.add(Grade::Fault, "ir-version", fmt::format("initializer {} is no input", quote(initializer->name())),
                   graph, {"before IR version 4, each initializer is listed among the inputs"});
    }
  });
}

void check_structure(const Model& model, Findings& findings) {
  if (model.format != Format::Onnx) return;
  check_header(model, findings);
  if (!findings.wants(Grade::Fault)) return;
  check_interface(model.graph(), findings);
  for_each_graph(model.graph(), [&](const Graph& graph) { check_declared_elements(graph, findings); });
  check_references(model.graph(), {}, findings);
  check_functions(model, findings);
}

}  // namespace lathe::core::check
