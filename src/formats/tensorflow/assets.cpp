#include "formats/tensorflow/assets.h"

#include <fmt/core.h>

#include <charconv>

#include "base/failure.h"
#include "base/text.h"
#include "formats/tensorflow/definitions.h"

namespace lathe::core::tensorflow {
namespace {

/// What an index may mean besides a column.
constexpr std::int64_t kLineNumber = -1;
constexpr std::int64_t kWholeLine = -2;

[[noreturn]] void fail_vocabulary(const InputFile& file, std::size_t row, const std::string& cause) {
  fail("damaged-asset", "the vocabulary cannot be read: " + cause, fmt::format("{}:{}", file.name(), row + 1));
}

std::vector<std::string> lines_of(const InputFile& file, std::int64_t wanted) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(file.view(), '\n')) std::erase(lines.emplace_back(line), '\r');
  if (!lines.empty() && lines.back().empty()) lines.pop_back();
  if (std::ssize(lines) < wanted) fail_vocabulary(file, lines.size(), fmt::format("it must have {} lines", wanted));
  if (wanted >= 0) lines.resize(static_cast<std::size_t>(wanted));
  return lines;
}

template <typename T>
std::vector<T> numbers_in(const InputFile& file, const std::vector<std::string>& fields) {
  std::vector<T> numbers(fields.size());
  for (std::size_t row = 0; row < fields.size(); ++row) {
    std::string_view text = fields[row];
    while (text.starts_with(' ') || text.starts_with('+')) text.remove_prefix(1);
    while (text.ends_with(' ')) text.remove_suffix(1);
    const auto parsed = std::from_chars(text.begin(), text.end(), numbers[row]);
    if (parsed.ec != std::errc{} || parsed.ptr != text.end()) fail_vocabulary(file, row, quote(text) + " is no number");
  }
  return numbers;
}

/// `side` is `key` or `value`.
Tensor column_of(const InputFile& file, const std::vector<std::string>& lines, const Node& initializer,
                 const Node& table, const std::string& side) {
  const std::int64_t index = initializer.get_int(side + "_index", kWholeLine);
  const std::string_view delimiter = initializer.get_string("delimiter");
  const auto offset = static_cast<std::uint64_t>(initializer.get_int("offset", 0));
  std::vector<std::string> fields;
  for (const std::string& line : lines) {
    const std::vector<std::string_view> columns = split(line, delimiter.empty() ? '\t' : delimiter[0]);
    if (line.empty() || index < kWholeLine || index >= std::ssize(columns))
      fail_vocabulary(file, fields.size(), "the line has no " + side);
    fields.push_back(index == kWholeLine    ? line
                     : index == kLineNumber ? std::to_string(static_cast<std::int64_t>(fields.size() + offset))
                                            : std::string(columns[index]));
  }
  const auto type = static_cast<ElementType>(table.get_int(side + "_dtype", 0));
  Ints dims{std::ssize(fields)};
  if (type == ElementType::String) return {std::move(dims), std::move(fields)};
  if (is_integer(type)) return Tensor::from_ints(type, dims, numbers_in<std::int64_t>(file, fields));
  if (!is_float(type)) fail_vocabulary(file, 0, "its table holds neither numbers nor strings");
  return Tensor::from_reals(type, dims, numbers_in<double>(file, fields));
}

}  // namespace

lowering::Table read_vocabulary(const InputFile& file, const Node& initializer, const Node& table) {
  const std::vector<std::string> lines = lines_of(file, initializer.get_int("vocab_size", -1));
  return {column_of(file, lines, initializer, table, "key"), column_of(file, lines, initializer, table, "value")};
}

}  // namespace lathe::core::tensorflow
