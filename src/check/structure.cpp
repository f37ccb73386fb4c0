// What lies outside the nodes: the model's header, its functions, and the types of its inputs and outputs.
// The reader has seen to it that each value is defined once, and before its uses.

#include <fmt/core.h>

#include <set>
#include <tuple>
#include <unordered_map>

#include "base/text.h"
#include "check/findings.h"
#include "ir/walk.h"
#include "ops/signature.h"

namespace lathe::core::check {
namespace {

void check_header(const Model& model, Findings& findings) {
  const std::string& file = model.source_name;
  const int newest_ir = ops::ir_version_for(ops::newest_opset());
  if (model.ir_version < 1) {
    findings.add(Grade::Fault, "ir-version", "the model has no IR version", file,
                 {fmt::format("opset {} came with IR version {}", model.opset(), ops::ir_version_for(model.opset()))});
  } else if (model.ir_version > newest_ir) {
    findings.add(Grade::Fault, "ir-version", fmt::format("IR version {} is unknown", model.ir_version), file,
                 {fmt::format("the newest that this graphlathe knows is {}", newest_ir)});
  }
  if (model.opsets.empty()) {
    findings.add(Grade::Blocking, "missing-opset", "the model imports no opset", file,
                 {"without opset_import, no operator has a meaning"});
  } else if (model.ir_version >= 1 && model.ir_version < 3) {
    findings.add(Grade::Fault, "ir-version", fmt::format("IR version {} has no opsets", model.ir_version), file,
                 {"expected at least 3"});
  }
  if (model.opset() > ops::newest_runtime_opset()) {
    findings.add(Grade::Hazard, "opset-too-new", fmt::format("ONNX Runtime may not load opset {}", model.opset()), file,
                 {fmt::format("the release that this graphlathe knows loads up to {}", ops::newest_runtime_opset())});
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
    int opset = 0;
    for (const OpsetImport& import : function.opsets) {
      if (is_default_domain(import.domain) && import.version <= ops::newest_opset())
        opset = static_cast<int>(import.version);
    }
    for_each_node(*function.body, [&](const Node& node) {
      if (const Function* callee = model.function(node)) callers[callee].push_back(&function);
      if (opset <= 0 || model.opset() == 0) return;
      if (ops::find_signature(node.op(), opset) == ops::find_signature(node.op(), model.opset())) return;
      findings.add(Grade::Fault, "function-opset",
                   fmt::format("{} is not the same in the function's opset as in the model's", node.type()), node,
                   {fmt::format("the function imports opset {}, the model {}", opset, model.opset())});
    });
  }
  check_recursion(model, callers, findings);
}

}  // namespace

void check_graph_names(const Model& model, Findings& findings) {
  if (model.format != Format::Onnx) return;
  for_each_scope(model, [&](const Graph& graph, const Function* function) {
    if (!graph.name.empty() || (function != nullptr && function->body == &graph)) return;
    findings.add(Grade::Fault, "missing-name", "the graph has no name", graph);
  });
}

void check_structure(const Model& model, Findings& findings) {
  if (model.format != Format::Onnx) return;
  check_header(model, findings);
  if (!findings.wants(Grade::Fault)) return;
  check_interface(model.graph(), findings);
  check_functions(model, findings);
}

}  // namespace lathe::core::check
