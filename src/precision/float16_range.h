#pragma once

// float16 holds sizes from 6e-5 to 65504. This tells where the graph suggests that a value leaves that range: it is
// such a constant, comes of an operator that grows without bound, or is computed from a value that does, up to the
// operator that brings it back, such as the Softmax after a mask.

#include <functional>
#include <vector>

#include "ir/model.h"

namespace lathe::core::precision {

class Float16Range {
 public:
  /// Of an inferred model in topological order. `overflowed` tells the values that a run showed to be too large.
  Float16Range(const Model& model, std::function<bool(const Value&)> overflowed);

  /// Whether all floats that the node reads and gives fit float16.
  bool holds(const Node& node) const;

 private:
  /// How large a value's largest and its smallest significant elements are, where ordinary values have 1.
  struct Scale {
    double most = 1;
    double least = 1;
    bool may_overflow() const;
    bool may_underflow() const;
  };

  void measure_constants(const Graph& graph);
  void mark_magnified(const Graph& graph);
  void follow(const Graph& graph);
  Scale scale_of(const Node& node) const;
  Scale operand(const Node& node, std::size_t port) const;
  Scale product_scale(const Node& node) const;
  bool is_normalised(const Node& node) const;

  std::function<bool(const Value&)> overflowed_;
  // By value id.
  std::vector<Scale> scales_;
  std::vector<bool> magnified_;  // Whether a later operator makes much of its smallest elements.
};

}  // namespace lathe::core::precision
