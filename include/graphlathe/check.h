#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graphlathe/error.h"
#include "graphlathe/model.h"
#include "graphlathe/options.h"

namespace lathe {

/// What a model is checked against.
struct CheckOptions {
  /// `onnxruntime`, `openvino`, `opencv`, `tensorrt`, or `nnapi-1.0` to `nnapi-1.3` adds what that runtime refuses.
  std::string target{};
  LoadOptions load{};  ///< Which part of a TensorFlow or TFLite file is read.
};

/// All that `check` found.
struct LATHE_API CheckResult {
  std::vector<Diagnostic> diagnostics;  ///< Errors first, then warnings.
  std::vector<std::string> remarks;     ///< Facts that are no faults, such as the lowest version of a target.

  /// Whether there is no error. There may be warnings.
  bool ok() const;
};

/// Every fault of a model, each with its place. Throws only for an unknown target.
LATHE_API CheckResult check(const Model& model, const CheckOptions& options = {});
/// As above, for a file, even one that `Model::load` refuses.
LATHE_API CheckResult check(const std::filesystem::path& path, const CheckOptions& options = {});
/// As above, for a file's content.
LATHE_API CheckResult check_bytes(std::string bytes, const CheckOptions& options = {});

}  // namespace lathe
