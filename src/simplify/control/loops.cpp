// The passes that make a Loop or a Scan carry and compute less.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/walk.h"
#include "ops/ops.h"
#include "ops/signature.h"
#include "ops/structural/control_flow.h"
#include "simplify/control/passes.h"

namespace lathe::core::simplify::control {
namespace {

/// What the condition and the used results of a loop depend on, in this iteration or through earlier ones.
struct Needs {
  std::vector<bool> results;
  std::unordered_set<const Node*> nodes;
};

Needs needs_of(const LoopView& loop) {
  Needs needs{std::vector<bool>(loop.node.outputs().size()), {}};
  Values pending(loop.body.outputs().begin(),
                 loop.body.outputs().begin() + static_cast<std::ptrdiff_t>(loop.first_next));
  const auto need_result = [&](std::size_t port) {
    if (!needs.results[port]) pending.push_back(loop.next(port));
    needs.results[port] = true;
  };
  std::unordered_map<const Value*, std::size_t> ports;
  for (std::size_t port = 0; port < needs.results.size(); ++port) {
    if (port < loop.carried) ports[loop.argument(port)] = port;
    if (is_used(loop.node.output(port))) need_result(port);
  }
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || &value->graph() != &loop.body) continue;
    if (const auto found = ports.find(value); found != ports.end()) need_result(found->second);
    const Node* producer = value->producer();
    if (producer == nullptr || !needs.nodes.insert(producer).second) continue;
    pending.insert(pending.end(), producer->inputs().begin(), producer->inputs().end());
    for (Value* captured : captured_values(*producer)) pending.push_back(captured);
  }
  return needs;
}

void drop_entry(Node& node, std::string_view name, std::size_t index) {
  Ints list = node.get_ints(name);
  if (index >= list.size()) return;
  list.erase(list.begin() + static_cast<std::ptrdiff_t>(index));
  if (list.empty()) return node.remove_attribute(name);
  node.set(name, std::move(list));
}

void drop_unneeded(const LoopView& loop, const Needs& needs) {
  Node& node = loop.node;
  for (std::size_t port = needs.results.size(); port-- > 0;) {
    if (needs.results[port]) continue;
    node.remove_output(port);
    loop.body.remove_output(loop.first_next + port);
    if (port < loop.carried) continue;
    drop_entry(node, "scan_output_axes", port - loop.carried);
    drop_entry(node, "scan_output_directions", port - loop.carried);
  }
  const std::vector<Node*> order = topological_order(loop.body).nodes;
  for (auto inner = order.rbegin(); inner != order.rend(); ++inner) {
    if (!needs.nodes.contains(*inner)) loop.body.erase(**inner);
  }
  Values inputs = node.inputs();
  for (std::size_t i = loop.carried; i-- > 0;) {
    if (needs.results[i]) continue;
    inputs.erase(inputs.begin() + static_cast<std::ptrdiff_t>(loop.first_input + i));
    loop.body.remove_input(loop.first_input + i);
  }
  node.set_inputs(inputs);
}

bool always_broadcasts(const Node& node) {
  const auto holds_all = [&](const Value* widest) {
    return widest != nullptr && widest->shape() != nullptr &&
           std::all_of(node.inputs().begin(), node.inputs().end(), [&](const Value* input) {
             if (input == nullptr) return true;
             const Shape* shape = input->shape();
             return shape != nullptr && shape->size() <= widest->shape()->size() &&
                    std::equal(shape->rbegin(), shape->rend(), widest->shape()->rbegin(),
                               [](const Dim& a, const Dim& b) { return a == 1 || a == b; });
           });
  };
  return holds_all(node.input(0)) || holds_all(node.input(1));
}

/// Whether the node runs on all inputs of the types that they have, so that running it needlessly does no harm.
bool cannot_fail(const Node& node) {
  if (node.is(Op::Shape) || node.is(Op::Size)) return true;
  const Value* x = node.input(0);
  const Value* result = node.output();
  if (x == nullptr || result == nullptr || x->shape() == nullptr || result->shape() == nullptr) return false;
  if (node.is(Op::Transpose) || node.is(Op::Flatten)) return true;
  if (node.is(Op::Unsqueeze)) return ops::ints_of(node, "axes", 1).has_value();
  if (node.is(Op::MatMul)) {
    const Shape* weights = node.input(1)->shape();
    return weights != nullptr && weights->size() == 2 && x->rank() > 0U && x->shape()->back() == weights->front();
  }
  const bool divides = ops::has_role(ops::traits_of(node), ops::Role::Singular);
  if (x->element() == ElementType::String || (divides && !is_float(x->element()))) return false;
  return ops::has_trait(node.op(), ops::kElementwise) && always_broadcasts(node);
}

bool surely_runs(const Node& loop) { return loop.is(Op::Loop) && ops::structural::runs_at_least_once(loop); }

bool is_invariant(const Node& node) {
  if (ops::has_trait(node, ops::kQuantizes)) return false;
  const auto varies = [&](const Value* value) { return value != nullptr && &value->graph() == &node.graph(); };
  if (std::any_of(node.inputs().begin(), node.inputs().end(), varies)) return false;
  const Values captured = captured_values(node);
  return std::none_of(captured.begin(), captured.end(), varies) && ops::is_deterministic(node);
}

}  // namespace

bool forward_carried_values(Node& node, Rewriter& rewriter) {
  const auto loop = LoopView::of(node);
  bool changed = false;
  const auto forward = [&](Value* copy, Value* value) {
    changed |= is_used(copy) && can_stand_for(*value, *copy) && rewriter.replace_uses(*copy, *value);
  };
  for (std::size_t i = 0; loop && i < loop->carried; ++i) {
    Value* next = loop->next(i);
    if (next == loop->argument(i) || next == loop->initial(i)) {
      forward(loop->argument(i), loop->initial(i));
      forward(node.output(i), loop->initial(i));
    } else if (&next->graph() != &loop->body && surely_runs(node)) {
      forward(node.output(i), next);
    }
  }
  return changed;
}

bool drop_loop_results(Node& node, Rewriter& rewriter) {
  if (node.is_unused() || std::all_of(node.outputs().begin(), node.outputs().end(), is_used)) return false;
  const auto loop = LoopView::of(node);
  const ops::Signature* signature = ops::find_signature(node);
  if (!loop || signature == nullptr) return false;
  const Needs needs = needs_of(*loop);
  const auto first = needs.results.begin();
  if (std::count(first, needs.results.end(), false) == 0) return false;
  const auto lost_inputs = std::count(first, first + static_cast<std::ptrdiff_t>(loop->carried), false);
  if (std::ssize(node.inputs()) - lost_inputs < signature->min_inputs) return false;

  return rewriter.edit([&] { drop_unneeded(*loop, needs); });
}

bool hoist_invariants(Node& node, Rewriter& rewriter) {
  const auto loop = LoopView::of(node);
  if (!loop) return false;
  const bool runs = surely_runs(node);
  bool changed = false;
  for (Node* inner : topological_order(loop->body).nodes) {
    if (rewriter.is_kept(*inner) || !is_invariant(*inner) || !(runs || cannot_fail(*inner))) continue;
    // The body would need an Identity in its place.
    const auto is_result = [](const Value* output) { return output != nullptr && output->is_output(); };
    if (std::any_of(inner->outputs().begin(), inner->outputs().end(), is_result)) continue;
    changed |= rewriter.edit([&] { node.graph().move_node(*inner, &node); });
  }
  return changed;
}

}  // namespace lathe::core::simplify::control
