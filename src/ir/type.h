#pragma once

#include <optional>
#include <string>

#include "ir/dim.h"
#include "ir/element_type.h"
#include "ir/tensor.h"

namespace lathe::core {

/// What is known of a value's type. Each part may be unknown.
struct Type {
  using Relocatable = void;
  enum class Kind : std::uint8_t { Unknown, Tensor, Sequence, Optional, Map, SparseTensor, Opaque };

  Kind kind = Kind::Unknown;
  ElementType element = ElementType::Undefined;  // Of a tensor, or of a map's keys.
  std::optional<Shape> shape;                    // Nothing where the rank is unknown.
  Shared<Type> inner;                            // What a sequence, an optional or a map holds; never null for those.

  static Type tensor(ElementType element, std::optional<Shape> shape = std::nullopt);
  static Type of(const Tensor& tensor);
  static Type sequence(Type item);
  static Type optional(Type item);

  bool is_tensor() const { return kind == Kind::Tensor; }
  /// Whether kind and element type are known all the way down, as a file needs them.
  bool is_complete() const;
  std::optional<std::size_t> rank() const { return shape ? std::optional(shape->size()) : std::nullopt; }
  /// Nothing unless every dimension is a number. Nor for an empty shape that no `Tensor` can have, since its other
  /// dimensions overflow: its count of 0 would pass any limit.
  std::optional<Ints> static_dims() const;
};

/// The same knowledge.
bool identical(const Type& a, const Type& b);

/// Whether no value can have both types.
bool contradict(const Type& a, const Type& b);

/// What is known of a value that has both types. Where they say different things, `preferred` counts.
Type refine(const Type& preferred, const Type& other);

/// What is known of a value that has one type or the other.
Type either(const Type& a, const Type& b);

/// The type with each dimension, at every depth, replaced by what `change` makes of it.
Type map_dims(const Type& type, const std::function<Dim(const Dim&)>& change);

/// `float32[batch,3]`, `seq(int64[])`.
std::string to_string(const Type& type);

}  // namespace lathe::core
