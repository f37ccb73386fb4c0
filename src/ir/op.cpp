#include "ir/op.h"

#include <array>

#include "base/name_table.h"

namespace lathe::core {
namespace {

constexpr std::array<std::string_view, kOpCount> kNames{
#define LATHE_OP(name) #name,
#include "ir/op_names.inc"
#undef LATHE_OP
};

}  // namespace

std::string_view to_string(Op op) { return op == Op::Other ? "?" : kNames[static_cast<std::size_t>(op)]; }

Op op_from_name(std::string_view name) {
  static const NameTable<Op> table = [] {
    NameTable<Op> ops(kNames.size());
    for (std::size_t i = 0; i < kNames.size(); ++i) ops.insert(kNames[i], static_cast<Op>(i));
    return ops;
  }();
  const Op* found = table.find(name);
  return found != nullptr ? *found : Op::Other;
}

std::span<const std::string_view> op_names() { return kNames; }

}  // namespace lathe::core
