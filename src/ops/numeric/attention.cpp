// Attention, and the embedding of positions.

#include <fmt/core.h>

#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

/// The shape of an input of [batch, length, heads * size] as [batch, heads, length, size].
Shape unpacked_heads(const Inference& in, std::size_t port, std::int64_t heads) {
  const Shape packed = shape_of_rank(in, port, 3);
  if (packed[2].is_number() && floor_mod(packed[2], heads) != 0) {
    in.reject(fmt::format("expected a multiple of {} heads as the last dimension of {}, found {}", heads,
                          input_name(in, port), to_string(packed)));
  }
  return {packed[0], heads, packed[1], floor_div(packed[2], heads)};
}

void infer_attention(Inference& in) {
  if (in.shape(0) == nullptr) return;
  const auto by_head = [&](std::size_t port, std::string_view heads) {
    const bool packed = in.shape(port) != nullptr && in.shape(port)->size() == 3;
    return packed ? unpacked_heads(in, port, positive_attribute(in, heads)) : shape_of_rank(in, port, 4);
  };
  const Shape query = by_head(0, "q_num_heads");
  const Shape key = by_head(1, "kv_num_heads");
  const Shape value = by_head(2, "kv_num_heads");
  const Dim& batch = query[0];
  const Dim head_size = agree(in, query[3], key[3], "the head size of the keys");
  const Dim length = agree(in, key[2], value[2], "the sequence length of the values");
  const Dim total = in.has(4) ? shape_of_rank(in, 4, 4)[2] + length : length;

  const bool packed = in.shape(0)->size() == 3;
  in.set_shape(0, packed ? Shape{batch, query[2], query[1] * value[3]} : Shape{batch, query[1], query[2], value[3]});
  in.set_shape(1, Shape{batch, key[1], total, head_size});
  in.set_shape(2, Shape{batch, value[1], total, value[3]});
  in.set_shape(3, Shape{batch, query[1], query[2], total});
}

void infer_linear_attention(Inference& in) {
  const std::int64_t query_heads = positive_attribute(in, "q_num_heads");
  const std::int64_t key_heads = positive_attribute(in, "kv_num_heads");
  const bool own_value_heads = in.get_int("v_num_heads") != 0;
  const std::int64_t value_heads = own_value_heads ? positive_attribute(in, "v_num_heads") : key_heads;
  const Shape query = unpacked_heads(in, 0, query_heads);
  const Dim key_size = agree(in, query[3], unpacked_heads(in, 1, key_heads)[3], "the head size of the keys");
  const Dim value_size = unpacked_heads(in, 2, value_heads)[3];

  in.set_shape(0, Shape{query[0], query[2], value_size * (own_value_heads ? value_heads : query_heads)});
  const ElementType state = in.element(in.has(3) ? 3 : 0);
  in.set_type(1, Type::tensor(state, Shape{query[0], value_heads, key_size, value_size}));
  in.set_type(2, Type::tensor(state, Shape{query[0], query[2], value_heads, key_size, value_size}));
}

void infer_rotary_embedding(Inference& in) {
  const Shape* x = in.shape(0);
  if (x != nullptr && x->size() != 3 && x->size() != 4) {
    in.reject(fmt::format("expected rank 3 or 4 for {}, found {}", input_name(in, 0), to_string(*x)));
  }
  same_shape(in);
}

constexpr Operator kAttentionOperators[] = {
    {Op::Attention, infer_attention, nullptr, kLayer | bounded_by({2, 5})},
    {Op::LinearAttention, infer_linear_attention, nullptr, kLayer},
    {Op::RotaryEmbedding, infer_rotary_embedding, nullptr, kModerate},
};

}  // namespace

Family attention_family() { return kAttentionOperators; }

}  // namespace lathe::core::ops::numeric
