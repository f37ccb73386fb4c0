#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pipeline/ship.h"
#include "pipeline/stages.h"

namespace lathe::core::pipeline {

/// A run as one HTML page, which loads nothing and runs no script.
std::string render_report(std::string_view title, const Shipped& shipped, const Compiled& compiled);

}  // namespace lathe::core::pipeline
