#include "simplify/selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"

namespace lathe::core::simplify {
namespace {

using rewrite::Rewrite;

bool goes_by(const Rewrite& rewrite, const std::string& name) {
  return rewrite.name == name || (rewrite.number != 0 && std::to_string(rewrite.number) == name);
}

bool is_named(const Rewrite& rewrite, const std::vector<std::string>& names) {
  return std::any_of(names.begin(), names.end(), [&](const std::string& name) { return goes_by(rewrite, name); });
}

void require_known(const std::vector<Rewrite>& all, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::any_of(all.begin(), all.end(), [&](const Rewrite& rewrite) { return goes_by(rewrite, name); })) continue;
    std::vector<std::string_view> known;
    for (const Rewrite& rewrite : all) known.emplace_back(rewrite.name);
    std::vector<std::string> notes = suggest(name, known);
    notes.emplace_back("`graphlathe rules list` shows the names and numbers");
    fail_usage("unknown-rule", "there is no rule " + quote(name), std::move(notes));
  }
}

}  // namespace

std::vector<rewrite::Selected> select(std::vector<Rewrite> all, const SimplifyOptions& options,
                                      std::vector<std::string>& remarks) {
  const RuleSelection& choice = options.rules;
  const std::vector<std::string>& named = choice.only ? *choice.only : choice.enable;
  require_known(all, named);
  require_known(all, choice.enable);
  require_known(all, choice.disable);
  std::vector<rewrite::Selected> selected;
  for (Rewrite& rewrite : all) {
    const bool forced = is_named(rewrite, named);
    if (choice.only ? !forced : is_named(rewrite, choice.disable)) continue;
    if (forced || (rewrite.level <= options.math && !rewrite.on_request)) {
      selected.push_back({std::move(rewrite), forced});
    } else if (rewrite.is_users && rewrite.level > options.math) {
      remarks.push_back(fmt::format("the rule {} was not applied: it needs --math {}, or to be named in --enable-rules",
                                    quote(rewrite.name), rewrite.level == Math::Safe ? "safe" : "fast"));
    } else if (rewrite.is_users) {
      remarks.push_back(
          fmt::format("the rule {} was not applied: it adds nodes or is marked on-request, so it waits to be named in "
                      "--enable-rules",
                      quote(rewrite.name)));
    }
  }
  return selected;
}

}  // namespace lathe::core::simplify
