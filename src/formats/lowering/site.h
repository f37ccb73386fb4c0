#pragma once

#include <string_view>
#include <utility>

#include "formats/lowering/operands.h"

namespace lathe::core::lowering {

/// One node while it is lowered. The `Site` of each format adds how it reads operands and finishes results.
struct Site {
  Site(Builder& builder, const Node& source) : b(builder), node(source) {}

  Builder& b;
  const Node& node;

  std::int64_t integer(std::string_view name, std::int64_t fallback = 0) const { return node.get_int(name, fallback); }
  bool flag(std::string_view name) const { return integer(name) != 0; }
  float number(std::string_view name) const { return node.get_float(name, 0); }
  std::string_view text(std::string_view name, std::string_view fallback = {}) const {
    return node.get_string(name, fallback);
  }
  ElementType type(std::string_view name) const { return static_cast<ElementType>(integer(name)); }

  bool has(std::size_t port) const { return node.input(port) != nullptr; }
  /// An input as the file declares it. Refuses one that is omitted.
  const Value& operand(std::size_t port) const;
  /// The same for an output.
  const Value& result(std::size_t port = 0) const;
  ElementType result_type(std::size_t port = 0) const { return result(port).element(); }
  std::int64_t result_count() const { return std::ssize(node.outputs()); }
  bool is_used(std::size_t port) const { return result(port).is_used(); }

  /// An operator, computed in a type that ONNX Runtime has it for.
  Value* op(Op op, const Values& operands, Attributes attributes = {}) const {
    return apply(b, op, operands, std::move(attributes));
  }
  /// An operator on `x` and a number of the same type.
  Value* op(Op op, Value* x, double other) const { return apply(b, op, {x, scalar_like(b, x, other)}); }
  Value* int64(Value* x) const { return b.cast(x, ElementType::Int64); }
};

}  // namespace lathe::core::lowering
