// The operator repeats, splits and joins heads itself, and appends to its cache, which saves the nodes that exporters
// do that with.

#include <algorithm>
#include <utility>

#include "ops/axes.h"
#include "ops/ops.h"
#include "simplify/fusion/attention.h"

namespace lathe::core::simplify::fusion {
namespace {

/// Between [batch, length, heads, size] and [batch, heads, length, size].
constexpr std::array<std::int64_t, 4> kSwapHeads = {0, 2, 1, 3};

std::int64_t static_size(const Value& value, std::size_t axis) {
  return value.rank() == 4 ? (*value.shape())[axis].number().value_or(0) : 0;
}

/// Whether the node takes each head in turn, equally often.
bool repeats_heads(const Node& gather) {
  const Ints indices = gather.input(1)->constant_ints().value_or(Ints());
  const std::int64_t heads = static_size(*gather.input(0), 1);
  if (ops::axis_of(gather) != 1 || gather.input(1)->rank() != 1) return false;
  if (heads <= 0 || indices.empty() || std::ssize(indices) % heads != 0) return false;
  std::int64_t next = 0;
  const auto is_next = [&](std::int64_t index) { return index == next++ / (std::ssize(indices) / heads); };
  return std::all_of(indices.begin(), indices.end(), is_next);
}

/// The heads that `repeated` has each several times in a row, or null.
Value* unrepeated(const Value& repeated) {
  if (const Node* gather = repeated.producer(Op::Gather)) return repeats_heads(*gather) ? gather->input(0) : nullptr;
  if (const Node* spread = repeated.producer(Op::Expand)) {
    Shape single = repeated.type.shape.value_or(Shape());
    if (single.size() == 4) single[1] = 1;
    return spread->input(0)->type.shape == single ? spread->input(0) : nullptr;
  }
  const Node* merge = repeated.producer(Op::Reshape);
  const Node* expand = merge != nullptr ? merge->input(0)->producer(Op::Expand) : nullptr;
  const Node* view = expand != nullptr ? expand->input(0)->producer() : nullptr;
  if (view == nullptr || !ops::has_trait(view->op(), ops::kReshapes)) return nullptr;
  if (repeated.rank() != 4 || view->input(0)->rank() != 4 || expand->output()->rank() != 5) return nullptr;
  const Shape& s = *view->input(0)->shape();
  const Dim& times = (*expand->output()->shape())[2];
  const bool repeats = view->output()->type.shape == Shape{s[0], s[1], 1, s[2], s[3]} &&
                       *expand->output()->shape() == Shape{s[0], s[1], times, s[2], s[3]} &&
                       *repeated.shape() == Shape{s[0], s[1] * times, s[2], s[3]};
  return repeats && s[1].is_number() && at_most(1, times) ? view->input(0) : nullptr;
}

bool swaps_heads(const Node* node) {
  if (node == nullptr || !node->is(Op::Transpose)) return false;
  return node->get_ints("perm") == Ints(kSwapHeads.begin(), kSwapHeads.end());
}

/// Whether [batch, heads, length, size] comes from a Transpose, or for one head from a view, that need not be.
bool can_pack(const Value& value) {
  if (static_size(value, 1) <= 0 || static_size(value, 3) <= 0) return false;
  const Node* rotary = value.producer(Op::RotaryEmbedding);
  if (rotary != nullptr && value.uses().size() != 1) return false;
  const Value& source = rotary != nullptr ? *rotary->input(0) : value;
  const auto reads_data = [](Use use) { return !use.node->is(Op::Shape); };
  const Node* split = source.producer();
  const bool is_view = split != nullptr && static_size(value, 1) == 1 && ops::has_trait(split->op(), ops::kReshapes);
  return (is_view || swaps_heads(split)) && std::count_if(source.uses().begin(), source.uses().end(), reads_data) == 1;
}

/// The same data as [batch, length, heads * size].
Value* packed(Value& value, Rewriter& rewriter) {
  const Node& node = *value.producer();
  const std::int64_t heads = static_size(value, 1);
  if (node.is(Op::Transpose)) return joined_heads(rewriter, node.input(0), heads, static_size(value, 3));
  if (!node.is(Op::RotaryEmbedding)) return rewriter.squeeze(&value, {1});
  Values inputs = node.inputs();
  inputs[0] = packed(*inputs[0], rewriter);
  Attributes attributes = node.attributes();
  set_attribute(attributes, {"num_heads", heads});
  return rewriter.op(Op::RotaryEmbedding, inputs, attributes);
}

/// The Concat of the old and the new keys or values that the input is. Only the graph's outputs may read it too: what
/// else does might lead to the attention itself.
Node* appending_to_cache(const Node& attention, std::size_t port) {
  Node* concat = attention.input(port)->producer(Op::Concat);
  if (concat == nullptr || &concat->graph() != &attention.graph() || concat->inputs().size() != 2) return nullptr;
  if (concat->input(0)->rank() != 4 || concat->input(1)->rank() != 4 || ops::axis_of(*concat) != 2) return nullptr;
  const auto is_harmless = [&](Use use) {
    return use.node == &concat->graph().sink() || (use.node == &attention && use.port == port);
  };
  return std::ranges::all_of(concat->output()->uses(), is_harmless) ? concat : nullptr;
}

}  // namespace

void share_heads(Value*& keys, Value*& values) {
  Value* key_heads = unrepeated(*keys);
  Value* value_heads = unrepeated(*values);
  if (key_heads == nullptr || value_heads == nullptr) return;
  if (static_size(*key_heads, 1) <= 0 || static_size(*key_heads, 1) != static_size(*value_heads, 1)) return;
  keys = key_heads;
  values = value_heads;
}

bool pack_attention_heads(Node& attention, Rewriter& rewriter) {
  Node* transpose = sole_user(attention, Op::Transpose);
  Values inputs = attention.inputs();
  if (attention.outputs().size() > 3 || !swaps_heads(transpose)) return false;
  if (!can_pack(*inputs[0]) || !can_pack(*inputs[1]) || !can_pack(*inputs[2])) return false;
  const Ints unpacked = {0, 0, static_size(*inputs[0], 1), static_size(*inputs[2], 3)};
  Attributes attributes = attention.attributes();
  set_attribute(attributes, {"q_num_heads", static_size(*inputs[0], 1)});
  set_attribute(attributes, {"kv_num_heads", static_size(*inputs[1], 1)});
  for (std::size_t port = 0; port < 3; ++port) inputs[port] = packed(*inputs[port], rewriter);
  Values results = rewriter.node(Op::Attention, inputs, attributes, attention.outputs().size())->outputs();
  // The Reshapes on both sides cancel against those that split and joined the heads.
  if (!rewriter.replace(*transpose, rewriter.reshape(std::exchange(results[0], nullptr), unpacked))) return false;
  rewriter.replace(attention, results);
  return true;
}

bool move_cache_into_attention(Node& attention, Rewriter& rewriter) {
  // With a cache, a causal mask or a window would count from its end.
  if (attention.outputs().size() != 1 || attention.inputs().size() > 4 || ops::get_int(attention, "is_causal") != 0 ||
      ops::get_int(attention, "left_window_size") >= 0 || ops::get_int(attention, "right_window_size") >= 0)
    return false;
  Node* keys = appending_to_cache(attention, 1);
  Node* values = appending_to_cache(attention, 2);
  if (keys == nullptr || values == nullptr || keys == values) return false;
  if ((*keys->input(0)->shape())[2] != (*values->input(0)->shape())[2]) return false;
  const Node* fused = rewriter.node(
      Op::Attention,
      {attention.input(0), keys->input(1), values->input(1), attention.input(3), keys->input(0), values->input(0)},
      attention.attributes(), 3);
  // ONNX Runtime takes an empty cache, but needs a new key.
  const Shape* fresh = keys->input(1)->shape();
  if (rewriter.model().premises.empty_inputs && !at_most(1, element_count(*fresh))) return false;
  if (element_count(*fresh) == 0 || !rewriter.replace(attention, fused->output())) return false;
  rewriter.replace(*keys, fused->output(1));
  rewriter.replace(*values, fused->output(2));
  return true;
}

}  // namespace lathe::core::simplify::fusion
