#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "graphlathe/error.h"

namespace lathe::cli {

/// `text` and a newline, on stdout.
void print_result(std::string_view text);

/// On stderr, in colour if that is a terminal.
void print_diagnostics(const std::vector<Diagnostic>& diagnostics);

/// Is told of each stage of the work as it starts.
using StageListener = std::function<void(std::string_view)>;

/// Whether stderr is a terminal on which a line can be redrawn.
bool takes_escapes();

/// Runs `work`. If that takes over a second, a line on stderr shows its stage until it ends.
void show_progress(const std::function<void(const StageListener&)>& work);

}  // namespace lathe::cli
