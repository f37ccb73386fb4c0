#pragma once

// What the commands that protect a model, or read a protected one, have in common.

#include <optional>
#include <string>

#include "cli/command.h"
#include "graphlathe/protect.h"

namespace lathe::cli {

/// `--key-file` and `--password`.
Flags key_flags();
/// `--predicate`.
Flag predicate_flag();
/// `--recipient`, repeated.
Flag recipient_flag();

/// Whether a key locks a model or opens one. A password that locks is typed twice.
enum class KeyUse { Lock, Open };

/// The key that `key_flags` name, if any. It may prompt, so call it once. Refuses an `--output` that is the key file.
std::optional<Key> read_key(const Arguments& arguments, KeyUse use);

}  // namespace lathe::cli
