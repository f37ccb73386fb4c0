#include "ir/dim.h"

#include <gtest/gtest.h>

namespace lathe::core {
namespace {

TEST(Dim, UnknownEqualsNothing) {
  EXPECT_FALSE(Dim() == Dim());
  EXPECT_FALSE(never_equal(Dim(), Dim(3)));
}

}  // namespace
}  // namespace lathe::core
