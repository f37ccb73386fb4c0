#pragma once

// Random graphs in which a pattern may occur, for the checker.

#include <cstdint>
#include <initializer_list>
#include <memory>

#include "rules/rule.h"

namespace lathe::core::rules {

/// Gives the same numbers on every platform, which the standard distributions do not.
class Random {
 public:
  /// In [0, 1).
  double real() {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return static_cast<double>(state_ >> 11) * 0x1p-53;
  }
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(real() * static_cast<double>(high - low + 1));
  }
  bool chance(double probability) { return real() < probability; }
  std::size_t below(std::size_t count) { return static_cast<std::size_t>(real() * static_cast<double>(count)); }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::uint64_t state_ = 1;
};

enum class Magnitudes : std::uint8_t {
  Small,     // Multiples of a half, up to 4, and the pattern's own numbers: these often coincide.
  Ordinary,  // 1e-4 to 1e4, and 0.
  Extreme,   // Of any size, infinity and NaN among them.
};

struct Recipe {
  ElementType type;
  Magnitudes magnitudes;
  int opset;
};

/// The pattern's variables are inputs of the graph, whose defaults hold the drawn numbers.
struct Sample {
  std::unique_ptr<Model> model;
  Node* root = nullptr;  // Null where what was drawn makes no valid graph.
};

Sample draw_sample(const Template& pattern, const Recipe& recipe, Random& random);

}  // namespace lathe::core::rules
