#pragma once

// What a run found, as JSON for programs and as text for people.

#include "base/json.h"
#include "graphlathe/pipeline.h"

namespace lathe::core::pipeline {

Json to_json(const ModelInfo& info);
Json to_json(const Verification& verification);
Json to_json(const Summary& summary);

/// A line for each input and output.
std::string interface(const ModelInfo& info);

/// Two models side by side, under these headings.
std::string compare(const ModelInfo& first, const ModelInfo& second, std::string_view first_heading,
                    std::string_view second_heading);

}  // namespace lathe::core::pipeline
