#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace lathe::core {

/// How many handles share an object. Any thread may take or drop one.
class ShareCount {
 public:
  void take() const { count_.fetch_add(1, std::memory_order_relaxed); }
  /// Whether that was the last.
  bool drop() const { return count_.fetch_sub(1, std::memory_order_acq_rel) == 1; }
  bool is_sole() const { return count_.load(std::memory_order_acquire) == 1; }

 private:
  mutable std::atomic<std::size_t> count_ = 1;
};

/// A shared, immutable `T`, or none. It is half the size of a `std::shared_ptr`, and every value of a graph has three.
template <typename T>
class Shared {
 public:
  using Relocatable = void;

  Shared() = default;
  Shared(std::nullptr_t) {}  // NOLINT(google-explicit-constructor)
  template <typename... Arguments>
  static Shared make(Arguments&&... arguments) {
    Shared made;
    made.block_ = new Block{{}, T{std::forward<Arguments>(arguments)...}};
    return made;
  }
  Shared(const Shared& other) : block_(other.block_) {
    if (block_ != nullptr) block_->count.take();
  }
  Shared(Shared&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Shared& operator=(Shared other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Shared() {
    if (block_ != nullptr) drop(block_);
  }

  explicit operator bool() const { return block_ != nullptr; }
  const T* get() const { return block_ != nullptr ? &block_->item : nullptr; }
  const T& operator*() const { return block_->item; }
  const T* operator->() const { return &block_->item; }
  /// An object that only this handle has, and that may therefore change: a copy if it was shared, a new one for none.
  T& unshare() {
    if (block_ == nullptr || !block_->count.is_sole()) *this = block_ != nullptr ? make(block_->item) : make();
    return block_->item;
  }
  /// The same object, not an equal one.
  bool operator==(const Shared& other) const { return block_ == other.block_; }

 private:
  struct Block {
    ShareCount count;
    T item;
  };

  [[gnu::noinline]] static void drop(const Block* block) {
    if (block->count.drop()) delete block;
  }

  Block* block_ = nullptr;
};

template <typename T>
Shared<T> share(T item) {
  return Shared<T>::make(std::move(item));
}

}  // namespace lathe::core
