// A node's ports, edges and subgraphs. Its attributes are in attributes.cpp.

#include <fmt/core.h>

#include <algorithm>

#include "api/session.h"
#include "base/text.h"
#include "formats/dialect.h"
#include "ir/walk.h"
#include "ops/signature.h"

namespace lathe {
namespace {

using api::OpenNode;
using api::refuse;

enum class Side { Input, Output };

std::string_view noun(Side side) { return side == Side::Input ? "input" : "output"; }
const core::Values& ports(const core::Node& node, Side side) {
  return side == Side::Input ? node.inputs() : node.outputs();
}

/// From the operator's signature, or from the function that the node calls.
std::vector<std::string> port_names(const core::Node& node, Side side) {
  if (const auto* dialect = core::formats::dialect_of(node.domain());
      dialect != nullptr && dialect->input_names != nullptr) {
    return side == Side::Input ? dialect->input_names(node) : dialect->output_names(node);
  }
  std::vector<std::string> names;
  if (const core::ops::Signature* signature = core::ops::find_signature(node)) {
    for (const auto& parameter : side == Side::Input ? signature->inputs : signature->outputs)
      names.emplace_back(parameter.name);
  } else if (const core::Function* function = node.model().function(node)) {
    const core::Graph& body = *function->body;
    for (const core::Value* value : side == Side::Input ? body.inputs() : body.outputs())
      names.emplace_back(value->name());
  }
  return names;
}

std::size_t index_by_name(const core::Node& node, Side side, std::string_view name) {
  const std::vector<std::string> names = port_names(node, side);
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return found - names.begin();
  refuse(
      "unknown-port", fmt::format("{} has no {} {}", core::printable(node.type()), noun(side), core::quote(name)),
      place(node),
      {names.empty() ? "none has a name that graphlathe knows: give the index" : "it has " + core::join(names, ", ")});
}

/// An index must be under `limit`, which by default is the number of ports. A name may lie beyond.
std::size_t resolve(const core::Node& node, Side side, const Port& port, std::size_t limit = 0) {
  if (const auto* name = std::get_if<std::string>(&port.id)) return index_by_name(node, side, *name);
  const std::int64_t index = std::get<std::int64_t>(port.id);
  const std::size_t count = ports(node, side).size();
  if (index >= 0 && static_cast<std::size_t>(index) < std::max(count, limit)) return index;
  refuse("out-of-range", fmt::format("there is no {} {}", noun(side), index), place(node),
         {"the node has " + core::counted(count, noun(side))});
}

core::Value* value_at(const core::Node& node, Side side, const Port& port) {
  const std::size_t index = resolve(node, side, port);
  return side == Side::Input ? node.input(index) : node.output(index);
}

Value present(const Node& handle, Side side, const Port& port) {
  const OpenNode node(handle);
  if (core::Value* value = value_at(*node, side, port)) return node.session.wrap(*value);
  refuse("omitted-port", fmt::format("{} {} is omitted", noun(side), resolve(*node, side, port)), place(*node));
}

OptionalValues all_ports(const Node& handle, Side side) {
  const OpenNode node(handle);
  OptionalValues values;
  for (core::Value* value : ports(*node, side)) {
    values.push_back(value != nullptr ? std::optional(node.session.wrap(*value)) : std::nullopt);
  }
  return values;
}

void require_replaceable(api::Session& session, const core::Node& node, core::Node& other) {
  if (&other.graph() != &node.graph()) {
    refuse("out-of-scope", "the replacement is in another graph", place(node), {"it is at " + place(other)});
  }
  for (const core::Value* output : node.outputs()) {
    if (output == nullptr || !output->is_used()) continue;
    const core::Value* counterpart = other.output(output->port());
    if (counterpart == nullptr) {
      refuse("dangling-use", fmt::format("output {} has uses, and the replacement lacks it", output->port()),
             place(node));
    }
    session.require_readable(*counterpart, api::users_of(*output));
  }
  for (const core::Node* earlier : node.details().control_inputs) {
    if (earlier != &other) session.require_order(*earlier, other);
  }
  for (core::Node* later : node.details().control_outputs) {
    if (later != &other) session.require_order(other, *later);
  }
}

}  // namespace

bool Node::valid() const { return OpenNode::is_possible(*this); }
std::string Node::type() const { return std::string(OpenNode(*this)->type()); }
std::string Node::domain() const { return std::string(OpenNode(*this)->domain()); }
std::string Node::name() const { return std::string(OpenNode(*this)->name()); }
void Node::set_name(std::string_view name) const { OpenNode(*this)->set_name(name); }

Graph Node::graph() const {
  const OpenNode node(*this);
  return node.session.wrap(node->graph());
}

std::size_t Node::input_count() const { return OpenNode(*this)->inputs().size(); }
std::size_t Node::output_count() const { return OpenNode(*this)->outputs().size(); }
std::size_t Node::input_index(std::string_view name) const {
  return index_by_name(*OpenNode(*this), Side::Input, name);
}
std::size_t Node::output_index(std::string_view name) const {
  return index_by_name(*OpenNode(*this), Side::Output, name);
}
OptionalValues Node::inputs() const { return all_ports(*this, Side::Input); }
OptionalValues Node::outputs() const { return all_ports(*this, Side::Output); }
Value Node::output(const Port& port) const { return present(*this, Side::Output, port); }

std::optional<Value> Node::input(const Port& port) const {
  const OpenNode node(*this);
  core::Value* value = value_at(*node, Side::Input, port);
  return value != nullptr ? std::optional(node.session.wrap(*value)) : std::nullopt;
}

std::optional<Endpoint> Node::producer(const Port& port) const {
  const OpenNode node(*this);
  const std::optional<Value> value = input(port);
  return value ? value->producer() : std::nullopt;
}

std::vector<Endpoint> Node::consumers(const Port& port) const {
  const OpenNode node(*this);
  core::Value* value = value_at(*node, Side::Output, port);
  return value != nullptr ? node.session.wrap(*value).consumers() : std::vector<Endpoint>();
}

std::optional<Tensor> Node::constant(const Port& port) const {
  const OpenNode node(*this);
  const std::optional<Value> value = input(port);
  return value ? value->constant() : std::nullopt;
}

Descriptor Node::input_descriptor(const Port& port) const { return present(*this, Side::Input, port).descriptor(); }
Descriptor Node::output_descriptor(const Port& port) const { return output(port).descriptor(); }

void Node::set_input_descriptor(const Port& port, const Descriptor& descriptor) const {
  present(*this, Side::Input, port).set_descriptor(descriptor);
}

void Node::set_output_descriptor(const Port& port, const Descriptor& descriptor) const {
  output(port).set_descriptor(descriptor);
}

void Node::set_input(const Port& port, const std::optional<Value>& value) const {
  const OpenNode node(*this);
  const std::size_t limit = std::max(node->inputs().size() + 1, port_names(*node, Side::Input).size());
  const std::size_t index = resolve(*node, Side::Input, port, limit);
  core::Value* source = value ? &node.session.own(*value) : nullptr;
  core::Node* const self = &*node;
  if (source != nullptr) node.session.require_readable(*source, {&self, 1});
  node.session.connect(*node, index, source);
}

void Node::set_inputs(const OptionalValues& values) const {
  const OpenNode node(*this);
  const core::Values sources = node.session.own(values);
  core::Node* const self = &*node;
  for (const core::Value* source : sources) {
    if (source != nullptr) node.session.require_readable(*source, {&self, 1});
  }
  node->set_inputs({});
  for (std::size_t port = 0; port < sources.size(); ++port) node.session.connect(*node, port, sources[port]);
  node.session.facts.invalidate(*node);
}

Value Node::add_output(std::string_view name) const {
  const OpenNode node(*this);
  core::Value& value = api::add_output(*node, name);
  node.session.facts.invalidate(*node);
  return node.session.wrap(value);
}

void Node::replace_with(const Node& other) const {
  const OpenNode node(*this);
  core::Node& replacement = node.session.own(other);
  if (&replacement == &*node) return;
  require_replaceable(node.session, *node, replacement);
  const core::NodeDetails edges = node->details();
  for (core::Value* output : node->outputs()) {
    if (output != nullptr && output->is_used())
      node.session.redirect(output->uses(), *replacement.output(output->port()));
  }
  node->graph().erase(*node);
  for (core::Node* earlier : edges.control_inputs) {
    if (earlier != &replacement) node.session.order(*earlier, replacement);
  }
  for (core::Node* later : edges.control_outputs) {
    if (later != &replacement) node.session.order(replacement, *later);
  }
}

void Node::erase() const {
  const OpenNode node(*this);
  for (const core::Value* output : node->outputs()) {
    if (output != nullptr) api::require_unused(*output);
  }
  node->graph().erase(*node);
}

std::vector<Node> Node::control_predecessors() const {
  const OpenNode node(*this);
  return node.session.wrap_all(node->details().control_inputs);
}

std::vector<Node> Node::control_successors() const {
  const OpenNode node(*this);
  return node.session.wrap_all(node->details().control_outputs);
}

void Node::add_control_predecessor(const Node& other) const {
  const OpenNode node(*this);
  core::Node& earlier = node.session.own(other);
  node.session.require_order(earlier, *node);
  node.session.order(earlier, *node);
}

void Node::remove_control_predecessor(const Node& other) const {
  const OpenNode node(*this);
  core::Node& earlier = node.session.own(other);
  const auto& predecessors = node->details().control_inputs;
  if (std::find(predecessors.begin(), predecessors.end(), &earlier) == predecessors.end()) {
    refuse("missing-edge", "the node has no control edge from that one", place(*node),
           {"the other is at " + place(earlier)});
  }
  node->remove_control_input(earlier);
}

std::vector<Graph> Node::subgraphs() const {
  const OpenNode node(*this);
  return node.session.wrap_all(node->subgraphs());
}

Graph Node::subgraph(std::size_t index) const {
  const OpenNode node(*this);
  const std::vector<core::Graph*> graphs = node->subgraphs();
  if (index < graphs.size()) return node.session.wrap(*graphs[index]);
  refuse("out-of-range", fmt::format("there is no subgraph {}", static_cast<std::int64_t>(index)), place(*node),
         {"the node has " + core::counted(graphs.size(), "subgraph")});
}

}  // namespace lathe
