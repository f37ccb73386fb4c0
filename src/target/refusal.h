#pragma once

// Why a node cannot be brought to another opset.

#include <map>
#include <string>
#include <vector>

#include "graphlathe/error.h"
#include "ir/graph.h"

namespace lathe::core::target {

struct Refusal {
  std::string reason;
  std::string advice;
};

/// Throws a `Refusal`.
[[noreturn]] void refuse(std::string reason, std::string advice = {});

/// Gathers those of a whole model, so that one run names them all.
class Refusals {
 public:
  void add(const Node& node, int from, int to, const Refusal& refusal);
  void fail_if_any() const;

 private:
  std::vector<Diagnostic> faults_;
  std::map<std::string, int> counts_;
};

}  // namespace lathe::core::target
