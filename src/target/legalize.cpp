#include "target/legalize.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/failure.h"
#include "base/text.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "target/block_weights.h"
#include "target/fitting.h"
#include "target/fusion_barriers.h"
#include "target/inference_quirks.h"
#include "target/quirks.h"
#include "target/random_numbers.h"

namespace lathe::core::target {
namespace {

/// Finding a node's place costs the length of its graph, so only the first few of a kind get one.
constexpr int kPlacedRefusals = 8;
/// Hiding the shapes at one node may give the next a type that shows its own fault.
constexpr int kMostMendingRounds = 8;

std::string advice_for(const Node& node, const Legality& legality) {
  const ops::Signature* signature = ops::find_signature(node);
  const auto types = signature != nullptr ? ops::bind_types(*signature, node.inputs(), node.outputs()) : std::nullopt;
  for (int opset = node.model().opset() - 1; types && opset >= legality.original_opset(); --opset) {
    if (default_target().runs(node, opset, *types)) return fmt::format("choose an opset below {}", opset + 1);
  }
  return "keep the model's own opset";
}

Error misjudged(const Node& node) {
  return Error(
      {error("target-refuses",
             fmt::format("ONNX Runtime would infer another size for this {} than it computes, and fail", node.type()),
             place(node))});
}

/// Remarks once on each operator that we brought in, and that the target does not run on an empty tensor.
void remark_on_empty_limit(const Node& node, const Legality& legality) {
  const std::string_view limit = legality.target().empty_limit(node.op());
  if (limit.empty() || legality.original_has(node.op()) || !legality.target().may_fail_on_empty(node)) return;
  const std::string remark = fmt::format("{}'s {} takes no empty {}; if you feed those, add --empty-inputs",
                                         default_target().name(), node.type(), limit);
  std::vector<std::string>& remarks = node.model().remarks;
  if (std::count(remarks.begin(), remarks.end(), remark) == 0) remarks.push_back(remark);
}

/// These forms are faster on ONNX Runtime, which another target has no use for.
bool mend_for_speed(Node& node, const Target& target) {
  return !target.has_gaps() && (mend_block_weight(node) || add_fusion_barrier(node) || mend_slow_residual(node));
}

}  // namespace

bool mend_quirks(Model& model, const Legality& legality) {
  std::vector<Node*> nodes;
  for_each_node(model.graph(), [&](Node& node) { nodes.push_back(&node); });
  bool changed = false;
  for (Node* node : nodes) {
    if (node->erased()) continue;
    if (is_misjudged(*node)) {
      const bool is_mended = mend_misjudged(*node);
      if (!is_mended && !legality.original_has_misjudged()) throw misjudged(*node);
      changed |= is_mended;
    }
    const bool is_lost = model.opset() != legality.original_opset() && !legality.objection_beside_gaps(*node).empty();
    changed |= (is_lost && (mend_lost_kernel(*node) || mend_lost_generator(*node))) || mend_dequantized_view(*node) ||
               mend_quantized_view(*node) || mend_empty_target(*node) || mend_transposed_batch(*node) ||
               mend_shared_half(*node) || mend_unfit_node(*node) || mend_for_speed(*node, legality.target());
  }
  return changed;
}

std::vector<Diagnostic> illegal_nodes(const Model& model, const Legality& legality) {
  std::vector<Diagnostic> faults;
  std::map<std::string, int> counts;
  const int from = legality.original_opset();
  const bool is_raised = from != 0 && from != model.opset();
  for_each_node(model.graph(), [&](const Node& node) {
    const std::string objection = legality.is_new(node) ? legality.objection_beside_gaps(node) : "";
    if (objection.empty()) return;
    std::string message =
        is_raised
            ? fmt::format("cannot convert {} from opset {} to {}: {}", node.type(), from, model.opset(), objection)
            : fmt::format("the result has {} at opset {}, and {}", node.type(), model.opset(), objection);
    const bool placed = ++counts[message] <= kPlacedRefusals;
    faults.push_back(
        error(is_raised ? "opset-unconvertible" : "target-refuses", std::move(message), placed ? place(node) : ""));
    if (is_raised) faults.back().notes.push_back(advice_for(node, legality));
  });
  return faults;
}

std::vector<Diagnostic> legalize(Model& model, const Legality& legality, bool distinct_dims) {
  const auto mend = [&] { return fill_gaps(model, legality.target()) > 0 || mend_quirks(model, legality); };
  for (int round = 0; round < kMostMendingRounds && mend(); ++round) {
    erase_unused_constants(model.graph());
    for_each_graph(model.graph(), sort_nodes);
    ops::infer_model(model, distinct_dims);
  }
  std::vector<Diagnostic> faults = illegal_nodes(model, legality);
  if (legality.original_opset() != 0) fail_on_errors(faults);
  // A converted model never ran on the target, and may be meant for another runtime. No rewrite brings in a gap.
  std::ranges::move(gaps_met(model, legality.target()), std::back_inserter(faults));
  for (Diagnostic& fault : faults) fault.severity = Severity::Warning;
  for_each_node(model.graph(), [&](const Node& node) { remark_on_empty_limit(node, legality); });
  return faults;
}

void prepare_for_branches(Model& model) {
  // Mending one node tells the sizes that the next one gets.
  for (bool changed = true; std::exchange(changed, false);) {
    for_each_node(model.graph(), [&](Node& node) {
      if (!is_misjudged(node)) return;
      if (!mend_misjudged(node)) throw misjudged(node);
      changed = true;
    });
    if (changed) ops::infer_model(model);
  }
}

}  // namespace lathe::core::target
