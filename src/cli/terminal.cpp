#include "cli/terminal.h"

#include <fmt/core.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>

#include "base/platform.h"
#include "base/process.h"

namespace lathe::cli {
namespace {

constexpr int kStandardError = 2;

void write(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

bool takes_colour() {
  const char* refusal = std::getenv("NO_COLOR");
  return takes_escapes() && (refusal == nullptr || *refusal == '\0');
}

/// Colours `error[code]` and `warning[code]` where a line starts with one.
std::string coloured(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find('\n') + 1);
    text.remove_prefix(line.size());
    if (line.starts_with("error[") || line.starts_with("warning[")) {
      const std::string_view head = line.substr(0, line.find(']') + 1);
      result += fmt::format("\x1b[1;{}m{}\x1b[0m", line.front() == 'e' ? 31 : 33, head);
      line.remove_prefix(head.size());
    }
    result += line;
  }
  return result;
}

class ProgressLine {
 public:
  ProgressLine() {
    const core::InterruptGuard guard;  // The thread keeps it, so Ctrl-C goes to the one that must clean up.
    thread_ = std::thread([this] { show(); });
  }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    {
      const std::lock_guard lock(mutex_);
      done_ = true;
    }
    ended_.notify_one();
    thread_.join();
  }

  void set(std::string_view stage) {
    const std::lock_guard lock(mutex_);
    stage_ = stage;
  }

 private:
  void show() {
    std::unique_lock lock(mutex_);
    int seconds = 0;
    while (!ended_.wait_for(lock, std::chrono::seconds(1), [this] { return done_; })) {
      write(stderr, fmt::format("\r\x1b[K{} ... {} s", stage_, ++seconds));
    }
    if (seconds > 0) write(stderr, "\r\x1b[K");
  }

  std::mutex mutex_;
  std::condition_variable ended_;
  std::string stage_ = "working";
  bool done_ = false;
  std::thread thread_;
};

}  // namespace

bool takes_escapes() {
  const char* kind = std::getenv("TERM");
  return core::is_terminal(kStandardError) && (kind == nullptr || std::string_view(kind) != "dumb");
}

void show_progress(const std::function<void(const StageListener&)>& work) {
  ProgressLine line;
  work([&](std::string_view stage) { line.set(stage); });
}

void print_result(std::string_view text) { write(stdout, std::string(text) + "\n"); }

void print_diagnostics(const std::vector<Diagnostic>& diagnostics) {
  if (diagnostics.empty()) return;
  const std::string text = to_string(diagnostics) + "\n";
  write(stderr, takes_colour() ? coloured(text) : text);
}

}  // namespace lathe::cli
