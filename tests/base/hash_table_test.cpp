#include "base/hash_table.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

namespace lathe::core {
namespace {

TEST(HashTable, AgreesWithAMapAsItGrows) {
  std::vector<int> items(5000);
  std::mt19937_64 random(1);
  HashTable<int> table;
  std::map<std::uint64_t, int*> expected;
  // Few low bits, so that keys collide and the search wraps around the end.
  const auto key = [&] { return random() % 500 << 32 | (UINT32_MAX - random() % 4); };
  for (int& item : items) {
    const std::uint64_t added = key();
    table.set(added, expected[added] = &item);
    const std::uint64_t asked = key();
    ASSERT_EQ(table.find(asked), expected.contains(asked) ? expected[asked] : nullptr);
  }
}

}  // namespace
}  // namespace lathe::core
