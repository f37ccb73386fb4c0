#pragma once

// The files that people give us by mistake, and what to tell them.

#include "base/platform.h"

namespace lathe::core::formats {

/// Whether it looks like a `.keras` or an `.h5` file. Those hold no graph, so no reader of ours takes them.
bool is_keras_file(const InputFile& file);

/// Throws if `file` is surely something other than a model that we read.
void refuse_other_files(const InputFile& file);

/// For a file that no reader recognises.
[[noreturn]] void refuse_unknown_file(const InputFile& file);

}  // namespace lathe::core::formats
