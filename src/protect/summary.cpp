#include "protect/summary.h"

#include <fmt/core.h>

#include "base/text.h"

namespace lathe {

std::string to_string(const Obfuscation& obfuscation) {
  std::string text =
      fmt::format("{} over {} of {}; the file grows by {}\na blind guess sets all gates right once in 2^{}",
                  core::counted(obfuscation.gates, "gate"), obfuscation.covered_nodes,
                  core::counted(obfuscation.eligible_nodes, "eligible node"),
                  core::counted(obfuscation.added_bytes, "byte"), obfuscation.guess_bits);
  if (obfuscation.operator_gates > 0) {
    text += fmt::format("; the operator may give away {} of them", obfuscation.operator_gates);
  }
  return text;
}

core::Json core::protect::to_json(const Obfuscation& obfuscation) {
  return Json::object({{"gates", obfuscation.gates},
                       {"operator_gates", obfuscation.operator_gates},
                       {"covered_nodes", obfuscation.covered_nodes},
                       {"eligible_nodes", obfuscation.eligible_nodes},
                       {"added_bytes", obfuscation.added_bytes},
                       {"guess_bits", obfuscation.guess_bits}});
}

}  // namespace lathe
