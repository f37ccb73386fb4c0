#include "ir/op.h"

#include <algorithm>
#include <array>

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
  const auto* found = std::lower_bound(kNames.begin(), kNames.end(), name);
  return found != kNames.end() && *found == name ? static_cast<Op>(found - kNames.begin()) : Op::Other;
}

std::span<const std::string_view> op_names() { return kNames; }

}  // namespace lathe::core
