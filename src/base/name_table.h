#pragma once

#include <bit>
#include <string_view>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/table_slots.h"

namespace lathe::core {

/// A map from names that outlive it. It is one flat array, since on a graph of a million values the allocations and
/// cache misses of `std::unordered_map` would be most of reading and writing.
template <typename T>
class NameTable {
 public:
  explicit NameTable(std::size_t expected = 0) : slots_(table_slots<Slot>(std::bit_ceil(expected * 2 + 4))) {
    entries_.reserve(expected);
  }

  /// Null if absent. Valid until the next insertion.
  const T* find(std::string_view name) const {
    const std::uint32_t entry = slots_[slot_of(name, hash_of(name))].entry;
    return entry != 0 ? &entries_[entry - 1].second : nullptr;
  }

  /// False, and no change, if the name is there.
  bool insert(std::string_view name, T value) {
    if (entries_.size() * 2 >= slots_.size()) grow();
    const std::uint32_t hash = hash_of(name);
    Slot& slot = slots_[slot_of(name, hash)];
    if (slot.entry != 0) return false;
    entries_.emplace_back(name, std::move(value));
    slot = {hash, static_cast<std::uint32_t>(entries_.size())};
    return true;
  }

 private:
  struct Slot {
    std::uint32_t hash;
    std::uint32_t entry;  // Counted from 1; 0 for a free slot.
  };

  static std::uint32_t hash_of(std::string_view name) { return static_cast<std::uint32_t>(hash_bytes(name)); }

  std::size_t slot_of(std::string_view name, std::uint32_t hash) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t index = hash & mask;
    while (slots_[index].entry != 0 &&
           (slots_[index].hash != hash || entries_[slots_[index].entry - 1].first != name)) {
      index = (index + 1) & mask;
    }
    return index;
  }

  void grow() {
    for (const Slot slot : std::exchange(slots_, table_slots<Slot>(slots_.size() * 4))) {
      if (slot.entry != 0) slots_[slot_of(entries_[slot.entry - 1].first, slot.hash)] = slot;
    }
  }

  std::vector<Slot> slots_;
  std::vector<std::pair<std::string_view, T>> entries_;
};

}  // namespace lathe::core
