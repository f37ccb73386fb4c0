#include "formats/onnx/naming.h"

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"
#include "ir/walk.h"

namespace lathe::core::onnx {

std::string_view Naming::operator()(const Value* value) const {
  if (value == nullptr) return {};
  if (values_[value->id()].empty() || value->erased()) {
    fail("undefined-value", "the value " + quote(value->name()) + " is used where nothing defines it",
         place(value->graph()));
  }
  return values_[value->id()];
}

bool Naming::claim(std::string_view name) {
  const auto has_it = [&](const NameTable<bool>& scope) { return scope.find(name) != nullptr; };
  return !name.empty() && std::none_of(scopes_.begin(), scopes_.end() - 1, has_it) && scopes_.back().insert(name, true);
}

std::string_view Naming::variant_of(std::string_view label) {
  return made_.emplace_back(std::string(label) + "_" + std::to_string(++counter_));
}

std::string_view Naming::claim_any(std::string_view label) {
  std::string_view name;
  while (!claim(name)) name = variant_of(label);
  return name;
}

std::vector<std::string_view> Naming::name_nodes(const std::vector<Node*>& nodes) {
  NameTable<bool> taken(nodes.size());
  std::vector<std::string_view> names;
  names.reserve(nodes.size());
  for (const Node* node : nodes)
    names.push_back(!node->name().empty() && taken.insert(node->name(), true) ? node->name() : "");
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    while (names[i].empty() && !nodes[i]->name().empty()) {
      if (const std::string_view name = variant_of(nodes[i]->name()); taken.insert(name, true)) names[i] = name;
    }
  }
  return names;
}

Naming::GraphNames Naming::enter(const Graph& graph, const std::vector<Node*>& nodes) {
  Values values = graph.inputs();
  for (Value* initializer : graph.initializers()) values.push_back(initializer);
  for (const Node* node : nodes) {
    for (Value* output : node->outputs()) {
      if (output != nullptr) values.push_back(output);
    }
  }
  scopes_.emplace_back(values.size() + graph.outputs().size());
  const auto keep_label = [&](const Value* value) {
    if (values_[value->id()].empty() && claim(value->name())) values_[value->id()] = value->name();
  };
  const bool is_interface = &graph == &graph.model().graph();
  const auto require_kept = [&](std::string_view label, std::string_view name) {
    if (!is_interface || label.empty() || label == name) return;
    fail("duplicate-value", "two of the model's inputs and outputs are named " + quote(label), place(graph));
  };

  for (const Value* input : graph.inputs()) {
    keep_label(input);
    require_kept(input->name(), values_[input->id()]);
  }
  GraphNames names{std::vector<std::string_view>(graph.outputs().size()), forwarded_outputs(graph), {}};
  for (std::size_t i = 0; i < names.outputs.size(); ++i) {
    const Value* value = graph.outputs()[i];
    if (value == nullptr) fail("undefined-value", "an output has no value", place(graph));
    const std::string_view label = graph.output_label(i).name;
    std::string_view& name = names.forwarded[i] ? names.outputs[i] : values_[value->id()];
    if (name.empty() && claim(label)) name = label;
    require_kept(label, name);
  }
  for (const Value* value : values) keep_label(value);
  for (const Value* value : values) {
    if (!values_[value->id()].empty()) continue;
    values_[value->id()] = claim_any(!value->name().empty()    ? value->name()
                                     : value->is_initializer() ? "constant"
                                                               : "value");
  }
  for (std::size_t i = 0; i < names.outputs.size(); ++i) {
    if (!names.forwarded[i]) names.outputs[i] = (*this)(graph.outputs()[i]);
    if (names.outputs[i].empty()) names.outputs[i] = claim_any("output");
  }
  names.nodes = name_nodes(nodes);
  return names;
}

}  // namespace lathe::core::onnx
