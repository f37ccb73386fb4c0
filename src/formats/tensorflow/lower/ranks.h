#pragma once

// TensorFlow lets a tensor have any rank, where ONNX asks each input for one. Operators that take one rank only tell
// that of their operands, and so of the inputs behind those. All of this is about lowered values.

#include <optional>

#include "ir/graph.h"

namespace lathe::core::tensorflow {

/// Gives a value of unknown rank `rank` dimensions, and the values before it the ranks that follow from that.
void assume_rank(Value& value, std::optional<std::size_t> rank);

/// For operands that must have one rank.
void share_rank(const Values& values);

/// Takes a condition as a scalar where the model's inputs alone decide its rank.
void prefer_scalar(Value& condition);

/// Whether an input of unknown rank may be a scalar, and nothing in the model looks at its shape.
bool may_be_scalar(const Value& input);

}  // namespace lathe::core::tensorflow
