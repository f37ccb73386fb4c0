#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "formats/wire_reader.h"
#include "fuzz.h"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t most);

namespace lathe::fuzz {
namespace {

using core::formats::WireError;
using core::formats::WireReader;

constexpr std::size_t kRoot = std::numeric_limits<std::size_t>::max();

/// A field of a message at any depth. No schema is needed: whatever parses as a message is taken for one.
struct Field {
  WireReader reader;
  std::size_t parent;
  std::uint64_t place;         // The numbers of the last few fields that lead to it.
  std::uint64_t parent_place;  // Shared by the fields of all like messages.
};

bool is_word(std::string_view bytes) {
  return std::all_of(bytes.begin(), bytes.end(), [](char c) { return c >= ' '; });
}

std::vector<Field> list_fields(std::string_view input) {
  std::vector<Field> fields;
  const auto add = [&](std::string_view message, std::size_t parent, std::uint64_t place) {
    const auto known = static_cast<std::ptrdiff_t>(fields.size());
    try {
      for (WireReader reader(message); reader.next();) {
        fields.push_back({reader, parent, (place << 8 | reader.field()) & 0xffffff, place | 1ULL << 63});
      }
    } catch (const WireError&) {
      fields.erase(fields.begin() + known, fields.end());
    }
  };
  add(input, kRoot, 0);
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const Field field = fields[i];
    if (field.reader.is_bytes() && !is_word(field.reader.bytes())) add(field.reader.bytes(), i, field.place);
  }
  return fields;
}

std::string with_length(const Field& field, const std::string& payload) {
  return varint(field.reader.field() << 3 | 2) + varint(payload.size()) + payload;
}

std::string spliced(std::string_view whole, std::string_view part, const std::string& instead) {
  return std::string(whole).replace(static_cast<std::size_t>(part.data() - whole.data()), part.size(), instead);
}

/// Overwrites one aligned number, as a tensor's data or a FlatBuffer has them.
void mutate_word(std::string& bytes, std::size_t width, Dice& dice) {
  constexpr std::int64_t kSpecialFloats[] = {0x7f800000, 0xff800000, 0x7fc00000, 0x7f7fffff,
                                             0x3f800000, 0xbf800000, 0x5f000000, 0x80000000};
  if (bytes.size() < width) return;
  char* const at = bytes.data() + dice.below(bytes.size() / width) * width;
  std::int64_t word = 0;
  std::memcpy(&word, at, width);
  word = width == 4 && dice.one_in(5) ? dice.pick(kSpecialFloats) : dice.number(word);
  std::memcpy(at, &word, width);
}

std::string mutated_value(const Field& field, Dice& dice) {
  const std::string_view encoded = field.reader.encoded();
  const std::string tag = varint(field.reader.field() << 3 | (encoded[0] & 7U));
  if ((encoded[0] & 7) == 0) return tag + varint(static_cast<std::uint64_t>(dice.number(field.reader.integer())));
  std::string payload(field.reader.is_bytes() ? field.reader.bytes() : encoded.substr(tag.size()));
  if (!field.reader.is_bytes()) {
    mutate_word(payload, 4, dice);
    return tag + payload;
  }
  if (payload.size() % 4 == 0 && !is_word(payload)) {
    mutate_word(payload, payload.size() % 8 == 0 && !dice.one_in(3) ? 8 : 4, dice);
  } else if (dice.one_in(2)) {  // It may be a packed list.
    payload.replace(dice.below(payload.size() + 1), dice.below(2), varint(static_cast<std::uint64_t>(dice.number(0))));
  } else {
    mutate_bytes(payload);
  }
  return with_length(field, payload);
}

std::string mutated_field(const std::vector<Field>& fields, const Field& field, Dice& dice, Donors& donors) {
  const std::string encoded(field.reader.encoded());
  switch (dice.below(10)) {
    case 0: return {};
    case 1: return encoded + encoded;
    case 2: return encoded + donors.draw(field.parent_place, dice);
    case 3:
    case 4: return donors.draw(field.place, dice);
    case 5: {  // Among other things, this connects a node to another value.
      std::vector<std::string_view> alike;
      for (const Field& other : fields) {
        if (other.place == field.place) alike.push_back(other.reader.encoded());
      }
      return std::string(dice.pick(alike));
    }
    default: return mutated_value(field, dice);
  }
}

bool is_in_token(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-'; }

struct Token {
  std::string_view text;
  std::uint64_t place;  // For a word, the word before it; all numbers share a place, and so do all signs.
};

std::vector<Token> list_tokens(std::string_view text) {
  std::vector<Token> tokens;
  std::string_view last_word;
  for (const char* at = text.begin(); at != text.end();) {
    const std::string_view token(at, std::max(at + 1, std::find_if_not(at, text.end(), is_in_token)));
    at = token.end();
    if (std::isspace(static_cast<unsigned char>(token[0])) != 0) continue;
    if (std::isalpha(static_cast<unsigned char>(token[0])) == 0) {
      tokens.push_back({token, is_in_token(token[0]) ? 0U : 1U});
      continue;
    }
    const bool is_value = token.begin() - text.begin() >= 2 && (token.begin()[-1] == '"' || token.begin()[-2] == ':');
    const bool is_call = at != text.end() && *at == '(';
    tokens.push_back({token, is_call ? 2 : is_value ? std::hash<std::string_view>()(last_word) : 3});
    last_word = token;
  }
  return tokens;
}

/// From `token` to the end of the brackets that open next, or else to the end of its line.
std::string_view phrase_from(std::string_view token, std::string_view text) {
  int depth = 0;
  for (const char* at = token.begin(); at != text.end(); ++at) {
    depth += *at == '(' || *at == '{' ? 1 : 0;
    if ((*at == ')' || *at == '}') && --depth <= 0) return {token.begin(), at + (depth == 0 ? 1 : 0)};
    if (depth == 0 && (*at == '\n' || *at == ',')) return {token.begin(), at};
  }
  return {token.begin(), text.end()};
}

}  // namespace

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes.push_back(static_cast<char>(number | 0x80));
  return bytes + static_cast<char>(number);
}

std::int64_t Dice::number(std::int64_t old) {
  constexpr int kWidths[] = {7, 8, 16, 20, 24, 30, 31, 31, 32, 40, 62, 63, 63, 63};
  const std::uint64_t near = below(3) - 1;
  switch (below(5)) {
    case 0: return static_cast<std::int64_t>(static_cast<std::uint64_t>(old) + near);
    case 1: return static_cast<std::int64_t>(below(one_in(4) ? 210 : 26));
    case 2: return static_cast<std::int64_t>(below(8)) - 3;
    default: return static_cast<std::int64_t>(((one_in(4) ? ~0ULL : 1ULL) << pick(kWidths)) + near);
  }
}

void Donors::add(std::uint64_t place, std::string_view part, Dice& dice) {
  constexpr std::size_t kMostParts = 300;
  std::vector<std::string>& parts = parts_[place];
  if (std::find(parts.begin(), parts.end(), part) != parts.end()) return;
  (parts.size() < kMostParts ? parts.emplace_back() : dice.pick(parts)) = part;
}

void mutate_bytes(std::string& input) {
  const std::size_t size = input.size();
  input.resize(size + 16);
  input.resize(LLVMFuzzerMutate(input.data(), size, input.size()));
}

void mutate_protobuf(std::string& input, Dice& dice, Donors& donors) {
  const std::vector<Field> fields = list_fields(input);
  if (fields.empty()) return mutate_bytes(input);
  const Field* field = &dice.pick(fields);
  donors.add(field->place, field->reader.encoded(), dice);
  donors.add(field->parent_place, field->reader.encoded(), dice);
  std::string instead = mutated_field(fields, *field, dice, donors);
  for (; field->parent != kRoot; field = &fields[field->parent]) {
    const Field& parent = fields[field->parent];
    instead = with_length(parent, spliced(parent.reader.bytes(), field->reader.encoded(), instead));
  }
  input = spliced(input, field->reader.encoded(), instead);
}

void mutate_flatbuffer(std::string& input, Dice& dice, Donors& /*donors*/) {
  constexpr std::size_t kWidths[] = {1, 2, 4, 4, 4, 4};
  mutate_word(input, dice.pick(kWidths), dice);
}

void mutate_text(std::string& input, Dice& dice, Donors& donors) {
  const std::string_view text = input.c_str();
  const std::vector<Token> tokens = list_tokens(text);
  if (tokens.empty()) return mutate_bytes(input);
  Token token = dice.pick(tokens);
  while (token.place == 1 && !dice.one_in(8)) token = dice.pick(tokens);
  if (token.place == 0 && !dice.one_in(4)) {
    input = spliced(input, token.text, std::to_string(dice.number(std::strtoll(token.text.data(), nullptr, 10))));
    return;
  }
  if (dice.one_in(2)) {  // In protobuf's text, a phrase goes by its field's name; in a rule, any is an operand.
    const bool is_field = std::islower(static_cast<unsigned char>(token.text[0])) != 0;
    token = {phrase_from(token.text, text), is_field ? ~std::hash<std::string_view>()(token.text) : 4};
  }
  donors.add(token.place, token.text, dice);
  const std::string kept = dice.one_in(5) ? std::string(token.text) + ' ' : "";
  input = spliced(input, token.text, dice.one_in(8) ? "" : kept + donors.draw(token.place, dice));
}

}  // namespace lathe::fuzz
