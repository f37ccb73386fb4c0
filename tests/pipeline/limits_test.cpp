// The limits that only a large file reaches. tests/pipeline/test_limits.py has the others.

#include <gtest/gtest.h>

#include "ops/ops.h"

namespace lathe::core {
namespace {

/// A matrix that takes no room, and fails the test if it is read.
Tensor unread(std::int64_t rows, std::int64_t columns) {
  return Tensor::streamed(ElementType::Float32, {rows, columns}, sizeof(float), [](std::uint64_t, auto) { FAIL(); });
}

TEST(Limits, AProductOfVeryLargeMatricesIsNotFolded) {
  EXPECT_FALSE(ops::evaluate(Op::MatMul, {unread(1 << 13, 1 << 13), unread(1 << 13, 1 << 13)}));
  EXPECT_FALSE(
      ops::evaluate(Op::Gemm, {unread(1 << 20, 1 << 10), unread(1 << 20, 1 << 10)}, {{"transA", std::int64_t{1}}}));
}

TEST(Limits, AResultOfMoreThan8GiBIsNotFolded) {
  const Tensor one = Tensor::scalar(ElementType::Float32, 1);
  EXPECT_TRUE(ops::evaluate(Op::Expand, {one, Tensor::vector({1 << 15, 1 << 16})}));
  EXPECT_FALSE(ops::evaluate(Op::Expand, {one, Tensor::vector({1 << 15, (1 << 16) + 1})}));
}

TEST(Limits, ManyCopiesOfALongStringAreNotFolded) {
  const Tensor text({1}, std::vector{std::string(1 << 20, 'a')});
  EXPECT_TRUE(ops::evaluate(Op::Expand, {text, Tensor::vector({2})}));
  EXPECT_FALSE(ops::evaluate(Op::Expand, {text, Tensor::vector({4096})}));
}

}  // namespace
}  // namespace lathe::core
