#include "base/process.h"

#include <fmt/core.h>

#include <array>
#include <chrono>

#include "base/failure.h"
#include "base/system_calls.h"

namespace lathe::core {

InterruptGuard::InterruptGuard() : held_(os::hold_interrupts()) {}
InterruptGuard::~InterruptGuard() { os::release_interrupts(held_); }

void stop_if_interrupted() {
  if (os::is_interrupt_pending()) fail("interrupted", "the run was interrupted");
}

ProcessResult run_process(const std::vector<std::string>& arguments, const std::string& variable, double seconds) try {
  using End = ProcessResult::End;
  constexpr std::size_t kKeptOutput = std::size_t{1} << 20;
  const InterruptGuard guard;
  os::Child child(arguments, variable);
  const auto start = std::chrono::steady_clock::now();
  std::string output;
  std::array<char, 4096> part{};
  for (std::optional<std::size_t> count; (count = child.output().read(part)) != 0U;) {
    output.append(part.data(), count.value_or(0));
    if (output.size() > 2 * kKeptOutput) output.erase(0, kKeptOutput);
    stop_if_interrupted();
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (spent.count() > seconds) return {End::TimedOut, "", output};
  }
  stop_if_interrupted();  // Ctrl-C reaches the child too, and may have ended it first.
  const os::Child::End end = child.wait();
  if (!end.signal.empty()) return {End::Crashed, end.signal, output};
  return {End::Exited, fmt::format("exit status {}", end.status), output};
} catch (const std::system_error& failure) {
  return {ProcessResult::End::NotStarted, failure.code().message()};
}

std::filesystem::path temporary_folder() {
  std::error_code failure;
  std::filesystem::path folder = std::filesystem::temp_directory_path(failure);
  if (failure) {
    fail("write-failed", "there is no folder for temporary files: " + failure.message(), "",
         {"set TMPDIR to a folder that can be written to"});
  }
  return folder;
}

ScratchFolder::ScratchFolder(const std::filesystem::path& parent) try
    : path_(os::make_private_folder((parent / ".graphlathe-").string())) {
} catch (const std::system_error& failure) {
  fail("write-failed", "cannot make a temporary folder: " + failure.code().message(), parent.string());
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

SharedInput::SharedInput(const std::string& path) : path_(path) {
  if (!is_stream(path)) return;
  std::error_code failure;
  if (std::filesystem::is_regular_file(path, failure)) {
    // A redirected file goes by its own name, beside which its external data lies.
    const std::filesystem::path own = std::filesystem::canonical(path, failure);
    if (!failure && !is_stream(own.string())) {
      path_ = own.string();
      return;
    }
  }
  content_ = InputFile::open(path);
  copy_.emplace(temporary_folder() / ".graphlathe-input", true).copy(0, *content_, 0, content_->size());
  path_ = copy_->preview_path();
}

}  // namespace lathe::core
