#include "rewrite/cost.h"

#include <algorithm>

#include "ops/ops.h"

namespace lathe::core::rewrite {
namespace {

constexpr std::size_t kMaxDying = 32;
constexpr std::int64_t kTypicalSize = 32;
/// What running a node costs at all, in units of work: below it, more work is no reason to keep a node.
constexpr double kOverhead = 1024;

double elements(const Value* value) {
  if (value == nullptr || value->shape() == nullptr) return kTypicalSize * kTypicalSize;
  double count = 1;
  for (const Dim& dim : *value->shape()) {
    const Dim typical = dim.is_number() ? dim : dim.substitute([](const Dim&) { return Dim(kTypicalSize); });
    count *= static_cast<double>(std::max<std::int64_t>(typical.number().value_or(kTypicalSize), 1));
  }
  return count;
}

double weight(Op op) {
  switch (op) {
    case Op::Div:
    case Op::Reciprocal: return 5;
    case Op::Sqrt: return 6;
    case Op::Exp:
    case Op::Log:
    case Op::Pow: return 12;
    default: return ops::has_trait(op, ops::kReshapes) ? 0 : op == Op::Expand ? 3 : 4;
  }
}

}  // namespace

Cost cost_of(std::span<Node* const> nodes, const Value* result, const Value* replaced) {
  Cost cost{nodes.size()};
  for (const Node* node : nodes) {
    const Value* output = node->output() == result ? replaced : node->output();
    cost.work += weight(node->op()) * elements(ops::has_trait(node->op(), ops::kReduces) ? node->input(0) : output);
  }
  return cost;
}

Cost cost_saved(Node& root, const Value& replacement) {
  SmallVector<Node*, kMaxDying> dying{&root};
  const auto is_dying = [&](const Node* node) { return std::find(dying.begin(), dying.end(), node) != dying.end(); };
  const auto is_needed = [&](const Value* value) {
    if (value == nullptr) return false;
    const auto uses = value->uses();
    return value == &replacement || uses.size() > kMaxDying ||
           !std::all_of(uses.begin(), uses.end(), [&](const Use& use) { return is_dying(use.node); });
  };
  for (std::size_t next = 0; next < dying.size(); ++next) {
    for (const Value* input : dying[next]->inputs()) {
      Node* producer = input != nullptr ? input->producer() : nullptr;
      // A node of an outer graph may run once where the root runs many times.
      if (producer == nullptr || &producer->graph() != &root.graph() || is_dying(producer)) continue;
      const Values& outputs = producer->outputs();
      if (dying.size() < kMaxDying && std::none_of(outputs.begin(), outputs.end(), is_needed))
        dying.push_back(producer);
    }
  }
  return cost_of(dying);
}

bool is_cheaper(const Cost& after, const Cost& before) {
  if (after.nodes < before.nodes) return after.work <= 1.5 * before.work + kOverhead;
  return after.nodes == before.nodes && after.work < before.work;
}

bool is_no_dearer(const Cost& after, const Cost& before) {
  return is_cheaper(after, before) || (after.nodes == before.nodes && after.work == before.work);
}

}  // namespace lathe::core::rewrite
