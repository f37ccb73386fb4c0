// Sequences and optionals. The type of a sequence's items holds for each of them: where they may differ in a
// dimension, that is unknown, and never a symbol.

#include <fmt/core.h>

#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

/// Always a tensor, so that no chain of nodes nests a type without bound.
Type item_of(const Type& type) {
  return type.inner && type.inner->is_tensor() ? *type.inner : Type::tensor(ElementType::Undefined);
}

Type either_item(const Inference& in, const Type& a, const Type& b) {
  if (a.element != b.element && a.element != ElementType::Undefined && b.element != ElementType::Undefined) {
    in.reject(fmt::format("the items must have one element type, but are {} and {}", to_string(a), to_string(b)));
  }
  return Type::tensor(a.element != ElementType::Undefined ? a.element : b.element, either(a, b).shape);
}

void infer_empty(Inference& in) {
  const auto element = element_type_from_number(in.node.get_int("dtype", static_cast<int>(ElementType::Float32)));
  in.set_type(0, Type::sequence(Type::tensor(element.value_or(ElementType::Undefined))));
}

void infer_construct(Inference& in) {
  Type item = Type::tensor(in.element(0), in.type(0).shape);
  for (std::size_t port = 1; port < in.node.inputs().size(); ++port) item = either_item(in, item, in.type(port));
  in.set_type(0, Type::sequence(std::move(item)));
}

void infer_insert(Inference& in) {
  Type item = either_item(in, item_of(in.type(0)), in.type(1));
  if (in.node.input(0)->producer(Op::SequenceEmpty) != nullptr) item.shape = in.type(1).shape;
  in.set_type(0, Type::sequence(std::move(item)));
}

void infer_erase(Inference& in) { in.set_type(0, Type::sequence(item_of(in.type(0)))); }
void infer_item(Inference& in) { in.set_type(0, item_of(in.type(0))); }
void infer_scalar(Inference& in) { in.set_shape(0, Shape{}); }

/// The size that every part of a SplitToSequence has along its axis, if they have one.
Dim common_part_size(const Inference& in, const Dim& size) {
  const auto sizes = listed_sizes(in, 1);
  if (!sizes || sizes->empty()) return {};
  if (in.shape(1)->empty()) {
    if (sizes->front() == Dim(0)) in.reject("split must be positive, but is 0");
    return floor_mod(size, sizes->front()) == Dim(0) ? sizes->front() : Dim();
  }
  for (const Dim& part : *sizes) {
    if (part != sizes->front()) return {};
  }
  return sizes->front();
}

void infer_split_to_sequence(Inference& in) {
  std::optional<Shape> shape = in.type(0).shape;
  const bool drops_axis = in.get_int("keepdims") == 0;
  if (shape) {
    const auto axis = shape->begin() + static_cast<std::ptrdiff_t>(in.axis(in.get_int("axis"), shape->size()));
    *axis = in.has(1) ? common_part_size(in, *axis) : Dim(1);
    if (drops_axis && !in.has(1)) shape->erase(axis);
  }
  // The standard ignores keepdims beside a split, and ONNX Runtime only beside a list of sizes.
  if (drops_axis && in.has(1) && in.type(1).rank() != 1) shape.reset();
  in.set_type(0, Type::sequence(Type::tensor(in.element(0), std::move(shape))));
}

void infer_concat_from_sequence(Inference& in) {
  Type result = item_of(in.type(0));
  if (result.shape) {
    Shape& shape = *result.shape;
    const bool stacks = in.get_int("new_axis") != 0;
    const std::size_t axis = in.axis(in.get_int("axis"), shape.size() + (stacks ? 1 : 0));
    if (stacks) shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis), Dim());
    shape[axis] = Dim();
  }
  in.set_type(0, std::move(result));
}

void infer_optional(Inference& in) {
  if (in.type(0).kind == Type::Kind::Optional) in.reject("expected a tensor or a sequence, found an optional");
  if (in.has(0)) return in.set_type(0, Type::optional(in.type(0)));
  const auto* given = in.node.get<TypeAttribute>("type");
  if (given == nullptr) in.reject("it needs an input or the attribute type, and has neither");
  in.set_type(0, Type::optional(map_dims(given->type, [](const Dim& dim) { return dim.is_number() ? dim : Dim(); })));
}

void infer_optional_element(Inference& in) {
  in.set_type(0, in.type(0).kind == Type::Kind::Optional ? *in.type(0).inner : in.type(0));
}

constexpr Operator kSequenceOperators[] = {
    {Op::SequenceEmpty, infer_empty},
    {Op::SequenceConstruct, infer_construct},
    {Op::SequenceInsert, infer_insert},
    {Op::SequenceErase, infer_erase},
    {Op::SequenceAt, infer_item},
    {Op::SequenceLength, infer_scalar},
    {Op::SplitToSequence, infer_split_to_sequence},
    {Op::ConcatFromSequence, infer_concat_from_sequence},
    {Op::Optional, infer_optional},
    {Op::OptionalHasElement, infer_scalar},
    {Op::OptionalGetElement, infer_optional_element},
};

}  // namespace

std::span<const Operator> sequence_operators() { return kSequenceOperators; }

}  // namespace lathe::core::ops::structural
