#include "protect/plain_data.h"

#include <algorithm>
#include <filesystem>

#include "base/failure.h"
#include "base/text.h"
#include "formats/onnx/onnx.h"

namespace lathe::core::protect {
namespace {

std::vector<std::string> external_data_of(const std::string& path) try {
  const auto file = InputFile::open(path);
  if (!onnx::recognises(file->view())) return {};
  const auto model = onnx::read(file);
  std::vector<std::string> paths;
  for (const auto& source : model->sources) {
    if (source != file) paths.push_back(source->name());
  }
  return paths;
} catch (const Error&) {
  return {};  // What is no model refers to no data.
}

}  // namespace

std::vector<PlainFile> plain_files_at(const std::string& output) {
  if (is_stream(output)) return {};
  std::vector<std::string> paths = {output + ".data", output + "_data"};
  for (int n = 1; file_id(output + "." + std::to_string(n) + ".data"); ++n) {
    paths.push_back(output + "." + std::to_string(n) + ".data");
  }
  for (std::string& path : external_data_of(output)) paths.push_back(std::move(path));
  std::vector<PlainFile> files;
  for (std::string& path : paths) {
    const std::optional<FileId> id = file_id(path);
    const auto is_same = [&](const PlainFile& file) { return file.id == id; };
    if (id && std::none_of(files.begin(), files.end(), is_same)) files.push_back({std::move(path), *id});
  }
  return files;
}

std::vector<Diagnostic> warn_of_plain_files(const std::vector<PlainFile>& files) {
  std::vector<Diagnostic> warnings;
  for (const PlainFile& file : files) {
    if (file_id(file.path) != file.id) continue;
    warnings.push_back(warning("plain-weights", "an earlier model's weights may lie unprotected in " + quote(file.path),
                               file.path, {"the result does not need that file: delete it, or do not ship it"}));
  }
  return warnings;
}

}  // namespace lathe::core::protect
