// The part of walk.h for what TFLite takes over from TensorFlow: Flex operators, and lookup tables.

#include <fmt/core.h>

#include "formats/tensorflow/lower/single.h"
#include "formats/tflite/tflite.h"
#include "formats/tflite/walk.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;

std::string node_def_of(const Node& node) {
  const Buffer bytes = node.get<Tensor>(kNodeDef)->load();
  return std::string(bytes.chars());
}

}  // namespace

Values Walk::lower_flex(Builder& b, const Node& node, Values& state) {
  const std::string_view name = name_of(node);
  if (name == "FlexHashTableV2") return lower_table(b, node, state);
  if (name == "FlexLookupTableImportV2" || name == "FlexInitializeTableV2") return lower_table_import(b, node, state);
  if (name == "FlexLookupTableFindV2") return lower_table_find(b, node, state);
  if (name == "FlexLookupTableSizeV2") return lower_table_size(b, node, state);

  std::vector<tensorflow::Operand> operands;
  for (Value* value : carried(b, node.inputs(), state)) {
    const Type& declared = node.input(operands.size())->type;
    const bool is_plain = declared.is_tensor() && !is_complex(declared.element);
    operands.push_back({value, is_plain ? Type::tensor(value->element()) : declared});
  }
  std::vector<bool> is_used;
  for (const Value* output : node.outputs()) is_used.push_back(output != nullptr && output->is_used());
  Values results = tensorflow::lower_single(b, node_def_of(node), operands, is_used);
  for (std::size_t port = 0; port < results.size(); ++port) {
    if (results[port] != nullptr || is_used[port]) continue;
    const Type type = node.output(port) != nullptr ? type_of(*node.output(port)) : Type();
    results[port] = b.cast(b.ints({}), type.is_tensor() ? type.element : ElementType::Int64);
  }
  return results;
}

Values Walk::lower_table(Builder& b, const Node& node, Values& /*state*/) {
  const std::string key = node.get<Tensor>(kNodeDef) != nullptr
                              ? "named " + tensorflow::text_attribute(node_def_of(node), "shared_name")
                              : fmt::format("number {}", node.get_int("table_id", 0));
  Value*& handle = table_handles_[key];
  if (handle == nullptr) handle = b.ints({});
  return {handle};
}

Values Walk::lower_table_import(Builder& b, const Node& node, Values& state) {
  const Values operands = carried(b, node.inputs(), state);
  const Node* caller = node.graph().parent();
  if (caller == nullptr || caller->type() != "CALL_ONCE") refuse("it fills a table while the model runs");
  if (operands.size() != 3 || operands[1]->constant() == nullptr || operands[2]->constant() == nullptr)
    refuse("its keys and values are not constants");
  if (!tables_.emplace(operands[0], Table{*operands[1]->constant(), *operands[2]->constant()}).second)
    refuse("its table is filled twice");
  return {};
}

const Table& Walk::table_at(const Value* handle) const {
  const auto found = tables_.find(handle);
  if (found == tables_.end()) refuse("nothing fills its table before the first run");
  return found->second;
}

Values Walk::lower_table_find(Builder& b, const Node& node, Values& state) {
  const Values operands = carried(b, node.inputs(), state);
  if (operands.size() != 3) refuse("it must have 3 inputs");
  const bool is_one = operands[2]->shape() != nullptr && element_count(*operands[2]->shape()) == 1;
  return {look_up(b, table_at(operands[0]), operands[1], is_one ? as_scalar(b, operands[2]) : operands[2])};
}

/// The builtin operator gives a vector, and TensorFlow's a scalar.
Values Walk::lower_table_size(Builder& b, const Node& node, Values& state) {
  if (node.inputs().size() != 1) refuse("it must have 1 input");
  Value* size = b.ints({table_at(carried(b, node.inputs(), state)[0]).keys.count()});
  return {node.type() == "CUSTOM" ? as_scalar(b, size) : size};
}

}  // namespace lathe::core::tflite
