#include "ops/families.h"

#include <array>

namespace lathe::core::ops {

const Operator* find_operator(Op op) {
  static const auto by_op = [] {
    std::array<const Operator*, kOpCount + 1> table{};
    for (const auto& families : {numeric_families(), structural_families()}) {
      for (const std::span<const Operator> family : families) {
        for (const Operator& row : family) table[static_cast<std::size_t>(row.op)] = &row;
      }
    }
    return table;
  }();
  return by_op[static_cast<std::size_t>(op)];
}

}  // namespace lathe::core::ops
