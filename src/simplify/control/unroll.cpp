// A Loop with a known number of trips becomes that many copies of its body.

#include <algorithm>
#include <unordered_set>

#include "ir/clone.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "ops/registry.h"
#include "ops/structural/control_flow.h"
#include "simplify/control/passes.h"

namespace lathe::core::simplify::control {
namespace {

/// The nodes of all copies together, before they are folded.
constexpr std::int64_t kMostCopiedNodes = 4096;
/// The elements that one node of the body may fold to, in all copies together.
constexpr std::int64_t kMostFoldedElements = 1024;

/// Whether each copy of the node becomes a small constant if its inputs are constants.
bool folds(const Node& node, std::int64_t trips) {
  const ops::Operator* known = ops::find_operator(node.op());
  if (known == nullptr || known->evaluate == nullptr || ops::has_trait(node.op(), ops::kQuantizes)) return false;
  return ops::is_deterministic(node) &&
         std::all_of(node.outputs().begin(), node.outputs().end(), [&](const Value* output) {
           return output == nullptr ||
                  (output->shape() != nullptr && at_most(element_count(*output->shape()) * trips, kMostFoldedElements));
         });
}

/// The values of the body that will not be constants in every copy.
std::unordered_set<const Value*> varying_values(const LoopView& loop, std::int64_t trips) {
  std::unordered_set<const Value*> varying;
  std::vector<const Value*> pending;
  const auto mark = [&](const Value* value) {
    if (value != nullptr && varying.insert(value).second) pending.push_back(value);
  };
  const auto varies_outside = [&](const Value* value) {
    return value != nullptr && &value->graph() != &loop.body && value->constant() == nullptr;
  };
  for (std::size_t i = 0; i < loop.carried; ++i) {
    if (varies_outside(loop.initial(i)) || varies_outside(loop.next(i))) mark(loop.argument(i));
  }
  for (const Node* node : loop.body.nodes()) {
    if (folds(*node, trips) && std::none_of(node->inputs().begin(), node->inputs().end(), varies_outside)) continue;
    std::for_each(node->outputs().begin(), node->outputs().end(), mark);
  }
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      if (&use.node->graph() != &loop.body) continue;
      std::for_each(use.node->outputs().begin(), use.node->outputs().end(), mark);
      const std::size_t i = use.port - loop.first_next;
      if (use.node->is_sink() && i < loop.carried) mark(loop.argument(i));
    }
  }
  return varying;
}

/// Whether the node adds to a carried sequence of known items, or reads one: its copies then merge or vanish.
bool works_on_known_items(const Node& node, const LoopView& loop) {
  const Value* sequence = node.input(0);
  if (node.is(Op::SequenceAt)) {
    return sequence->producer(Op::SequenceConstruct) != nullptr && node.input(1) == loop.body.inputs()[0];
  }
  if (!node.is(Op::SequenceInsert) || node.input(2) != nullptr) return false;
  for (std::size_t i = 0; i < loop.carried; ++i) {
    if (loop.argument(i) != sequence || loop.next(i) != node.output()) continue;
    return loop.initial(i)->producer(Op::SequenceEmpty) != nullptr ||
           loop.initial(i)->producer(Op::SequenceConstruct) != nullptr;
  }
  return false;
}

bool gets_smaller(const LoopView& loop, std::int64_t trips) {
  const auto varying = varying_values(loop, trips);
  std::int64_t before = 1;
  std::int64_t after = 0;
  for_each_node(loop.body, [&](const Node& node) {
    if (node.is(Op::Identity)) return;  // It comes and goes with the names of the body's outputs.
    const bool stays =
        &node.graph() != &loop.body || (varying.contains(node.output()) && !works_on_known_items(node, loop));
    before += 1;
    after += stays || node.output() == nullptr ? trips : 0;
  });
  for (std::size_t port = loop.carried; port < loop.node.outputs().size(); ++port) {
    const Value* item = loop.next(port);
    if (varying.contains(item) || (&item->graph() != &loop.body && item->constant() == nullptr)) after += trips + 1;
  }
  return after < before && before * trips <= kMostCopiedNodes;
}

/// Whether each used result can be had without the loop.
bool results_follow(const LoopView& loop, std::int64_t trips, const Rewriter& rewriter) {
  for (std::size_t port = 0; port < loop.node.outputs().size(); ++port) {
    const Value* result = loop.node.output(port);
    if (port < loop.carried) {
      if (loop.initial(port)->type.kind != loop.next(port)->type.kind) return false;
      if (is_used(result) && !can_stand_for(trips == 0 ? *loop.initial(port) : *result, *result)) return false;
    } else if (is_used(result)) {
      if (trips == 0 && !result->type.static_dims()) return false;
      if (!rewriter.can_run(Op::Unsqueeze, result->element())) return false;
      if (trips > 1 && !rewriter.can_run(Op::Concat, result->element())) return false;
    }
  }
  return true;
}

/// Puts one iteration before the loop, and gives its results without the condition.
Values copy_iteration(const LoopView& loop, std::int64_t iteration, const Values& state, Rewriter& rewriter) {
  const auto counter = [&](const Value& input, ElementType type, std::int64_t value) {
    return rewriter.constant(Tensor::from_ints(type, input.rank() == 1 ? Ints{1} : Ints{}, {&value, 1}));
  };
  Cloner cloner;
  const Values& inputs = loop.body.inputs();
  if (inputs[0]->is_used()) cloner.map(inputs[0], counter(*inputs[0], ElementType::Int64, iteration));
  if (inputs[1]->is_used()) cloner.map(inputs[1], counter(*inputs[1], ElementType::Bool, 1));
  for (std::size_t i = 0; i < loop.carried; ++i) cloner.map(loop.argument(i), state[i]);
  const Values results = cloner.copy_body(loop.body, loop.node.graph(), &loop.node);
  for (const Node* original : topological_order(loop.body).nodes) {
    const auto output =
        std::find_if(original->outputs().begin(), original->outputs().end(), [](Value* v) { return v; });
    if (output != original->outputs().end()) ops::infer(*cloner.mapped(*output)->producer());
  }
  return {results.begin() + 1, results.end()};
}

Value* stack(const Value& result, Values items, Rewriter& rewriter) {
  if (items.empty()) {
    const Ints dims = *result.type.static_dims();
    const bool is_text = result.element() == ElementType::String;
    return rewriter.constant(is_text ? Tensor(dims, std::vector<std::string>())
                                     : Tensor(result.element(), dims, Buffer(0)));
  }
  // The standard forbids items of different shapes, but ONNX Runtime takes them if they are empty.
  if (std::ranges::any_of(items, [&](const Value* item) { return contradict(item->type, items[0]->type); }))
    return nullptr;
  for (Value*& item : items) item = rewriter.unsqueeze(item, {0});
  return rewriter.concat(items, 0);
}

}  // namespace

bool unroll_loop(Node& node, Rewriter& rewriter) {
  const auto loop = LoopView::of(node);
  const auto trips = loop ? ops::structural::trip_count(node).number() : std::nullopt;
  if (!trips || *trips > kMostCopiedNodes || !results_follow(*loop, *trips, rewriter)) return false;
  // An operator that we do not know may draw numbers, or count its calls.
  if (*trips > 1 ? !ops::is_deterministic(node) || !gets_smaller(*loop, *trips) : *trips == 1 && ops::is_random(node))
    return false;

  Values results(node.outputs().size());
  for (std::size_t i = 0; i < loop->carried; ++i) results[i] = loop->initial(i);
  std::vector<Values> items(results.size());
  for (std::int64_t iteration = 0; iteration < *trips; ++iteration) {
    results = copy_iteration(*loop, iteration, results, rewriter);
    for (std::size_t port = loop->carried; port < results.size(); ++port) items[port].push_back(results[port]);
  }
  for (std::size_t port = loop->carried; port < results.size(); ++port) {
    if (!is_used(node.output(port))) continue;
    results[port] = stack(*node.output(port), std::move(items[port]), rewriter);
    if (results[port] == nullptr) return false;
  }
  return rewriter.edit([&] { dissolve(node, results); });
}

}  // namespace lathe::core::simplify::control
