#pragma once

#include <memory>
#include <string_view>

#include "base/platform.h"
#include "graphlathe/options.h"
#include "ir/model.h"

namespace lathe::core::tflite {

/// An attribute of a node that reads variable tensors: for each input, the number of its tensor or -1.
inline constexpr std::string_view kVariableTensors = "variable_tensors";
/// An attribute of a node whose weights, at input 1, are quantised by blocks: a row of scales for each of their rows.
inline constexpr std::string_view kBlockScales = "block_scales";
/// An attribute of a Flex operator: the bytes of its TensorFlow node.
inline constexpr std::string_view kNodeDef = "node_def";
/// Attributes of an integer LSTM: how its output is quantised before any projection.
inline constexpr std::string_view kHiddenScale = "hidden_scale";
inline constexpr std::string_view kHiddenZeroPoint = "hidden_zero_point";
/// An attribute of a node that reads a tensor which is quantised in none of the ways that we know.
inline constexpr std::string_view kOtherQuantization = "has_other_quantization";

/// Metadata: the signature that was read, where the file has several.
inline constexpr std::string_view kSignatureKey = "graphlathe.signature";

/// Whether `bytes` start like a TFLite model. It looks at little of them, and takes no other format's file.
bool recognises(std::string_view bytes);

/// Reads nodes as they are, into their own domain. Faults go to the model's `diagnostics` where reading can go on.
/// Options are attributes, under the names that TFLite's schema gives them. IF, WHILE, CALL_ONCE and composites each
/// have their own copy of the subgraphs that they refer to.
std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& options);

/// The model in ONNX operators. Throws with all unsupported operators at once.
std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options);

}  // namespace lathe::core::tflite
