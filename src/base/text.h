#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lathe::core {

/// `text` with control characters and broken UTF-8 escaped, so that a terminal shows it and obeys none of it.
std::string printable(std::string_view text);

/// A name from a model or a user, in double quotes, and shortened if it is very long.
std::string quote(std::string_view name);

std::string join(std::span<const std::string> parts, std::string_view separator);

/// `[1,3,224,224]`.
std::string to_string(std::span<const std::int64_t> numbers);

/// `1 node`, `2 nodes`.
std::string counted(std::uint64_t count, std::string_view noun);

/// `did you mean "X"?` for the candidate that `typed` is likely a misspelling of; no note if there is none.
std::vector<std::string> suggest(std::string_view typed, std::span<const std::string_view> candidates);

}  // namespace lathe::core
