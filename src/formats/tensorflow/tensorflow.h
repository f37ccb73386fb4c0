#pragma once

#include <memory>
#include <string_view>

#include "base/platform.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::tensorflow {

/// Whether `bytes` start like a TensorFlow model. It looks at little of them, and takes no other format's file.
bool recognises(std::string_view bytes);

/// Reads nodes as they are, into their own domain. Faults go to the model's `diagnostics` where reading can go on.
std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& options);

/// The model in ONNX operators. Throws with all unsupported operators at once.
std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options);

}  // namespace lathe::core::tensorflow
