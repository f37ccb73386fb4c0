#pragma once

// Measuring two models side by side. It runs in a child process, as verifying does.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "graphlathe/export.h"
#include "graphlathe/options.h"

namespace lathe {

/// On what two models are measured.
struct CompareOptions {
  /// Real inputs, in any form that `QuantizeOptions::calibration` takes; empty to make seeded ones.
  std::filesystem::path data{};
  Metric metric{};                 ///< Takes the place of the built-in errors.
  double timeout = 600;            ///< In seconds.
  std::filesystem::path python{};  ///< As in `VerifyOptions`.
};

/// How far one output is from the original's.
struct OutputError {
  std::string name;
  /// `kl`: the mean KL divergence in nats, for class or token scores. `mse`: the mean squared difference over the
  /// original's mean square. `mismatch`: the share of elements that differ, for all but floats.
  std::string measure;
  double error = 0;
  std::optional<double> agreement;  ///< Of scores: how often the highest is the original's.
  std::optional<double> cosine;     ///< Of other floats: their cosine similarity.
};

/// A result beside its original, on the runtime's default settings.
struct Comparison {
  double error = 0;  ///< The largest of the outputs' errors, or the mean of the user's metric.
  std::vector<OutputError> outputs;
  std::uint64_t samples = 0;    ///< How many the errors were measured on.
  bool inputs_made_up = false;  ///< Whether those were seeded ones, and no real data.
  std::uint64_t bytes_before = 0;
  std::uint64_t bytes_after = 0;
  double seconds_before = 0;  ///< Of one run, on one thread.
  double seconds_after = 0;
  bool on_one_token = false;  ///< Whether that was a run on one token, as it is for a model that scores tokens.
};

/// Measures the ONNX model `result` against a model of any format, and gives no verdict. `load` and `conversion` are
/// the options that the result was made with. Where a model does not run, the error's code is `cannot-measure`.
LATHE_API Comparison compare(const std::filesystem::path& original, const std::filesystem::path& result,
                             const CompareOptions& options = {}, const LoadOptions& load = {},
                             const ConvertOptions& conversion = {});

/// For people.
LATHE_API std::string to_string(const Comparison& comparison);

/// As the command prints it with `--json`.
LATHE_API std::string to_json(const Comparison& comparison);

}  // namespace lathe
