#pragma once

// Other programs, and signals.

#include <filesystem>
#include <string>
#include <vector>

namespace lathe::core {

/// The running program's file, with links resolved; empty where the system does not tell.
std::filesystem::path executable_path();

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

/// How a child process ended.
struct ProcessResult {
  enum class End { NotStarted, Exited, Crashed, TimedOut };
  End end = End::NotStarted;
  std::string reason;  // Of all but a time-out: the system's error, the exit status or the signal.
  std::string output;  // The last megabyte or so of stdout and stderr.
};

/// Runs a program, which is looked for on the PATH, with `variable` (`NAME=value`) added to its environment.
/// On an interrupt that a guard is holding back, it kills the child and throws.
ProcessResult run_process(const std::vector<std::string>& arguments, const std::string& variable, double seconds);

/// A new folder that only its owner can enter. It goes out of scope with all that is in it, also on Ctrl-C.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent = std::filesystem::temp_directory_path());
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string operator/(const std::string& name) const { return (path_ / name).string(); }

 private:
  InterruptGuard guard_;
  std::filesystem::path path_;
};

}  // namespace lathe::core
