#pragma once

#include <filesystem>
#include <vector>

#include "rewrite/rewriter.h"

namespace lathe::core::rewrite {

/// The rules of `rules/*.rules`, which are compiled in.
std::vector<Rewrite> builtin_rules();

/// A user's rules, each checked numerically. Throws for a mistake in the file or a rule that is false, and adds a
/// warning for each rule that could not be checked.
std::vector<Rewrite> load_rules(const std::filesystem::path& file, std::vector<Diagnostic>& warnings);

}  // namespace lathe::core::rewrite
