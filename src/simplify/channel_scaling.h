#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace lathe::core::simplify {

/// y = x * scale + shift, with one of each for every index along one axis of x.
struct ChannelLine {
  Value* x;
  std::vector<double> scale;
  std::vector<double> shift;

  bool scales() const;
  bool shifts() const;
};

/// What `node` does to its input `port`, if that is such a line along `axis`, which has `channels` indices: a
/// BatchNormalization, or arithmetic with a constant that varies along that axis alone.
std::optional<ChannelLine> as_channel_line(const Node& node, std::size_t port, std::size_t rank, std::size_t axis,
                                           std::int64_t channels);

/// `weights` with its n-th run of `run` elements multiplied by `factors[n % factors.size()]`. Large results are
/// computed as they are written. No tensor where the products would overflow or vanish in their type.
Tensor scaled(const Tensor& weights, std::int64_t run, const std::vector<double>& factors);

/// A vector of `values`; no tensor if one of them overflows in `type`.
Tensor finite_vector(ElementType type, const std::vector<double>& values);

}  // namespace lathe::core::simplify
