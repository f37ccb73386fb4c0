#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/error.h"
#include "ops/settings.h"

namespace lathe::core::rules {

using ops::Datum;

inline bool is_digits(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == word.npos;
}

/// What `Scanner::fail` throws.
struct Mistake {
  Diagnostic diagnostic;
};

/// Reads the words and signs of rules, a statement at a time. A statement is a line, and goes on where the line ends
/// in `,`, `(` or `=`, or the next one starts with `=`, `if` or `and`. Each reading function skips blanks first.
class Scanner {
 public:
  Scanner(std::string_view text, std::string_view file_name);

  /// Moves past blank lines and comments; false at the end of the text.
  bool next_statement();
  /// Moves past what is left of the statement.
  void skip_statement();
  bool at_end_of_statement();

  /// Where the next word or sign starts.
  std::size_t offset();
  /// The next character; 0 at the end of the statement.
  char peek();
  bool accept(std::string_view sign);
  bool accept_word(std::string_view word);
  /// `expected` says what may stand here, if more than `sign` may.
  void expect(std::string_view sign, std::string_view expected = {});

  /// Letters, digits, `_` and inner dots, and dashes too if asked for; empty if there is none.
  std::string_view word(bool with_dashes = false);
  /// An integer or a real, as it is spelt; `inf` is one.
  std::optional<Datum> number();
  /// What stands between double quotes.
  std::optional<std::string> quoted();
  /// Whether a colon comes before the first bracket.
  bool has_heading();

  /// What was read from `start` on, in one line.
  std::string text_since(std::size_t start) const;
  /// The line that the statement starts on, from 1.
  std::size_t line() const { return line_; }

  /// The diagnostic shows the line, and a caret under `at`.
  [[noreturn]] void fail(std::size_t at, std::string message, std::vector<std::string> notes = {}) const;
  [[noreturn]] void fail_expected(std::string_view expected);

 private:
  char at(std::size_t position) const { return position < text_.size() ? text_[position] : '\0'; }
  bool is_line_end(std::size_t position) const;
  bool word_at(std::size_t position, std::string_view word) const;
  std::size_t after_blanks(std::size_t position) const;
  std::size_t after_blank_lines(std::size_t position) const;
  std::size_t count_lines(std::size_t from, std::size_t to) const;
  void skip();

  std::string_view text_;
  std::string_view file_name_;
  std::size_t position_ = 0;
  std::size_t read_until_ = 0;  // The end of the last word or sign.
  std::size_t statement_ = 0;
  std::size_t line_ = 1;
};

}  // namespace lathe::core::rules
