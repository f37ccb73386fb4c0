// Attention and RotaryEmbedding, spelt out.

#include <cmath>

#include "ir/number_format.h"
#include "target/expansion.h"

namespace lathe::core::target {
namespace {

enum AttentionPort : std::uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };

/// Between [batch, length, heads, size] and [batch, heads, length, size].
Value* swap_heads(Expander& e, Value* x) { return e.transpose(x, {0, 2, 1, 3}); }

/// [batch, length, heads * size] as [batch, length, heads, size].
Value* split_heads(Expander& e, Value* x, std::string_view attribute) {
  const std::int64_t heads = e.get_int(attribute);
  if (heads <= 0) refuse("it does not say how many heads it has");
  return e.reshape(x, {0, 0, heads, floor_div(x->shape()->back(), heads).number().value_or(-1)});
}

Value* join_heads(Expander& e, Value* x) {
  const Dim width = x->rank() == 4 ? (*x->shape())[2] * (*x->shape())[3] : Dim();
  return e.reshape(x, {0, 0, width.number().value_or(-1)});
}

/// An input as [batch, heads, length, size], with its cache in front.
Value* by_head(Expander& e, AttentionPort port) {
  Value* x = e.in(port);
  if (Expander::rank_of(x) == 3) x = swap_heads(e, split_heads(e, x, port == kQuery ? "q_num_heads" : "kv_num_heads"));
  Value* past = port == kQuery ? nullptr : e.in(port == kKey ? kPastKey : kPastValue);
  return past != nullptr ? e.concat({past, x}, 2) : x;
}

/// Each head of `x` once for each head of the queries that shares it.
Value* for_each_query_head(Expander& e, Value* x, const Value* query) {
  if (Expander::rank_of(x) != 4 || Expander::rank_of(query) != 4) refuse("its inputs have neither 3 nor 4 axes");
  if ((*x->shape())[1] == (*query->shape())[1] || (*x->shape())[1] == 1) return x;
  const std::int64_t heads = Expander::fixed_size(query, 1);
  const std::int64_t own = Expander::fixed_size(x, 1);
  if (heads % own != 0 || heads > 1 << 16) refuse("its heads do not form groups");
  Ints picks;
  for (std::int64_t head = 0; head < heads; ++head) picks.push_back(head / (heads / own));
  return e.op(Op::Gather, {x, e.ints(picks)}, {{"axis", std::int64_t{1}}});
}

/// From opset 24 a mask may be shorter than the keys, and then leaves out the rest.
bool may_be_short(const Expander& e) {
  if (e.opset() < 24 || e.in(kMask) == nullptr || Expander::rank_of(e.in(kMask)) == 0) return false;
  const auto length = [&](AttentionPort port) {
    const Value* keys = e.in(port);
    if (keys == nullptr) return Dim(0);
    const auto axis = static_cast<std::size_t>(Expander::axis_in(keys, -2));
    return (*keys->shape())[axis];
  };
  return e.in(kMask)->shape()->back() != length(kKey) + length(kPastKey);
}

/// What the mask, causality, the window and the counts of keys add to the scores; null if nothing.
Value* score_bias(Expander& e, Value* query, Value* keys) {
  const ElementType type = Expander::type_of(query);
  Value* masked = e.scalar(type, -HUGE_VAL);
  Value* bias = e.in(kMask);
  if (bias != nullptr && bias->element() == ElementType::Bool)
    bias = e.op(Op::Where, {bias, e.scalar(type, 0), masked});
  if (bias != nullptr) bias = e.cast(bias, type);
  if (may_be_short(e)) {
    Value* lacking = e.op(Op::Sub, {e.size(keys, 2), e.size(bias, -1)});
    Value* others = e.ints(Ints(static_cast<std::size_t>(2 * Expander::rank_of(bias) - 1)));
    bias = e.op(Op::Pad, {bias, e.concat({others, lacking}, 0), masked});
  }
  const auto leave_out = [&](Value* where) {
    bias = e.op(Op::Where, {where, masked, bias != nullptr ? bias : e.scalar(type, 0)});
  };
  Value* key_at = e.positions(keys, 2);
  Value* query_at = e.unsqueeze(e.positions(query, 2), {1});
  if (e.in(kPastKey) != nullptr) query_at = e.op(Op::Add, {query_at, e.size(e.in(kPastKey), 2)});
  if (e.in(kKeyCounts) != nullptr) {
    Value* counts = e.unsqueeze(e.in(kKeyCounts), {1, 2, 3});
    query_at = e.op(Op::Add, {query_at, e.op(Op::Sub, {counts, e.size(query, 2)})});
    leave_out(e.op(Op::Greater, {key_at, e.op(Op::Sub, counts, 1)}));
  }
  const std::int64_t ahead = e.get_int("is_causal") != 0 ? 0 : e.get_int("right_window_size");
  const std::int64_t behind = e.get_int("left_window_size");
  if (ahead >= 0) leave_out(e.op(Op::Greater, {key_at, e.op(Op::Add, {query_at, e.ints({ahead})})}));
  if (behind >= 0) leave_out(e.op(Op::Less, {key_at, e.op(Op::Sub, {query_at, e.ints({behind})})}));
  return bias;
}

/// A query whose keys are all masked gets zeros. As in ONNX Runtime, the lowest finite number masks too.
Value* without_masked_rows(Expander& e, Value* rows, Value* bias) {
  const bool may_mask_all = e.in(kMask) != nullptr || e.in(kKeyCounts) != nullptr || e.get_int("left_window_size") >= 0;
  if (!may_mask_all) return rows;
  Value* best = bias->rank() == 0 ? bias : e.reduce(Op::ReduceMax, bias, {-1}, /*keep_dims=*/true);
  Value* is_masked = e.op(Op::LessOrEqual, best, -largest_finite(bias->element()));
  return e.op(Op::Where, {is_masked, e.scalar(bias->element(), 0), rows});
}

Values attention_by_formula(Expander& e) {
  const bool leaves_out = e.get_int("is_causal") != 0 || (e.in(kMask) != nullptr && !is_float(e.in(kMask)->element()));
  if (leaves_out && e.gives(3) && e.get_int("qk_matmul_output_mode") == 2)
    refuse("it gives masked scores, which the standard and ONNX Runtime fill with different numbers");
  Value* query = by_head(e, kQuery);
  Value* keys = by_head(e, kKey);
  Value* values = by_head(e, kValue);
  const ElementType type = Expander::type_of(query);
  const double scale = e.old.attribute("scale") != nullptr
                           ? ops::get_float(e.old, "scale")
                           : 1 / std::sqrt(static_cast<double>(Expander::fixed_size(query, 3)));
  // In float16 the product of unscaled queries may overflow.
  Value* scaled = scale == 1 ? query : e.op(Op::Mul, query, scale);
  Value* product = e.op(Op::MatMul, {scaled, e.transpose(for_each_query_head(e, keys, query), {0, 1, 3, 2})});
  const float cap = ops::get_float(e.old, "softcap");
  Value* capped = cap != 0 ? e.op(Op::Mul, e.op(Op::Tanh, {e.op(Op::Div, product, cap)}), cap) : product;
  Value* bias = score_bias(e, query, keys);
  Value* scores = bias != nullptr ? e.op(Op::Add, {capped, bias}) : capped;
  const ElementType precision = element_type_from_number(e.get_int("softmax_precision")).value_or(type);
  Value* weights = e.cast(e.op(Op::Softmax, {e.cast(scores, precision)}), type);
  Value* mixed = e.op(Op::MatMul, {weights, e.cast(for_each_query_head(e, values, query), type)});
  Value* y = without_masked_rows(e, mixed, bias);

  const std::array stages = {product, capped, scores, without_masked_rows(e, weights, bias)};
  const auto stage = static_cast<std::size_t>(e.get_int("qk_matmul_output_mode"));
  return {e.in(kQuery)->rank() == 3 ? join_heads(e, swap_heads(e, y)) : y, keys, values,
          stage < stages.size() ? stages[stage] : nullptr};
}

Values windowed_attention(Expander& e) {
  const bool has_window = e.get_int("left_window_size") >= 0 || e.get_int("right_window_size") >= 0;
  return has_window ? attention_by_formula(e) : Values();
}

Values padded_attention(Expander& e) {
  return e.in(kKeyCounts) != nullptr || may_be_short(e) ? attention_by_formula(e) : Values();
}

Values rotation_by_formula(Expander& e) {
  const bool is_packed = Expander::rank_of(e.in(0)) == 3;
  Value* x = is_packed ? split_heads(e, e.in(0), "num_heads") : e.in(0);
  const std::int64_t size = Expander::fixed_size(x, 3);
  const std::int64_t turned = e.get_int("rotary_embedding_dim") != 0 ? e.get_int("rotary_embedding_dim") : size;
  if (turned <= 0 || turned > size || turned % 2 != 0 || size > 1 << 16) refuse("it does not rotate whole pairs");

  // For each element of a head: the other one of its pair, their angle, and the sign of the sine.
  const bool interleaved = e.get_int("interleaved") != 0;
  Ints partners, angles;
  std::vector<double> signs;
  for (std::int64_t i = 0; i < turned; ++i) {
    partners.push_back(interleaved ? i ^ 1 : (i + turned / 2) % turned);
    angles.push_back(interleaved ? i / 2 : i % (turned / 2));
    signs.push_back(partners.back() > i ? -1 : 1);
  }
  const auto take = [&](Value* from, const Ints& picks) {
    return e.op(Op::Gather, {from, e.ints(picks)}, {{"axis", std::int64_t{3}}});
  };
  const auto table = [&](std::size_t port) {
    Value* rows = e.in(3) != nullptr ? e.op(Op::Gather, {e.in(port), e.in(3)}) : e.in(port);
    return take(e.unsqueeze(rows, {is_packed ? 2 : 1}), angles);
  };
  Value* front = turned < size ? e.slice(x, {0}, {turned}, {3}) : x;
  Value* others = interleaved
                      ? take(front, partners)
                      : e.concat({e.slice(x, {turned / 2}, {turned}, {3}), e.slice(x, {0}, {turned / 2}, {3})}, 3);
  Value* sines = e.op(Op::Mul, {table(2), e.constant(Tensor::from_reals(Expander::type_of(x), {turned}, signs))});
  Value* y = e.op(Op::Add, {e.op(Op::Mul, {front, table(1)}), e.op(Op::Mul, {others, sines})});
  if (turned < size) y = e.concat({y, e.slice(x, {turned}, {size}, {3})}, 3);
  return {is_packed ? join_heads(e, y) : y};
}

constexpr Expansion kAttention[] = {
    {Op::Attention, 25, windowed_attention},
    {Op::Attention, 24, padded_attention},
    {Op::Attention, 23, attention_by_formula},
    {Op::RotaryEmbedding, 23, rotation_by_formula},
};

}  // namespace

std::span<const Expansion> attention_expansions() { return kAttention; }

}  // namespace lathe::core::target
