// Softmax(scale * Q K' + mask) V.
//
// The operator differs from the formula in a row whose keys are all masked: it gives zeros, where the formula gives NaN
// for a mask of minus infinity, and the mean of V for a finite one. ONNX Runtime counts the lowest finite number as
// masked too. Padded sequences have such rows, so each kind of mask is brought to a form that keeps their result.

#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "ops/signature.h"
#include "simplify/fusion/pattern.h"

namespace lathe::core::simplify::fusion {
namespace {

/// Between [batch, length, heads, size] and [batch, heads, length, size].
constexpr std::array<std::int64_t, 4> kSwapHeads = {0, 2, 1, 3};

struct Attention {
  Value* query = nullptr;
  Value* key = nullptr;  // With its last two axes swapped, as the product takes it.
  Value* value = nullptr;
  double scale = 1;
  Value* mask = nullptr;       // Added to the scores; or bool, and true where a key takes part.
  bool mask_inverted = false;  // True where a key is left out.
  bool zeroes_nan = false;     // Where(IsNaN(weights), 0, weights) follows the Softmax.
  Node* end = nullptr;
  Nodes nodes;
};

/// The standard takes the root of the scale.
bool is_usable_scale(double scale) { return scale > 0 && std::isnormal(static_cast<float>(scale)); }

void set(Attributes& attributes, Attribute attribute) {
  std::erase_if(attributes, [&](const Attribute& old) { return old.name == attribute.name; });
  attributes.push_back(std::move(attribute));
}

/// `value` without the scalar factors that it alone has.
Value* unscaled(Value* value, double& scale, Nodes& nodes) {
  const Line line = as_line(value);
  if (line.offset != 0 || line.base->rank() != value->rank()) return value;
  scale *= line.scale;
  add_nodes(nodes, line.nodes);
  return line.base;
}

/// Takes off the scale and the product, which gives the query and the key.
bool match_product(Attention& found, Value* scores) {
  double scale = 1;
  Nodes nodes;
  Node* product = unscaled(scores, scale, nodes)->producer(Op::MatMul);
  if (product == nullptr) return false;
  found.query = unscaled(product->input(0), scale, nodes);
  found.key = unscaled(product->input(1), scale, nodes);
  found.scale = scale;
  found.nodes.push_back(product);
  add_nodes(found.nodes, nodes);
  return true;
}

bool match_scores(Attention& found, Value* scores) {
  if (match_product(found, scores)) return true;
  Node* masking = scores->producer();
  if (masking == nullptr || (!masking->is(Op::Add) && !masking->is(Op::Where))) return false;
  found.nodes.push_back(masking);
  for (const std::size_t side : {0, 1}) {
    if (masking->is(Op::Add) && match_product(found, masking->input(side))) {
      found.mask = masking->input(1 - side);
    } else if (masking->is(Op::Where) && scalar(masking->input(2 - side)) == -HUGE_VAL &&
               match_product(found, masking->input(1 + side))) {
      found.mask = masking->input(0);
      found.mask_inverted = side == 1;
    }
    if (found.mask != nullptr) return true;
  }
  return false;
}

/// From the Softmax to the product with the values.
bool match_weights(Attention& found, Node& softmax) {
  Node* weights = &softmax;
  for (const Use use : softmax.output()->uses().first(softmax.output()->uses().size() == 2 ? 2 : 0)) {
    Node* where = use.node->is(Op::IsNaN) ? sole_user(*use.node, Op::Where) : nullptr;
    if (where == nullptr || scalar(where->input(1)) != 0 || where->input(2) != softmax.output()) continue;
    add_nodes(found.nodes, {use.node, where});
    found.zeroes_nan = true;
    weights = where;
  }
  if (Node* cast = sole_user(*weights, Op::Cast)) {
    found.nodes.push_back(cast);
    weights = cast;
  }
  found.end = sole_user(*weights, Op::MatMul);
  if (found.end == nullptr || found.end->input(0) != weights->output()) return false;
  found.value = found.end->input(1);
  found.nodes.push_back(found.end);
  return true;
}

/// MatMul broadcasts; the operator only shares one head of keys and values among all queries.
bool shapes_suit(const Attention& found) {
  const std::size_t rank = found.query->rank().value_or(0);
  if ((rank != 3 && rank != 4) || found.key->rank() != rank || found.value->rank() != rank) return false;
  if (found.end->output()->rank() != rank) return false;
  Shape scores = *found.query->shape();
  const Shape& key = *found.key->shape();
  const Shape& value = *found.value->shape();
  if (scores[0] != key[0] || scores[0] != value[0]) return false;
  if (rank == 4 && (key[1] != value[1] || (key[1] != scores[1] && key[1] != 1))) return false;
  scores.back() = key.back();
  return found.mask == nullptr || (found.mask->shape() != nullptr && broadcasts_into(*found.mask->shape(), scores));
}

std::optional<Attention> match(Node& softmax) {
  if (!is_last_axis(softmax, softmax.get_int("axis", -1))) return std::nullopt;
  Attention found;
  found.nodes = {&softmax};
  Value* scores = softmax.input(0);
  if (Node* cast = scores->producer(Op::Cast); cast != nullptr && scores->element() == ElementType::Float32) {
    found.nodes.push_back(cast);
    scores = cast->input(0);
  }
  if (!match_weights(found, softmax) || !match_scores(found, scores) || !is_closed(found.nodes, *found.end)) return {};
  const ElementType type = found.query->element();
  const bool typed = (type == ElementType::Float32 || type == ElementType::Float16) && found.value->element() == type;
  return typed && is_usable_scale(found.scale) && shapes_suit(found) ? std::optional(found) : std::nullopt;
}

// Masks.

/// What the constants that a float mask is made of may put in it.
struct MaskContents {
  bool infinite = false;
  bool huge = false;

  void add(const Tensor& constant) {
    // The operator's marks are far below any weight, so a large table is taken to hold them rather than read.
    if (constant.count() > 1 << 22) infinite = huge = true;
    for (const double element : infinite ? std::vector<double>() : constant.to_reals()) {
      infinite |= std::isinf(element);
      huge |= std::fabs(element) > 1e4;
    }
  }
};

MaskContents contents_of(const Value* mask) {
  constexpr std::array kHandsOn = {Op::Add,   Op::Sub,    Op::Mul,    Op::Neg,       Op::Where, Op::Cast,
                                   Op::Min,   Op::Max,    Op::Concat, Op::Expand,    Op::Slice, Op::Gather,
                                   Op::Trilu, Op::Tile,   Op::Pad,    Op::Transpose, Op::Split, Op::ScatterND,
                                   Op::Abs,   Op::MatMul, Op::Range,  Op::Sigmoid,   Op::Tanh,  Op::ConstantOfShape};
  MaskContents contents;
  std::vector<const Value*> seen = {mask};
  for (std::size_t next = 0; next < seen.size(); ++next) {
    const Node* node = seen[next]->producer();
    if (const Tensor* constant = seen[next]->constant()) {
      contents.add(*constant);
    } else if (node == nullptr) {
      contents.huge = true;  // The caller's own mask.
    } else if (seen.size() > 64 || !(ops::has_trait(node->op(), ops::kReshapes) ||
                                     std::count(kHandsOn.begin(), kHandsOn.end(), node->op()) > 0)) {
      return {true, true};
    } else {
      if (const Tensor* fill = node->get<Tensor>("value")) contents.add(*fill);
      for (const Value* input : node->inputs()) {
        const bool numeric = input != nullptr && !is_integer(input->element()) && input->element() != ElementType::Bool;
        if (numeric && std::count(seen.begin(), seen.end(), input) == 0) seen.push_back(input);
      }
    }
  }
  return contents;
}

/// Whether the mask is a constant that leaves each query a key.
bool leaves_a_key(const Attention& found) {
  const Tensor* mask = found.mask->constant();
  if (mask == nullptr || mask->rank() == 0 || mask->count() > 1 << 22) return false;
  const double masked = mask->type() != ElementType::Bool ? -HUGE_VAL : found.mask_inverted ? 1 : 0;
  const std::vector<double> elements = mask->to_reals();
  for (auto row = elements.begin(); row != elements.end(); row += mask->dims().back()) {
    if (std::count(row, row + mask->dims().back(), masked) == mask->dims().back()) return false;
  }
  return true;
}

/// The mask in a form that means the same to the operator; null where that would hide a NaN.
Value* equivalent_mask(const Attention& found, Rewriter& rewriter) {
  Value* mask = found.mask;
  const ElementType type = mask->element();
  const MaskContents contents = type == ElementType::Bool ? MaskContents{.infinite = true} : contents_of(mask);
  if (contents.infinite && !found.zeroes_nan && rewriter.math() != Math::Fast && !leaves_a_key(found)) return nullptr;
  if (type == ElementType::Bool) return found.mask_inverted ? rewriter.op(Op::Not, {mask}) : mask;
  if (!contents.huge) return mask;

  // One step toward zero makes the lowest number an ordinary one, and changes the others by a rounding.
  const double nudge = type == ElementType::Float16 ? 1 - 0x1p-11 : 1 - 0x1p-24;
  const Node* where = mask->producer(Op::Where);
  const auto fill = where != nullptr && scalar(where->input(1)) == 0 ? scalar(where->input(2)) : std::nullopt;
  if (!fill) return rewriter.op(Op::Mul, {mask, rewriter.scalar(type, nudge)});
  if (*fill == -HUGE_VAL) return where->input(0);
  return rewriter.op(Op::Where, {where->input(0), where->input(1), rewriter.scalar(type, *fill * nudge)});
}

/// ONNX Runtime broadcasts a mask over the batch and the heads only.
Value* spread_mask(const Attention& found, Value* mask, Rewriter& rewriter) {
  const std::size_t rank = found.query->shape()->size();
  if (mask->shape() == nullptr) return nullptr;
  const Shape shape = *mask->shape();
  const bool has_queries = shape.size() >= 2 && shape[shape.size() - 2] == (*found.query->shape())[rank - 2];
  const bool has_keys = !shape.empty() && shape.back() == found.key->shape()->back();
  if (!has_queries || !has_keys) {
    Value* queries = has_queries ? rewriter.ints({1}) : size_of_axis(rewriter, found.query, rank - 2);
    Value* keys = has_keys ? rewriter.ints({1}) : size_of_axis(rewriter, found.key, rank - 1);
    mask = rewriter.op(Op::Expand, {mask, rewriter.concat({queries, keys}, 0)});
  }
  // Runtimes disagree on what the first of three axes is.
  return shape.size() == 3 ? rewriter.unsqueeze(mask, {rank == 3 ? 1 : 0}) : mask;
}

// Keys and values.

/// The keys with their axes back in order.
Value* untransposed_key(Attention& found, Rewriter& rewriter) {
  Ints perm = found.key->rank() == 4 ? Ints{0, 1, 2, 3} : Ints{0, 1, 2};
  Value* source = found.key;
  const Node* transpose = source->producer(Op::Transpose);
  if (transpose != nullptr && transpose->get_ints("perm").size() == perm.size()) {
    perm = transpose->get_ints("perm");
    source = transpose->input(0);
  }
  std::swap(perm[perm.size() - 2], perm.back());
  return rewriter.transpose(source, perm);
}

std::int64_t static_size(const Value& value, std::size_t axis) {
  return value.rank() == 4 ? (*value.shape())[axis].number().value_or(0) : 0;
}

/// Whether the node takes each head in turn, equally often.
bool repeats_heads(const Node& gather) {
  const Ints indices = gather.input(1)->constant_ints().value_or(Ints());
  const std::int64_t heads = static_size(*gather.input(0), 1);
  const std::int64_t axis = gather.get_int("axis", 0);
  if ((axis != 1 && axis != -3) || gather.input(1)->rank() != 1) return false;
  if (heads <= 0 || indices.empty() || std::ssize(indices) % heads != 0) return false;
  std::int64_t next = 0;
  const auto is_next = [&](std::int64_t index) { return index == next++ / (std::ssize(indices) / heads); };
  return std::all_of(indices.begin(), indices.end(), is_next);
}

/// For grouped queries, exporters repeat each head of the keys and values. Gives the heads before that, or null.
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

void remark_on_empty_inputs(Model& model) {
  const std::string remark =
      "ONNX Runtime's Attention takes no empty batch or sequence; if you feed those, disable the rule fuse-attention";
  if (std::count(model.remarks.begin(), model.remarks.end(), remark) == 0) model.remarks.push_back(remark);
}

// Heads.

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
  if (node.is(Op::Transpose)) {
    return rewriter.reshape(node.input(0), {0, 0, (Dim(heads) * static_size(value, 3)).number().value_or(-1)});
  }
  if (!node.is(Op::RotaryEmbedding)) return rewriter.squeeze(&value, {1});
  Values inputs = node.inputs();
  inputs[0] = packed(*inputs[0], rewriter);
  Attributes attributes = node.attributes();
  set(attributes, {"num_heads", heads});
  return rewriter.op(Op::RotaryEmbedding, inputs, attributes);
}

/// Some models scale the queries before they split the heads, which shows only once those are packed.
bool absorb_query_scale(Node& attention, Rewriter& rewriter) {
  double scale = attention.get_float("scale", 0);
  Nodes nodes;
  Values inputs = attention.inputs();
  inputs[0] = unscaled(inputs[0], scale, nodes);
  if (nodes.empty() || !is_usable_scale(scale) || attention.outputs().size() != 1) return false;
  Attributes attributes = attention.attributes();
  set(attributes, {"scale", static_cast<float>(scale)});
  return rewriter.replace(attention, rewriter.op(Op::Attention, inputs, attributes));
}

}  // namespace

bool fuse_attention(Node& anchor, Rewriter& rewriter) {
  if (anchor.is(Op::Attention)) return absorb_query_scale(anchor, rewriter);
  if (!ops::runs_on_cpu(Op::Attention, rewriter.opset(), ElementType::Float32)) return false;
  auto found = match(anchor);
  if (!found) return false;
  const Shape sizes = {element_count(*found->query->shape()), element_count(*found->value->shape())};
  if (sizes[0] == 0 || sizes[1] == 0) return false;
  rewriter.move_to(anchor.graph(), found->end);
  Value* mask = found->mask != nullptr ? equivalent_mask(*found, rewriter) : nullptr;
  if (mask != nullptr) mask = spread_mask(*found, mask, rewriter);
  if (found->mask != nullptr && mask == nullptr) return false;

  Values inputs = {found->query, untransposed_key(*found, rewriter), found->value, mask};
  Value* keys = unrepeated(*inputs[1]);
  Value* values = unrepeated(*inputs[2]);
  if (keys != nullptr && values != nullptr && static_size(*keys, 1) > 0 &&
      static_size(*keys, 1) == static_size(*values, 1)) {
    inputs[1] = keys;
    inputs[2] = values;
  }
  Attributes attributes = {{"scale", static_cast<float>(found->scale)}};
  if (anchor.output()->element() != found->query->element())
    attributes.emplace_back("softmax_precision", std::int64_t{1});
  if (found->query->rank() == 3) {
    attributes.emplace_back("q_num_heads", std::int64_t{1});
    attributes.emplace_back("kv_num_heads", std::int64_t{1});
  }
  if (!rewriter.replace(*found->end, rewriter.op(Op::Attention, inputs, attributes))) return false;
  if (!at_most(1, sizes[0]) || !at_most(1, sizes[1])) remark_on_empty_inputs(rewriter.model());
  return true;
}

bool pack_attention_heads(Node& attention, Rewriter& rewriter) {
  Node* transpose = sole_user(attention, Op::Transpose);
  Values inputs = attention.inputs();
  if (attention.outputs().size() != 1 || !swaps_heads(transpose)) return false;
  if (!can_pack(*inputs[0]) || !can_pack(*inputs[1]) || !can_pack(*inputs[2])) return false;
  const Ints unpacked = {0, 0, static_size(*inputs[0], 1), static_size(*inputs[2], 3)};
  Attributes attributes = attention.attributes();
  set(attributes, {"q_num_heads", static_size(*inputs[0], 1)});
  set(attributes, {"kv_num_heads", static_size(*inputs[1], 1)});
  for (std::size_t port = 0; port < 3; ++port) inputs[port] = packed(*inputs[port], rewriter);
  // The Reshapes on both sides cancel against those that split and joined the heads.
  return rewriter.replace(*transpose, rewriter.reshape(rewriter.op(Op::Attention, inputs, attributes), unpacked));
}

}  // namespace lathe::core::simplify::fusion
