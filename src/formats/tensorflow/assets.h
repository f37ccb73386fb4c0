#pragma once

#include "base/platform.h"
#include "formats/lowering/tables.h"

namespace lathe::core::tensorflow {

/// What the InitializeTableFromTextFile node `initializer` reads from `file` into `table`.
lowering::Table read_vocabulary(const InputFile& file, const Node& initializer, const Node& table);

}  // namespace lathe::core::tensorflow
