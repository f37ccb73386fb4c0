#include <algorithm>
#include <filesystem>

#include "base/failure.h"
#include "base/parallel.h"
#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {
namespace {

namespace fs = std::filesystem;
using Approve = std::function<bool(const std::string&)>;

bool is_source(const Model& model, const std::string& path) {
  const auto id = file_id(path);
  return id &&
         std::any_of(model.sources.begin(), model.sources.end(), [&](const auto& file) { return file->id() == id; });
}

/// `path.data`, unless that is the data of an input that is not being replaced.
std::string data_path_for(const Model& model, const std::string& path) {
  const bool replaces_input =
      !model.sources.empty() && is_source(model, path) && model.sources.front()->id() == file_id(path);
  std::error_code ignored;
  // Replacing a link, or one of several names of a file, leaves the input itself where it is.
  const bool input_goes = replaces_input && !fs::is_symlink(path, ignored) && fs::hard_link_count(path, ignored) == 1;
  std::string data_path = path + ".data";
  for (int n = 1; !input_goes && is_source(model, data_path) && !fs::is_symlink(data_path, ignored); ++n) {
    data_path = path + "." + std::to_string(n) + ".data";
  }
  return data_path;
}

std::string name_of(const std::string& path) { return fs::path(path).filename().string(); }

/// A folder that goes with all that is in it.
class Staging {
 public:
  explicit Staging(const std::string& beside) {
    std::error_code failure;
    for (int n = 0; !fs::create_directory(
             path_ = fs::path(beside).replace_filename(".graphlathe-staged-" + std::to_string(n)), failure);
         ++n) {
      if (failure && failure != std::errc::file_exists)
        fail("write-failed", "cannot make a folder: " + failure.message(), path_.string());
    }
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  std::string operator/(const std::string& name) const { return (path_ / name).string(); }

 private:
  fs::path path_;
};

/// Two files cannot be replaced in one step. So the model on disk passes through a version that refers to its new
/// data under a spare name, and has its own data at every moment.
void bridge(const Model& model, const std::string& path, OutputFile& data, bool durable, std::string& spare) {
  OutputFile interim(path);
  for (int n = 0; !data.link(spare = path + ".spare" + std::to_string(n) + ".data"); ++n) {
  }
  try {
    encode(model, name_of(spare), true).model.write_to(interim);
    if (durable) interim.sync();
    interim.commit();
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(spare, ignored);
    throw;
  }
}

}  // namespace

std::optional<std::uint64_t> save_if(const Model& model, const std::string& path, const SaveOptions& options,
                                     const Approve& approve) {
  const ThreadLimit limit(options.threads);
  const std::string data_path = data_path_for(model, path);
  const Encoding encoding = encode(model, name_of(data_path), options.external_data);
  OutputFile file(path);
  std::optional<OutputFile> data;
  std::error_code ignored;
  if (encoding.data) {
    if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
      fail("write-failed", "a model with external data is two files, and cannot go to a device or a pipe", path);
    }
    encoding.data->write_to(data.emplace(data_path));
  }
  encoding.model.write_to(file);

  // The staged names stay until the files are in place: a file that has lost its last name cannot get another.
  std::optional<Staging> staging;
  if (approve && data) {
    data->link(staging.emplace(path) / name_of(data_path));
    file.link(*staging / name_of(path));
  }
  if (approve && !approve(staging ? *staging / name_of(path) : file.preview_path())) return std::nullopt;

  for (const auto& source : model.sources) source->require_unchanged();
  // Waiting for the disk takes several times the whole run, and is worth it only where the input is at stake.
  const bool durable = is_source(model, path) || (data && is_source(model, data_path));
  if (durable) file.sync();
  if (!data) {
    file.commit();
    return encoding.model.size();
  }
  if (durable) data->sync();
  const FolderLock lock(fs::path(path).parent_path().string());
  std::string spare;
  if (file_id(path) && file_id(data_path)) bridge(model, path, *data, durable, spare);
  data->commit();
  file.commit();
  if (!spare.empty()) fs::remove(spare, ignored);
  return encoding.model.size() + encoding.data->size();
}

std::uint64_t save(const Model& model, const std::string& path, const SaveOptions& options) {
  return *save_if(model, path, options, {});
}

}  // namespace lathe::core::onnx
