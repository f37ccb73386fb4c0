#include "formats/tflite/unsigned_activations.h"

#include <algorithm>

#include <unordered_map>
#include "ir/walk.h"
#include "ops/builder.h"
#include "ops/registry.h"

namespace lathe::core::tflite {
namespace {

using enum ElementType;

/// Whether adding a number to all int8 operands of the node adds it to its int8 results, and changes no others.
bool commutes_with_shift(const Node& node) {
  if (node.is(Op::Resize)) return ops::get_string(node, "mode") == "nearest";
  const ops::Traits traits = ops::traits_of(node);
  if ((traits & ops::kQuantizes) != 0) return node.input(2) != nullptr;
  const bool picks = (traits & ops::kPicks) != 0 && (traits & ops::kElementwise) != 0;
  return picks || node.is(Op::Shape) || (traits & (ops::kMoves | ops::kFills)) == ops::kMoves;
}

bool is_activation(const Value* value) {
  return value != nullptr && value->element() == Int8 && !value->is_initializer();
}

bool multiplies(const Node* node) {
  return node != nullptr && (node->is(Op::Conv) || node->is(Op::Gemm) || node->is(Op::MatMul));
}

Value* shifted(ops::Builder& b, const Value& constant) {
  const Tensor& source = constant.tensor;
  const auto flip = [source](std::uint64_t offset, std::span<std::byte> out) {
    source.read(offset, out);
    for (std::byte& number : out) number ^= std::byte{0x80};
  };
  const Tensor result = Tensor::streamed(UInt8, source.dims(), source.granule(), flip);
  return b.constant(source.rank() < 2 ? Tensor(UInt8, source.dims(), result.load()) : result);
}

/// The nodes that int8 activations join to `start`.
struct Region {
  std::vector<Node*> nodes;
  bool is_closed = true;  // Whether all its integers come from QuantizeLinear, and go to DequantizeLinear.
};

Region region_of(Node& start, std::vector<bool>& seen_nodes, std::vector<bool>& seen_values) {
  Region region;
  const auto add = [&](Node* node) {
    if (node == nullptr || node->is_sink() || !commutes_with_shift(*node)) {
      region.is_closed = false;
    } else if (!seen_nodes[node->id()]) {
      seen_nodes[node->id()] = true;
      region.nodes.push_back(node);
    }
  };
  add(&start);
  for (std::size_t i = 0; i < region.nodes.size(); ++i) {
    for (const Values* values : {&region.nodes[i]->inputs(), &region.nodes[i]->outputs()}) {
      for (const Value* value : *values) {
        if (!is_activation(value) || seen_values[value->id()]) continue;
        seen_values[value->id()] = true;
        add(value->producer());
        for (const Use& use : value->uses()) add(use.node);
      }
    }
  }
  return region;
}

void shift_constants(Node& node) {
  ops::Builder b(node.graph());
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    const Value* input = node.input(port);
    if (input != nullptr && input->element() == Int8 && input->is_initializer())
      node.set_input(port, shifted(b, *input));
  }
}

/// Where int8 must stay, a product next to it gets a pair of uint8 nodes on that side, which rounds nothing further.
void bridge(Node& node) {
  const bool quantizes = node.is(Op::QuantizeLinear);
  if (!quantizes && !node.is(Op::DequantizeLinear)) return;
  Value* real = quantizes ? node.input(0) : node.output();
  Node* user = real->sole_user();
  if (user == nullptr || !multiplies(quantizes ? real->producer() : user) || node.input(1)->rank() != 0U) return;
  const std::size_t port = real->uses().front().port;
  ops::Builder b(user->graph(), user);
  b.name_after(node.name());
  Value* zero_point = shifted(b, *node.input(2));
  Value* stored = b.node(Op::QuantizeLinear, {real, node.input(1), zero_point})->output();
  user->set_input(port, b.node(Op::DequantizeLinear, {stored, node.input(1), zero_point})->output());
}

/// With `session.x64quantprecision`, ONNX Runtime fails to load int8 weights that several operators use.
void shift_if_shared(Value& weights) {
  if (weights.element() != Int8) return;
  std::vector<Node*> readers;
  std::size_t users = 0;
  for (Values pending{&weights}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      if (use.node->is(Op::Transpose)) {
        pending.push_back(use.node->output());
      } else if (use.node->is(Op::DequantizeLinear) && use.port == 0 && use.node->input(2) != nullptr) {
        readers.push_back(use.node);
        users += use.node->output()->uses().size();
      } else {
        return;
      }
    }
  }
  if (users < 2) return;
  ops::Builder b(weights.graph());
  weights.replace_uses_with(shifted(b, weights));
  for (Node* reader : readers) shift_constants(*reader);
}

/// The simplifier would do this later, and so make shared what was not.
void merge_equal_weights(const Graph& graph) {
  std::unordered_map<std::uint64_t, Values> by_hash;
  for (Value* weights : graph.initializers()) {
    if (weights->element() != Int8 || weights->tensor.rank() < 2 || !weights->is_used()) continue;
    Values& alike = by_hash[weights->tensor.sampled_hash()];
    const auto same = std::ranges::find_if(alike, [&](const Value* other) { return other->tensor == weights->tensor; });
    same != alike.end() ? weights->replace_uses_with(*same) : alike.push_back(weights);
  }
}

}  // namespace

void make_activations_unsigned(Model& model) {
  std::vector<bool> seen_nodes(model.node_id_limit());
  std::vector<bool> seen_values(model.value_id_limit());
  std::vector<Region> regions;
  for_each_node(model.graph(), [&](Node& node) {
    const bool starts = (node.is(Op::QuantizeLinear) && is_activation(node.output())) ||
                        (node.is(Op::DequantizeLinear) && is_activation(node.input(0)));
    if (starts && !seen_nodes[node.id()]) regions.push_back(region_of(node, seen_nodes, seen_values));
  });
  for (const Region& region : regions) {
    // Weights that are only being rearranged stay as they are.
    const bool is_computed = std::any_of(region.nodes.begin(), region.nodes.end(),
                                         [](const Node* node) { return node->is(Op::QuantizeLinear); });
    if (region.is_closed && !is_computed) continue;
    for (Node* node : region.nodes) region.is_closed ? shift_constants(*node) : bridge(*node);
  }
  merge_equal_weights(model.graph());
  for (Value* weights : model.graph().initializers()) shift_if_shared(*weights);
}

}  // namespace lathe::core::tflite
