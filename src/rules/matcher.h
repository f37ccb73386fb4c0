#pragma once

#include <array>
#include <functional>

#include "analysis/ranges.h"
#include "rules/rule.h"

namespace lathe::core::rules {

using analysis::Range;

/// What guards and numbers go by: what holds on every input, and what `--math safe` assumes.
struct Knowledge {
  analysis::Ranges& proven;
  analysis::Ranges& assumed;
};

/// The value that stands in each slot of a pattern.
struct Match {
  Match(const Template& of, Knowledge knowing) : pattern(of), knowledge(knowing) {}

  /// Of an operator's slot.
  Node& node(SlotId slot) const { return *values[slot]->producer(); }
  Value& root() const { return *values[0]; }

  const Template& pattern;
  const Knowledge knowledge;
  std::array<Value*, kMaxSlots> values;  // Left unset beyond the pattern's size: most tries end at the first operand.
};

/// Offers `accept` each way in which `pattern` fits at `root` and its guards hold, until it takes one. Returns
/// whether it did. Nothing is allocated unless all operators and operands fit.
bool find_match(const Template& pattern, Node& root, Knowledge knowledge,
                const std::function<bool(const Match&)>& accept);

}  // namespace lathe::core::rules
