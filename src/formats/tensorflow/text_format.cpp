#include "formats/tensorflow/text_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>
#include <optional>
#include <vector>

#include "base/failure.h"
#include "base/limits.h"
#include "base/real_number.h"
#include "base/text.h"
#include "formats/tensorflow/data_types.h"

namespace lathe::core::tensorflow {
namespace {

/// What a field holds. `Ignored` is parsed and dropped; the kinds after it are messages.
enum class Kind : std::uint8_t {
  Bytes,
  Integer,
  Bool,
  Float,
  Double,
  DataType,
  Ignored,
  SavedModel,
  MetaGraph,
  MetaInfo,
  Saver,
  SignatureEntry,
  Signature,
  TensorInfoEntry,
  TensorInfo,
  Graph,
  Versions,
  Node,
  AttrEntry,
  AttrValue,
  List,
  Func,
  Tensor,
  Shape,
  Dim,
  Library,
  Function,
  OpDef,
  Argument,
  TextEntry,
};

struct Field {
  Kind message;
  std::string_view name;
  std::uint32_t number;
  Kind kind;
};

using enum Kind;

// clang-format off
constexpr Field kFields[] = {
    {Graph, "node", 1, Node}, {Graph, "library", 2, Library}, {Graph, "version", 3, Integer},
    {Graph, "versions", 4, Versions}, {Graph, "debug_info", 5, Ignored},
    {Node, "name", 1, Bytes}, {Node, "op", 2, Bytes}, {Node, "input", 3, Bytes}, {Node, "device", 4, Bytes},
    {Node, "attr", 5, AttrEntry}, {Node, "experimental_debug_info", 6, Ignored},
    {Node, "experimental_type", 7, Ignored},
    {AttrEntry, "key", 1, Bytes}, {AttrEntry, "value", 2, AttrValue},
    {AttrValue, "list", 1, List}, {AttrValue, "s", 2, Bytes}, {AttrValue, "i", 3, Integer}, {AttrValue, "f", 4, Float},
    {AttrValue, "b", 5, Bool}, {AttrValue, "type", 6, DataType}, {AttrValue, "shape", 7, Shape},
    {AttrValue, "tensor", 8, Tensor}, {AttrValue, "placeholder", 9, Bytes}, {AttrValue, "func", 10, Func},
    {List, "s", 2, Bytes}, {List, "i", 3, Integer}, {List, "f", 4, Float}, {List, "b", 5, Bool},
    {List, "type", 6, DataType}, {List, "shape", 7, Shape}, {List, "tensor", 8, Tensor}, {List, "func", 9, Func},
    {Func, "name", 1, Bytes}, {Func, "attr", 2, AttrEntry},
    {Tensor, "dtype", 1, DataType}, {Tensor, "tensor_shape", 2, Shape}, {Tensor, "version_number", 3, Integer},
    {Tensor, "tensor_content", 4, Bytes}, {Tensor, "float_val", 5, Float}, {Tensor, "double_val", 6, Double},
    {Tensor, "int_val", 7, Integer}, {Tensor, "string_val", 8, Bytes}, {Tensor, "scomplex_val", 9, Float},
    {Tensor, "int64_val", 10, Integer}, {Tensor, "bool_val", 11, Bool}, {Tensor, "dcomplex_val", 12, Double},
    {Tensor, "half_val", 13, Integer}, {Tensor, "resource_handle_val", 14, Ignored},
    {Tensor, "variant_val", 15, Ignored}, {Tensor, "uint32_val", 16, Integer}, {Tensor, "uint64_val", 17, Integer},
    {Tensor, "float8_val", 18, Bytes},
    {Shape, "dim", 2, Dim}, {Shape, "unknown_rank", 3, Bool}, {Dim, "size", 1, Integer}, {Dim, "name", 2, Bytes},
    {Versions, "producer", 1, Integer}, {Library, "function", 1, Function},
    {Function, "signature", 1, OpDef}, {Function, "node_def", 3, Node}, {Function, "ret", 4, TextEntry},
    {OpDef, "name", 1, Bytes}, {OpDef, "input_arg", 2, Argument}, {OpDef, "output_arg", 3, Argument},
    {Argument, "name", 1, Bytes}, {Argument, "type", 3, DataType}, {Argument, "type_attr", 4, Bytes},
    {Argument, "number_attr", 5, Bytes}, {Argument, "type_list_attr", 6, Bytes},
    {TextEntry, "key", 1, Bytes}, {TextEntry, "value", 2, Bytes},
    {SavedModel, "saved_model_schema_version", 1, Integer}, {SavedModel, "meta_graphs", 2, MetaGraph},
    {MetaGraph, "meta_info_def", 1, MetaInfo}, {MetaGraph, "graph_def", 2, Graph}, {MetaGraph, "saver_def", 3, Saver},
    {MetaGraph, "signature_def", 5, SignatureEntry}, {MetaInfo, "tags", 4, Bytes}, {Saver, "restore_op_name", 3, Bytes},
    {SignatureEntry, "key", 1, Bytes}, {SignatureEntry, "value", 2, Signature},
    {Signature, "inputs", 1, TensorInfoEntry}, {Signature, "outputs", 2, TensorInfoEntry},
    {TensorInfoEntry, "key", 1, Bytes}, {TensorInfoEntry, "value", 2, TensorInfo},
    {TensorInfo, "name", 1, Bytes}, {TensorInfo, "dtype", 2, DataType}, {TensorInfo, "tensor_shape", 3, Shape},
};
// clang-format on

/// The messages of which `kFields` has every field, so that another name is a slip of the pen.
constexpr Kind kComplete[] = {Graph, Node, AttrEntry, AttrValue, List, Func, Tensor, Shape, Dim, TextEntry};

const Field* find_field(Kind message, std::string_view name) {
  for (const Field& field : kFields) {
    if (field.message == message && field.name == name) return &field;
  }
  return nullptr;
}

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '.' ||
         c == '+' || c == '-';
}

void put_varint(std::string& out, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void put_bytes(std::string& out, std::uint32_t number, std::string_view bytes) {
  put_varint(out, number << 3 | 2);
  put_varint(out, bytes.size());
  out += bytes;
}

template <typename T>
void put_fixed(std::string& out, std::uint32_t number, T value) {
  put_varint(out, number << 3 | (sizeof(T) == 4 ? 5 : 1));
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

std::optional<std::uint64_t> parse_integer(std::string_view word) {
  const bool negative = word.starts_with('-');
  if (negative) word.remove_prefix(1);
  const bool hexadecimal = word.starts_with("0x") || word.starts_with("0X");
  if (hexadecimal) word.remove_prefix(2);
  const int base = hexadecimal ? 16 : word.starts_with('0') ? 8 : 10;
  std::uint64_t value = 0;
  const auto result = std::from_chars(word.begin(), word.end(), value, base);
  if (result.ec != std::errc{} || result.ptr != word.end() || (negative && value > 1ULL << 63)) return std::nullopt;
  return negative ? 0 - value : value;
}

std::optional<double> parse_real(std::string_view word) {
  double value = 0;
  const auto result = core::from_chars(word.data(), word.data() + word.size(), value);
  const std::string_view suffix(result.ptr, word.data() + word.size());
  return result.ec == std::errc{} && (suffix.empty() || suffix == "f" || suffix == "F") ? std::optional(value)
                                                                                        : std::nullopt;
}

std::optional<std::uint64_t> parse_whole(Kind kind, std::string_view word) {
  if (kind == Bool && (word == "true" || word == "True" || word == "t")) return 1;
  if (kind == Bool && (word == "false" || word == "False" || word == "f")) return 0;
  if (const auto number = kind == DataType ? data_type_number(word) : std::nullopt) return *number;
  return parse_integer(word);
}

class Parser {
 public:
  Parser(std::string_view text, std::string file_name) : text_(text), file_name_(std::move(file_name)) {
    if (text_.starts_with("\xEF\xBB\xBF")) at_ = 3;
  }

  /// The next character that is no space or comment; 0 at the end.
  char peek() {
    while (at_ < text_.size()) {
      if (text_[at_] == '#') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (text_[at_] == ' ' || (text_[at_] >= '\t' && text_[at_] <= '\r')) {
        ++at_;
      } else {
        return text_[at_];
      }
    }
    return 0;
  }

  std::string_view word() {
    peek();
    const std::size_t start = at_;
    while (at_ < text_.size() && is_word_character(text_[at_])) ++at_;
    return text_.substr(start, at_ - start);
  }

  /// The fields up to `closer`, which is 0 for the whole file.
  std::string message(Kind kind, char closer, int depth) {
    if (depth > kMaxNesting) reject("messages are nested too deeply");
    std::string out;
    while (peek() != closer) {
      if (at_ == text_.size()) reject(fmt::format("the file ends where '{}' is expected", closer));
      field(kind, out, depth);
      if (!take(',')) take(';');
    }
    if (closer == 0 && at_ < text_.size()) reject("expected a field's name");
    ++at_;
    return out;
  }

 private:
  [[noreturn]] void reject(std::string cause, std::vector<std::string> notes = {}) const {
    const std::string_view before = text_.substr(0, at_);
    const std::size_t line_start = before.rfind('\n') + 1;
    fail("malformed-text", std::move(cause),
         fmt::format("{}:{}:{}", file_name_, std::count(before.begin(), before.end(), '\n') + 1,
                     before.size() - line_start + 1),
         std::move(notes));
  }

  bool take(char c) {
    if (peek() != c) return false;
    ++at_;
    return true;
  }

  Field field_named(Kind parent) {
    if (parent == Ignored && take('[')) {  // An extension, or the type of an Any.
      at_ = std::min(text_.find(']', at_), text_.size() - 1) + 1;
      return {parent, {}, 0, Ignored};
    }
    const std::string_view name = word();
    if (name.empty()) reject("expected a field's name");
    if (const Field* found = find_field(parent, name)) return *found;
    if (std::find(std::begin(kComplete), std::end(kComplete), parent) == std::end(kComplete)) {
      return {parent, name, 0, Ignored};
    }
    std::vector<std::string_view> names;
    for (const Field& other : kFields) {
      if (other.message == parent) names.push_back(other.name);
    }
    at_ -= name.size();
    reject(fmt::format("there is no field {} here", quote(name)), suggest(name, names));
  }

  void field(Kind parent, std::string& out, int depth) {
    const Field found = field_named(parent);
    take(':');
    if (!take('[')) return value(found, out, depth);
    if (take(']')) return;
    do {
      value(found, out, depth);
    } while (take(','));
    if (!take(']')) reject("expected ',' or ']'");
  }

  void value(const Field& field, std::string& out, int depth) {
    const char first = peek();
    const bool is_message = first == '{' || first == '<';
    const bool is_text = first == '"' || first == '\'';
    if (field.kind != Ignored && (is_message != (field.kind > Ignored) || is_text != (field.kind == Bytes))) {
      reject_value(field);
    }
    if (!is_message && !is_text) return scalar(field, out);
    if (is_message) ++at_;
    const std::string bytes = is_text ? text() : message(field.kind, first == '{' ? '}' : '>', depth + 1);
    if (field.kind != Ignored) put_bytes(out, field.number, bytes);
  }

  [[noreturn]] void reject_value(const Field& field) const {
    constexpr std::string_view kExpected[] = {"a quoted string", "an integer",         "true or false",
                                              "a number",        "a number",           "a type such as DT_FLOAT",
                                              "a value",         "a message in braces"};
    const auto index = std::min(static_cast<std::size_t>(field.kind), std::size(kExpected) - 1);
    reject(fmt::format("the field {} takes {}", quote(field.name), kExpected[index]));
  }

  void scalar(const Field& field, std::string& out) {
    const std::string_view spelt = word();
    if (field.kind == Ignored && !spelt.empty()) return;
    if (field.kind == Float || field.kind == Double) {
      if (const auto real = parse_real(spelt)) {
        return field.kind == Float ? put_fixed(out, field.number, static_cast<float>(*real))
                                   : put_fixed(out, field.number, *real);
      }
    } else if (const auto whole = parse_whole(field.kind, spelt)) {
      put_varint(out, field.number << 3);
      return put_varint(out, *whole);
    }
    at_ -= spelt.size();
    reject_value(field);
  }

  /// Adjacent literals are one string.
  std::string text() {
    std::string out;
    for (char mark = peek(); mark == '"' || mark == '\''; mark = peek()) {
      for (++at_; current() != mark;) {
        const char c = text_[at_++];
        c == '\\' ? escape(out) : out.push_back(c);
      }
      ++at_;
    }
    return out;
  }

  char current() const {
    if (at_ >= text_.size() || text_[at_] == '\n') reject("a string is not closed");
    return text_[at_];
  }

  unsigned digits(std::size_t most, int base) {
    const std::string_view spelt = text_.substr(at_, most);
    unsigned value = 0;
    const auto result = std::from_chars(spelt.begin(), spelt.end(), value, base);
    if (result.ec != std::errc{}) reject("a string has an unknown escape");
    at_ += static_cast<std::size_t>(result.ptr - spelt.begin());
    return value;
  }

  void escape(std::string& out) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"?";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"?";
    const char c = current();
    if (c >= '0' && c <= '7') return out.push_back(static_cast<char>(digits(3, 8)));
    ++at_;
    if (c == 'x' || c == 'X') return out.push_back(static_cast<char>(digits(2, 16)));
    if (c == 'u' || c == 'U') return put_utf8(out, digits(c == 'u' ? 4 : 8, 16));
    if (kLetters.find(c) == std::string_view::npos) reject("a string has an unknown escape");
    out.push_back(kMeanings[kLetters.find(c)]);
  }

  static void put_utf8(std::string& out, unsigned code) {
    if (code < 0x80) return out.push_back(static_cast<char>(code));
    int rest = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    out.push_back(static_cast<char>(0xFF80U >> rest | code >> 6 * rest));
    while (rest-- > 0) out.push_back(static_cast<char>(0x80U | (code >> 6 * rest & 0x3FU)));
  }

  std::string_view text_;
  std::string file_name_;
  std::size_t at_ = 0;
};

}  // namespace

Message text_message(std::string_view text) {
  Parser parser(text, {});
  const std::string_view name = parser.word();
  const char next = parser.peek();
  if (next != ':' && next != '{' && next != '<') return Message::None;
  if (find_field(SavedModel, name) != nullptr) return Message::SavedModel;
  return name == "node" || name == "library" || name == "versions" ? Message::GraphDef : Message::None;
}

std::string text_to_binary(std::string_view text, Message message, const std::string& file_name) {
  return Parser(text, file_name).message(message == Message::SavedModel ? SavedModel : Graph, 0, 0);
}

}  // namespace lathe::core::tensorflow
