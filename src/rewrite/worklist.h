#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "rewrite/rewriter.h"

namespace lathe::core::rewrite {

/// A rewrite that is switched on.
struct Selected {
  Rewrite rewrite;
  bool forced = false;
  std::uint64_t fired = 0;
};

/// A value that a rewrite was tried on or made, by the name that it then had. The model owns that name.
struct Touch {
  std::string_view value;
  std::uint32_t rewrite = 0;  // Its index among those that are switched on.
};

/// Runs inference, dead-code removal and the rewrites together, in all subgraphs, until none has anything to do.
///
/// A phase goes over the nodes once, in topological order, and then only over the neighbours of changes. A pattern
/// may reach further than a neighbour, so the phases are repeated in rounds, each on freshly inferred shapes, until
/// one changes nothing. That last round is just what simplifying the result again would do.
class Worklist : private Listener {
 public:
  struct Settings {
    Math math = Math::Safe;
    bool distinct_dims = false;
    std::optional<std::uint64_t> max_rewrites;
    std::optional<std::uint64_t> growth_limit{};  // In bytes, for one rewrite.
  };

  /// It adds to `touches`, in the order of the rewrites.
  Worklist(Model& model, std::vector<Selected>& rewrites, const target::Legality& legality, std::deque<Touch>& touches,
           const Settings& settings);
  Worklist(const Worklist&) = delete;
  Worklist& operator=(const Worklist&) = delete;
  ~Worklist() override;

  /// The model is inferred and in topological order, before and after. Returns false if it ran out of rounds with work
  /// left, and throws if a user's rules never come to an end.
  bool run();

  std::uint64_t rewrite_count() const { return rewrite_count_; }
  std::uint64_t dead_nodes() const { return dead_nodes_; }
  const std::map<std::string, const Node*>& held_back() const { return rewriter_.held_back(); }

 private:
  enum Mark : std::uint8_t {
    kQueued = 1,
    kTouched = 2,  // Something near it changed, so the earlier phases' rewrites are tried again.
    kStale = 4,    // To be inferred again.
  };

  /// A rewrite, beside what rules it out at once for most nodes.
  struct Candidate {
    Selected* selected;
    std::array<Sources, 2> needs;
    Phase phase;
  };
  struct Candidates {
    std::vector<Candidate> all;
    unsigned phases = 0;  // A bit for each phase that one of them has.
  };

  void node_added(Node& node) override;
  void node_changing(Node& node) override;
  void use_dropped(Value& value) override;

  std::uint8_t& marks(const Node& node) { return marks_[node.id()]; }
  void enqueue(Node& node, std::uint8_t reasons);
  void enqueue_users(const Node& node, std::uint8_t reasons);
  void note_touches(const Node& node, const Selected& selected);
  void follow_rewrite(Selected& selected, Node& node);
  void follow_changes();
  void erase_dead();
  void run_phase(Phase phase);
  void drain(Phase phase);
  void visit(Node& node, Phase phase);
  bool attempt(Selected& selected, Node& node);
  void check_invariants(std::string_view after) const;
  bool is_stopped() const { return settings_.max_rewrites && rewrite_count_ >= *settings_.max_rewrites; }
  [[noreturn]] void fail_endless() const;

  Model& model_;
  std::vector<Selected>& rewrites_;
  std::deque<Touch>& touches_;
  Settings settings_;
  Rewriter rewriter_;
  std::array<Candidates, kOpCount + 1> by_root_;
  std::deque<Node*> queue_;
  std::vector<std::uint8_t> marks_;  // By node id.
  // What the running attempt has changed. It counts only if the attempt succeeds.
  std::vector<Node*> added_;
  std::vector<std::pair<Node*, std::uint8_t>> changed_;  // With the marks that each is to get.
  Values dropped_;
  std::uint64_t rewrite_count_ = 0;
  std::uint64_t rewrite_limit_ = 0;
  std::uint64_t dead_nodes_ = 0;
};

}  // namespace lathe::core::rewrite
