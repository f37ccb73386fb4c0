#include "ir/op.h"

#include "base/name_table.h"

namespace lathe::core {

Op op_from_name(std::string_view name) {
  static const NameTable<Op> table = [] {
    NameTable<Op> ops(kOpCount);
    for (std::size_t i = 0; i < kOpCount; ++i) ops.insert(kOpNames[i], static_cast<Op>(i));
    return ops;
  }();
  const Op* found = table.find(name);
  return found != nullptr ? *found : Op::Other;
}

}  // namespace lathe::core
