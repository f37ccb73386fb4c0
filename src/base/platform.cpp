#include "base/platform.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>
#include <system_error>
#include <vector>

#include "base/checked.h"
#include "base/failure.h"

namespace lathe::core {
namespace {

constexpr std::size_t kCopyBuffer = std::size_t{1} << 20;

std::string reason(int error_number) { return std::generic_category().message(error_number); }

[[noreturn]] void fail_read(const std::string& path, int error_number) {
  if (error_number == ENOENT) fail("file-not-found", "there is no such file", path);
  fail("file-unreadable", "cannot read the file: " + reason(error_number), path);
}

[[noreturn]] void fail_changed(const std::string& path) {
  fail("source-changed", "the file has changed since it was loaded", path,
       {"weights are read from it when they are needed: load it again"});
}

FileId id_of(const struct stat& status) {
  return {static_cast<std::uint64_t>(status.st_dev), static_cast<std::uint64_t>(status.st_ino)};
}

std::int64_t modified_ns(const struct stat& status) {
#ifdef __APPLE__
  const timespec& time = status.st_mtimespec;
#else
  const timespec& time = status.st_mtim;
#endif
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

/// A model may keep each of thousands of weights in a file of its own, so the soft limit on open files gives way.
int open_for_reading(const std::string& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  rlimit limit{};
  if (descriptor >= 0 || errno != EMFILE || ::getrlimit(RLIMIT_NOFILE, &limit) != 0) return descriptor;
  limit.rlim_cur = std::min(limit.rlim_max, limit.rlim_cur * 4);
  ::setrlimit(RLIMIT_NOFILE, &limit);
  return ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
}

std::string read_to_end(int descriptor, const std::string& path) {
  std::string bytes;
  std::vector<char> buffer(kCopyBuffer);
  for (;;) {
    const ssize_t count = ::read(descriptor, buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count < 0 && errno != EINTR) fail_read(path, errno);
    if (count > 0) bytes.append(buffer.data(), static_cast<std::size_t>(count));
  }
}

/// Returns errno, or 0.
int pour(int from, const std::string& path) {
  const int to = ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (to < 0) return errno;
  std::vector<char> buffer(kCopyBuffer);
  ssize_t count = 0;
  for (off_t offset = 0; (count = ::pread(from, buffer.data(), buffer.size(), offset)) > 0; offset += count) {
    count = ::write(to, buffer.data(), static_cast<std::size_t>(count));
    if (count < 0) break;
  }
  const int result = count < 0 ? errno : 0;
  ::close(to);
  return result;
}

std::string folder_of(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  return folder.empty() ? "." : folder.string();
}

std::string spare_path(const std::string& folder) {
  std::random_device random;
  return fmt::format("{}/.graphlathe-{:08x}{:08x}.tmp", folder, random(), random());
}

/// A file without a name, which no kill can leave behind; -1 where the system has none.
int open_nameless([[maybe_unused]] const std::string& folder, [[maybe_unused]] mode_t mode) {
#ifdef O_TMPFILE
  if (::access("/proc/self/fd", X_OK) == 0) return ::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
#endif
  return -1;
}

}  // namespace

std::optional<FileId> file_id(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? std::optional(id_of(status)) : std::nullopt;
}

std::shared_ptr<const InputFile> InputFile::open(const std::string& path) {
  auto file = std::make_shared<InputFile>();
  file->name_ = path;
  file->descriptor_ = open_for_reading(path);
  struct stat status {};
  if (file->descriptor_ < 0 || ::fstat(file->descriptor_, &status) != 0) fail_read(path, errno);
  if (S_ISDIR(status.st_mode)) fail_read(path, EISDIR);
  if (!S_ISREG(status.st_mode)) return from_bytes(read_to_end(file->descriptor_, path), path);
  file->id_ = id_of(status);
  file->modified_ns_ = modified_ns(status);
  if (const auto size = static_cast<std::size_t>(status.st_size); size > 0) {
    void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file->descriptor_, 0);
    if (address == MAP_FAILED) fail_read(path, errno);
    file->owner_ = std::shared_ptr<void>(address, [size](void* mapped) { ::munmap(mapped, size); });
    file->bytes_ = {static_cast<const char*>(address), size};
  }
  return file;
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

InputFile::~InputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void InputFile::release_pages() const {
  if (descriptor_ >= 0 && !bytes_.empty()) ::madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  LATHE_ASSERT(fits(offset, out.size(), size()));
  if (reader_) return reader_(offset, out);
  if (descriptor_ < 0) {
    if (!out.empty()) std::memcpy(out.data(), bytes_.data() + offset, out.size());
    return;
  }
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count == 0) fail_changed(name_);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_read(name_, errno);
    out = out.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void InputFile::require_unchanged() const {
  if (descriptor_ < 0) return;
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail_read(name_, errno);
  if (static_cast<std::uint64_t>(status.st_size) != size() || modified_ns(status) != modified_ns_) fail_changed(name_);
}

OutputFile::OutputFile(const std::string& path, bool is_private) : path_(path) {
  struct stat status {};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (path.empty()) fail_write(ENOENT);
  if (exists && S_ISDIR(status.st_mode)) fail_write(EISDIR);
  is_stream_ = exists && !S_ISREG(status.st_mode);
  const std::string folder = is_stream_ ? std::filesystem::temp_directory_path().string() : folder_of(path);
  const mode_t mode = is_private || is_stream_ ? 0600 : 0666;
  descriptor_ = open_nameless(folder, mode);
  if (descriptor_ < 0) {
    temporary_path_ = spare_path(folder);
    descriptor_ = ::open(temporary_path_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) fail_write(errno);
  if (exists && !is_stream_ && !is_private) ::fchmod(descriptor_, status.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_path_.empty()) ::unlink(temporary_path_.c_str());
}

void OutputFile::fail_write(int error_number) const {
  const std::string cause = error_number == ENOENT ? "its folder does not exist" : reason(error_number);
  fail("write-failed", "cannot write the file: " + cause, path_);
}

void OutputFile::reserve(std::uint64_t size) {
#ifdef __linux__
  if (size == 0 || ::fallocate(descriptor_, 0, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) fail_write(errno);
#endif
  if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_write(errno);
}

void OutputFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const std::size_t wanted = std::min(bytes.size(), std::size_t{1} << 30);
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), wanted, static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail_write(count < 0 ? errno : ENOSPC);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
    offset += static_cast<std::uint64_t>(count);
  }
}

void OutputFile::copy(std::uint64_t offset, const InputFile& source, std::uint64_t source_offset, std::uint64_t size) {
  if (source.descriptor_ < 0 && !source.reader_) return write(offset, source.view().substr(source_offset, size));
  std::uint64_t done = 0;
#ifdef __linux__
  while (source.descriptor_ >= 0 && done < size) {
    auto from = static_cast<off64_t>(source_offset + done);
    auto to = static_cast<off64_t>(offset + done);
    const ssize_t count = ::copy_file_range(source.descriptor_, &from, descriptor_, &to, size - done, 0);
    if (count <= 0) break;  // The plain copy below either works or names the cause.
    done += static_cast<std::uint64_t>(count);
  }
#endif
  std::vector<std::byte> buffer(std::min<std::uint64_t>(size - done, kCopyBuffer));
  for (; done < size; done += buffer.size()) {
    const std::span part(buffer.data(), std::min<std::uint64_t>(size - done, buffer.size()));
    source.read(source_offset + done, part);
    write(offset + done, part);
  }
}

void OutputFile::sync() {
  if (::fsync(descriptor_) != 0) fail_write(errno);
}

std::string OutputFile::preview_path() const {
  return temporary_path_.empty() ? fmt::format("/proc/{}/fd/{}", ::getpid(), descriptor_) : temporary_path_;
}

bool OutputFile::link(const std::string& path) {
  const std::string from = temporary_path_.empty() ? fmt::format("/proc/self/fd/{}", descriptor_) : temporary_path_;
  if (::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  if (errno == EEXIST) return false;
  if (errno != EPERM && errno != ENOTSUP) fail_write(errno);
  // A file system without hard links gets a copy.
  std::error_code failure;
  std::filesystem::copy_file(from, path, failure);
  if (failure && failure != std::errc::file_exists) fail_write(failure.value());
  return !failure;
}

bool OutputFile::commit_new() { return !is_stream_ && link(path_); }

void OutputFile::commit() {
  if (is_stream_) {
    if (const int error_number = pour(descriptor_, path_)) fail_write(error_number);
    return;
  }
  if (temporary_path_.empty() && link(path_)) return;
  while (temporary_path_.empty()) {
    if (std::string spare = spare_path(folder_of(path_)); link(spare)) temporary_path_ = std::move(spare);
  }
  if (::rename(temporary_path_.c_str(), path_.c_str()) != 0) fail_write(errno);
  temporary_path_.clear();
}

FolderLock::FolderLock(const std::string& folder)
    : descriptor_(::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_ >= 0) ::flock(descriptor_, LOCK_EX);
}

FolderLock::~FolderLock() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void prefer_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t size) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, block, size) != nullptr)
    ::madvise(block, size / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

bool is_terminal(int stream) { return ::isatty(stream) == 1; }

std::optional<std::string> prompt_secret(std::string_view prompt) {
  const int terminal = ::open("/dev/tty", O_RDWR | O_CLOEXEC);
  if (terminal < 0) return std::nullopt;
  termios before{};
  ::tcgetattr(terminal, &before);
  termios silent = before;
  // Ctrl-C arrives as a character, so that the echo is back on before it takes effect.
  silent.c_lflag &= ~static_cast<tcflag_t>(ECHO | ISIG);
  silent.c_lflag |= ECHONL;
  silent.c_cc[VEOL] = before.c_cc[VINTR];
  ::tcsetattr(terminal, TCSAFLUSH, &silent);
  std::string secret;
  secret.reserve(1024);  // Growing would leave copies behind.
  char typed = 0;
  const auto interrupt = static_cast<char>(before.c_cc[VINTR]);
  if (::write(terminal, prompt.data(), prompt.size()) >= 0) {
    while (::read(terminal, &typed, 1) == 1 && typed != '\n' && typed != interrupt) secret += typed;
  }
  ::tcsetattr(terminal, TCSAFLUSH, &before);
  ::close(terminal);
  if (typed == interrupt) fail_usage("interrupted", "no password was given");
  return secret;
}

}  // namespace lathe::core
