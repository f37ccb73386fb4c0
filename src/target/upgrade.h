#pragma once

#include <span>
#include <string>

#include "ir/model.h"
#include "target/refusal.h"

namespace lathe::core::target {

/// One node on its way from one opset to another. Nothing is inferred meanwhile, as the graph is between the two.
class Upgrade {
 public:
  Upgrade(Node& node, int from, int to) : from(from), to(to), node_(&node) {}

  const int from;
  const int to;

  Node& node() const { return *node_; }
  /// The attribute, or null. It must not refer to an attribute of a function's call, whose value is not known here.
  const Attribute* attribute(std::string_view name) const;

  Value* constant(Tensor tensor) const;
  /// A scalar of the element type of the node's first input.
  Value* scalar_like_input(float number) const;
  /// A new node before this one.
  Value* add(Op op, const Values& inputs, Attributes attributes = {}) const;
  /// Moves an attribute of integers, if it is there and not empty, to an input.
  void list_to_input(std::string_view name, std::size_t port) const;
  /// Erases the node. `value` is computed in the form of the new opset, so no further step applies.
  void replace_with(Value* value);
  bool is_done() const { return is_done_; }

 private:
  Node* node_;
  bool is_done_ = false;
};

/// What a node of `op` needs in order to mean the same from opset `since` on. Versions that only add have no step.
struct UpgradeStep {
  Op op;
  int since;
  void (*apply)(Upgrade&);
};

/// By rising opset.
std::span<const UpgradeStep> upgrade_steps();

}  // namespace lathe::core::target
