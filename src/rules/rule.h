#pragma once

// A rule as the parser leaves it. docs/rules.md describes the language.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ops/settings.h"
#include "rewrite/rewriter.h"

namespace lathe::core::rules {

using ops::Datum;
using rewrite::Phase;

struct Intrinsic;

/// A place in a pattern, by its index.
using SlotId = std::uint8_t;
inline constexpr std::size_t kMaxSlots = 64;

/// What stands before an operator's operands.
struct Operation {
  std::vector<Op> ops;  // The alternatives; `Op::Other` alone for an operator of another domain.
  std::string domain;
  std::string type;
  bool floats_only = false;  // RealDiv.

  bool is_custom() const { return ops.front() == Op::Other; }
  bool is_elementwise() const;
};

/// A part of a rule's right side, or of a guard.
struct Term {
  enum class Kind : std::uint8_t {
    Literal,   // `literal`.
    Matched,   // The value in `slot`.
    Setting,   // The setting `name` of the node in `slot`.
    Call,      // `intrinsic` on `operands`.
    Operator,  // `operation` on `operands`.
    Like,      // The operator of the node in `slot`, on `operands`.
  };

  Kind kind = Kind::Literal;
  Datum literal;
  SlotId slot = 0;
  std::string name;
  const Intrinsic* intrinsic = nullptr;
  Operation operation;
  std::vector<Term> operands;
  bool open_ended = false;        // The operands end in `...`.
  std::vector<Term> settings;     // Each under its `key`.
  std::string key;                // Which setting of its operator this term gives.
  std::vector<SlotId> namesakes;  // The nodes that an operator inherits its other settings from, outermost first.
  std::optional<SlotId> leaves;   // The reduction that a constant is moved out of.
};

/// A part of a rule's left side.
struct Slot {
  enum class Kind : std::uint8_t { Variable, Constant, Number, Operator };

  Kind kind = Kind::Variable;
  std::string name;  // `A`, `const1` or a label; may be empty.
  SlotId first = 0;  // The first slot of this name.
  SlotId parent = 0;
  double number = 0;
  Operation operation;
  std::vector<SlotId> operands;
  bool open_ended = false;
  std::vector<Term> settings;  // What the node's settings must be, each under its `key`.
};

/// What a rule looks for.
struct Template {
  std::vector<Slot> slots;  // The root first, and each operator before its operands.
  std::vector<Term> guards;
};

/// How the engine knows that a result has the shape of what it replaces.
enum class ShapeProof : std::uint8_t {
  Broadcast,  // All is element-wise, so it is enough that the operands which are dropped widened nothing.
  Inferred,   // The two inferred shapes must be provably equal.
  Guards,     // The guards of a built-in rule see to it.
};

struct Rule {
  std::string name;
  int number = 0;
  std::optional<Math> level;  // As written; where it is not, the checker finds it.
  Phase phase = Phase::Structure;
  bool canonical = false;  // Steps toward a canonical form, so it may leave the cost as it is.
  bool on_request = false;
  bool is_users = false;
  std::string text;   // From the pattern on.
  std::string place;  // `file:line`.

  Template pattern;
  Term result;
  ShapeProof shape_proof = ShapeProof::Inferred;
  std::vector<SlotId> dropped;  // The pattern's leaves that the result does without, and the others.
  std::vector<SlotId> retained;

  // What the checker found out about a user's rule.
  bool floats_only = false;
  int since_opset = 0;
  bool unchecked = false;
};

/// Works out `shape_proof`, `dropped`, `retained` and the constants that leave a reduction.
void analyse(Rule& rule);

bool has_custom_operator(const Term& term);

/// Whether `holds` is true of each operator on the two sides, and the right side calls no intrinsic.
bool all_operations(const Rule& rule, bool (*holds)(const Operation&));

/// The number of operators in the pattern, and in a term where they do not work on constants alone.
std::size_t operator_count(const Template& pattern);
std::size_t operator_count(const Term& term, const Template& pattern);

}  // namespace lathe::core::rules
