#include "formats/tensorflow/lower/lists.h"

#include <algorithm>

#include "base/limits.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "formats/lowering/images.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::tensorflow {
namespace {

using enum ElementType;

bool is_array_operator(const Node& node) { return node.type().starts_with("TensorArray"); }

/// The state of the list that a node works on.
const Value* list_operand(const Node& node) { return is_array_operator(node) ? node.inputs().back() : node.input(0); }

bool makes_list(const Node& node) {
  return is_one_of(node, {"TensorArrayV3", "TensorListReserve", "EmptyTensorList", "TensorListFromTensor",
                          "TensorListScatter", "TensorListScatterV2", "TensorListSplit"});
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
  const bool changes_list = is_one_of(
      *node, {"TensorListSetItem", "TensorListPushBack", "TensorListPopBack", "TensorListResize",
              "TensorListScatterIntoExistingList", "TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3"});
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

/// The shape that a node gives the items of its list, with -1 for an unknown size; null for an unknown rank.
Value* declared_item_shape(const Site& s, const Node& node) {
  if (const auto* attribute = node.get<TypeAttribute>("element_shape")) {
    Ints sizes;
    for (const Dim& dim : attribute->type.shape.value_or(Shape())) sizes.push_back(dim.number().value_or(-1));
    return attribute->type.shape ? s.b.ints(sizes) : nullptr;
  }
  const std::vector<std::string> names = input_names(node);
  const auto port = static_cast<std::size_t>(std::find(names.begin(), names.end(), "element_shape") - names.begin());
  // That of a Split is about the whole tensor.
  Value* shape = port < names.size() && node.type() != "TensorListSplit" ? s.lowered(node.input(port)) : nullptr;
  return shape != nullptr && shape->rank() == 1U ? s.int64(shape) : nullptr;
}

/// The same where every size is a known number.
std::optional<Ints> fixed_item_shape(const Site& s, const Node& node) {
  const Value* shape = declared_item_shape(s, node);
  std::optional<Ints> sizes = shape != nullptr ? known_ints(shape) : std::nullopt;
  return sizes && std::all_of(sizes->begin(), sizes->end(), [](std::int64_t size) { return size > 0; }) ? sizes
                                                                                                        : std::nullopt;
}

/// The makers of the lists that take the place of others in a branch or a loop.
std::unordered_set<const Node*> find_mixed_origins(Translation& translation, const Model& model) {
  std::unordered_set<const Node*> mixed;
  for_each_node(model.graph(), [&](const Node& node) {
    for (const Graph* graph : node.subgraphs()) {
      for (std::size_t port = 0; graph != node.get_graph("cond") && port < node.outputs().size(); ++port) {
        const Node* outer = list_origin(translation, node.output(port));
        const Node* inner = list_origin(translation, graph->outputs()[port]);
        if (outer != inner) mixed.insert({outer, inner});
      }
    }
  });
  return mixed;
}

bool stays_tensor(const Site& s, const Value* list) { return !is_sequence(list) && is_dense(s, origin_of(s)); }

/// `items` as so many rows of a dense list.
Value* as_rows(const Site& s, Value* items, std::int64_t count = -1) {
  Ints shape = *fixed_item_shape(s, origin_of(s));
  shape.insert(shape.begin(), count);
  return s.b.reshape(items, shape);
}

/// A dense list with at least `size` items.
Value* lengthened(const Site& s, Value* list, Value* size) {
  return pad_to_length(s.b, list, s.op(Op::Max, {index_vector(s.b, size), sizes_of(s.b, list, {0})}));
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
  if (known_ints(size) == Ints{0} && !is_dense(s, origin_of(s)))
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
  const bool appends = access.index == nullptr || s.translation.appending_writes.contains(&s.node);
  if (Value* list = list_of(s); stays_tensor(s, list)) {
    if (appends) return s.b.concat({list, as_rows(s, item, 1)}, 0);
    Value* row = s.b.reshape(s.int64(s.lowered(access.index)), {1, 1});
    return scatter_into(s.b, may_grow(s) ? lengthened(s, list, s.op(Op::Add, row, 1)) : list, row, as_rows(s, item, 1),
                        "none");
  }
  Value* sequence = as_sequence(s.b, list_of(s));
  if (appends) return s.b.op(Op::SequenceInsert, {sequence, item});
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
  if (stays_tensor(s, list_of(s))) return {s.b.slice(list_of(s), {0}, {-1}, {0}), item_at(s, last)};
  return {s.b.op(Op::SequenceErase, {as_sequence(s.b, list_of(s)), last}), item_at(s, last)};
}

/// What joining an empty list gives; null where the shape of its items is not known.
Value* no_items(const Site& s, bool on_new_axis) {
  Value* shape = declared_item_shape(s, s.node);
  if (shape == nullptr) shape = declared_item_shape(s, origin_of(s));
  if (const auto* rest = s.node.get<TypeAttribute>("element_shape_except0");
      rest != nullptr && rest->type.static_dims()) {
    shape = s.b.ints(*rest->type.static_dims());
    on_new_axis = true;
  }
  if (shape == nullptr) return nullptr;
  if (!on_new_axis) shape = s.b.slice(shape, {1}, {static_cast<std::int64_t>(kMaxRank)}, {0});
  return fill(s.b, s.b.pad(s.op(Op::Max, shape, 0), {1, 0}), s.b.scalar(item_type(origin_of(s)), 0));
}

Value* joined(const Site& s, bool on_new_axis) {
  Value* sequence = as_sequence(s.b, list_of(s));
  const auto concatenate = [&](Builder& b) {
    return Values{
        b.op(Op::ConcatFromSequence, {sequence}, {{"axis", std::int64_t{0}}, {"new_axis", std::int64_t{on_new_axis}}})};
  };
  const auto rank = item_rank(s);
  // ONNX cannot join no items. TensorFlow can, where it knows their shape.
  Value* result = nullptr;
  if (Value* none = no_items(s, on_new_axis)) {
    result = conditional(
        s.b, s.op(Op::Equal, length(s, sequence), 0), [&](Builder&) { return Values{none}; }, concatenate)[0];
  } else {
    result = concatenate(s.b)[0];
  }
  if (rank) assume_rank(*result, *rank + (on_new_axis ? 1 : 0));
  return result;
}

Value* stacked(const Site& s) {
  Value* list = list_of(s);
  if (is_sequence(list)) return joined(s, true);
  // A loop that never runs loses the sizes that only TensorFlow knows to be fixed.
  std::optional<Ints> shape = fixed_item_shape(s, s.node);
  if (!shape) shape = fixed_item_shape(s, origin_of(s));
  const auto is_number = [](const Dim& size) { return size.is_number(); };
  if (!shape || (list->rank() > 0U && std::all_of(list->shape()->begin() + 1, list->shape()->end(), is_number)))
    return list;
  shape->insert(shape->begin(), 0);
  return s.b.reshape(list, *shape);
}

/// The first size of each item of a sequence.
Value* first_sizes(const Site& s, Value* sequence) {
  const LoopBody measure = [&](Builder& b, const Values&) {
    Value* item = b.op(Op::SequenceAt, {sequence, b.graph().inputs()[0]});
    return Values{gather(b, shape_of(b, item), b.scalar(Int64, 0), 0)};
  };
  return while_loop(s.b, {}, {}, measure, length(s, sequence))[0];
}

Values concatenated(const Site& s) {
  Value* list = list_of(s);
  if (is_sequence(list)) return {joined(s, false), s.is_used(1) ? first_sizes(s, list) : nullptr};
  if (rank_of(list) < 2) refuse("its items are scalars");
  Value* count = sizes_of(s.b, list, {0});
  Value* each = sizes_of(s.b, list, {1});
  Value* shape = s.b.concat({s.op(Op::Mul, {count, each}), sizes_of(s.b, list, axes_from(2, rank_of(list)))}, 0);
  return {reshape(s.b, list, shape), s.b.op(Op::Expand, {each, count})};
}

Value* split_into_items(const Site& s) {
  Value* whole = s.in(is_array_operator(s.node) ? 1 : 0);
  note_items(s, whole->rank());
  if (is_dense(s, origin_of(s))) return as_rows(s, whole);
  Value* lengths = s.in(2);
  Value* ends = cumulative_sum(s.b, lengths, s.b.scalar(Int64, 0), false, false);
  Value* starts = s.op(Op::Sub, {ends, lengths});
  Value* empty = s.b.op(Op::SequenceEmpty, {}, {{"dtype", static_cast<std::int64_t>(whole->element())}});
  return repeat(s, empty, sizes_of(s.b, lengths, {0}), [&](Builder& b, Value* so_far, Value* i) {
    i = b.unsqueeze(i, {0});
    return b.op(Op::SequenceInsert,
                {so_far, b.op(Op::Slice, {whole, gather(b, starts, i, 0), gather(b, ends, i, 0), b.ints({0})})});
  });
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
  const bool grows = !is_array_operator(s.node) || may_grow(s);
  if (stays_tensor(s, list)) {
    if (grows) list = lengthened(s, list, one_past_largest(s.b, indices));
    return scatter_into(s.b, list, s.b.unsqueeze(indices, {1}), rows, "none");
  }
  Value* sequence = as_sequence(s.b, list);
  if (grows) sequence = grown(s, sequence, one_past_largest(s.b, indices));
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
  if (stays_tensor(s, list_of(s))) {
    return s.b.op(Op::Slice,
                  {lengthened(s, list_of(s), s.in(1)), s.b.ints({0}), index_vector(s.b, s.in(1)), s.b.ints({0})});
  }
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
    {"TensorListConcat TensorListConcatV2 TensorArrayConcatV3", concatenated,
     "No items only where their shape is known"},
    {"TensorListSplit TensorArraySplitV3", split_into_items},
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

bool is_dense(const Site& s, const Node& origin) {
  std::optional<std::unordered_set<const Node*>>& mixed = s.translation.mixed_origins;
  if (!mixed) mixed = find_mixed_origins(s.translation, origin.model());
  return makes_list(origin) && !mixed->contains(&origin) && fixed_item_shape(s, origin);
}

bool has_item_rank(const Site& s, const Node& origin) { return declared_item_shape(s, origin) != nullptr; }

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
