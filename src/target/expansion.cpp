#include "target/expansion.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/signature.h"

namespace lathe::core::target {
namespace {

constexpr const char* kFixShapes = "fix the shapes of the inputs";

/// Whether each result is one of the inputs' elements, or a truth about them. A float can then stand for an integer.
bool only_selects(const Node& node) {
  return ops::has_trait(node, ops::kMoves | ops::kPicks | ops::kCompares) || node.is(Op::Clip) || node.is(Op::Relu) ||
         node.is(Op::ArgMax) || node.is(Op::ArgMin) || node.is(Op::NonZero);
}

/// Best first.
std::vector<ElementType> wider_types(const Node& node, ElementType type) {
  using enum ElementType;
  if (type == Float16 || type == BFloat16) return {Float32};
  const bool wraps_alike = ops::has_trait(node, ops::kElementwise) && !node.is(Op::BitShift);
  if (type == Bool || (is_integer(type) && bit_width(type) >= 8 && bit_width(type) < 32)) {
    if (only_selects(node)) return {Int32, Float32, Int64};
    if (wraps_alike) return {Int32, Int64};
  } else if (is_integer(type) && bit_width(type) == 32) {
    if (only_selects(node)) return {Int64, Float64};
    if (wraps_alike) return {Int64};
  }
  return {};
}

/// No float holds every int64, so these compare and choose.
Values by_comparing(Expander& e) {
  const auto pick = [&](Op better, Value* a, Value* b) {
    return b != nullptr ? e.op(Op::Where, {e.op(better, {a, b}), a, b}) : a;
  };
  if (e.old.is(Op::Relu)) return {pick(Op::Greater, e.in(0), e.scalar(e.in(0)->element(), 0))};
  if (e.old.is(Op::Clip)) return {pick(Op::Less, pick(Op::Greater, e.in(0), e.in(1)), e.in(2))};
  if (!e.old.is(Op::Max) && !e.old.is(Op::Min)) return {};
  Value* result = e.in(0);
  for (Value* other : std::span(e.old.inputs()).subspan(1)) {
    result = pick(e.old.is(Op::Max) ? Op::Greater : Op::Less, result, other);
  }
  return {result};
}

}  // namespace

Expander::Expander(Node& original)
    : Builder(original.graph(), &original), old(original), first_new_id_(original.model().node_id_limit()) {
  name_after(original.name());
}

ElementType Expander::type_of(const Value* x) {
  if (x->element() == ElementType::Undefined) refuse("the element type of an input is not known");
  return x->element();
}

std::int64_t Expander::rank_of(const Value* x) {
  if (x->shape() == nullptr) refuse("the rank of an input is not known", kFixShapes);
  return std::ssize(*x->shape());
}

std::int64_t Expander::axis_in(const Value* x, std::int64_t axis) {
  const auto front = ops::front_axis(axis, static_cast<std::size_t>(rank_of(x)));
  if (!front) refuse("an input lacks the axis that it works on");
  return static_cast<std::int64_t>(*front);
}

std::int64_t Expander::fixed_size(const Value* x, std::int64_t axis) {
  const auto front = static_cast<std::size_t>(axis_in(x, axis));
  const std::int64_t size = (*x->shape())[front].number().value_or(0);
  if (size <= 0) refuse("a size that it needs is not fixed", kFixShapes);
  return size;
}

Value* Expander::size(Value* x, std::int64_t axis) {
  const auto front = x->rank() ? ops::front_axis(axis, *x->rank()) : std::nullopt;
  if (const auto number = front ? (*x->shape())[*front].number() : std::nullopt) return ints({*number});
  return op(Op::Gather, {op(Op::Shape, {x}), ints({front ? static_cast<std::int64_t>(*front) : axis})});
}

Value* Expander::positions(Value* x, std::int64_t axis) {
  constexpr ElementType kIndex = ElementType::Int64;
  return op(Op::Range, {scalar(kIndex, 0), squeeze(size(x, axis), {0}), scalar(kIndex, 1)});
}

std::vector<Node*> Expander::made_for(const Values& results) const {
  std::vector<Node*> made;
  const auto take_in = [&](const Values& values) {
    for (const Value* value : values) {
      Node* node = value != nullptr ? value->producer() : nullptr;
      if (node != nullptr && node->id() >= first_new_id_ && std::ranges::count(made, node) == 0) made.push_back(node);
    }
  };
  take_in(results);
  for (std::size_t next = 0; next < made.size(); ++next) take_in(made[next]->inputs());  // NOLINT(*-loop-convert)
  return made;
}

Values Expander::again(const Values& inputs, std::initializer_list<std::string_view> dropped,
                       const Attributes& changed) {
  Attributes attributes = old.attributes();
  std::erase_if(attributes, [&](const Attribute& each) { return std::ranges::count(dropped, each.name) != 0; });
  attributes.insert(attributes.end(), changed.begin(), changed.end());
  Node* made = node(old.op(), inputs, std::move(attributes), old.outputs().size());
  for (std::size_t port = 0; port < old.outputs().size(); ++port) {
    if (old.output(port) == nullptr) made->omit_output(port);
  }
  return made->outputs();
}

std::vector<Expansion> expansions_of(Op op) {
  std::vector<Expansion> rows;
  for (const auto family : {arithmetic_expansions(), array_expansions(), layer_expansions(), attention_expansions()}) {
    std::ranges::copy_if(family, std::back_inserter(rows), [op](const Expansion& row) { return row.op == op; });
  }
  return rows;
}

bool expand_node(Node& node, const std::function<Values(Expander&)>& expand) {
  const ops::Signature* signature = ops::find_signature(node);
  if (signature == nullptr || !ops::bind_types(*signature, node.inputs())) return false;
  const std::size_t first_new = node.model().value_id_limit();
  Expander expander(node);
  const Values results = expand(expander);
  if (results.empty()) return false;
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    if (expander.gives(port) && (port >= results.size() || results[port] == nullptr)) return false;
  }
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    if (!expander.gives(port)) continue;
    Value& from = *node.output(port);
    Value& to = *results[port];
    if (to.id() >= first_new && to.producer() != nullptr) {
      to.set_name(from.name());
      to.type = refine(from.type, to.type);
      if (from.shape_values) to.shape_values = from.shape_values;
      if (to.producer()->op() == node.op()) to.producer()->set_name(node.name());
    }
    from.replace_uses_with(&to);
  }
  node.graph().erase(node);
  return true;
}

Values in_another_type(Expander& e, const std::function<bool(ElementType)>& takes) {
  const Node& node = e.old;
  const ElementType type = ops::data_type(node);
  if (node.inputs().empty() || node.has_subgraphs() || node.is(Op::Cast) || node.is(Op::BitCast) ||
      ops::has_trait(node, ops::kQuantizes | ops::kRandom))
    return {};
  const std::vector<ElementType> candidates = wider_types(node, type);
  const auto wider = std::ranges::find_if(candidates, takes);
  if (wider == candidates.end()) return type == ElementType::Int64 ? by_comparing(e) : Values();

  const ops::Signature& signature = *ops::find_signature(node);
  const int variable = ops::data_parameter(node.op(), signature).type_variable;
  Values inputs = node.inputs();
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    // A kernel for float32 takes its other floats so too.
    const bool follows = inputs[port] != nullptr && inputs[port]->element() == type &&
                         (is_float(type) || signature.input(port)->type_variable == variable);
    if (follows) inputs[port] = e.cast(inputs[port], *wider);
  }
  Values results = e.again(inputs, {});
  for (std::size_t port = 0; port < results.size(); ++port) {
    if (!e.gives(port)) continue;
    // The maximum of no elements is the lowest number, which must be false.
    if (type == ElementType::Bool && node.is(Op::ReduceMax)) results[port] = e.op(Op::Greater, results[port], 0);
    results[port] = e.cast(results[port], Expander::type_of(node.output(port)));
  }
  return results;
}

}  // namespace lathe::core::target
