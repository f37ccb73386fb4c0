#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graphlathe/verify.h"
#include "ir/model.h"
#include "pipeline/worker.h"

namespace lathe::core::pipeline {

/// An ONNX model for the worker to run.
struct Candidate {
  std::string path;
  /// The paths of external data that does not lie beside it, by location.
  std::map<std::string, std::string> data{};
  /// Inputs that the original does not have.
  std::map<std::string, std::vector<std::uint8_t>> fixed_feed{};
  /// False for one that is only a step toward the result: it is spared the whole run and the empty inputs.
  bool is_final = true;
  /// Whether it is obfuscated. Which of its branches never ran is then a secret.
  bool has_gates = false;
};

/// A model in files that have no names, so that no kill leaves its weights behind.
class TransientModel {
 public:
  TransientModel(const Model& model, const SaveOptions& options);
  Candidate candidate() const;

 private:
  OutputFile model_{OutputFile::Transient()};
  std::optional<OutputFile> data_;
};

struct Verdict {
  Verification verification;
  /// Of a result that differs: the values of the first bad segment, in both models, from its end backward.
  std::vector<std::string> values{};
};

/// The finite elements that a value was seen to have.
struct Observation {
  const Value* value;
  double least;
  double greatest;
};

/// Compares ONNX models with one original, all in one worker process.
class Verifier {
 public:
  Verifier(std::string original, const VerifyOptions& options, LoadOptions load, ConvertOptions conversion);

  Verdict compare(Format original_format, const Candidate& candidate);

  /// Runs the candidate that has just passed on the same inputs again. `model` is what it was written from.
  /// Returns the float values that were computed. A value that a plan misses is still caught by the next comparison,
  /// so a run that fails gives none.
  std::vector<Observation> observe(const Model& model);

  /// Ends the worker, and so frees its memory.
  void finish() { worker_.reset(); }

 private:
  std::string original_;
  VerifyOptions options_;
  LoadOptions load_;
  ConvertOptions conversion_;
  std::optional<Worker> worker_;
};

}  // namespace lathe::core::pipeline
