#include "pipeline/blame.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "base/text.h"

namespace lathe::core::pipeline {

std::vector<std::string> blame(const simplify::Outcome& outcome, const std::vector<std::string>& values) {
  if (values.empty()) return {};
  const std::unordered_set<std::string_view> within(values.begin(), values.end());
  // The last rewrite of the value that differs is the likeliest, so it comes first.
  std::vector<std::string> names;
  for (const bool only_the_end : {true, false}) {
    for (auto touch = outcome.touches.rbegin(); touch != outcome.touches.rend(); ++touch) {
      const bool counts = only_the_end ? touch->value == values.front() : within.contains(touch->value);
      const std::string& name = outcome.rewrite_names[touch->rewrite];
      if (counts && std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
    }
  }
  if (names.empty()) return {"no rewrite touched its segment"};
  std::vector<std::string> quoted;
  quoted.reserve(names.size());
  for (const std::string& name : names) quoted.push_back(quote(name));
  return {
      fmt::format("its segment was rewritten by {}", join(quoted, ", ")),
      fmt::format("to do without {}, pass --disable-rules {}", names.size() == 1 ? "it" : "them", join(names, ","))};
}

}  // namespace lathe::core::pipeline
