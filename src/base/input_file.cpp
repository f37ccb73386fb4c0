#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/checked.h"
#include "base/failure.h"
#include "base/platform.h"
#include "base/process.h"
#include "base/system_calls.h"

namespace lathe::core {
namespace {

using Kind = os::Status::Kind;

[[noreturn]] void fail_read(const std::string& path, std::error_code cause) {
  if (cause == std::errc::no_such_file_or_directory) fail("file-not-found", "there is no such file", path);
  fail("file-unreadable", "cannot read the file: " + cause.message(), path);
}

std::string read_to_end(const os::File& file, Kind kind, const std::string& path) {
  constexpr std::size_t kMostFromDevice = std::size_t{1} << 20;  // A key may be typed, but /dev/zero never ends.
  std::string bytes;
  std::vector<char> buffer(std::size_t{64} << 10);
  for (std::optional<std::size_t> count; (count = file.read(buffer)) != 0U;) {
    if (!count) stop_if_interrupted();
    bytes.append(buffer.data(), count.value_or(0));
    if (kind == Kind::Device && bytes.size() > kMostFromDevice) {
      fail("file-unreadable", "this is a device, not a file or a pipe", path);
    }
  }
  return bytes;
}

/// A socket has no path to open, and some programs give one as stdin.
os::File open_input(const std::string& path) {
  const std::optional<os::Status> status = os::status(path);
  const std::optional<int> descriptor = status && status->kind != Kind::Regular ? descriptor_at(path) : std::nullopt;
  return descriptor ? os::File::inherit(*descriptor) : os::File::open(path);
}

}  // namespace

std::optional<FileId> file_id(const std::string& path) {
  const std::optional<os::Status> status = os::status(path);
  return status ? std::optional(status->id) : std::nullopt;
}

std::optional<int> descriptor_at(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::error_code failure;
  std::filesystem::path step = path;
  for (int links = 0; links < kMostLinks && !failure; ++links) {
    const std::string name = step.filename().string();
    int number = 0;
    const bool is_number = std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc() &&
                           name == std::to_string(number);
    for (const char* folder : {"/dev/fd", "/proc/self/fd"}) {
      if (is_number && std::filesystem::equivalent(step.parent_path(), folder, failure)) return number;
    }
    step = step.parent_path() / std::filesystem::read_symlink(step, failure);
  }
  return std::nullopt;
}

InputFile::InputFile() = default;
InputFile::~InputFile() = default;

std::shared_ptr<const InputFile> InputFile::open(const std::string& path) try {
  if (path.find('\0') != std::string::npos) fail_read(path, std::make_error_code(std::errc::invalid_argument));
  os::File opened = open_input(path);
  const os::Status status = opened.status();
  if (status.kind == Kind::Folder) fail_read(path, std::make_error_code(std::errc::is_a_directory));
  if (status.kind != Kind::Regular) return from_bytes(read_to_end(opened, status.kind, path), path);
  auto file = std::make_shared<InputFile>();
  file->name_ = path;
  file->id_ = status.id;
  file->modified_ns_ = status.modified_ns;
  if (status.size > 0) file->owner_ = opened.map(status.size);
  file->bytes_ = {static_cast<const char*>(file->owner_.get()), status.size};
  file->file_ = std::make_unique<os::File>(std::move(opened));
  return file;
} catch (const std::system_error& failure) {
  fail_read(path, failure.code());
}

std::shared_ptr<const InputFile> InputFile::from_bytes(std::string bytes, std::string label) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return from_memory(*owner, owner, std::move(label));
}

std::shared_ptr<const InputFile> InputFile::from_memory(std::string_view bytes, std::shared_ptr<const void> owner,
                                                        std::string label) {
  auto file = std::make_shared<InputFile>();
  file->name_ = std::move(label);
  file->bytes_ = bytes;
  file->owner_ = std::move(owner);
  return file;
}

std::shared_ptr<const InputFile> InputFile::from_reader(std::uint64_t size, Reader reader, std::string label) {
  auto file = std::make_shared<InputFile>();
  file->name_ = std::move(label);
  file->reader_ = std::move(reader);
  file->reader_size_ = size;
  return file;
}

void InputFile::release_pages() const {
  if (file_ && !bytes_.empty()) os::release_pages(bytes_);
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> out) const try {
  LATHE_ASSERT(fits(offset, out.size(), size()));
  if (reader_) return reader_(offset, out);
  if (!file_) {
    std::copy_n(reinterpret_cast<const std::byte*>(bytes_.data()) + offset, out.size(), out.data());
    return;
  }
  for (std::size_t done = 0, count = 0; done < out.size(); done += count) {
    count = file_->read_at(offset + done, out.subspan(done));
    if (count == 0) fail_changed(name_);
  }
} catch (const std::system_error& failure) {
  fail_read(name_, failure.code());
}

void InputFile::require_unchanged() const try {
  if (!file_) return;
  if (const os::Status now = file_->status(); now.size != size() || now.modified_ns != modified_ns_) {
    fail_changed(name_);
  }
} catch (const std::system_error& failure) {
  fail_read(name_, failure.code());
}

void fail_changed(const std::string& path) {
  fail("source-changed", "the file has changed since it was loaded", path,
       {"weights are read from it when they are needed: load it again"});
}

}  // namespace lathe::core
