#pragma once

#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {

/// Opens the external data of the model `file`. With all links followed, a data file must lie under the model's
/// folder, as given or as resolved: a model cannot make us copy other files, and the links of a model cache work.
DataResolver data_beside(const InputFile& file);

}  // namespace lathe::core::onnx
