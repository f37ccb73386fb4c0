#include "graphlathe/model.h"

#include "api/access.h"
#include "base/failure.h"
#include "formats/formats.h"
#include "formats/onnx/onnx.h"

namespace lathe {
namespace {

Model sound(std::unique_ptr<core::Model> model) {
  core::fail_on_errors(model->diagnostics);
  return Access::wrap(std::move(model));
}

}  // namespace

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  return sound(core::formats::read(path.string(), options));
}

Model Model::from_bytes(std::string bytes, const LoadOptions& options) {
  return sound(core::formats::read(core::InputFile::from_bytes(std::move(bytes), "<bytes>"), options));
}

void Model::save(const std::filesystem::path& path, const SaveOptions& options) const {
  core::onnx::save(*model_, path.string(), options);
}

std::string Model::to_bytes() const { return core::onnx::encode(*model_, "", false).model.to_string(); }
Model Model::clone() const { return Model(model_->clone()); }
Format Model::format() const { return model_->format; }
std::vector<Diagnostic> Model::warnings() const { return model_->diagnostics; }

}  // namespace lathe
