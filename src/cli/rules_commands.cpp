#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cli/command.h"
#include "graphlathe/rules.h"

namespace lathe::cli {
namespace {

template <typename Rule>
Json number_of(const Rule& rule) {
  return rule.number != 0 ? Json(rule.number) : Json();
}

/// The number and the name, in columns that suit all of `rules`.
template <typename Rule>
std::string heading(const Rule& rule, const std::vector<Rule>& rules) {
  constexpr std::size_t kWidestColumn = 32;
  std::size_t width = 0;
  for (const Rule& other : rules) width = std::max(width, std::min(other.name.size(), kWidestColumn));
  return fmt::format("{:>2} {:<{}}", rule.number != 0 ? std::to_string(rule.number) : "", core::printable(rule.name),
                     width);
}

Status run_list(const Arguments& arguments) {
  const std::vector<RuleInfo> rules = list_rules();
  std::vector<std::string> lines;
  Json entries = Json::array();
  for (const RuleInfo& rule : rules) {
    const std::string level = fmt::format("{}{}", to_string(rule.level), rule.on_request ? "*" : "");
    lines.push_back(fmt::format("{}  {:<6}  {}", heading(rule, rules), level, rule.text));
    entries.push(Json::object({{"name", rule.name},
                               {"number", number_of(rule)},
                               {"level", to_string(rule.level)},
                               {"on_request", rule.on_request},
                               {"text", rule.text}}));
  }
  lines.emplace_back("\n* waits to be named in --enable-rules or --only-rules");
  arguments.print(core::join(lines, "\n"), Json::object({{"ok", true}, {"rules", entries}}));
  return Status::Done;
}

Status run_rules_check(const Arguments& arguments) {
  const std::vector<RuleCheck> checks = arguments.during(
      "checking", [&] { return arguments.has("FILE") ? check_rules(arguments.text("FILE")) : check_rules(); });
  std::vector<std::string> lines;
  std::vector<Diagnostic> diagnostics;
  Json entries = Json::array();
  for (const RuleCheck& check : checks) {
    const std::string_view outcome =
        check.status == RuleStatus::Holds && check.level ? to_string(*check.level) : to_string(check.status);
    lines.push_back(fmt::format("{}  {:<9}  {}", heading(check, checks), outcome, core::printable(check.text)));
    for (const std::string& remark : check.remarks) lines.push_back("     " + core::printable(remark));
    diagnostics.insert(diagnostics.end(), check.diagnostics.begin(), check.diagnostics.end());
    entries.push(Json::object({{"name", check.name},
                               {"number", number_of(check)},
                               {"text", check.text},
                               {"status", to_string(check.status)},
                               {"level", check.level ? Json(to_string(*check.level)) : Json()},
                               {"counterexample", check.counterexample},
                               {"remarks", check.remarks}}));
  }
  const auto count = [&](RuleStatus status) {
    return std::count_if(checks.begin(), checks.end(), [&](const RuleCheck& check) { return check.status == status; });
  };
  const bool ok = count(RuleStatus::Refuted) == 0;
  lines.push_back(fmt::format("{}: {} confirmed, {} refuted, {} unchecked", core::counted(checks.size(), "rule"),
                              count(RuleStatus::Holds), count(RuleStatus::Refuted), count(RuleStatus::Unchecked)));
  arguments.print(core::join(lines, "\n"),
                  Json::object({{"ok", ok}, {"rules", entries}, {"diagnostics", diagnostics}}));
  arguments.report(diagnostics);
  return ok ? Status::Done : Status::Faulty;
}

}  // namespace

std::vector<Command> rules_commands() {
  return {
      {"rules", "List the built-in rewrite rules, or check your own", "graphlathe rules list", {}, {}},
      {"rules list",
       "Show every built-in rule and pass, with its number and level",
       "graphlathe rules list",
       {},
       run_list},
      {"rules check",
       "Find the level that each rule meets, or a counterexample",
       "graphlathe rules check my.rules",
       {{"FILE", "", "A file of rules (default: the built-in ones)"}},
       run_rules_check},
  };
}

}  // namespace lathe::cli
