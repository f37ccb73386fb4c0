#include "graphlathe/pipeline.h"

#include "api/access.h"
#include "pipeline/census.h"
#include "pipeline/folder.h"
#include "pipeline/ship.h"
#include "pipeline/stages.h"

namespace lathe {
namespace {

SimplifyResult compile_copy(const Model& model, const ShipOptions& options) {
  std::unique_ptr<core::Model> copy;
  {
    const auto lock = Access::lock(model);
    copy = Access::unwrap(model).clone();
  }
  core::pipeline::Compiled compiled = core::pipeline::compile(std::move(copy), options);
  if (compiled.refusal) throw Error({*compiled.refusal});
  return {Access::wrap(std::move(compiled.model)), std::move(compiled.summary)};
}

/// The model stays within reach, so that no leak checker reports it.
void abandon(std::unique_ptr<core::Model> model) {
  [[maybe_unused]] thread_local const core::Model* volatile last = nullptr;
  last = model.release();
}

}  // namespace

ModelInfo info(const Model& model) {
  const auto lock = Access::lock(model);
  return core::pipeline::figures_of(Access::unwrap(model));
}

ModelInfo info_in_place(const Model& model) {
  const auto lock = Access::lock(model);
  return core::pipeline::infer_figures(Access::unwrap(model));
}

SimplifyResult simplify(const Model& model, const SimplifyOptions& options) {
  return compile_copy(model, {.convert = std::nullopt, .simplify = options});
}

SimplifyResult convert(const Model& model, const ConvertOptions& conversion, const SimplifyOptions& simplification) {
  return compile_copy(model, {.convert = conversion, .simplify = simplification});
}

Summary ship(const std::filesystem::path& input, const std::filesystem::path& output, const ShipOptions& options) {
  if (core::pipeline::is_folder_of_models(input)) return core::pipeline::ship_folder(input, output, options);
  auto [summary, obfuscated, model] = core::pipeline::ship(input, output, options);
  if (options.is_last_call) abandon(std::move(model));
  if (obfuscated) summary.obfuscation = Access::wrap(std::move(*obfuscated));
  return summary;
}

Verification verify(const std::filesystem::path& original, const std::filesystem::path& result,
                    const VerifyOptions& options, const LoadOptions& load, const ConvertOptions& conversion) {
  return core::pipeline::verify(original, result, options, load, conversion);
}

Verification verify(const std::filesystem::path& original, const Model& result, const VerifyOptions& options,
                    const LoadOptions& load, const ConvertOptions& conversion) {
  const auto lock = Access::lock(result);
  return core::pipeline::verify(original, Access::unwrap(result), options, load, conversion);
}

Comparison compare(const std::filesystem::path& original, const std::filesystem::path& result,
                   const CompareOptions& options, const LoadOptions& load, const ConvertOptions& conversion) {
  return core::pipeline::compare(original, result, options, load, conversion);
}

}  // namespace lathe
