#pragma once

#include "graphlathe/rules.h"
#include "rules/rule.h"

namespace lathe::core::rules {

/// Evaluates both sides on seeded samples, with the kernels of constant folding. Gives `rule` its level if it has
/// none, and confines a user's rule to the types and opsets in which it holds.
RuleCheck check(Rule& rule);

}  // namespace lathe::core::rules
