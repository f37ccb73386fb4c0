#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "base/failure.h"
#include "base/platform.h"
#include "base/process.h"
#include "base/system_calls.h"

namespace lathe::core {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kCopyBuffer = std::size_t{1} << 20;

[[noreturn]] void fail_write(const std::string& path, std::error_code cause) {
  const bool no_folder = cause == std::errc::no_such_file_or_directory;
  fail("write-failed", "cannot write the file: " + (no_folder ? "its folder does not exist" : cause.message()), path);
}

std::string folder_of(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder.string();
}

std::string spare_path(const std::string& folder) {
  std::random_device random;
  return fmt::format("{}/.graphlathe-{:08x}{:08x}.tmp", folder, random(), random());
}

/// An inherited descriptor is used as it is, so that `>>` appends. A pipe is opened anew, as one that never blocks.
os::File open_stream(const std::string& path) {
  const std::optional<os::Status> status = os::status(path);
  const std::optional<int> descriptor = descriptor_at(path);
  if (descriptor && !(status && status->kind == os::Status::Kind::Pipe)) return os::File::inherit(*descriptor);
  for (;; os::pause()) {
    if (std::optional<os::File> stream = os::File::open_stream(path)) return std::move(*stream);
    if (descriptor) return os::File::inherit(*descriptor);  // No reader will come, as the first write tells.
    stop_if_interrupted();
  }
}

void pour(const os::File& from, const os::File& to) {
  std::vector<std::byte> buffer(kCopyBuffer);
  std::uint64_t offset = 0;
  for (std::size_t size = 0; (size = from.read_at(offset, buffer)) > 0; offset += size) {
    for (std::span<const std::byte> left(buffer.data(), size); !left.empty();) {
      stop_if_interrupted();
      left = left.subspan(to.write(left).value_or(0));
    }
  }
}

/// For a file system without hard links.
std::error_code copy_to_new(const os::File& from, const std::string& path) {
  bool created = false;
  try {
    const os::File to = os::File::create(path, from.status().permissions);
    created = true;
    pour(from, to);
    to.flush();
    return {};
  } catch (const std::system_error& failure) {
    if (std::error_code ignored; created) fs::remove(path, ignored);
    return failure.code();
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(path, ignored);
    throw;
  }
}

}  // namespace

bool is_stream(const std::string& path) {
  const std::optional<os::Status> status = os::status(path);
  const bool is_file = !status || status->kind == os::Status::Kind::Regular || status->kind == os::Status::Kind::Folder;
  return !is_file || descriptor_at(path);
}

OutputFile::OutputFile(const std::string& path, bool is_private) try : path_(path), is_stream_(is_stream(path)) {
  if (path.empty() || path.find('\0') != std::string::npos) fail("write-failed", "this is no name for a file", path);
  const std::optional<os::Status> old = os::status(path);
  if ((old && old->kind == os::Status::Kind::Folder) || path.ends_with('/')) {
    fail("write-failed", "cannot write the file: this is a folder", path, {"give the name of a file in it"});
  }
  if (is_stream_ && !old) fail("write-failed", "cannot write the file: the stream is closed", path);
  const std::string folder = is_stream_ ? temporary_folder().string() : folder_of(path);
  const bool is_hidden = is_private || is_stream_;
  const unsigned permissions = is_hidden || old ? 0600 : 0666;
  create(folder, permissions, /*may_be_in_memory=*/is_stream_);
  if (old && !is_hidden) file_->set_permissions(old->permissions);
} catch (const std::system_error& failure) {
  fail_write(path, failure.code());
}

OutputFile::OutputFile(Transient /*kind*/) try : path_(temporary_folder().string()) {
  create(path_, 0600, /*may_be_in_memory=*/true);
} catch (const std::system_error& failure) {
  fail_write(temporary_folder().string(), failure.code());
}

void OutputFile::create(const std::string& folder, unsigned permissions, bool may_be_in_memory) {
  if (std::optional<os::File> nameless = os::File::create_nameless(folder, permissions)) {
    file_ = std::make_unique<os::File>(std::move(*nameless));
  } else if (std::optional<os::File> in_memory = may_be_in_memory ? os::File::create_in_memory() : std::nullopt) {
    file_ = std::make_unique<os::File>(std::move(*in_memory));
  } else {
    guard_ = std::make_unique<InterruptGuard>();
    temporary_path_ = spare_path(folder);
    file_ = std::make_unique<os::File>(os::File::create(temporary_path_, permissions));
  }
}

OutputFile::~OutputFile() {
  if (std::error_code ignored; !temporary_path_.empty()) fs::remove(temporary_path_, ignored);
}

void OutputFile::restrict_to(const std::string& path) try {
  const std::optional<os::Status> other = os::status(path);
  if (other) file_->set_permissions(file_->status().permissions & other->permissions);
} catch (const std::system_error& failure) {
  fail_write(path_, failure.code());
}

void OutputFile::reserve(std::uint64_t size) try { file_->allocate(size); } catch (const std::system_error& failure) {
  fail_write(path_, failure.code());
}

void OutputFile::write(std::uint64_t offset, std::span<const std::byte> bytes) try {
  stop_if_interrupted();
  for (std::size_t done = 0; done < bytes.size();) done += file_->write_at(offset + done, bytes.subspan(done));
} catch (const std::system_error& failure) {
  fail_write(path_, failure.code());
}

void OutputFile::copy(std::uint64_t offset, const InputFile& source, std::uint64_t source_offset, std::uint64_t size) {
  std::vector<std::byte> buffer(std::min<std::uint64_t>(size, kCopyBuffer));
  for (std::uint64_t done = 0; done < size; done += buffer.size()) {
    const std::span part(buffer.data(), std::min<std::uint64_t>(size - done, buffer.size()));
    source.read(source_offset + done, part);
    write(offset + done, part);
  }
}

void OutputFile::sync() try { file_->sync(); } catch (const std::system_error& failure) {
  fail_write(path_, failure.code());
}

std::string OutputFile::preview_path() const {
  return temporary_path_.empty() ? file_->process_path() : temporary_path_;
}

std::error_code OutputFile::hard_link(const std::string& path) const {
  if (temporary_path_.empty()) return file_->link(path);
  std::error_code failure;
  fs::create_hard_link(temporary_path_, path, failure);
  return failure;
}

bool OutputFile::link(const std::string& path) try {
  const InterruptGuard guard;
  file_->flush();
  std::error_code failure = hard_link(path);
  if (failure && failure != std::errc::file_exists) failure = copy_to_new(*file_, path);
  if (failure && failure != std::errc::file_exists) fail_write(path_, failure);
  return !failure;
} catch (const std::system_error& failure) {
  fail_write(path_, failure.code());
}

bool OutputFile::commit_new() {
  if (is_stream_) fail("write-failed", "this is a pipe or a device, and only a new file will do", path_);
  return link(path_);
}

void OutputFile::commit() try {
  if (is_stream_) return pour(*file_, open_stream(path_));
  file_->flush();
  if (temporary_path_.empty() && !hard_link(path_)) return;
  // Only a file with a name can replace another.
  const InterruptGuard guard;
  while (temporary_path_.empty()) {
    if (std::string spare = spare_path(folder_of(path_)); link(spare)) temporary_path_ = std::move(spare);
  }
  const std::string from = std::exchange(temporary_path_, "");
  std::error_code failure;
  fs::rename(from, path_, failure);
  if (!failure) return;
  std::error_code ignored;
  fs::remove(from, ignored);
  fail_write(path_, failure);
} catch (const std::system_error& failure) {
  fail_write(path_, failure.code());
}

FolderLock::FolderLock(const std::string& folder) {
  try {
    folder_ = std::make_unique<os::File>(os::File::open(folder.empty() ? "." : folder));
  } catch (const std::system_error&) {
    return;  // A drop box can be written to, but not opened.
  }
  for (; !folder_->try_lock(); os::pause()) stop_if_interrupted();
}

FolderLock::~FolderLock() = default;

}  // namespace lathe::core
