#include "api/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/failure.h"
#include "base/text.h"
#include "ir/walk.h"

namespace lathe {

bool Handle::operator==(const Handle& other) const noexcept {
  // A new model may lie where a destroyed one did.
  return target_ == other.target_ && !session_.owner_before(other.session_) && !other.session_.owner_before(session_);
}

std::shared_ptr<api::Session> Access::session(const Handle& handle) { return handle.session_.lock(); }
void* Access::target(const Handle& handle) { return handle.target_; }

namespace api {
namespace {

using core::quote;

template <typename Target>
Target& alive(void* pointer, std::string_view noun) {
  Target& target = *static_cast<Target*>(pointer);
  if (!target.erased()) return target;
  refuse("stale-handle", fmt::format("this {} was erased", noun), {});
}

/// Whether one of the main graph's inputs or outputs has the name, and a value other than `value`.
bool is_taken(const core::Graph& graph, std::string_view name, const core::Value* value) {
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    if (graph.output_label(i).name == name && graph.outputs()[i] != value) return true;
  }
  return std::any_of(graph.inputs().begin(), graph.inputs().end(),
                     [&](const core::Value* input) { return input != value && input->name() == name; });
}

/// An output that shared its name with an input, or another output, cannot keep it once their values differ.
void relabel(core::Graph& graph, std::size_t index) {
  std::string& label = graph.output_label(index).name;
  if (graph.parent() != nullptr) return;
  std::string name = label;
  for (int suffix = 1; is_taken(graph, name, graph.outputs()[index]); ++suffix)
    name = fmt::format("{}_{}", label, suffix);
  label = name;
}

void require_in_scope(const core::Value& value, const core::Graph& graph) {
  if (value.graph().encloses(graph)) return;
  refuse("out-of-scope", fmt::format("{} belongs to a subgraph, and cannot be read outside it", quote(name_of(value))),
         place(graph), {"it is defined at " + place(value.graph()), "make it an output of that subgraph"});
}

}  // namespace

void refuse(std::string code, std::string message, std::string place, std::vector<std::string> notes) {
  throw Error({core::error(std::move(code), std::move(message), std::move(place), std::move(notes))},
              Error::Kind::Usage);
}

std::shared_ptr<Session> session_of(const Handle& handle) {
  if (std::shared_ptr<Session> session = Access::session(handle)) return session;
  refuse("stale-handle", "the model of this graph, node or value was destroyed", {},
         {"they do not keep their model alive: hold it in a variable while you use them"});
}

void Session::settle() {
  if (std::exchange(unsorted_, false)) for_each_graph(model().graph(), core::sort_nodes);
  facts.settle();
}

void* Session::own(const Handle& handle, std::string_view noun) {
  if (session_of(handle).get() == this) return Access::target(handle);
  refuse("other-model", fmt::format("this {} belongs to another model", noun), model().source_name,
         {"a clone is another model too: find its nodes and values anew"});
}

core::Graph& Session::own(const Graph& graph) { return alive<core::Graph>(own(graph, "graph"), "graph"); }
core::Node& Session::own(const Node& node) { return alive<core::Node>(own(node, "node"), "node"); }
core::Value& Session::own(const Value& value) { return alive<core::Value>(own(value, "value"), "value"); }

core::Values Session::own(const OptionalValues& values) {
  core::Values owned;
  for (const std::optional<Value>& value : values) owned.push_back(value ? &own(*value) : nullptr);
  return owned;
}

void Session::require_readable(const core::Value& value, std::span<core::Node* const> users) {
  std::vector<core::Node*> holders;
  for (core::Node* user : users) {
    require_in_scope(value, user->graph());
    if (core::Node* holder = ancestor_in(value.graph(), *user); !holder->is_sink()) holders.push_back(holder);
  }
  if (value.producer() == nullptr) return;
  if (const core::Node* holder = ranks_.find_dependency(*value.producer(), holders)) {
    refuse("cycle",
           fmt::format("the node cannot read {}, which is computed from its own result", quote(name_of(value))),
           place(*holder), {"to put a node between a value and all its uses, call insert_after"});
  }
}

void Session::require_readable(const core::Value& value, const core::Graph& graph) {
  core::Node* sink = &graph.sink();
  require_readable(value, {&sink, 1});
}

void Session::require_order(const core::Node& earlier, core::Node& later) {
  if (&earlier.graph() != &later.graph()) {
    refuse("out-of-scope", "the two nodes are in different graphs", place(later),
           {"the other is at " + place(earlier)});
  }
  if (ranks_.find_dependency(earlier, {&later}) == nullptr) return;
  refuse("cycle", "the node cannot run after one that waits for it", place(later),
         {"the other is at " + place(earlier)});
}

void Session::note_edge(const core::Value& value, core::Node& user) {
  unsorted_ = true;
  if (value.producer() != nullptr) ranks_.add_edge(*value.producer(), *ancestor_in(value.graph(), user));
}

void Session::connect(core::Node& user, std::size_t port, core::Value* value) {
  if (port < user.inputs().size() && user.input(port) == value) return;
  user.set_input(port, value);
  if (value != nullptr) note_edge(*value, user);
  if (!user.is_sink()) return facts.invalidate(user);
  relabel(user.graph(), port);
  facts.update_output(user.graph(), port);
}

void Session::redirect(std::span<const core::Use> list, core::Value& to) {
  std::vector<core::Use> uses(list.begin(), list.end());  // The list may be a value's own, which is about to shrink.
  // Outputs come last: they bring types up to date, and the nodes would make them stale again.
  std::stable_partition(uses.begin(), uses.end(), [](const core::Use& use) { return !use.node->is_sink(); });
  for (const core::Use& use : uses) connect(*use.node, use.port, &to);
}

void Session::order(core::Node& earlier, core::Node& later) {
  later.add_control_input(earlier);
  ranks_.add_edge(earlier, later);
  unsorted_ = true;
}

std::string_view name_of(const core::Value& value) {
  const core::Graph& graph = value.graph();
  if (value.producer() == nullptr) return value.name();
  std::size_t first = SIZE_MAX;
  for (const core::Use& use : value.uses()) {
    if (use.node == &graph.sink() && use.port < first && !graph.output_label(use.port).name.empty()) first = use.port;
  }
  return first != SIZE_MAX ? graph.output_label(first).name : value.name();
}

std::vector<core::Node*> users_of(const core::Value& value) {
  std::vector<core::Node*> users;
  for (const core::Use& use : value.uses()) users.push_back(use.node);
  return users;
}

void require_unused(const core::Value& value) {
  if (!value.is_used()) return;
  refuse("dangling-use",
         fmt::format("{} still has {}", quote(name_of(value)), core::counted(value.uses().size(), "use")),
         place(*value.uses().front().node), {"rewire them first, as replace_uses_with does"});
}

void require_free_name(const core::Graph& graph, std::string_view name, const core::Value* value) {
  if (graph.parent() != nullptr) return;
  if (name.empty()) refuse("bad-name", "a model's input or output needs a name", place(graph));
  if (is_taken(graph, name, value)) {
    refuse("bad-name", fmt::format("the model has an input or output {} already", quote(name)), place(graph));
  }
}

core::Value* find_own_value(const core::Graph& graph, std::string_view name) {
  if (name.empty()) return nullptr;
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    if (graph.output_label(i).name == name) return graph.outputs()[i];
  }
  for (const core::Values& sources : {graph.inputs(), graph.initializers()}) {
    for (core::Value* value : sources) {
      if (value->name() == name) return value;
    }
  }
  for (const core::Node* node = graph.first_node(); node != nullptr; node = node->next()) {
    for (core::Value* output : node->outputs()) {
      if (output != nullptr && output->name() == name) return output;
    }
  }
  return nullptr;
}

core::Value& add_output(core::Node& node, std::string_view name) {
  core::Value& value = *node.add_output();
  value.set_name(name.empty() ? fmt::format("{}_{}", node.name().empty() ? node.type() : node.name(), value.id())
                              : name);
  return value;
}

}  // namespace api
}  // namespace lathe
