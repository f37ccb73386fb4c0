// Guards and functions about shapes, and about the operators that move data.

#include <algorithm>

#include "ops/ops.h"
#include "rewrite/reshaping.h"
#include "rules/intrinsics.h"

namespace lathe::core::rules {
namespace {

/// Splicing copies the list of operands, which in a long chain would take quadratic time.
constexpr std::size_t kMaxSpliced = 256;
constexpr std::int64_t kMaxRepeated = 256;
/// Gather copies slice by slice, which is slow for short ones.
constexpr std::int64_t kShortSlice = 16;

bool is_one(const Dim& dim) { return dim == 1; }

/// The target, in numbers, that expands `source` to the shape of `like`.
std::optional<Ints> constant_expansion(const Value& source, const Value& like) {
  if (source.shape() == nullptr || like.shape() == nullptr || source.rank() > like.rank()) return std::nullopt;
  const std::size_t added = *like.rank() - *source.rank();
  Ints target;
  for (const Dim& dim : *like.shape()) {
    const bool has_it = target.size() >= added && rewrite::same_dim(source, target.size() - added, dim);
    if (!has_it && !dim.is_number()) return std::nullopt;
    target.push_back(dim.number().value_or(1));
  }
  return target;
}

/// The input that gives the shape of `value`, if an Expand or a ConstantOfShape makes it.
Value* shape_operand(const Value& value) {
  if (const Node* expand = value.producer(Op::Expand)) return expand->input(1);
  const Node* fill = value.producer(Op::ConstantOfShape);
  return fill != nullptr ? fill->input(0) : nullptr;
}

/// A Transpose that moves only axes of size 1, or a reduction over only those.
Datum keeps_order(const Call& call) {
  const Node& node = call.node(0);
  const Value* source = node.input(0);
  if (source == nullptr || source->shape() == nullptr) return truth(false);
  if (std::none_of(source->shape()->begin(), source->shape()->end(), is_one) && node.is(Op::Transpose))
    return truth(false);
  const auto is_unit = [&](std::int64_t axis) {
    return axis >= 0 && rewrite::same_dim(*source, static_cast<std::size_t>(axis), 1);
  };
  if (ops::has_trait(node.op(), ops::kReduces)) {
    const auto axes = ops::reduced_axes(node);
    return truth(axes && std::all_of(axes->begin(), axes->end(), is_unit));
  }
  Datum perm = ops::read_setting(node, "perm");
  auto* axes = std::get_if<Ints>(&perm);
  if (axes != nullptr) erase_if(*axes, is_unit);
  return truth(axes != nullptr && std::is_sorted(axes->begin(), axes->end()));
}

/// The second has the shape that the reduction would give with the other `keepdims`.
Datum flips_keepdims(const Call& call) {
  const Node& node = call.node(0);
  std::optional<Ints> axes;
  if (ops::has_trait(node.op(), ops::kReduces)) axes = ops::reduced_axes(node);
  if (const auto axis = node.is(Op::ArgMax) || node.is(Op::ArgMin) ? ops::axis_of(node) : std::nullopt)
    axes = Ints{static_cast<std::int64_t>(*axis)};
  if (!axes) return truth(false);
  Shape shape = *node.input(0)->shape();
  for (auto axis = axes->rbegin(); axis != axes->rend(); ++axis) {
    shape[static_cast<std::size_t>(*axis)] = 1;
    if (ops::get_int(node, "keepdims") != 0) shape.erase(shape.begin() + *axis);
  }
  return truth(shape == call.value(1).type.shape);
}

/// The Split along `axis` whose outputs are, all and in order, the operands of `concat` from `port` on.
const Node* whole_split(const Node& concat, std::size_t port, std::size_t axis) {
  const Node* split = concat.input(port)->producer(Op::Split);
  if (split == nullptr || concat.input(port)->port() != 0 || ops::axis_of(*split) != axis) return nullptr;
  const Values& pieces = split->outputs();
  const auto rest = std::span(concat.inputs()).subspan(port);
  return pieces.size() <= rest.size() && std::equal(pieces.begin(), pieces.end(), rest.begin()) ? split : nullptr;
}

/// A Concat without its empty operands, with the operands of those that are Concats along the same axis, and with
/// what a Split took apart in one piece.
Datum spliced(const Call& call) {
  const Node& concat = call.node(0);
  const auto axis = concat.is(Op::Concat) ? ops::axis_of(concat) : std::nullopt;
  const Values& inputs = concat.inputs();
  if (!axis || std::count(inputs.begin(), inputs.end(), nullptr) != 0) return {};
  const auto is_empty = [&](const Value* part) { return rewrite::same_dim(*part, *axis, 0); };
  const auto is_nested = [&](const Value* part) {
    const Node* inner = part->producer(Op::Concat);
    return inner != nullptr && part->sole_user() == &concat && &inner->graph() == &concat.graph() &&
           ops::axis_of(*inner) == axis && inner->inputs().size() + inputs.size() <= kMaxSpliced;
  };
  bool changes = false;
  for (std::size_t port = 0; port < inputs.size() && !changes; ++port) {
    changes = is_empty(inputs[port]) || is_nested(inputs[port]) || whole_split(concat, port, *axis) != nullptr;
  }
  if (!changes) return {};
  Values parts;
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    if (const Node* split = whole_split(concat, port, *axis)) {
      parts.push_back(split->input(0));
      port += split->outputs().size() - 1;
    } else if (!is_empty(inputs[port])) {
      const Values pieces = is_nested(inputs[port]) ? inputs[port]->producer()->inputs() : Values{inputs[port]};
      parts.insert(parts.end(), pieces.begin(), pieces.end());
    }
  }
  if (parts.empty()) return same_shape(*inputs[0], call.value(0)) ? Datum(inputs[0]) : Datum();
  return call.builder->concat(parts, static_cast<std::int64_t>(*axis));
}

/// The operands of the first broadcast to its shape even if the second, an Expand or a ConstantOfShape, widens nothing.
Datum broadcasts_without(const Call& call) {
  const Node& widening = call.node(1);
  std::optional<Shape> shape = Shape();
  for (const Value* input : call.node(0).inputs()) {
    if (input == widening.output() && widening.is(Op::ConstantOfShape)) continue;
    const Value* operand = input == widening.output() ? widening.input(0) : input;
    if (operand == nullptr || operand->shape() == nullptr || !shape) return truth(false);
    shape = broadcast(*shape, *operand->shape());
  }
  return truth(shape && shape == call.value(0).type.shape);
}

/// What an Expand or a ConstantOfShape repeats.
Datum unexpanded(const Call& call) {
  if (call.node(0).is(Op::Expand)) return call.node(0).input(0);
  const auto number = call.match.knowledge.proven.uniform_value(call.value(0));
  return number ? Datum(call.builder->scalar(call.value(0).element(), *number)) : Datum();
}

/// One Gather, where the second is the first with an axis of size 1 added and expanded, and the third merges that axis
/// into the one before it: so each slice along that one is repeated, as the keys of grouped-query attention are.
Datum repeated(const Call& call) {
  const Shape* source = call.value(0).shape();
  const Shape* result = call.value(2).shape();
  if (source == nullptr || result == nullptr || source->size() != result->size()) return {};
  const auto axis = std::mismatch(source->begin(), source->end(), result->begin()).first - source->begin();
  if (axis == std::ssize(*source)) return {};
  const std::int64_t count = source->begin()[axis].number().value_or(0);
  const std::int64_t total = result->begin()[axis].number().value_or(0);
  if (count <= 0 || total <= count || total > kMaxRepeated || total % count != 0) return {};
  const Shape slice(source->begin() + axis + 1, source->end());
  if (slice != Shape(result->begin() + axis + 1, result->end()) || at_most(element_count(slice), kShortSlice))
    return {};
  Shape shape = *source;
  const auto added = shape.insert(shape.begin() + axis + 1, 1);
  if (shape != call.node(1).input(0)->type.shape) return {};
  *added = total / count;
  if (shape != call.value(1).type.shape) return {};
  Ints indices;
  for (std::int64_t index = 0; index < total; ++index) indices.push_back(index / (total / count));
  return call.builder->op(Op::Gather, {&call.value(0), call.builder->ints(indices)}, {{"axis", std::int64_t{axis}}});
}

/// Expanding the first by the second gives the shape of the third.
Datum reaches(const Call& call) {
  const auto target = ops::values_of(call.value(1));
  const auto shape =
      target && call.value(0).shape() != nullptr ? broadcast(*call.value(0).shape(), *target) : std::nullopt;
  return truth(shape && shape == call.value(2).type.shape);
}

Datum rank(const Call& call) {
  const auto known = call.value(0).rank();
  return known ? Datum(static_cast<std::int64_t>(*known)) : Datum();
}

/// No vector of weights: one number, or a value that is computed.
Datum weightless(const Call& call) {
  return truth(call.value(0).constant() == nullptr || call.value(0).constant()->count() == 1);
}

Datum single(const Call& call) {
  const Shape* shape = call.value(0).shape();
  return truth(shape != nullptr && std::all_of(shape->begin(), shape->end(), is_one));
}

/// The second is the first with axes of size 1 added.
Datum adds_only_ones(const Call& call) {
  return truth(rewrite::extra_axes(call.value(1).shape(), call.value(0).shape()).has_value());
}

Datum constant_expand(const Call& call) {
  const auto target = constant_expansion(call.value(0), call.value(1));
  return or_nothing(target ? call.builder->op(Op::Expand, {&call.value(0), call.builder->ints(*target)}) : nullptr);
}

Datum reshape_like(const Call& call) {
  const Value& like = call.value(1);
  return or_nothing(like.shape() != nullptr
                        ? rewrite::reshaped(*call.builder, call.value(0), *like.shape(), like.producer(Op::Reshape))
                        : nullptr);
}

Datum expand_like(const Call& call) {
  return or_nothing(expanded(call.value(0), call.value(1), call.match, *call.builder));
}

constexpr Intrinsic kLayout[] = {
    {"rank", "v", Gives::Datum, rank},
    {"single", "v", Gives::Truth, single},
    {"weightless", "v", Gives::Truth, weightless},
    {"computed", "v", Gives::Truth, [](const Call& call) { return truth(call.value(0).constant() == nullptr); }},
    {"same_shape", "vv", Gives::Truth,
     [](const Call& call) { return truth(same_shape(call.value(0), call.value(1))); }},
    {"adds_only_ones", "vv", Gives::Truth, adds_only_ones},
    {"broadcasts_without", "nn", Gives::Truth, broadcasts_without},
    {"reaches", "vvv", Gives::Truth, reaches},
    {"flips_keepdims", "nv", Gives::Truth, flips_keepdims},
    {"keeps_order", "n", Gives::Truth, keeps_order},
    {"reshaped", "vv", Gives::Value, reshape_like},
    {"expanded", "vv", Gives::Value, expand_like},
    {"constant_expand", "vv", Gives::Value, constant_expand},
    {"unexpanded", "n", Gives::Value, unexpanded},
    {"repeated", "vnv", Gives::Value, repeated},
    {"spliced", "n", Gives::Value, spliced},
};

}  // namespace

std::span<const Intrinsic> layout_intrinsics() { return kLayout; }

Value* expanded(Value& value, const Value& like, const Match& match, ops::Builder& builder) {
  if (same_shape(value, like)) return &value;
  if (value.shape() == nullptr || like.shape() == nullptr || builder.opset() < 8) return nullptr;
  if (const auto target = constant_expansion(value, like))
    return builder.op(Op::Expand, {&value, builder.ints(*target)});
  const auto suffices = [&](const std::optional<Shape>& shape) {
    return shape && broadcast(*value.shape(), *shape) == like.type.shape;
  };
  // The operands of a decided comparison have its shape between them, and it can go if one of them gives the shape.
  Values near(match.values.begin() + 1, match.values.begin() + std::ssize(match.pattern.slots));
  for (std::size_t i = 0, matched = near.size(); i < matched; ++i) {
    const Node* producer = near[i]->producer();
    if (producer == nullptr || !ops::has_trait(producer->op(), ops::kElementwise) || producer->inputs().size() > 3)
      continue;
    std::copy_if(producer->inputs().begin(), producer->inputs().end(), std::back_inserter(near),
                 [](const Value* input) { return input != nullptr; });
  }
  for (const Value* other : near) {
    Value* target = shape_operand(*other);
    if (target != nullptr && suffices(ops::values_of(*target))) return builder.op(Op::Expand, {&value, target});
  }
  for (auto other = near.rbegin(); other != near.rend(); ++other) {
    if (suffices((*other)->type.shape)) return builder.op(Op::Expand, {&value, builder.op(Op::Shape, {*other})});
  }
  return nullptr;
}

}  // namespace lathe::core::rules
