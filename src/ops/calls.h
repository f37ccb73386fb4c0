#pragma once

// What the body of a model-local function means at one of its calls.

#include <string_view>

#include "ir/model.h"

namespace lathe::core::ops {

/// The version that the function imports for `domain`; 0 if there is none.
int opset_of(const Function& function, std::string_view domain = {});

/// About what a plain node takes in memory.
inline constexpr std::size_t kPlainNodeBytes = 512;
/// What a copy of the node costs, in plain nodes: one with many ports, or long names or attributes, counts as several.
std::size_t weight_of(const Node& node);

/// Gives `node`, a copy of one in the function's body, the attributes that it refers to. One that the call does not
/// give, and that has no default, is left out. Returns the bytes that were copied.
std::size_t bind_attributes(Node& node, const Node& call, const Function& function);

}  // namespace lathe::core::ops
