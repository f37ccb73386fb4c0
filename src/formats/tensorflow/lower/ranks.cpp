#include "formats/tensorflow/lower/ranks.h"

#include <algorithm>
#include <unordered_set>

#include "base/limits.h"
#include "ir/model.h"
#include "ops/ops.h"

namespace lathe::core::tensorflow {
namespace {

/// How far a rank is traced back, so that time stays linear in the graph.
constexpr std::size_t kMaxTraced = 256;

bool is_elementwise(const Node& node) { return ops::has_trait(node.op(), ops::kElementwise); }

/// The operands whose largest rank is that of the result; none for any other operator.
Values rank_givers(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr) return {};
  if (is_elementwise(*node)) return node->inputs();
  return node->is(Op::Softmax) || node->is(Op::LogSoftmax) ? Values{node->input(0)} : Values();
}

/// A value's rank is the largest of `least` and those of the `roots`, which are unknown.
struct Origins {
  Values roots;
  std::size_t least = 0;
};

Origins origins_of(const Values& values) {
  Origins origins;
  std::unordered_set<const Value*> seen{nullptr};
  for (Values pending = values; !pending.empty();) {
    Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    if (const auto rank = value->rank()) {
      origins.least = std::max(origins.least, *rank);
      continue;
    }
    const Values givers = seen.size() < kMaxTraced ? rank_givers(*value) : Values();
    if (givers.empty()) origins.roots.push_back(value);
    pending.insert(pending.end(), givers.begin(), givers.end());
  }
  return origins;
}

void set_rank(Value& value, std::size_t rank) {
  if (!value.type.is_tensor() || value.shape() != nullptr) return;
  value.type.shape.emplace();
  while (value.rank() < rank) value.type.shape->push_back(value.graph().model().new_symbol());
}

/// The rank of what a Squeeze or an Unsqueeze made `value` from.
std::optional<std::size_t> rank_before_view(const Value& value, std::size_t rank) {
  const Node* node = value.producer();
  if (node == nullptr || !(node->is(Op::Squeeze) || node->is(Op::Unsqueeze))) return std::nullopt;
  const std::size_t axes = ops::ints_of(*node, "axes", 1).value_or(Ints()).size();
  if (axes == 0 || (node->is(Op::Unsqueeze) && axes > rank)) return std::nullopt;
  return node->is(Op::Squeeze) ? rank + axes : rank - axes;
}

bool is_model_input(const Value* value) {
  return value->is_input() && &value->graph() == &value->graph().model().graph();
}

}  // namespace

void assume_rank(Value& value, std::optional<std::size_t> rank) {
  for (Value* next = &value; rank && *rank <= kMaxRank && next->type.is_tensor() && next->shape() == nullptr;) {
    const Origins origins = origins_of({next});
    set_rank(*next, *rank);
    const bool is_forced = *rank == 0 ? origins.least == 0 : origins.roots.size() == 1 && origins.least < *rank;
    if (!is_forced || origins.roots.empty()) return;
    for (Value* root : origins.roots) set_rank(*root, *rank);
    rank = rank_before_view(*origins.roots.front(), *rank);
    if (rank) next = origins.roots.front()->producer()->input(0);
  }
}

void share_rank(const Values& values) {
  const auto ranked =
      std::find_if(values.begin(), values.end(), [](const Value* value) { return value->rank().has_value(); });
  if (ranked == values.end()) return;
  for (Value* value : values) assume_rank(*value, (*ranked)->rank());
}

void prefer_scalar(Value& condition) {
  // `tf.cond` squeezes a predicate whose shape it does not know.
  const Node* squeeze = condition.producer(Op::Squeeze);
  Value* source = squeeze != nullptr && squeeze->input(1) == nullptr ? squeeze->input(0) : &condition;
  const Origins origins = origins_of({source});
  if (origins.least > 0 || !std::all_of(origins.roots.begin(), origins.roots.end(), is_model_input)) return;
  assume_rank(*source, 0);
  assume_rank(condition, 0);
}

bool may_be_scalar(const Value& input) {
  std::unordered_set<const Value*> seen;
  for (std::vector<const Value*> pending{&input}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      if (!is_elementwise(*use.node)) return false;
      const Value* result = use.node->output();
      if (!seen.insert(result).second) continue;
      if (!result->rank()) {
        pending.push_back(result);
      } else if (origins_of(use.node->inputs()).least != result->rank()) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace lathe::core::tensorflow
