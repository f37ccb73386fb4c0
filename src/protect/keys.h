#pragma once

// Keys as age writes them: X25519 scalars and points in Bech32.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protect/crypto.h"

namespace lathe::core::protect {

/// What a user proves a right with. Exactly one of the three is there.
struct Credentials {
  std::vector<Secret> identities;
  std::optional<Secret> password;
  std::optional<Secret> token;
};

/// From the text of a key file. `place` is for diagnostics, which never quote the text.
Credentials parse_credentials(std::string_view text, const std::string& place);
Credentials read_key_file(const std::string& path);
/// A byte order mark and a line end come from the file that a password was kept in, and are no part of it.
Credentials parse_password(std::string_view text);
/// Never overwrites.
void write_key_file(const std::vector<Secret>& identities, const std::string& path);
/// Fails if `path` is a key file, which nothing that we write may replace.
void require_no_key_file(const std::string& path);

/// `age1...`.
std::string format_recipient(const Secret& identity);
/// The point that `age1...` stands for.
std::string parse_recipient(std::string_view text);

/// Without the byte order mark that some editors put before UTF-8.
std::string_view without_mark(std::string_view text);
/// Takes the text up to the next `separator` off the front of `text`, and the separator too.
std::string_view take_until(std::string_view& text, char separator);

}  // namespace lathe::core::protect
