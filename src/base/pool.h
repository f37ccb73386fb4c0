#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "base/platform.h"

namespace lathe::core {

/// Objects that never move, and live as long as the pool. They lie side by side, in the order of their making.
template <typename T>
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (const std::span<T> block : blocks_) {
      std::destroy(block.data(), block.data() == blocks_.back().data() ? next_ : block.data() + block.size());
      std::allocator<T>().deallocate(block.data(), block.size());
    }
  }

  template <typename... Arguments>
  T* add(Arguments&&... arguments) {
    if (next_ == end_) add_block();
    std::construct_at(next_, std::forward<Arguments>(arguments)...);
    return next_++;
  }

 private:
  void add_block() {
    const std::size_t count = blocks_.empty() ? 4 : blocks_.back().size() * 2;
    blocks_.reserve(blocks_.size() + 1);
    next_ = std::allocator<T>().allocate(count);
    end_ = next_ + count;
    blocks_.emplace_back(next_, count);
    // Walking a graph of a million nodes on small pages mostly waits for their translation.
    prefer_huge_pages(next_, count * sizeof(T));
  }

  std::vector<std::span<T>> blocks_;
  T* next_ = nullptr;
  T* end_ = nullptr;
};

}  // namespace lathe::core
