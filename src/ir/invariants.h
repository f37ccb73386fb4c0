#pragma once

#include <string>

#include "ir/graph.h"

namespace lathe::core {

/// What no edit may do to a sound graph, if one has: leave a use of a value that is erased or out of scope, a use list
/// that disagrees with the nodes, a constant of another type than its value, or a cycle. Empty where all is well. It
/// walks `graph` and all graphs within it.
std::string broken_invariant(Graph& graph);

}  // namespace lathe::core
