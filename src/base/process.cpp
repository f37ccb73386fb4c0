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

ChildProcess::ChildProcess(const std::vector<std::string>& arguments) {
  try {
    child_ = std::make_unique<os::Child>(arguments);
  } catch (const std::system_error& failure) {
    start_error_ = failure.code().message();
  }
}

ChildProcess::~ChildProcess() = default;

std::optional<ChildProcess::Failure> ChildProcess::ask(const std::string& request,
                                                       const std::function<bool(std::string_view)>& is_answer,
                                                       double seconds) {
  if (!child_) return Failure{Failure::Kind::NotStarted, start_error_};
  const InterruptGuard guard;
  try {
    std::optional<Failure> failure = converse(request + '\0', is_answer, seconds);
    if (failure) child_.reset();
    return failure;
  } catch (const std::system_error& failure) {
    child_.reset();
    return Failure{Failure::Kind::NotStarted, failure.code().message()};
  } catch (const Error&) {
    child_.reset();  // Before the guard lets the interrupt end this process.
    throw;
  }
}

bool ChildProcess::read_output() {
  constexpr std::size_t kKeptOutput = std::size_t{1} << 20;
  std::array<char, 4096> part{};
  const std::optional<std::size_t> count = child_->output().read(part);
  output_.append(part.data(), count.value_or(0));
  if (output_.size() > 2 * kKeptOutput) output_.erase(0, kKeptOutput);
  return count != 0U;
}

std::optional<ChildProcess::Failure> ChildProcess::converse(std::string_view request,
                                                            const std::function<bool(std::string_view)>& is_answer,
                                                            double seconds) {
  const auto start = std::chrono::steady_clock::now();
  std::string received;
  std::vector<char> part(std::size_t{1} << 16);
  for (bool has_output = true, has_channel = true; has_output || has_channel;) {
    stop_if_interrupted();
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (spent.count() > seconds) return Failure{Failure::Kind::TimedOut, "", output_};
    if (!request.empty()) request.remove_prefix(child_->send(request));
    const os::Child::Readable readable = child_->poll();
    if (readable.output) has_output = read_output();
    if (!readable.channel) continue;
    const std::optional<std::size_t> count = child_->channel().read(part);
    has_channel = count != 0U;
    received.append(part.data(), count.value_or(0));
    for (std::size_t end = 0; (end = received.find('\0')) != std::string::npos; received.erase(0, end + 1)) {
      if (is_answer(std::string_view(received).substr(0, end))) return std::nullopt;
    }
  }
  stop_if_interrupted();  // Ctrl-C reaches the child too, and may have ended it first.
  const os::Child::End end = child_->wait();
  if (!end.signal.empty()) return Failure{Failure::Kind::Crashed, end.signal, output_};
  return Failure{Failure::Kind::Exited, fmt::format("exit status {}", end.status), output_};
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
  copy_.emplace(OutputFile::Transient()).copy(0, *content_, 0, content_->size());
  path_ = copy_->preview_path();
}

}  // namespace lathe::core
