#include "rules/matcher.h"

#include <algorithm>
#include <numeric>

#include "ops/ops.h"
#include "rules/intrinsics.h"

namespace lathe::core::rules {
namespace {

/// Orders of operands multiply, so a large pattern of commutative operators could otherwise take for ever.
constexpr int kMaxSteps = 20000;

bool fits(const Slot& slot, const Node& node) {
  const Operation& operation = slot.operation;
  if (std::find(operation.ops.begin(), operation.ops.end(), node.op()) == operation.ops.end()) return false;
  if (node.is(Op::Other) && (node.type() != operation.type || node.domain() != operation.domain)) return false;
  if (operation.floats_only && !is_float(node.output()->element())) return false;
  std::size_t given = node.inputs().size();
  while (given > 0 && node.input(given - 1) == nullptr) --given;
  const std::size_t listed = slot.operands.size();
  return given == listed || (given > listed && (slot.open_ended || ops::has_trait(node.op(), ops::kSettingInputs)));
}

class Matcher {
 public:
  Matcher(const Template& pattern, Knowledge knowledge, const std::function<bool(const Match&)>& accept)
      : slots_(pattern.slots), match_(pattern, knowledge), accept_(accept) {}

  bool run(Value* root) {
    match_.values[0] = root;
    return step(0);
  }

 private:
  /// Matches the slots from `id` on. An operator puts values into the slots of its operands, which come later.
  bool step(std::size_t id) {
    if (id == slots_.size()) return conditions_hold() && accept_(match_);
    const Slot& slot = slots_[id];
    Value* value = match_.values[id];
    if (value == nullptr || ++steps_ > kMaxSteps) return false;
    const Value* earlier = match_.values[slot.first];
    if (slot.kind == Slot::Kind::Constant) {
      const Tensor* constant = value->constant();
      return constant != nullptr && (earlier == value || *earlier->constant() == *constant) && step(id + 1);
    }
    if (earlier != value) return false;
    if (slot.kind == Slot::Kind::Variable) return step(id + 1);
    if (slot.kind == Slot::Kind::Number) {
      const auto number = match_.knowledge.proven.uniform_value(*value);
      return number && number == ops::in_type(slot.number, value->element()) && step(id + 1);
    }
    const Node* node = value->producer();
    return node != nullptr && value->port() == 0 && fits(slot, *node) && step_into(id, *node);
  }

  bool step_into(std::size_t id, const Node& node) {
    const std::vector<SlotId>& operands = slots_[id].operands;
    const bool commutes = operands.size() > 1 && !slots_[id].open_ended && ops::has_trait(node.op(), ops::kCommutative);
    std::array<std::uint8_t, kMaxSlots> ports;
    std::uint8_t* const end = ports.data() + operands.size();
    std::iota(ports.data(), end, 0);
    do {
      for (std::size_t i = 0; i < operands.size(); ++i) match_.values[operands[i]] = node.input(ports[i]);
      if (step(id + 1)) return true;
    } while (commutes && ++steps_ <= kMaxSteps && std::next_permutation(ports.data(), end));
    return false;
  }

  bool has_setting(const Node& node, const Term& term) const {
    const Datum found = ops::read_setting(node, term.key);
    const Datum wanted = evaluate(term, match_);
    const bool equal = term.kind == Term::Kind::Literal ? ops::spells(wanted, found) : ops::same(wanted, found);
    return equal || ops::same_axes(node, term.key, found, wanted);
  }

  bool conditions_hold() const {
    for (std::size_t id = 0; id < slots_.size(); ++id) {
      for (const Term& wanted : slots_[id].settings) {
        if (!has_setting(match_.node(static_cast<SlotId>(id)), wanted)) return false;
      }
    }
    const std::vector<Term>& guards = match_.pattern.guards;
    return std::all_of(guards.begin(), guards.end(),
                       [&](const Term& guard) { return ops::to_number(evaluate(guard, match_)) == 1.0; });
  }

  const std::vector<Slot>& slots_;
  Match match_;
  const std::function<bool(const Match&)>& accept_;
  int steps_ = 0;
};

}  // namespace

bool find_match(const Template& pattern, Node& root, Knowledge knowledge,
                const std::function<bool(const Match&)>& accept) {
  return Matcher(pattern, knowledge, accept).run(root.output());
}

}  // namespace lathe::core::rules
