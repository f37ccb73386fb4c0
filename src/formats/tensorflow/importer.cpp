#include "formats/tensorflow/importer.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/tensorflow/data_types.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/descriptors.h"
#include "formats/tensorflow/nodes.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

/// Functions that call others twice can make a small file stand for a huge graph. This bounds its nodes and
/// values, beyond one for each byte of the file.
constexpr std::size_t kMaxExpansion = 1 << 20;
/// Each use of a function decodes its attributes anew, which may take so many bytes beyond the file's own.
constexpr std::uint64_t kMaxDecodedAgain = 1 << 26;
/// Of an operator that we do not know, whose outputs are told from their uses.
constexpr std::size_t kMaxGuessedPorts = 1 << 10;

/// Up to producer version 21 a placeholder's empty shape meant an unknown one. Freezing drops the version: such a graph
/// counts as that old if it spells out no shape at all.
bool has_scalar_placeholders(const GraphDef& graph) {
  constexpr std::int64_t kLastWithout = 21;
  constexpr std::uint32_t kShapeValue = 7;
  if (graph.producer > 0) return graph.producer > kLastWithout;
  return std::any_of(graph.body.nodes.begin(), graph.body.nodes.end(), [](const NodeDef& node) {
    return node.op == "Placeholder" && !field_bytes(node.attribute("shape"), kShapeValue).empty();
  });
}

bool takes_functions(const Node& node) {
  return is_conditional(node) || is_while(node) || is_one_of(node, {"PartitionedCall", "StatefulPartitionedCall"});
}

/// What the graph and all its functions share.
struct Import {
  Model& model;
  GraphDef& source;
  const std::shared_ptr<const InputFile>& file;
  bool has_scalar_placeholders;
  Definitions definitions;
  std::vector<std::string> callers;
  std::uint64_t decoded_bytes = 0;
};

/// Reads the nodes of the main graph, or of one use of a function.
class Scope {
 public:
  /// `bindings` are what the placeholders among a function's attributes stand for.
  Scope(Import& import, const NodeList& list, Graph& graph, const Attributes& bindings)
      : import_(import), list_(list), graph_(graph), bindings_(bindings), nodes_(list.nodes.size()) {}

  void read_main(const Endpoints& endpoints) {
    const std::vector<bool> needed = needed_nodes(endpoints);
    add_nodes(needed);
    std::vector<Feed> feeds;
    for (const Endpoint& input : endpoints.inputs) feeds.push_back({endpoint_value(input), &input});
    connect();
    for (const Endpoint& output : endpoints.outputs) {
      if (!parse_reference(output.tensor).is_control) add_output(output);
    }
    describe_values();
    feed_tensors(feeds);
    if (endpoints.outputs.empty()) find_outputs(graph_);
    add_placeholder_inputs(graph_);
  }

  void read_function(const FunctionDef& function) {
    for (const ArgumentDef& input : function.inputs)
      arguments_[input.name] = graph_.add_input(input.name, argument_type(input));
    add_nodes(std::vector<bool>(list_.nodes.size(), true));
    connect();
    for (const ArgumentDef& output : function.outputs) {
      const auto result = function.results.find(output.name);
      const std::string_view text = result != function.results.end() ? result->second : std::string_view();
      Value* value = find_value(parse_reference(text));
      if (value == nullptr) {
        report(error("undefined-value",
                     fmt::format("result {} is {}, which nothing gives", quote(output.name), quote(text)),
                     function_place()));
        value = graph_.add_undefined(text);
      }
      value->type = refine(value->type, argument_type(output));
      graph_.add_output(value, output.name);
    }
    describe_values();
  }

 private:
  void report(Diagnostic fault) { import_.model.diagnostics.push_back(std::move(fault)); }
  std::string function_place() const {
    return fmt::format("{} > function {}", import_.model.source_name, quote(graph_.name));
  }

  const Attribute* binding(std::string_view name) const {
    const auto found =
        std::find_if(bindings_.begin(), bindings_.end(), [&](const Attribute& a) { return a.name == name; });
    return found != bindings_.end() ? &*found : nullptr;
  }

  Type argument_type(const ArgumentDef& argument) {
    const Attribute* bound = argument.type_attribute.empty() ? nullptr : binding(argument.type_attribute);
    const auto* given = bound != nullptr ? bound->get<ElementType>() : nullptr;
    const auto element =
        given != nullptr ? std::optional(*given) : element_type_of(without_reference(argument.data_type));
    if (element && !argument.is_list) return value_type(*element);
    report(error("function-argument",
                 fmt::format("argument {} is not one tensor of a known type", quote(argument.name)), function_place()));
    return {};
  }

  std::optional<std::size_t> index_of(std::string_view name) const {
    const auto found = list_.index.find(name);
    return found != list_.index.end() ? std::optional(found->second) : std::nullopt;
  }

  /// The nodes behind the outputs, up to the inputs; with no outputs, all but those that only the inputs need.
  std::vector<bool> needed_nodes(const Endpoints& endpoints) {
    std::vector<bool> needed(list_.nodes.size(), endpoints.outputs.empty());
    for (const Endpoint& input : endpoints.inputs) {
      const Reference reference = parse_reference(input.tensor);
      fed_.emplace(reference.node, reference.index);
    }
    std::vector<std::string_view> pending;
    for (const Endpoint& output : endpoints.outputs) pending.push_back(output.tensor);
    while (!pending.empty()) {
      const Reference reference = parse_reference(pending.back());
      pending.pop_back();
      const auto index = index_of(reference.node);
      if (!index || needed[*index] || fed_.contains({reference.node, reference.index})) continue;
      needed[*index] = true;
      pending.insert(pending.end(), list_.nodes[*index].inputs.begin(), list_.nodes[*index].inputs.end());
    }
    for (const auto& tensor : fed_) {
      const auto index = index_of(tensor.first);
      if (!index || needed[*index]) continue;
      needed[*index] = true;
      cut_off_.insert(*index);
    }
    return needed;
  }

  void add_nodes(const std::vector<bool>& needed) {
    for (std::size_t i = 0; i < needed.size(); ++i) {
      if (!needed[i]) continue;
      const NodeDef& source = list_.nodes[i];
      Node& node = *graph_.add_node(kTensorFlowDomain, source.op, {}, 0);
      nodes_[i] = &node;
      node.set_name(source.name);
      charge(source.name.size() + source.inputs.size() + source.attributes.size(), node);
      if (index_of(source.name) != i)
        report(error("duplicate-name", "an earlier node has the same name", node_place(node)));
      add_attributes(source, node);
      add_outputs(source, node);
    }
  }

  void add_attributes(const NodeDef& source, Node& node) {
    for (const Entry& entry : source.attributes) {
      try {
        if (entry.key == kListedAttribute) continue;
        AttributeValue value = parse_attribute(entry.value, import_.file);
        note_decoded(entry, value, node);
        substitute(value);
        node.set(entry.key, std::move(value));
      } catch (const BadValue& fault) {
        report(
            error("attribute-type", fmt::format("attribute {} {}", quote(entry.key), fault.message), node_place(node)));
        faulty_.insert(&node);
      }
    }
    const Definition* definition = import_.definitions.find(source.op);
    if (definition == nullptr) return;
    for (const AttributeDefinition& declared : definition->attributes) {
      const Attribute* given = node.attribute(declared.name);
      if (given == nullptr && declared.default_text) node.set(declared.name, declared.default_value());
      if (given != nullptr && given->get<std::monostate>() != nullptr) {
        if (AttributeValue list = std::monostate{}; !misfit(declared, list)) node.set(declared.name, std::move(list));
      }
    }
  }

  /// Large tensors stay in the file, and one that repeats an element takes no room: lowering is told how it is listed.
  void note_decoded(const Entry& entry, const AttributeValue& value, Node& node) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor != nullptr && tensor->file_range() != nullptr) return;
    if (tensor != nullptr && tensor->is_deferred() && entry.key == "value")
      node.set(kListedAttribute, listed_elements(entry.value, tensor->type()));
    const bool is_text = tensor != nullptr && tensor->type() == ElementType::String;
    charge(entry.value.size() + (is_text ? tensor->byte_size() + tensor->strings().size() : 0), node);
  }

  /// Counts `bytes` as decoded, and refuses a graph that is too large, or will be with `coming` more nodes.
  void charge(std::uint64_t bytes, const Node& node, std::uint64_t coming = 0) {
    import_.decoded_bytes += bytes;
    if (import_.decoded_bytes > kMaxDecodedAgain + 2 * import_.file->size() ||
        import_.model.value_id_limit() + import_.model.node_id_limit() + 2 * coming >
            kMaxExpansion + import_.file->size()) {
      fail("too-large", "the graph is too large once its functions are written out", node_place(node));
    }
  }

  void substitute(AttributeValue& value) const {
    if (const auto* placeholder = std::get_if<AttributeReference>(&value)) {
      const Attribute* bound = binding(placeholder->name);
      if (bound == nullptr)
        throw BadValue{fmt::format("is the placeholder {}, which nothing fills", quote(placeholder->name))};
      value = bound->value;
    } else if (auto* func = std::get_if<NamedAttributes>(&value)) {
      for (Attribute& inner : func->attributes) substitute(inner.value);
    }
  }

  Value* add_port(Node& node, Type type) {
    charge(node.name().size(), node);
    Value* value = node.add_output();
    value->set_name(fmt::format("{}:{}", node.name(), value->port()));
    value->type = std::move(type);
    return value;
  }

  void add_outputs(const NodeDef& source, Node& node) {
    if (import_.definitions.find(source.op) == nullptr && import_.source.function(source.op) != nullptr) {
      Graph* body = read_callee({std::string(source.op), node.attributes()}, node);
      if (body == nullptr) return;
      node.set("f", body);
      for (std::size_t i = 0; i < body->outputs().size(); ++i) {
        add_port(node, body->outputs()[i]->type);
        ports_[&node].push_back({body->output_label(i).name, std::nullopt, {}});
      }
      return;
    }
    const Definition* definition = import_.definitions.find(source.op);
    auto ports = definition != nullptr ? expand_ports(definition->outputs, node) : std::nullopt;
    if (!ports) return;
    for (const Port& port : *ports) add_port(node, value_type(port.element));
    ports_[&node] = std::move(*ports);
    if (takes_functions(node)) attach_functions(node);
    describe_source(node, import_.has_scalar_placeholders);
  }

  void attach_functions(Node& node) {
    for (const Attribute& attribute : Attributes(node.attributes())) {
      if (attribute.name.starts_with('_') || attribute.name.ends_with("_tensor_desc")) continue;
      if (const auto* func = attribute.get<NamedAttributes>()) {
        if (Graph* body = read_callee(*func, node)) node.set(attribute.name, body);
      } else if (const auto* funcs = attribute.get<std::vector<NamedAttributes>>()) {
        std::vector<Graph*> bodies;
        for (const NamedAttributes& each : *funcs) bodies.push_back(read_callee(each, node));
        if (std::find(bodies.begin(), bodies.end(), nullptr) == bodies.end()) node.set(attribute.name, bodies);
      }
    }
  }

  Graph* read_callee(const NamedAttributes& func, const Node& caller) {
    std::vector<std::string>& callers = import_.callers;
    const FunctionDef* function = import_.source.function(func.name);
    if (function == nullptr) {
      report(error("undefined-function", fmt::format("the library has no function {}", quote(func.name)),
                   node_place(caller)));
    } else if (std::find(callers.begin(), callers.end(), func.name) != callers.end()) {
      report(
          error("recursive-function", fmt::format("function {} calls itself", quote(func.name)), node_place(caller)));
    } else if (std::ssize(callers) >= kMaxNesting) {
      fail("too-large", "functions are nested too deeply", node_place(caller));
    } else {
      charge(function->outputs.size(), caller, import_.source.expanded_nodes(func.name));
      Graph* body = import_.model.new_graph();
      body->name = func.name;
      callers.push_back(func.name);
      Scope(import_, function->body, *body, func.attributes).read_function(*function);
      callers.pop_back();
      return body;
    }
    return nullptr;
  }

  Node* find_node(std::string_view name) const {
    const auto index = index_of(name);
    return index ? nodes_[*index] : nullptr;
  }

  Value* find_value(const Reference& reference) {
    if (reference.argument.empty() && arguments_.contains(reference.node)) return arguments_.at(reference.node);
    Node* node = find_node(reference.node);
    if (node == nullptr || reference.is_control) return nullptr;
    const auto known = ports_.find(node);
    if (known == ports_.end()) {
      while (reference.index < kMaxGuessedPorts && node->outputs().size() <= reference.index) add_port(*node, {});
      return node->output(reference.index);
    }
    if (reference.argument.empty()) return node->output(reference.index);
    const std::vector<Port>& ports = known->second;
    const auto first =
        std::find_if(ports.begin(), ports.end(), [&](const Port& p) { return p.argument == reference.argument; });
    if (reference.index >= static_cast<std::size_t>(ports.end() - first)) return nullptr;
    const std::size_t port = static_cast<std::size_t>(first - ports.begin()) + reference.index;
    return ports[port].argument == reference.argument ? node->output(port) : nullptr;
  }

  void connect_input(Node& node, std::string_view text) {
    const Reference reference = parse_reference(text);
    Node* producer = find_node(reference.node);
    if (reference.is_control && producer != nullptr) return node.add_control_input(*producer);
    if (reference.is_control && arguments_.contains(reference.node)) return;
    Value* value = find_value(reference);
    if (value == nullptr) {
      report(error("undefined-value", fmt::format("input {} is given by nothing", quote(text)), node_place(node)));
      if (reference.is_control) return;
      value = graph_.add_undefined(text);
    } else if (is_merge(node) && producer != nullptr && is_next_iteration(*producer) &&
               node.attribute(kBackEdgeAttribute) == nullptr) {
      node.set(kBackEdgeAttribute, std::string(producer->name()));
      value = nullptr;
    }
    node.set_input(node.inputs().size(), value);
  }

  void connect() {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      if (nodes_[i] == nullptr || cut_off_.contains(i)) continue;
      Node& node = *nodes_[i];
      for (const std::string_view input : list_.nodes[i].inputs) connect_input(node, input);
      const Definition* definition = import_.definitions.find(node.type());
      if (definition != nullptr && !faulty_.contains(&node)) check_node(node, *definition, import_.model.diagnostics);
    }
  }

  void describe_values() {
    for (Node* node : topological_order(graph_).nodes) {
      const bool is_cut_off = !cut_off_.empty() && cut_off_.contains(index_of(node->name()).value_or(0));
      if (is_cut_off) node->remove_attribute("input_tensor_desc");
      apply_stored_descriptors(*node);
    }
  }

  Value* endpoint_value(const Endpoint& endpoint) {
    Value* value = find_value(parse_reference(endpoint.tensor));
    if (value == nullptr)
      fail("unknown-tensor", fmt::format("the graph has no tensor {}", quote(endpoint.tensor)),
           import_.model.source_name);
    return value;
  }

  void add_output(const Endpoint& endpoint) {
    Value* value = endpoint_value(endpoint);
    if (value->type.is_tensor() && !value->shape()) value->type.shape = endpoint.shape;
    graph_.add_output(value, endpoint.name);
  }

  Import& import_;
  const NodeList& list_;
  Graph& graph_;
  const Attributes& bindings_;
  std::vector<Node*> nodes_;  // By place in the list; null where not needed.
  std::unordered_map<std::string_view, Value*> arguments_;
  std::unordered_map<const Node*, std::vector<Port>> ports_;  // The outputs of the nodes whose operator we know.
  std::set<const Node*> faulty_;
  std::set<std::pair<std::string_view, std::size_t>> fed_;
  std::set<std::size_t> cut_off_;  // Nodes that are read only for the type of a fed tensor.
};

}  // namespace

void import_graph(Model& model, GraphDef& graph, const Endpoints& endpoints,
                  const std::shared_ptr<const InputFile>& file) {
  Import import{model, graph, file, has_scalar_placeholders(graph), {}, {}};
  const Attributes none;
  Scope(import, graph.body, model.graph(), none).read_main(endpoints);
}

}  // namespace lathe::core::tensorflow
