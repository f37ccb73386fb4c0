#pragma once

#include <vector>

#include "base/platform.h"

namespace lathe::core {

/// The empty slots of a hash table. Each look goes to another page, so a large table asks for large pages.
template <typename Slot>
std::vector<Slot> table_slots(std::size_t count) {
  std::vector<Slot> slots;
  slots.reserve(count);
  prefer_huge_pages(slots.data(), count * sizeof(Slot));
  slots.resize(count);
  return slots;
}

}  // namespace lathe::core
