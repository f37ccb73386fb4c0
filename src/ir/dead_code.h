#pragma once

// Erasing what nothing reads.

#include <cstddef>

#include "ir/graph.h"

namespace lathe::core {

/// Whether nothing depends on the node. One without outputs is there for its effect.
bool is_dead(const Node& node);

/// Erases `last` if it is dead, and then each node that only it kept alive.
void erase_dead_from(Node* last);

/// Erases the dead nodes of `graph` and of the graphs within it, and the constants that they alone read. Returns the
/// number of those nodes.
std::size_t erase_dead(Graph& graph);

/// Erases the constants of `graph`, and of the graphs within it, that nothing reads.
void erase_unused_constants(Graph& graph);

}  // namespace lathe::core
