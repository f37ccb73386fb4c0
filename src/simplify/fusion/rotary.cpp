// x * cos + concat(-second half of x, first half of x) * sin, on [batch, heads, length, size].

#include <algorithm>

#include "ops/ops.h"
#include "ops/signature.h"
#include "simplify/fusion/pattern.h"

namespace lathe::core::simplify::fusion {
namespace {

/// The size of the last axis, or 0 if it is not known.
std::int64_t last_size(const Value& value) { return value.rank() > 0 ? value.shape()->back().number().value_or(0) : 0; }

/// The value of which `part` is the first or the second half along the last axis, or null.
Value* halved_value(const Value& part, bool second) {
  const Node* node = part.producer();
  if (node == nullptr || (!node->is(Op::Split) && !node->is(Op::Slice))) return nullptr;
  Value* whole = node->input(0);
  const std::int64_t half = last_size(part);
  if (half == 0 || last_size(*whole) - half != half) return nullptr;
  if (node->is(Op::Split)) return node->outputs().size() == 2 && part.port() == (second ? 1 : 0) ? whole : nullptr;
  const Ints starts = ops::ints_of(*node, "starts", 1).value_or(Ints());
  const auto steps = ops::ints_of(*node, "steps", 4);
  if (starts.size() != 1 || (steps != Ints() && steps != Ints{1})) return nullptr;
  return (starts[0] < 0 ? starts[0] + 2 * half : starts[0]) == (second ? half : 0) ? whole : nullptr;
}

bool has_equal_halves(const Tensor& table) {
  const auto row = static_cast<std::size_t>(table.dims().back() * bit_width(table.type()) / 8);
  const Buffer data = table.load();
  for (std::size_t first = 0; first < data.size(); first += row) {
    if (data.chars().substr(first, row / 2) != data.chars().substr(first + row / 2, row / 2)) return false;
  }
  return true;
}

/// The input whose last axis the node hands on, changing each element alike; or null.
const Value* rows_from(const Node& node) {
  const Value* input = node.input(scalar(node.input(0)) ? 1 : 0);
  if (input == nullptr || last_size(*input) != last_size(*node.output())) return nullptr;
  if (ops::has_trait(node.op(), ops::kElementwise)) {
    return node.inputs().size() == 1 || (node.inputs().size() == 2 && scalar(other_input(node, input))) ? input
                                                                                                        : nullptr;
  }
  if (node.is(Op::Gather)) return is_last_axis(node, node.get_int("axis", 0)) ? nullptr : input;
  // A Slice that keeps the size of an axis may reverse it, and that leaves equal halves equal.
  return ops::has_trait(node.op(), ops::kReshapes) || node.is(Op::Expand) || node.is(Op::Slice) ? input : nullptr;
}

/// The operator takes one angle for each pair, so both halves of a table must provably be the same.
bool has_equal_halves(const Value* table) {
  for (int steps = 0; table != nullptr && steps < 12; ++steps) {
    if (const Tensor* constant = table->constant()) return has_equal_halves(*constant);
    const Node* node = table->producer();
    if (node == nullptr || node->outputs().size() != 1) return false;
    if (node->is(Op::Concat)) {
      return node->inputs().size() == 2 && node->input(0) == node->input(1) &&
             is_last_axis(*node, node->get_int("axis", 0));
    }
    table = rows_from(*node);
  }
  return false;
}

/// Whether this is [batch or 1, 1, length, size], or the end of that, with one angle for each pair.
bool is_table(const Value& table, const Shape& x) {
  if (table.shape() == nullptr || table.shape()->size() > 4) return false;
  Shape shape = *table.shape();
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  const bool fits = (shape[0] == 1 || shape[0] == x[0]) && shape[1] == 1 && shape[2] == x[2] && shape[3] == x[3];
  return fits && table.rank() >= 2 && has_equal_halves(&table);
}

/// The first half of each row of a table with equal halves, computed from half the angles where it can be.
Value* first_half(Rewriter& rewriter, Value* table) {
  const Node* node = table->constant() == nullptr ? table->producer() : nullptr;
  if (node != nullptr && node->is(Op::Concat)) return node->input(0);
  if (node == nullptr || (!node->is(Op::Unsqueeze) && !ops::has_trait(node->op(), ops::kElementwise))) {
    return rewriter.slice(table, {0}, {last_size(*table) / 2}, {std::ssize(*table->shape()) - 1});
  }
  Values inputs = node->inputs();
  Value*& rows = inputs[scalar(inputs[0]) ? 1 : 0];
  rows = first_half(rewriter, rows);
  return rewriter.like(*node, inputs);
}

/// The table as [batch, length, size / 2]. ONNX Runtime does not broadcast it.
Value* as_cache(Rewriter& rewriter, Value* table, Value* x) {
  Value* half = first_half(rewriter, table);
  if (table->rank() == 4) half = rewriter.squeeze(half, {1});
  if (table->rank() == 2) half = rewriter.unsqueeze(half, {0});
  if (half->shape() != nullptr && half->shape()->front() == x->shape()->front()) return half;
  return rewriter.op(Op::Expand, {half, rewriter.concat({size_of_axis(rewriter, x, 0), rewriter.ints({1, 1})}, 0)});
}

}  // namespace

bool fuse_rotary_embedding(Node& anchor, Rewriter& rewriter) {
  Node* rotated = sole_user(anchor, Op::Concat);
  Node* by_sine = rotated != nullptr ? sole_user(*rotated, Op::Mul) : nullptr;
  Node* end = by_sine != nullptr ? sole_user(*by_sine, Op::Add) : nullptr;
  if (end == nullptr || !ops::runs_on_cpu(Op::RotaryEmbedding, rewriter.opset(), anchor.output()->element()))
    return false;
  if (rotated->inputs().size() != 2 || !is_last_axis(*rotated, rotated->get_int("axis", 0))) return false;
  Value* x = halved_value(*anchor.input(0), true);
  if (x == nullptr || x->rank() != 4 || halved_value(*rotated->input(1), false) != x) return false;
  Node* by_cosine = other_input(*end, by_sine->output())->producer(Op::Mul);
  if (by_cosine == nullptr || (by_cosine->input(0) != x && by_cosine->input(1) != x)) return false;
  if (!is_closed({&anchor, rotated, by_sine, by_cosine, end}, *end)) return false;

  Value* cosine = other_input(*by_cosine, x);
  Value* sine = other_input(*by_sine, rotated->output());
  if (!is_table(*cosine, *x->shape()) || !is_table(*sine, *x->shape())) return false;
  rewriter.move_to(end->graph(), end);
  const Values inputs = {x, as_cache(rewriter, cosine, x), as_cache(rewriter, sine, x)};
  return rewriter.replace(*end, rewriter.op(Op::RotaryEmbedding, inputs));
}

}  // namespace lathe::core::simplify::fusion
