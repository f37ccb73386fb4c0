#pragma once

// A node's attributes against its operator's signature.

#include <optional>

#include "check/findings.h"
#include "ops/signature.h"

namespace lathe::core::check {

/// The type that ONNX stores the value as. Bools and element types are ints. Nothing for what it cannot store.
std::optional<ops::AttributeType> stored_type(const AttributeValue& value);

/// `int`, `list of floats`.
std::string_view to_string(ops::AttributeType type);

/// `grade` is that of what a runtime refuses.
void check_attributes(const Node& node, const ops::Signature& signature, Grade grade, Findings& findings);

}  // namespace lathe::core::check
