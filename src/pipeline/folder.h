#pragma once

// A folder of ONNX models with the files that go with them, as Hugging Face exports one.

#include <filesystem>

#include "graphlathe/pipeline.h"

namespace lathe::core::pipeline {

/// Whether `path` is a folder, and no SavedModel.
bool is_folder_of_models(const std::filesystem::path& path);

/// Ships each model, copies the other files, and puts the new folder in place whole.
Summary ship_folder(const std::filesystem::path& input, const std::filesystem::path& output,
                    const ShipOptions& options);

}  // namespace lathe::core::pipeline
