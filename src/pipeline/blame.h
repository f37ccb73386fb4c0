#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graphlathe/pipeline.h"
#include "pipeline/verifier.h"

namespace lathe::core::pipeline {

/// For a run of `count` rewrites whose result differs: bisects over them, and returns notes on the first that makes it
/// differ. None where a trial could not be judged.
std::vector<std::string> blame(Verifier verifier, ShipOptions options, std::uint64_t count);

}  // namespace lathe::core::pipeline
