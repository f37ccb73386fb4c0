#include "check/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <unordered_set>

#include "base/text.h"
#include "ir/walk.h"
#include "ops/operands.h"

namespace lathe::core::check {
namespace {

// A full place costs the length of the graph, so a fault on each of a million nodes would never finish.
constexpr int kFullPlacesPerCode = 1000;

bool is_error(const Diagnostic& diagnostic) { return diagnostic.severity == Severity::Error; }

}  // namespace

void Findings::add(Grade grade, std::string code, std::string message, std::string place,
                   std::vector<std::string> notes) {
  if (!wants(grade)) return;
  diagnostics_.push_back({grade == Grade::Hazard ? Severity::Warning : Severity::Error, std::move(code),
                          std::move(message), std::move(place), std::move(notes)});
}

void Findings::add(Grade grade, std::string code, std::string message, const Graph& graph,
                   std::vector<std::string> notes) {
  if (!wants(grade)) return;
  std::string where = ++placed_[code] <= kFullPlacesPerCode
                          ? place(graph)
                          : fmt::format("{} > graph {}", graph.model().source_name, quote(graph.name));
  add(grade, std::move(code), std::move(message), std::move(where), std::move(notes));
}

void Findings::add(Grade grade, std::string code, std::string message, const Node& node,
                   std::vector<std::string> notes) {
  if (!wants(grade)) return;
  if (grade != Grade::Hazard) faulty_.insert(&node);
  std::string where = ++placed_[code] <= kFullPlacesPerCode
                          ? place(node)
                          : fmt::format("{} > node {} ({})", node.model().source_name, quote(node.name()), node.type());
  add(grade, std::move(code), std::move(message), std::move(where), std::move(notes));
}

void Findings::add_all(std::vector<Diagnostic> diagnostics) {
  std::move(diagnostics.begin(), diagnostics.end(), std::back_inserter(diagnostics_));
}

void Findings::add_inferred(std::vector<Diagnostic> faults) {
  std::unordered_set<std::string> faulty;
  for (const Diagnostic& diagnostic : diagnostics_) {
    if (is_error(diagnostic)) faulty.insert(diagnostic.place);
  }
  for (Diagnostic& fault : faults) {
    if (faulty.insert(fault.place).second) diagnostics_.push_back(std::move(fault));
  }
}

std::vector<Diagnostic> Findings::take() {
  std::stable_partition(diagnostics_.begin(), diagnostics_.end(), is_error);
  return std::move(diagnostics_);
}

bool differ_in_kind(const Type& a, const Type& b) { return contradict(ops::without_shapes(a), ops::without_shapes(b)); }

void for_each_scope(const Model& model, const std::function<void(const Graph&, const Function*)>& visit) {
  for_each_graph(model.graph(), [&](Graph& graph) { visit(graph, nullptr); });
  for (const Function& function : model.functions) {
    if (function.body != nullptr) for_each_graph(*function.body, [&](Graph& graph) { visit(graph, &function); });
  }
}

}  // namespace lathe::core::check
