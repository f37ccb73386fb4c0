// A function's body has no types of its own: it is checked at each call, on a copy that has the types of that call.

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "base/limits.h"
#include "base/text.h"
#include "check/findings.h"
#include "ir/clone.h"
#include "ir/walk.h"
#include "ops/calls.h"
#include "ops/ops.h"

namespace lathe::core::check {
namespace {

/// A few nested functions can stand for more nodes than any machine holds. Calls past so many copies are not followed.
constexpr std::size_t kMostCopiedNodes = 200'000;
/// Each costs a walk along the node list.
constexpr std::size_t kMostFaultyCalls = 100;

class CallChecker {
 public:
  explicit CallChecker(Model& model) : model_(model) {}

  void infer(Graph& graph, std::vector<Diagnostic>& faults, int depth) {
    for (Node* node : topological_order(graph).nodes) {
      ops::infer(*node, &faults);
      const Function* function = node->is(Op::Other) ? model_.function(*node) : nullptr;
      if (function == nullptr || depth >= kMaxNesting || faults.size() >= kMostFaultyCalls) continue;
      if (copied_ < kMostCopiedNodes && can_follow(*node, *function)) follow(*node, *function, faults, depth);
    }
  }

 private:
  /// A fault that a body has at every call is reported once, in the body.
  bool can_follow(const Node& call, const Function& function) {
    if (function.body == nullptr || call.inputs().size() > function.body->inputs().size()) return false;
    const auto [entry, is_new] = sound_.try_emplace(&function);
    if (is_new) entry->second = faults_of(*function.body, function).empty();
    return entry->second;
  }

  static std::vector<Diagnostic> faults_of(const Graph& graph, const Function& function) {
    Findings findings(Grade::Fault);
    check_operators(graph, function, findings);
    return findings.take();
  }

  /// Fills `copy` with the body as it is at the call, and gives its results; nothing if that takes too many copies.
  std::optional<Values> instantiate(const Node& call, const Function& function, Graph& copy) {
    Cloner cloner;
    for (std::size_t port = 0; port < function.body->inputs().size(); ++port) {
      const Value* formal = function.body->inputs()[port];
      const Value* given = call.input(port);
      Value* argument = nullptr;
      if (given != nullptr && given->constant() != nullptr) {
        argument = copy.add_initializer(formal->name(), *given->constant());
      } else if (given != nullptr) {
        argument = copy.add_input(formal->name(), given->type);
        argument->shape_values = given->shape_values;
      }
      cloner.map(formal, argument);
    }
    Values results = cloner.copy_body(*function.body, copy);
    copied_ += function.body->inputs().size() + results.size();
    for_each_node(copy, [&](Node& node) {
      // A graph that is passed as an attribute is visited next, and so counted too.
      copied_ += ops::weight_of(node);
      if (copied_ < kMostCopiedNodes) copied_ += ops::bind_attributes(node, call, function) / ops::kPlainNodeBytes;
    });
    return copied_ < kMostCopiedNodes ? std::optional(std::move(results)) : std::nullopt;
  }

  void follow(Node& call, const Function& function, std::vector<Diagnostic>& faults, int depth) {
    Graph& copy = *model_.new_graph();
    const auto results = instantiate(call, function, copy);
    if (!results) return copy.erase_all();
    std::vector<Diagnostic> inferred;
    infer(copy, inferred, depth + 1);
    std::vector<Diagnostic> found = faults_of(copy, function);
    if (found.empty()) found = std::move(inferred);
    if (!found.empty()) faults.push_back(at_call(std::move(found.front()), call, function));
    for (std::size_t port = 0; found.empty() && port < results->size(); ++port) {
      Value* output = call.output(port);
      if (output != nullptr && (*results)[port] != nullptr) output->type = refine((*results)[port]->type, output->type);
    }
    copy.erase_all();
  }

  /// A copy belongs to no node, so the places in it start at the model.
  Diagnostic at_call(Diagnostic fault, const Node& call, const Function& function) const {
    const std::string within = fault.place.substr(std::min(model_.source_name.size(), fault.place.size()));
    fault.place = fmt::format("{} > function {}{}{}", place(call), quote(function.name),
                              within.starts_with(" > ") || within.empty() ? "" : " > ", within);
    return fault;
  }

  Model& model_;
  std::size_t copied_ = 0;  // In plain nodes.
  std::unordered_map<const Function*, bool> sound_;
};

}  // namespace

std::vector<Diagnostic> infer_through_calls(Model& model) {
  std::vector<Diagnostic> faults;
  if (model.format != Format::Onnx) return faults;
  ops::infer_model(model, false, &faults);
  if (model.functions.empty()) return faults;
  faults.clear();
  CallChecker(model).infer(model.graph(), faults, 0);
  return faults;
}

}  // namespace lathe::core::check
