#pragma once

// A gate is an If, with a site's nodes on one side and their decoy on the other.

#include <string_view>
#include <vector>

#include "ir/model.h"
#include "protect/decoys.h"
#include "protect/predicate.h"

namespace lathe::core::protect {

/// Puts each site behind a gate that takes the real side when given `token` and `predicate`. The token may be empty,
/// or the predicate null.
void build_gates(Model& model, const std::vector<Site>& sites, std::string_view token, const Predicate* predicate,
                 Random& random);

/// Gives the uses of the site's output to `value`, and erases its nodes and weights.
void replace_site(const Site& site, Value* value);

/// Numbers all but the model's inputs and outputs, and drops the notes that exporters leave: they name operators.
void anonymize(Model& model);

}  // namespace lathe::core::protect
