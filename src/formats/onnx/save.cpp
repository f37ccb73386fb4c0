// Puts a model's file in place, with its external data, so that nothing is lost whenever the run ends.

#include <filesystem>

#include "base/failure.h"
#include "base/parallel.h"
#include "base/process.h"
#include "formats/onnx/external_data.h"
#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {
namespace {

namespace fs = std::filesystem;
using Approve = std::function<bool(const std::string&)>;

std::string name_of(const std::string& path) { return fs::path(path).filename().string(); }

fs::path folder_around(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder;
}

/// Whether the input can do without what is at `data_path`, once `path` is replaced.
bool gives_up(const Model& model, const std::string& path, const std::string& data_path) {
  if (!is_source(model, data_path)) return true;
  if (model.sources.front()->id() != file_id(path)) return false;
  std::error_code ignored;
  // Replacing a link, or one of several names of a file, leaves the input itself where it is.
  if (!fs::is_symlink(path, ignored)) return fs::hard_link_count(path, ignored) == 1;
  // In a model cache both are links, to files that lie elsewhere.
  return fs::is_symlink(data_path, ignored) &&
         !fs::equivalent(fs::canonical(path, ignored).parent_path(), folder_around(path), ignored);
}

std::string data_path_for(const Model& model, const std::string& path) {
  std::string data_path = path + ".data";
  for (int n = 1; !gives_up(model, path, data_path) || is_stream(data_path); ++n) {
    data_path = path + "." + std::to_string(n) + ".data";
  }
  return data_path;
}

/// A name that goes with this object, unless it is kept.
class PassingName {
 public:
  PassingName() = default;
  PassingName(const PassingName&) = delete;
  PassingName& operator=(const PassingName&) = delete;
  ~PassingName() {
    if (std::error_code ignored; !path_.empty()) fs::remove(path_, ignored);
  }
  void drop_later(std::string path) { path_ = std::move(path); }
  void keep() { path_.clear(); }

 private:
  std::string path_;
};

struct Files {
  const std::string& path;
  const std::string& data_path;
  OutputFile& model;
  OutputFile& data;
};

/// Two files cannot be replaced in one step. So the model on disk passes through a version that refers to its new
/// data under a spare name, and has its own data at every moment.
void commit_both(const Model& model, const Files& files, bool durable) {
  const InterruptGuard guard;
  const FolderLock lock(folder_around(files.path).string());
  PassingName unused;
  if (!file_id(files.path) || !file_id(files.data_path)) {
    files.data.commit();
    unused.drop_later(files.data_path);
    files.model.commit();
    return unused.keep();
  }
  std::string spare;
  for (int n = 0; !files.data.link(spare = files.path + ".spare" + std::to_string(n) + ".data"); ++n) {
  }
  unused.drop_later(spare);
  OutputFile interim(files.path);
  encode(model, name_of(spare), true).model.write_to(interim);
  if (durable) interim.sync();
  interim.commit();
  unused.keep();
  files.data.commit();
  files.model.commit();
  unused.drop_later(spare);
}

}  // namespace

std::optional<std::uint64_t> save_if(const Model& model, const std::string& path, const SaveOptions& options,
                                     const Approve& approve) {
  const ThreadLimit limit(options.threads);
  require_not_data(model, path);
  if (is_stream(path) && options.external_data == true) {
    fail("write-failed", "a model with external data is two files, and cannot go to a device or a pipe", path);
  }
  OutputFile file(path);
  const std::string data_path = data_path_for(model, path);
  const Encoding encoding = encode(model, name_of(data_path), is_stream(path) ? false : options.external_data);
  std::optional<OutputFile> data;
  if (encoding.data) {
    data.emplace(data_path).restrict_to(path);  // The weights of a private model stay private.
    encoding.data->write_to(*data);
  }
  encoding.model.write_to(file);

  // The staged names stay until the files are in place: a file that has lost its last name cannot get another.
  std::optional<ScratchFolder> staging;
  if (approve && data) {
    data->link(staging.emplace(folder_around(path)) / name_of(data_path));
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
  commit_both(model, {path, data_path, file, *data}, durable);
  return encoding.model.size() + encoding.data->size();
}

std::uint64_t save(const Model& model, const std::string& path, const SaveOptions& options) {
  return *save_if(model, path, options, {});
}

}  // namespace lathe::core::onnx
