#pragma once

// What Android's NNAPI asks of a model, in each of its versions 1.0 to 1.3.

#include <optional>
#include <string>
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

/// Stands for a minor version where none up to 1.3 will do.
inline constexpr int kNoNnapiVersion = 4;

struct NnapiNeed {
  int minor;
  /// Where the use that is made of the operator decides: `of int32`, `with dilation`.
  std::string usage;
};

/// The first version that has an operation for the node.
NnapiNeed nnapi_need_of(const Node& node);

}  // namespace lathe::core::check
