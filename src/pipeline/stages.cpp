#include "pipeline/stages.h"

#include <fmt/core.h>

#include <utility>

#include "base/failure.h"
#include "base/parallel.h"
#include "base/text.h"
#include "check/check.h"
#include "formats/formats.h"
#include "formats/onnx/onnx.h"
#include "pipeline/census.h"
#include "pipeline/quantization.h"
#include "pipeline/renaming.h"
#include "precision/float16.h"
#include "simplify/input_shapes.h"
#include "target/legalize.h"
#include "target/opset.h"

namespace lathe::core::pipeline {
namespace {

constexpr double kLargestFloat16 = 65504;
constexpr double kLeastNormalFloat16 = 0x1p-14;

template <typename T>
void append(std::vector<T>& to, const std::vector<T>& from) {
  for (const T& item : from) to.push_back(item);
}

/// Shapes and opset are settled here, so they are taken out of `simplification`.
std::unique_ptr<Model> lower(Model& model, ConvertOptions conversion, SimplifyOptions& simplification) {
  conversion.opset = std::exchange(simplification.opset, std::nullopt).value_or(conversion.opset);
  // A conversion reaches the oldest opsets by lowering its result.
  if (conversion.opset < target::kOldestRaisedOpset && conversion.opset >= target::kOldestOpset)
    simplification.opset = std::exchange(conversion.opset, target::kOldestRaisedOpset);
  if (const auto shapes = std::exchange(simplification.input_shapes, {}); !shapes.empty()) {
    simplify::fix_input_shapes(model, shapes, simplification.distinct_dims);
  }
  model.premises.empty_inputs = simplification.empty_inputs;
  return formats::lower(model, conversion);
}

/// Checks the model and brings it to ONNX.
std::unique_ptr<Model> admit(std::unique_ptr<Model> model, const ShipOptions& options, SimplifyOptions& simplification,
                             Summary& summary) {
  if (model->format != Format::Onnx && !options.convert) {
    fail("not-onnx", "`simplify` takes ONNX, and this is a TensorFlow or TFLite model", model->source_name,
         {"`convert` makes simplified ONNX of it"});
  }
  if (simplification.dtype.value_or(ElementType::Float16) != ElementType::Float16) {
    fail_usage("bad-argument", fmt::format("dtype is float16 or nothing, not {}", to_string(*simplification.dtype)));
  }
  summary.diagnostics = model->diagnostics;
  append(summary.diagnostics, check::blocking_faults(*model));
  fail_on_errors(summary.diagnostics);
  summary.before = take_census(*model);
  if (simplification.quantize) {
    const int opset = model->format == Format::Onnx ? model->opset() : options.convert.value().opset;
    summary.remarks = prepare_quantization(*model, opset, simplification);
  }
  if (model->format != Format::Onnx) {
    announce(options, "converting");
    model->diagnostics.clear();
    model = lower(*model, options.convert.value(), simplification);
    append(summary.diagnostics, model->diagnostics);
  } else if (options.convert && (options.convert->dequantize || !options.convert->inputs_as_nchw.empty() ||
                                 !options.convert->outputs_as_nchw.empty())) {
    fail_usage("bad-argument", "--inputs-as-nchw, --outputs-as-nchw and --dequantize do not apply to an ONNX model");
  }
  return model;
}

std::vector<Diagnostic> legalise(Model& model, const target::Legality& legality, bool distinct_dims) {
  simplify::inline_for_target(model, legality, distinct_dims);
  return target::legalize(model, legality, distinct_dims);
}

/// The values that leave the range of float16, on the inputs that the model has just been verified on.
std::vector<const Value*> find_overflows(const Model& model, Verifier& verifier) {
  std::vector<const Value*> overflows;
  for (const Observation& seen : verifier.observe(model)) {
    const double peak = std::max(-seen.least, seen.greatest);
    if (peak > kLargestFloat16 || (peak > 0 && peak < kLeastNormalFloat16)) overflows.push_back(seen.value);
  }
  return overflows;
}

/// Quantises a legal model, and turns the rest to float16, as the options ask. It is legal again afterwards.
void reduce_precision(Compiled& compiled, const target::Legality& legality, const ShipOptions& options,
                      const quantize::KeptLayers& kept, const Examiner* examiner) {
  Model& model = *compiled.model;
  const SimplifyOptions& asked = options.simplify;
  if (asked.quantize) {  // The models that are made of this one are matched by their names.
    for (const auto& [value, name] : onnx::written_names(model)) value->set_name(name);
  }
  const Candidate* floats = examiner != nullptr ? examiner->verify_floats(model) : nullptr;
  if (examiner != nullptr && floats == nullptr) return;
  std::vector<const Value*> overflows;
  if (asked.dtype && examiner != nullptr) {
    announce(options, "measuring");
    overflows = find_overflows(model, examiner->verifier);
  }

  const std::size_t first_quantized_id = model.node_id_limit();
  std::optional<QuantizationStage> quantization;
  if (asked.quantize) {
    std::optional<Bench> bench;
    if (examiner != nullptr) bench.emplace(Bench{examiner->verifier.worker(), *floats, std::nullopt});
    // The samples have the result's sizes, which the user's file must take too.
    if (bench && examiner->original.format == Format::Onnx && !asked.dynamic_batch && !examiner->verifier.has_resized())
      bench->original = examiner->original;
    quantization.emplace(model, options, kept, legality, bench ? &*bench : nullptr).plan();
    if (bench) compiled.simulation = quantization->simulate();
    const auto successors = quantization->apply();
    for (const Value*& value : overflows) value = successors.contains(value) ? successors.at(value) : value;
  }
  if (asked.dtype) {
    const auto [converted, left] =
        precision::convert_to_float16(model, legality.target(), asked.distinct_dims, overflows, first_quantized_id);
    compiled.outcome.remarks.push_back(
        fmt::format("{} now in float16; {} kept in float32", counted(converted, "node"), left));
  }
  append(compiled.summary.diagnostics, legalise(model, legality, asked.distinct_dims));
  if (quantization) compiled.refusal = quantization->conclude(compiled.summary);
}

}  // namespace

Compiled compile(std::unique_ptr<Model> read, const ShipOptions& options, const Examiner* examiner) {
  const ThreadLimit limit(options.simplify.threads);
  SimplifyOptions simplification = options.simplify;
  const target::Target& target = target::named_target(simplification.target);
  Compiled compiled;
  Summary& summary = compiled.summary;
  compiled.model = admit(std::move(read), options, simplification, summary);
  Model& model = *compiled.model;
  require_renamable(model, simplification.rename);
  const quantize::KeptLayers kept(simplification.quantize.value_or(QuantizeOptions()).keep_float, model);

  announce(options, "simplifying");
  std::optional<Snapshot> snapshot;
  if (!options.report.empty()) {
    if (summary.before.format == Format::Onnx) summary.before.flops = figures_of(model).flops;
    compiled.weights_before = weigh(model);
    snapshot.emplace(model);
  }
  const auto origin = summary.before.format == Format::Onnx ? simplify::Origin::Onnx : simplify::Origin::Lowered;
  const simplify::Outcome& outcome = compiled.outcome = simplify::run(model, simplification, target, origin);
  summary.rewrites = outcome.rewrites;
  append(summary.diagnostics, outcome.warnings);
  if (snapshot) compiled.changes = snapshot->changes(model);

  if (!outcome.legality) {
    if (simplification.quantize)
      fail("not-quantized", "it cannot be quantised: " + outcome.warnings.back().message, model.source_name);
  } else if (const auto faults = legalise(model, *outcome.legality, simplification.distinct_dims);
             simplification.dtype || simplification.quantize) {
    reduce_precision(compiled, *outcome.legality, options, kept, examiner);
  } else {
    append(summary.diagnostics, faults);
  }
  model.is_being_rewritten = false;
  rename_ports(model, simplification.rename);
  std::vector<std::string> remarks = model.remarks;
  append(remarks, outcome.remarks);
  append(remarks, summary.remarks);
  summary.remarks = std::move(remarks);
  summary.after = take_census(model);
  summary.after.file_bytes = 0;
  if (snapshot) summary.after.flops = count_flops(model);
  return compiled;
}

}  // namespace lathe::core::pipeline
