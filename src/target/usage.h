#pragma once

// How a node uses its operator, in phrases such as `on int64`, `with mode "wrap"` and `with computed axes`. A
// runtime's table lists the phrases that it fails on, and diagnostics quote them.

#include <string>
#include <vector>

#include "ir/graph.h"

namespace lathe::core::target {

/// What the tables call the inputs and the outputs of a model, as if they were operators, and every operator at once.
inline constexpr std::string_view kModelInput = "input";
inline constexpr std::string_view kModelOutput = "output";
inline constexpr std::string_view kAnyOperator = "*";

inline constexpr std::string_view kWithZeroPoint = "with a zero point other than 0";

/// Of a node of an inferred model. None where we have no signature.
std::vector<std::string> usage_of(const Node& node);
/// Of an input or an output of a model.
std::vector<std::string> usage_of(const Value& value);

/// The phrase for an operator's data, and for the type of any of its inputs and outputs.
std::string on_type(ElementType type);
std::string with_type(ElementType type);

}  // namespace lathe::core::target
