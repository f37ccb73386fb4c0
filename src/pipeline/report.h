#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/pipeline.h"
#include "pipeline/changes.h"

namespace lathe::core::pipeline {

/// A run as one HTML page, which loads nothing and runs no script.
std::string render_report(std::string_view title, const Summary& summary, const std::vector<Change>& changes);

}  // namespace lathe::core::pipeline
