#include "rules/intrinsics.h"

#include <algorithm>
#include <functional>

#include "base/checked.h"

namespace lathe::core::rules {
namespace {

/// In a comparison, a constant stands for the number that all its elements are.
Datum comparable(const Datum& datum) {
  if (!std::holds_alternative<Value*>(datum)) return datum;
  const Value& value = *std::get<Value*>(datum);
  const auto number = value.constant_splat();
  if (!number) return {};
  return is_float(value.element()) ? Datum(*number) : Datum(static_cast<std::int64_t>(*number));
}

template <typename Order>
Datum ordered(const Call& call) {
  const auto a = ops::to_number(comparable(call.arguments[0]));
  const auto b = ops::to_number(comparable(call.arguments[1]));
  return truth(a && b && Order()(*a, *b));
}

template <bool kEqual>
Datum compared(const Call& call) {
  const Datum a = comparable(call.arguments[0]);
  const Datum b = comparable(call.arguments[1]);
  const bool equal = call.is_literal(0) ? ops::spells(a, b) : call.is_literal(1) ? ops::spells(b, a) : ops::same(a, b);
  return truth(ops::same(a, a) && ops::same(b, b) && equal == kEqual);
}

/// The one permutation that does what the first and then the second do.
Datum compose(const Call& call) {
  const Ints& first = call.list(0);
  Ints both;
  for (const std::int64_t axis : call.list(1)) {
    if (axis < 0 || axis >= static_cast<std::int64_t>(first.size())) return {};
    both.push_back(first[static_cast<std::size_t>(axis)]);
  }
  return both.size() == first.size() ? Datum(both) : Datum();
}

Datum sum(const Call& call) {
  Ints sums = call.list(0);
  if (sums.size() != call.list(1).size()) return {};
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const auto total = checked_add(sums[i], call.list(1)[i]);
    if (!total) return {};
    sums[i] = *total;
  }
  return sums;
}

template <bool kLeast>
Datum extreme(const Call& call) {
  const Ints& list = call.list(0);
  if (list.empty()) return {};
  return kLeast ? *std::min_element(list.begin(), list.end()) : *std::max_element(list.begin(), list.end());
}

Datum ascending(const Call& call) { return truth(std::is_sorted(call.list(0).begin(), call.list(0).end())); }

constexpr Intrinsic kGeneral[] = {
    {"==", "**", Gives::Truth, compared<true>},
    {"!=", "**", Gives::Truth, compared<false>},
    {"<", "**", Gives::Truth, ordered<std::less<>>},
    {"<=", "**", Gives::Truth, ordered<std::less_equal<>>},
    {">", "**", Gives::Truth, ordered<std::greater<>>},
    {">=", "**", Gives::Truth, ordered<std::greater_equal<>>},
    {"ascending", "l", Gives::Truth, ascending},
    {"compose", "ll", Gives::Datum, compose},
    {"greatest", "l", Gives::Datum, extreme<false>},
    {"least", "l", Gives::Datum, extreme<true>},
    {"sum", "ll", Gives::Datum, sum},
};

std::array<std::span<const Intrinsic>, 4> tables() {
  return {kGeneral, numeric_intrinsics(), layout_intrinsics(), slice_intrinsics()};
}

Datum call_intrinsic(const Term& term, const Match& match, ops::Builder* builder) {
  Call call{term, match, builder, {}};
  for (std::size_t i = 0; i < term.operands.size(); ++i) {
    const Datum& argument = call.arguments.at(i) = evaluate(term.operands[i], match);
    if (std::holds_alternative<std::monostate>(argument)) return {};
    if (term.intrinsic->takes[i] == 'l' && !std::holds_alternative<Ints>(argument)) return {};
  }
  return term.intrinsic->apply(call);
}

}  // namespace

const Intrinsic* find_intrinsic(std::string_view name) {
  for (const auto table : tables()) {
    const auto found = std::find_if(table.begin(), table.end(), [&](const Intrinsic& one) { return one.name == name; });
    if (found != table.end()) return &*found;
  }
  return nullptr;
}

std::vector<std::string_view> intrinsic_names() {
  std::vector<std::string_view> names;
  for (const auto table : tables()) {
    for (const Intrinsic& intrinsic : table) names.push_back(intrinsic.name);
  }
  return names;
}

Datum evaluate(const Term& term, const Match& match, ops::Builder* builder) {
  switch (term.kind) {
    case Term::Kind::Literal: return term.literal;
    case Term::Kind::Matched: return match.values[term.slot];
    case Term::Kind::Setting: return ops::read_setting(match.node(term.slot), term.name);
    case Term::Kind::Call: return call_intrinsic(term, match, builder);
    default: return {};
  }
}

}  // namespace lathe::core::rules
