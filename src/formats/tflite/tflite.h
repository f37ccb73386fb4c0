#pragma once

#include <memory>
#include <string_view>

#include "base/platform.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::tflite {

/// An attribute of a node that reads variable tensors: for each input, the number of its tensor or -1.
inline constexpr std::string_view kVariableTensors = "variable_tensors";
/// An attribute of a node that reads a tensor which is quantised neither as a whole nor along one axis.
inline constexpr std::string_view kOtherQuantization = "has_other_quantization";

/// Metadata: the signature that was read, where the file has several.
inline constexpr std::string_view kSignatureKey = "graphlathe.signature";
/// Metadata of a converted model that has state: a JSON list of objects with `input`, `output` and `first`.
inline constexpr std::string_view kStateKey = "graphlathe.state";

/// Whether `bytes` start like a TFLite model. It looks at little of them, and takes no other format's file.
bool recognises(std::string_view bytes);

/// Reads nodes as they are, into their own domain. Faults go to the model's `diagnostics` where reading can go on.
/// Options are attributes, under the names that TFLite's schema gives them. IF, WHILE, CALL_ONCE and composites each
/// have their own copy of the subgraphs that they refer to.
std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& options);

/// The model in ONNX operators. Throws with all unsupported operators at once.
std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options);

}  // namespace lathe::core::tflite
