#include "simplify/simplify.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/failure.h"
#include "base/parallel.h"
#include "base/text.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "rewrite/worklist.h"
#include "rules/rules.h"
#include "simplify/control/control.h"
#include "simplify/fusion/fusion.h"
#include "simplify/input_shapes.h"
#include "simplify/passes.h"
#include "simplify/selection.h"
#include "target/opset.h"

namespace lathe::core::simplify {
namespace {

std::size_t count_nodes(const Model& model) {
  std::size_t count = 0;
  for_each_graph(model.graph(), [&](const Graph& graph) { count += graph.node_count(); });
  return count;
}

/// The names that stand for more than one dimension of the inputs.
std::vector<std::string> repeated_dim_names(const Model& model) {
  std::map<std::string, int> counts;
  std::vector<std::string> names;
  for (const Value* input : model.graph().inputs()) {
    const Type& type = input->details().declared ? input->details().declared->type : input->type;
    for (const Dim& dim : type.shape.value_or(Shape())) {
      if (dim.name() && ++counts[std::string(*dim.name())] == 2) names.push_back(quote(*dim.name()));
    }
  }
  return names;
}

/// A node that cannot run may lie in a branch that is never taken, so the model is not refused.
Diagnostic as_warning(Diagnostic fault) {
  fault.severity = Severity::Warning;
  fault.notes.emplace_back("the node fails whenever it runs, in the original too; `graphlathe check` lists all faults");
  return fault;
}

Outcome rewrite_all(Model& model, const SimplifyOptions& options, Rewrites rewrites) {
  Outcome outcome;
  // The user's rules come first, so that they see what they were written for.
  for (Rewrite& builtin : builtin_rewrites()) rewrites.push_back(std::move(builtin));
  std::vector<rewrite::Selected> selected = select(std::move(rewrites), options, outcome.remarks);
  if (options.freeze_initializers || model.ir_version < 4) model.graph().freeze_initializers();
  gather_constants(model);
  rewrite::Worklist worklist(model, selected, {options.math, options.distinct_dims, options.max_rewrites});
  worklist.run();
  drop_unused_constants(model);
  model.carries_inferred_types = true;
  for (const rewrite::Selected& one : selected) {
    if (one.fired > 0) outcome.rewrites[one.rewrite.name] += one.fired;
  }
  if (worklist.dead_nodes() > 0) outcome.rewrites["dead-code"] = worklist.dead_nodes();
  if (!worklist.faults().empty()) outcome.warnings.push_back(as_warning(worklist.faults().front()));
  outcome.rewrite_count = worklist.rewrite_count();
  outcome.last_rewrite = worklist.last_rewrite();
  outcome.last_place = worklist.last_place();
  return outcome;
}

/// What another setting would make of the model is best told by trying it, on another core. A copy shares the weights.
struct Trial {
  SimplifyOptions options;
  std::unique_ptr<Model> model;
  std::function<std::string(std::size_t nodes, std::size_t trial_nodes)> remark;
  std::optional<std::size_t> nodes;
};

std::vector<Trial> plan_trials(const Model& model, const SimplifyOptions& options) {
  std::vector<Trial> trials;
  if (options.max_rewrites) return trials;
  if (const auto names = repeated_dim_names(model); !names.empty() && !options.distinct_dims) {
    trials.push_back({options, model.clone(), [names](std::size_t nodes, std::size_t distinct) {
                        if (distinct <= nodes) return std::string();
                        return fmt::format(
                            "took the input dimensions that share a name ({}) as equal, which saved {}; "
                            "--distinct-dims forbids that",
                            join(names, ", "), counted(distinct - nodes, "node"));
                      }});
    trials.back().options.distinct_dims = true;
  }
  const Values& inputs = model.graph().inputs();
  const auto overridable =
      std::count_if(inputs.begin(), inputs.end(), [](const Value* input) { return input->is_initializer(); });
  if (overridable > 0 && model.ir_version >= 4 && !options.freeze_initializers) {
    trials.push_back({options, model.clone(), [overridable](std::size_t nodes, std::size_t frozen) {
                        if (frozen >= nodes) return std::string();
                        return fmt::format("the caller may override {}; --freeze-initializers would save {} more",
                                           counted(static_cast<std::uint64_t>(overridable), "initializer"),
                                           counted(nodes - frozen, "node"));
                      }});
    trials.back().options.freeze_initializers = true;
  }
  return trials;
}

/// Why the model must be left as it is; empty if it need not.
std::string reason_to_leave(const Model& model) {
  if (model.has_training) return "its training graph refers to its values";
  if (model.opset() != 0) {
    return ops::knows_opset(model.opset()) ? "" : fmt::format("the operators of opset {} are not known", model.opset());
  }
  bool has_standard_nodes = false;
  for_each_node(model.graph(), [&](const Node& node) { has_standard_nodes |= !node.is(Op::Other); });
  return has_standard_nodes ? "it imports no opset for the default domain" : "";
}

}  // namespace

std::vector<Rewrite> builtin_rewrites() {
  Rewrites all{equal_weights(), common_subexpressions(), constant_folding(), shape_arithmetic(), wide_sizes()};
  for (Rewrites group :
       {linear_layer_passes(), rules::builtin_rules(), control_rewrites(), fusion_rewrites(),
        Rewrites{view_chains(), identity_gathers(), splitting(), pad_folding(), transpose_pushing()}}) {
    std::move(group.begin(), group.end(), std::back_inserter(all));
  }
  return all;
}

Outcome run(Model& model, const SimplifyOptions& options) {
  LATHE_ASSERT(model.format == Format::Onnx);
  if (model.find_metadata("graphlathe.obfuscation") != nullptr) {
    fail("obfuscated", "an obfuscated model cannot be rewritten", model.source_name,
         {"unlock it first, or simplify before obfuscating"});
  }
  const ThreadLimit limit(options.threads);
  std::vector<Diagnostic> warnings;
  Rewrites users;
  for (const auto& file : options.rules.files) {
    for (Rewrite& rule : rules::load_rules(file, warnings)) users.push_back(std::move(rule));
  }
  fix_input_shapes(model, options.input_shapes, options.distinct_dims);
  if (options.inline_functions) inline_functions(model);
  if (options.opset) target::raise_opset(model, *options.opset);
  if (const std::string reason = reason_to_leave(model); !reason.empty()) {
    return {.warnings = {warning("not-simplified", "the model is left as it is, since " + reason, model.source_name)}};
  }

  std::vector<Trial> trials = plan_trials(model, options);
  Outcome outcome;
  parallel_for(1 + trials.size(), 1, [&](std::size_t index, std::size_t) {
    if (index == 0) {
      outcome = rewrite_all(model, options, users);
      return;
    }
    Trial& trial = trials[index - 1];
    const std::unique_ptr<Model> copy = std::move(trial.model);
    try {
      rewrite_all(*copy, trial.options, users);
      trial.nodes = count_nodes(*copy);
    } catch (const Error&) {
      // The user did not ask for this run, so its failure only costs the remark.
    }
  });
  outcome.warnings.insert(outcome.warnings.begin(), warnings.begin(), warnings.end());
  for (const Trial& trial : trials) {
    std::string remark = trial.nodes ? trial.remark(count_nodes(model), *trial.nodes) : "";
    if (!remark.empty()) outcome.remarks.push_back(std::move(remark));
  }
  return outcome;
}

}  // namespace lathe::core::simplify
