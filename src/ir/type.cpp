#include "ir/type.h"

#include "base/checked.h"

namespace lathe::core {
namespace {

Type holder(Type::Kind kind, Type item) { return {.kind = kind, .inner = share(std::move(item))}; }

}  // namespace

std::optional<Ints> Type::static_dims() const {
  std::optional<Ints> dims = shape ? to_numbers(*shape) : std::nullopt;
  if (dims && !checked_count(*dims) && known_count(*shape) == 0) return std::nullopt;
  return dims;
}

Type Type::tensor(ElementType element, std::optional<Shape> shape) { return {Kind::Tensor, element, std::move(shape)}; }
Type Type::of(const Tensor& data) { return tensor(data.type(), to_shape(data.dims())); }
Type Type::sequence(Type item) { return holder(Kind::Sequence, std::move(item)); }
Type Type::optional(Type item) { return holder(Kind::Optional, std::move(item)); }

bool Type::is_complete() const {
  if (kind == Kind::Unknown || kind == Kind::Opaque) return false;
  if (inner && !inner->is_complete()) return false;
  return kind == Kind::Sequence || kind == Kind::Optional || element != ElementType::Undefined;
}

bool identical(const Type& a, const Type& b) {
  if (a.kind != b.kind || a.element != b.element || a.shape.has_value() != b.shape.has_value()) return false;
  return (!a.shape || identical(*a.shape, *b.shape)) && (!a.inner || !b.inner || identical(*a.inner, *b.inner));
}

bool contradict(const Type& a, const Type& b) {
  if (a.kind == Type::Kind::Unknown || b.kind == Type::Kind::Unknown) return false;
  if (a.kind != b.kind) return true;
  if (a.element != b.element && a.element != ElementType::Undefined && b.element != ElementType::Undefined) return true;
  if (a.inner && b.inner) return contradict(*a.inner, *b.inner);
  if (!a.shape || !b.shape) return false;
  if (a.shape->size() != b.shape->size()) return true;
  for (std::size_t i = 0; i < a.shape->size(); ++i) {
    if (never_equal((*a.shape)[i], (*b.shape)[i])) return true;
  }
  return false;
}

Type refine(const Type& preferred, const Type& other) {
  if (preferred.kind == Type::Kind::Unknown) return other;
  Type result = preferred;
  if (preferred.kind != other.kind) return result;
  if (result.element == ElementType::Undefined) result.element = other.element;
  if (result.inner && other.inner) result.inner = share(refine(*result.inner, *other.inner));
  if (!result.shape) {
    result.shape = other.shape;
  } else if (other.rank() == result.rank()) {
    for (std::size_t i = 0; i < result.shape->size(); ++i) {
      Dim& dim = (*result.shape)[i];
      const Dim& alternative = (*other.shape)[i];
      if (!dim.is_known() || (!dim.is_number() && alternative.is_number())) dim = alternative;
    }
  }
  return result;
}

Type either(const Type& a, const Type& b) {
  if (a.kind != b.kind) return {};
  Type result{.kind = a.kind, .element = a.element == b.element ? a.element : ElementType::Undefined};
  if (a.inner && b.inner) result.inner = share(either(*a.inner, *b.inner));
  if (a.shape && a.rank() == b.rank()) {
    result.shape = Shape(a.shape->size());
    for (std::size_t i = 0; i < a.shape->size(); ++i) {
      if ((*a.shape)[i] == (*b.shape)[i]) (*result.shape)[i] = (*a.shape)[i];
    }
  }
  return result;
}

Type map_dims(const Type& type, const std::function<Dim(const Dim&)>& change) {
  Type result = type;
  if (result.inner) result.inner = share(map_dims(*result.inner, change));
  if (result.shape) {
    for (Dim& dim : *result.shape) dim = change(dim);
  }
  return result;
}

std::string to_string(const Type& type) {
  const std::string element(type.element == ElementType::Undefined ? "?" : to_string(type.element));
  const std::string inner = type.inner ? to_string(*type.inner) : "?";
  std::string tensor = element + (type.shape ? to_string(*type.shape) : "[...]");
  switch (type.kind) {
    case Type::Kind::Tensor: return tensor;
    case Type::Kind::SparseTensor: return "sparse(" + tensor + ")";
    case Type::Kind::Sequence: return "seq(" + inner + ")";
    case Type::Kind::Optional: return "optional(" + inner + ")";
    case Type::Kind::Map: return "map(" + element + "," + inner + ")";
    case Type::Kind::Opaque: return "opaque";
    default: return "?";
  }
}

}  // namespace lathe::core
