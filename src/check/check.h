#pragma once

// The checker, for models of any format.

#include <optional>
#include <string_view>
#include <vector>

#include "graphlathe/check.h"
#include "ir/model.h"
#include "target/target.h"

namespace lathe::core::check {

/// What the model is meant to run on, beyond its own format's runtime.
struct Target {
  std::optional<int> nnapi;                 // The minor version: 3 for NNAPI 1.3.
  const target::Target* runtime = nullptr;  // One that reads ONNX.
};

/// From `openvino`, `nnapi-1.3` and the like, or from nothing. Throws a usage error for any other text.
Target parse_target(std::string_view text);

/// Every fault and warning, the reader's among them. It infers types on a copy, so `model` stays as it is.
CheckResult check_model(const Model& model, const Target& target = {});

/// The same for the file that `model` was just read from, so with the faults that saving it would mend. It makes no
/// copy, and leaves the model fit for nothing else.
CheckResult check_file(Model& model, const Target& target = {});

/// The errors for which the model's own runtime would refuse it too, without those in `Model::diagnostics`. For a
/// pipeline to run on each model: it is one pass, infers nothing, and judges by the types that values already have.
std::vector<Diagnostic> blocking_faults(const Model& model);

}  // namespace lathe::core::check
