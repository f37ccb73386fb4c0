#include "ir/clone.h"

#include "ir/model.h"

namespace lathe::core {

Value* Cloner::mapped(Value* value) const {
  const auto found = values_.find(value);
  return found != values_.end() ? found->second : value;
}

void Cloner::describe(const Value& from, Value& to) {
  to.set_name(from.name());
  if (from.has_details()) to.edit_details() = from.details();
  if (keep_facts_) {
    to.type = from.type;
    to.tensor = from.tensor;
    to.shape_values = from.shape_values;
  }
  map(&from, &to);
}

Values Cloner::copy_body(const Graph& from, Graph& into, Node* before) {
  copy_initializers(from, into, /*with_defaults=*/false);
  return copy_nodes(from, into, before);
}

void Cloner::copy_initializers(const Graph& from, Graph& into, bool with_defaults) {
  for (Value* initializer : from.initializers()) {
    if (initializer->is_input()) {
      if (with_defaults) into.set_default(*mapped(initializer), initializer->tensor);
      continue;
    }
    Value* copy = into.add_initializer({}, initializer->tensor);
    copy->type = initializer->type;
    describe(*initializer, *copy);
  }
}

Values Cloner::copy_nodes(const Graph& from, Graph& into, Node* before) {
  // All outputs come before any input, since the list need not be in order.
  const std::vector<Node*> originals = from.nodes();
  std::vector<Node*> copies;
  for (const Node* node : originals) {
    Node* copy = copies.emplace_back(into.add_node(node->domain(), node->type(), {}, node->outputs().size(), before));
    copy->set_name(node->name());
    for (std::size_t port = 0; port < node->outputs().size(); ++port) {
      if (node->output(port) != nullptr) describe(*node->output(port), *copy->output(port));
      if (node->output(port) == nullptr) copy->omit_output(port);
    }
  }
  const auto counterparts = [&](Values values) {
    for (Value*& value : values) {
      // Only a faulty model has values that nothing defines; another model must not refer to them.
      const bool undefined = value != nullptr && &value->graph().model() != &into.model() && !values_.contains(value) &&
                             value->producer() == nullptr && !value->is_input() && !value->is_initializer();
      if (undefined) map(value, into.add_undefined(value->name()));
      value = mapped(value);
    }
    return values;
  };
  std::unordered_map<const Node*, Node*> ordered;
  for (std::size_t i = 0; i < originals.size(); ++i) {
    const NodeDetails& details = originals[i]->details();
    copies[i]->set_inputs(counterparts(originals[i]->inputs()));
    if (originals[i]->has_subgraphs()) {
      for (const Attribute& attribute : originals[i]->attributes())
        copies[i]->set(copy_attribute(attribute, into.model()));
    } else {
      copies[i]->share_attributes(*originals[i]);
    }
    if (!details.overload.empty()) copies[i]->edit_details().overload = details.overload;
    if (!details.extra.empty()) copies[i]->edit_details().extra = details.extra;
    if (!details.control_outputs.empty()) ordered[originals[i]] = copies[i];
  }
  for (std::size_t i = 0; i < originals.size(); ++i) {
    for (const Node* predecessor : originals[i]->details().control_inputs) {
      if (ordered.contains(predecessor)) copies[i]->add_control_input(*ordered[predecessor]);
    }
  }
  return counterparts(from.outputs());
}

void Cloner::copy_graph(const Graph& from, Graph& into) {
  into.name = from.name;
  into.extra = from.extra;
  const auto own_size = [](const Dim& dim) { return dim.has_anonymous() ? Dim() : dim; };
  for (const Value* input : from.inputs()) {
    Value* copy = into.add_input({}, map_dims(input->type, own_size));
    describe(*input, *copy);
  }
  copy_initializers(from, into, /*with_defaults=*/true);
  const Values outputs = copy_nodes(from, into, nullptr);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    into.add_output(outputs[i]);
    into.output_label(i) = from.output_label(i);
  }
  for (const auto& [value, encoded] : from.stored_value_info) {
    if (value == nullptr || values_.contains(value)) into.stored_value_info.emplace_back(mapped(value), encoded);
  }
}

Attribute Cloner::copy_attribute(const Attribute& attribute, Model& model) {
  Attribute copy = attribute;
  const auto replace = [&](Graph*& graph) {
    const Graph* original = graph;
    graph = model.new_graph();
    copy_graph(*original, *graph);
  };
  if (auto* graph = std::get_if<Graph*>(&copy.value)) replace(*graph);
  if (auto* graphs = std::get_if<std::vector<Graph*>>(&copy.value)) {
    for (Graph*& graph : *graphs) replace(graph);
  }
  return copy;
}

}  // namespace lathe::core
