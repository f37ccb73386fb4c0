#include "pipeline/quantization.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/failure.h"
#include "base/text.h"
#include "ops/ops.h"
#include "pipeline/stages.h"
#include "precision/quantize/activations.h"
#include "precision/quantize/targets.h"
#include "target/legalize.h"

namespace lathe::core::pipeline {
namespace {

using quantize::Form;
using quantize::Plan;

constexpr double kDefaultBudget = 0.02;
constexpr int kOldestRaisedOpset = 13;
constexpr std::size_t kCostliestLayers = 5;
// A result counts as slower only beyond the noise of a measurement.
constexpr double kSlowerFactor = 1.1;
constexpr double kSlowerSeconds = 1e-4;

bool quantizes_any(const Plan& plan) {
  return std::ranges::any_of(plan, [](Form form) { return form != Form::Float; });
}

bool runs_slower(const Comparison& times) {
  return times.seconds_after > kSlowerFactor * times.seconds_before + kSlowerSeconds;
}

/// Leaves in float the layers whose form the target does not run, and returns how many those are.
std::size_t keep_to_target(Plan& plan, const target::Target& target) {
  const auto is_foreign = [&](Form form) { return !quantize::takes(target, form); };
  const auto count = std::ranges::count_if(plan, is_foreign);
  std::ranges::replace_if(plan, is_foreign, Form::Float);
  return static_cast<std::size_t>(count);
}

bool needs_runtime(const QuantizeOptions& options) {
  return options.mode == QuantizeMode::Auto || !options.calibration.empty() || options.max_error || options.metric;
}

Diagnostic over_budget(const QuantizeSummary& summary, bool is_given) {
  const Comparison& found = summary.comparison.value();
  std::vector<std::string> notes;
  if (found.inputs_made_up) notes.emplace_back("that is on made-up inputs; give real ones with --calibration");
  if (!summary.costliest.empty()) {
    notes.push_back(fmt::format("the layer that costs most is {}; --keep-float leaves a layer as it is",
                                quote(summary.costliest.front().name)));
  }
  if (summary.mode != mode_name(QuantizeMode::Auto)) notes.emplace_back("--quantize auto keeps within the budget");
  const std::string message =
      fmt::format("the quantised model's error is {:.3g}, and the budget is {}", found.error, summary.budget);
  return (is_given ? error : warning)("over-budget", message, "", notes);
}

}  // namespace

std::string_view mode_name(QuantizeMode mode) {
  constexpr std::array<std::string_view, 5> kNames = {"auto", "int8", "int8-static", "int8-weights", "int4-weights"};
  return kNames.at(static_cast<std::size_t>(mode));
}

std::vector<std::string> prepare_quantization(const Model& model, int opset, SimplifyOptions& simplification) {
  const QuantizeOptions& options = simplification.quantize.value();
  const std::string_view mode = mode_name(options.mode);
  if (options.max_error && !(std::isfinite(*options.max_error) && *options.max_error >= 0)) {
    fail_usage("bad-argument", "the error budget is a number of at least 0");
  }
  if (options.mode == QuantizeMode::Int8Static && options.calibration.empty()) {
    fail_usage("bad-argument", "--quantize int8-static takes the ranges of activations from real inputs",
               {"give some with --calibration, or choose int8, which needs none"});
  }
  const target::Target& target = target::named_target(simplification.target);
  const bool is_taken = quantize::takes(target, quantize::recipe_of(options.mode).products);
  if (!is_taken && (options.mode != QuantizeMode::Auto || options.calibration.empty())) {
    fail_usage("bad-argument", fmt::format("{} does not run what --quantize {} writes", target.name(), mode),
               {"choose int8-static, with --calibration"});
  }
  const int needed = quantize::least_opset(quantize::recipe_of(options.mode).products);
  if (simplification.opset.value_or(needed) < needed && options.mode != QuantizeMode::Auto) {
    fail_usage("bad-argument",
               fmt::format("--quantize {} needs opset {} or later, not {}", mode, needed, *simplification.opset));
  }
  std::vector<std::string> remarks;
  if (!simplification.opset && opset != 0 && opset < needed) {
    simplification.opset = std::max(needed, kOldestRaisedOpset);
    remarks.push_back(
        fmt::format("raised the opset from {} to {}, for --quantize {}", opset, *simplification.opset, mode));
  }
  if (!model.functions.empty() && !std::exchange(simplification.inline_functions, true)) {
    remarks.emplace_back("inlined the functions, to quantise the layers within them");
  }
  return remarks;
}

QuantizationStage::QuantizationStage(Model& model, const ShipOptions& options, const quantize::KeptLayers& kept,
                                     const target::Legality& legality, const Bench* bench)
    : model_(model),
      options_(options),
      quantizing_(options.simplify.quantize.value()),
      kept_(kept),
      legality_(legality),
      summary_{.mode = std::string(mode_name(quantizing_.mode)),
               .budget = quantizing_.max_error.value_or(kDefaultBudget)} {
  kept.require_matches(model);
  if (bench != nullptr || needs_runtime(quantizing_)) start_measuring(bench);
}

void QuantizationStage::start_measuring(const Bench* bench) {
  announce(options_, "reading the samples");
  Worker& worker = bench != nullptr ? bench->worker : own_worker_.emplace(quantizing_.python, quantizing_.timeout);
  floats_ = Original{bench != nullptr ? bench->floats : own_floats_.emplace(model_, options_.save).candidate()};
  original_ = bench != nullptr && bench->original ? bench->original : floats_;
  const SampleSource source{quantizing_.calibration, bench != nullptr ? options_.verify.value().data : "",
                            options_.convert.value_or(ConvertOptions()).inputs_as_nchw};
  meter_.emplace(worker, *floats_, floats_->files, source, quantizing_.metric);
}

quantize::Calibration QuantizationStage::calibrate(const std::vector<quantize::Layer>& layers) {
  if (quantizing_.calibration.empty() || layers.empty()) return {};
  announce(options_, "calibrating");
  const auto convolves = [](const quantize::Layer& layer) { return layer.has(quantize::Reader::Kind::Convolution); };
  const bool may_be_static =
      quantizing_.mode == QuantizeMode::Int8Static ||
      (quantizing_.mode == QuantizeMode::Auto &&
       (std::ranges::any_of(layers, convolves) || !quantize::takes(legality_.target(), Form::Dynamic)));
  return meter_.value().calibrate(model_, floats_.value().files, layers,
                                  may_be_static ? quantize::calibrated_values(model_, layers) : Values());
}

void QuantizationStage::plan() {
  const std::vector<quantize::Layer> layers = quantize::find_layers(model_);
  quantize::Calibration calibration = calibrate(layers);
  quantize::fit_ranges(calibration, legality_.target());
  quantize::Quantizer& quantizer = quantizer_.emplace(model_, layers, std::move(calibration), kept_);
  announce(options_, "quantising");
  if (quantizing_.mode == QuantizeMode::Auto) {
    plan_ = choose_plan();
  } else {
    plan_ = quantize::plan_by(quantize::recipe_of(quantizing_.mode), quantizer, kept_, model_.opset());
    if (const std::size_t left = keep_to_target(plan_, legality_.target()); left > 0) {
      remarks_.push_back(fmt::format("left {} in float, since {} does not run their form", counted(left, "layer"),
                                     legality_.target().name()));
    }
    const Plan wanted = plan_;
    quantizer.round(plan_);
    remark_on_plan(wanted);
  }
  for (const Form form : plan_) ++summary_.layers[std::string(to_string(form))];
  if (meter_ && quantizes_any(plan_) && (!own_worker_ || !layer_errors_.empty())) rank_layers();
}

void QuantizationStage::remark_on_plan(const Plan& wanted) {
  std::uint64_t convolutions = 0;
  std::uint64_t unreached = 0;
  std::uint64_t halves = 0;
  for (std::size_t i = 0; i < plan_.size(); ++i) {
    const quantize::Layer& layer = quantizer_.value().layers()[i];
    if (plan_[i] != wanted[i])
      remarks_.push_back(
          fmt::format("left {} in float, since its weight is not finite, or nearly so", quote(layer.name())));
    if (kept_.has(layer) || (wanted[i] == Form::Float && quantizing_.mode == QuantizeMode::Int8Static)) continue;
    convolutions += wanted[i] == Form::Float ? 1 : 0;
    if (quantizing_.mode != QuantizeMode::Int8Static) continue;
    unreached += quantizer_->has_ranges(layer) ? 0 : 1;
    halves += layer.is_half() ? 1 : 0;
  }
  if (convolutions > 0) {
    remarks_.push_back(fmt::format("left {} in float, where this mode would be slower; int8-static quantises them",
                                   counted(convolutions, "convolution")));
  }
  if (unreached > 0) {
    remarks_.push_back(fmt::format("no calibration sample reached {}, so their activations have no fixed ranges",
                                   counted(unreached, "layer")));
  }
  if (halves > 0) {
    remarks_.push_back(
        fmt::format("the activations of {} in float16 have no fixed ranges; start from the float32 model",
                    counted(halves, "layer")));
  }
  if (!quantizes_any(plan_)) {
    warnings_.push_back(warning("not-quantized", "no layer was quantised", model_.source_name,
                                {"a layer is a MatMul, Gemm, Conv or Gather on a constant float weight of its own",
                                 "a weight that is also an input is a constant only with --freeze-initializers"}));
  }
}

/// Activations are quantised only where real inputs can show what that costs.
Plan QuantizationStage::choose_plan() {
  quantize::Quantizer& quantizer = quantizer_.value();
  Meter& meter = meter_.value();
  const int opset = model_.opset();
  std::vector<quantize::Recipe> recipes = {quantize::recipe_of(QuantizeMode::Int8Weights)};
  if (!quantizing_.calibration.empty() || (options_.verify && !own_worker_ && !options_.verify->data.empty())) {
    const bool decodes = meter.scores_tokens() && opset >= quantize::least_opset(Form::Blocks4);
    const Form products = decodes ? Form::Blocks4 : Form::Dynamic;
    recipes.insert(recipes.begin(),
                   {quantize::takes(legality_.target(), products) ? products : Form::Static, Form::Static});
  } else {
    remarks_.emplace_back("quantised weights only; with --calibration, activations can be too, which is faster");
  }
  const quantize::Trials trials{[&](Plan& plan) {
                                  announce(options_, "trying a mix");
                                  keep_to_target(plan, legality_.target());
                                  quantizer.round(plan);
                                  return meter.score(*floats_, trial(plan)->candidate(), /*is_cautious=*/true).error;
                                },
                                [this](const Plan& plan) { return layer_errors(plan); }};
  std::string reason = "it has no layer to quantise";
  for (const quantize::Recipe& recipe : recipes) {
    const Plan first = quantize::plan_by(recipe, quantizer, kept_, opset);
    Plan plan = quantize::fit_to_budget(first, quantizer.layers(), opset, summary_.budget, trials);
    if (quantizes_any(plan) && !is_slower(plan)) return plan;
    if (quantizes_any(first)) reason = quantizes_any(plan) ? "it would run slower" : "no layer keeps within the budget";
  }
  remarks_ = {"quantising gains nothing, since " + reason + "; the model stays in float"};
  Plan floats(quantizer.layers().size(), Form::Float);
  return floats;
}

std::unique_ptr<TransientModel> QuantizationStage::written(std::unique_ptr<Model> copy) const {
  ops::infer_model(*copy, options_.simplify.distinct_dims);
  target::legalize(*copy, legality_, options_.simplify.distinct_dims);
  return std::make_unique<TransientModel>(*copy, options_.save);
}

std::unique_ptr<TransientModel> QuantizationStage::trial(const Plan& plan) const {
  std::unique_ptr<Model> copy = model_.clone();
  quantizer_.value().apply(*copy, plan);
  return written(std::move(copy));
}

bool QuantizationStage::is_slower(const Plan& plan) {
  announce(options_, "timing");
  Comparison times;
  meter_.value().time(floats_.value(), trial(plan)->candidate(), times);
  return runs_slower(times);
}

std::vector<double> QuantizationStage::layer_errors(const Plan& plan) {
  Plan unknown = plan;
  std::vector<std::size_t> asked;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    if (layer_errors_.contains({i, plan[i]})) unknown[i] = Form::Float;
    if (unknown[i] != Form::Float) asked.push_back(i);
  }
  if (!asked.empty()) {
    announce(options_, "ranking the layers");
    const std::vector<double> found = meter_.value().rank(written(quantizer_.value().probe(unknown))->candidate(),
                                                          asked, quantizing_.mode == QuantizeMode::Auto);
    for (std::size_t i = 0; i < asked.size(); ++i) layer_errors_[{asked[i], plan[asked[i]]}] = found.at(i);
  }
  std::vector<double> errors;
  for (std::size_t i = 0; i < plan.size(); ++i)
    errors.push_back(plan[i] == Form::Float ? 0 : layer_errors_.at({i, plan[i]}));
  return errors;
}

/// The layers that `auto` has moved to a more exact form are not measured again.
void QuantizationStage::rank_layers() {
  Plan ranked = plan_;
  const auto is_ranked = [&](std::size_t i) { return layer_errors_.contains({i, plan_[i]}); };
  for (std::size_t i = 0; i < ranked.size(); ++i) ranked[i] = is_ranked(i) ? plan_[i] : Form::Float;
  if (!quantizes_any(ranked)) ranked = plan_;
  const std::vector<double> errors = layer_errors(ranked);
  std::vector<LayerError>& costliest = summary_.costliest;
  for (std::size_t i = 0; i < ranked.size(); ++i) {
    if (errors[i] > 0)
      costliest.push_back({quantizer_.value().layers()[i].name(), std::string(to_string(plan_[i])), errors[i]});
  }
  std::ranges::stable_sort(costliest, std::greater(), &LayerError::error);
  costliest.resize(std::min(costliest.size(), kCostliestLayers));
}

std::optional<quantize::Simulation> QuantizationStage::simulate() const {
  return quantizes_any(plan_) ? std::optional(quantizer_.value().simulate(plan_)) : std::nullopt;
}

std::unordered_map<const Value*, Value*> QuantizationStage::apply() {
  auto successors = quantizer_.value().apply(model_, plan_);
  ops::infer_model(model_, options_.simplify.distinct_dims);
  return successors;
}

std::optional<Diagnostic> QuantizationStage::conclude(Summary& summary) {
  std::optional<Diagnostic> refusal;
  if (meter_ && (quantizes_any(plan_) || options_.simplify.dtype)) {
    announce(options_, "measuring");
    const TransientModel result(model_, options_.save);
    Comparison& comparison = summary_.comparison.emplace(meter_->score(original_.value(), result.candidate()));
    meter_->time(*original_, result.candidate(), comparison);
    comparison.bytes_before = summary.before.file_bytes > 0 ? summary.before.file_bytes : summary.before.weight_bytes;
    comparison.bytes_after = result.size();
    if (comparison.error > summary_.budget && quantizing_.max_error) refusal = over_budget(summary_, /*is_given=*/true);
    if (comparison.error > summary_.budget && !refusal) warnings_.push_back(over_budget(summary_, /*is_given=*/false));
    if (quantizing_.mode != QuantizeMode::Auto && runs_slower(comparison)) {
      remarks_.emplace_back("it runs slower than the original; --quantize auto keeps only what gains");
    }
    if (options_.obfuscate)
      remarks_.emplace_back(
          "the latency was measured without the gates, which keep the runtime from fusing some operators");
  } else if (quantizes_any(plan_)) {
    remarks_.emplace_back("the error of quantising was not measured; `ship` and `compare` measure it");
  }
  summary.quantization = summary_;
  std::ranges::copy(remarks_, std::back_inserter(summary.remarks));
  std::ranges::copy(warnings_, std::back_inserter(summary.diagnostics));
  return refusal;
}

}  // namespace lathe::core::pipeline
