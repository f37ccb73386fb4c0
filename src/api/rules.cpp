#include "graphlathe/rules.h"

#include <algorithm>
#include <tuple>

#include "rules/rules.h"
#include "simplify/simplify.h"

namespace lathe {

std::string_view to_string(Math level) {
  return level == Math::Exact ? "exact" : level == Math::Safe ? "safe" : "fast";
}

std::string_view to_string(RuleStatus status) {
  return status == RuleStatus::Holds ? "holds" : status == RuleStatus::Refuted ? "refuted" : "unchecked";
}

std::vector<RuleInfo> list_rules() {
  std::vector<RuleInfo> rules;
  for (const core::rewrite::Rewrite& rewrite : core::simplify::builtin_rewrites()) {
    const auto is_listed = [&](const RuleInfo& rule) {
      return rule.name == rewrite.name && rule.text == rewrite.summary;
    };
    if (std::any_of(rules.begin(), rules.end(), is_listed)) continue;
    rules.push_back({rewrite.name, rewrite.number, rewrite.level, rewrite.on_request, rewrite.summary});
  }
  const auto key = [](const RuleInfo& rule) {
    return std::tuple(rule.number == 0, rule.number, std::string_view(rule.name));
  };
  std::stable_sort(rules.begin(), rules.end(), [&](const RuleInfo& a, const RuleInfo& b) { return key(a) < key(b); });
  return rules;
}

std::vector<RuleCheck> check_rules(const std::filesystem::path& file) { return core::rules::check_rule_file(file); }
std::vector<RuleCheck> check_rules() { return core::rules::check_builtin_rules(); }

}  // namespace lathe
