#pragma once

// The stages between reading and writing.

#include <functional>
#include <memory>
#include <string_view>

#include "graphlathe/pipeline.h"
#include "ir/model.h"
#include "pipeline/census.h"
#include "pipeline/changes.h"
#include "pipeline/verifier.h"
#include "simplify/simplify.h"

namespace lathe::core::pipeline {

/// A simplified ONNX model, and how it came about.
struct Compiled {
  std::unique_ptr<Model> model;
  Summary summary;
  simplify::Outcome outcome;
  // These two are only for a report.
  std::vector<Change> changes;
  Weights weights_before;
  /// Of a quantised model that is to be verified.
  std::optional<quantize::Simulation> simulation{};
  /// The error for a quantised model that misses the budget it was given.
  std::optional<Diagnostic> refusal{};
};

/// What a run that verifies lends to the stage that reduces precision.
struct Examiner {
  Verifier& verifier;
  const Original& original;
  /// Verifies the simplified model, since a coarser tolerance would hide a rewrite's small mistake. Returns its files,
  /// or null where it does not pass.
  std::function<const Candidate*(const Model&)> verify_floats;
};

/// Checks a model as it was read, lowers it if need be, simplifies it, reduces its precision and legalises it.
Compiled compile(std::unique_ptr<Model> model, const ShipOptions& options, const Examiner* examiner = nullptr);

inline void announce(const ShipOptions& options, std::string_view stage) {
  if (options.progress) options.progress(stage);
}

}  // namespace lathe::core::pipeline
