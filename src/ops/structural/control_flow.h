#pragma once

// What is known of how often the subgraphs of an inferred node run.

#include <optional>

#include "ir/graph.h"

namespace lathe::core::ops::structural {

/// What a condition always is; nothing if it varies, or is omitted.
std::optional<bool> truth_of(const Value* condition);

/// Whether a Loop provably runs its body.
bool runs_at_least_once(const Node& loop);

/// How often a Loop runs its body; unknown if that depends on the data.
Dim trip_count(const Node& loop);

}  // namespace lathe::core::ops::structural
