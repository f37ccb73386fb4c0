#include "protect/keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/failure.h"
#include "base/platform.h"
#include "base/text.h"

namespace lathe::core::protect {
namespace {

constexpr std::string_view kIdentityPrefix = "AGE-SECRET-KEY-";
constexpr std::string_view kRecipientPrefix = "age";
constexpr std::uint64_t kMaxKeyFile = 1 << 20;

// Bech32 (BIP 173) of 32 bytes: a prefix, `1`, and digits of five bits each, the last six being a checksum.
constexpr std::string_view kLowerDigits = "qpzry9x8gf2tvdw0s3jn54khce6mua7l";
constexpr std::string_view kUpperDigits = "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L";
constexpr std::size_t kKeyDigits = (kKeySize * 8 + 4) / 5;
constexpr std::size_t kChecksumDigits = 6;

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
std::string_view digits_for(std::string_view prefix) { return is_upper(prefix[0]) ? kUpperDigits : kLowerDigits; }

std::uint32_t checksum(std::string_view prefix, std::string_view digits) {
  static constexpr std::array<std::uint32_t, 5> kGenerator{0x3b6a57b2, 0x26508e6d, 0x1ea119fa, 0x3d4233dd, 0x2a1462b3};
  std::uint32_t sum = 1;
  const auto add = [&](int digit) {
    const std::uint32_t top = sum >> 25;
    sum = (sum & 0x1ffffff) << 5 ^ static_cast<std::uint32_t>(digit);
    for (std::size_t i = 0; i < kGenerator.size(); ++i) sum ^= (top >> i & 1) * kGenerator[i];
  };
  for (const char c : prefix) add((is_upper(c) ? c - 'A' + 'a' : c) >> 5);
  add(0);
  for (const char c : prefix) add(c & 31);
  for (const char digit : digits) add(digit);
  return sum ^ 1;
}

/// Fills `out` with units of `out_width` bits, from units of `width` bits followed by zeros.
void regroup(std::string_view units, int width, const Secret& out, int out_width) {
  std::uint32_t bits = 0;
  int count = 0;
  std::size_t next = 0;
  for (std::size_t i = 0; i < out.size(); ++i) {
    for (; count < out_width; count += width, ++next) {
      bits = bits << width | (next < units.size() ? static_cast<unsigned char>(units[next]) : 0U);
    }
    count -= out_width;
    out.data()[i] = static_cast<char>(bits >> count & ((1U << out_width) - 1));
  }
}

Secret to_bech32(std::string_view prefix, std::string_view key) {
  const Secret digits(kKeyDigits + kChecksumDigits);
  regroup(key, 8, digits, 5);
  const std::uint32_t sum = checksum(prefix, digits.view());
  for (std::size_t i = 0; i < kChecksumDigits; ++i) {
    digits.data()[digits.size() - 1 - i] = static_cast<char>(sum >> (5 * i) & 31);
  }
  for (char& digit : std::span(digits.data(), digits.size()))
    digit = digits_for(prefix)[static_cast<std::size_t>(digit)];
  return Secret::joined(std::string(prefix) + '1', digits.view());
}

std::optional<Secret> from_bech32(std::string_view prefix, std::string_view text) {
  if (text.size() != prefix.size() + 1 + kKeyDigits + kChecksumDigits) return std::nullopt;
  const Secret digits = Secret::joined(text.substr(prefix.size() + 1, kKeyDigits));
  for (char& digit : std::span(digits.data(), digits.size())) {
    digit = static_cast<char>(digits_for(prefix).find(digit) & 31);
  }
  Secret key(kKeySize);
  regroup(digits.view(), 5, key, 8);
  // Writing it again checks prefix, digits, padding and checksum at once.
  if (!same_bytes(to_bech32(prefix, key.view()).view(), text)) return std::nullopt;
  return key;
}

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

bool holds_identity(std::string_view text) { return text.find(kIdentityPrefix) != std::string_view::npos; }

/// A key is ASCII. PowerShell's `>` writes it as UTF-16, which is a mark, and then a zero beside each character.
Secret as_ascii(std::string_view text) {
  const bool is_little = text.starts_with("\xff\xfe");
  if (!is_little && !text.starts_with("\xfe\xff")) return Secret::joined(without_mark(text));
  Secret narrow(text.size() / 2 - 1);
  for (std::size_t i = 0; i < narrow.size(); ++i) {
    const std::string_view unit = text.substr(2 * i + 2, 2);
    narrow.data()[i] = unit[is_little ? 1 : 0] == '\0' ? unit[is_little ? 0 : 1] : '?';
  }
  return narrow;
}

std::optional<Secret> to_token(std::string_view text) {
  return trimmed(text).size() == 2 * kKeySize ? from_hex(trimmed(text)) : std::nullopt;
}

/// What a line is that is no identity, in words that give nothing of it away.
std::string_view describe_line(std::string_view line) {
  if (line.starts_with("age1")) return "a public key, not a secret one";
  if (line.starts_with("age-encryption.org/") || line.starts_with("-----BEGIN AGE")) {
    return "the start of an encrypted file: a key must be decrypted first, with `age -d`";
  }
  if (line.starts_with("AGE-SECRET-KEY-1")) return "mistyped, cut short or added to";
  return "no X25519 identity of age";
}

[[noreturn]] void fail_key(std::string message, const std::string& place) {
  fail("bad-key", std::move(message), place,
       {"a key file has a line that starts with AGE-SECRET-KEY-1; `graphlathe keygen -o KEY` makes one"});
}

}  // namespace

std::string_view without_mark(std::string_view text) { return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0); }

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), part.size() + 1));
  return part;
}

Credentials parse_credentials(std::string_view text, const std::string& place) {
  const Secret ascii = as_ascii(text);
  text = ascii.view();
  const char line_end = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  Credentials credentials{.token = to_token(text)};
  if (credentials.token) return credentials;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = trimmed(take_until(text, line_end));
    if (line.empty() || line.starts_with('#')) continue;
    std::optional<Secret> identity = from_bech32(kIdentityPrefix, line);
    if (!identity) fail_key(fmt::format("line {} of the key is {}", number, describe_line(line)), place);
    credentials.identities.push_back(std::move(*identity));
  }
  if (credentials.identities.empty()) fail_key("the key is empty", place);
  return credentials;
}

Credentials read_key_file(const std::string& path) {
  if (holds_identity(path) || (to_token(path) && !file_id(path))) {
    fail_usage("bad-key", "a secret key was given where the path of a key file belongs");
  }
  const auto file = InputFile::open(path);
  if (file->size() > kMaxKeyFile) fail_key("the file is too large to be a key", path);
  return parse_credentials(file->view(), path);
}

Credentials parse_password(std::string_view text) {
  text = without_mark(text);
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  if (text.empty()) fail_usage("bad-key", "the password is empty");
  // Nobody could type such a password again.
  if (text.find_first_of("\r\n") != std::string_view::npos || text.starts_with("\xff\xfe") ||
      text.starts_with("\xfe\xff")) {
    fail_usage("bad-key", "the password is not one line of text", {"if it is kept in a file, save that as UTF-8"});
  }
  return {.password = Secret::joined(text)};
}

void write_key_file(const std::vector<Secret>& identities, const std::string& path) {
  Secret text;
  for (const Secret& identity : identities) {
    text = Secret::joined(text.view(), fmt::format("# public key: {}\n", format_recipient(identity)));
    text = Secret::joined(text.view(), Secret::joined(to_bech32(kIdentityPrefix, identity.view()).view(), "\n").view());
  }
  OutputFile file(path, true);
  file.write(0, text.view());
  file.sync();
  if (!file.commit_new()) {
    fail("file-exists", "a key is never written over another file", path, {"choose another name"});
  }
}

void require_no_key_file(const std::string& path) {
  std::error_code failure;
  if (std::filesystem::file_size(path, failure) > kMaxKeyFile || failure) return;
  std::shared_ptr<const InputFile> file;
  try {
    file = InputFile::open(path);
  } catch (const Error&) {
    return;  // What cannot be read is nobody's key here, and may yet be replaceable.
  }
  if (holds_identity(as_ascii(file->view()).view())) {
    fail_usage("output-is-key", fmt::format("{} is a key file, and is never overwritten", quote(path)));
  }
}

std::string format_recipient(const Secret& identity) {
  return std::string(to_bech32(kRecipientPrefix, x25519_public(identity.view())).view());
}

std::string parse_recipient(std::string_view text) {
  if (const auto point = from_bech32(kRecipientPrefix, trimmed(without_mark(text)))) return std::string(point->view());
  const std::string what = holds_identity(text) ? "a secret key" : quote(text);
  fail_usage("bad-recipient", what + " is no X25519 public key of age",
             {"a recipient is `age1` and 58 more characters, as in the first line of a key file"});
}

}  // namespace lathe::core::protect
