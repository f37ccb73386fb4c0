#pragma once

// What Android's NNAPI asks of a model, in each of its versions 1.0 to 1.3.

#include <optional>
#include <vector>

#include "graphlathe/error.h"
#include "ir/model.h"

namespace lathe::core::check {

struct NnapiVerdict {
  std::vector<Diagnostic> diagnostics;
  /// The first version that takes the model; nothing if none does.
  std::optional<int> lowest_minor;
};

/// Judges a model of any format for NNAPI 1.`minor`, by the types that its values have. The rules of the model's own
/// format are not repeated.
NnapiVerdict nnapi(const Model& model, int minor);

/// The first version that has an operation for the node, as it is used; nothing if none has.
std::optional<int> nnapi_version_of(const Node& node);

}  // namespace lathe::core::check
