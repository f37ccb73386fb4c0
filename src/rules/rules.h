#pragma once

#include <filesystem>
#include <vector>

#include "graphlathe/rules.h"
#include "rewrite/rewriter.h"

namespace lathe::core::rules {

using rewrite::Rewrite;

/// The rules of `rules/*.rules`, which are compiled in.
std::vector<Rewrite> builtin_rules();

/// A user's rules, each checked numerically. Throws for a mistake in the file or a rule that is false, and adds a
/// warning for each rule that could not be checked.
std::vector<Rewrite> load_rules(const std::filesystem::path& file, std::vector<Diagnostic>& warnings);

/// What the checker says of each rule. These throw only for a file that cannot be read or parsed.
std::vector<RuleCheck> check_builtin_rules();
std::vector<RuleCheck> check_rule_file(const std::filesystem::path& file);

}  // namespace lathe::core::rules
