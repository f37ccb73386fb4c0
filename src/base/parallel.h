#pragma once

#include <cstddef>
#include <functional>

namespace lathe::core {

/// Sets how many threads the work started by this thread may use, until it goes out of scope.
class ThreadLimit {
 public:
  /// 0 leaves the limit as it is, which at first is one thread per core.
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int previous_;
};

/// How many threads `parallel_for` would use here.
std::size_t thread_count();

/// Calls `body(begin, end)` on consecutive ranges of `grain` items that cover `count`, on several threads if there
/// are several ranges. The ranges do not depend on the number of threads. Rethrows the first failure.
void parallel_for(std::size_t count, std::size_t grain, const std::function<void(std::size_t, std::size_t)>& body);

}  // namespace lathe::core
