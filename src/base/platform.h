#pragma once

// Files and the terminal, alike on every system. `process.h` has other programs and signals. Both stand on the thin
// calls of `system_calls.h`.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

namespace lathe::core {
namespace os {
class Child;
class File;
}  // namespace os
class InterruptGuard;

/// Tells files apart whatever their paths.
struct FileId {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  bool operator==(const FileId&) const = default;
};

/// Of the file that `path` leads to; nothing if there is none.
std::optional<FileId> file_id(const std::string& path);

/// The descriptor of this process that a path such as /dev/stdin stands for; nothing for any other path.
std::optional<int> descriptor_at(const std::string& path);

/// Whether `path` is a pipe, a device or a descriptor: something to pass bytes through, and never to replace.
bool is_stream(const std::string& path);

/// For an input that is no longer what was loaded.
[[noreturn]] void fail_changed(const std::string& path);

/// Bytes to read: an open file, or memory. Safe to read from several threads.
class InputFile {
 public:
  /// A pipe is read to its end, into memory.
  static std::shared_ptr<const InputFile> open(const std::string& path);
  static std::shared_ptr<const InputFile> from_bytes(std::string bytes, std::string label);
  /// `owner` keeps `bytes` alive.
  static std::shared_ptr<const InputFile> from_memory(std::string_view bytes, std::shared_ptr<const void> owner,
                                                      std::string label);

  using Reader = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;
  /// Bytes that `reader` gives, on any thread. They have no `view()`, so they serve as external data only.
  static std::shared_ptr<const InputFile> from_reader(std::uint64_t size, Reader reader, std::string label);

  InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// The path, or the label of bytes in memory.
  const std::string& name() const { return name_; }
  std::uint64_t size() const { return reader_ ? reader_size_ : bytes_.size(); }
  /// Nothing for memory.
  std::optional<FileId> id() const { return id_; }

  /// The whole file, mapped. For parsing only: touched pages count as memory, so bulk data goes through `read`.
  std::string_view view() const { return bytes_; }
  /// Gives back the pages of `view()` that were touched. The view stays valid.
  void release_pages() const;

  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Fails if the file's size or time differs from when it was opened.
  void require_unchanged() const;

 private:
  std::string name_;
  std::string_view bytes_;
  std::shared_ptr<const void> owner_;
  Reader reader_;
  std::uint64_t reader_size_ = 0;
  std::unique_ptr<os::File> file_;
  std::optional<FileId> id_;
  std::uint64_t modified_ns_ = 0;
};

/// A file that is written out of sight and appears whole, or not at all. Several threads may write to it at once.
/// It replaces a link, not what the link leads to. A stream gets the bytes once they are all there.
class OutputFile {
 public:
  /// `path` is where it is meant to appear. A private file is readable by its owner alone.
  explicit OutputFile(const std::string& path, bool is_private = false);
  /// A file for other processes to read by its `preview_path`, which is never put in place. Where the system allows,
  /// it has no name that a kill could leave behind.
  struct Transient {};
  explicit OutputFile(Transient /*kind*/);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Takes from the file the permissions that the one at `path` lacks, if there is one.
  void restrict_to(const std::string& path);
  /// Sets the final size, so that a full disk shows before the work is done.
  void reserve(std::uint64_t size);
  void write(std::uint64_t offset, std::span<const std::byte> bytes);
  void write(std::uint64_t offset, std::string_view bytes) { write(offset, std::as_bytes(std::span(bytes))); }
  void copy(std::uint64_t offset, const InputFile& source, std::uint64_t source_offset, std::uint64_t size);
  /// Waits until the bytes are on the disk.
  void sync();

  /// A path by which other processes can read the file before it is in place.
  std::string preview_path() const;

  /// Puts the file in place, in one step, replacing what was there.
  void commit();
  /// Puts the file in place only if nothing is there; otherwise returns false.
  bool commit_new();
  /// Gives the file a further name in the same folder, which must be free; otherwise returns false.
  bool link(const std::string& path);

 private:
  void create(const std::string& folder, unsigned permissions, bool may_be_in_memory);
  std::error_code hard_link(const std::string& path) const;

  std::string path_;
  bool is_stream_ = false;
  std::unique_ptr<InterruptGuard> guard_;  // Where the file needs a name from the start, which must not be left behind.
  std::string temporary_path_;             // Empty while the file has no name at all.
  std::unique_ptr<os::File> file_;
};

/// Holds off other processes that take the same lock on `folder`, until it goes out of scope.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  std::unique_ptr<os::File> folder_;
};

/// Asks for large pages behind a large block of memory that is yet to be touched. It is only a hint.
void prefer_huge_pages(void* block, std::size_t size);

/// Whether standard input (0), output (1) or error (2) is a terminal.
bool is_terminal(int stream);

/// Asks on the terminal, without echo. Nothing if there is no terminal.
std::optional<std::string> prompt_secret(std::string_view prompt);

}  // namespace lathe::core
