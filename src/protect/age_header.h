#pragma once

// The header of an age v1 file (c2sp.org/age), which wraps the file's key once for each reader.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/platform.h"
#include "protect/keys.h"

namespace lathe::core::protect {

/// log2 of scrypt's cost for a password: age's own choice.
inline constexpr int kScryptWork = 18;

/// Whether `bytes` start as an age file does, binary or armored.
bool is_sealed(std::string_view bytes);
/// The binary form of a file in ASCII armor; any other file as it is.
std::shared_ptr<const InputFile> without_armor(std::shared_ptr<const InputFile> file);

/// A header and the key of the payload that follows it.
struct Envelope {
  std::string header;  // With the payload's nonce at its end.
  Secret payload_key;
};

/// For the holder of `owner`, which may be null, and the public keys `recipients`.
Envelope make_envelope(const Credentials* owner, const std::vector<std::string>& recipients);
/// Of a binary file. Throws unless `credentials` open it and its header is authentic.
Envelope open_envelope(const InputFile& file, const Credentials* credentials);
/// Whether a binary file was sealed with a password.
bool wants_password(const InputFile& file);

[[noreturn]] void fail_damaged(const std::string& what, const std::string& place);
/// For a model that is `state` (sealed, obfuscated), when there are no credentials or those of the other kind.
[[noreturn]] void fail_locked(std::string_view state, bool by_password, const Credentials* given,
                              const std::string& place);

}  // namespace lathe::core::protect
