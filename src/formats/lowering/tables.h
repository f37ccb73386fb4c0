#pragma once

#include "formats/lowering/operands.h"

namespace lathe::core::lowering {

/// A lookup table that no run changes: vectors of one length. Keys are integers or strings.
struct Table {
  Tensor keys;
  Tensor values;
};

/// The table's value for each of `keys`, or `fallback` where it has none.
Value* look_up(Builder& b, const Table& table, Value* keys, Value* fallback);

}  // namespace lathe::core::lowering
