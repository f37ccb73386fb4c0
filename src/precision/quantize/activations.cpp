#include "precision/quantize/activations.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::quantize {
namespace {

using NodeSet = std::unordered_set<const Node*>;
using ValueSet = std::unordered_set<const Value*>;

/// The runtime has integer kernels for these, whose results have ranges of their own.
constexpr std::array kRescaling = {Op::Add,       Op::Mul,         Op::Concat,           Op::Sigmoid,
                                   Op::LeakyRelu, Op::AveragePool, Op::GlobalAveragePool};

/// Whether it runs on the integers as they are, so that its result has its input's range.
bool keeps_range(const Node& node) {
  if (node.is(Op::Resize)) return ops::get_string(node, "mode") == "nearest";
  return (ops::has_trait(node.op(), ops::kReshapes) && !node.is(Op::Identity)) || node.is(Op::Transpose) ||
         node.is(Op::MaxPool);
}

std::span<Value* const> data_inputs(const Node& node) {
  const bool takes_all = std::ranges::count(kRescaling, node.op()) > 0;
  return std::span(node.inputs()).first(takes_all ? node.inputs().size() : 1);
}

Value* rounded_result(const Node& node) { return keeps_range(node) ? node.output() : clipped_result(node); }

/// The other nodes that lie between the layers, with only such nodes on the way.
NodeSet nodes_between(const Model& model, const std::vector<Node*>& layers,
                      const std::function<bool(const Node&)>& may_join) {
  ValueSet wanted;
  ValueSet at_hand;
  for (const Node* layer : layers) {
    wanted.insert(layer->input(0));
    if (layer->is(Op::Conv)) at_hand.insert(clipped_result(*layer));
  }
  std::vector<const Node*> candidates;
  for_each_node(model.graph(), [&](const Node& node) {
    if (node.outputs().size() != 1 || node.output() == nullptr || node.output()->element() != ElementType::Float32)
      return;
    if ((std::ranges::count(kRescaling, node.op()) == 0 && !keeps_range(node)) || !may_join(node)) return;
    const auto is_near = [&](const Value* input) {
      return &input->graph() == &node.graph() && (at_hand.contains(input) || wanted.contains(input));
    };
    const auto is_at_hand = [&](const Value* input) { return at_hand.contains(input); };
    if (!std::ranges::all_of(data_inputs(node), is_near) || std::ranges::none_of(data_inputs(node), is_at_hand)) return;
    candidates.push_back(&node);
    at_hand.insert(rounded_result(node));
  });
  NodeSet between;
  std::ranges::reverse(candidates);
  for (const Node* node : candidates) {
    if (!wanted.contains(rounded_result(*node))) continue;
    between.insert(node);
    wanted.insert(data_inputs(*node).begin(), data_inputs(*node).end());
  }
  return between;
}

}  // namespace

Value* clipped_result(const Node& node) {
  Value* result = node.output();
  const Node* next = result->sole_user();
  if (next == nullptr || &next->graph() != &node.graph() || next->input(0) != result) return result;
  // A grid reaches past any other lower bound than 0, so the runtime would keep the Clip, and not fuse the layer.
  const Tensor* least = next->input(1) != nullptr ? next->input(1)->constant() : nullptr;
  const bool is_relu = next->is(Op::Clip) && least != nullptr && least->to_reals() == std::vector{0.0};
  const bool clips =
      next->is(Op::Relu) || (is_relu && (next->input(2) == nullptr || next->input(2)->constant() != nullptr));
  return clips ? next->output() : result;
}

Values calibrated_values(const Model& model, const std::vector<Layer>& layers) {
  std::vector<Node*> nodes;
  ValueSet wanted;
  for (const Layer& layer : layers) {
    for (const Reader& reader : layer.readers) {
      if (reader.kind != Reader::Kind::Product && reader.kind != Reader::Kind::Convolution) continue;
      nodes.push_back(reader.node);
      wanted.insert(reader.activation());
      if (reader.kind == Reader::Kind::Convolution) wanted.insert(clipped_result(*reader.node));
    }
  }
  for (const Node* node : nodes_between(model, nodes, [](const Node&) { return true; }))
    wanted.insert(rounded_result(*node));
  Values values = computed_values(model);
  erase_if(values, [&](const Value* value) { return !wanted.contains(value); });
  return values;
}

std::vector<RoundedActivation> rounded_activations(const Model& model, const std::vector<Node*>& nodes,
                                                   const Ranges& ranges,
                                                   const std::function<bool(const Node&)>& may_round) {
  NodeSet on_integers = nodes_between(
      model, nodes, [&](const Node& node) { return may_round(node) && ranges.contains(rounded_result(node)); });
  on_integers.insert(nodes.begin(), nodes.end());

  std::vector<RoundedActivation> rounded;
  std::unordered_map<const Value*, std::size_t> indices;
  for_each_node(model.graph(), [&](Node& node) {
    if (!on_integers.contains(&node)) return;
    for (Value* input : data_inputs(node)) {
      const auto [entry, is_new] = indices.emplace(input, rounded.size());
      if (is_new) rounded.push_back({input, ranges.at(input)});
      if (is_new || !rounded[entry->second].readers.empty()) rounded[entry->second].readers.push_back(&node);
    }
    if (node.is(Op::MatMul) || node.is(Op::Gemm)) return;  // Their kernels give floats.
    Value* result = rounded_result(node);
    const Range range = keeps_range(node) ? rounded[indices.at(node.input(0))].range : ranges.at(result);
    indices.emplace(result, rounded.size());
    rounded.push_back({result, range});
  });
  return rounded;
}

}  // namespace lathe::core::quantize
