#include "base/small_vector.h"

#include <gtest/gtest.h>

#include <random>
#include <stdexcept>
#include <vector>

#include "base/pool.h"
#include "base/shared.h"

namespace lathe::core {
namespace {

/// The items own memory, so the sanitizers see one that is dropped twice or never.
TEST(SmallVector, DoesWhatAVectorDoes) {
  std::mt19937 random(1);
  SmallVector<Shared<int>, 2> small;
  std::vector<Shared<int>> expected;
  for (int step = 0; step < 20000; ++step) {
    const auto at = static_cast<std::ptrdiff_t>(random() % (expected.size() + 1));
    const std::size_t count = random() % 6;
    const unsigned action = random() % 8;
    const Shared<int> item = share(step);
    const auto act = [&](auto& list) {
      switch (action) {
        case 0: list.push_back(list.empty() ? item : list.front()); break;
        case 1: list.insert(list.begin() + at, item); break;
        case 2: list.insert(list.begin() + at, count, item); break;
        case 3: list.erase(list.begin() + at / 2, list.begin() + at); break;
        case 4: list.resize(count, item); break;
        case 5: list.assign(count, item); break;
        case 6: list = std::decay_t<decltype(list)>(list); break;
        default: list = std::decay_t<decltype(list)>(count); break;
      }
    };
    act(small);
    act(expected);
    ASSERT_TRUE(std::ranges::equal(small, expected)) << "at step " << step;
  }
}

TEST(SmallVector, TakesItsOwnItemWhileItGrows) {
  SmallVector<Shared<int>, 1> list{share(7)};
  for (int i = 0; i < 9; ++i) list.push_back(list.back());
  EXPECT_EQ(*list.at(9), 7);
  EXPECT_THROW(list.at(10), std::out_of_range);
}

TEST(Pool, NeverMovesAnObject) {
  Pool<std::vector<int>> pool;
  std::vector<const std::vector<int>*> made;
  made.reserve(100);
  for (int i = 0; i < 100; ++i) made.push_back(pool.add(1, i));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(*made[i], std::vector<int>{i});
}

}  // namespace
}  // namespace lathe::core
