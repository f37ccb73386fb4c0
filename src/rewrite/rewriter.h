#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ops/builder.h"
#include "rewrite/constant_pool.h"

namespace lathe::core::rewrite {

class Rewriter;

/// The worklist runs to its end with the first phase's rewrites, then with those of the first two, then with all.
enum class Phase : std::uint8_t {
  Structure,  // Folding, and removing what does nothing: this uncovers the patterns of the next phase.
  Fusion,     // Spelt-out operators become the standard ones, or are marked to be kept whole.
  Algebra,    // What might break such a pattern.
};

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
};

/// What a rewrite works with. New nodes go before the node that it is tried on, and are named after it.
/// A rewrite may also edit the graph directly; the worklist hears of every change.
class Rewriter : public ops::Builder {
 public:
  Rewriter(Model& model, Math math) : Builder(model.graph()), math_(math) {}

  /// The level that the user chose.
  Math math() const { return math_; }
  /// Whether the user named the running rewrite, which then fires whatever it costs.
  bool forced() const { return forced_; }

  /// Gives the uses of `old`'s outputs to `values`, where null skips an output, and returns true; nodes left without
  /// uses go by themselves. It changes nothing and returns false where:
  /// - a type or shape contradicts the old one;
  /// - a node made in this attempt is not one that ONNX Runtime's CPU provider runs, at this opset and type;
  /// - the running rewrite is inexact, and element-wise operators carry the result into a rounding operator.
  bool replace(Node& old, const Values& values);
  bool replace(Node& old, Value* value) { return replace(old, Values{value}); }
  /// The last two checks of `replace`, for a rewrite that edits the graph itself and changes `result`.
  bool may_change(const Value& result) const;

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

  /// Surveys the model anew, and forgets what was kept whole.
  void start_round();
  /// Runs `rewrite` on `node`.
  bool attempt(const Rewrite& rewrite, bool forced, Node& node);
  /// For the worklist to report the nodes that an attempt makes.
  void note_new(Node& node) { made_.push_back(&node); }

 private:
  enum Keeping : std::uint8_t { kThisRound = 1, kPinned = 2 };

  void keep(std::span<Node* const> nodes, Keeping how);
  bool made_nodes_run(const Node* old) const;
  bool feeds_rounding(const Value& value) const { return value.id() < rounded_.size() && rounded_[value.id()]; }
  void mark_rounded(Value* value);

  ConstantPool constants_;
  std::vector<bool> rounded_;  // By value id: whether element-wise operators carry it into a rounding operator.
  std::int64_t largest_growth_ = 0;
  std::optional<std::int64_t> growth_left_;
  Math math_;
  bool forced_ = false;
  const Rewrite* running_ = nullptr;
  std::vector<Node*> made_;
  std::size_t accepted_ = 0;        // So many of `made_` have passed `replace`, which one attempt may call many times.
  std::vector<std::uint8_t> kept_;  // By node id.
};

}  // namespace lathe::core::rewrite
