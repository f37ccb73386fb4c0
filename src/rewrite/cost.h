#pragma once

#include <cstddef>
#include <span>

#include "ir/graph.h"

namespace lathe::core::rewrite {

struct Cost {
  std::size_t nodes = 0;
  double work = 0;  // Elements, weighted by what the operator does to each.
};

/// `result` counts with the size of `replaced`: it is the same, though more may be known of one of them.
Cost cost_of(std::span<Node* const> nodes, const Value* result = nullptr, const Value* replaced = nullptr);

/// Of `root`, and of the nodes near it that nothing would use any more if `replacement` took its place.
Cost cost_saved(Node& root, const Value& replacement);

/// Fewer nodes without much more work, or as many with less. Each step of that kind comes nearer to an end.
bool is_cheaper(const Cost& after, const Cost& before);
bool is_no_dearer(const Cost& after, const Cost& before);

}  // namespace lathe::core::rewrite
