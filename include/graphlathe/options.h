#pragma once

// Later versions add members to the ends of all option structs, with defaults that keep what a call does.
// So set members by name: `simplify(model, {.math = Math::Exact})`.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graphlathe/types.h"

namespace lathe {

/// Fixes or changes the shape of one input.
struct InputShape {
  std::string name{};                ///< May be empty where the model has one input.
  std::vector<std::int64_t> dims{};  ///< -1 leaves a dimension as it is.
};

/// Which rules and passes run. Entries are names or numbers, as `list_rules` gives them.
struct RuleSelection {
  std::vector<std::filesystem::path> files{};      ///< The user's own rules.
  std::optional<std::vector<std::string>> only{};  ///< Switches off every other rule; overrides the two below.
  std::vector<std::string> enable{};               ///< Applied whatever their level and cost.
  std::vector<std::string> disable{};              ///< Never applied.
};

/// The user's own error of one sample. It gets two `.npz` files: the original's outputs, and the result's.
using Metric = std::function<double(const std::filesystem::path& original, const std::filesystem::path& result)>;

/// What a model is quantised to.
enum class QuantizeMode {
  Auto,         ///< The fastest mix, layer by layer, whose measured error is within the budget.
  Int8,         ///< int8 weights, and activations that are quantised as the model runs.
  Int8Static,   ///< int8 weights, and activations whose ranges come from calibration data.
  Int8Weights,  ///< int8 weights in blocks.
  Int4Weights,  ///< int4 weights in blocks. Embeddings, convolutions and the last layer get int8.
};

/// How a model is quantised. `Auto`, `calibration`, `max_error` and `metric` run it, as verifying does.
struct QuantizeOptions {
  QuantizeMode mode = QuantizeMode::Auto;
  /// Real inputs: an `.npz` file, a `.npy` file or a folder of those. A quarter is held back to measure the error.
  std::filesystem::path calibration{};
  /// The budget. A larger error fails the run. Without it the budget is 0.02, and a named mode only warns.
  std::optional<double> max_error{};
  /// Layers to leave as they are: names of nodes or weights, in which `*` and `?` are wildcards, or operator types.
  std::vector<std::string> keep_float{};
  Metric metric{};  ///< Takes the place of the built-in errors.
  /// As in `VerifyOptions`, for a run that measures and does not verify.
  double timeout = 600;
  std::filesystem::path python{};
};

/// How a model is simplified.
struct SimplifyOptions {
  std::vector<InputShape> input_shapes{};
  Math math = Math::Safe;
  RuleSelection rules{};
  std::optional<int> opset{};        ///< The opset of the result. It overrides that of a conversion.
  bool freeze_initializers = false;  ///< Take initializers that are also inputs as constants.
  bool distinct_dims = false;        ///< Do not take input dimensions with one name as equal.
  bool inline_functions = false;     ///< Replace calls of model-local functions by their bodies.
  /// The type to compute in where that cannot overflow; only `Float16` is taken. Inputs and outputs keep their types.
  std::optional<ElementType> dtype{};
  /// Stop after so many rewrites. Bisecting over it finds the first rewrite that changes a result.
  std::optional<std::uint64_t> max_rewrites{};
  int threads = 0;  ///< 0 for one per core.
  /// Batches and sequences may be empty: use no operator that the runtime refuses them in, and keep the shapes of empty
  /// results.
  bool empty_inputs = false;
  std::optional<QuantizeOptions> quantize{};
  /// The runtime that the result is for: `onnxruntime`, `openvino`, `opencv` or `tensorrt`. Empty is the first.
  std::string target{};
  bool dynamic_batch = false;                   ///< Free the fixed first dimension of the inputs.
  std::map<std::string, std::string> rename{};  ///< New names of inputs and outputs, by their old ones.
  std::optional<std::uint64_t> fold_limit{};    ///< The most bytes that folding one node may add to the file.
};

/// Which part of a TensorFlow or TFLite model is read.
struct LoadOptions {
  std::string signature{};          ///< Of a SavedModel or a TFLite file; empty for the default one.
  std::vector<std::string> tags{};  ///< Of a SavedModel; empty for `serve`, or the only set there is.
  /// Tensors of a TensorFlow graph, each with an optional shape as in `x:0[1,-1,3]`; empty to find them.
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};  ///< Tensors of a TensorFlow graph; empty to find them.
  std::filesystem::path python{};      ///< Has Keras, for a Keras file. It is found as `VerifyOptions::python` is.
};

/// How TensorFlow and TFLite operators become ONNX operators.
struct ConvertOptions {
  int opset = 18;                              ///< Raised further where a type or an operator needs it.
  std::vector<std::string> inputs_as_nchw{};   ///< NHWC inputs that the result takes as NCHW.
  std::vector<std::string> outputs_as_nchw{};  ///< NHWC outputs that the result gives as NCHW.
  bool dequantize = false;                     ///< Make a quantised model a float one.
};

/// How a model is written.
struct SaveOptions {
  /// Whether weights go to a file beside the model. By default they do if they came from one, or pass 2 GB.
  std::optional<bool> external_data{};
  int threads = 0;  ///< 0 for one per core.
};

}  // namespace lathe
