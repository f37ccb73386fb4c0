#pragma once

// Which nodes can stand behind a gate, and what stands beside them.

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "protect/crypto.h"

namespace lathe::core::protect {

/// A constant that only one node reads. One that others read too would show which side is real.
struct Weight {
  Value* value;
  std::size_t channel_axis;  // Along which the node's output channels lie.
  Tensor decoy;
};

/// Nodes that give one value, and how their decoy differs: in its weights, or failing those in the operator of `head`.
struct Site {
  Node* head;                // The first node that works on the activation, which is its input 0.
  std::vector<Node*> nodes;  // In order. Those that dequantise or cast a weight come before `head`.
  std::vector<Weight> weights;
  Op decoy_op = Op::Other;

  Value* output() const { return nodes.back()->output(); }
};

/// The site of one inferred node; nothing if it is not eligible.
std::optional<Site> site_at(Node& node, Random& random);

/// The slices of `tensor` along `axis` that `indices` name, in that order. Elements are whole bytes.
Tensor take(const Tensor& tensor, std::size_t axis, const Ints& indices);

}  // namespace lathe::core::protect
