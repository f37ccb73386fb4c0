// Every call to the operating system's own interface is in this file.

#include "base/platform.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>
#ifdef __APPLE__
#include <crt_externs.h>
#include <mach-o/dyld.h>
#define environ (*_NSGetEnviron())
#define st_mtim st_mtimespec
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "base/failure.h"
#include "base/process.h"
#include "base/system_calls.h"

namespace lathe::core {
namespace os {
namespace {

constexpr int kMomentMilliseconds = 50;
constexpr std::size_t kLargestTransfer = std::size_t{1} << 30;  // macOS takes under 2 GiB at once.
/// The last two follow a write that failed, and would end the process before it has cleaned up.
constexpr std::array kInterrupts = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ};

[[noreturn]] void throw_error(int number) { throw std::system_error(number, std::generic_category()); }

/// The result of `call`, which is made again where a signal's handler cut it short.
template <typename Call>
auto checked(const Call& call) {
  for (;;) {
    if (const auto result = call(); result >= 0) return result;
    if (errno != EINTR) throw_error(errno);
  }
}

/// Makes a call that reads or writes, if `event` comes within a moment.
template <typename Call>
std::optional<std::size_t> when_ready(int descriptor, short event, const Call& call) {
  pollfd request{.fd = descriptor, .events = event, .revents = 0};
  if (checked([&] { return ::poll(&request, 1, kMomentMilliseconds); }) == 0) return std::nullopt;
  if (const ssize_t count = call(); count >= 0) return static_cast<std::size_t>(count);
  if (errno == ECONNRESET && event == POLLIN) return 0;  // The other end has gone, and left something unread.
  if (errno != EAGAIN && errno != EINTR) throw_error(errno);
  return std::nullopt;
}

Status to_status(const struct stat& found) {
  const Status::Kind kind = S_ISREG(found.st_mode)    ? Status::Kind::Regular
                            : S_ISDIR(found.st_mode)  ? Status::Kind::Folder
                            : S_ISFIFO(found.st_mode) ? Status::Kind::Pipe
                            : S_ISSOCK(found.st_mode) ? Status::Kind::Socket
                                                      : Status::Kind::Device;
  return {kind,
          {static_cast<std::uint64_t>(found.st_dev), static_cast<std::uint64_t>(found.st_ino)},
          static_cast<std::uint64_t>(found.st_size),
          static_cast<std::uint64_t>(found.st_mtim.tv_sec) * 1'000'000'000U +
              static_cast<std::uint64_t>(found.st_mtim.tv_nsec),
          found.st_mode & 0777U};
}

/// A model may keep each of thousands of weights in a file of its own, so the soft limit on open files gives way.
int open_path(const std::string& path, int flags, unsigned permissions = 0) {
  for (;;) {
    const int descriptor = ::open(path.c_str(), flags | O_CLOEXEC | O_NOCTTY, permissions);
    if (descriptor >= 0 || errno != EMFILE) return descriptor;
    rlimit limit{};
    if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= limit.rlim_max) return -1;
    limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, limit.rlim_cur + 1024);
    if (::setrlimit(RLIMIT_NOFILE, &limit) != 0) throw_error(EMFILE);
  }
}

int duplicate(int descriptor) { return ::fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1); }

sigset_t set_of(const std::vector<int>& signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

std::vector<char*> c_strings(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

std::optional<Status> status(const std::string& path) {
  struct stat found {};
  return ::stat(path.c_str(), &found) == 0 ? std::optional(to_status(found)) : std::nullopt;
}

File::File(int descriptor) : descriptor_(descriptor) {
  if (descriptor >= 0 && descriptor <= STDERR_FILENO) {
    descriptor_ = duplicate(descriptor);
    ::close(descriptor);
  }
  if (descriptor_ < 0) throw_error(errno);
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

File File::open(const std::string& path) { return File(open_path(path, O_RDONLY)); }
File File::inherit(int descriptor) { return File(duplicate(descriptor)); }

std::optional<File> File::open_stream(const std::string& path) {
  const std::optional<Status> found = os::status(path);
  const int descriptor = open_path(path, O_WRONLY | O_NONBLOCK);
  if (descriptor < 0 && errno == ENXIO && found && found->kind == Status::Kind::Pipe) return std::nullopt;
  return File(descriptor);
}

File File::create(const std::string& path, unsigned permissions) {
  return File(open_path(path, O_CREAT | O_EXCL | O_RDWR, permissions));
}

std::optional<File> File::create_nameless([[maybe_unused]] const std::string& folder,
                                          [[maybe_unused]] unsigned permissions) {
#ifdef O_TMPFILE
  if (::access("/proc/self/fd", X_OK) != 0) return std::nullopt;
  if (const int descriptor = open_path(folder, O_TMPFILE | O_RDWR, permissions); descriptor >= 0) {
    return File(descriptor);
  }
#endif
  return std::nullopt;
}

std::optional<File> File::create_in_memory() {
#ifdef MFD_CLOEXEC
  if (::access("/proc/self/fd", X_OK) != 0) return std::nullopt;
  if (const int descriptor = ::memfd_create("graphlathe", MFD_CLOEXEC); descriptor >= 0) return File(descriptor);
#endif
  return std::nullopt;
}

Status File::status() const {
  struct stat found {};
  checked([&] { return ::fstat(descriptor_, &found); });
  return to_status(found);
}

std::string File::process_path() const {
  // Not getpid: /proc may belong to another namespace, as in some sandboxes.
  return fmt::format("/proc/{}/fd/{}", std::filesystem::read_symlink("/proc/self").string(), descriptor_);
}

std::size_t File::read_at(std::uint64_t offset, std::span<std::byte> out) const {
  const std::size_t size = std::min(out.size(), kLargestTransfer);
  return static_cast<std::size_t>(
      checked([&] { return ::pread(descriptor_, out.data(), size, static_cast<off_t>(offset)); }));
}

std::size_t File::write_at(std::uint64_t offset, std::span<const std::byte> bytes) const {
  const std::size_t size = std::min(bytes.size(), kLargestTransfer);
  const ssize_t count = checked([&] { return ::pwrite(descriptor_, bytes.data(), size, static_cast<off_t>(offset)); });
  if (count == 0) throw_error(ENOSPC);
  return static_cast<std::size_t>(count);
}

std::optional<std::size_t> File::read(std::span<char> out) const {
  return when_ready(descriptor_, POLLIN, [&] { return ::read(descriptor_, out.data(), out.size()); });
}

std::optional<std::size_t> File::write(std::span<const std::byte> bytes) const {
  return when_ready(descriptor_, POLLOUT, [&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
}

std::shared_ptr<const void> File::map(std::size_t size) const {
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (address == MAP_FAILED) throw_error(errno);
  return std::shared_ptr<void>(address, [size](void* mapped) { ::munmap(mapped, size); });
}

void File::allocate(std::uint64_t size) const {
#ifdef __linux__
  if (size == 0 || ::fallocate(descriptor_, 0, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) throw_error(errno);
#endif
  checked([&] { return ::ftruncate(descriptor_, static_cast<off_t>(size)); });
}

void File::set_permissions(unsigned permissions) const { ::fchmod(descriptor_, static_cast<mode_t>(permissions)); }

void File::flush() const {
  if (::close(checked([&] { return duplicate(descriptor_); })) != 0 && errno != EINTR) throw_error(errno);
}

void File::sync() const {
#ifdef F_FULLFSYNC
  if (::fcntl(descriptor_, F_FULLFSYNC) == 0) return;
#endif
  if (::fsync(descriptor_) != 0 && errno != EINVAL && errno != ENOTSUP) throw_error(errno);
}

std::error_code File::link(const std::string& path) const {
  const std::string own = fmt::format("/proc/self/fd/{}", descriptor_);
  if (::linkat(AT_FDCWD, own.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return {};
  return {errno, std::generic_category()};
}

bool File::try_lock() const { return ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

void release_pages(std::string_view mapping) {
  ::madvise(const_cast<char*>(mapping.data()), mapping.size(), MADV_DONTNEED);
}

std::string make_private_folder(const std::string& prefix) {
  std::string path = prefix + "XXXXXX";
  if (::mkdtemp(path.data()) == nullptr) throw_error(errno);
  return path;
}

void pause() { ::poll(nullptr, 0, kMomentMilliseconds); }

std::vector<int> hold_interrupts() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  std::vector<int> held;
  for (const int signal : kInterrupts) {
    // An ignored signal, as under nohup, would look like an interrupt if it were held.
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN && sigismember(&blocked, signal) == 0) held.push_back(signal);
  }
  const sigset_t set = set_of(held);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return held;
}

void release_interrupts(const std::vector<int>& held) {
  const sigset_t set = set_of(held);
  pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

bool is_interrupt_pending() {
  sigset_t pending;
  sigpending(&pending);
  return std::any_of(kInterrupts.begin(), kInterrupts.end(), [&](int each) { return sigismember(&pending, each); });
}

Child::Child(const std::vector<std::string>& arguments) {
  constexpr int kChannel = 3;
  std::array<int, 2> ends{};
  const auto open_ends = [&](std::optional<File>& ours) {
    for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
    ours.emplace(ends[0]);
    const File theirs(ends[1]);
    return File(::fcntl(theirs.descriptor(), F_DUPFD_CLOEXEC, kChannel + 1));  // Clear of those that it will become.
  };
  checked([&] { return ::pipe(ends.data()); });
  const File input = open_ends(output_);
  checked([&] { return ::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()); });
  const File channel = open_ends(channel_);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, input.descriptor(), STDERR_FILENO);
  posix_spawn_file_actions_adddup2(&actions, channel.descriptor(), kChannel);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const sigset_t none = set_of({});
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int error =
      ::posix_spawnp(&id_, arguments[0].c_str(), &actions, &attributes, c_strings(arguments).data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw_error(error);
}

Child::~Child() {
  if (id_ == 0) return;
  ::kill(id_, SIGKILL);
  ::waitpid(id_, nullptr, 0);
}

std::size_t Child::send(std::string_view bytes) const {
  const ssize_t count = ::send(channel().descriptor(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
  if (count >= 0) return static_cast<std::size_t>(count);
  return errno == EAGAIN || errno == EINTR ? 0 : bytes.size();
}

Child::Readable Child::poll() const {
  std::array<pollfd, 2> requests{{{.fd = output().descriptor(), .events = POLLIN, .revents = 0},
                                  {.fd = channel().descriptor(), .events = POLLIN, .revents = 0}}};
  checked([&] { return ::poll(requests.data(), requests.size(), kMomentMilliseconds); });
  return {.output = requests[0].revents != 0, .channel = requests[1].revents != 0};
}

Child::End Child::wait() {
  int state = 0;
  while (::waitpid(id_, &state, 0) < 0 && errno == EINTR) {
  }
  id_ = 0;
  return WIFSIGNALED(state) ? End{0, ::strsignal(WTERMSIG(state))} : End{WEXITSTATUS(state), ""};
}

}  // namespace os

std::filesystem::path executable_path() {
  std::error_code ignored;
#ifdef __APPLE__
  std::array<char, 4096> path{};
  auto size = static_cast<std::uint32_t>(path.size());
  if (_NSGetExecutablePath(path.data(), &size) != 0) return {};
  return std::filesystem::canonical(path.data(), ignored);
#else
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
#endif
}

void exit_if_an_input_is_cut_short() {
  struct sigaction action {};
  action.sa_handler = [](int) {
    constexpr std::string_view kText = "error[source-changed]: an input file was cut short while it was being read\n";
    [[maybe_unused]] const ssize_t count = ::write(STDERR_FILENO, kText.data(), kText.size());
    ::_exit(1);
  };
  sigaction(SIGBUS, &action, nullptr);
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
