#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graphlathe/compare.h"
#include "graphlathe/info.h"
#include "graphlathe/model.h"
#include "graphlathe/options.h"
#include "graphlathe/protect.h"
#include "graphlathe/verify.h"

namespace lathe {

/// The error of a model in which only one layer is quantised.
struct LayerError {
  std::string name;
  std::string form;  ///< A key of `QuantizeSummary::layers`.
  double error = 0;
};

/// What quantising did.
struct QuantizeSummary {
  std::string mode;  ///< As `--quantize` spells it.
  /// How many weights have each form: `int8`, `int8-static`, `int8-blocks`, `int4-blocks`, `int8-rows` or `float`.
  std::map<std::string, std::uint64_t> layers;
  double budget = 0;
  std::optional<Comparison> comparison;  ///< Where the result was measured.
  std::vector<LayerError> costliest;     ///< The layers that cost the most accuracy, the worst first.
};

/// For people.
LATHE_API std::string to_string(const QuantizeSummary& summary);

/// What a run did.
struct Summary {
  ModelInfo before;
  ModelInfo after;
  std::map<std::string, std::uint64_t> rewrites;  ///< How often each rule and pass fired.
  std::vector<std::string> remarks;               ///< What was chosen or assumed, and which flag would gain more.
  std::vector<Diagnostic> diagnostics;            ///< Warnings: an error ends the run.
  std::optional<Obfuscation> obfuscation;         ///< Where the result was obfuscated.
  bool sealed = false;                            ///< Whether the result was sealed.
  std::optional<Verification> verification;       ///< Where the result was verified.
  std::optional<QuantizeSummary> quantization;    ///< Where that was asked for.
  /// Of a folder: the summary of each model. The figures above are then their sums.
  std::vector<Summary> models;
  std::string file;  ///< Of a model in a folder: its path there.
};

/// As a table for people, without the diagnostics.
LATHE_API std::string to_string(const Summary& summary);

/// As the command prints it with `--json`.
LATHE_API std::string to_json(const Summary& summary);

/// A new model, and how it came about.
struct SimplifyResult {
  Model model;
  Summary summary;
};

/// A simplified copy of an ONNX model.
LATHE_API SimplifyResult simplify(const Model& model, const SimplifyOptions& options = {});

/// A model of any format as simplified ONNX.
LATHE_API SimplifyResult convert(const Model& model, const ConvertOptions& conversion = {},
                                 const SimplifyOptions& simplification = {});

/// The stages between one file and another.
struct ShipOptions {
  LoadOptions load{};
  std::optional<ConvertOptions> convert = ConvertOptions();  ///< Without it, only ONNX is taken.
  SimplifyOptions simplify{};
  std::optional<ObfuscateOptions> obfuscate{};
  std::optional<SealOptions> seal{};  ///< Its own `save` is not used.
  SaveOptions save{};
  std::optional<VerifyOptions> verify = VerifyOptions();  ///< Without it, the result is written unverified.
  std::filesystem::path report{};  ///< Where to write an HTML page on the run, also one that does not verify.
  std::function<void(std::string_view stage)> progress{};  ///< Called as each stage starts.
  /// For a process that ends after the call. The model's memory is left to the system, since freeing a large graph
  /// piece by piece takes a twentieth of the run.
  bool is_last_call = false;
};

/// Reads, checks, converts, simplifies, protects, verifies and writes. A failure leaves whatever was at `output` as it
/// was. Where the result does not verify, the error's code is `results-differ` or `cannot-verify`; where it is
/// quantised, it may also be `over-budget` or `cannot-measure`. If `input` is a folder and no SavedModel, each `.onnx`
/// file in it is shipped, the other files are copied, and `output` is a folder.
LATHE_API Summary ship(const std::filesystem::path& input, const std::filesystem::path& output,
                       const ShipOptions& options = {});

}  // namespace lathe
