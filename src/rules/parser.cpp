// identity  = pattern "=" term [ guards ]
// pattern   = [ letter "@" ] ( letter | constN | number | operators [ settings ] "(" patterns [ "..." ] ")" )
// operators = operator { "|" operator }
// settings  = "[" name "=" term { "," name "=" term } "]"
// term      = letter | constN | name | literal | ( operator | letter ) [ settings ] "(" terms [ "..." ] ")"
//           | intrinsic "(" terms ")"
// guards    = "if" guard { ( "and" | "," ) guard }
// guard     = term [ ( "==" | "!=" | "<=" | ">=" | "<" | ">" ) term ]

#include "rules/parser.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "rules/intrinsics.h"
#include "rules/vocabulary.h"

namespace lathe::core::rules {
namespace {

constexpr std::size_t kMaxTerms = 256;

bool is_letter(std::string_view word) { return word.size() == 1 && word[0] >= 'A' && word[0] <= 'Z'; }
bool is_constant_name(std::string_view word) { return word.starts_with("const") && is_digits(word.substr(5)); }

/// Where a term stands, which decides what it may be.
enum class Role { Operand, Datum };

class Parser {
 public:
  Parser(Scanner& scanner, Template& pattern, bool is_users) : in_(scanner), pattern_(pattern), is_users_(is_users) {}

  void left_side() {
    const std::size_t start = in_.offset();
    slot(0);
    if (pattern_.slots[0].kind != Slot::Kind::Operator)
      in_.fail(start, "a pattern starts with an operator, as in Neg(A)");
  }

  Term term(Role role) {
    const std::size_t start = in_.offset();
    if (++term_count_ > kMaxTerms) in_.fail(start, fmt::format("a rule has at most {} terms", kMaxTerms));
    if (auto value = literal()) {
      if (role == Role::Operand && ops::to_number(*value) == std::nullopt && !std::holds_alternative<Ints>(*value)) {
        in_.fail(start, "text cannot be an operand");
      }
      return Term{.literal = std::move(*value)};
    }
    const std::string_view word = in_.word();
    if (word.empty()) in_.fail_expected("an operator, a variable or a number");
    if (in_.peek() != '(' && in_.peek() != '[') return reference(word, start, role);
    if (const Intrinsic* intrinsic = find_intrinsic(word)) return call(*intrinsic, start, role);
    if (role == Role::Operand) return operator_term(word, start);
    in_.fail(start, fmt::format("there is no guard or function {}", quote(word)), suggest(word, intrinsic_names()));
  }

  void guards() {
    if (in_.accept_word("if")) {
      do {
        pattern_.guards.push_back(guard());
      } while (in_.accept_word("and") || in_.accept(","));
    }
    if (!in_.at_end_of_statement())
      in_.fail_expected(pattern_.guards.empty() ? "\"if\" or the end of the line" : "\"and\"");
  }

 private:
  std::optional<SlotId> find_slot(std::string_view name) const {
    for (std::size_t id = 0; id < pattern_.slots.size(); ++id) {
      if (pattern_.slots[id].name == name) return static_cast<SlotId>(id);
    }
    return std::nullopt;
  }

  SlotId add_slot(SlotId parent) {
    if (pattern_.slots.size() == kMaxSlots)
      in_.fail(in_.offset(), fmt::format("a pattern has at most {} terms", kMaxSlots));
    const auto id = static_cast<SlotId>(pattern_.slots.size());
    pattern_.slots.push_back({.first = id, .parent = parent});
    if (id != 0) pattern_.slots[parent].operands.push_back(id);
    return id;
  }

  void name_slot(SlotId id, std::string_view name) {
    pattern_.slots[id].first = find_slot(name).value_or(id);
    pattern_.slots[id].name = name;
  }

  void slot(SlotId parent) {
    const SlotId id = add_slot(parent);
    std::size_t start = in_.offset();
    std::optional<Datum> number = in_.number();
    std::string_view word = number ? "" : in_.word();
    if (is_letter(word) && in_.accept("@")) {
      name_slot(id, word);
      start = in_.offset();
      number = in_.number();
      word = number ? "" : in_.word();
      if (is_letter(word) || is_constant_name(word)) in_.fail(start, "a label goes on an operator or a number");
    }
    if (number) {
      pattern_.slots[id].kind = Slot::Kind::Number;
      pattern_.slots[id].number = ops::to_number(*number).value_or(0);
    } else if (word.empty()) {
      in_.fail_expected("an operator, a variable or a number");
    } else if (const char next = in_.peek(); next == '(' || next == '[' || next == '|') {
      operator_slot(id, word, start);
    } else if (is_letter(word) || is_constant_name(word)) {
      pattern_.slots[id].kind = is_letter(word) ? Slot::Kind::Variable : Slot::Kind::Constant;
      name_slot(id, word);
    } else {
      fail_as_variable(word, start);
    }
  }

  [[noreturn]] void fail_as_variable(std::string_view word, std::size_t start) {
    if (find_operation(word)) in_.fail_expected("\"(\"");
    in_.fail(start, fmt::format("{} is no variable", quote(word)),
             {"one capital letter stands for any value, and const1, const2 and so on for any constant"});
  }

  Operation operation(std::string_view word, std::size_t start) const {
    auto found = find_operation(word);
    if (!found) in_.fail(start, fmt::format("there is no operator {}", quote(word)), suggest_operation(word));
    return std::move(*found);
  }

  void operator_slot(SlotId id, std::string_view word, std::size_t start) {
    if (word == kRsqrt) {
      pattern_.slots[id].kind = Slot::Kind::Operator;
      pattern_.slots[id].operation.ops = {Op::Reciprocal};
      id = add_slot(id);
      word = "Sqrt";
    }
    Operation found = operation(word, start);
    while (in_.accept("|")) {
      const std::size_t at = in_.offset();
      const Operation other = operation(in_.word(), at);
      if (found.is_custom() || other.is_custom() || found.floats_only || other.floats_only) {
        in_.fail(at, "only standard operators can be alternatives");
      }
      found.ops.insert(found.ops.end(), other.ops.begin(), other.ops.end());
    }
    pattern_.slots[id].kind = Slot::Kind::Operator;
    pattern_.slots[id].settings = settings(found, id);
    const bool open_ended = operands([&] { slot(id); });
    require_arity(found, pattern_.slots[id].operands.size(), open_ended, word, start);
    pattern_.slots[id].open_ended = open_ended;
    pattern_.slots[id].operation = std::move(found);
  }

  /// Returns whether they end in `...`.
  template <typename Read>
  bool operands(const Read& read) {
    in_.expect("(");
    bool open_ended = false;
    do {
      open_ended = in_.accept("...");
      if (!open_ended) read();
    } while (!open_ended && in_.accept(","));
    in_.expect(")", open_ended ? "" : "\",\" or \")\"");
    return open_ended;
  }

  void require_arity(const Operation& found, std::size_t count, bool open_ended, std::string_view word,
                     std::size_t start) {
    const Op op = found.ops.front();
    const ops::Signature* signature = is_users_ ? ops::find_signature(op, ops::newest_opset()) : nullptr;
    if (signature == nullptr) return;
    const auto least = static_cast<std::size_t>(ops::has_trait(op, ops::kSettingInputs) ? 1 : signature->min_inputs);
    const auto most = static_cast<std::size_t>(signature->max_inputs);
    if (count <= most && (count >= least || open_ended)) return;
    const char* bound = least == most ? "" : count < least ? "at least " : "at most ";
    in_.fail(start, fmt::format("{} takes {}{}, not {}", word, bound, counted(count < least ? least : most, "operand"),
                                count));
  }

  /// In a pattern, `binder` is the operator's slot: there a new name binds the setting.
  std::vector<Term> settings(const Operation& of, std::optional<SlotId> binder) {
    std::vector<Term> terms;
    if (!in_.accept("[")) return terms;
    do {
      const std::size_t start = in_.offset();
      const std::string_view key = in_.word();
      if (key.empty()) in_.fail_expected("the name of an attribute");
      require_setting(of, key, start);
      in_.expect("=");
      if (auto value = binder ? wanted_setting(*binder, key) : term(Role::Datum)) {
        value->key = key;
        terms.push_back(std::move(*value));
      }
    } while (in_.accept(","));
    in_.expect("]", "\",\" or \"]\"");
    return terms;
  }

  void require_setting(const Operation& of, std::string_view key, std::size_t start) const {
    if (of.is_custom() || !is_users_) return;
    for (const Op op : of.ops) {
      const std::vector<std::string_view> names = ops::setting_names(op);
      if (std::find(names.begin(), names.end(), key) != names.end()) continue;
      in_.fail(start, fmt::format("{} has no attribute {}", to_string(op), quote(key)), suggest(key, names));
    }
  }

  std::optional<Term> wanted_setting(SlotId id, std::string_view key) {
    if (auto value = literal()) return Term{.literal = std::move(*value)};
    const std::size_t start = in_.offset();
    const std::string_view name = in_.word();
    if (name.empty() || name[0] < 'a' || name[0] > 'z' || is_constant_name(name)) {
      in_.fail(start,
               "expected a number, a list, text in quotes, or a name in lower case that stands for the attribute");
    }
    if (const Term* earlier = find_binding(name)) return *earlier;
    bindings_.emplace_back(name, Term{.kind = Term::Kind::Setting, .slot = id, .name = std::string(key)});
    return std::nullopt;
  }

  const Term* find_binding(std::string_view name) const {
    const auto found = std::find_if(bindings_.begin(), bindings_.end(), [&](const auto& b) { return b.first == name; });
    return found != bindings_.end() ? &found->second : nullptr;
  }

  std::optional<Datum> literal() {
    if (auto text = in_.quoted()) return Datum(std::move(*text));
    if (!in_.accept("[")) return in_.number();
    Ints list;
    while (!in_.accept("]")) {
      if (!list.empty()) in_.expect(",", "\",\" or \"]\"");
      const std::size_t start = in_.offset();
      const Datum number = in_.number().value_or(Datum());
      if (!std::holds_alternative<std::int64_t>(number)) in_.fail(start, "a list holds integers");
      list.push_back(std::get<std::int64_t>(number));
    }
    return Datum(std::move(list));
  }

  Term reference(std::string_view word, std::size_t start, Role role) {
    if (const auto id = find_slot(word)) return Term{.kind = Term::Kind::Matched, .slot = *id};
    if (const Term* binding = find_binding(word)) return *binding;
    if (const auto type = element_type_from_name(word); type && role == Role::Datum) {
      return Term{.literal = static_cast<std::int64_t>(*type)};
    }
    if (role == Role::Operand && !is_letter(word) && !is_constant_name(word)) fail_as_variable(word, start);
    in_.fail(start, fmt::format("{} does not occur in the pattern", quote(word)));
  }

  Term call(const Intrinsic& intrinsic, std::size_t start, Role role) {
    if ((intrinsic.gives == Gives::Value) != (role == Role::Operand)) {
      in_.fail(start, fmt::format("{} cannot stand {}", intrinsic.name,
                                  role == Role::Operand ? "for an operand" : "in a guard or for an attribute"));
    }
    Term made{.kind = Term::Kind::Call, .intrinsic = &intrinsic};
    const bool open_ended = operands([&] {
      const std::size_t at = in_.offset();
      const char wanted = made.operands.size() < intrinsic.takes.size() ? intrinsic.takes[made.operands.size()] : '*';
      const Term& given = made.operands.emplace_back(term(Role::Datum));
      const bool is_value = given.kind == Term::Kind::Matched;
      if (wanted == 'l' && is_value) in_.fail(at, "expected a list, or a name that stands for an attribute");
      if (wanted == 'v' && !is_value) in_.fail(at, "expected a variable of the pattern");
      if (wanted == 'n' && (!is_value || pattern_.slots[given.slot].kind != Slot::Kind::Operator)) {
        in_.fail(at, "expected the label of an operator, as Y is in Y@Reshape(A)");
      }
    });
    if (open_ended || made.operands.size() != intrinsic.takes.size()) {
      in_.fail(start, fmt::format("{} takes {}", intrinsic.name, counted(intrinsic.takes.size(), "argument")));
    }
    return made;
  }

  Term operator_term(std::string_view word, std::size_t start) {
    if (word == kRsqrt) {
      Term outer{.kind = Term::Kind::Operator, .operation = {{Op::Reciprocal}}};
      outer.operands.push_back(operator_term("Sqrt", start));
      return outer;
    }
    Term made{.kind = Term::Kind::Operator};
    if (const auto label = find_slot(word); label && pattern_.slots[*label].kind == Slot::Kind::Operator) {
      made = {.kind = Term::Kind::Like,
              .slot = *label,
              .operation = pattern_.slots[*label].operation,
              .namesakes = {*label}};
    } else {
      made.operation = operation(word, start);
      if (made.operation.ops.size() > 1) {
        in_.fail(start, "the right side needs one operator",
                 {fmt::format("write Y@{}(...) on the left, and Y(...) here", word)});
      }
      made.namesakes = namesakes(made.operation);
    }
    made.settings = settings(made.operation, std::nullopt);
    made.open_ended = operands([&] { made.operands.push_back(term(Role::Operand)); });
    if (made.open_ended && (made.namesakes.size() != 1 || !pattern_.slots[made.namesakes[0]].open_ended)) {
      in_.fail(start,
               "\"...\" stands for the rest of the operands of one such operator on the left, and there is none");
    }
    require_arity(made.operation, made.operands.size(), made.open_ended, word, start);
    return made;
  }

  std::vector<SlotId> namesakes(const Operation& of) const {
    std::vector<SlotId> found;
    for (std::size_t id = 0; id < pattern_.slots.size(); ++id) {
      const Operation& other = pattern_.slots[id].operation;
      if (other.ops == of.ops && other.domain == of.domain && other.type == of.type)
        found.push_back(static_cast<SlotId>(id));
    }
    return found;
  }

  Term guard() {
    const std::size_t start = in_.offset();
    Term left = term(Role::Datum);
    for (const std::string_view sign : {"==", "!=", "<=", ">=", "<", ">"}) {
      if (!in_.accept(sign)) continue;
      return Term{.kind = Term::Kind::Call,
                  .intrinsic = find_intrinsic(sign),
                  .operands = {std::move(left), term(Role::Datum)}};
    }
    if (left.kind != Term::Kind::Call || left.intrinsic->gives != Gives::Truth) {
      in_.fail(start, "a guard is a comparison, or a test such as positive(A)");
    }
    return left;
  }

  Scanner& in_;
  Template& pattern_;
  bool is_users_;  // The tests check the built-in rules, so that each start need not.
  std::vector<std::pair<std::string_view, Term>> bindings_;
  std::size_t term_count_ = 0;
};

}  // namespace

void parse_identity(Scanner& in, Rule& rule) {
  Parser parser(in, rule.pattern, rule.is_users);
  parser.left_side();
  in.expect("=");
  rule.result = parser.term(Role::Operand);
  parser.guards();
}

Template parse_pattern(std::string_view text) {
  Scanner in(text, "pattern");
  Template pattern;
  try {
    in.next_statement();
    Parser parser(in, pattern, true);
    parser.left_side();
    parser.guards();
    if (in.next_statement()) in.fail_expected("the end of the pattern");
  } catch (Mistake& mistake) {
    throw Error({std::move(mistake.diagnostic)}, Error::Kind::Usage);
  }
  return pattern;
}

}  // namespace lathe::core::rules
