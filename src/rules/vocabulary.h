#pragma once

// The names that operators go by in rules.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rules/rule.h"

namespace lathe::core::rules {

/// `Rsqrt(A)` is two operators, so the parser spells it out.
inline constexpr std::string_view kRsqrt = "Rsqrt";

/// A standard operator, an alias, a class such as `AnyView`, or `domain.Type`.
std::optional<Operation> find_operation(std::string_view name);

/// The note for a name that is none of those.
std::vector<std::string> suggest_operation(std::string_view name);

}  // namespace lathe::core::rules
