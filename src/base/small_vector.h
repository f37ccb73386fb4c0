#pragma once

#include <algorithm>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace lathe::core {

/// Whether an object stays valid when its bytes move, as one does that points nowhere into itself. A class says so
/// with a member type `Relocatable`.
template <typename T>
concept IsRelocatable = std::is_trivially_copyable_v<T> || requires {
  typename T::Relocatable;
};

/// The part of a `SmallVector` that does not depend on its items.
class SmallVectorBase {
 protected:
  explicit SmallVectorBase(std::uint32_t capacity) : capacity_(capacity) {}
  /// Moves the items to a new block for at least `wanted` of them, and frees the old one if it `is_allocated`.
  void* grow(void* items, bool is_allocated, std::size_t wanted, std::size_t item_size);
  static void relocate(void* to, const void* from, std::size_t bytes) { std::memmove(to, from, bytes); }
  [[noreturn]] static void fail_index();

  std::uint32_t size_ = 0;
  std::uint32_t capacity_;
};

/// A vector that holds up to `N` items within itself. Shapes, axes and a node's edges are nearly all that short, and
/// a graph has millions, so this one spends 8 bytes beside its items. Moving it invalidates pointers to the items.
template <IsRelocatable T, std::uint32_t N>
class SmallVector : private SmallVectorBase {
 public:
  using Relocatable = void;
  using value_type = T;
  using size_type = std::size_t;
  using difference_type = std::ptrdiff_t;
  using reference = T&;
  using const_reference = const T&;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() : SmallVectorBase(N) {}
  explicit SmallVector(std::size_t count) : SmallVector() {
    reserve(count);
    std::uninitialized_value_construct_n(data(), count);
    size_ = static_cast<std::uint32_t>(count);
  }
  SmallVector(std::size_t count, const T& item) : SmallVector() { resize(count, item); }
  template <std::forward_iterator Iterator>
  SmallVector(Iterator first, Iterator last) : SmallVector() {
    append(first, last);
  }
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  /// Public headers have `std::vector`, so the two convert to each other.
  SmallVector(const std::vector<T>& items) : SmallVector(items.begin(), items.end()) {}  // NOLINT(*-explicit-*)
  operator std::vector<T>() const { return {begin(), end()}; }                           // NOLINT(*-explicit-*)

  SmallVector(const SmallVector& other) : SmallVector() {
    if (std::is_trivially_copyable_v<T> && !other.is_allocated()) {
      copy_bytes(other);
    } else {
      append(other.begin(), other.end());
    }
  }
  SmallVector(SmallVector&& other) noexcept : SmallVector() { take(other); }
  SmallVector& operator=(const SmallVector& other) { return *this = SmallVector(other); }
  SmallVector& operator=(SmallVector&& other) noexcept {
    if (this == &other) return *this;
    release();
    take(other);
    return *this;
  }
  [[gnu::always_inline]] ~SmallVector() { release(); }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return is_allocated() ? allocated_ : reinterpret_cast<T*>(within_); }
  const T* data() const { return is_allocated() ? allocated_ : reinterpret_cast<const T*>(within_); }
  T* begin() { return data(); }
  const T* begin() const { return data(); }
  T* end() { return data() + size_; }
  const T* end() const { return data() + size_; }
  auto rbegin() { return std::reverse_iterator(end()); }
  auto rbegin() const { return std::reverse_iterator(end()); }
  auto rend() { return std::reverse_iterator(begin()); }
  auto rend() const { return std::reverse_iterator(begin()); }

  T& operator[](std::size_t index) { return assert(index < size_), data()[index]; }
  const T& operator[](std::size_t index) const { return assert(index < size_), data()[index]; }
  T& at(std::size_t index) { return data()[checked(index)]; }
  const T& at(std::size_t index) const { return data()[checked(index)]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }
  T& back() { return (*this)[size() - 1]; }
  const T& back() const { return (*this)[size() - 1]; }

  void reserve(std::size_t count) {
    if (count <= capacity_) return;
    allocated_ = static_cast<T*>(grow(data(), is_allocated(), count, sizeof(T)));
    if (!is_allocated()) __builtin_unreachable();  // Or g++ warns of writing past the items within.
  }
  void clear() { truncate(0); }
  void resize(std::size_t count, T item = T()) {
    if (count <= size_) return truncate(count);
    reserve(count);
    std::uninitialized_fill(end(), begin() + count, item);
    size_ = static_cast<std::uint32_t>(count);
  }
  void assign(std::size_t count, const T& item) { *this = SmallVector(count, item); }
  template <std::forward_iterator Iterator>
  void assign(Iterator first, Iterator last) {
    *this = SmallVector(first, last);
  }

  /// The item comes by value, here and below, since it may be one of this vector's, which growing moves.
  void push_back(T item) {
    reserve(size() + 1);
    std::construct_at(end(), std::move(item));
    ++size_;
  }
  template <typename... Arguments>
  T& emplace_back(Arguments&&... arguments) {
    T item(std::forward<Arguments>(arguments)...);
    push_back(std::move(item));
    return back();
  }
  T& emplace_back() { return push_back(T()), back(); }
  void pop_back() { assert(!empty()), truncate(size() - 1); }

  T* insert(const T* place, T item) { return insert(place, 1, std::move(item)); }
  T* insert(const T* place, std::size_t count, T item) {
    T* gap = open_gap(place, count);
    std::uninitialized_fill_n(gap, count, item);
    return gap;
  }
  /// The items must not be this vector's.
  template <std::forward_iterator Iterator>
  T* insert(const T* place, Iterator first, Iterator last) {
    T* gap = open_gap(place, static_cast<std::size_t>(std::distance(first, last)));
    for (T* to = gap; first != last; ++first) std::construct_at(to++, *first);
    return gap;
  }
  T* insert(const T* place, std::initializer_list<T> items) { return insert(place, items.begin(), items.end()); }

  T* erase(const T* place) { return erase(place, place + 1); }
  T* erase(const T* first, const T* last) {
    assert(begin() <= first && first <= last && last <= end());
    T* gap = begin() + (first - begin());
    std::destroy_n(gap, last - first);
    relocate(gap, last, static_cast<std::size_t>(end() - last) * sizeof(T));
    size_ -= static_cast<std::uint32_t>(last - first);
    return gap;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const T& x, const T& y) { return x == y; });
  }
  friend auto operator<=>(const SmallVector& a, const SmallVector& b) requires std::three_way_comparable<T> {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  bool is_allocated() const { return capacity_ > N; }
  std::size_t checked(std::size_t index) const {
    if (index >= size_) fail_index();
    return index;
  }
  void truncate(std::size_t count) {
    std::destroy(begin() + count, end());
    size_ = static_cast<std::uint32_t>(count);
  }
  [[gnu::always_inline]] void release() {
    if (!std::is_trivially_destructible_v<T> && size_ > 0) destroy_items();
    if (is_allocated()) ::operator delete(allocated_);
  }
  [[gnu::noinline]] void destroy_items() { std::destroy(begin(), end()); }
  void copy_bytes(const SmallVector& other) {
    std::memcpy(static_cast<void*>(this), static_cast<const void*>(&other), sizeof other);
  }
  void take(SmallVector& other) {
    copy_bytes(other);
    other.size_ = 0;
    other.capacity_ = N;
  }
  template <typename Iterator>
  void append(Iterator first, Iterator last) {
    reserve(size() + static_cast<std::size_t>(std::distance(first, last)));
    T* to = end();
    for (; first != last; ++first) std::construct_at(to++, *first);
    size_ = static_cast<std::uint32_t>(to - begin());
  }
  /// The caller constructs the items of the gap.
  T* open_gap(const T* place, std::size_t count) {
    const auto index = static_cast<std::size_t>(place - begin());
    assert(index <= size_);
    reserve(size() + count);
    T* gap = begin() + index;
    if (index < size_) relocate(gap + count, gap, (size_ - index) * sizeof(T));
    size_ += static_cast<std::uint32_t>(count);
    return gap;
  }

  union {
    T* allocated_;
    alignas(T) std::byte within_[N * sizeof(T)]{};
  };
};

template <typename T, std::uint32_t N, typename Test>
std::size_t erase_if(SmallVector<T, N>& items, Test test) {
  const std::size_t before = items.size();
  items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
  return before - items.size();
}

template <typename T, std::uint32_t N>
std::size_t erase(SmallVector<T, N>& items, std::type_identity_t<T> item) {
  return erase_if(items, [&](const T& each) { return each == item; });
}

}  // namespace lathe::core
