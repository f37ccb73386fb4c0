#pragma once

// What stands behind a public Model, and the checked steps that every edit is made of.
// An edit first calls the `require` functions, which throw, and only then changes the model.

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/access.h"
#include "api/facts.h"
#include "api/ranks.h"
#include "graphlathe/graph.h"

namespace lathe::api {

class Session : public std::enable_shared_from_this<Session> {
 public:
  explicit Session(std::shared_ptr<core::Model> model) : owner_(std::move(model)) {}

  core::Model& model() const { return *owner_; }
  /// Makes the model fit for code that knows nothing of edits.
  void settle();

  Graph wrap(core::Graph& graph) { return Access::handle<Graph>(weak_from_this(), &graph); }
  Node wrap(core::Node& node) { return Access::handle<Node>(weak_from_this(), &node); }
  Value wrap(core::Value& value) { return Access::handle<Value>(weak_from_this(), &value); }
  /// Leaves out null pointers.
  template <typename List>
  auto wrap_all(const List& items) {
    std::vector<decltype(wrap(*items[0]))> handles;
    handles.reserve(items.size());
    for (auto* item : items) {
      if (item != nullptr) handles.push_back(wrap(*item));
    }
    return handles;
  }

  /// What an argument stands for. Throws unless it is alive, and of this model.
  core::Graph& own(const Graph& graph);
  core::Node& own(const Node& node);
  core::Value& own(const Value& value);
  core::Values own(const OptionalValues& values);

  /// That each of `users`, which may be sinks, could read `value`: it is in their scope, and needs none of them.
  void require_readable(const core::Value& value, std::span<core::Node* const> users);
  /// The same for a node that is yet to be added to `graph`.
  void require_readable(const core::Value& value, const core::Graph& graph);
  /// That `later`, of the same graph, could be made to run after `earlier`.
  void require_order(const core::Node& earlier, core::Node& later);

  /// Makes `user`, which may be a sink, read `value`, which may be null.
  void connect(core::Node& user, std::size_t port, core::Value* value);
  /// Makes each of the uses one of `to`.
  void redirect(std::span<const core::Use> uses, core::Value& to);
  /// Takes note of an edge that is in the graph.
  void note_edge(const core::Value& value, core::Node& user);
  void order(core::Node& earlier, core::Node& later);

 private:
  void* own(const Handle& handle, std::string_view noun);

  std::shared_ptr<core::Model> owner_;
  bool unsorted_ = false;

 public:
  std::recursive_mutex mutex;
  Facts facts{*owner_};

 private:
  Ranks ranks_{*owner_};
};

/// The session of a handle whose model is alive.
std::shared_ptr<Session> session_of(const Handle& handle);

/// What a handle stands for, with its model kept alive and locked.
template <typename Public, typename Target>
class Open {
 public:
  explicit Open(const Public& handle)
      : keep_(session_of(handle)), lock_(keep_->mutex), session(*keep_), target_(session.own(handle)) {}

  Target& operator*() const { return target_; }
  Target* operator->() const { return &target_; }

  /// Whether opening would succeed.
  static bool is_possible(const Public& handle) {
    const std::shared_ptr<Session> alive = Access::session(handle);
    if (!alive) return false;
    const std::lock_guard lock(alive->mutex);
    return !static_cast<Target*>(Access::target(handle))->erased();
  }

 private:
  std::shared_ptr<Session> keep_;
  std::unique_lock<std::recursive_mutex> lock_;

 public:
  Session& session;

 private:
  Target& target_;
};

using OpenGraph = Open<Graph, core::Graph>;
using OpenNode = Open<Node, core::Node>;
using OpenValue = Open<Value, core::Value>;

/// Throws the usage error for a call that cannot be right.
[[noreturn]] void refuse(std::string code, std::string message, std::string place, std::vector<std::string> notes = {});

/// The name that a user knows the value by.
std::string_view name_of(const core::Value& value);
/// The nodes and sinks that read the value, one for each use.
std::vector<core::Node*> users_of(const core::Value& value);
/// Refuses to let go of a value that has uses.
void require_unused(const core::Value& value);
/// Refuses a name for one of the main graph's inputs or outputs that another, which is not `value`, has.
void require_free_name(const core::Graph& graph, std::string_view name, const core::Value* value);
/// The value of `graph` itself that a user knows by `name`, or null.
core::Value* find_own_value(const core::Graph& graph, std::string_view name);
/// A new output, under a name that is made up if `name` is empty.
core::Value& add_output(core::Node& node, std::string_view name);

}  // namespace lathe::api
