#pragma once

// Which nodes a result may have.

#include <bitset>
#include <string>

#include "ir/model.h"
#include "target/target.h"

namespace lathe::core::target {

/// A node must be standard, and run on the target. But a model that the target refused as it came is meant for another
/// runtime, so the operators and types that it was refused for need only stay standard. That holds for ONNX Runtime
/// alone: a user who names another target means it.
class Legality {
 public:
  /// For a model whose nodes we made, all of them.
  explicit Legality(const Target& target) : target_(&target) {}
  /// For what becomes of `original`, which is inferred.
  Legality(const Target& target, const Model& original);

  const Target& target() const { return *target_; }
  /// The opset of the original; 0 if there is none.
  int original_opset() const { return original_opset_; }
  /// Whether the node is not one of the original's, or is under another opset now.
  bool is_new(const Node& node) const { return node.id() >= first_new_id_ || node.model().opset() != original_opset_; }
  bool original_has(Op op) const { return present_[static_cast<std::size_t>(op)]; }
  /// Whether the original has a node whose size the runtime misjudges: see inference_quirks.h.
  bool original_has_misjudged() const { return has_misjudged_; }

  /// The model is to be lowered to `opset`, so no operator is brought in that would have to be spelt out again.
  void aim_below(int opset) { final_opset_ = opset; }
  /// Whether the target runs `op` on `type` at `opset`, and the result's opset has it.
  bool runs(Op op, int opset, ElementType type) const { return lasts(op) && target_->runs(op, opset, type); }

  /// Why the result cannot have the node; empty if it can.
  std::string objection(const Node& node) const;
  /// The same, leaving out the target's gaps.
  std::string objection_beside_gaps(const Node& node) const;
  /// Whether it can have a node of `op` with `type` as its data.
  bool admits(Op op, int opset, ElementType type) const;

 private:
  bool lasts(Op op) const { return final_opset_ == 0 || ops::find_signature(op, final_opset_) != nullptr; }

  const Target* target_;
  int final_opset_ = 0;
  int original_opset_ = 0;
  std::size_t first_new_id_ = 0;
  std::bitset<kOpCount + 1> present_;
  std::bitset<kOpCount + 1> refused_operators_;
  ops::ElementSet refused_types_ = 0;
  bool has_misjudged_ = false;
};

}  // namespace lathe::core::target
