#include "base/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __APPLE__
#include <crt_externs.h>
#include <mach-o/dyld.h>
#define environ (*_NSGetEnviron())
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "base/failure.h"

namespace lathe::core {
namespace {

constexpr std::array kInterrupts = {SIGINT, SIGTERM, SIGHUP};
constexpr int kPollMilliseconds = 50;
constexpr std::size_t kKeptOutput = std::size_t{1} << 20;

sigset_t set_of(const std::vector<int>& signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

bool is_interrupted() {
  sigset_t pending;
  sigpending(&pending);
  return std::any_of(kInterrupts.begin(), kInterrupts.end(), [&](int each) { return sigismember(&pending, each); });
}

std::vector<char*> c_strings(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// A child whose stdout and stderr go to one pipe. It does not outlive this object.
class Child {
 public:
  Child() = default;
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (id_ > 0) {
      ::kill(id_, SIGKILL);
      ::waitpid(id_, nullptr, 0);
    }
    if (pipe_ >= 0) ::close(pipe_);
  }

  /// Returns the system's error, or 0.
  int start(const std::vector<std::string>& arguments, const std::vector<std::string>& environment) {
    std::array<int, 2> ends{};
    if (::pipe(ends.data()) != 0) return errno;
    for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
    pipe_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    const sigset_t none = set_of({});
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    pid_t id = 0;
    const int error = ::posix_spawnp(&id, arguments[0].c_str(), &actions, &attributes, c_strings(arguments).data(),
                                     c_strings(environment).data());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    ::close(ends[1]);
    if (error == 0) id_ = id;
    return error;
  }

  /// Waits a moment for more output. Returns false at its end.
  bool read_into(std::string& output) const {
    pollfd request{.fd = pipe_, .events = POLLIN};
    if (::poll(&request, 1, kPollMilliseconds) <= 0) return true;
    std::array<char, 4096> part{};
    const ssize_t size = ::read(pipe_, part.data(), part.size());
    if (size <= 0) return size < 0 && errno == EINTR;
    output.append(part.data(), static_cast<std::size_t>(size));
    if (output.size() > 2 * kKeptOutput) output.erase(0, kKeptOutput);
    return true;
  }

  int wait() {
    int status = 0;
    while (::waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status;
  }

 private:
  pid_t id_ = 0;
  int pipe_ = -1;
};

}  // namespace

std::filesystem::path executable_path() {
  std::error_code ignored;
#ifdef __APPLE__
  std::array<char, 4096> path{};
  auto size = static_cast<std::uint32_t>(path.size());
  return _NSGetExecutablePath(path.data(), &size) == 0 ? std::filesystem::canonical(path.data(), ignored) : "";
#else
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
#endif
}

InterruptGuard::InterruptGuard() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (const int signal : kInterrupts) {
    // An ignored signal, as under nohup, would look like an interrupt if it were held.
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN && sigismember(&blocked, signal) == 0) held_.push_back(signal);
  }
  const sigset_t set = set_of(held_);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

InterruptGuard::~InterruptGuard() {
  const sigset_t set = set_of(held_);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

ProcessResult run_process(const std::vector<std::string>& arguments, const std::string& variable, double seconds) {
  using End = ProcessResult::End;
  const InterruptGuard guard;
  std::vector<std::string> environment = {variable};
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  Child child;
  if (const int error = child.start(arguments, environment)) return {End::NotStarted, std::strerror(error)};

  const auto start = std::chrono::steady_clock::now();
  std::string output;
  for (bool open = true; open;) {
    open = child.read_into(output);
    if (is_interrupted()) fail("interrupted", "the run was interrupted");
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
    if (open && spent.count() > seconds) return {End::TimedOut, "", output};
  }
  const int status = child.wait();
  if (WIFSIGNALED(status)) return {End::Crashed, ::strsignal(WTERMSIG(status)), output};
  return {End::Exited, fmt::format("exit status {}", WEXITSTATUS(status)), output};
}

ScratchFolder::ScratchFolder(const std::filesystem::path& parent) {
  std::string pattern = (parent / ".graphlathe-XXXXXX").string();
  if (::mkdtemp(pattern.data()) == nullptr) {
    fail("write-failed", fmt::format("cannot make a temporary folder: {}", std::strerror(errno)), parent.string());
  }
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace lathe::core
