#include "pipeline/loading.h"

#include <optional>

#include "base/failure.h"
#include "formats/formats.h"
#include "formats/other_files.h"
#include "graphlathe/verify.h"

namespace lathe::core::pipeline {
namespace {

constexpr const char* kExportFolder = "export";

/// Keras tells the two kinds of file by their names, and the model may have come through a pipe. So it gets a copy.
void export_from_keras(const InputFile& file, const ScratchFolder& scratch, Worker& worker) {
  const std::string path = scratch / (file.view().starts_with("PK") ? "model.keras" : "model.h5");
  OutputFile copy(path);
  copy.copy(0, file, 0, file.size());
  copy.commit();
  const Json reply = worker.ask(Json::object(
      {{"type", "export"}, {"model", Worker::path(path)}, {"folder", Worker::path(scratch / kExportFolder)}}));
  if (reply["outcome"].text() != "same")
    fail("keras-export", reply["message"].text(), file.name(), reply["notes"].texts());
}

}  // namespace

std::string Loaded::runnable(const std::string& path) const { return scratch ? *scratch / kExportFolder : path; }

Loaded load_model(const std::shared_ptr<const InputFile>& file, const LoadOptions& options, Worker* worker) {
  if (!formats::is_keras_file(*file)) return {formats::read(file, options)};
  std::optional<Worker> own;
  if (worker == nullptr) worker = &own.emplace(options.python, VerifyOptions().timeout);
  Loaded loaded{.model = nullptr, .scratch = std::make_unique<ScratchFolder>()};
  export_from_keras(*file, *loaded.scratch, *worker);
  loaded.model = formats::read(loaded.runnable({}), options);
  loaded.model->source_name = file->name();
  loaded.model->sources = {file};
  return loaded;
}

Loaded load_model(const std::string& path, const LoadOptions& options, Worker* worker) {
  return load_model(formats::open(path), options, worker);
}

}  // namespace lathe::core::pipeline
