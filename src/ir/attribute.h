#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/tensor.h"
#include "ir/type.h"

namespace lathe::core {

class Graph;
struct Attribute;

/// In the body of an ONNX function: the attribute of the call that goes by `name`. TensorFlow's placeholder too.
struct AttributeReference {
  std::string name;
  int onnx_type = 0;
  bool operator==(const AttributeReference&) const = default;
};

/// A type as an attribute. TensorFlow's `shape` is one with no element type.
struct TypeAttribute {
  Type type;
  std::string encoded;  // The ONNX TypeProto that it was read from, if any; written back in place of `type`.
  bool operator==(const TypeAttribute& other) const { return identical(type, other.type); }
};

/// TensorFlow's `func`: a name with attributes of its own.
struct NamedAttributes {
  std::string name;
  std::vector<Attribute> attributes;
  bool operator==(const NamedAttributes& other) const;
};

/// ONNX stores the alternatives up to `AttributeReference` natively. The writer encodes bools, element types and
/// nested lists so that the reader gets them back; `NamedAttributes` and `monostate` (unset) are TensorFlow's alone.
using AttributeValue = std::variant<std::int64_t, float, std::string, Tensor, Graph*, SparseTensor, TypeAttribute, Ints,
                                    std::vector<float>, std::vector<std::string>, std::vector<Tensor>,
                                    std::vector<Graph*>, std::vector<SparseTensor>, std::vector<TypeAttribute>,
                                    AttributeReference, bool, ElementType, std::vector<bool>, std::vector<ElementType>,
                                    std::vector<Ints>, NamedAttributes, std::vector<NamedAttributes>, std::monostate>;

struct Attribute {
  std::string name;
  AttributeValue value;
  std::string extra;  // Encoded ONNX fields that we carry through.
  /// A file had it under this name, and it is written so even if the operator has no such attribute.
  bool plain = false;

  // Out of line, or every file would compile the variant's copies again.
  Attribute(std::string_view name, AttributeValue value);
  Attribute(const Attribute& other);
  Attribute(Attribute&& other) noexcept;
  Attribute& operator=(const Attribute& other);
  Attribute& operator=(Attribute&& other) noexcept;
  ~Attribute();

  template <typename T>
  const T* get() const {
    return std::get_if<T>(&value);
  }
  /// Of an int, a bool or an element type.
  std::optional<std::int64_t> as_int() const;
  /// Same name and value. Graphs are equal only to themselves.
  bool operator==(const Attribute& other) const;
  std::uint64_t hash() const;
};

using Attributes = std::vector<Attribute>;

/// `int`, `list of floats`.
std::string_view kind_name(const AttributeValue& value);

}  // namespace lathe::core
