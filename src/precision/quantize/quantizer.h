#pragma once

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "precision/quantize/calibration.h"
#include "precision/quantize/layers.h"
#include "precision/quantize/weights.h"

namespace lathe::core::quantize {

/// The input of a probe that says which layer is quantised. Any other number leaves all in float.
inline constexpr std::string_view kProbeInput = "graphlathe_probe";

/// A constant of a simulation, and how far it may be from the float model's.
struct Deviation {
  std::size_t layer;
  std::string weight;  // Its name in both models.
  Scheme scheme;
  bool by_channel;
  float reach;  // In steps.
  /// Of each bias that was corrected or rounded: its name in the float model, if it had one, and in the simulation.
  std::vector<std::pair<std::string, std::string>> biases{};
  double bias_step = 0;
};

/// The float model, computing on rounded weights and rounded activations. Its results are those of the quantised
/// model, though it shares none of the forms: so each can be verified against the other.
struct Simulation {
  std::unique_ptr<Model> model;
  std::vector<Deviation> deviations;
};

/// Carries out plans for one inferred, sorted model. Each weight is rounded once for each form.
class Quantizer {
 public:
  Quantizer(const Model& model, std::vector<Layer> layers, Calibration calibration, const KeptLayers& kept);

  const std::vector<Layer>& layers() const { return layers_; }
  /// Whether calibration reached all that the static form of the layer rounds.
  bool has_ranges(const Layer& layer) const;

  /// Rounds the weights, on all threads. A layer whose weight is not finite becomes `Form::Float`. The functions
  /// below take only plans that have been through this.
  void round(Plan& plan);

  /// Quantises the model or a copy of it. Returns, for each value that is gone, the one in its place.
  std::unordered_map<const Value*, Value*> apply(Model& model, const Plan& plan) const;
  Simulation simulate(const Plan& plan) const;
  /// A copy that has each layer in both ways, and the input `kProbeInput`.
  std::unique_ptr<Model> probe(const Plan& plan) const;

 private:
  class Editor;

  Scheme scheme_for(std::size_t index, Form form) const;

  const Model& model_;
  std::vector<Layer> layers_;
  Calibration calibration_;
  const KeptLayers& kept_;
  std::unordered_map<const Value*, Range> ranges_;
  std::map<std::pair<std::size_t, Form>, std::optional<RoundedWeight>> rounded_;
};

}  // namespace lathe::core::quantize
