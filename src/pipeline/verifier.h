#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graphlathe/verify.h"
#include "ir/model.h"
#include "pipeline/model_files.h"
#include "pipeline/worker.h"
#include "precision/quantize/quantizer.h"

namespace lathe::core::pipeline {

struct Verdict {
  Verification verification;
  /// Of a result that differs: the values of the first bad segment, in both models, from its end backward.
  std::vector<std::string> values{};
  /// Those of the remarks that say whether the result ran on its target.
  std::vector<std::string> target_remarks{};
};

/// The finite elements that a value was seen to have.
struct Observation {
  const Value* value;
  double least;
  double greatest;
};

/// Compares models, all in one worker process.
class Verifier {
 public:
  explicit Verifier(const VerifyOptions& options, Math math = Math::Safe);

  const VerifyOptions& options() const { return options_; }
  Worker& worker() { return worker_.value(); }

  /// Where the options change fixed sizes, the candidate is held against the original with that change alone.
  Verdict compare(const Original& original, const Candidate& candidate);

  /// Whether the last comparison was such a one.
  bool has_resized() const { return has_resized_; }

  /// Holds each rounded constant of a simulation against the float model's, and then the quantised candidate against
  /// the simulation. With `takes_data`, the user's data fits those models.
  Verdict compare_quantized(const Candidate& floats, const quantize::Simulation& simulation, const Candidate& candidate,
                            bool takes_data);

  /// Runs the candidate that has just passed on the same inputs again. `model` is what it was written from.
  /// Returns the float values that were computed. A value that a plan misses is still caught by the next comparison,
  /// so a run that fails gives none.
  std::vector<Observation> observe(const Model& model);

  /// Ends the worker, and so frees its memory.
  void finish() { worker_.reset(); }

 private:
  Verdict ask_to_compare(Json request, const Candidate& candidate);

  VerifyOptions options_;
  Math math_;
  bool has_resized_ = false;
  std::optional<Worker> worker_;
};

}  // namespace lathe::core::pipeline
