#pragma once

#include <string_view>
#include <vector>

#include "ops/builder.h"
#include "rules/rule.h"

namespace lathe::core::rules {

/// A standard node that is about to be made.
class Draft {
 public:
  Draft(ops::Builder& builder, Op op, Values inputs);

  /// False where the opset has no place for it.
  bool set(std::string_view name, const Datum& value);
  /// Takes over the settings of `node`, except those in `own`.
  void inherit(const Node& node, const std::vector<std::string_view>& own);
  /// Makes the node; null unless the opset has the operator, with these inputs, types and attributes.
  Node* make();

 private:
  bool set_input(std::size_t port, const Datum& value);
  bool move_inputs_to_attributes();
  bool is_valid() const;

  ops::Builder& builder_;
  Op op_;
  const ops::Signature* signature_;
  Values inputs_;
  Attributes attributes_;
};

}  // namespace lathe::core::rules
