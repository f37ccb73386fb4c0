#pragma once

// The operating system's calls, as thin as they can be made alike on Linux and macOS. platform.cpp has them all.
// This header is for src/base alone: the rest of the code goes through platform.h and process.h.
//
// A call that fails throws std::system_error, unless it says otherwise. None waits for another process for more than
// a moment, so that the caller can look out for an interrupt.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/platform.h"

namespace lathe::core::os {

struct Status {
  enum class Kind { Regular, Folder, Pipe, Socket, Device };
  Kind kind;
  FileId id;
  std::uint64_t size;
  std::uint64_t modified_ns;
  unsigned permissions;
};

/// Of what `path` leads to; nothing if that cannot be had.
std::optional<Status> status(const std::string& path);

/// An open file. It never takes the place of a closed stdout or stderr, where what is printed would land in it.
class File {
 public:
  /// Waits for a pipe's writer.
  static File open(const std::string& path);
  /// A pipe or a device to write to; nothing for a pipe that has no reader yet.
  static std::optional<File> open_stream(const std::string& path);
  /// One of the descriptors that the process was started with.
  static File inherit(int descriptor);
  /// Fails if the name is taken.
  static File create(const std::string& path, unsigned permissions);
  /// A file that no kill can leave behind; nothing where `folder` cannot have one.
  static std::optional<File> create_nameless(const std::string& folder, unsigned permissions);
  /// The same in memory; nothing where the system has no such files.
  static std::optional<File> create_in_memory();

  /// Takes what a call returned, which may be -1.
  explicit File(int descriptor);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  Status status() const;
  /// A path to a nameless file, which other processes can use too.
  std::string process_path() const;

  // These give the number of bytes that passed, which may be fewer than asked; 0 at the end of a file.
  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const;
  std::size_t write_at(std::uint64_t offset, std::span<const std::byte> bytes) const;
  /// Nothing if the other end was not ready.
  std::optional<std::size_t> read(std::span<char> out) const;
  std::optional<std::size_t> write(std::span<const std::byte> bytes) const;

  std::shared_ptr<const void> map(std::size_t size) const;
  /// Sets the size, and takes the room on the disk where the system can.
  void allocate(std::uint64_t size) const;
  /// Where the file system has permissions.
  void set_permissions(unsigned permissions) const;
  /// Hands all writes to the file system. Over a network, a full disk shows only here.
  void flush() const;
  void sync() const;
  /// Gives a nameless file a name.
  std::error_code link(const std::string& path) const;
  /// False while another holds the lock. Where there are no locks, there is nobody to wait for.
  bool try_lock() const;

 private:
  int descriptor_;
};

/// Gives back the touched pages of a mapping, which stays valid.
void release_pages(std::string_view mapping);

/// Makes a folder for its owner alone, whose name is `prefix` and some random letters, and returns that name.
std::string make_private_folder(const std::string& prefix);

/// Sleeps for a moment.
void pause();

/// Blocks the signals that ask a process to end, for this thread, and returns those that were not blocked before.
std::vector<int> hold_interrupts();
void release_interrupts(const std::vector<int>& held);
bool is_interrupt_pending();

/// Another program. It does not outlive this object.
class Child {
 public:
  /// Looks for it on the PATH. It gets the other end of `channel()` as its descriptor 3.
  explicit Child(const std::vector<std::string>& arguments);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  struct End {
    int status = 0;
    std::string signal;  // What killed it, in words; empty if nothing did.
  };

  /// Its stdout and stderr.
  const File& output() const { return *output_; }
  /// A socket.
  const File& channel() const { return *channel_; }
  /// Returns how many bytes the channel had room for. What is sent after the child's end is dropped.
  std::size_t send(std::string_view bytes) const;
  struct Readable {
    bool output = false;
    bool channel = false;
  };
  /// Waits for a moment, until there is something to read or an end.
  Readable poll() const;
  /// Waits for the end, which is near once the output has ended.
  End wait();

 private:
  std::optional<File> output_;
  std::optional<File> channel_;
  int id_ = 0;
};

}  // namespace lathe::core::os
