#pragma once

// The stage that quantises: it calibrates, plans, rewrites the model and measures the result.

#include <memory>
#include <optional>

#include "graphlathe/pipeline.h"
#include "pipeline/meter.h"
#include "precision/quantize/planning.h"
#include "target/legality.h"

namespace lathe::core::pipeline {

/// As `--quantize` spells it.
std::string_view mode_name(QuantizeMode mode);

/// Throws for options that cannot be right. Otherwise asks `simplification` for the opset that the mode needs and for
/// inlined functions, and returns remarks on that. `opset` is what the result would have by default.
std::vector<std::string> prepare_quantization(const Model& model, int opset, SimplifyOptions& simplification);

/// What a run that verifies lends to the stage.
struct Bench {
  Worker& worker;
  const Candidate& floats;           // The simplified model.
  std::optional<Original> original;  // The user's own file, if that is ONNX.
};

/// Quantises one simplified, legal model in place.
class QuantizationStage {
 public:
  /// It runs the model if there is a `bench`, or the options need it.
  QuantizationStage(Model& model, const ShipOptions& options, const quantize::KeptLayers& kept,
                    const target::Legality& legality, const Bench* bench);

  /// Chooses the forms, and rounds the weights.
  void plan();
  /// Nothing where no layer is quantised. It comes before `apply`.
  std::optional<quantize::Simulation> simulate() const;
  /// Returns, for each value that is gone, the one in its place.
  std::unordered_map<const Value*, Value*> apply();
  /// Measures the finished model, and adds to the summary. Returns the error for a budget that was given and is missed.
  std::optional<Diagnostic> conclude(Summary& summary);

 private:
  void start_measuring(const Bench* bench);
  quantize::Calibration calibrate(const std::vector<quantize::Layer>& layers);
  quantize::Plan choose_plan();
  std::unique_ptr<TransientModel> written(std::unique_ptr<Model> copy) const;
  std::unique_ptr<TransientModel> trial(const quantize::Plan& plan) const;
  std::vector<double> layer_errors(const quantize::Plan& plan);
  bool is_slower(const quantize::Plan& plan);
  void rank_layers();
  void remark_on_plan(const quantize::Plan& wanted);

  Model& model_;
  const ShipOptions& options_;
  const QuantizeOptions& quantizing_;
  const quantize::KeptLayers& kept_;
  const target::Legality& legality_;
  std::optional<Worker> own_worker_;
  std::optional<TransientModel> own_floats_;
  std::optional<Original> floats_;
  std::optional<Original> original_;
  std::optional<Meter> meter_;
  std::optional<quantize::Quantizer> quantizer_;
  quantize::Plan plan_;
  std::map<std::pair<std::size_t, quantize::Form>, double> layer_errors_;
  QuantizeSummary summary_;
  std::vector<std::string> remarks_;
  std::vector<Diagnostic> warnings_;
};

}  // namespace lathe::core::pipeline
