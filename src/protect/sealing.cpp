#include "protect/sealing.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/failure.h"
#include "base/parallel.h"
#include "base/text.h"
#include "formats/onnx/external_data.h"
#include "graphlathe/protect.h"
#include "protect/key_access.h"
#include "protect/obfuscation.h"
#include "protect/record.h"

namespace lathe::core::protect {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelName = "model.onnx";

onnx::Image image_of(const std::shared_ptr<const InputFile>& file) {
  onnx::Image image;
  image.append(Tensor::in_file(ElementType::UInt8, {static_cast<std::int64_t>(file->size())}, {file, 0}));
  return image;
}

std::uint64_t write(Files files, bool any_order, const Model& model, const Envelope& envelope,
                    const std::string& path) {
  require_no_key_file(path);
  onnx::require_not_data(model, path);
  const std::vector<onnx::Image> parts =
      files.size() == 1 ? std::vector{std::move(files[0].second)} : make_archive(std::move(files));
  OutputFile output(path);
  const std::uint64_t size = write_sealed(envelope, parts, any_order, output);
  for (const auto& each : model.sources) each->require_unchanged();
  if (onnx::is_source(model, path)) output.sync();
  output.commit();
  return size;
}

/// The files of a model's external data, by their locations. The reader has seen to it that they are safe to open.
std::map<std::string, std::shared_ptr<const InputFile>> data_files(const Model& model) {
  std::map<std::string, std::shared_ptr<const InputFile>> files;
  if (!model.had_external_data) return files;
  const std::shared_ptr<const InputFile>& own = model.sources.front();
  const onnx::DataResolver beside = onnx::data_beside(*own);
  const auto note = [&](const std::string& location) {
    const std::optional<FileId> id = beside(location)->id();
    for (const auto& source : model.sources) {
      if (source->id() == id) return files[fs::path(location).lexically_normal().generic_string()] = source;
    }
    fail_changed(location);
  };
  fail_on_errors(onnx::read(own, note)->diagnostics);
  return files;
}

std::uint64_t encode_and_seal(const Model& model, std::optional<bool> external_data, const Envelope& envelope,
                              const std::string& output) {
  const std::string data_name(UnlockedModel::kDataName);
  onnx::Encoding encoding = onnx::encode(model, data_name, external_data);
  Files files{{std::string(kModelName), std::move(encoding.model)}};
  if (encoding.data) files.emplace_back(data_name, std::move(*encoding.data));
  return write(std::move(files), false, model, envelope, output);
}

}  // namespace

std::uint64_t seal_files(const Model& model, const Envelope& envelope, const std::string& output) {
  const std::shared_ptr<const InputFile>& own = model.sources.front();
  own->release_pages();
  const std::string name = fs::path(own->name()).filename().string();
  Files files{{name.ends_with(".onnx") ? name : name + ".onnx", image_of(own)}};
  for (const auto& [location, file] : data_files(model)) {
    // An archive cannot hold such a name, so the data gets another.
    if (location.starts_with("../") || location == files.front().first)
      return encode_and_seal(model, true, envelope, output);
    files.emplace_back(location, image_of(file));
  }
  return write(std::move(files), true, model, envelope, output);
}

std::uint64_t seal_model(const Model& model, const SealOptions& options, const std::string& output) {
  const ThreadLimit limit(options.save.threads);
  require_onnx(model);
  const Envelope envelope = make_envelope(KeyAccess::unwrap(options.key), options.recipients);
  return encode_and_seal(model, options.save.external_data, envelope, output);
}

SealedFile::SealedFile(std::shared_ptr<const InputFile> file, const Credentials* credentials)
    : payload_(std::make_shared<const Payload>(std::move(file), credentials)), members_(list_archive(*payload_)) {}

bool SealedFile::is_plain_file() const {
  const auto read = [&](std::uint64_t offset, std::span<std::byte> out) { payload_->read(offset, out); };
  return members_.empty() && !may_be_obfuscated(payload_->size(), read);
}

std::unique_ptr<Model> SealedFile::read() const {
  const std::string& name = payload_->file()->name();
  Member own = members_.empty() ? Member{"", 0, payload_->size()} : members_.front();
  std::map<std::string, const Member*> by_name;
  for (const Member& member : members_) by_name[member.name] = &member;
  // We put the model first, but someone else may have made the archive.
  const auto is_model = [](const Member& member) {
    // The tar of macOS keeps a file's attributes in `._NAME`, ahead of it.
    return member.name.ends_with(".onnx") && !fs::path(member.name).filename().string().starts_with("._");
  };
  if (const auto found = std::find_if(members_.begin(), members_.end(), is_model); found != members_.end())
    own = *found;

  const auto resolve = [&](const std::string& location) {
    const auto found = by_name.find((fs::path(own.name).parent_path() / location).lexically_normal().generic_string());
    if (found == by_name.end()) {
      fail("external-data-missing", fmt::format("the model's external data {} was not sealed with it", quote(location)),
           name, {"seal the model with `graphlathe seal`, which takes its data along"});
    }
    const auto reader = [payload = payload_, start = found->second->offset](std::uint64_t offset, auto out) {
      payload->read(start + offset, out);
    };
    return InputFile::from_reader(found->second->size, reader, name);
  };
  std::unique_ptr<Model> model = onnx::read(as_file(payload_->load(own.offset, own.size), name), resolve);
  fail_on_errors(model->diagnostics);
  model->sources.insert(model->sources.begin(), payload_->file());
  return model;
}

}  // namespace lathe::core::protect
