// Sequences and optionals whose items are known give way to the items.

#include <algorithm>

#include "ops/axes.h"
#include "ops/registry.h"
#include "simplify/control/passes.h"

namespace lathe::core::simplify::control {
namespace {

/// A sequence that has other users is copied only up to this length, so that rewriting stays linear.
constexpr std::size_t kMostCopiedItems = 64;
/// The outputs of a Split that we make.
constexpr std::int64_t kMostParts = 1024;

std::optional<Values> items_of(const Value* sequence) {
  const Node* maker = sequence != nullptr ? sequence->producer() : nullptr;
  const bool is_known = maker != nullptr && (maker->is(Op::SequenceConstruct) || maker->is(Op::SequenceEmpty));
  if (!is_known || std::count(maker->inputs().begin(), maker->inputs().end(), nullptr) > 0) return std::nullopt;
  return maker->inputs();
}

std::optional<std::int64_t> number_of(const Value* value) {
  const auto numbers = value != nullptr ? value->constant_ints() : std::nullopt;
  return numbers && numbers->size() == 1 ? std::optional(numbers->front()) : std::nullopt;
}

/// A position in a sequence of `size` items, counted from the front; nothing unless it is below `limit`.
std::optional<std::int64_t> position_of(const Value* position, std::int64_t size, std::int64_t limit) {
  const auto number = number_of(position);
  if (!number || *number < -size || *number >= limit) return std::nullopt;
  return *number < 0 ? *number + size : *number;
}

/// Does to `items` what the node does to its sequence; false if that is not known.
bool edit(const Node& node, Values& items) {
  const std::int64_t size = std::ssize(items);
  if (node.is(Op::SequenceInsert) && node.input(1) != nullptr) {
    const auto at = node.input(2) != nullptr ? position_of(node.input(2), size, size + 1) : size;
    if (at) items.insert(items.begin() + *at, node.input(1));
    return at.has_value();
  }
  if (!node.is(Op::SequenceErase) || size == 0) return false;
  const auto at = node.input(1) != nullptr ? position_of(node.input(1), size, size) : size - 1;
  if (at) items.erase(items.begin() + *at);
  return at.has_value();
}

bool forward(Node& node, Value* value, Rewriter& rewriter) {
  return value != nullptr && can_stand_for(*value, *node.output()) && rewriter.replace(node, value);
}

Value* joined_items(const Node& node, Values items, Rewriter& rewriter) {
  const std::int64_t axis = ops::get_int(node, "axis");
  if (ops::get_int(node, "new_axis") != 0) {
    // Each item that is no constant would need a node of its own.
    const auto varies = [](const Value* item) { return item->constant() == nullptr; };
    if (std::count_if(items.begin(), items.end(), varies) > 1) return nullptr;
    for (Value*& item : items) item = rewriter.unsqueeze(item, {axis});
  }
  return items.empty() ? nullptr : rewriter.concat(items, axis);
}

/// What reads a SplitToSequence that drops its axis reads its input.
Value* read_unbound(const Node& node, Rewriter& rewriter) {
  const Node* split = node.input(0) != nullptr ? node.input(0)->producer(Op::SplitToSequence) : nullptr;
  if (split == nullptr || split->input(1) != nullptr || ops::get_int(*split, "keepdims") != 0) return nullptr;
  Value* whole = split->input(0);
  const auto axis = ops::axis_of(*split);
  if (!axis) return nullptr;
  if (node.is(Op::SequenceAt) && node.input(1) != nullptr && node.input(1)->rank() == 0) {
    return rewriter.op(Op::Gather, {whole, node.input(1)}, {{"axis", static_cast<std::int64_t>(*axis)}});
  }
  const auto size = (*whole->shape())[*axis].number();
  return node.is(Op::SequenceLength) && size ? rewriter.constant(Tensor::of({}, Ints{*size})) : nullptr;
}

/// The item that a SequenceAt reads from the end of a sequence that was appended to.
Value* read_appended(const Node& node) {
  auto position = node.is(Op::SequenceAt) ? number_of(node.input(1)) : std::nullopt;
  const Value* sequence = node.input(0);
  for (std::size_t step = 0; position && *position < 0 && step < kMostCopiedItems; ++step, ++*position) {
    const Node* append = sequence != nullptr ? sequence->producer(Op::SequenceInsert) : nullptr;
    if (append == nullptr || append->input(2) != nullptr) return nullptr;
    if (*position == -1) return append->input(1);
    sequence = append->input(0);
  }
  return nullptr;
}

/// The sizes of the parts of a SplitToSequence that keeps its axis; none unless they are known and few.
Ints part_sizes(const Node& node) {
  const Value* split = node.input(1);
  if (split != nullptr && split->rank() == 1) return split->constant_ints().value_or(Ints{});
  const auto axis = ops::axis_of(node);
  if (!axis) return {};
  const std::int64_t chunk = split != nullptr ? number_of(split).value_or(0) : 1;
  const std::int64_t size = (*node.input(0)->shape())[*axis].number().value_or(0);
  if (ops::get_int(node, "keepdims") == 0 || chunk < 1 || size / chunk > kMostParts) return {};
  Ints sizes(static_cast<std::size_t>(size / chunk), chunk);
  if (size % chunk != 0) sizes.push_back(size % chunk);
  return sizes;
}

}  // namespace

bool construct_sequence(Node& node, Rewriter& rewriter) {
  auto items = items_of(node.input(0));
  if (!items || (items->size() > kMostCopiedItems && node.input(0)->sole_user() == nullptr)) return false;
  if (node.output() == nullptr || !edit(node, *items)) return false;
  // A chain of edits is taken in one go.
  Node* last = &node;
  std::size_t edits = 1;
  for (Node* user = last->output()->sole_user(); user != nullptr; user = last->output()->sole_user()) {
    if (&user->graph() != &node.graph() || user->output() == nullptr || !edit(*user, *items)) break;
    last = user;
    ++edits;
  }
  // Where further edits follow, copying a long sequence for a few would be quadratic.
  const auto is_edit = [](const Use& use) {
    return use.node->is(Op::SequenceInsert) || use.node->is(Op::SequenceErase);
  };
  if (items->size() > kMostCopiedItems * edits && std::ranges::any_of(last->output()->uses(), is_edit)) return false;
  rewriter.move_to(last->graph(), last);
  if (!items->empty()) return forward(*last, rewriter.op(Op::SequenceConstruct, *items), rewriter);
  const auto& item = last->output()->type.inner;
  if (!item || item->element == ElementType::Undefined) return false;
  return forward(*last, rewriter.op(Op::SequenceEmpty, {}, {{"dtype", static_cast<std::int64_t>(item->element)}}),
                 rewriter);
}

bool read_sequence(Node& node, Rewriter& rewriter) {
  if (node.output() == nullptr || node.input(0) == nullptr) return false;
  const Node* maker = node.input(0)->producer();
  if (maker == nullptr || !(maker->is(Op::SequenceConstruct) || maker->is(Op::SequenceEmpty))) {
    return forward(node, read_appended(node), rewriter) || forward(node, read_unbound(node, rewriter), rewriter);
  }
  const std::int64_t size = std::ssize(maker->inputs());
  if (node.is(Op::SequenceLength)) return forward(node, rewriter.constant(Tensor::of({}, Ints{size})), rewriter);
  if (node.is(Op::SequenceAt)) {
    const auto at = position_of(node.input(1), size, size);
    return at && forward(node, maker->input(*at), rewriter);
  }
  const auto items = items_of(node.input(0));
  return items && forward(node, joined_items(node, *items, rewriter), rewriter);
}

bool split_sequence(Node& node, Rewriter& rewriter) {
  if (node.output() == nullptr || node.input(0) == nullptr) return false;
  const Ints sizes = part_sizes(node);
  if (sizes.empty() || std::ssize(sizes) > kMostParts) return false;
  // The SequenceConstruct must vanish in turn, or there would be two nodes for one.
  for (const Use& use : node.output()->uses()) {
    const Node& user = *use.node;
    const bool vanishes = user.is(Op::SequenceLength) ||
                          (user.is(Op::ConcatFromSequence) && ops::get_int(user, "new_axis") == 0) ||
                          (user.is(Op::SequenceAt) && position_of(user.input(1), std::ssize(sizes), std::ssize(sizes)));
    if (!vanishes) return false;
  }
  const Values parts = rewriter.split(node.input(0), ops::get_int(node, "axis"), sizes);
  return forward(node, rewriter.op(Op::SequenceConstruct, parts), rewriter);
}

bool read_optional(Node& node, Rewriter& rewriter) {
  if (node.output() == nullptr) return false;
  Value* held = node.input(0);
  if (held != nullptr && held->producer(Op::Optional) != nullptr) held = held->producer()->input(0);
  if (held != nullptr && held->type.kind != Type::Kind::Tensor && held->type.kind != Type::Kind::Sequence) return false;
  if (node.is(Op::OptionalGetElement)) return forward(node, held, rewriter);
  return forward(node, rewriter.scalar(ElementType::Bool, held != nullptr ? 1 : 0), rewriter);
}

}  // namespace lathe::core::simplify::control
