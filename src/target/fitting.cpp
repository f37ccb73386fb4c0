#include "target/fitting.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/failure.h"
#include "base/text.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "target/expansion.h"
#include "target/usage.h"

namespace lathe::core::target {
namespace {

/// An expansion may need further ones, as Attention needs that of LessOrEqual, and that one another type.
constexpr int kDeepestExpansion = 4;

class GapFiller {
 public:
  explicit GapFiller(const Target& target) : target_(target) {}

  /// Replaces the node only if the target takes all that comes in its place.
  bool fill(Node& node, int depth) {
    if (depth > kDeepestExpansion || node.is(Op::Other)) return false;
    if (node.has_subgraphs()) return set_apart_from_outputs(node);
    const auto in_wider_type = [&](Expander& e) {
      return in_another_type(e, [&](ElementType type) { return target_.runs(node.op(), e.opset(), type); });
    };
    if (attempt(node, in_wider_type, depth)) return true;
    return std::ranges::any_of(expansions_of(node.op()),
                               [&](Expansion row) { return attempt(node, row.expand, depth); });
  }

 private:
  /// Puts an Identity before each output that the node gives, if that closes its gap.
  bool set_apart_from_outputs(const Node& node) const {
    Graph& graph = node.graph();
    const Values outputs = graph.outputs();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i]->producer() == &node) graph.set_output(i, ops::Builder(graph).op(Op::Identity, {outputs[i]}));
    }
    if (target_.gap(node).empty()) return true;
    graph.sink().set_inputs(outputs);
    return false;
  }

  bool attempt(Node& node, const std::function<Values(Expander&)>& expand, int depth) {
    try {
      return expand_node(node, [&](Expander& e) { return fitted(e, expand(e), depth); });
    } catch (const Refusal&) {
      return false;
    }
  }

  /// `results`, with the gaps among their new nodes filled in turn; none if one stays.
  Values fitted(Expander& e, const Values& results, int depth) {
    if (results.empty()) return {};
    // A node that reads the results follows them as they are replaced.
    Values wanted = results;
    for (std::size_t port = 0; port < wanted.size(); ++port) wanted[port] = e.gives(port) ? wanted[port] : nullptr;
    Node* holder = e.graph().add_node(Op::Sum, wanted, 0);
    bool fits = true;
    for (Node* made : e.made_for(wanted)) {
      if (fits && !made->erased() && !target_.objection(*made).empty()) fits = fill(*made, depth + 1);
    }
    wanted = holder->inputs();
    e.graph().erase(*holder);
    return fits ? wanted : Values();
  }

  const Target& target_;
};

/// For each node in turn, whether `fill_gaps` would rewrite it.
std::vector<bool> fillable_nodes(const Model& model, const Target& target) {
  const std::unique_ptr<Model> copy = model.clone();
  ops::infer_model(*copy);
  std::vector<Node*> nodes;
  for_each_node(copy->graph(), [&](Node& node) { nodes.push_back(&node); });
  std::vector<bool> fillable;
  for (Node* node : nodes) fillable.push_back(!target.gap(*node).empty() && GapFiller(target).fill(*node, 0));
  return fillable;
}

std::string mend_for(std::string_view gap) {
  const auto mentions = [&](std::string_view words) { return gap.find(words) != std::string_view::npos; };
  if (mentions("with computed")) return "make that input a constant; if it is computed from sizes, --input-shape does";
  if (mentions("different ranks") || mentions("without axes")) return "--input-shape lets the sizes decide it";
  if (mentions("sequence") || mentions("Sequence"))
    return "carry tensors instead; with --input-shape, a short loop is unrolled and its sequences go";
  if (mentions("zero point") || mentions("Integer") || mentions("QLinear") || mentions("DynamicQuantize"))
    return "start from the float model, and quantise it for this target";
  return "export the model without it, or cut it off with `graphlathe extract` and compute it outside";
}

}  // namespace

std::size_t fill_gaps(Model& model, const Target& target) {
  if (!target.has_gaps()) return 0;
  std::vector<Node*> nodes;
  for_each_node(model.graph(), [&](Node& node) { nodes.push_back(&node); });
  const std::size_t first_new = model.node_id_limit();
  std::size_t filled = 0;
  for (Node* node : nodes) filled += !target.gap(*node).empty() && GapFiller(target).fill(*node, 0) ? 1 : 0;
  if (model.node_id_limit() != first_new) erase_dead(model.graph());
  return filled;
}

std::vector<Diagnostic> gaps_met(const Model& model, const Target& target) {
  std::vector<Diagnostic> faults;
  if (!target.has_gaps()) return faults;
  if (model.opset() != 0 && (model.opset() < target.oldest_opset() || model.opset() > target.newest_opset())) {
    faults.push_back(error("target-opset",
                           fmt::format("{} reads opsets {} to {}, and the model has {}", target.name(),
                                       target.oldest_opset(), target.newest_opset(), model.opset()),
                           model.source_name, {"`simplify` with this target changes the opset"}));
  }
  const Graph& graph = model.graph();
  const auto check_port = [&](std::string_view kind, const Value* value, std::string_view name) {
    const std::string gap = value != nullptr ? target.gap(kind, usage_of(*value)) : "";
    if (gap.empty()) return;
    faults.push_back(error("target-interface", fmt::format("{} takes no {}", target.name(), gap),
                           fmt::format("{} > {} {}", place(graph), kind, quote(name)),
                           {"export the model with another type there, or cut it with `graphlathe extract`"}));
  };
  for (const Value* input : graph.inputs()) {
    if (!input->is_initializer()) check_port(kModelInput, input, input->name());
  }
  for (std::size_t i = 0; i < graph.outputs().size(); ++i)
    check_port(kModelOutput, graph.outputs()[i], graph.output_label(i).name);

  // Finding a node's place costs the length of its graph, so only the first few of a kind get one.
  constexpr int kPlacesOfAKind = 100;
  std::map<std::string, int> counts;
  std::vector<bool> fillable;
  std::size_t visited = 0;
  for_each_node(graph, [&](const Node& node) {
    const std::size_t index = visited++;
    const std::string gap = target.gap(node);
    if (gap.empty()) return;
    if (fillable.empty()) fillable = fillable_nodes(model, target);
    const std::string where = ++counts[gap] <= kPlacesOfAKind ? place(node) : "node " + quote(node.name());
    faults.push_back(error("target-refuses", fmt::format("{} does not run {}", target.name(), gap), where));
    faults.back().notes.push_back(fillable.at(index) ? "`simplify` with this target rewrites it" : mend_for(gap));
  });
  return faults;
}

}  // namespace lathe::core::target
