// file      = { "[" ("structure" | "algebra") "]" | rule }
// rule      = [ [number] name { level | "canonical" | "on-request" } ":" ] identity

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/failure.h"
#include "base/text.h"
#include "rules/parser.h"

namespace lathe::core::rules {
namespace {

constexpr std::size_t kMaxMistakes = 50;
/// The three levels come first, in the order of `Math`.
constexpr std::string_view kQualifiers[] = {"exact", "safe", "fast", "canonical", "on-request"};
constexpr std::string_view kSections[] = {"structure", "algebra"};

/// The index of the next word among `words`.
std::size_t one_of(Scanner& in, std::span<const std::string_view> words, std::string_view expected) {
  const std::size_t start = in.offset();
  const std::string_view word = in.word(true);
  if (word.empty()) in.fail_expected(expected);
  const auto found = std::find(words.begin(), words.end(), word);
  if (found == words.end())
    in.fail(start, fmt::format("expected {}, found {}", expected, quote(word)), suggest(word, words));
  return static_cast<std::size_t>(found - words.begin());
}

void read_heading(Scanner& in, Rule& rule) {
  const auto qualifier_follows = [&] {
    Scanner ahead = in;
    return std::count(std::begin(kQualifiers), std::end(kQualifiers), ahead.word(true)) != 0;
  };
  const std::size_t start = in.offset();
  if (Scanner ahead = in; is_digits(ahead.word(true))) {
    const std::string_view digits = in.word();
    const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), rule.number);
    if (parsed.ec != std::errc() || rule.number == 0) in.fail(start, "a rule's number is from 1 to 2147483647");
  }
  if (const std::string_view name = qualifier_follows() ? "" : in.word(true); !name.empty()) rule.name = name;
  while (!in.accept(":")) {
    const std::size_t at = in.offset();
    const std::size_t index = one_of(in, kQualifiers, "exact, safe, fast or \":\"");
    if (index < 3 && rule.level) in.fail(at, "a rule has one level");
    if (index < 3) rule.level = static_cast<Math>(index);
    rule.canonical |= kQualifiers[index] == "canonical";
    rule.on_request |= kQualifiers[index] == "on-request";
  }
}

Rule read_rule(Scanner& in, std::string_view file_name, Phase phase, bool is_users) {
  Rule rule{.phase = phase, .is_users = is_users, .place = fmt::format("{}:{}", file_name, in.line())};
  if (in.has_heading()) read_heading(in, rule);
  if (rule.name.empty()) rule.name = rule.place.substr(file_name.rfind('/') + 1);
  const std::size_t start = in.offset();
  parse_identity(in, rule);
  rule.text = in.text_since(start);
  analyse(rule);
  return rule;
}

Phase read_section(Scanner& in) {
  const std::size_t index = one_of(in, kSections, "structure or algebra");
  in.expect("]");
  if (!in.at_end_of_statement()) in.fail_expected("the end of the line");
  return index == 0 ? Phase::Structure : Phase::Algebra;
}

}  // namespace

std::vector<Rule> parse_rules(std::string_view text, std::string_view file_name, bool is_users) {
  if (text.find('\0') != std::string_view::npos) {
    fail("rule-encoding", "this is not a file of rules in UTF-8: it has zero bytes", std::string(file_name),
         {"if an editor saved it as UTF-16 (\"Unicode\"), save it again as UTF-8"});
  }
  Scanner in(text, file_name);
  std::vector<Rule> rules;
  std::vector<Diagnostic> mistakes;
  Phase phase = Phase::Structure;
  while (mistakes.size() < kMaxMistakes && in.next_statement()) {
    try {
      if (in.accept("[")) {
        phase = read_section(in);
      } else {
        rules.push_back(read_rule(in, file_name, phase, is_users));
      }
    } catch (Mistake& mistake) {
      mistakes.push_back(std::move(mistake.diagnostic));
      in.skip_statement();
    }
  }
  fail_on_errors(mistakes);
  return rules;
}

}  // namespace lathe::core::rules
