#pragma once

#include <string_view>
#include <vector>

#include "graphlathe/error.h"

namespace lathe::cli {

/// `text` and a newline, on stdout.
void print_result(std::string_view text);

/// On stderr, in colour if that is a terminal.
void print_diagnostics(const std::vector<Diagnostic>& diagnostics);

}  // namespace lathe::cli
