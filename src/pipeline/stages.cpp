#include "pipeline/stages.h"

#include <fmt/core.h>

#include <utility>

#include "base/failure.h"
#include "base/parallel.h"
#include "base/text.h"
#include "check/check.h"
#include "formats/formats.h"
#include "pipeline/census.h"
#include "precision/float16.h"
#include "simplify/input_shapes.h"
#include "target/legalize.h"

namespace lathe::core::pipeline {
namespace {

template <typename T>
void append(std::vector<T>& to, const std::vector<T>& from) {
  for (const T& item : from) to.push_back(item);
}

/// Shapes and opset are settled here, so they are taken out of `simplification`.
std::unique_ptr<Model> lower(Model& model, ConvertOptions conversion, SimplifyOptions& simplification) {
  conversion.opset = std::exchange(simplification.opset, std::nullopt).value_or(conversion.opset);
  if (const auto shapes = std::exchange(simplification.input_shapes, {}); !shapes.empty()) {
    simplify::fix_input_shapes(model, shapes, simplification.distinct_dims);
  }
  model.premises.empty_inputs = simplification.empty_inputs;
  return formats::lower(model, conversion);
}

}  // namespace

Compiled compile(std::unique_ptr<Model> model, const ShipOptions& options, const Measure& measure) {
  const ThreadLimit limit(options.simplify.threads);
  if (model->format != Format::Onnx && !options.convert) {
    fail("not-onnx", "`simplify` takes ONNX, and this is a TensorFlow or TFLite model", model->source_name,
         {"`convert` makes simplified ONNX of it"});
  }
  if (options.simplify.dtype.value_or(ElementType::Float16) != ElementType::Float16) {
    fail_usage("bad-argument", fmt::format("dtype is float16 or nothing, not {}", to_string(*options.simplify.dtype)));
  }
  Summary summary{.diagnostics = model->diagnostics};
  append(summary.diagnostics, check::blocking_faults(*model));
  fail_on_errors(summary.diagnostics);
  summary.before = take_census(*model);

  SimplifyOptions simplification = options.simplify;
  if (model->format != Format::Onnx) {
    announce(options, "converting");
    model->diagnostics.clear();
    model = lower(*model, *options.convert, simplification);
    append(summary.diagnostics, model->diagnostics);
  } else if (options.convert && (options.convert->dequantize || !options.convert->inputs_as_nchw.empty() ||
                                 !options.convert->outputs_as_nchw.empty())) {
    fail_usage("bad-argument", "--inputs-as-nchw, --outputs-as-nchw and --dequantize do not apply to an ONNX model");
  }

  announce(options, "simplifying");
  std::optional<Snapshot> snapshot;
  if (!options.report.empty()) {
    if (summary.before.format == Format::Onnx) summary.before.flops = figures_of(*model).flops;
    snapshot.emplace(*model);
  }
  const target::Target& target = target::default_target();
  const auto origin = summary.before.format == Format::Onnx ? simplify::Origin::Onnx : simplify::Origin::Lowered;
  simplify::Outcome outcome = simplify::run(*model, simplification, target, origin);
  summary.rewrites = outcome.rewrites;

  append(summary.diagnostics, outcome.warnings);
  std::vector<Change> changes = snapshot ? snapshot->changes(*model) : std::vector<Change>();
  const auto legalise = [&] {
    simplify::inline_for_target(*model, *outcome.legality, simplification.distinct_dims);
    return target::legalize(*model, *outcome.legality, simplification.distinct_dims);
  };
  if (simplification.dtype && outcome.legality) {
    legalise();  // Measuring runs the model.
    const std::vector<const Value*> overflows = measure ? measure(*model) : std::vector<const Value*>();
    const auto [converted, kept] =
        precision::convert_to_float16(*model, target, simplification.distinct_dims, overflows);
    outcome.remarks.push_back(fmt::format("{} now in float16; {} kept in float32", counted(converted, "node"), kept));
  }
  if (outcome.legality) append(summary.diagnostics, legalise());
  model->is_being_rewritten = false;
  summary.remarks = model->remarks;
  append(summary.remarks, outcome.remarks);
  summary.after = take_census(*model);
  summary.after.file_bytes = 0;
  if (snapshot) summary.after.flops = count_flops(*model);
  return {std::move(model), std::move(summary), std::move(outcome), std::move(changes)};
}

}  // namespace lathe::core::pipeline
