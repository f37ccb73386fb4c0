#pragma once

#include <filesystem>
#include <optional>

#include "graphlathe/compare.h"
#include "pipeline/model_files.h"
#include "pipeline/worker.h"
#include "precision/quantize/calibration.h"
#include "precision/quantize/layers.h"

namespace lathe::core::pipeline {

/// Where samples come from. With neither path they are made up.
struct SampleSource {
  std::filesystem::path calibration{};  // A part of it is held back, and errors are measured on that.
  std::filesystem::path data{};
  /// Inputs that the files have as NHWC, and the models take as NCHW.
  std::vector<std::string> as_nchw{};
};

/// Measures models on one set of samples, in the worker. What cannot be measured throws `cannot-measure`.
class Meter {
 public:
  /// The samples suit these two models, and all that are measured later.
  Meter(Worker& worker, const Original& original, const Candidate& candidate, const SampleSource& source,
        Metric metric);

  /// Whether the model gives a score for each token of its vocabulary.
  bool scores_tokens() const { return scores_tokens_; }

  /// Runs the calibration samples. `files` were written from `model`. The result has the moments of `layers`, and the
  /// ranges of `values`, as far as the samples reached them.
  quantize::Calibration calibrate(const Model& model, const Candidate& files,
                                  const std::vector<quantize::Layer>& layers, const Values& values);

  /// The errors. With `is_cautious`, few samples may be unlucky ones, so the error is at least that on all samples.
  Comparison score(const Original& original, const Candidate& candidate, bool is_cautious = false);
  /// Adds the latencies.
  void time(const Original& original, const Candidate& candidate, Comparison& comparison);
  /// For each of `layers`, the error of a probe in which that one is chosen. `is_thorough` takes more samples.
  std::vector<double> rank(const Candidate& probe, const std::vector<std::size_t>& layers, bool is_thorough);

 private:
  Json ask(const Json& request);

  Worker& worker_;
  Metric metric_;
  std::optional<OutputFile> expected_;  // Where the worker puts the outputs of a sample, for the metric.
  std::optional<OutputFile> actual_;
  bool scores_tokens_ = false;
};

}  // namespace lathe::core::pipeline
