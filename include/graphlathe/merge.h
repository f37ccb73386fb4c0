#pragma once

#include <string>
#include <vector>

#include "graphlathe/model.h"

namespace lathe {

/// An output of the first model that feeds an input of the second.
struct Connection {
  std::string output{};
  std::string input{};
};

/// How two models are joined.
struct MergeOptions {
  /// If empty, each output feeds the input of its name; failing that, the only output feeds the only input.
  std::vector<Connection> connect{};
};

/// One ONNX model that runs `first` and then `second`, at the newer of their opsets. It has the inputs and outputs of
/// both that are not connected, and inputs of one name are one.
LATHE_API Model merge(const Model& first, const Model& second, const MergeOptions& options = {});

}  // namespace lathe
