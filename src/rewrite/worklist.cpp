#include "rewrite/worklist.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/failure.h"
#include "base/text.h"
#include "ir/dead_code.h"
#include "ir/invariants.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::rewrite {
namespace {

/// Far beyond what rewriting that ends ever needs.
constexpr std::uint64_t kRewritesPerNode = 50;
constexpr std::uint64_t kSpareRewrites = 100'000;
constexpr int kMostRounds = 32;
#ifdef NDEBUG
constexpr bool kChecksInvariants = false;
#else
constexpr bool kChecksInvariants = true;
#endif
/// A check walks the whole graph, so on a larger one it follows each phase and not each rewrite.
constexpr std::size_t kMostNodesCheckedEachTime = 1000;
/// An unused constant above this size is let go at once; smaller ones may yet be wanted again.
constexpr std::uint64_t kLargeConstant = 4096;

/// On a large graph a visit mostly waits for memory. Each step here reads what the one before it asked for earlier.
void prefetch(const std::deque<Node*>& queue) {
  if (queue.size() <= 12) return;
  for (std::size_t offset = 0; offset < sizeof(Node); offset += 64)
    __builtin_prefetch(reinterpret_cast<const char*>(queue[12]) + offset);
  const auto* output = reinterpret_cast<const char*>(queue[4]->output());
  for (std::size_t offset = 0; output != nullptr && offset < sizeof(Value); offset += 64)
    __builtin_prefetch(output + offset);
}

Sources sources_of(const Node& node) {
  Sources sources = kFromAnywhere;
  for (const Value* input : node.inputs()) {
    if (input == nullptr) continue;
    if (input->tensor) sources |= kFromConstant;
    if (input->producer() != nullptr) sources |= from_operator(input->producer()->op());
  }
  return sources;
}

}  // namespace

Worklist::Worklist(Model& model, std::vector<Selected>& rewrites, const target::Legality& legality,
                   std::deque<Touch>& touches, const Settings& settings)
    : model_(model),
      rewrites_(rewrites),
      touches_(touches),
      settings_(settings),
      rewriter_(model, settings.math, legality) {
  if (settings.growth_limit) rewriter_.limit_growth(*settings.growth_limit);
  for (Selected& selected : rewrites_) {
    const Rewrite& rewrite = selected.rewrite;
    if (rewrite.whole_model) continue;
    Candidate candidate{&selected, {kFromAnywhere, kFromAnywhere}, rewrite.phase};
    std::copy_n(rewrite.needs.begin(), std::min(rewrite.needs.size(), candidate.needs.size()), candidate.needs.begin());
    const auto offer = [&](std::size_t root) {
      by_root_[root].all.push_back(candidate);
      by_root_[root].phases |= 1U << static_cast<unsigned>(rewrite.phase);
    };
    for (const Op root : rewrite.roots) offer(static_cast<std::size_t>(root));
    for (std::size_t root = 0; rewrite.roots.empty() && root < by_root_.size(); ++root) offer(root);
  }
  rewrite_limit_ = kSpareRewrites + kRewritesPerNode * model.node_id_limit();
  marks_.resize(model.node_id_limit());
  model_.listener = this;
}

Worklist::~Worklist() { model_.listener = nullptr; }

void Worklist::node_added(Node& node) {
  if (node.id() >= marks_.size()) marks_.resize(model_.node_id_limit() * 5 / 4 + 1);
  added_.push_back(&node);
  rewriter_.note_new(node);
}

void Worklist::node_changing(Node& node) {
  rewriter_.note_change(node);
  if (changed_.empty() || changed_.back().first != &node) changed_.emplace_back(&node, kTouched);
  if (!rewriter_.keeps_facts()) changed_.back().second |= kStale;
}

void Worklist::use_dropped(Value& value) { dropped_.push_back(&value); }

void Worklist::enqueue(Node& node, std::uint8_t reasons) {
  // What changes a subgraph's outputs changes its node.
  Node* target = node.is_sink() ? node.graph().parent() : &node;
  if (target == nullptr || target->erased()) return;
  std::uint8_t& state = marks(*target);
  if ((state & kQueued) == 0) queue_.push_back(target);
  state |= kQueued | reasons;
}

void Worklist::enqueue_users(const Node& node, std::uint8_t reasons) {
  for (const Value* output : node.outputs()) {
    if (output == nullptr) continue;
    for (const Use& use : output->uses()) enqueue(*use.node, reasons);
  }
}

void Worklist::erase_dead() {
  while (!dropped_.empty()) {
    Value& value = *dropped_.back();
    dropped_.pop_back();
    if (value.erased()) continue;
    Node* producer = value.producer();
    if (producer != nullptr && is_dead(*producer)) {
      producer->graph().erase(*producer);
    } else if (Node* user = value.sole_user(); user != nullptr && producer != nullptr) {
      enqueue(*user, kTouched);  // A pattern may now consume the producer.
    } else if (!value.is_used() && producer != nullptr) {
      enqueue(*producer, kTouched);
    } else if (!value.is_used() && value.is_input()) {
      enqueue(value.graph().sink(), kTouched);
    } else if (!value.is_used() && value.tensor && value.tensor.byte_size() > kLargeConstant) {
      value.graph().erase(value);
    }
  }
}

void Worklist::follow_changes() {
  for (auto node = added_.rbegin(); node != added_.rend(); ++node) {
    if (is_dead(**node)) (*node)->graph().erase(**node);
  }
  erase_dead();
  // New nodes come next, so that the nodes after them see them simplified, in this same pass.
  for (auto node = added_.rbegin(); node != added_.rend(); ++node) {
    if ((*node)->erased()) continue;
    if ((marks(**node) & kQueued) == 0) queue_.push_front(*node);
    marks(**node) |= kQueued | kTouched | kStale;
  }
  for (const auto& [node, reasons] : changed_) {
    if (!node->erased()) enqueue(*node, reasons);
  }
  added_.clear();
  changed_.clear();
}

void Worklist::fail_endless() const {
  std::vector<std::string> names;
  const auto by_count = [](const Selected& a, const Selected& b) { return a.fired < b.fired; };
  const std::uint64_t most = std::max_element(rewrites_.begin(), rewrites_.end(), by_count)->fired;
  for (const Selected& selected : rewrites_) {
    if (selected.fired * 8 >= most) names.push_back(quote(selected.rewrite.name));
  }
  fail("rule-loop", fmt::format("rewriting does not end: {} kept firing", join(names, " and ")), model_.source_name,
       {"a rule must make the graph cheaper or step toward one form; leave one out with --disable-rules"});
}

void Worklist::check_invariants(std::string_view after) const {
  const std::string fault = broken_invariant(model_.graph());
  if (!fault.empty()) fail("internal", fmt::format("after {}, {}", after, fault), "", {"this is a bug in graphlathe"});
}

void Worklist::note_touches(const Node& node, const Selected& selected) {
  for (const Value* output : node.outputs()) {
    if (output == nullptr || output->name().empty()) continue;
    touches_.push_back({output->name(), static_cast<std::uint32_t>(&selected - rewrites_.data())});
  }
}

inline bool Worklist::attempt(Selected& selected, Node& node) {
  const std::uint64_t name_comparisons = model_.premises.name_comparisons();
  if (!rewriter_.attempt(selected.rewrite, selected.forced, node)) {
    added_.clear();
    changed_.clear();
    dropped_.clear();
    return false;
  }
  model_.premises.relied_on_names |= model_.premises.name_comparisons() != name_comparisons;
  follow_rewrite(selected, node);
  return true;
}

void Worklist::follow_rewrite(Selected& selected, Node& node) {
  ++selected.fired;
  if (++rewrite_count_ > rewrite_limit_) fail_endless();
  note_touches(node, selected);
  for (const Node* added : added_) note_touches(*added, selected);
  follow_changes();
  if (kChecksInvariants && model_.node_id_limit() <= kMostNodesCheckedEachTime) check_invariants(selected.rewrite.name);
  enqueue(node, kTouched);
}

void Worklist::visit(Node& node, Phase phase) {
  const std::uint8_t reasons = std::exchange(marks(node), 0);
  if (node.erased()) return;
  if (is_dead(node)) {
    ++dead_nodes_;
    node.graph().erase(node);
    return follow_changes();
  }
  if ((reasons & kStale) != 0 && ops::infer(node)) enqueue_users(node, kTouched | kStale);
  const Candidates& candidates = by_root_[static_cast<std::size_t>(node.op())];
  const bool is_touched = (reasons & kTouched) != 0;
  if (!is_touched && (candidates.phases >> static_cast<unsigned>(phase) & 1U) == 0) return;
  const bool kept = rewriter_.is_kept(node);
  const Sources sources = sources_of(node);
  for (const auto& [selected, needs, own] : candidates.all) {
    if ((needs[0] & sources) == 0 || (needs[1] & sources) == 0) continue;
    if (own > phase || (own < phase && !is_touched)) continue;
    if (own == Phase::Algebra && kept && !selected->forced) continue;
    if (attempt(*selected, node)) return;
  }
}

void Worklist::drain(Phase phase) {
  while (!queue_.empty() && !is_stopped()) {
    Node* node = queue_.front();
    queue_.pop_front();
    prefetch(queue_);
    visit(*node, phase);
  }
}

void Worklist::run_phase(Phase phase) {
  if (is_stopped()) return;
  LATHE_ASSERT(queue_.empty());
  for_each_node(model_.graph(), [&](Node& node) {
    queue_.push_back(&node);
    marks(node) = kQueued;
  });
  drain(phase);
  for (Selected& selected : rewrites_) {
    if (!selected.rewrite.whole_model || selected.rewrite.phase != phase || is_stopped()) continue;
    if (attempt(selected, model_.graph().sink())) drain(phase);
  }
  if (kChecksInvariants) check_invariants("a phase");
}

bool Worklist::run() {
  for (int round = 0; round < kMostRounds; ++round) {
    if (is_stopped()) return true;
    const std::uint64_t before = rewrite_count_ + dead_nodes_;
    rewriter_.start_round();
    for (const Phase phase : {Phase::Structure, Phase::Fusion, Phase::Algebra}) run_phase(phase);
    if (rewrite_count_ + dead_nodes_ == before) return true;
    for_each_graph(model_.graph(), sort_nodes);
    ops::infer_model(model_, settings_.distinct_dims);
  }
  return is_stopped();
}

}  // namespace lathe::core::rewrite
