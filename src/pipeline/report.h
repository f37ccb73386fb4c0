#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pipeline/changes.h"
#include "pipeline/ship.h"

namespace lathe::core::pipeline {

/// A run as one HTML page, which loads nothing and runs no script.
std::string render_report(std::string_view title, const Shipped& shipped, const std::vector<Change>& changes);

}  // namespace lathe::core::pipeline
