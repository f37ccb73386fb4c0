#pragma once

#include <string_view>
#include <vector>

#include "rules/rule.h"
#include "rules/scanner.h"

namespace lathe::core::rules {

/// The rules of one file. Throws with all mistakes in it.
std::vector<Rule> parse_rules(std::string_view text, std::string_view file_name, bool is_users);

/// A left side alone, with guards if it has any. Throws a usage error for a mistake.
Template parse_pattern(std::string_view text);

/// Reads what follows a rule's heading: the two sides and the guards. Throws a `Mistake`.
void parse_identity(Scanner& in, Rule& rule);

}  // namespace lathe::core::rules
