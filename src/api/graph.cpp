#include "graphlathe/graph.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "api/attributes.h"
#include "api/descriptor.h"
#include "api/session.h"
#include "base/text.h"
#include "formats/dialect.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "rules/pattern.h"

namespace lathe {
namespace {

using api::OpenGraph;
using api::refuse;
using core::quote;

/// A node that was found fit to be added to a graph.
struct NodePlan {
  std::string domain;
  core::Values inputs;
  std::vector<api::CheckedAttribute> attributes;
  core::Values read;  // Its inputs, and what its subgraphs read from outside.
};

std::string_view own_domain(Format format) {
  const core::formats::Dialect* dialect = core::formats::dialect_of(format);
  return dialect != nullptr ? dialect->domain : "";
}

NodePlan plan_node(const OpenGraph& graph, std::string_view type, const OptionalValues& inputs,
                   const AttributeList& attributes, const NodeOptions& options) {
  if (type.empty()) refuse("bad-name", "a node needs an operator", place(*graph));
  const core::Model& model = graph->model();
  NodePlan plan{.domain = options.domain.value_or(std::string(own_domain(model.format))),
                .inputs = graph.session.own(inputs)};
  std::copy_if(plan.inputs.begin(), plan.inputs.end(), std::back_inserter(plan.read), std::identity());

  for (const auto& [name, value] : attributes) {
    const auto& checked =
        plan.attributes.emplace_back(api::check_attribute(graph.session, *graph, plan.domain, type, name, value));
    plan.read.insert(plan.read.end(), checked.captured.begin(), checked.captured.end());
  }
  for (const core::Value* value : plan.read) graph.session.require_readable(*value, *graph);
  if (model.format == Format::Onnx && core::is_default_domain(plan.domain) && model.opset() == 0) {
    refuse("missing-opset", "the model imports no opset for the default domain", place(*graph), {"call import_domain"});
  }
  return plan;
}

core::Node& carry_out(const OpenGraph& graph, std::string_view type, const NodePlan& plan, const NodeOptions& options) {
  api::Session& session = graph.session;
  core::Model& model = graph->model();
  if (model.format == Format::Onnx && model.opset(plan.domain) == 0) model.set_opset(plan.domain, 1);
  core::Attributes attributes;
  for (const api::CheckedAttribute& checked : plan.attributes) attributes.push_back(api::copy_graphs(session, checked));
  core::Node& node = *graph->add_node(plan.domain, type, {}, 0);
  node.set_name(options.name);
  for (const std::string& name : options.outputs) api::add_output(node, name);
  for (std::size_t port = 0; port < plan.inputs.size(); ++port) session.connect(node, port, plan.inputs[port]);
  for (core::Attribute& attribute : attributes) api::attach(session, node, std::move(attribute));
  session.facts.invalidate(node);
  return node;
}

void require_output(const core::Graph& graph, std::size_t index) {
  if (index < graph.outputs().size()) return;
  refuse("out-of-range", fmt::format("there is no output {}", static_cast<std::int64_t>(index)), place(graph),
         {"the graph has " + core::counted(graph.outputs().size(), "output")});
}

void require_member(const core::Graph& graph, const core::Value& value, bool is_one, std::string_view noun) {
  if (is_one && &value.graph() == &graph) return;
  refuse(fmt::format("not-{}", noun), fmt::format("{} is no {} of this graph", quote(api::name_of(value)), noun),
         place(graph));
}

void drop_input(core::Graph& graph, const core::Value& input) {
  graph.remove_input(std::find(graph.inputs().begin(), graph.inputs().end(), &input) - graph.inputs().begin());
}

/// The first thing that `find` finds in `root`, or else in a graph within it.
template <typename Find>
auto first_found(core::Graph& root, const Find& find) {
  auto* found = find(root);
  if (found != nullptr) return found;
  for_each_graph(root, [&](const core::Graph& graph) {
    if (found == nullptr && &graph != &root) found = find(graph);
  });
  return found;
}

}  // namespace

bool Graph::valid() const { return OpenGraph::is_possible(*this); }
std::string Graph::name() const { return OpenGraph(*this)->name; }

void Graph::set_name(std::string_view name) const {
  const OpenGraph graph(*this);
  if (name.empty()) refuse("bad-name", "a graph needs a name", place(*graph));
  graph->name = name;
}

std::optional<Node> Graph::parent() const {
  const OpenGraph graph(*this);
  return graph->parent() != nullptr ? std::optional(graph.session.wrap(*graph->parent())) : std::nullopt;
}

std::vector<Node> Graph::nodes() const {
  const OpenGraph graph(*this);
  return graph.session.wrap_all(topological_order(*graph).nodes);
}

void Graph::for_each_node(const std::function<void(const Node&)>& visit) const {
  for (const Node& node : nodes()) {
    if (node.valid()) visit(node);
  }
}

std::vector<Value> Graph::inputs() const {
  const OpenGraph graph(*this);
  return graph.session.wrap_all(graph->inputs());
}

std::vector<Value> Graph::outputs() const {
  const OpenGraph graph(*this);
  return graph.session.wrap_all(graph->outputs());
}

std::vector<std::string> Graph::output_names() const {
  const OpenGraph graph(*this);
  std::vector<std::string> names;
  for (std::size_t i = 0; i < graph->outputs().size(); ++i) names.push_back(graph->output_label(i).name);
  return names;
}

std::vector<Value> Graph::initializers() const {
  const OpenGraph graph(*this);
  return graph.session.wrap_all(graph->initializers());
}

std::optional<Node> Graph::find_node(std::string_view name) const {
  const OpenGraph graph(*this);
  core::Node* found = first_found(*graph, [&](const core::Graph& each) {
    core::Node* node = name.empty() ? nullptr : each.first_node();
    while (node != nullptr && node->name() != name) node = node->next();
    return node;
  });
  return found != nullptr ? std::optional(graph.session.wrap(*found)) : std::nullopt;
}

std::optional<Value> Graph::find_value(std::string_view name) const {
  const OpenGraph graph(*this);
  core::Value* found = first_found(*graph, [&](const core::Graph& each) { return api::find_own_value(each, name); });
  return found != nullptr ? std::optional(graph.session.wrap(*found)) : std::nullopt;
}

std::vector<Node> Graph::find_nodes(std::string_view type) const {
  const OpenGraph graph(*this);
  std::vector<Node> found;
  core::for_each_node(*graph, [&](core::Node& node) {
    if (node.type() == type) found.push_back(graph.session.wrap(node));
  });
  return found;
}

std::vector<Match> Graph::find_pattern(std::string_view pattern) const {
  const OpenGraph graph(*this);
  core::rules::Pattern compiled(pattern);
  graph.session.facts.update_all();
  std::vector<Match> matches;
  core::for_each_node(*graph, [&](core::Node& node) {
    const auto found = compiled.match(node);
    if (!found) return;
    Match& match = matches.emplace_back(Match{.nodes = graph.session.wrap_all(found->nodes)});
    for (const auto& entry : found->values) {
      if (entry.second != nullptr) match.values.emplace(entry.first, graph.session.wrap(*entry.second));
    }
  });
  return matches;
}

Node Graph::add_node(std::string_view type, const OptionalValues& inputs, const AttributeList& attributes,
                     const NodeOptions& options) const {
  const OpenGraph graph(*this);
  return graph.session.wrap(carry_out(graph, type, plan_node(graph, type, inputs, attributes, options), options));
}

Node Graph::insert_after(const Value& value, std::string_view type, const OptionalValues& more_inputs,
                         const AttributeList& attributes, const NodeOptions& options) const {
  const OpenGraph graph(*this);
  OptionalValues inputs = more_inputs;
  inputs.insert(inputs.begin(), value);
  const NodePlan plan = plan_node(graph, type, inputs, attributes, options);
  core::Value& source = *plan.inputs.front();
  require_member(*graph, source, true, "value");
  if (options.outputs.empty()) refuse("dangling-use", "an inserted node needs an output", place(*graph));
  const std::vector<core::Node*> users = api::users_of(source);
  for (const core::Value* read : plan.read) {
    if (read != &source) graph.session.require_readable(*read, users);
  }
  const std::vector<core::Use> uses(source.uses().begin(), source.uses().end());
  core::Node& node = carry_out(graph, type, plan, options);
  graph->move_node(node, source.producer() != nullptr ? source.producer()->next() : graph->first_node());
  graph.session.redirect(uses, *node.output());
  return graph.session.wrap(node);
}

std::size_t Graph::erase_unused() const { return core::erase_dead(*OpenGraph(*this)); }

Value Graph::add_input(std::string_view name, const Descriptor& descriptor) const {
  const OpenGraph graph(*this);
  api::require_possible(descriptor);
  api::require_free_name(*graph, name, nullptr);
  if (descriptor.element_type == ElementType::Undefined && (graph->parent() == nullptr || descriptor.shape)) {
    refuse("bad-descriptor", fmt::format("input {} needs an element type", quote(name)), place(*graph));
  }
  core::Value& input = *graph->add_input(name.empty() ? "input" : name);
  api::apply(graph.session, descriptor, input);
  graph.session.facts.invalidate(graph->sink());
  return graph.session.wrap(input);
}

void Graph::remove_input(const Value& input) const {
  const OpenGraph graph(*this);
  core::Value& value = graph.session.own(input);
  require_member(*graph, value, value.is_input(), "input");
  if (!value.is_initializer()) api::require_unused(value);
  drop_input(*graph, value);
  graph.session.facts.forget_declaration(value);
  graph.session.facts.invalidate_users(value);
  graph.session.facts.invalidate(graph->sink());
}

void Graph::add_output(const Value& value, std::string_view name) const {
  const OpenGraph graph(*this);
  core::Value& source = graph.session.own(value);
  const std::string label(name.empty() ? api::name_of(source) : name);
  graph.session.require_readable(source, *graph);
  // Only an input may share its name with an output, and then it is that output.
  const bool passes_input = source.is_input() && source.name() == label && !source.is_output();
  api::require_free_name(*graph, label, passes_input ? &source : nullptr);
  graph->add_output(&source, label);
  graph.session.note_edge(source, graph->sink());
  graph.session.facts.update_output(*graph, graph->outputs().size() - 1);
}

void Graph::set_output(std::size_t index, const Value& value) const {
  const OpenGraph graph(*this);
  require_output(*graph, index);
  core::Value& source = graph.session.own(value);
  graph.session.require_readable(source, *graph);
  graph.session.connect(graph->sink(), index, &source);
}

void Graph::remove_output(std::size_t index) const {
  const OpenGraph graph(*this);
  require_output(*graph, index);
  core::Value* value = graph->outputs()[index];
  const std::optional<core::Declaration> declared = graph->output_label(index).declared;
  if (value != nullptr && value->producer() != nullptr && &value->graph() == &*graph) {
    // The value keeps the name that the user knows it by, and the type that inference cannot tell.
    value->set_name(std::string(api::name_of(*value)));
    if (value->producer(core::Op::Other) != nullptr && declared) graph.session.facts.declare(*value, declared->type);
  }
  graph->remove_output(index);
  graph.session.facts.invalidate(graph->sink());
}

Value Graph::add_initializer(std::string_view name, const Tensor& tensor) const {
  const OpenGraph graph(*this);
  return graph.session.wrap(*graph->add_initializer(name.empty() ? "constant" : name, Access::unwrap(tensor)));
}

void Graph::remove_initializer(const Value& initializer) const {
  const OpenGraph graph(*this);
  core::Value& value = graph.session.own(initializer);
  require_member(*graph, value, value.is_initializer(), "initializer");
  api::require_unused(value);
  if (value.is_input()) {
    drop_input(*graph, value);
    graph.session.facts.invalidate(graph->sink());
  }
  graph->erase(value);
}

}  // namespace lathe
