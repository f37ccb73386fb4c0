#include "graphlathe/pipeline.h"

#include "api/access.h"
#include "base/failure.h"
#include "base/parallel.h"
#include "formats/formats.h"
#include "formats/onnx/onnx.h"
#include "pipeline/census.h"
#include "simplify/simplify.h"

namespace lathe {
namespace {

using OwnedModel = std::unique_ptr<core::Model>;

template <typename T>
void append(std::vector<T>& to, const std::vector<T>& from) {
  for (const T& item : from) to.push_back(item);
}

void announce(const ShipOptions& options, std::string_view stage) {
  if (options.progress) options.progress(stage);
}

/// The stages between reading and writing.
OwnedModel compile(OwnedModel model, const ShipOptions& options, Summary& summary) {
  const core::ThreadLimit limit(options.simplify.threads);
  core::fail_on_errors(model->diagnostics);
  summary.before = core::pipeline::take_census(*model);
  summary.warnings = model->diagnostics;
  SimplifyOptions simplification = options.simplify;
  if (model->format != Format::Onnx) {
    if (!options.convert) {
      core::fail("not-onnx", "`simplify` takes ONNX, and this is a TensorFlow or TFLite model", model->source_name,
                 {"`convert` makes simplified ONNX of it"});
    }
    announce(options, "converting");
    ConvertOptions conversion = *options.convert;
    conversion.opset = simplification.opset.value_or(conversion.opset);
    simplification.opset.reset();
    model = core::formats::lower(*model, conversion);
    append(summary.warnings, model->diagnostics);
  }
  announce(options, "simplifying");
  core::simplify::Outcome outcome = core::simplify::run(*model, simplification);
  summary.rewrites = std::move(outcome.rewrites);
  summary.remarks = model->remarks;
  append(summary.remarks, outcome.remarks);
  append(summary.warnings, outcome.warnings);
  summary.after = core::pipeline::take_census(*model);
  summary.after.file_bytes = 0;
  return model;
}

Result compile_copy(const Model& model, const ShipOptions& options) {
  Summary summary;
  OwnedModel result = compile(Access::unwrap(model).clone(), options, summary);
  return {Access::wrap(std::move(result)), std::move(summary)};
}

}  // namespace

Result simplify(const Model& model, const SimplifyOptions& options) {
  return compile_copy(model, {.convert = std::nullopt, .simplify = options});
}

Result convert(const Model& model, const ConvertOptions& conversion, const SimplifyOptions& simplification) {
  return compile_copy(model, {.convert = conversion, .simplify = simplification});
}

Summary ship(const std::filesystem::path& input, const std::filesystem::path& output, const ShipOptions& options) {
  Summary summary;
  announce(options, "reading");
  const OwnedModel model = compile(core::formats::read(input.string(), options.load), options, summary);
  announce(options, "writing");
  summary.after.file_bytes = core::onnx::save(*model, output.string(), options.save);
  return summary;
}

}  // namespace lathe
