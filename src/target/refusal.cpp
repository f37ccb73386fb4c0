#include "target/refusal.h"

#include <fmt/core.h>

#include "base/failure.h"
#include "base/text.h"
#include "ir/walk.h"

namespace lathe::core::target {

void refuse(std::string reason, std::string advice) { throw Refusal{std::move(reason), std::move(advice)}; }

void Refusals::add(const Node& node, int from, int to, const Refusal& refusal) {
  // Finding a node's place costs the length of its graph, so only the first few of a kind get one.
  constexpr int kPlacesOfAKind = 8;
  std::string message =
      fmt::format("cannot convert {} from opset {} to {}: {}", printable(node.type()), from, to, refusal.reason);
  const bool placed = ++counts_[message] <= kPlacesOfAKind;
  faults_.push_back(error("opset-unconvertible", std::move(message), placed ? place(node) : "",
                          {refusal.advice.empty() ? "keep the model's own opset" : refusal.advice}));
}

void Refusals::fail_if_any() const { fail_on_errors(faults_); }

}  // namespace lathe::core::target
