#pragma once

// The files that people give us by mistake, and what to tell them.

#include "base/platform.h"

namespace lathe::core::formats {

/// Throws if `file` is surely something other than a model that we read.
void refuse_other_files(const InputFile& file);

/// For a file that no reader recognises.
[[noreturn]] void refuse_unknown_file(const InputFile& file);

}  // namespace lathe::core::formats
