#include "rules/rule.h"

#include <algorithm>

#include "ir/model.h"
#include "ops/ops.h"

namespace lathe::core::rules {
namespace {

bool is_reduction(const Operation& operation) { return ops::has_trait(operation.ops.front(), ops::kReduces); }

const Operation* operation_of(const Term& term, const Template& pattern) {
  if (term.kind == Term::Kind::Like) return &pattern.slots[term.slot].operation;
  return term.kind == Term::Kind::Operator ? &term.operation : nullptr;
}

bool all_operations(const Term& term, const Template& pattern, bool (*holds)(const Operation&)) {
  const Operation* operation = operation_of(term, pattern);
  if (term.kind == Term::Kind::Call || (operation != nullptr && !holds(*operation))) return false;
  return std::all_of(term.operands.begin(), term.operands.end(),
                     [&](const Term& operand) { return all_operations(operand, pattern, holds); });
}

bool is_constant(const Term& term, const Template& pattern) {
  if (term.kind == Term::Kind::Matched) return pattern.slots[term.slot].kind == Slot::Kind::Constant;
  return std::all_of(term.operands.begin(), term.operands.end(),
                     [&](const Term& operand) { return is_constant(operand, pattern); });
}

void mark_used(const Term& term, std::vector<bool>& used) {
  if (term.kind == Term::Kind::Matched) used[term.slot] = true;
  for (const Term& operand : term.operands) mark_used(operand, used);
}

/// A constant that stands within a reduction on the left, and outside of any on the right, must lose the same axes.
void mark_leaving(Term& term, const Template& pattern) {
  const Operation* operation = operation_of(term, pattern);
  if (term.kind == Term::Kind::Call || (operation != nullptr && is_reduction(*operation))) return;
  for (Term& operand : term.operands) mark_leaving(operand, pattern);
  if (term.kind != Term::Kind::Matched || pattern.slots[term.slot].kind != Slot::Kind::Constant) return;
  for (SlotId slot = term.slot; slot != 0 && !term.leaves;) {
    slot = pattern.slots[slot].parent;
    if (is_reduction(pattern.slots[slot].operation)) term.leaves = slot;
  }
}

}  // namespace

bool Operation::is_elementwise() const {
  if (is_custom()) return domain == kTensorFlowDomain && (type == "Complex" || type == "Real" || type == "Imag");
  return std::all_of(ops.begin(), ops.end(), [](Op op) { return ops::has_trait(op, ops::kElementwise); });
}

bool has_custom_operator(const Term& term) {
  return (term.kind == Term::Kind::Operator && term.operation.is_custom()) ||
         std::any_of(term.operands.begin(), term.operands.end(), has_custom_operator);
}

void analyse(Rule& rule) {
  const std::vector<Slot>& slots = rule.pattern.slots;
  std::vector<bool> used(slots.size());
  mark_used(rule.result, used);
  const auto is_elementwise = [](const Operation& operation) { return operation.is_elementwise(); };
  bool broadcasts = all_operations(rule.result, rule.pattern, is_elementwise);
  std::vector<bool> within_used(slots.size());
  for (std::size_t id = 0; id < slots.size(); ++id) {
    const Slot& slot = slots[id];
    within_used[id] = id != 0 && (within_used[slot.parent] || used[slots[slot.parent].first]);
    if (within_used[id]) continue;
    if (used[slot.first]) {
      rule.retained.push_back(static_cast<SlotId>(id));
    } else if (slot.kind == Slot::Kind::Operator) {
      broadcasts = broadcasts && slot.operation.is_elementwise() && !slot.open_ended;
    } else if (slots[slot.parent].operation.is_elementwise()) {
      rule.dropped.push_back(static_cast<SlotId>(id));
    }
  }
  // Nothing is known of what a custom operator gives, beyond the user's word.
  if (broadcasts || has_custom_operator(rule.result)) {
    rule.shape_proof = ShapeProof::Broadcast;
  } else {
    rule.shape_proof = rule.is_users ? ShapeProof::Inferred : ShapeProof::Guards;
  }
  mark_leaving(rule.result, rule.pattern);
}

bool all_operations(const Rule& rule, bool (*holds)(const Operation&)) {
  return all_operations(rule.result, rule.pattern, holds) &&
         std::all_of(rule.pattern.slots.begin(), rule.pattern.slots.end(),
                     [&](const Slot& slot) { return slot.kind != Slot::Kind::Operator || holds(slot.operation); });
}

std::size_t operator_count(const Template& pattern) {
  return static_cast<std::size_t>(std::count_if(pattern.slots.begin(), pattern.slots.end(),
                                                [](const Slot& slot) { return slot.kind == Slot::Kind::Operator; }));
}

std::size_t operator_count(const Term& term, const Template& pattern) {
  if (term.kind == Term::Kind::Matched || is_constant(term, pattern)) return 0;
  std::size_t count = 1;
  for (const Term& operand : term.operands) count += operator_count(operand, pattern);
  return count;
}

}  // namespace lathe::core::rules
