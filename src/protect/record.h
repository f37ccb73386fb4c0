#pragma once

// The metadata entry of an obfuscated model. docs/protect.md gives its format.

#include <optional>
#include <string>
#include <string_view>

#include "base/platform.h"
#include "ir/model.h"
#include "protect/keys.h"
#include "protect/predicate.h"

namespace lathe::core::protect {

inline constexpr std::string_view kRecordKey = "graphlathe.obfuscation";

/// A quick look at a file of any content, which skips the graph. It is never wrong when it says no.
bool may_be_obfuscated(std::uint64_t size, const InputFile::Reader& read);

class Record {
 public:
  /// A new record, yet to be filled. Either may be null.
  Record(const Credentials* credentials, const Predicate* predicate);
  /// Nothing for a model that is not obfuscated. Throws for a record that is damaged, or of a later version.
  static std::optional<Record> of(const Model& model);

  bool needs_key() const { return lock_ == "key"; }
  bool needs_password() const { return lock_ == "password"; }
  bool needs_predicate() const { return !predicate_check_.empty(); }

  /// These throw unless they are given what the record was made with, or nothing where it needs nothing.
  void accept_key(const Credentials* credentials);
  void accept_predicate(const Predicate* predicate);

  /// Once the key is accepted; empty where there is none.
  std::string_view token() const { return token_.view(); }
  /// Once both are accepted.
  Secret content() const;
  /// The entry's value, with `content` encrypted in it.
  std::string encode(std::string_view content) const;

 private:
  Record() = default;
  std::string check(std::string_view secret, std::string_view purpose) const;
  Secret token_from(const Secret& secret) const;
  Secret content_key() const;

  std::string place_;
  std::string lock_;  // `key`, `password` or `none`.
  std::string salt_;
  std::string key_check_;
  std::string predicate_check_;
  std::string sealed_;
  Secret token_;
  std::string predicate_;
};

}  // namespace lathe::core::protect
