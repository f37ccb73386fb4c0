#pragma once

// Reading a model of any format, which is told from the content.

#include <memory>
#include <string>

#include "base/platform.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::formats {

/// The file at `path`, or the graph's file if that is the folder of a SavedModel.
std::shared_ptr<const InputFile> open(const std::string& path);

/// Reads a file, or a SavedModel's folder. Throws where there is no model to be had. Faults within a model that could
/// be read are left in its `diagnostics`, so that `check` can list them with the rest: see `fail_on_errors`.
std::unique_ptr<Model> read(const std::string& path, const LoadOptions& options = {});
std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& options = {});

/// A TensorFlow or TFLite model as an ONNX model, not yet simplified. Throws with all unsupported operators at once.
std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options);

}  // namespace lathe::core::formats
