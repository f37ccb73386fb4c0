#include "formats/formats.h"

#include <filesystem>

#include "base/failure.h"
#include "formats/onnx/onnx.h"
#include "formats/other_files.h"
#include "formats/tensorflow/tensorflow.h"
#include "formats/tflite/tflite.h"

namespace lathe::core::formats {

std::unique_ptr<Model> read(const std::string& path, const LoadOptions& options) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) return read(InputFile::open(path), options);
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    const std::string saved_model = (std::filesystem::path(path) / name).string();
    if (file_id(saved_model)) return read(InputFile::open(saved_model), options);
  }
  fail("not-a-model", "this is a folder, and it has no saved_model.pb", path,
       {"give a model's file, or the folder of a SavedModel"});
}

std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& options) try {
  const std::string_view bytes = file->view();
  if (tflite::recognises(bytes)) return tflite::read(file, options);
  refuse_other_files(*file);
  if (onnx::recognises(bytes)) {
    if (!options.signature.empty() || !options.tags.empty() || !options.inputs.empty() || !options.outputs.empty()) {
      fail_usage("not-for-onnx",
                 "signatures, tags, inputs and outputs are chosen for TensorFlow and TFLite models only",
                 {"`graphlathe extract` cuts an ONNX model between named values"});
    }
    return onnx::read(file);
  }
  if (tensorflow::recognises(bytes)) return tensorflow::read(file, options);
  refuse_unknown_file(*file);
} catch (const Error&) {
  file->require_unchanged();  // A file that is being written looks damaged, and is not.
  throw;
}

std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options) {
  fail_on_errors(model.diagnostics);
  if (model.format == Format::Onnx) return model.clone();
  return model.format == Format::TFLite ? tflite::lower(model, options) : tensorflow::lower(model, options);
}

}  // namespace lathe::core::formats
