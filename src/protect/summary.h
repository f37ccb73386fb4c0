#pragma once

#include <fmt/core.h>

#include <string>

#include "base/text.h"

namespace lathe::core::protect {

/// The figures of an `Obfuscated`, or of the public `Obfuscation`, as two lines for people.
template <typename Figures>
std::string describe_gates(const Figures& figures) {
  std::string text = fmt::format(
      "{} over {} of {}; the file grows by {}\na blind guess sets all gates right once in 2^{}",
      counted(figures.gates, "gate"), figures.covered_nodes, counted(figures.eligible_nodes, "eligible node"),
      counted(figures.added_bytes, "byte"), figures.guess_bits);
  if (figures.operator_gates > 0)
    text += fmt::format("; the operator may give away {} of them", figures.operator_gates);
  return text;
}

}  // namespace lathe::core::protect
