#include "formats/tensorflow/lower/lists.h"

#include <algorithm>

#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"
#include "ops/ops.h"

namespace lathe::core::tensorflow {
namespace {

using enum ElementType;

bool is_array_operator(const Node& node) { return node.type().starts_with("TensorArray"); }

/// The state of the list that a node works on.
const Value* list_operand(const Node& node) { return is_array_operator(node) ? node.inputs().back() : node.input(0); }

bool makes_list(const Node& node) {
  return is_one_of(node, {"TensorArrayV3", "TensorListReserve", "EmptyTensorList", "TensorListFromTensor",
                          "TensorListScatter", "TensorListScatterV2"});
}

/// The state that `value` comes from, if it may be a list's.
const Value* earlier_state(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr) {
    const Values& arguments = value.graph().inputs();
    const Node* loop = value.graph().parent();
    return loop != nullptr ? loop->input(static_cast<std::size_t>(
                                 std::find(arguments.begin(), arguments.end(), &value) - arguments.begin()))
                           : nullptr;
  }
  if (is_while(*node)) return node->input(value.port());
  if (is_conditional(*node)) return node->subgraphs().front()->outputs()[value.port()];
  const bool changes_list =
      is_one_of(*node, {"TensorListSetItem", "TensorListPushBack", "TensorListPopBack", "TensorListResize",
                        "TensorListScatterIntoExistingList", "TensorArrayWriteV3", "TensorArrayScatterV3"});
  return changes_list && value.port() == 0 ? list_operand(*node) : nullptr;
}

bool is_sequence(const Value* list) { return list->type.kind == Type::Kind::Sequence; }
Value* list_of(const Site& s) { return s.lowered(list_operand(s.node)); }
Value* index_scalar(const Site& s, Value* index) { return as_scalar(s.b, s.int64(index)); }

const Node& origin_of(const Site& s) {
  const Node* origin = list_origin(s.translation, makes_list(s.node) ? s.node.outputs().back() : list_operand(s.node));
  if (origin == nullptr) refuse("its list comes from outside the graph");
  return *origin;
}

ElementType item_type(const Node& origin) {
  return static_cast<ElementType>(origin.get_int(is_array_operator(origin) ? "dtype" : "element_dtype", 0));
}

/// The shape that the maker of a list gave its items, with -1 for an unknown size; null for an unknown rank.
Value* declared_item_shape(const Site& s, const Node& origin) {
  if (is_array_operator(origin)) {
    const std::optional<Shape>& shape = origin.get<TypeAttribute>("element_shape")->type.shape;
    Ints sizes;
    for (const Dim& dim : shape.value_or(Shape())) sizes.push_back(dim.number().value_or(-1));
    return shape ? s.b.ints(sizes) : nullptr;
  }
  const std::size_t port = origin.type() == "TensorListFromTensor"          ? 1
                           : origin.type().starts_with("TensorListScatter") ? 2
                                                                            : 0;
  Value* shape = s.lowered(origin.input(port));
  return shape->rank() == 1U ? s.int64(shape) : nullptr;
}

std::optional<std::size_t> item_rank(const Site& s) {
  const Node& origin = origin_of(s);
  const Value* shape = declared_item_shape(s, origin);
  if (const auto rank = shape != nullptr ? static_size(shape, 0) : std::nullopt) return static_cast<std::size_t>(*rank);
  const auto found = s.translation.item_ranks.find(&origin);
  return found != s.translation.item_ranks.end() ? std::optional(found->second) : std::nullopt;
}

void note_items(const Site& s, std::optional<std::size_t> rank) {
  if (rank) s.translation.item_ranks.emplace(&origin_of(s), *rank);
}

/// An item that was never written reads as zeros. Where its shape is not known it is empty, so that stacking it fails.
Value* blank_item(const Site& s) {
  const Node& origin = origin_of(s);
  const ElementType type = item_type(origin);
  if (!is_float(type) && !is_integer(type) && type != Bool) refuse("its items are no real numbers");
  Value* shape = declared_item_shape(s, origin);
  return fill(s.b, shape != nullptr ? s.op(Op::Max, shape, 0) : s.b.ints({0}), s.b.scalar(type, 0));
}

Value* blank_list(const Site& s, Value* size) {
  if (known_ints(size) == Ints{0})
    return s.b.op(Op::SequenceEmpty, {}, {{"dtype", static_cast<std::int64_t>(blank_item(s)->element())}});
  Value* item = blank_item(s);
  return s.op(Op::Expand, {item, s.b.concat({index_vector(s.b, size), shape_of(s.b, item)}, 0)});
}

Value* length(const Site& s, Value* list) {
  return is_sequence(list) ? s.b.op(Op::SequenceLength, {list}) : as_scalar(s.b, sizes_of(s.b, list, {0}));
}

/// `sequence` after `step(builder, sequence, i)` for each i below `count`.
Value* repeat(const Site& s, Value* sequence, Value* count,
              const std::function<Value*(Builder&, Value*, Value*)>& step) {
  const LoopBody body = [&](Builder& inner, const Values& arguments) {
    return Values{step(inner, arguments[0], inner.graph().inputs()[0])};
  };
  return while_loop(s.b, {{sequence}}, {}, body, index_scalar(s, count))[0];
}

Value* grown(const Site& s, Value* sequence, Value* size) {
  Value* blank = blank_item(s);
  return repeat(s, sequence, s.op(Op::Sub, {index_scalar(s, size), length(s, sequence)}),
                [&](Builder& b, Value* so_far, Value*) {
                  return b.op(Op::SequenceInsert, {so_far, blank});
                });
}

Value* replaced(Builder& b, Value* sequence, Value* index, Value* item) {
  return b.op(Op::SequenceInsert, {b.op(Op::SequenceErase, {sequence, index}), item, index});
}

bool may_grow(const Site& s) {
  return s.flag("resize_if_index_out_of_bounds") || origin_of(s).get_int("dynamic_size", 0) != 0;
}

Value* write(const Site& s) {
  const ItemAccess access = *item_write(&s.node);
  Value* item = s.lowered(access.item);
  if (!item->type.is_tensor() || list_origin(s.translation, access.item) != nullptr) refuse("its items are lists");
  note_items(s, item->rank());
  Value* sequence = as_sequence(s.b, list_of(s));
  if (access.index == nullptr || s.translation.appending_writes.contains(&s.node))
    return s.b.op(Op::SequenceInsert, {sequence, item});
  Value* index = index_scalar(s, s.lowered(access.index));
  return replaced(s.b, may_grow(s) ? grown(s, sequence, s.op(Op::Add, index, 1)) : sequence, index, item);
}

Value* item_at(const Site& s, Value* index) {
  Value* list = list_of(s);
  if (!is_sequence(list)) return gather(s.b, list, as_scalar(s.b, index), 0);
  Value* item = s.b.op(Op::SequenceAt, {list, index_scalar(s, index)});
  assume_rank(*item, item_rank(s));
  return item;
}

Values pop(const Site& s) {
  Value* last = s.b.scalar(Int64, -1);
  return {s.b.op(Op::SequenceErase, {as_sequence(s.b, list_of(s)), last}), item_at(s, last)};
}

Value* joined(const Site& s, bool on_new_axis) {
  Value* sequence = as_sequence(s.b, list_of(s));
  const auto concatenate = [&](Builder& b) {
    return Values{
        b.op(Op::ConcatFromSequence, {sequence}, {{"axis", std::int64_t{0}}, {"new_axis", std::int64_t{on_new_axis}}})};
  };
  const auto rank = item_rank(s);
  const Node& origin = origin_of(s);
  // ONNX cannot join no items. TensorFlow can, where it knows their shape.
  Value* result = nullptr;
  const auto* row = s.node.get<TypeAttribute>("element_shape_except0");
  Value* none = nullptr;
  if (auto dims = row != nullptr ? row->type.static_dims() : std::nullopt) {
    dims->insert(dims->begin(), 0);
    none = s.b.constant(Tensor::from_ints(item_type(origin), *dims, {}));
  } else if (declared_item_shape(s, origin) != nullptr) {
    none = s.b.slice(on_new_axis ? s.b.unsqueeze(blank_item(s), {0}) : blank_item(s), {0}, {0}, {0});
  }
  if (none != nullptr) {
    result = conditional(
        s.b, s.op(Op::Equal, length(s, sequence), 0), [&](Builder&) { return Values{none}; }, concatenate)[0];
  } else {
    result = concatenate(s.b)[0];
  }
  if (rank) assume_rank(*result, *rank + (on_new_axis ? 1 : 0));
  return result;
}

Value* stacked(const Site& s) { return is_sequence(list_of(s)) ? joined(s, true) : list_of(s); }

Values concatenated(const Site& s) {
  Value* list = list_of(s);
  if (is_sequence(list)) return {joined(s, false)};
  if (rank_of(list) < 2) refuse("its items are scalars");
  Value* rows = s.op(Op::Mul, {sizes_of(s.b, list, {0}), sizes_of(s.b, list, {1})});
  return {reshape(s.b, list, s.b.concat({rows, sizes_of(s.b, list, axes_from(2, rank_of(list)))}, 0))};
}

/// Whether `indices` are provably 0, 1, ... up to the first size of `x`.
bool counts_rows(const Site& s, const Value* indices, const Value* x) {
  if (x->rank().value_or(0) == 0) return false;
  if (const auto known = known_ints(s.lowered(indices)))
    return x->shape()->front() == Dim(std::ssize(*known)) && *known == axes_from(0, std::ssize(*known));
  const Node* range = producer_of(indices, {"Range"});
  if (range == nullptr || known_ints(s.lowered(range->input(0))) != Ints{0} ||
      known_ints(s.lowered(range->input(2))) != Ints{1})
    return false;
  return ops::values_of(*s.lowered(range->input(1))) == Shape{x->shape()->front()};
}

Value* gathered(const Site& s) {
  Value* all = stacked(s);
  return counts_rows(s, s.node.input(1), all) ? all : gather(s.b, all, s.in(1), 0);
}

/// `list` with the rows of input `rows_port` at the indices of input `indices_port`. `size` is that of a blank list.
Value* scattered(const Site& s, Value* list, Value* size, std::size_t rows_port, std::size_t indices_port) {
  Value* rows = s.in(rows_port);
  if (rows->rank() > 0U) note_items(s, *rows->rank() - 1);
  if (size != nullptr && counts_rows(s, s.node.input(indices_port), rows)) {
    const auto sizes = ops::values_of(*size);
    if (sizes && sizes->size() == 1 && at_most(sizes->front(), rows->shape()->front())) return rows;
  }
  Value* indices = s.int64(s.in(indices_port));
  Value* sequence = as_sequence(s.b, list);
  if (!is_array_operator(s.node) || may_grow(s)) {
    sequence = grown(s, sequence,
                     s.op(Op::Add, s.b.reduce(Op::ReduceMax, s.b.concat({indices, s.b.ints({-1})}, 0), {}, false), 1));
  }
  return repeat(s, sequence, sizes_of(s.b, indices, {0}), [&](Builder& b, Value* so_far, Value* i) {
    return replaced(b, so_far, gather(b, indices, i, 0), gather(b, rows, i, 0));
  });
}

Value* scattered_into_new(const Site& s) {
  Value* size = s.node.input(3) != nullptr ? s.op(Op::Max, s.in(3), 0) : s.b.scalar(Int64, 0);
  return scattered(s, blank_list(s, size), size, 0, 1);
}

Value* from_tensor(const Site& s) {
  if (s.in(0)->rank() > 0U) note_items(s, *s.in(0)->rank() - 1);
  return s.in(0);
}

Value* resized_list(const Site& s) {
  Value* sequence = grown(s, as_sequence(s.b, list_of(s)), s.in(1));
  return repeat(s, sequence, s.op(Op::Sub, {length(s, sequence), index_scalar(s, s.in(1))}),
                [](Builder& b, Value* so_far, Value*) { return b.op(Op::SequenceErase, {so_far}); });
}

Values new_array(const Site& s) { return Values(2, blank_list(s, s.in(0))); }

constexpr std::string_view kOneShape = "All items of the list have one shape";

constexpr Lowering kListLowerings[] = {
    {"TensorListReserve", [](const Site& s) { return blank_list(s, s.in(1)); },
     "Items are real tensors; one that is never written needs the list's `element_shape` in full"},
    {"EmptyTensorList", [](const Site& s) { return blank_list(s, s.b.scalar(Int64, 0)); }},
    {"TensorArrayV3", new_array},
    {"TensorListFromTensor", from_tensor},
    {"TensorListScatter TensorListScatterV2", scattered_into_new},
    {"TensorListScatterIntoExistingList",
     [](const Site& s) { return scattered(s, list_of(s), blank_size(s, s.node.input(0)), 1, 2); }},
    {"TensorArrayScatterV3",
     [](const Site& s) { return scattered(s, list_of(s), blank_size(s, s.node.input(3)), 2, 1); }},
    {"TensorListSetItem TensorListPushBack TensorArrayWriteV3", write},
    {"TensorListGetItem TensorArrayReadV3", [](const Site& s) { return item_at(s, s.in(1)); }},
    {"TensorListPopBack", pop},
    {"TensorListResize", resized_list},
    {"TensorListStack", stacked},
    {"TensorListGather TensorArrayGatherV3", gathered, kOneShape},
    {"TensorListConcat TensorListConcatV2 TensorArrayConcatV3", concatenated, "At least one item; not the lengths"},
    {"TensorListLength TensorArraySizeV3", [](const Site& s) { return length(s, list_of(s)); }},
};

}  // namespace

const Node* list_origin(Translation& translation, const Value* value) {
  std::vector<const Value*> path;
  const Node* origin = nullptr;
  for (; value != nullptr && origin == nullptr; value = earlier_state(*value)) {
    if (const auto known = translation.list_origins.find(value); known != translation.list_origins.end()) {
      origin = known->second;
      break;
    }
    path.push_back(value);
    if (value->producer() != nullptr && makes_list(*value->producer())) origin = value->producer();
  }
  for (const Value* state : path) translation.list_origins[state] = origin;
  return origin;
}

Value* as_sequence(Builder& b, Value* list) {
  if (is_sequence(list)) return list;
  const ElementType type = list->element();
  if (computing_type(b, Op::SplitToSequence, type) == type)
    return b.op(Op::SplitToSequence, {list}, {{"keepdims", std::int64_t{0}}});
  const LoopBody append = [&](Builder& inner, const Values& arguments) {
    return Values{inner.op(Op::SequenceInsert, {arguments[0], gather(inner, list, inner.graph().inputs()[0], 0)})};
  };
  Value* empty = b.op(Op::SequenceEmpty, {}, {{"dtype", static_cast<std::int64_t>(type)}});
  return while_loop(b, {{empty}}, {}, append, as_scalar(b, sizes_of(b, list, {0})))[0];
}

std::optional<ItemAccess> item_read(const Node* node) {
  if (node == nullptr || !is_one_of(*node, {"TensorListGetItem", "TensorArrayReadV3"})) return std::nullopt;
  return ItemAccess{list_operand(*node), node->input(1), node->output()};
}

std::optional<ItemAccess> item_write(const Node* node) {
  if (node != nullptr && node->type() == "TensorListPushBack")
    return ItemAccess{node->input(0), nullptr, node->input(1)};
  if (node == nullptr || !is_one_of(*node, {"TensorListSetItem", "TensorArrayWriteV3"})) return std::nullopt;
  return ItemAccess{list_operand(*node), node->input(1), node->input(2)};
}

Value* blank_size(const Site& s, const Value* list) {
  if (producer_of(list, {"EmptyTensorList"}) != nullptr) return s.b.scalar(Int32, 0);
  const Node* maker = producer_of(list, {"TensorListReserve", "TensorArrayV3"});
  return maker != nullptr ? s.lowered(maker->inputs().back()) : nullptr;
}

bool needs_one_shape(const Node& node) {
  return is_one_of(node, {"TensorListStack", "TensorListGather", "TensorArrayGatherV3"});
}

Lowerings list_lowerings() { return kListLowerings; }

}  // namespace lathe::core::tensorflow
