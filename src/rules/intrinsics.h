#pragma once

// The guards and functions that rules call. A new one is a function and a row in one of the tables.

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "rules/matcher.h"

namespace lathe::core::rules {

/// The arguments of an intrinsic. All are known, and of the kinds that it takes.
struct Call {
  Value& value(std::size_t index) const { return *std::get<Value*>(arguments[index]); }
  Node& node(std::size_t index) const { return *value(index).producer(); }
  const Ints& list(std::size_t index) const { return std::get<Ints>(arguments[index]); }
  Range range(std::size_t index) const { return match.knowledge.proven.of(value(index)); }
  bool is_literal(std::size_t index) const { return term.operands[index].kind == Term::Kind::Literal; }

  const Term& term;
  const Match& match;
  ops::Builder* builder;  // Null unless the intrinsic gives a value.
  std::array<Datum, 3> arguments;
};

enum class Gives : std::uint8_t {
  Truth,  // 1 where it provably holds.
  Datum,  // For a setting or a comparison.
  Value,  // For an operand. Where it gives none, it has made no node.
};

struct Intrinsic {
  std::string_view name;
  std::string_view takes;  // A letter each: `v` a value, `n` a node's label, `l` a list, `*` anything.
  Gives gives;
  Datum (*apply)(const Call&);
};

/// Null if there is none of that name.
const Intrinsic* find_intrinsic(std::string_view name);
std::vector<std::string_view> intrinsic_names();

/// What a term that is no operator stands for.
Datum evaluate(const Term& term, const Match& match, ops::Builder* builder = nullptr);

inline Datum truth(bool holds) { return std::int64_t{holds ? 1 : 0}; }
inline Datum or_nothing(Value* value) { return value != nullptr ? Datum(value) : Datum(); }
inline bool same_shape(const Value& a, const Value& b) { return a.shape() != nullptr && a.type.shape == b.type.shape; }

std::span<const Intrinsic> numeric_intrinsics();
std::span<const Intrinsic> layout_intrinsics();
std::span<const Intrinsic> slice_intrinsics();

/// `value` broadcast to the shape of `like`, or null where no value at hand gives that shape.
Value* expanded(Value& value, const Value& like, const Match& match, ops::Builder& builder);

}  // namespace lathe::core::rules
