#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "rules/draft.h"
#include "rules/matcher.h"

namespace lathe::core::rules {

/// The right side of a rule, built for one match. Its nodes are erased again unless it is kept.
class Instantiation {
 public:
  Instantiation(const Rule& rule, const Match& match, ops::Builder& builder);
  Instantiation(const Instantiation&) = delete;
  Instantiation& operator=(const Instantiation&) = delete;
  ~Instantiation();

  /// Null where the opset or the types do not allow it, a constant would overflow or vanish, or it is not sure to
  /// have the type and shape of what was matched.
  Value* result() const { return result_; }
  std::span<Node* const> nodes() const { return nodes_; }
  /// Whether a constant was computed from those that were matched.
  bool folded() const { return folded_; }
  void keep() { kept_ = true; }

 private:
  Value* build_root();
  /// A number takes the type `wanted`.
  Value* build(const Term& term, ElementType wanted);
  Value* build_literal(const Datum& literal, ElementType type);
  std::optional<Values> build_operands(const Term& term, const ops::Signature* signature, ElementType wanted);
  Value* build_standard(const Term& term, Op op, ElementType wanted);
  Value* build_custom(const Term& term, ElementType wanted);
  bool inherit(const Term& term, const Values& operands, Draft& draft) const;
  Value* fold(Node& node);
  bool keeps_type_and_shape(const Value& result) const;
  /// Records the new nodes behind `value`.
  Value* adopt(Value* value);

  const Rule& rule_;
  const Match& match_;
  ops::Builder& builder_;
  std::size_t first_new_id_;
  std::vector<Node*> nodes_;  // Each after its operands.
  Value* result_ = nullptr;
  bool folded_ = false;
  bool kept_ = false;
};

}  // namespace lathe::core::rules
