#include "formats/lowering/tables.h"

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "ops/ops.h"

namespace lathe::core::lowering {
namespace {

using enum ElementType;

constexpr std::string_view kTraditionalMl = "ai.onnx.ml";

/// `side` is `keys` or `values`.
Attribute listed(const std::string& side, const Tensor& entries) {
  if (entries.type() == String) return {side + "_strings", entries.strings()};
  return {side + "_int64s", entries.to_ints()};
}

/// `values` and `fallback` are integers or strings.
Value* encode_labels(Builder& b, const Tensor& keys, const Tensor& values, const Tensor& fallback, Value* x) {
  b.model().set_opset(kTraditionalMl, 2);
  Node& node = *b.graph().add_node(kTraditionalMl, "LabelEncoder", {keys.type() == String ? x : b.cast(x, Int64)}, 1);
  node.set(listed("keys", keys));
  node.set(listed("values", values));
  node.set(values.type() == String ? Attribute("default_string", fallback.strings()[0])
                                   : Attribute("default_int64", fallback.to_ints()[0]));
  ops::infer(node);
  return node.output();
}

bool is_label(ElementType type) { return type == String || is_integer(type); }

}  // namespace

Value* look_up(Builder& b, const Table& table, Value* keys, Value* fallback) {
  const std::int64_t count = table.keys.count();
  if (table.keys.rank() != 1 || table.values.dims() != table.keys.dims())
    refuse("its table has not one value for each key");
  if (!is_label(table.keys.type())) refuse("the keys of its table are neither integers nor strings");
  if (keys->element() != table.keys.type() || fallback->element() != table.values.type())
    refuse("its table holds other types");
  if (count == 0) return b.op(Op::Expand, {fallback, shape_of(b, keys)});
  const Tensor* constant = fallback->constant();
  if (constant != nullptr && constant->count() == 1 && is_label(constant->type())) {
    return b.cast(encode_labels(b, table.keys, table.values, *constant, keys), constant->type());
  }
  Value* rows = encode_labels(b, table.keys, Tensor::vector(axes_from(0, count)), Tensor::vector({-1}), keys);
  return select(b, is_negative(b, rows), fallback, gather(b, b.constant(table.values), rows, 0));
}

}  // namespace lathe::core::lowering
