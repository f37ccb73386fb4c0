#include "rewrite/rewriter.h"

#include <algorithm>
#include <bit>

#include "base/failure.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "ops/signature.h"

namespace lathe::core::rewrite {
namespace {

// One rewrite may add a 64th of the weights to the file, and all together a 20th. A small model may gain a little more.
constexpr std::int64_t kOneGrowthShare = 64;
constexpr std::int64_t kAllGrowthShare = 20;
constexpr std::int64_t kOneGrowth = 1024;
constexpr std::int64_t kAllGrowth = 4096;
/// About what a node and the description of its output take in a file.
constexpr std::int64_t kNodeBytes = 128;

bool rounds(const Node& node) {
  if (node.input(0) == nullptr || node.output() == nullptr || is_integer(node.input(0)->element())) return false;
  if (node.is(Op::Cast) || node.is(Op::CastLike)) return is_integer(node.output()->element());
  return node.is(Op::Floor) || node.is(Op::Ceil) || node.is(Op::Round);
}

/// Whether the node's outputs have its inputs' rounding errors, element by element.
bool carries(const Node& node) {
  constexpr std::array kMoves{Op::Identity, Op::Dropout, Op::Transpose, Op::Expand, Op::Slice,   Op::Concat,
                              Op::Split,    Op::Gather,  Op::Tile,      Op::Cast,   Op::CastLike};
  return ops::has_trait(node.op(), ops::kElementwise) || ops::has_trait(node.op(), ops::kReshapes) ||
         std::find(kMoves.begin(), kMoves.end(), node.op()) != kMoves.end();
}

/// A phase, Atan(imaginary / real), jumps by a whole turn with the last bit of anything that it is computed from.
bool takes_phase(const Node& node) {
  return node.is(Op::Atan) && node.input(0) != nullptr && node.input(0)->producer(Op::Div) != nullptr;
}

/// The values whose elements `start` is computed from, less those already `seen`.
Values all_sources(Value* start, std::vector<bool>& seen) {
  Values sources;
  for (Values pending{start}; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || seen[value->id()]) continue;
    seen[value->id()] = true;
    const Node* producer = value->producer();
    if (producer == nullptr || producer->is(Op::Shape) || producer->is(Op::Size)) continue;
    sources.push_back(value);
    pending.insert(pending.end(), producer->inputs().begin(), producer->inputs().end());
  }
  return sources;
}

ElementType data_type(const Node& node) {
  const Value* data = node.input(node.is(Op::Where) ? 1 : 0);
  if (data == nullptr) data = node.output();
  return data != nullptr ? data->element() : ElementType::Undefined;
}

bool runs(const Node& node) {
  const ElementType type = data_type(node);
  return type == ElementType::Undefined || ops::runs_on_cpu(node.op(), node.model().opset(), type);
}

bool is_standard(const Node& node) {
  const ops::Signature* signature = ops::find_signature(node);
  if (signature == nullptr || signature->deprecated) return false;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    const ops::Parameter* parameter = signature->input(port);
    if (parameter == nullptr) return false;
    const ElementType type = node.input(port) != nullptr ? node.input(port)->element() : ElementType::Undefined;
    if (type != ElementType::Undefined && !ops::contains(parameter->allowed.tensor, type)) return false;
  }
  return true;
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
  rounded_.clear();
  std::vector<bool> upstream(model().value_id_limit());
  for_each_node(model().graph(), [&](Node& node) {
    if (rounds(node)) mark_rounded(node.input(0));
    if (!takes_phase(node)) return;
    for (Value* source : all_sources(node.input(0), upstream)) mark_rounded(source);
  });
  std::int64_t weights = 0;
  for (const Value* value : model().graph().initializers()) {
    if (value->tensor && value->is_used()) weights += static_cast<std::int64_t>(value->tensor.byte_size());
  }
  largest_growth_ = std::max(kOneGrowth, weights / kOneGrowthShare);
  if (!growth_left_) growth_left_ = kAllGrowth + weights / kAllGrowthShare;
}

void Rewriter::mark_rounded(Value* start) {
  for (Values pending{start}; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || feeds_rounding(*value)) continue;
    if (is_integer(value->element()) || value->element() == ElementType::Bool) continue;
    if (value->id() >= rounded_.size()) rounded_.resize(model().value_id_limit() * 2);
    rounded_[value->id()] = true;
    const Node* producer = value->producer();
    if (producer != nullptr && carries(*producer))
      pending.insert(pending.end(), producer->inputs().begin(), producer->inputs().end());
  }
}

bool Rewriter::made_nodes_run(const Node* old) const {
  // A model in a type that the CPU provider lacks is meant for another runtime, and need only stay valid.
  const bool must_run = old == nullptr || old->is(Op::Other) || runs(*old);
  return std::all_of(made_.begin() + static_cast<std::ptrdiff_t>(accepted_), made_.end(), [&](const Node* node) {
    return node->erased() || node->is(Op::Other) || (is_standard(*node) && (!must_run || runs(*node)));
  });
}

bool Rewriter::may_change(const Value& result) const {
  return made_nodes_run(result.producer()) && (running_->level == Math::Exact || !feeds_rounding(result));
}

bool Rewriter::replace(Node& old, const Values& values) {
  LATHE_ASSERT(values.size() <= old.outputs().size());
  if (!made_nodes_run(&old)) return false;
  bool changes = false;
  for (std::size_t port = 0; port < values.size(); ++port) {
    const Value* from = old.output(port);
    if (from == nullptr || values[port] == nullptr || from == values[port]) continue;
    if (contradict(from->type, values[port]->type)) return false;
    if (running_->level != Math::Exact && feeds_rounding(*from)) return false;
    changes |= from->is_used();
  }
  if (!changes) return false;
  accepted_ = made_.size();
  const std::uint32_t first_made = made_.empty() ? UINT32_MAX : made_.front()->id();
  for (std::size_t port = 0; port < values.size(); ++port) {
    Value* from = old.output(port);
    Value* to = values[port];
    if (from == nullptr || to == nullptr) continue;
    Node* maker = to->producer();
    if (maker != nullptr && maker->id() >= first_made && !to->is_used()) {
      to->set_name(from->name());
      to->type = refine(from->type, to->type);
      if (!to->shape_values) to->shape_values = from->shape_values;
      if (maker->op() == old.op()) maker->set_name(old.name());
    } else if (to->name().empty()) {
      to->set_name(from->name());
    }
    if (feeds_rounding(*from)) mark_rounded(to);
    from->replace_uses_with(to);
  }
  return true;
}

void Rewriter::keep(std::span<Node* const> nodes, Keeping how) {
  for (const Node* node : nodes) {
    if (node == nullptr) continue;
    if (node->id() >= kept_.size()) kept_.resize(model().node_id_limit() * 2);
    kept_[node->id()] |= how;
  }
}

bool Rewriter::attempt(const Rewrite& rewrite, bool forced, Node& node) {
  running_ = &rewrite;
  forced_ = forced;
  made_.clear();
  accepted_ = 0;
  move_to(node.graph(), node.is_sink() ? nullptr : &node);
  name_after(node.name());
  const bool changed = rewrite.apply(node, *this);
  for (auto made = made_.rbegin(); made != made_.rend(); ++made) {
    Node& one = **made;
    if (one.erased()) continue;
    if (changed && rounds(one)) mark_rounded(one.input(0));
    if (!changed && one.is_unused()) one.graph().erase(one);
  }
  return changed;
}

}  // namespace lathe::core::rewrite
