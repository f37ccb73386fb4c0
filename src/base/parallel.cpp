#include "base/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace lathe::core {
namespace {

thread_local int thread_limit = 0;

}  // namespace

ThreadLimit::ThreadLimit(int threads) : previous_(thread_limit) {
  if (threads > 0) thread_limit = threads;
}

ThreadLimit::~ThreadLimit() { thread_limit = previous_; }

std::size_t thread_count() {
  static const unsigned cores = std::max(1U, std::thread::hardware_concurrency());
  return thread_limit > 0 ? static_cast<std::size_t>(thread_limit) : cores;
}

void parallel_for(std::size_t count, std::size_t grain, const std::function<void(std::size_t, std::size_t)>& body) {
  grain = std::max<std::size_t>(grain, 1);
  if (count <= grain) {
    if (count > 0) body(0, count);
    return;
  }
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto work = [&] {
    const ThreadLimit no_nesting(1);
    try {
      for (std::size_t begin = next.fetch_add(grain); begin < count && !failed; begin = next.fetch_add(grain)) {
        body(begin, std::min(count, begin + grain));
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  const std::size_t wanted = std::min(thread_count(), (count + grain - 1) / grain);
  std::vector<std::thread> threads;
  try {
    while (threads.size() + 1 < wanted) threads.emplace_back(work);
  } catch (const std::system_error&) {
    // Out of threads: those that started share the work.
  }
  work();
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace lathe::core
