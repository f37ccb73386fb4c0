#pragma once

#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {

/// Opens the external data of the model `file`. With all links followed, a data file must lie under the model's
/// folder, as given or as resolved: a model cannot make us copy other files, and the links of a model cache work.
DataResolver data_beside(const InputFile& file);

/// Whether `path` is one of the files that `model` was read from.
bool is_source(const Model& model, const std::string& path);

/// Throws if `output` is a file that holds weights of `model`, other than the model's own: replacing it would lose
/// them.
void require_not_data(const Model& model, const std::string& output);

}  // namespace lathe::core::onnx
