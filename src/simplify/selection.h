#pragma once

#include <string>
#include <vector>

#include "graphlathe/options.h"
#include "rewrite/worklist.h"

namespace lathe::core::simplify {

/// Those of `all` that the level and the user's choice switch on. Throws for a name that none has.
std::vector<rewrite::Selected> select(std::vector<rewrite::Rewrite> all, const SimplifyOptions& options,
                                      std::vector<std::string>& remarks);

}  // namespace lathe::core::simplify
