#include <algorithm>
#include <utility>

#include "base/failure.h"
#include "ir/graph.h"
#include "ir/model.h"

namespace lathe::core {
namespace {

std::span<Graph* const> graphs_of(const Attribute& attribute) {
  if (const auto* graph = attribute.get<Graph*>()) return {graph, 1};
  if (const auto* graphs = attribute.get<std::vector<Graph*>>()) return *graphs;
  return {};
}

}  // namespace

const QualifiedName& Node::other_name() const { return model().interned(other_name_); }

void Node::set_name(std::string_view name) {
  name_ = model().keep(name).data();
  name_size_ = static_cast<std::uint32_t>(name.size());
}

void Node::changed() {
  if (Listener* listener = model().listener) listener->node_changing(*this);
}

void Node::drop_use(std::size_t port) {
  Value* value = std::exchange(inputs_[port], nullptr);
  if (value == nullptr) return;
  const std::uint32_t index = use_indices_[port];
  const Use moved = value->uses_.back();
  value->uses_[index] = moved;
  moved.node->use_indices_[moved.port] = index;
  value->uses_.pop_back();
  if (Listener* listener = model().listener) listener->use_dropped(*value);
}

void Node::set_input(std::size_t port, Value* value) {
  if (port < inputs_.size() && inputs_[port] == value) return;
  changed();
  if (port >= inputs_.size()) {
    inputs_.resize(port + 1);
    use_indices_.resize(port + 1);
  }
  drop_use(port);
  add_use(port, value);
}

void Node::add_use(std::size_t port, Value* value) {
  if (value == nullptr) return;
  LATHE_ASSERT(!value->erased_);
  inputs_[port] = value;
  use_indices_[port] = static_cast<std::uint32_t>(value->uses_.size());
  value->uses_.push_back({this, static_cast<std::uint32_t>(port)});
}

void Node::set_inputs(const Values& values) {
  if (values == inputs_) return;
  changed();
  for (std::size_t port = values.size(); port < inputs_.size(); ++port) drop_use(port);
  inputs_.resize(values.size());
  use_indices_.resize(values.size());
  for (std::size_t port = 0; port < values.size(); ++port) {
    if (inputs_[port] == values[port]) continue;
    if (inputs_[port] != nullptr) drop_use(port);
    add_use(port, values[port]);
  }
}

void Node::remove_input(std::size_t port) {
  changed();
  drop_use(port);
  inputs_.erase(inputs_.begin() + port);
  use_indices_.erase(use_indices_.begin() + port);
  for (; port < inputs_.size(); ++port) {
    if (inputs_[port] != nullptr) inputs_[port]->uses_[use_indices_[port]].port = static_cast<std::uint32_t>(port);
  }
}

Value* Node::add_output() {
  Value* value = model().allocate_value(*graph_);
  value->producer_ = this;
  value->port_ = static_cast<std::uint32_t>(outputs_.size());
  return outputs_.emplace_back(value);
}

void Node::omit_output(std::size_t port) {
  if (outputs_.at(port) == nullptr) return;
  LATHE_ASSERT(!outputs_[port]->is_used());
  changed();
  std::exchange(outputs_[port], nullptr)->erased_ = true;
}

void Node::remove_output(std::size_t port) {
  omit_output(port);
  outputs_.erase(outputs_.begin() + static_cast<std::ptrdiff_t>(port));
  for (; port < outputs_.size(); ++port) {
    if (outputs_[port] != nullptr) outputs_[port]->port_ = static_cast<std::uint32_t>(port);
  }
}

const Attribute* Node::attribute(std::string_view name) const {
  for (const Attribute& candidate : attributes()) {
    if (candidate.name == name) return &candidate;
  }
  return nullptr;
}

std::int64_t Node::get_int(std::string_view name, std::int64_t fallback) const {
  const Attribute* found = attribute(name);
  return found != nullptr ? found->as_int().value_or(fallback) : fallback;
}

float Node::get_float(std::string_view name, float fallback) const {
  const auto* real = get<float>(name);
  return real != nullptr ? *real : fallback;
}

std::string_view Node::get_string(std::string_view name, std::string_view fallback) const {
  const auto* text = get<std::string>(name);
  return text != nullptr ? *text : fallback;
}

Ints Node::get_ints(std::string_view name, Ints fallback) const {
  if (const auto* numbers = get<Ints>(name)) return *numbers;
  return fallback;
}

Graph* Node::get_graph(std::string_view name) const {
  const auto* graph = get<Graph*>(name);
  return graph != nullptr ? *graph : nullptr;
}

void Node::set(Attribute attribute) {
  changed();
  const auto adopted = graphs_of(attribute);
  for (Graph* graph : adopted) {
    LATHE_ASSERT(graph != nullptr && (graph->parent_ == nullptr || graph->parent_ == this));
    graph->parent_ = this;
    has_subgraphs_ = graph_->may_have_subgraphs_ = true;
  }
  Attributes& own = attributes_.unshare();
  for (Attribute& old : own) {
    if (old.name != attribute.name) continue;
    const bool had_graphs = !graphs_of(old).empty();
    for (Graph* graph : graphs_of(old)) {
      if (std::find(adopted.begin(), adopted.end(), graph) == adopted.end()) graph->erase_all();
    }
    old = std::move(attribute);
    if (had_graphs) has_subgraphs_ = !subgraphs().empty();
    return;
  }
  own.push_back(std::move(attribute));
}

void Node::set(std::string_view name, AttributeValue value) { set(Attribute(name, std::move(value))); }

void Node::share_attributes(const Node& other) {
  LATHE_ASSERT(attributes().empty() && !other.has_subgraphs_);
  changed();
  attributes_ = other.attributes_;
}

void Node::remove_attribute(std::string_view name) {
  const Attribute* found = attribute(name);
  if (found == nullptr) return;
  changed();
  for (Graph* graph : graphs_of(*found)) {
    if (graph->parent_ == this) graph->erase_all();
  }
  const std::ptrdiff_t index = found - attributes().data();
  Attributes& own = attributes_.unshare();
  own.erase(own.begin() + index);
  has_subgraphs_ = has_subgraphs_ && !subgraphs().empty();
}

Graph* Node::release_graph(std::string_view name) {
  Graph* graph = get_graph(name);
  LATHE_ASSERT(graph != nullptr);
  graph->parent_ = nullptr;
  remove_attribute(name);
  return graph;
}

std::vector<Graph*> Node::list_subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& held : attributes()) {
    for (Graph* graph : graphs_of(held)) graphs.push_back(graph);
  }
  return graphs;
}

void Node::add_control_input(Node& predecessor) {
  std::vector<Node*>& inputs = edit_details().control_inputs;
  if (std::find(inputs.begin(), inputs.end(), &predecessor) != inputs.end()) return;
  inputs.push_back(&predecessor);
  predecessor.edit_details().control_outputs.push_back(this);
}

void Node::remove_control_input(Node& predecessor) {
  if (details_ && std::erase(details_->control_inputs, &predecessor) > 0) {
    std::erase(predecessor.details_->control_outputs, this);
  }
}

const NodeDetails Node::kNoDetails;
constinit const Attributes Node::kNoAttributes;

NodeDetails& Node::edit_details() {
  if (!details_) details_ = std::make_unique<NodeDetails>();
  return *details_;
}

}  // namespace lathe::core
