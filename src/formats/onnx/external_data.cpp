#include "formats/onnx/external_data.h"

#include <algorithm>
#include <filesystem>

#include "base/failure.h"
#include "base/text.h"

namespace lathe::core::onnx {
namespace {

namespace fs = std::filesystem;

bool lies_under(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

std::shared_ptr<const InputFile> open_data(const std::string& model_path, const std::string& location) {
  std::error_code ignored;
  const fs::path resolved = fs::canonical(model_path, ignored).parent_path();
  const fs::path given =
      is_stream(model_path) ? resolved : fs::canonical(fs::absolute(model_path, ignored).parent_path(), ignored);
  const auto is_inside = [&](const fs::path& path) { return lies_under(path, given) || lies_under(path, resolved); };
  const auto refuse = [&] {
    fail("external-data-outside", "the external data " + quote(location) + " lies outside the model's folder", {},
         {"move it beside the model, and give its location relative to the model"});
  };
  const fs::path relative(location);
  if (relative.is_absolute() || location.find('\0') != std::string::npos ||
      !is_inside((given / relative).lexically_normal()))
    refuse();
  for (const fs::path& folder : {given, resolved}) {
    const fs::path path = fs::canonical(folder / relative, ignored);
    if (path.empty()) continue;
    if (!is_inside(path)) refuse();
    if (fs::is_regular_file(path, ignored)) return InputFile::open(path.string());
  }
  fail("external-data-missing", "the external data file " + quote(location) + " is missing", {},
       {"it belongs at " + (given / relative).string() + ": copy or download it together with the model"});
}

}  // namespace

DataResolver data_beside(const InputFile& file) {
  if (file.id()) {
    return [path = file.name(), id = file.id()](const std::string& location) {
      std::shared_ptr<const InputFile> data = open_data(path, location);
      // A run that replaces both files starts with the model. While that is in place, the data is its own.
      if (file_id(path) != id) fail_changed(path);
      return data;
    };
  }
  return [](const std::string& location) -> std::shared_ptr<const InputFile> {
    fail("external-data-missing",
         "the model has external data in " + quote(location) + ", but was not read from a file", {},
         {"load it by its path, so that its data can be found"});
  };
}

bool is_source(const Model& model, const std::string& path) {
  const std::optional<FileId> id = file_id(path);
  return id &&
         std::any_of(model.sources.begin(), model.sources.end(), [&](const auto& file) { return file->id() == id; });
}

void require_not_data(const Model& model, const std::string& output) {
  if (!is_source(model, output) || model.sources.front()->id() == file_id(output)) return;
  fail_usage("output-is-input", quote(output) + " holds weights of the model, and is never overwritten");
}

}  // namespace lathe::core::onnx
