// Calls of model-local functions become copies of their bodies.

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "check/check.h"
#include "ir/clone.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/calls.h"
#include "ops/signature.h"
#include "simplify/control/control.h"

namespace lathe::core::simplify {
namespace {

/// A few nested functions can stand for more nodes than any machine holds.
constexpr std::size_t kMostInlinedNodes = 2'000'000;
/// Of all copies of the attributes that calls pass to their functions.
constexpr std::size_t kMostPassedBytes = 64 << 20;

[[noreturn]] void refuse(const char* code, std::string message, const Node& call) {
  fail(code, std::move(message), place(call), {"leave out --inline-functions to keep the functions as they are"});
}

[[noreturn]] void refuse_size(const Node& call) {
  refuse("function-too-large", fmt::format("inlining would make more than {} nodes", kMostInlinedNodes), call);
}

/// Counts the nodes that calls expand to, without expanding them.
class Expansion {
 public:
  std::size_t of(const Graph& graph, int depth) {
    std::size_t total = 0;
    for_each_node(graph, [&](const Node& node) {
      const Function* function = node.model().function(node);
      if (function == nullptr) return;
      total += of(*function, node, depth);
      if (total > kMostInlinedNodes) refuse_size(node);
    });
    return total;
  }

 private:
  std::size_t of(const Function& function, const Node& call, int depth) {
    if (const auto found = sizes_.find(&function); found != sizes_.end()) return found->second;
    if (depth >= kMaxNesting) {
      refuse(
          "function-recursion",
          fmt::format("function {} calls itself, or lies more than {} calls deep", quote(function.name), kMaxNesting),
          call);
    }
    std::size_t own = 0;
    for_each_node(*function.body, [&](const Node& node) { own += ops::weight_of(node); });
    return sizes_[&function] = own + of(*function.body, depth + 1);
  }

  std::unordered_map<const Function*, std::size_t> sizes_;
};

/// Makes sure that each node of the function means the same under the model's opsets, adding those that it lacks.
void adopt_opsets(const Function& function, const Node& call) {
  Model& model = call.model();
  for (const OpsetImport& import : function.opsets) {
    const auto own = static_cast<int>(import.version);
    if (model.opset(import.domain) == 0) model.set_opset(import.domain, own);
    const int outer = model.opset(import.domain);
    if (outer == own) continue;
    for_each_node(*function.body, [&](const Node& node) {
      const bool belongs =
          is_default_domain(import.domain) ? is_default_domain(node.domain()) : node.domain() == import.domain;
      if (!belongs || model.function(node) != nullptr) return;
      const std::string_view domain = is_default_domain(import.domain) ? "" : std::string_view(import.domain);
      const ops::Signature* signature = ops::find_signature(domain, node.type(), own);
      if (signature != nullptr && signature == ops::find_signature(domain, node.type(), outer)) return;
      refuse("function-opset",
             fmt::format("function {} has {} of opset {}, which differs in the model's opset {}", quote(function.name),
                         printable(node.type()), own, outer),
             call);
    });
  }
}

int nesting_of(const Graph& graph) {
  int depth = 0;
  for (const Graph* outer = graph.outer(); outer != nullptr; outer = outer->outer()) ++depth;
  return depth;
}

/// How far inlining has come.
struct Progress {
  std::vector<Node*> calls;
  std::size_t passed_bytes = 0;
};

/// Replaces the call, and notes the calls among the new nodes.
void inline_call(Node& call, const Function& function, Progress& progress) {
  const Graph& body = *function.body;
  if (call.inputs().size() > body.inputs().size() || call.outputs().size() > body.outputs().size()) {
    refuse("function-arity",
           fmt::format("function {} has {} and {}, but the call has {} and {}", quote(function.name),
                       counted(body.inputs().size(), "input"), counted(body.outputs().size(), "output"),
                       call.inputs().size(), call.outputs().size()),
           call);
  }
  adopt_opsets(function, call);
  Graph& graph = call.graph();
  Cloner cloner;
  for (std::size_t port = 0; port < body.inputs().size(); ++port) cloner.map(body.inputs()[port], call.input(port));
  // The copies go between the call and what followed it.
  Node* const end = call.next();
  const Values results = cloner.copy_body(body, graph, end);
  const auto finish = [&](Node& node) {
    progress.passed_bytes += ops::bind_attributes(node, call, function);
    if (progress.passed_bytes > kMostPassedBytes) {
      refuse("function-too-large", fmt::format("inlining would copy over {} MiB of attributes", kMostPassedBytes >> 20),
             call);
    }
    if (node.has_subgraphs() && nesting_of(node.graph()) >= kMaxNesting) {
      refuse("function-too-large", fmt::format("inlining would nest subgraphs more than {} deep", kMaxNesting), call);
    }
    if (node.model().function(node) != nullptr) progress.calls.push_back(&node);
  };
  for (Node* copy = call.next(); copy != end; copy = copy->next()) {
    finish(*copy);
    for (const Graph* inner : copy->subgraphs()) for_each_node(*inner, finish);
  }
  for (std::size_t port = 0; port < call.outputs().size(); ++port) {
    Value* output = call.output(port);
    if (output == nullptr || !output->is_used()) continue;
    if (results[port] == nullptr)
      refuse("function-arity", fmt::format("output {} is an input that the call omits", port), call);
    if (results[port]->producer() != nullptr && results[port]->id() > output->id())
      results[port]->set_name(output->name());
    output->replace_uses_with(results[port]);
  }
  graph.erase(call);
}

/// The value of a condition that asks whether an omitted input is there.
std::optional<bool> settled_by_omission(const Value* condition) {
  bool truth = false;
  for (; condition != nullptr && condition->producer(Op::Not) != nullptr; truth = !truth)
    condition = condition->producer()->input(0);
  const Node* test = condition != nullptr ? condition->producer(Op::OptionalHasElement) : nullptr;
  return test != nullptr && test->input(0) == nullptr ? std::optional(truth) : std::nullopt;
}

/// A branch that does not fit its If stays, for the checker to refuse.
void replace_by_branch(Node& branching, const Graph& taken) {
  const Values& given = taken.outputs();
  if (!taken.inputs().empty() || given.size() != branching.outputs().size() || std::ranges::count(given, nullptr) > 0)
    return;
  const Values results = Cloner().copy_body(taken, branching.graph(), &branching);
  for (Value* output : branching.outputs()) {
    if (output != nullptr) output->replace_uses_with(results[output->port()]);
  }
  branching.graph().erase(branching);
}

/// Nodes that read an omitted input are malformed, which is no fault where they never run.
void remove_what_never_runs(Model& model) {
  std::vector<Node*> branching;
  for_each_node(model.graph(), [&](Node& node) {
    if (node.is(Op::If)) branching.push_back(&node);
  });
  // Inner ones come first, since a branch is copied as it then is.
  for (Node* node : std::vector(branching.rbegin(), branching.rend())) {
    const std::optional<bool> truth = settled_by_omission(node->input(0));
    const Graph* taken = truth ? node->get_graph(*truth ? "then_branch" : "else_branch") : nullptr;
    if (taken != nullptr) replace_by_branch(*node, *taken);
  }
  erase_dead(model.graph());
}

/// Removes the functions, and the opsets that were imported for them alone.
void remove_functions(Model& model) {
  std::set<std::string, std::less<>> idle;
  for (const Function& function : model.functions) {
    if (!is_default_domain(function.domain)) idle.insert(function.domain);
    function.body->erase_all();
  }
  model.functions.clear();
  for_each_node(model.graph(), [&](const Node& node) {
    if (const auto found = idle.find(node.domain()); found != idle.end()) idle.erase(found);
  });
  std::erase_if(model.opsets, [&](const OpsetImport& import) { return idle.contains(import.domain); });
}

}  // namespace

void inline_functions(Model& model) {
  if (model.functions.empty()) return;
  Expansion().of(model.graph(), 0);
  Progress progress;
  for_each_node(model.graph(), [&](Node& node) {
    if (model.function(node) != nullptr) progress.calls.push_back(&node);
  });
  // Graphs that are passed as attributes multiply in a way that the count above does not see.
  const std::size_t limit = model.node_id_limit() + 2 * kMostInlinedNodes;
  for (std::size_t i = 0; i < progress.calls.size(); ++i) {
    Node& call = *progress.calls[i];
    if (call.erased()) continue;
    if (model.node_id_limit() > limit) refuse_size(call);
    inline_call(call, *model.function(call), progress);
  }
  remove_functions(model);
  // A malformed node stops no run while it is in a function, and a call may leave out an input that a node needs.
  if (check::blocking_faults(model).empty()) return;
  remove_what_never_runs(model);
  fail_on_errors(check::blocking_faults(model));
}

}  // namespace lathe::core::simplify
