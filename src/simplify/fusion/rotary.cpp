// x * cos + turned(x) * sin, where turning takes each pair (a, b) of the last axis to (-b, a). The pairs are an element
// of the first half and one of the second, or they are interleaved: neighbours.

#include <algorithm>

#include "ops/axes.h"
#include "ops/ops.h"
#include "rewrite/reshaping.h"
#include "simplify/fusion/pattern.h"

namespace lathe::core::simplify::fusion {
namespace {

/// A table's rows are traced through no more nodes than this.
constexpr int kLongestTrace = 12;

struct Rotation {
  Value* x = nullptr;
  bool interleaved = false;
  Value* cosine = nullptr;
  Value* sine = nullptr;
  Node* end = nullptr;
};

/// The size of the last axis, or 0 if it is not known.
std::int64_t last_size(const Value& value) { return value.rank() > 0 ? value.shape()->back().number().value_or(0) : 0; }

bool joins_two_rows(const Node* concat) {
  return concat != nullptr && concat->inputs().size() == 2 && works_on_last_axis(*concat);
}

/// Every `step`th element from `start` on, along the last axis of `whole`.
struct Cut {
  Value* whole = nullptr;
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;

  bool operator==(const Cut&) const = default;
};

/// `whole` is null unless `part` is a Slice or a Split that shortens the last axis, and no other.
Cut cut_of(const Value& part) {
  const Node* node = part.producer();
  if (node == nullptr || (!node->is(Op::Split) && !node->is(Op::Slice))) return {};
  Cut cut{.whole = node->input(0), .count = last_size(part)};
  const std::int64_t size = last_size(*cut.whole);
  if (cut.count == 0 || cut.count >= size) return {};
  if (node->is(Op::Split)) {
    if (node->outputs().size() != 2) return {};
    cut.start = part.port() == 0 ? 0 : size - cut.count;
    return cut;
  }
  const Ints starts = ops::ints_of(*node, "starts", 1).value_or(Ints());
  const auto steps = ops::ints_of(*node, "steps", 4);
  if (starts.size() != 1 || !steps) return {};
  cut.start = starts[0] < 0 ? starts[0] + size : starts[0];
  cut.step = steps->empty() ? 1 : steps->front();
  return cut;
}

/// Whether the node is a view that takes each element of a row to a row of its own.
bool makes_column(const Node* view) {
  if (view == nullptr || !ops::has_trait(view->op(), ops::kReshapes) || view->input(0)->shape() == nullptr)
    return false;
  Shape column = *view->input(0)->shape();
  column.emplace_back(1);
  return view->output()->type.shape == column;
}

/// Takes in the nodes from the Neg to the turned value, and gives the last of them; or null.
Node* match_turn(Node& negation, Rotation& found, Nodes& nodes) {
  Node* column = negation.output()->sole_user();
  found.interleaved = makes_column(column);
  Node* joined = sole_user(found.interleaved ? *column : negation, Op::Concat);
  if (!joins_two_rows(joined)) return nullptr;
  const Value* others = joined->input(1);
  if (found.interleaved && !makes_column(others->producer())) return nullptr;
  const Cut first = cut_of(found.interleaved ? *others->producer()->input(0) : *others);
  found.x = first.whole;
  if (found.x == nullptr || last_size(*found.x) - first.count != first.count) return nullptr;
  const std::int64_t step = found.interleaved ? 2 : 1;
  const Cut second{found.x, found.interleaved ? 1 : first.count, step, first.count};
  if (first.start != 0 || first.step != step || cut_of(*negation.input(0)) != second) return nullptr;
  add_nodes(nodes, {&negation, joined});
  if (!found.interleaved) return joined;
  Node* flat = sole_user(*joined, Op::Reshape);
  add_nodes(nodes, {column, flat});
  return flat != nullptr && flat->output()->type.shape == found.x->type.shape ? flat : nullptr;
}

std::optional<Rotation> match_rotation(Node& negation) {
  Rotation found;
  Nodes nodes;
  const Node* turned = match_turn(negation, found, nodes);
  Node* by_sine = turned != nullptr ? sole_user(*turned, Op::Mul) : nullptr;
  found.end = by_sine != nullptr ? sole_user(*by_sine, Op::Add) : nullptr;
  if (found.end == nullptr || found.x->rank() != 4) return std::nullopt;
  Node* by_cosine = other_input(*found.end, by_sine->output())->producer(Op::Mul);
  if (by_cosine == nullptr || (by_cosine->input(0) != found.x && by_cosine->input(1) != found.x)) return std::nullopt;
  found.cosine = other_input(*by_cosine, found.x);
  found.sine = other_input(*by_sine, turned->output());
  add_nodes(nodes, {by_sine, by_cosine, found.end});
  return is_closed(nodes, *found.end) ? std::optional(found) : std::nullopt;
}

// Tables. The operator takes one angle for each pair, so a table must provably hold the same for both of its elements.

bool has_equal_pairs(const Tensor& table, bool interleaved) {
  const auto width = static_cast<std::size_t>(bit_width(table.type()) / 8);
  if (width == 0 || table.rank() == 0) return false;
  const std::size_t run = interleaved ? width : static_cast<std::size_t>(table.dims().back()) * width / 2;
  const Buffer data = table.load();
  for (std::size_t first = 0; first < data.size(); first += 2 * run) {
    if (data.chars().substr(first, run) != data.chars().substr(first + run, run)) return false;
  }
  return true;
}

/// The input whose last axis the node hands on, changing each element alike; or null.
const Value* rows_from(const Node& node) {
  const Value* input = node.input(scalar(node.input(0)) ? 1 : 0);
  if (input == nullptr || last_size(*input) != last_size(*node.output())) return nullptr;
  if (ops::has_trait(node.op(), ops::kElementwise)) {
    const std::size_t count = node.inputs().size();
    return count == 1 || (count == 2 && scalar(other_input(node, input))) ? input : nullptr;
  }
  if (input != node.input(0)) return nullptr;
  if (node.is(Op::Gather)) return works_on_last_axis(node) ? nullptr : input;
  // A Slice that keeps the size of an axis may reverse it, and that leaves equal pairs equal.
  return ops::has_trait(node.op(), ops::kReshapes) || node.is(Op::Expand) || node.is(Op::Slice) ? input : nullptr;
}

/// Whether each row of the node's result is one row twice.
bool doubles_rows(const Node& node) {
  return node.is(Op::Concat) && joins_two_rows(&node) && node.input(0) == node.input(1);
}

/// Whether the node gives each element twice in a row.
bool doubles_elements(const Node& node) {
  if (node.is(Op::Gather) && works_on_last_axis(node)) {
    const Tensor* indices = node.input(1)->constant();
    return indices != nullptr && has_equal_pairs(*indices, true);
  }
  const Node* twice = node.is(Op::Reshape) ? node.input(0)->producer() : nullptr;
  if (twice == nullptr || !(twice->is(Op::Tile) || twice->is(Op::Expand) || doubles_rows(*twice))) return false;
  return last_size(*twice->input(0)) == 1 && last_size(*twice->output()) == 2;
}

bool has_equal_pairs(const Value* table, bool interleaved) {
  for (int steps = 0; table != nullptr && steps < kLongestTrace; ++steps) {
    if (const Tensor* constant = table->constant()) return has_equal_pairs(*constant, interleaved);
    const Node* node = table->producer();
    if (node == nullptr || node->outputs().size() != 1) return false;
    if (interleaved ? doubles_elements(*node) : doubles_rows(*node)) return true;
    table = rows_from(*node);
  }
  return false;
}

/// Whether both tables have a row for each token, and the same for all heads.
bool has_tables(const Rotation& found, std::size_t head_axis) {
  const auto fits = [&](const Value* table) {
    if (table->rank() < 2 || table->rank() > 4) return false;
    Shape shape = *table->shape();
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    Shape wanted = *found.x->shape();
    wanted[head_axis] = 1;
    if (shape[0] == 1) wanted[0] = 1;
    return shape == wanted && has_equal_pairs(table, found.interleaved);
  };
  return fits(found.cosine) && fits(found.sine);
}

/// What a Reshape that `doubles_elements` doubles, under the table's shape; null if that takes more than a view.
Value* undoubled(Rewriter& rewriter, const Node& reshape) {
  Value& column = *reshape.input(0)->producer()->input(0);
  Shape half = *reshape.output()->shape();
  half.back() = floor_div(half.back(), 2);
  return element_count(*column.shape()) == element_count(half) ? rewrite::reshaped(rewriter, column, half) : nullptr;
}

/// One element of each pair of a table, computed from half the angles where it can be.
Value* one_of_each_pair(Rewriter& rewriter, Value* table, bool interleaved) {
  const Node* node = table->constant() == nullptr ? table->producer() : nullptr;
  if (node != nullptr && doubles_rows(*node)) return node->input(0);
  if (interleaved && node != nullptr && node->is(Op::Reshape) && doubles_elements(*node)) {
    if (Value* half = undoubled(rewriter, *node)) return half;
  }
  if (node == nullptr || (!node->is(Op::Unsqueeze) && !ops::has_trait(node->op(), ops::kElementwise))) {
    const std::int64_t size = last_size(*table);
    const std::int64_t last = std::ssize(*table->shape()) - 1;
    return rewriter.slice(table, {0}, {interleaved ? size : size / 2}, {last}, {interleaved ? 2 : 1});
  }
  Values inputs = node->inputs();
  Value*& rows = inputs[scalar(inputs[0]) ? 1 : 0];
  rows = one_of_each_pair(rewriter, rows, interleaved);
  return rewriter.like(*node, inputs);
}

/// The table as [batch, length, size / 2]. ONNX Runtime does not broadcast it.
Value* as_cache(Rewriter& rewriter, Value* table, const Rotation& found, std::size_t head_axis) {
  Value* half = one_of_each_pair(rewriter, table, found.interleaved);
  // Of the two axes before the last, the one for the heads goes.
  const std::int64_t rank = std::ssize(*table->shape());
  const std::int64_t heads = static_cast<std::int64_t>(head_axis) + rank - 4;
  if (rank == 4 || head_axis == 2) half = rewriter.squeeze(half, {heads});
  if (half->rank() < 3) half = rewriter.unsqueeze(half, ops::all_axes(3 - half->rank().value_or(3)));
  if (half->shape() != nullptr && half->shape()->front() == found.x->shape()->front()) return half;
  Value* batch = size_of_axis(rewriter, found.x, 0);
  return rewriter.op(Op::Expand, {half, rewriter.concat({batch, rewriter.ints({1, 1})}, 0)});
}

/// Where only the front of each head is rotated and the rest is joined to it again, the operator does both.
void take_in_rest(Rotation& found, Attributes& attributes) {
  Node* joined = sole_user(*found.end, Op::Concat);
  const Cut front = cut_of(*found.x);
  if (!joins_two_rows(joined) || front.whole == nullptr || front.start != 0 || front.step != 1) return;
  if (cut_of(*joined->input(1)) != Cut{front.whole, front.count, 1, last_size(*front.whole) - front.count}) return;
  attributes.emplace_back("rotary_embedding_dim", front.count);
  found.x = front.whole;
  found.end = joined;
}

}  // namespace

bool fuse_rotary_embedding(Node& anchor, Rewriter& rewriter) {
  if (!rewriter.can_run(Op::RotaryEmbedding, anchor.output()->element())) return false;
  auto found = match_rotation(anchor);
  if (!found) return false;
  // [batch, heads, length, size], or [batch, length, heads, size].
  const std::size_t head_axis = has_tables(*found, 1) ? 1 : 2;
  const std::int64_t heads = (*found->x->shape())[2].number().value_or(0);
  if (head_axis == 2 && (heads == 0 || !has_tables(*found, 2))) return false;

  Attributes attributes;
  if (found->interleaved) attributes.emplace_back("interleaved", std::int64_t{1});
  take_in_rest(*found, attributes);
  rewriter.move_to(found->end->graph(), found->end);
  Values inputs = {found->x, as_cache(rewriter, found->cosine, *found, head_axis),
                   as_cache(rewriter, found->sine, *found, head_axis)};
  if (head_axis == 1) return rewriter.replace(*found->end, rewriter.op(Op::RotaryEmbedding, inputs, attributes));

  const std::int64_t size = last_size(*found->x);
  inputs[0] = joined_heads(rewriter, found->x, heads, size);
  attributes.emplace_back("num_heads", heads);
  Value* rotated = rewriter.op(Op::RotaryEmbedding, inputs, attributes);
  return rewriter.replace(*found->end, rewriter.reshape(rotated, {0, 0, heads, size}));
}

}  // namespace lathe::core::simplify::fusion
