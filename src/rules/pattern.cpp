#include "rules/pattern.h"

#include <algorithm>

#include "rules/matcher.h"
#include "rules/parser.h"

namespace lathe::core::rules {

Pattern::Pattern(std::string_view text) : template_(std::make_shared<const Template>(parse_pattern(text))) {}

std::optional<Pattern::Found> Pattern::match(Node& root) {
  Found found;
  const bool fits = find_match(*template_, root, {proven_, assumed_}, [&](const Match& match) {
    for (std::size_t id = 0; id < match.pattern.slots.size(); ++id) {
      const Slot& slot = match.pattern.slots[id];
      Node* node = slot.kind == Slot::Kind::Operator ? match.values[id]->producer() : nullptr;
      if (node != nullptr && std::count(found.nodes.begin(), found.nodes.end(), node) == 0) found.nodes.push_back(node);
      if (!slot.name.empty() && slot.first == id) found.values.emplace_back(slot.name, match.values[id]);
    }
    return true;
  });
  return fits ? std::optional(std::move(found)) : std::nullopt;
}

}  // namespace lathe::core::rules
