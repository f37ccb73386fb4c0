#pragma once

// The one table of operators, by domain and type. Each family's file has its rows.

#include <array>
#include <string_view>
#include <vector>

#include "ops/operator.h"

namespace lathe::core::ops {

/// The row of a standard operator; null for `Op::Other`.
const Operator* find_operator(Op op);
/// The row of a node of any domain; null if there is none, or the model has a function of that name.
const Operator* find_operator(const Node& node);

using TraitsTable = std::array<Traits, kOpCount + 1>;
TraitsTable tabulate_traits();

/// Those that the operator has whatever its attributes; none for an operator without a row.
inline Traits traits_of(Op op) {
  static const TraitsTable table = tabulate_traits();
  return table[static_cast<std::size_t>(op)];
}
Traits traits_of(const Node& node);
/// Whether it has any of the flags in `wanted`.
inline bool has_trait(Op op, Traits wanted) { return (traits_of(op) & wanted) != 0; }
inline bool has_trait(const Node& node, Traits wanted) { return (traits_of(node) & wanted) != 0; }

/// An attribute as given, or else its default, or else 0 or empty.
std::int64_t get_int(const Node& node, std::string_view name);
float get_float(const Node& node, std::string_view name);
std::string_view get_string(const Node& node, std::string_view name);

/// Operators that compute numbers: element-wise, cast, reduction, matrix, neural network, quantisation, signal.
std::vector<Family> numeric_families();
/// Operators that move or make data: shape, indexing, generator, sequence, control flow, text.
std::vector<Family> structural_families();
/// The operators of `ai.onnx.ml`.
Family traditional_ml_family();
/// The operators of `com.microsoft` that optimisers and quantisers write.
Family microsoft_family();

}  // namespace lathe::core::ops
