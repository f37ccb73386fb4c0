#include "ir/dim.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <array>
#include <cmath>

namespace lathe::core {
namespace {

const Dim kA = Dim::named("a");
const Dim kB = Dim::named("b");

TEST(Dim, UnknownEqualsNothing) {
  EXPECT_FALSE(Dim() == Dim());
  EXPECT_FALSE(never_equal(Dim(), Dim(3)));
  EXPECT_FALSE((Dim(INT64_MAX) + 1).is_known());
}

TEST(Dim, HoldsEveryInt64) {
  constexpr std::int64_t kEdge = std::int64_t{1} << 62;
  for (const std::int64_t number : {INT64_MIN + 1, -kEdge - 1, -kEdge, kEdge - 1, kEdge, INT64_MAX}) {
    const Dim dim = number;
    EXPECT_EQ(dim.number(), number);
    EXPECT_TRUE(dim == Dim(number) && dim.hash() == Dim(number).hash() && dim != Dim(number - 1));
    EXPECT_EQ((dim - 1).number(), number - 1);
    EXPECT_EQ((kA + dim - kA).number(), number);
  }
}

TEST(Dim, EqualExpressionsAreIdentical) {
  EXPECT_TRUE((kA + kB) * (kA - kB) == kA * kA - kB * kB);
  EXPECT_TRUE(exact_div((kA + 1) * kB * 6, kA * 2 + 2) == kB * 3);
  EXPECT_TRUE(floor_div(floor_div(kA, 2), 3) == floor_div(kA, 6));
  EXPECT_TRUE(min(kA, INT64_MAX) == kA);
  EXPECT_TRUE(broadcast(kA, min(kA, 512)) == kA);
  EXPECT_FALSE(broadcast(kA, kB) == kA);
  EXPECT_FALSE(exact_div(kA * 3, 2).is_known());
  EXPECT_EQ(to_string(floor_div(kA + 1, 2)), "(a+1)/2");
}

/// An expression, and what plain arithmetic makes of it for one choice of the symbols.
struct Sample {
  Dim dim;
  std::int64_t value;
};

Sample draw(const std::array<Sample, 2>& symbols, int depth) {
  const int choice = *rc::gen::resize(100, rc::gen::inRange(0, depth == 0 ? 3 : 10));
  if (choice < 2) return symbols.at(static_cast<std::size_t>(choice));
  const std::int64_t number = *rc::gen::resize(100, rc::gen::inRange(-6, 7));
  if (choice == 2) return {number, number};
  const Sample x = draw(symbols, depth - 1);
  const Sample y = choice == 9 ? Sample{number, number} : draw(symbols, depth - 1);
  if (choice == 3) return {x.dim + y.dim, x.value + y.value};
  if (choice == 4) return {x.dim - y.dim, x.value - y.value};
  if (choice == 5) return {x.dim * y.dim, x.value * y.value};
  if (choice == 6) return {min(x.dim, y.dim), std::min(x.value, y.value)};
  if (choice == 7 || y.value == 0) return {max(x.dim, y.dim), std::max(x.value, y.value)};
  return {floor_div(x.dim, y.dim),
          std::llround(std::floor(static_cast<double>(x.value) / static_cast<double>(y.value)))};
}

TEST(Dim, AgreesWithArithmetic) {
  EXPECT_TRUE(rc::check([] {
    const std::array<Sample, 2> symbols{{{kA, *rc::gen::inRange(0, 12)}, {kB, *rc::gen::inRange(0, 12)}}};
    for (int i = 0; i < 30; ++i) {
      const Sample x = draw(symbols, 3);
      const Sample y = draw(symbols, 2);
      const Dim value = x.dim.substitute([&](const Dim& symbol) { return symbols.at(symbol == kA ? 0 : 1).value; });
      RC_ASSERT(value.number().value_or(x.value) == x.value);
      RC_ASSERT(x.dim.lower_bound().value_or(x.value) <= x.value);
      RC_ASSERT(x.dim.upper_bound().value_or(x.value) >= x.value);
      RC_ASSERT(!at_most(x.dim, y.dim) || x.value <= y.value);
      RC_ASSERT(!never_equal(x.dim, y.dim) || x.value != y.value);
    }
  }));
}

}  // namespace
}  // namespace lathe::core
