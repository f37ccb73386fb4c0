#include "formats/formats.h"

#include <filesystem>

#include "base/failure.h"
#include "formats/dialect.h"
#include "formats/onnx/onnx.h"
#include "formats/other_files.h"

namespace lathe::core::formats {

std::shared_ptr<const InputFile> open(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return InputFile::open(path);
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    const std::string saved_model = (std::filesystem::path(path) / name).string();
    if (file_id(saved_model)) return InputFile::open(saved_model);
  }
  fail("not-a-model", "this is a folder, and it has no saved_model.pb", path,
       {"give a model's file, the .meta file of a checkpoint, or the folder of a SavedModel"});
}

std::unique_ptr<Model> read(const std::string& path, const LoadOptions& options) { return read(open(path), options); }

std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& options) try {
  const std::string_view bytes = file->view();
  // The formats are tried in the order of how sure their marks are.
  if (const Dialect& lite = *dialect_of(Format::TFLite); lite.recognises(bytes)) return lite.read(file, options);
  refuse_other_files(*file);
  if (onnx::recognises(bytes)) {
    if (!options.signature.empty() || !options.tags.empty() || !options.inputs.empty() || !options.outputs.empty()) {
      fail_usage("not-for-onnx",
                 "signatures, tags, inputs and outputs are chosen for TensorFlow and TFLite models only",
                 {"`graphlathe extract` cuts an ONNX model between named values"});
    }
    return onnx::read(file);
  }
  if (const Dialect& graph = *dialect_of(Format::TensorFlow); graph.recognises(bytes)) return graph.read(file, options);
  refuse_unknown_file(*file);
} catch (const Error&) {
  file->require_unchanged();  // A file that is being written looks damaged, and is not.
  throw;
}

std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options) {
  fail_on_errors(model.diagnostics);
  const Dialect* dialect = dialect_of(model.format);
  return dialect != nullptr ? dialect->lower(model, options) : model.clone();
}

}  // namespace lathe::core::formats
