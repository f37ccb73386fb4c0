#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "analysis/ranges.h"
#include "analysis/sensitivity.h"
#include "ops/builder.h"
#include "rewrite/constant_pool.h"
#include "target/legality.h"

namespace lathe::core::rewrite {

class Rewriter;

/// The worklist runs to its end with the first phase's rewrites, then with those of the first two, then with all.
enum class Phase : std::uint8_t {
  Structure,  // Folding, and removing what does nothing: this uncovers the patterns of the next phase.
  Fusion,     // Spelt-out operators become the standard ones, or are marked to be kept whole.
  Algebra,    // What might break such a pattern.
};

/// A set of the sources that a node's inputs may have: constants, and operators. Several operators share a bit, so it
/// rules out a pattern, and never proves one.
using Sources = std::uint64_t;
inline constexpr Sources kFromAnywhere = 1;  // Every node has this one.
inline constexpr Sources kFromConstant = 2;
inline constexpr Sources from_operator(Op op) { return Sources{4} << (static_cast<unsigned>(op) % 62); }

/// A rule or a pass, as the worklist sees it.
struct Rewrite {
  std::string name;     // Several may share one, and are then selected and counted together.
  std::string summary;  // One line, for `rules list`.
  Math level = Math::Exact;
  Phase phase = Phase::Structure;
  std::vector<Op> roots;  // The operators that it is tried on; none for every node.
  /// Returns whether it changed the graph. If not, any nodes that it made are erased again. The graph must get
  /// cheaper or step toward one canonical form, so that rewriting ends.
  std::function<bool(Node&, Rewriter&)> apply;
  int number = 0;           // Of a numbered identity.
  bool on_request = false;  // Waits to be named.
  bool is_users = false;    // From a user's file: it may loop.
  /// Tried only on the sink of the main graph, at the end of its phase.
  bool whole_model = false;
  /// It is tried only on a node that has, for each of these sets, an input from it.
  SmallVector<Sources, 2> needs{};
};

/// What a rewrite works with, and the gate for all that it does. New nodes go before the node that it is tried on, and
/// are named after it. A node that was there before can change only through `replace` or `edit`.
class Rewriter : public ops::Builder {
 public:
  Rewriter(Model& model, Math math, const target::Legality& legality)
      : Builder(model.graph()), math_(math), legality_(legality) {}

  /// The level that the user chose.
  Math math() const { return math_; }
  /// Whether the user named the running rewrite, which then fires whatever it costs.
  bool forced() const { return forced_; }

  const target::Target& target() const { return legality_.target(); }
  /// Whether the target runs `op` on `type` at the model's opset. A fusion asks this first.
  bool can_run(Op op, ElementType type) const { return legality_.runs(op, opset(), type); }
  /// Whether the gate would let such a node pass. It does in a type that only another runtime has, if the model is in
  /// it.
  bool admits(Op op, ElementType type) const { return legality_.admits(op, opset(), type); }

  /// What holds on every input, and what holds on those that `--math safe` assumes.
  analysis::Ranges& ranges() { return ranges_; }
  analysis::Ranges& ordinary_ranges() { return ordinary_ranges_; }

  /// Gives the uses of `old`'s outputs to `values`, where null skips an output, and returns true; nodes left without
  /// uses go by themselves. It changes nothing and returns false where:
  /// - a type or shape contradicts the old one;
  /// - a node made in this attempt is not legal for the target, or draws random numbers;
  /// - the running rewrite is inexact, and the last bits of the result matter.
  bool replace(Node& old, const Values& values);
  bool replace(Node& old, Value* value) { return replace(old, Values{value}); }
  /// The same for one value, which may be an initializer or an input.
  bool replace_uses(Value& old, Value& value);

  /// For an exact rewrite that changes nodes in place: runs `change` and returns true, unless a node that was made so
  /// far may not stay. Those that `change` makes must be legal: see `admits`.
  bool edit(const std::function<void()>& change);

  /// By name, the rewrites that only the last bits of a result held back in this round, each with the node that they
  /// matter to.
  const std::map<std::string, const Node*>& held_back() const { return held_back_; }

  /// Marks a pattern that runtimes fuse. Rewrites of the algebra phase are not tried on its nodes, and must not
  /// consume them.
  void keep_whole(std::span<Node* const> nodes) { keep(nodes, kThisRound); }
  /// The same for good, for what the user asked for against the cost.
  void pin(std::span<Node* const> nodes) { keep(nodes, kPinned); }
  bool is_kept(const Node& node) const { return node.id() < kept_.size() && kept_[node.id()] != 0; }

  /// Equal constants are one value.
  Value* constant(Tensor tensor) override;
  ConstantPool& constants() { return constants_; }

  /// Whether the file may gain `bytes` for the sake of a node less.
  bool can_spend(std::int64_t bytes) const;
  /// The same, and if so they count as spent.
  bool spend(std::int64_t bytes);

  void limit_growth(std::uint64_t bytes) { growth_limit_ = bytes; }

  /// Surveys the model anew, and forgets what was kept whole.
  void start_round();
  /// Runs `rewrite` on `node`.
  bool attempt(const Rewrite& rewrite, bool forced, Node& node);
  /// For the worklist to report what an attempt does.
  void note_change(const Node& node) const;
  void note_new(Node& node) { made_.push_back(&node); }
  /// Whether the change under way gives a node an input of which no more is known than of the old one.
  bool keeps_facts() const { return keeps_facts_; }

 private:
  enum Keeping : std::uint8_t { kThisRound = 1, kPinned = 2 };

  void keep(std::span<Node* const> nodes, Keeping how);
  bool made_nodes_may_stay() const;
  bool may_replace(const Value& old, const Value& value);
  void hand_over(Value& old, Value& value);
  void discard_made_nodes();
  void survey_made_nodes();

  ConstantPool constants_;
  analysis::Ranges ranges_;
  analysis::Ranges ordinary_ranges_{analysis::Assume::OrdinarySizes};
  std::optional<analysis::Sensitivity> sensitivity_;
  std::map<std::string, const Node*> held_back_;
  std::int64_t largest_growth_ = 0;
  std::uint64_t growth_limit_ = UINT64_MAX;
  std::optional<std::int64_t> growth_left_;
  Math math_;
  const target::Legality& legality_;
  bool forced_ = false;
  const Rewrite* running_ = nullptr;
  std::size_t first_made_id_ = 0;
  bool is_open_ = false;  // Whether the gate has let an edit through, which is under way.
  bool keeps_facts_ = false;
  std::vector<Node*> made_;
  std::size_t accepted_ = 0;        // So many of `made_` have passed the gate, which one attempt may call many times.
  std::vector<std::uint8_t> kept_;  // By node id.
};

}  // namespace lathe::core::rewrite
