#pragma once

// Keeping inferred and declared types true while a user edits.

#include <cstdint>
#include <unordered_set>
#include <vector>

#include "ir/model.h"

namespace lathe::api {

/// An edit only marks what lies downstream, and a question infers only what lies upstream, so a pass over a graph that
/// does both at each node takes linear time. The unit is a node of the main graph, with all that is in its subgraphs.
///
/// TensorFlow and TFLite operators are not inferred: their values keep the types that they were given.
class Facts {
 public:
  explicit Facts(core::Model& model) : model_(model), inferred_(model.carries_inferred_types) {}

  /// The node, which may be the sink of a subgraph, is new, or has other inputs or attributes.
  void invalidate(core::Node& node);
  void invalidate_users(const core::Value& value);

  /// Makes the value's type, and what is declared of it, current.
  void update(const core::Value& value);
  /// Makes the declaration of a graph's output true of the value that is now behind it.
  void update_output(core::Graph& graph, std::size_t index);
  /// Renews each declaration that an edit has put in doubt. It infers nothing in a model that was not edited.
  void settle();
  /// As `settle`, and makes every type current.
  void update_all();

  /// What a user should be told: the inferred type, with the declared one filling its gaps.
  core::Type best_type(const core::Value& value);
  /// Takes the user's word for a type.
  void declare(core::Value& value, const core::Type& type);
  /// For a constant, whose data gives its type.
  void forget_declaration(core::Value& value);

 private:
  bool is_stale(const core::Node& node) const { return node.id() < stale_.size() && stale_[node.id()]; }
  void mark(std::vector<core::Node*> pending);
  void infer_once();
  void refresh_upstream(core::Node& node);
  void refresh(core::Node& node);
  void renew(core::Value& value);
  void renew_output(core::Graph& graph, std::size_t index);
  void declare_inferred();
  void store(core::Value& value, const core::Type& type);

  core::Model& model_;
  bool inferred_;
  bool any_stale_ = false;
  std::vector<bool> stale_;                        // By node id. All that reads a stale node is stale.
  std::unordered_set<const core::Value*> pinned_;  // Those whose declaration is the user's.
  std::unordered_set<const core::Value*> listed_;  // Those in `stored_value_info` that may have no declaration.
};

/// A type as a file can hold it: dimensions that are neither numbers nor plain names become unknown.
core::Type declarable(const core::Type& type);

/// What to declare of one of a model's inputs or outputs that has the type `inferred`, and had `declared` before an
/// edit. Only inference can vouch for a size; the rank and the names of dimensions stay where it knows no better.
core::Type interface_type(const core::Type& inferred, const core::Type& declared);

}  // namespace lathe::api
