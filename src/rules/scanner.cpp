#include "rules/scanner.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/failure.h"
#include "base/real_number.h"
#include "base/text.h"

namespace lathe::core::rules {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
/// So much of a long line is shown on each side of the caret.
constexpr std::size_t kContext = 100;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_character(char c) { return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool starts_character(char c) { return (static_cast<unsigned char>(c) & 0xc0) != 0x80; }

std::size_t width(std::string_view text) {
  return static_cast<std::size_t>(std::count_if(text.begin(), text.end(), starts_character));
}

std::string shown(std::string_view text) {
  std::string plain(text);
  std::replace(plain.begin(), plain.end(), '\t', ' ');
  return printable(plain);
}

}  // namespace

Scanner::Scanner(std::string_view text, std::string_view file_name) : text_(text), file_name_(file_name) {
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
}

bool Scanner::is_line_end(std::size_t position) const {
  return position >= text_.size() || text_[position] == '\n' || text_[position] == '\r';
}

bool Scanner::word_at(std::size_t position, std::string_view word) const {
  const char next = at(position + word.size());
  return text_.substr(position).starts_with(word) && !is_word_character(next) && next != '-' && next != ':';
}

std::size_t Scanner::after_blanks(std::size_t position) const {
  while (true) {
    const char c = at(position);
    if (c == ' ' || c == '\t') {
      ++position;
    } else if (c == kNoBreakSpace[0] && at(position + 1) == kNoBreakSpace[1]) {
      position += kNoBreakSpace.size();
    } else if (c == '#' || (c == '/' && at(position + 1) == '/')) {
      while (!is_line_end(position)) ++position;
    } else {
      return position;
    }
  }
}

std::size_t Scanner::after_blank_lines(std::size_t position) const {
  position = after_blanks(position);
  while (position < text_.size() && is_line_end(position)) position = after_blanks(position + 1);
  return position;
}

std::size_t Scanner::count_lines(std::size_t from, std::size_t to) const {
  std::size_t count = 0;
  for (std::size_t i = from; i < to; ++i) count += text_[i] == '\n' || (text_[i] == '\r' && at(i + 1) != '\n') ? 1 : 0;
  return count;
}

void Scanner::skip() {
  position_ = after_blanks(position_);
  if (!is_line_end(position_) || read_until_ <= statement_) return;
  const std::size_t next = after_blank_lines(position_);
  const bool is_open = std::string_view(",(=").find(text_[read_until_ - 1]) != std::string_view::npos;
  if (next < text_.size() && (is_open || at(next) == '=' || word_at(next, "if") || word_at(next, "and")))
    position_ = next;
}

bool Scanner::next_statement() {
  position_ = after_blank_lines(position_);
  line_ += count_lines(statement_, position_);
  statement_ = read_until_ = position_;
  return position_ < text_.size();
}

void Scanner::skip_statement() {
  while (!at_end_of_statement()) read_until_ = ++position_;
}

bool Scanner::at_end_of_statement() { return is_line_end(offset()); }

std::size_t Scanner::offset() {
  skip();
  return position_;
}

char Scanner::peek() { return at_end_of_statement() ? '\0' : text_[position_]; }

bool Scanner::accept(std::string_view sign) {
  if (!text_.substr(offset()).starts_with(sign)) return false;
  read_until_ = position_ += sign.size();
  return true;
}

bool Scanner::accept_word(std::string_view word) { return word_at(offset(), word) && accept(word); }

void Scanner::expect(std::string_view sign, std::string_view expected) {
  if (!accept(sign)) fail_expected(expected.empty() ? quote(sign) : expected);
}

std::string_view Scanner::word(bool with_dashes) {
  const std::size_t start = offset();
  const auto joins = [&](char c) { return (c == '.' || (with_dashes && c == '-')) && position_ > start; };
  while (is_word_character(at(position_)) || (joins(at(position_)) && is_word_character(at(position_ + 1)))) {
    read_until_ = ++position_;
  }
  return text_.substr(start, position_ - start);
}

std::optional<Datum> Scanner::number() {
  const std::size_t start = offset();
  const std::size_t body = start + (at(start) == '-' || at(start) == '+' ? 1 : 0);
  if (word_at(body, "inf")) {
    read_until_ = position_ = body + 3;
    return at(start) == '-' ? -HUGE_VAL : HUGE_VAL;
  }
  if (!is_digit(at(body)) && !(at(body) == '.' && is_digit(at(body + 1)))) return std::nullopt;
  const char* first = text_.data() + (at(start) == '+' ? body : start);
  const char* last = text_.data() + text_.size();
  double real = 0;
  std::int64_t integer = 0;
  const auto as_real = core::from_chars(first, last, real);
  const auto as_integer = std::from_chars(first, last, integer);
  if (as_real.ec != std::errc()) fail(start, "this number is too large or too small");
  read_until_ = position_ = static_cast<std::size_t>(as_real.ptr - text_.data());
  return as_integer.ec == std::errc() && as_integer.ptr == as_real.ptr ? Datum(integer) : Datum(real);
}

std::optional<std::string> Scanner::quoted() {
  const std::size_t start = offset();
  if (at(start) != '"') return std::nullopt;
  std::size_t end = start + 1;
  while (!is_line_end(end) && text_[end] != '"') ++end;
  if (at(end) != '"') fail(start, "this text has no closing quote");
  read_until_ = position_ = end + 1;
  return std::string(text_.substr(start + 1, end - start - 1));
}

bool Scanner::has_heading() { return at(text_.find_first_of(":([=#\r\n", offset())) == ':'; }

std::string Scanner::text_since(std::size_t start) const {
  std::string text;
  bool in_quotes = false;
  for (std::size_t i = start; i < read_until_;) {
    const std::size_t next = in_quotes ? i : after_blank_lines(i);
    in_quotes ^= next == i && text_[i] == '"';
    text += next > i ? ' ' : text_[i];
    i = std::max(next, i + 1);
  }
  return text;
}

void Scanner::fail(std::size_t at, std::string message, std::vector<std::string> notes) const {
  std::size_t start = at;
  std::size_t end = at;
  while (start > 0 && !is_line_end(start - 1)) --start;
  while (!is_line_end(end) && (end < at + kContext || !starts_character(text_[end]))) ++end;
  const std::size_t column = width(text_.substr(start, at - start)) + 1;
  while (start + kContext < at || (start < at && !starts_character(text_[start]))) ++start;
  const std::string before = shown(text_.substr(start, at - start));
  notes.insert(notes.begin(), {before + shown(text_.substr(at, end - at)), std::string(width(before), ' ') + '^'});
  const std::string place = fmt::format("{}:{}:{}", file_name_, line_ + count_lines(statement_, at), column);
  throw Mistake{error("rule-syntax", std::move(message), place, std::move(notes))};
}

void Scanner::fail_expected(std::string_view expected) {
  if (at_end_of_statement()) fail(read_until_, fmt::format("expected {}, found the end of the line", expected));
  std::size_t end = position_ + 1;
  while (!starts_character(at(end)) || (is_word_character(at(end - 1)) && is_word_character(at(end)))) ++end;
  fail(position_, fmt::format("expected {}, found {}", expected, quote(text_.substr(position_, end - position_))));
}

}  // namespace lathe::core::rules
