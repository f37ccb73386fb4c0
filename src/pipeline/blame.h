#pragma once

#include <string>
#include <vector>

#include "simplify/simplify.h"

namespace lathe::core::pipeline {

/// Notes on the rewrites that touched a segment. `values` are its names, from its end backward.
std::vector<std::string> blame(const simplify::Outcome& outcome, const std::vector<std::string>& values);

}  // namespace lathe::core::pipeline
