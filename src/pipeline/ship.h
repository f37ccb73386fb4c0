#pragma once

#include <filesystem>
#include <optional>

#include "graphlathe/pipeline.h"
#include "protect/obfuscation.h"

namespace lathe::core::pipeline {

/// What a run from file to file did.
struct Shipped {
  Summary summary;  // Without its `obfuscation`, which holds a public handle: the API makes that of `obfuscated`.
  std::optional<protect::Obfuscated> obfuscated;
  std::unique_ptr<Model> model;  // As compiled.
};

/// As `lathe::ship`.
Shipped ship(const std::filesystem::path& input, const std::filesystem::path& output, const ShipOptions& options);

/// As `lathe::verify`.
Verification verify(const std::filesystem::path& original, const std::filesystem::path& result,
                    const VerifyOptions& options, const LoadOptions& load, const ConvertOptions& conversion);
Verification verify(const std::filesystem::path& original, const Model& result, const VerifyOptions& options,
                    const LoadOptions& load, const ConvertOptions& conversion);

/// As `lathe::compare`.
Comparison compare(const std::filesystem::path& original, const std::filesystem::path& result,
                   const CompareOptions& options, const LoadOptions& load, const ConvertOptions& conversion);

}  // namespace lathe::core::pipeline
