#pragma once

#include <cstddef>

namespace lathe::core {

/// Subgraphs within subgraphs, and types within types. Walks recurse on these, and on nothing else.
inline constexpr int kMaxNesting = 64;

/// Dimensions of one tensor.
inline constexpr std::size_t kMaxRank = 64;

/// Symbols and operations in the expression of one dimension; a larger one is taken as unknown.
inline constexpr std::size_t kMaxExpressionSize = 64;

/// Elements of an integer tensor whose values are tracked as expressions.
inline constexpr std::size_t kMaxShapeValues = 128;

}  // namespace lathe::core
