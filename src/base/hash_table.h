#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "base/table_slots.h"

namespace lathe::core {

/// A map from well-mixed hashes to pointers, in one flat array: a look costs one cache miss, and no allocation.
template <typename T>
class HashTable {
 public:
  /// Null if absent.
  T* find(std::uint64_t hash) const { return slots_[slot_of(hash)].item; }

  /// Adds or replaces. `item` is not null.
  void set(std::uint64_t hash, T* item) {
    if (count_ * 2 >= slots_.size()) grow();
    Slot& slot = slots_[slot_of(hash)];
    if (slot.item == nullptr) ++count_;
    slot = {hash, item};
  }

 private:
  struct Slot {
    std::uint64_t hash = 0;
    T* item = nullptr;  // Null in a free slot.
  };

  std::size_t slot_of(std::uint64_t hash) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t index = hash & mask;
    while (slots_[index].item != nullptr && slots_[index].hash != hash) index = (index + 1) & mask;
    return index;
  }

  void grow() {
    for (const Slot slot : std::exchange(slots_, table_slots<Slot>(slots_.size() * 2))) {
      if (slot.item != nullptr) slots_[slot_of(slot.hash)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);
  std::size_t count_ = 0;
};

}  // namespace lathe::core
