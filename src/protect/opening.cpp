#include "protect/opening.h"

#include "base/failure.h"
#include "base/parallel.h"
#include "formats/formats.h"
#include "protect/key_access.h"
#include "protect/obfuscation.h"

namespace lathe::core::protect {

std::shared_ptr<const InputFile> open_model(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) fail_not_onnx(path.string());
  return InputFile::open(path.string());
}

std::unique_ptr<Model> read_onnx(const std::shared_ptr<const InputFile>& file) {
  std::unique_ptr<Model> model = formats::read(file);
  require_onnx(*model);
  fail_on_errors(model->diagnostics);
  return model;
}

Opened::Opened(std::shared_ptr<const InputFile> source, const UnlockOptions& options) : file(std::move(source)) {
  if (is_sealed(file->view())) seal.emplace(file, KeyAccess::unwrap(options.key));
}

void Opened::verify_rest() const {
  if (seal) seal->payload().verify_rest();
  file->require_unchanged();
}

std::unique_ptr<Model> unlock_file(const std::filesystem::path& path, const UnlockOptions& options) {
  const ThreadLimit limit(options.threads);
  const Opened opened(open_model(path), options);
  std::unique_ptr<Model> model = deobfuscate(opened.read(), options);
  opened.verify_rest();
  return model;
}

}  // namespace lathe::core::protect
