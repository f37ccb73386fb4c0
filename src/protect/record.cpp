#include "protect/record.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/checked.h"
#include "base/failure.h"
#include "base/text.h"
#include "protect/age_header.h"

namespace lathe::core::protect {
namespace {

constexpr std::string_view kVersion = "1";
constexpr std::size_t kRecordSaltSize = 16;
constexpr int kPasswordWork = 18;

std::string label(std::string_view purpose) { return fmt::format("graphlathe/{}/{}", kVersion, purpose); }

/// Walks the top-level fields of a protobuf message in a file, reading only where they start.
class FieldScanner {
 public:
  FieldScanner(std::uint64_t size, const InputFile::Reader& read) : size_(size), read_(read) {}

  /// Whether `key` occurs in the metadata of a ModelProto. Not so in what is no message.
  bool may_have_metadata(std::string_view key) {
    constexpr std::uint64_t kMetadataField = 14;
    while (offset_ < size_) {
      const std::uint64_t tag = varint();
      const std::uint64_t wire_type = tag & 7;
      if (tag >> 3 == 0 || wire_type > 5) return false;
      if (wire_type == 3 || wire_type == 4) continue;  // A group's fields are looked at as if they were the model's.
      const std::uint64_t number = wire_type == 0 || wire_type == 2 ? varint() : wire_type == 1 ? 8 : 4;
      const std::uint64_t size = wire_type == 0 ? 0 : number;
      if (!fits(offset_, size, size_)) return false;
      if (tag >> 3 == kMetadataField && bytes(size).find(key) != std::string_view::npos) return true;
      offset_ += size;
    }
    return false;
  }

 private:
  /// The next `size` bytes, which exist.
  std::string_view bytes(std::uint64_t size) {
    constexpr std::uint64_t kWindow = 64 << 10;
    if (!fits(offset_ - start_, size, window_.size())) {
      start_ = offset_;
      window_ = Secret(std::max(size, std::min(kWindow, size_ - start_)));
      read_(start_, window_.bytes());
    }
    return window_.view().substr(offset_ - start_, size);
  }

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64 && offset_ < size_; shift += 7) {
      const auto byte = static_cast<unsigned char>(bytes(1)[0]);
      ++offset_;
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) break;
    }
    return value;
  }

  std::uint64_t size_;
  const InputFile::Reader& read_;
  std::uint64_t offset_ = 0;
  std::uint64_t start_ = 0;
  Secret window_;
};

}  // namespace

bool may_be_obfuscated(std::uint64_t size, const InputFile::Reader& read) {
  return FieldScanner(size, read).may_have_metadata(kRecordKey);
}

Record::Record(const Credentials* credentials, const Predicate* predicate)
    : lock_("none"), salt_(random_bytes(kRecordSaltSize)) {
  if (credentials != nullptr) {
    if (credentials->token) fail_usage("bad-key", "a token only unlocks the model that it belongs to");
    lock_ = credentials->password ? "password" : "key";
    token_ = token_from(credentials->password ? *credentials->password : credentials->identities.front());
    key_check_ = check(token(), "key-check");
  }
  if (predicate != nullptr) {
    predicate_ = predicate->canonical();
    predicate_check_ = check(Secret::joined(token(), predicate_).view(), "predicate-check");
  }
}

std::optional<Record> Record::of(const Model& model) {
  const std::string* entry = model.find_metadata(kRecordKey);
  if (entry == nullptr) return std::nullopt;
  Record record;
  record.place_ = model.source_name;
  // The checksum needs no key, so damage is never taken for a wrong key. Every version ends on it.
  const std::size_t last = entry->rfind(':');
  std::string_view fields = std::string_view(*entry).substr(0, last);
  if (last == std::string::npos || entry->substr(last + 1) != to_base64(digest(fields))) {
    fail_damaged("the record of its obfuscation does not match its checksum", record.place_);
  }
  if (const std::string_view version = take_until(fields, ':'); version != kVersion) {
    fail("unsupported-version", fmt::format("the model is obfuscated in version {} of the format", quote(version)),
         record.place_, {"a later release of graphlathe opens it"});
  }
  record.lock_ = take_until(fields, ':');
  for (std::string* field : {&record.salt_, &record.key_check_, &record.predicate_check_, &record.sealed_}) {
    *field = from_base64(take_until(fields, ':')).value_or("");
  }
  return record;
}

std::string Record::check(std::string_view secret, std::string_view purpose) const {
  return std::string(hkdf(secret, salt_, label(purpose)).view());
}

Secret Record::token_from(const Secret& secret) const {
  if (!needs_password()) return hkdf(secret.view(), salt_, label("token"));
  return hkdf(scrypt(secret.view(), label("scrypt") + salt_, kPasswordWork).view(), salt_, label("token"));
}

Secret Record::content_key() const { return hkdf(Secret::joined(token(), predicate_).view(), salt_, label("record")); }

void Record::accept_key(const Credentials* credentials) {
  if (!needs_key() && !needs_password()) return;
  if (credentials == nullptr || (!credentials->token && credentials->password.has_value() != needs_password())) {
    fail_locked("obfuscated", needs_password(), credentials, place_);
  }
  const auto accepted = [&](Secret candidate) {
    token_ = std::move(candidate);
    return same_bytes(check(token(), "key-check"), key_check_);
  };
  if (credentials->token && accepted(Secret::joined(credentials->token->view()))) return;
  if (credentials->password && accepted(token_from(*credentials->password))) return;
  for (const Secret& identity : credentials->identities) {
    if (accepted(token_from(identity))) return;
  }
  fail("wrong-key", fmt::format("this is not the {} that the model was obfuscated with", lock_), place_);
}

void Record::accept_predicate(const Predicate* predicate) {
  if (!needs_predicate()) return;
  if (predicate == nullptr) {
    fail("predicate-needed", "the model is obfuscated, and needs its predicate", place_,
         {"give --predicate EXPR, or predicate= in Python"});
  }
  predicate_ = predicate->canonical();
  if (!same_bytes(check(Secret::joined(token(), predicate_).view(), "predicate-check"), predicate_check_)) {
    fail("wrong-predicate", "this is not the predicate that the model was obfuscated with", place_,
         {"only its spaces and spare parentheses may differ"});
  }
}

Secret Record::content() const {
  std::optional<Secret> content = decrypt_once(content_key(), sealed_);
  if (!content) fail_damaged("the record of its obfuscation is not authentic", place_);
  return std::move(*content);
}

std::string Record::encode(std::string_view content) const {
  const std::string fields = fmt::format("{}:{}:{}:{}:{}:{}", kVersion, lock_, to_base64(salt_), to_base64(key_check_),
                                         to_base64(predicate_check_), to_base64(encrypt_once(content_key(), content)));
  return fields + ':' + to_base64(digest(fields));
}

}  // namespace lathe::core::protect
