#pragma once

// Other programs, the files that they are handed, and signals.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/platform.h"

namespace lathe::core {

/// The running program's file, with links resolved; empty where the system does not tell.
std::filesystem::path executable_path();

/// For a program, not a library: where a mapped file is cut short under its reader, the process then ends with a
/// diagnostic and status 1, not with a crash.
void exit_if_an_input_is_cut_short();

/// Holds back Ctrl-C and requests to terminate from this thread, and from those that it starts, until it goes out of
/// scope. So what is declared after it is cleaned up before the process ends.
class InterruptGuard {
 public:
  InterruptGuard();
  InterruptGuard(const InterruptGuard&) = delete;
  InterruptGuard& operator=(const InterruptGuard&) = delete;
  ~InterruptGuard();

 private:
  std::vector<int> held_;
};

/// Throws if a guard is holding back an interrupt. Whatever takes long under a guard calls it now and then.
void stop_if_interrupted();

/// A program that is sent messages and answers with others, over its descriptor 3. A zero byte ends each message.
/// It does not outlive this object.
class ChildProcess {
 public:
  /// Why there was no answer.
  struct Failure {
    enum class Kind { NotStarted, Exited, Crashed, TimedOut };
    Kind kind = Kind::NotStarted;
    std::string reason;    // Of all but a time-out: the system's error, the exit status or the signal.
    std::string output{};  // The last megabyte or so of stdout and stderr.
  };

  /// The program is looked for on the PATH.
  explicit ChildProcess(const std::vector<std::string>& arguments);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// Sends `request`, and hands the messages that come to `is_answer` until it returns true. After a failure the
  /// program has ended. On an interrupt it is killed, and this throws.
  std::optional<Failure> ask(const std::string& request, const std::function<bool(std::string_view)>& is_answer,
                             double seconds);

 private:
  std::optional<Failure> converse(std::string_view request, const std::function<bool(std::string_view)>& is_answer,
                                  double seconds);
  /// Returns whether there may be more.
  bool read_output();

  std::unique_ptr<os::Child> child_;
  std::string start_error_;
  std::string output_;
};

/// Where temporary files go that belong to no output.
std::filesystem::path temporary_folder();

/// A new folder that only its owner can enter. It goes out of scope with all that is in it, also on Ctrl-C.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent = temporary_folder());
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string operator/(const std::string& name) const { return (path_ / name).string(); }

 private:
  InterruptGuard guard_;
  std::filesystem::path path_;
};

/// An input that is read more than once, or by another process too. A pipe cannot be, so a copy of it is kept.
class SharedInput {
 public:
  explicit SharedInput(const std::string& path);

  /// A path that any process can read, any number of times.
  const std::string& path() const { return path_; }
  /// What came through a pipe, under the pipe's name; null for any other input.
  const std::shared_ptr<const InputFile>& content() const { return content_; }

 private:
  std::string path_;
  std::shared_ptr<const InputFile> content_;
  std::optional<OutputFile> copy_;
};

}  // namespace lathe::core
