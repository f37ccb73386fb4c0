#include "formats/tflite/tflite.h"

#include "base/failure.h"

namespace lathe::core::tflite {

bool recognises(std::string_view /*bytes*/) { return false; }

std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& /*options*/) {
  fail("unsupported-format", "TFLite models cannot be read", file->name());
}

std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& /*options*/) {
  fail("unsupported-format", "TFLite models cannot be converted", model.source_name);
}

}  // namespace lathe::core::tflite
