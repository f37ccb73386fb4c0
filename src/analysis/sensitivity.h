#pragma once

// Which values must keep their last bits, because an operator further on turns a rounding error into a whole step.

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "ir/model.h"
#include "ops/traits.h"

namespace lathe::core::analysis {

class Sensitivity {
 public:
  /// Of an inferred model whose nodes are in topological order.
  explicit Sensitivity(const Model& model);

  /// The node whose result may jump with the last bit of `value`; null if there is none.
  const Node* cause(const Value& value) const {
    return value.id() < marks_.size() ? marks_[value.id()].cause : nullptr;
  }

  /// Takes in a node that was made since.
  void add(const Node& node);
  /// `value` is about to take over the uses of `old`.
  void pass_on(const Value& old, const Value& value);

 private:
  /// How far up a step reaches.
  enum class Reach : std::uint8_t {
    None,
    Plain,  // A comparison: to values that no layer has touched, since only those can tie by design.
    Near,   // Rounding: up to the nearest layer.
    Far,    // A phase: to all that it is computed from.
  };
  struct Mark {
    const Node* cause = nullptr;
    Reach reach = Reach::None;
  };

  void mark(const Value* start, Mark mark);
  void add_sources(const Value& value, Reach reach, std::vector<const Value*>& pending);
  bool follows_layer(const Value& value);
  static Reach reach_of(ops::Traits traits);
  /// The furthest of the steps in a function, and in those that it calls.
  Reach reach_within(const Function& function);

  const Model* model_;
  std::vector<Mark> marks_;          // By value id.
  std::vector<bool> follows_layer_;  // By value id; empty until it is needed.
  std::unordered_map<const Node*, Reach> entered_loops_;
  std::unordered_map<const Function*, Reach> reaches_;
};

}  // namespace lathe::core::analysis
