#include "base/small_vector.h"

#include <new>
#include <stdexcept>

namespace lathe::core {

void* SmallVectorBase::grow(void* items, bool is_allocated, std::size_t wanted, std::size_t item_size) {
  if (wanted > UINT32_MAX) throw std::bad_alloc();
  const std::size_t capacity = std::clamp<std::size_t>(std::size_t{capacity_} * 2, wanted, UINT32_MAX);
  const std::size_t bytes = capacity * item_size;
  void* block = ::operator new(bytes);
  std::memcpy(block, items, size_ * item_size);
  if (is_allocated) ::operator delete(items);
  capacity_ = static_cast<std::uint32_t>(capacity);
  return block;
}

void SmallVectorBase::fail_index() { throw std::out_of_range("an index is past the end of a list"); }

}  // namespace lathe::core
