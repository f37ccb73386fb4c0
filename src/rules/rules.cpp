#include "rules/rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/failure.h"
#include "base/platform.h"
#include "base/text.h"
#include "ops/signature.h"
#include "rewrite/cost.h"
#include "rules/checker.h"
#include "rules/instantiation.h"
#include "rules/intrinsics.h"
#include "rules/parser.h"

namespace lathe::core::rules {
namespace {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

constexpr EmbeddedFile kBuiltinFiles[] = {
#include "builtin_rules.inc"
};

/// Beyond this a constant scales or masks, and regrouping it may make or hide an infinity on ordinary inputs.
constexpr double kLargestModerate = 1e12;
constexpr std::int64_t kMaxScanned = 1 << 20;

/// An identity of sums and products is exact on integers, so it is offered twice: once for them, and once for the rest.
enum class Types : std::uint8_t { All, Integers, Others };

bool is_ring_operation(const Operation& operation) {
  const Op op = operation.ops.front();
  return operation.ops.size() == 1 &&
         (op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Neg || op == Op::ReduceSum);
}

template <typename Test>
bool any_slot(const Match& match, const Test& test) {
  for (std::size_t id = 0; id < match.pattern.slots.size(); ++id) {
    if (test(match.pattern.slots[id], *match.values[id])) return true;
  }
  return false;
}

/// Whether a guard says what the rule assumes of its operands, which may then be larger than ordinary ones.
bool has_own_premise(const Template& pattern) {
  const auto assumes = [](const Term& guard) {
    return guard.intrinsic != nullptr && guard.intrinsic->name == "ordinarily_finite";
  };
  return std::any_of(pattern.guards.begin(), pattern.guards.end(), assumes);
}

bool is_moderate(const Tensor& constant) {
  if (!is_float(constant.type())) return true;
  if (constant.count() > kMaxScanned) return false;
  const std::vector<double> elements = constant.to_reals();
  return std::all_of(elements.begin(), elements.end(), [](double element) {
    return element == 0 || (std::fabs(element) <= kLargestModerate && std::fabs(element) >= 1 / kLargestModerate);
  });
}

/// A safe rule was checked in float32, on values of ordinary size. So its operands must be such, unless all that it
/// does is to regroup the constants around one value. In narrower floats it may do nothing else.
bool stays_safe(const Match& match, const Instantiation& built) {
  std::size_t variables = 0;
  bool narrow = false;
  bool singular = false;
  const bool has_extreme_constant = any_slot(match, [&](const Slot& slot, const Value& value) {
    narrow |= is_float(value.element()) && bit_width(value.element()) <= 16;
    singular |=
        slot.kind == Slot::Kind::Operator && ops::has_role(ops::traits_of(*value.producer()), ops::Role::Singular);
    if (slot.kind > Slot::Kind::Constant) return false;
    variables += value.constant() == nullptr ? 1 : 0;
    return value.constant() != nullptr && !is_moderate(*value.constant());
  });
  if (has_extreme_constant) return false;
  if (variables == 1 && built.folded() && built.nodes().size() == 1) return true;
  // A product of two tiny values is 0, which shows under a root or in a divisor.
  const auto is_extraordinary = [&](const Slot& slot, const Value& value) {
    if (slot.kind != Slot::Kind::Variable || !is_float(value.element())) return false;
    const analysis::Facts facts = match.knowledge.assumed.facts(value);
    return !facts.is_ordinary() || (singular && facts.may_be_tiny);
  };
  return !narrow && (has_own_premise(match.pattern) || !any_slot(match, is_extraordinary));
}

bool is_on_floats(const Match& match) {
  const auto computes_on_integers = [](const Slot& slot, const Value& value) {
    if (slot.kind != Slot::Kind::Operator) return false;
    return is_integer(ops::data_type(*value.producer()));
  };
  return any_slot(match, [](const Slot&, const Value& value) { return is_float(value.element()); }) &&
         !any_slot(match, computes_on_integers);
}

/// A rule being tried on one node.
struct Attempt {
  const Rule& rule;
  rewrite::Rewriter& rewriter;
  Node& root;

  bool fire(const Match& match) const {
    const bool only_removes = rule.result.kind == Term::Kind::Matched && rule.phase == Phase::Structure;
    const auto is_kept = [&](const Slot& slot, const Value& value) {
      return slot.kind == Slot::Kind::Operator && rewriter.is_kept(*value.producer());
    };
    if (!rule.is_users && !only_removes && any_slot(match, is_kept)) return false;
    if (rule.floats_only && !is_on_floats(match)) return false;

    Instantiation built(rule, match, rewriter);
    if (built.result() == nullptr) return false;
    const bool must_be_safe = rule.level == Math::Safe && !rule.unchecked && rewriter.math() != Math::Fast;
    const rewrite::Cost after = rewrite::cost_of(built.nodes(), built.result(), root.output());
    const rewrite::Cost before = after.nodes == 0 ? rewrite::Cost{1} : rewrite::cost_saved(root, *built.result());
    if (!rewriter.forced() && !pays(after, before)) return false;
    if (must_be_safe && !rewriter.forced() && !stays_safe(match, built)) return false;
    if (!rewriter.replace(root, built.result())) return false;

    built.keep();
    // What the user asked for against the cost, no built-in rule takes back.
    if ((rule.is_users || rule.on_request) && !rewrite::is_cheaper(after, before)) rewriter.pin(built.nodes());
    for (const Node* node : built.nodes()) {
      if (node->is(Op::Other) && rewriter.model().opset(node->domain()) == 0)
        rewriter.model().set_opset(node->domain(), 1);
    }
    return true;
  }

  /// What an operator costs on the user's runtime is for the user to judge, so their rules need only add no nodes.
  bool pays(const rewrite::Cost& after, const rewrite::Cost& before) const {
    if (rule.is_users) return after.nodes <= before.nodes;
    return rule.canonical ? rewrite::is_no_dearer(after, before) : rewrite::is_cheaper(after, before);
  }
};

bool apply(const Rule& rule, Types types, Node& root, rewrite::Rewriter& rewriter) {
  const Values& outputs = root.outputs();
  if (root.output() == nullptr || (rule.since_opset != 0 && rewriter.opset() < rule.since_opset)) return false;
  if (types != Types::All && is_integer(root.output()->element()) != (types == Types::Integers)) return false;
  if (std::any_of(outputs.begin() + 1, outputs.end(),
                  [](const Value* other) { return other != nullptr && other->is_used(); }))
    return false;
  const Attempt attempt{rule, rewriter, root};
  return find_match(rule.pattern, root, {rewriter.ranges(), rewriter.ordinary_ranges()},
                    [&attempt](const Match& match) { return attempt.fire(match); });
}

SmallVector<rewrite::Sources, 2> needs_of(const Template& pattern) {
  SmallVector<rewrite::Sources, 2> needs;
  for (const SlotId id : pattern.slots[0].operands) {
    const Slot& operand = pattern.slots[id];
    if (operand.kind == Slot::Kind::Constant) needs.push_back(rewrite::kFromConstant);
    if (operand.kind != Slot::Kind::Operator) continue;
    rewrite::Sources& sources = needs.emplace_back();
    for (const Op op : operand.operation.ops) sources |= rewrite::from_operator(op);
  }
  return needs;
}

void offer(Rule parsed, std::vector<Rewrite>& rewrites) {
  const auto rule = std::make_shared<const Rule>(std::move(parsed));
  const auto add = [&](Math level, Types types) {
    rewrites.push_back(
        {rule->name, rule->text, level, rule->phase, rule->pattern.slots[0].operation.ops,
         [rule, types](Node& root, rewrite::Rewriter& rewriter) { return apply(*rule, types, root, rewriter); },
         rule->number, rule->on_request, rule->is_users});
    rewrites.back().needs = needs_of(rule->pattern);
  };
  LATHE_ASSERT(rule->level.has_value());
  const Math level = rule->level.value_or(Math::Fast);
  const bool exact_on_integers = level != Math::Exact && !rule->unchecked && all_operations(*rule, is_ring_operation);
  add(level, exact_on_integers ? Types::Others : Types::All);
  if (exact_on_integers) add(Math::Exact, Types::Integers);
}

std::vector<Rule> parse_builtin() {
  std::vector<Rule> rules;
  for (const EmbeddedFile& file : kBuiltinFiles) {
    for (Rule& rule : parse_rules(file.text, file.name, false)) rules.push_back(std::move(rule));
  }
  return rules;
}

std::vector<Rule> parse_file(const std::filesystem::path& file) {
  return parse_rules(InputFile::open(file.string())->view(), file.string(), true);
}

std::vector<RuleCheck> check_each(std::vector<Rule>& rules) {
  std::vector<RuleCheck> checks;
  for (Rule& rule : rules) {
    RuleCheck& result = checks.emplace_back(check(rule));
    const bool adds_nodes = operator_count(rule.result, rule.pattern) > operator_count(rule.pattern);
    if (!adds_nodes || rule.on_request) continue;
    rule.on_request = true;
    result.remarks.push_back(fmt::format("adds nodes, so it waits to be named: --enable-rules {}", rule.name));
  }
  return checks;
}

}  // namespace

std::vector<Rewrite> builtin_rules() {
  // Parsing them takes longer than simplifying a small model, so a process does it once.
  static const std::vector<Rewrite> parsed = [] {
    std::vector<Rewrite> rewrites;
    for (Rule& rule : parse_builtin()) offer(std::move(rule), rewrites);
    return rewrites;
  }();
  return parsed;
}

std::vector<Rewrite> load_rules(const std::filesystem::path& file, std::vector<Diagnostic>& warnings) {
  std::vector<Rule> rules = parse_file(file);
  std::vector<Diagnostic> found;
  for (const RuleCheck& result : check_each(rules))
    found.insert(found.end(), result.diagnostics.begin(), result.diagnostics.end());
  if (rules.empty()) found.push_back(warning("no-rules", "this file has no rules", file.string()));
  fail_on_errors(found);
  warnings.insert(warnings.end(), found.begin(), found.end());
  std::vector<Rewrite> rewrites;
  for (Rule& rule : rules) offer(std::move(rule), rewrites);
  return rewrites;
}

std::vector<RuleCheck> check_builtin_rules() {
  std::vector<Rule> rules = parse_builtin();
  return check_each(rules);
}

std::vector<RuleCheck> check_rule_file(const std::filesystem::path& file) {
  std::vector<Rule> rules = parse_file(file);
  return check_each(rules);
}

}  // namespace lathe::core::rules
