#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/error.h"
#include "graphlathe/types.h"

namespace lathe {

/// `exact`, `safe` or `fast`.
LATHE_API std::string_view to_string(Math level);

/// A built-in rule or pass.
struct RuleInfo {
  std::string name;          ///< Several entries may share it, and are then selected together.
  int number = 0;            ///< Of a numbered identity; otherwise 0.
  Math level = Math::Exact;  ///< The strictest `math` at which it fires.
  bool on_request = false;   ///< Whether it waits to be named.
  std::string text;          ///< A rule as it is written, or a line about a pass.
};

/// Every built-in rule and pass: the numbered identities by number, then the others by name.
LATHE_API std::vector<RuleInfo> list_rules();

/// What checking a rule came to.
enum class RuleStatus {
  Holds,      ///< On every sample, at the level that it claims.
  Refuted,    ///< It is false, or falls short of the level that it claims.
  Unchecked,  ///< Its operators cannot be computed here.
};

/// `holds`, `refuted` or `unchecked`.
LATHE_API std::string_view to_string(RuleStatus status);

/// The findings about one rule.
struct RuleCheck {
  std::string name;                         ///< As written, or else `file:line`.
  int number = 0;                           ///< As written, or else 0.
  std::string text;                         ///< The rule, without its heading.
  RuleStatus status = RuleStatus::Holds;    ///< The outcome.
  std::optional<Math> level;                ///< The strictest level that it meets; none if it is false or unchecked.
  std::vector<std::string> counterexample;  ///< Of a refuted rule: the values, and what each side gives.
  std::vector<std::string> remarks;         ///< Where a rule that holds is not applied.
  std::vector<Diagnostic> diagnostics;      ///< An error if it is refuted, and a warning if it is unchecked.
};

/// Evaluates both sides of each rule in `file` on seeded values, special values and broadcast shapes.
/// Throws if the file cannot be read or has mistakes of syntax, but not for a rule that is false.
LATHE_API std::vector<RuleCheck> check_rules(const std::filesystem::path& file);

/// The same for the built-in rules.
LATHE_API std::vector<RuleCheck> check_rules();

}  // namespace lathe
