// Strings, as far as ONNX's operators reach, and lookup tables.

#include <algorithm>
#include <cctype>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "formats/lowering/tables.h"
#include "formats/tensorflow/lower/site.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

using enum ElementType;
using Texts = std::vector<std::string>;

Value* text_constant(Builder& b, std::string_view text, Ints dims = {}) {
  return b.constant(Tensor(std::move(dims), Texts{std::string(text)}));
}

std::string text_of(const Value* value, const std::string& what) {
  const Tensor* constant = value->constant();
  if (constant == nullptr || constant->type() != String || constant->count() != 1)
    refuse(what + " must be one constant string");
  return constant->strings()[0];
}

Value* appended(Builder& b, Value* head, Value* tail) {
  require_opset(b, 20, "StringConcat");
  return b.op(Op::StringConcat, {head, tail});
}

/// The parts of each text of a vector, as rows that are filled up with empty texts, and their numbers.
Values cut_at(Builder& b, Value* texts, const std::string& delimiter) {
  require_opset(b, 20, "StringSplit");
  return b.node(Op::StringSplit, {texts}, {{"delimiter", delimiter}}, 2)->outputs();
}

/// ONNX cannot replace, so the texts of a vector are cut at `old` and joined again.
Value* with_replaced(Builder& b, Value* texts, const std::string& old, const std::string& replacement) {
  const Values parts = cut_at(b, texts, old);
  const LoopBody append = [&](Builder& inner, const Values& so_far) {
    Value* column = inner.graph().inputs()[0];
    Value* joined = appended(inner, so_far[0], gather(inner, parts[0], column, 1));
    if (replacement.empty()) return Values{joined};
    Value* has_more = inner.op(Op::Less, {inner.op(Op::Add, {column, inner.scalar(Int64, 1)}), parts[1]});
    return Values{
        appended(inner, joined, select(inner, has_more, text_constant(inner, replacement), text_constant(inner, "")))};
  };
  Value* nothing = fill(b, shape_of(b, texts), text_constant(b, ""));
  return while_loop(b, {{nothing}}, {}, append, as_scalar(b, sizes_of(b, parts[0], {1})))[0];
}

[[noreturn]] void refuse_pattern() { refuse("its pattern is neither plain text nor one set of ASCII characters"); }

/// Takes one character off the front of a regular expression, where it stands for itself.
char take_character(std::string_view& pattern, std::string_view special) {
  const bool is_escaped = pattern.size() > 1 && pattern[0] == '\\';
  const char taken = pattern[is_escaped ? 1 : 0];
  pattern.remove_prefix(is_escaped ? 2 : 1);
  if (!is_escaped && special.find(taken) != std::string_view::npos) refuse_pattern();
  if (!is_escaped || std::isalnum(static_cast<unsigned char>(taken)) == 0) return taken;
  constexpr std::string_view kLetters = "tnvfr";
  if (kLetters.find(taken) == std::string_view::npos) refuse_pattern();
  return static_cast<char>('\t' + kLetters.find(taken));
}

/// The texts that a pattern matches: itself, or each character of a set such as `[a-c!]`.
Texts matches_of(std::string_view pattern) {
  if (pattern.empty() || pattern.starts_with("[^") || pattern.find("[:") != std::string_view::npos) refuse_pattern();
  if (!pattern.starts_with('[') || !pattern.ends_with(']')) {
    std::string text;
    while (!pattern.empty()) text += take_character(pattern, R"(\.+*?()|[]{}^$)");
    return {text};
  }
  Texts characters;
  for (pattern = pattern.substr(1, pattern.size() - 2); !pattern.empty();) {
    const auto first = static_cast<unsigned char>(take_character(pattern, "\\]"));
    const bool is_range = pattern.size() > 1 && pattern[0] == '-';
    if (is_range) pattern.remove_prefix(1);
    const auto last = is_range ? static_cast<unsigned char>(take_character(pattern, "\\]")) : first;
    if (last > 127 || last < first) refuse_pattern();
    for (int code = first; code <= last; ++code) characters.emplace_back(1, static_cast<char>(code));
  }
  std::sort(characters.begin(), characters.end());
  characters.erase(std::unique(characters.begin(), characters.end()), characters.end());
  return characters;
}

Value* replace_matches(const Site& s) {
  const bool is_static = s.node.inputs().size() == 1;
  const std::string pattern = is_static ? std::string(s.text("pattern")) : text_of(s.in(1), "the pattern");
  const std::string replacement = is_static ? std::string(s.text("rewrite")) : text_of(s.in(2), "the replacement");
  if (!s.flag("replace_global") || replacement.find('\\') != std::string::npos)
    refuse("it replaces only the first match, or with a part of the match");
  Texts matches = matches_of(pattern);
  std::erase(matches, replacement);
  // They are replaced one after the other, so none may come up anew.
  const auto comes_up = [&](const std::string& match) { return replacement.find(match) != std::string::npos; };
  if (matches.size() > 1 && std::any_of(matches.begin(), matches.end(), comes_up))
    refuse("its replacement has a match in it");
  Value* texts = s.b.reshape(s.in(0), {-1});
  for (const std::string& match : matches) texts = with_replaced(s.b, texts, match, replacement);
  return reshape(s.b, texts, shape_of(s.b, s.in(0)));
}

/// Gives a sparse tensor: the coordinates of the parts, the parts, and the shape.
Values split_texts(const Site& s) {
  if (s.integer("maxsplit") > 0) refuse("the number of its parts is limited");
  const std::string separator = text_of(s.in(1), "the separator");
  Value* texts = with_rank(s.in(0), 1);
  Values parts;
  if (separator.empty()) {
    // Any white space separates, where ONNX Runtime knows only blanks.
    for (const char* space : {"\t", "\n", "\v", "\f", "\r"}) texts = with_replaced(s.b, texts, space, " ");
    parts = cut_at(s.b, texts, separator);
  } else {
    // An empty text has one part, and none in ONNX Runtime.
    parts = cut_at(s.b, s.b.concat({texts, text_constant(s.b, "a", {1})}, 0), separator);
    for (Value*& part : parts) part = s.b.slice(part, {0}, {-1}, {0});
    parts[1] = s.op(Op::Max, parts[1], 1);
  }
  Value* is_part = s.op(Op::Less, {count_up_to(s.b, sizes_of(s.b, parts[0], {1})), s.b.unsqueeze(parts[1], {1})});
  Value* most = s.b.reduce(Op::ReduceMax, s.b.pad(parts[1], {0, 1}), {0}, true);
  return {coordinates_of_nonzero(s.b, is_part), s.b.op(Op::Compress, {parts[0], s.b.reshape(is_part, {-1})}),
          s.b.concat({sizes_of(s.b, texts, {0}), most}, 0)};
}

/// The locale C changes ASCII letters alone, as TensorFlow does. ONNX Runtime wants a vector that is not empty.
Value* change_case(const Site& s) {
  if (!s.text("encoding").empty()) refuse("it changes letters beyond ASCII");
  const std::string action = s.node.type() == "StringLower" ? "LOWER" : "UPPER";
  Value* texts = s.b.concat({s.b.reshape(s.in(0), {-1}), text_constant(s.b, "a", {1})}, 0);
  texts =
      s.b.op(Op::StringNormalizer, {texts},
             {{"case_change_action", action}, {"is_case_sensitive", std::int64_t{1}}, {"locale", std::string("C")}});
  return reshape(s.b, s.b.slice(texts, {0}, {-1}, {0}), shape_of(s.b, s.in(0)));
}

Value* join_texts(const Site& s) {
  Value* joined = nullptr;
  for (Value* text : s.inputs()) {
    if (joined != nullptr && !s.text("separator").empty())
      joined = appended(s.b, joined, text_constant(s.b, s.text("separator")));
    joined = joined != nullptr ? appended(s.b, joined, text) : text;
  }
  return joined;
}

Value* matches_whole(const Site& s) {
  require_opset(s.b, 20, "RegexFullMatch");
  return s.b.op(Op::RegexFullMatch, {s.in(0)}, {{"pattern", std::string(s.text("pattern"))}});
}

Value* as_text(const Site& s) {
  const ElementType type = s.in(0)->element();
  if (type != String && (!is_integer(type) || s.integer("width") != -1)) refuse("it formats more than plain integers");
  return s.in(0);
}

Table table_of(const Site& s) {
  const Node* maker = producer_of(s.node.input(0), {"HashTable", "HashTableV2"});
  if (maker == nullptr) refuse("which table it means is known only when the model runs");
  if (maker->get<Tensor>(kKeysAttribute) == nullptr || maker->get<Tensor>(kValueAttribute) == nullptr)
    refuse("nothing fills its table when the model is loaded");
  return {*maker->get<Tensor>(kKeysAttribute), *maker->get<Tensor>(kValueAttribute)};
}

constexpr Lowering kTextLowerings[] = {
    // Those who read a table find it by its node, so any value will do.
    {"HashTable HashTableV2", [](const Site& s) { return text_constant(s.b, ""); }, "Filled when the model is loaded"},
    {"LookupTableFind LookupTableFindV2", [](const Site& s) { return look_up(s.b, table_of(s), s.in(1), s.in(2)); }},
    {"LookupTableSize LookupTableSizeV2",
     [](const Site& s) { return s.b.scalar(Int64, static_cast<double>(table_of(s).keys.count())); }},
    {"AsString", as_text, "Integers, without a width"},
    {"StringLower StringUpper", change_case, "ASCII letters only, which is the default"},
    {"StringJoin", join_texts},
    {"StringSplitV2", split_texts, "A constant separator, and no `maxsplit`"},
    {"RegexReplace StaticRegexReplace", replace_matches,
     "Every match of a plain text, or of one set of ASCII characters such as `[a-c!]`"},
    {"StaticRegexFullMatch", matches_whole},
};

}  // namespace

Lowerings text_lowerings() { return kTextLowerings; }

}  // namespace lathe::core::tensorflow
