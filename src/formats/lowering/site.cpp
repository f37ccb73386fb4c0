#include "formats/lowering/site.h"

#include <fmt/core.h>

namespace lathe::core::lowering {

const Value& Site::operand(std::size_t port) const {
  if (!has(port)) refuse(fmt::format("input {} is missing", port));
  return *node.input(port);
}

const Value& Site::result(std::size_t port) const {
  if (node.output(port) == nullptr) refuse(fmt::format("output {} is missing", port));
  return *node.output(port);
}

}  // namespace lathe::core::lowering
