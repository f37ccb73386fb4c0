#include "simplify/simplify.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/failure.h"
#include "base/parallel.h"
#include "base/text.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/calls.h"
#include "ops/ops.h"
#include "rewrite/worklist.h"
#include "rules/rules.h"
#include "simplify/control/control.h"
#include "simplify/fusion/fusion.h"
#include "simplify/input_shapes.h"
#include "simplify/passes.h"
#include "simplify/recurrent/recurrent.h"
#include "simplify/selection.h"
#include "target/fitting.h"
#include "target/legalize.h"
#include "target/opset.h"

namespace lathe::core::simplify {
namespace {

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

/// What was assumed or held back, and which flag would change that.
std::vector<std::string> remarks_on(const Model& model, const rewrite::Worklist& worklist) {
  std::vector<std::string> remarks;
  if (model.premises.relied_on_names) {
    remarks.push_back(
        fmt::format("took the input dimensions that share a name ({}) as equal; --distinct-dims forbids that",
                    join(repeated_dim_names(model), ", ")));
  }
  if (model.premises.relied_on_one_empty_axis && worklist.rewrite_count() > 0) {
    remarks.emplace_back(
        "where the batch and another dimension are both 0, a Reshape may give an empty result of another shape; "
        "--empty-inputs forbids that");
  }
  const auto is_overridable = [](const Value* input) { return input->is_initializer() && input->is_used(); };
  if (const auto count = std::count_if(model.graph().inputs().begin(), model.graph().inputs().end(), is_overridable)) {
    remarks.push_back(fmt::format("the caller may override {}; --freeze-initializers lets them be folded as constants",
                                  counted(static_cast<std::uint64_t>(count), "initializer")));
  }
  std::map<std::string, std::vector<std::string>> by_cause;
  for (const auto& [name, cause] : worklist.held_back()) by_cause[std::string(cause->type())].push_back(quote(name));
  for (const auto& [cause, names] : by_cause) {
    remarks.push_back(fmt::format("held back {} before {}, whose result may jump with a change in the last bit",
                                  join(names, ", "), cause));
  }
  return remarks;
}

void infer_in_order(Model& model, const SimplifyOptions& options, std::vector<Diagnostic>* faults = nullptr) {
  for_each_graph(model.graph(), sort_nodes);
  ops::infer_model(model, options.distinct_dims, faults);
}

/// Runs the worklist to its end, within what is left of `max_rewrites`.
void rewrite_to_the_end(Model& model, const SimplifyOptions& options, std::vector<rewrite::Selected>& selected,
                        const target::Legality& legality, Outcome& outcome) {
  std::optional<std::uint64_t> left = options.max_rewrites;
  for (const rewrite::Selected& one : selected) left = left ? std::optional(*left - one.fired) : left;
  rewrite::Worklist worklist(model, selected, legality, outcome.touches,
                             {options.math, options.distinct_dims, left, options.fold_limit});
  if (!worklist.run()) {
    outcome.warnings.push_back(warning("rounds-exhausted", "simplifying stopped with work left", model.source_name,
                                       {"the result is right, and simplifying it again may make it smaller"}));
  }
  erase_unused_constants(model.graph());
  if (worklist.dead_nodes() > 0) outcome.rewrites["dead-code"] += worklist.dead_nodes();
  for (std::string& remark : remarks_on(model, worklist)) {
    if (std::ranges::count(outcome.remarks, remark) == 0) outcome.remarks.push_back(std::move(remark));
  }
}

/// Lowers the opset, and spells out what the target lacks. Returns whether there was anything to do.
bool fit(Model& model, int opset, const target::Target& target, const SimplifyOptions& options, Outcome& outcome) {
  const bool lowers = opset < model.opset();
  if (lowers) {
    target::lower_opset(model, opset, target::default_target());
    infer_in_order(model, options);
  }
  const std::size_t filled = target::fill_gaps(model, target);
  if (filled > 0) {
    outcome.remarks.push_back(fmt::format("rewrote {} that {} lacks", counted(filled, "node"), target.name()));
    infer_in_order(model, options);
  }
  return lowers || filled > 0;
}

void rewrite_all(Model& model, const SimplifyOptions& options, int opset, Rewrites rewrites, target::Legality legality,
                 Outcome& outcome) {
  // The user's rules come first, so that they see what they were written for.
  for (Rewrite& builtin : builtin_rewrites()) rewrites.push_back(std::move(builtin));
  std::vector<rewrite::Selected> selected = select(std::move(rewrites), options, outcome.remarks);
  if (opset < model.opset()) legality.aim_below(opset);
  // Fitting comes second, since simplifying makes constants of axes, and removes much that could not be lowered.
  rewrite_to_the_end(model, options, selected, legality, outcome);
  if (fit(model, opset, legality.target(), options, outcome))
    rewrite_to_the_end(model, options, selected, legality, outcome);
  model.carries_inferred_types = true;

  for (const rewrite::Selected& one : selected) {
    if (one.fired > 0) outcome.rewrites[one.rewrite.name] += one.fired;
    outcome.rewrite_names.push_back(one.rewrite.name);
  }
}

void inline_to_fit(Model& model, const SimplifyOptions& options) {
  if (!model.functions.empty() && !options.inline_functions)
    model.remarks.emplace_back("inlined the functions, to fit their nodes to the opset and the target");
  inline_functions(model);
}

/// The user's choice, or else the model's own as far as the target reads that.
int opset_of_result(Model& model, const SimplifyOptions& options, const target::Target& target) {
  const int own = model.opset();
  if (options.opset && options.opset != own) target::require_reachable(*options.opset, target);
  if (options.opset || own == 0 || !target.has_gaps()) return options.opset.value_or(own);
  const int opset = own < target.oldest_opset() ? target::kOldestRaisedOpset : std::min(own, target.newest_opset());
  if (opset != own)
    model.remarks.push_back(fmt::format("changed the opset from {} to {}, for {}", own, opset, target.name()));
  return opset;
}

/// The types within a function are known only at its calls, so its nodes are held against the target in an inlined
/// copy. Null where no runtime can expand the functions either.
std::unique_ptr<Model> inlined_copy(const Model& model) {
  std::unique_ptr<Model> copy = model.clone();
  try {
    inline_functions(*copy);
  } catch (const Error&) {
    return nullptr;
  }
  gather_constants(*copy);
  for_each_graph(copy->graph(), sort_nodes);
  ops::infer_model(*copy);
  return copy;
}

void require_legal_functions(const Model& model, int opset, const target::Target& target) {
  const std::unique_ptr<Model> copy = inlined_copy(model);
  if (copy == nullptr) return;
  const target::Legality legality(target, *copy);
  target::raise_opset(*copy, opset, target);
  ops::infer_model(*copy);
  std::vector<Diagnostic> faults = target::illegal_nodes(*copy, legality);
  for (Diagnostic& fault : faults)
    fault.notes.emplace_back("if the node is in a function, --inline-functions may help");
  fail_on_errors(faults);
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
  Rewrites all{equal_weights(),    tied_weights(),     common_subexpressions(),
               constant_folding(), shape_arithmetic(), int64_sizes()};
  for (Rewrites group : {linear_layer_passes(), rules::builtin_rules(), control_rewrites(), fusion_rewrites(),
                         Rewrites{recurrent_layers(), projection_joining(), view_chains(), identity_gathers(),
                                  splitting(), pad_folding(), transpose_pushing()}}) {
    std::move(group.begin(), group.end(), std::back_inserter(all));
  }
  return all;
}

Outcome run(Model& model, const SimplifyOptions& options, const target::Target& target, Origin origin) {
  LATHE_ASSERT(model.format == Format::Onnx);
  if (model.find_metadata("graphlathe.obfuscation") != nullptr) {
    fail("obfuscated", "an obfuscated model cannot be rewritten", model.source_name,
         {"unlock it first, or simplify before obfuscating"});
  }
  const ThreadLimit limit(options.threads);
  Outcome outcome;
  Rewrites users;
  for (const auto& file : options.rules.files) {
    for (Rewrite& rule : rules::load_rules(file, outcome.warnings)) users.push_back(std::move(rule));
  }
  model.premises.empty_inputs = options.empty_inputs || options.math == Math::Exact;
  // A graph of nothing but calls may import no opset of its own. It gets that of the functions as they are inlined.
  const auto is_not_raised = [&](const Function& each) {
    return options.opset && ops::opset_of(each) >= options.opset;
  };
  const bool inlines = target.has_gaps() || options.inline_functions || options.dynamic_batch;
  if (model.opset() == 0 && (inlines || std::ranges::any_of(model.functions, is_not_raised)))
    inline_to_fit(model, options);
  const int opset = opset_of_result(model, options, target);
  // An older opset is reached by way of the oldest that raising leads to.
  const int raised = opset > model.opset() ? std::max(opset, target::kOldestRaisedOpset) : model.opset();
  const bool raises = raised != model.opset();
  if (opset < raised || target.has_gaps()) inline_to_fit(model, options);
  if (raises) target::leave_early_opset(model, opset);
  fix_input_shapes(model, options.input_shapes, options.distinct_dims);
  if (options.dynamic_batch) make_batch_dynamic(model, options.distinct_dims);
  if (options.inline_functions) inline_functions(model);
  const std::string reason = reason_to_leave(model);
  if (reason.empty() && (options.freeze_initializers || model.ir_version < 4)) model.graph().freeze_initializers();
  model.is_being_rewritten = reason.empty();
  if (reason.empty()) gather_constants(model);

  std::vector<Diagnostic> faults;
  if (reason.empty() || raises) infer_in_order(model, options, &faults);
  const target::Legality legality =
      origin == Origin::Lowered ? target::Legality(target) : target::Legality(target, model);
  if (raises) {
    if (!model.functions.empty()) require_legal_functions(model, raised, target);
    target::raise_opset(model, raised, target);
    infer_in_order(model, options);
  }
  if (!reason.empty()) {
    if (opset < raised) fail("opset-unconvertible", "the opset cannot be lowered, since " + reason, model.source_name);
    if (raises) fail_on_errors(target::illegal_nodes(model, legality));
    outcome.warnings.push_back(
        warning("not-simplified", "the model is left as it is, since " + reason, model.source_name));
    return outcome;
  }
  if (!faults.empty()) outcome.warnings.push_back(as_warning(faults.front()));
  outcome.legality = legality;
  rewrite_all(model, options, opset != 0 ? opset : model.opset(), std::move(users), legality, outcome);
  return outcome;
}

void change_opset(Model& model, int opset) {
  if (opset == model.opset()) return;
  target::leave_early_opset(model, opset);
  infer_in_order(model, {});
  const target::Legality legality(target::default_target(), model);
  target::raise_opset(model, opset, target::default_target());
  infer_in_order(model, {});
  target::legalize(model, legality, /*distinct_dims=*/false);
}

void inline_for_target(Model& model, const target::Legality& legality, bool distinct_dims) {
  if (model.functions.empty()) return;
  const std::unique_ptr<Model> copy = inlined_copy(model);
  if (copy == nullptr || !target::mend_quirks(*copy, legality)) return;
  inline_functions(model);
  gather_constants(model);
  for_each_graph(model.graph(), sort_nodes);
  ops::infer_model(model, distinct_dims);
  model.remarks.push_back(
      fmt::format("inlined the functions, to write a form that {} takes", legality.target().name()));
}

}  // namespace lathe::core::simplify
