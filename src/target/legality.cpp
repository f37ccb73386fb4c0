#include "target/legality.h"

#include <fmt/core.h>

#include <algorithm>

#include "ir/walk.h"
#include "target/inference_quirks.h"
#include "target/usage.h"

namespace lathe::core::target {

Legality::Legality(const Target& target, const Model& original)
    : target_(&target), original_opset_(original.opset()), first_new_id_(original.node_id_limit()) {
  for_each_node(original.graph(), [&](const Node& node) {
    present_.set(static_cast<std::size_t>(node.op()));
    // Sizes that --input-shape has fixed are not the original's.
    has_misjudged_ = has_misjudged_ || (original.premises.stored_sizes_hold && is_misjudged(node));
    if (node.is(Op::Other) || default_target().objection(node).empty()) return;
    refused_operators_.set(static_cast<std::size_t>(node.op()));
    // Every runtime has these types, so a node that is refused on one is refused for its operator.
    const ElementType type = ops::data_type(node);
    const bool is_common = type == ElementType::Float32 || type == ElementType::Int64 || type == ElementType::Bool;
    if (!is_common && type != ElementType::Undefined) refused_types_ |= 1U << static_cast<unsigned>(type);
  });
}

std::string Legality::objection(const Node& node) const {
  if (!node.is(Op::Other) && !lasts(node.op()) && !original_has(node.op())) return "the result's opset lacks it";
  if (const std::string gap = target_->gap(node); !gap.empty())
    return fmt::format("{} has no {}", target_->name(), gap);
  return objection_beside_gaps(node);
}

std::string Legality::objection_beside_gaps(const Node& node) const {
  if (node.is(Op::Other)) return {};
  const ops::Signature* signature = ops::find_signature(node);
  // A runtime may have an operator of its own under a name that the standard took later.
  if (signature == nullptr || signature->deprecated)
    return original_has(node.op()) && node.model().opset() == original_opset_
               ? ""
               : "the standard has no such operator there";
  const auto types = ops::bind_types(*signature, node.inputs(), node.outputs());
  if (!types) return fmt::format("it takes no {} there", to_string(ops::data_type(node)));
  const auto is_foreign = [&](ElementType type) { return ops::contains(refused_types_, type); };
  if (refused_operators_[static_cast<std::size_t>(node.op())] || std::any_of(types->begin(), types->end(), is_foreign))
    return {};
  const Target& runtime = default_target();
  if (runtime.runs(node, node.model().opset(), *types)) return {};
  return fmt::format("{} {} there", runtime.name(), runtime.objection(node));
}

bool Legality::admits(Op op, int opset, ElementType type) const {
  if (type == ElementType::Undefined || target_->runs(op, opset, type)) return true;
  if (target_->has_gaps() && !target_->gap(to_string(op), {on_type(type), with_type(type)}).empty()) return false;
  const ops::Signature* signature = ops::find_signature(op, opset);
  return signature != nullptr &&
         ops::contains(ops::data_parameter(op, *signature).allowed.tensor & refused_types_, type);
}

}  // namespace lathe::core::target
