#include "rewrite/rewriter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/failure.h"
#include "ir/dead_code.h"
#include "ops/ops.h"

namespace lathe::core::rewrite {
namespace {

// One rewrite may add a 64th of the weights to the file, and all together a 20th. A small model may gain a little more.
constexpr std::int64_t kOneGrowthShare = 64;
constexpr std::int64_t kAllGrowthShare = 20;
constexpr std::int64_t kOneGrowth = 1024;
constexpr std::int64_t kAllGrowth = 4096;
/// About what a node and the description of its output take in a file.
constexpr std::int64_t kNodeBytes = 128;

/// Of two values that are equal. If so, inferring their users again would find nothing new.
bool has_same_facts(const Value& old, const Value& value) {
  if (!identical(old.type, value.type) || (old.constant() != nullptr) != (value.constant() != nullptr)) return false;
  return value.constant() != nullptr || !value.shape_values || value.shape_values == old.shape_values;
}

}  // namespace

Value* Rewriter::constant(Tensor tensor) {
  return constants_.find_or_add(tensor, [&] { return Builder::constant(tensor); });
}

bool Rewriter::can_spend(std::int64_t bytes) const {
  return forced_ || bytes <= kNodeBytes || (bytes <= largest_growth_ && bytes <= *growth_left_);
}

bool Rewriter::spend(std::int64_t bytes) {
  if (!can_spend(bytes)) return false;
  if (bytes < 0 || bytes > kNodeBytes) *growth_left_ -= bytes;
  return true;
}

void Rewriter::start_round() {
  for (std::uint8_t& how : kept_) how &= kPinned;
  ranges_.forget();
  ordinary_ranges_.forget();
  sensitivity_.emplace(model());
  held_back_.clear();
  std::int64_t weights = 0;
  for (const Value* value : model().graph().initializers()) {
    if (value->tensor && value->is_used()) weights += static_cast<std::int64_t>(value->tensor.byte_size());
  }
  largest_growth_ = std::max(kOneGrowth, weights / kOneGrowthShare);
  largest_growth_ = static_cast<std::int64_t>(std::min(static_cast<std::uint64_t>(largest_growth_), growth_limit_));
  if (!growth_left_) growth_left_ = kAllGrowth + weights / kAllGrowthShare;
}

bool Rewriter::made_nodes_may_stay() const {
  return std::all_of(made_.begin() + static_cast<std::ptrdiff_t>(accepted_), made_.end(), [&](const Node* node) {
    // A copy of a seeded node would draw the same numbers again, and a new one others than the old.
    const bool draws = !running_->is_users && ops::has_trait(*node, ops::kRandom);
    return node->erased() || (!draws && legality_.objection(*node).empty());
  });
}

bool Rewriter::may_replace(const Value& old, const Value& value) {
  if (contradict(old.type, value.type)) return false;
  const Node* cause = running_->level == Math::Exact ? nullptr : sensitivity_->cause(old);
  if (cause != nullptr) held_back_.emplace(running_->name, cause);
  return cause == nullptr;
}

void Rewriter::hand_over(Value& old, Value& value) {
  sensitivity_->pass_on(old, value);
  const bool was_open = std::exchange(is_open_, true);
  keeps_facts_ = has_same_facts(old, value);
  old.replace_uses_with(&value);
  keeps_facts_ = false;
  is_open_ = was_open;
}

bool Rewriter::replace(Node& old, const Values& values) {
  LATHE_ASSERT(values.size() <= old.outputs().size());
  if (!made_nodes_may_stay()) return false;
  bool changes = false;
  for (std::size_t port = 0; port < values.size(); ++port) {
    const Value* from = old.output(port);
    if (from == nullptr || values[port] == nullptr || from == values[port]) continue;
    if (!may_replace(*from, *values[port])) return false;
    changes |= from->is_used();
  }
  if (!changes) return false;
  accepted_ = made_.size();
  for (std::size_t port = 0; port < values.size(); ++port) {
    Value* from = old.output(port);
    Value* to = values[port];
    if (from == nullptr || to == nullptr) continue;
    Node* maker = to->producer();
    if (maker != nullptr && maker->id() >= first_made_id_ && !to->is_used()) {
      to->set_name(from->name());
      to->type = refine(from->type, to->type);
      if (!to->shape_values) to->shape_values = from->shape_values;
      if (maker->op() == old.op()) maker->set_name(old.name());
    } else if (to->name().empty()) {
      to->set_name(from->name());
    }
    hand_over(*from, *to);
  }
  return true;
}

bool Rewriter::replace_uses(Value& old, Value& value) {
  if (&old == &value || !old.is_used() || !made_nodes_may_stay() || !may_replace(old, value)) return false;
  accepted_ = made_.size();
  hand_over(old, value);
  return true;
}

bool Rewriter::edit(const std::function<void()>& change) {
  LATHE_ASSERT(running_->level == Math::Exact && !is_open_);
  if (!made_nodes_may_stay()) return false;
  is_open_ = true;
  change();
  is_open_ = false;
  LATHE_ASSERT(made_nodes_may_stay());
  accepted_ = made_.size();
  return true;
}

void Rewriter::note_change(const Node& node) const {
  LATHE_ASSERT(running_ == nullptr || is_open_ || node.id() >= first_made_id_);
}

void Rewriter::keep(std::span<Node* const> nodes, Keeping how) {
  for (const Node* node : nodes) {
    if (node == nullptr) continue;
    if (node->id() >= kept_.size()) kept_.resize(model().node_id_limit() * 2);
    kept_[node->id()] |= how;
  }
}

void Rewriter::discard_made_nodes() {
  // A copied body need not be in topological order.
  for (bool erased = true; std::exchange(erased, false);) {
    for (auto made = made_.rbegin(); made != made_.rend(); ++made) {
      if (!is_dead(**made)) continue;
      (*made)->graph().erase(**made);
      erased = true;
    }
  }
}

void Rewriter::survey_made_nodes() {
  for (const Node* made : made_) {
    if (!made->erased()) sensitivity_->add(*made);
  }
}

bool Rewriter::attempt(const Rewrite& rewrite, bool forced, Node& node) {
  running_ = &rewrite;
  forced_ = forced;
  made_.clear();
  accepted_ = 0;
  first_made_id_ = model().node_id_limit();
  move_to(node.graph(), node.is_sink() ? nullptr : &node);
  name_after(node.name());
  const bool changed = rewrite.apply(node, *this);
  running_ = nullptr;
  if (!made_.empty()) changed ? survey_made_nodes() : discard_made_nodes();
  return changed;
}

}  // namespace lathe::core::rewrite
