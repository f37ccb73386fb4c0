#pragma once

// Verifying runs in a child process, through the Python package `graphlathe` and the runtimes that it finds there.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graphlathe/error.h"
#include "graphlathe/model.h"
#include "graphlathe/options.h"

namespace lathe {

/// How two models are compared.
struct VerifyOptions {
  std::filesystem::path data{};  ///< An `.npz` file of inputs; empty to make seeded ones.
  /// A float may be off by `atol + rtol * |original|`. By default both suit the element type and the values' scale.
  std::optional<double> rtol{};
  std::optional<double> atol{};
  double timeout = 600;  ///< In seconds.
  /// The interpreter. By default `$GRAPHLATHE_PYTHON`, or the one beside the program, or `python3` on the PATH.
  std::filesystem::path python{};
  /// Whether the result must take every empty batch and sequence that the original takes. `ship` sets it where
  /// `SimplifyOptions::empty_inputs` is set.
  bool empty_inputs = false;
  /// These three are those that the result was made with, and `ship` takes them from its `SimplifyOptions`. With the
  /// target `openvino` or `opencv`, the result runs there too.
  std::string target{};
  std::map<std::string, std::string> rename{};
  std::vector<InputShape> input_shapes{};
};

/// What comparing two models showed.
struct Verification {
  /// A comparison that could not run, or saw nothing but NaN, is `Unverified`.
  enum class Outcome { Same, Differs, Unverified };

  Outcome outcome = Outcome::Unverified;
  std::string runtime;                  ///< What the models ran on.
  std::uint64_t runs = 0;               ///< On how many sets of inputs they agreed.
  double largest_error = 0;             ///< Between any two elements, in those runs.
  std::vector<std::string> remarks;     ///< What the comparison could not cover.
  std::vector<Diagnostic> diagnostics;  ///< If `Same`, warnings; else an error, `results-differ` or `cannot-verify`.
  std::uint64_t segments = 0;           ///< How many changed parts of the model were compared, each by itself.

  /// Whether the models gave the same results.
  bool ok() const { return outcome == Outcome::Same; }
};

/// Runs a model of any format on its own runtime, and the ONNX model `result` on ONNX Runtime. `load` and `conversion`
/// are the options that the result was made with. Throws only where a file is no sound model, or an option is wrong.
LATHE_API Verification verify(const std::filesystem::path& original, const std::filesystem::path& result,
                              const VerifyOptions& options = {}, const LoadOptions& load = {},
                              const ConvertOptions& conversion = {});

/// The same for a result in memory, such as an unlocked one, of which no file is left behind.
LATHE_API Verification verify(const std::filesystem::path& original, const Model& result,
                              const VerifyOptions& options = {}, const LoadOptions& load = {},
                              const ConvertOptions& conversion = {});

/// For people, without the diagnostics.
LATHE_API std::string to_string(const Verification& verification);

/// As the command prints it with `--json`.
LATHE_API std::string to_json(const Verification& verification);

}  // namespace lathe
