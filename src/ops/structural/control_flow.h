#pragma once

// What is known of how often the subgraphs of an inferred node run.

#include <optional>

#include "ir/graph.h"

namespace lathe::core::ops::structural {

/// What a condition always is; nothing if it varies, or is omitted.
std::optional<bool> truth_of(const Value* condition);

/// Whether the body of a Loop never ends it.
bool body_keeps_going(const Graph& body);

/// How often a Loop runs its body; unknown if that depends on the data.
Dim trip_count(const Node& loop);

/// Takes back all that was inferred of the values that `graph` defines, at every depth.
void forget_facts(Graph& graph);

}  // namespace lathe::core::ops::structural
