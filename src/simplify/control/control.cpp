#include "simplify/control/control.h"

#include <algorithm>

#include "simplify/control/passes.h"

namespace lathe::core::simplify {

std::vector<rewrite::Rewrite> control_rewrites() {
  using namespace control;
  const auto pass = [](const char* name, const char* summary, std::vector<Op> roots, bool (*apply)(Node&, Rewriter&),
                       rewrite::Phase phase = rewrite::Phase::Structure) {
    return rewrite::Rewrite{name, summary, Math::Exact, phase, std::move(roots), apply};
  };
  constexpr const char* kUnused = "Drop the results and carried values of If, Loop and Scan that nothing needs";
  constexpr const char* kForward = "Bypass an If, Loop or Scan for a value that it passes through";
  constexpr const char* kSequences = "Replace a sequence of known items by the items";
  return {
      pass("known-branch", "Replace an If on a known condition by its branch", {Op::If}, inline_known_branch),
      pass("negated-condition", "Swap the branches of an If in place of a Not", {Op::If}, swap_negated_branches),
      pass("forward-results", kForward, {Op::If}, forward_branch_results),
      pass("forward-results", kForward, {Op::Loop, Op::Scan}, forward_carried_values),
      pass("unused-results", kUnused, {Op::If}, drop_branch_results),
      pass("unused-results", kUnused, {Op::Loop, Op::Scan}, drop_loop_results),
      pass("unroll-loop", "Unroll a Loop of zero or one trip, or of more where the graph gets smaller", {Op::Loop},
           unroll_loop),
      pass("hoist-invariants", "Compute before a loop what is the same in each iteration", {Op::Loop, Op::Scan},
           hoist_invariants, rewrite::Phase::Algebra),
      pass("fold-sequences", kSequences, {Op::SequenceInsert, Op::SequenceErase}, construct_sequence),
      pass("fold-sequences", kSequences, {Op::SequenceAt, Op::SequenceLength, Op::ConcatFromSequence}, read_sequence),
      pass("fold-sequences", kSequences, {Op::SplitToSequence}, split_sequence),
      pass("fold-optionals", "Replace an optional that is known to be full or empty by what it holds",
           {Op::OptionalHasElement, Op::OptionalGetElement}, read_optional),
  };
}

namespace control {

std::optional<LoopView> LoopView::of(Node& node) {
  Graph* body = node.get_graph("body");
  const bool is_loop = node.is(Op::Loop);
  if (body == nullptr || (!is_loop && node.model().opset() < 9)) return std::nullopt;
  const std::size_t first_input = is_loop ? 2 : 0;
  const std::size_t first_next = is_loop ? 1 : 0;
  const std::size_t inputs = std::max(node.inputs().size(), first_input);
  const auto scanned = static_cast<std::size_t>(is_loop ? 0 : node.get_int("num_scan_inputs", -1));
  if (scanned > inputs || body->inputs().size() != inputs) return std::nullopt;
  const LoopView loop{node, *body, inputs - first_input - scanned, first_input, first_next};
  if (body->outputs().size() != first_next + node.outputs().size() || loop.carried > node.outputs().size())
    return std::nullopt;
  for (std::size_t i = 0; i < loop.carried; ++i) {
    if (loop.initial(i) == nullptr || loop.argument(i)->is_initializer()) return std::nullopt;
  }
  if (std::count(body->outputs().begin(), body->outputs().end(), nullptr) > 0) return std::nullopt;
  return loop;
}

bool can_stand_for(const Value& value, const Value& old) {
  if (contradict(value.type, old.type)) return false;
  const Type::Kind kind = refine(value.type, old.type).kind;
  const int identity_since = kind == Type::Kind::Sequence ? 14 : kind == Type::Kind::Optional ? 16 : 1;
  return old.graph().model().opset() >= identity_since || !old.is_output();
}

void dissolve(Node& node, const Values& values) {
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    if (is_used(node.output(port))) node.output(port)->replace_uses_with(values[port]);
  }
  node.graph().erase(node);
}

}  // namespace control
}  // namespace lathe::core::simplify
