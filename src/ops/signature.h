#pragma once

// The official signatures of ONNX's operators, in every version.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ir/graph.h"

namespace lathe::core::ops {

/// A set of element types: bit n stands for the type with number n.
using ElementSet = std::uint32_t;

inline bool contains(ElementSet set, ElementType type) {
  const auto number = static_cast<unsigned>(type);
  return number < 32 && (set >> number & 1U) != 0;
}

struct AllowedTypes {
  ElementSet tensor;
  ElementSet sequence;
  ElementSet optional_tensor;
  ElementSet optional_sequence;
  bool others;  // Maps, sequences of maps or sparse tensors.
};

/// A formal input or output.
struct Parameter {
  enum Arity : std::uint8_t { Single, Optional, Variadic };

  std::string_view name;
  Arity arity;
  std::int8_t type_variable;  // Parameters with the same one have the same type; -1 binds none.
  AllowedTypes allowed;
};

/// ONNX's attribute types, by their numbers.
enum class AttributeType : std::uint8_t {
  Float = 1,
  Int,
  String,
  Tensor,
  Graph,
  Floats,
  Ints,
  Strings,
  Tensors,
  Graphs,
  SparseTensor,
  SparseTensors,
  Type,
  Types
};

struct AttributeSignature {
  std::string_view name;
  AttributeType type;
  bool required;
  bool has_default = false;
  double number = 0;  // The default of an int or a float.
  std::string_view text;
};

inline const Parameter* parameter_at(std::span<const Parameter> parameters, std::size_t port) {
  if (port < parameters.size()) return &parameters[port];
  return !parameters.empty() && parameters.back().arity == Parameter::Variadic ? &parameters.back() : nullptr;
}

struct Signature {
  std::string_view domain;
  std::string_view name;
  int since;
  bool deprecated;
  int min_inputs;
  int max_inputs;
  int min_outputs;
  int max_outputs;
  std::span<const Parameter> inputs;
  std::span<const Parameter> outputs;
  std::span<const AttributeSignature> attributes;

  /// The parameter that a port belongs to, or null.
  const Parameter* input(std::size_t port) const { return parameter_at(inputs, port); }
  const Parameter* output(std::size_t port) const { return parameter_at(outputs, port); }
  const AttributeSignature* attribute(std::string_view attribute_name) const;
};

/// The version in force at `opset`, deprecated or not; null if there is none.
const Signature* find_signature(Op op, int opset);
const Signature* find_signature(std::string_view domain, std::string_view type, int opset);
/// At the opset that the node's model imports.
const Signature* find_signature(const Node& node);
/// Sorted by domain, name and version.
std::span<const Signature> all_signatures();

/// The attribute in the version at `opset`, or else in the newest that has it: a version that lacks an attribute
/// behaves as its default does. One without a default if no version has it.
const AttributeSignature& default_of(Op op, int opset, std::string_view name);

inline constexpr std::size_t kMaxTypeVariables = 4;
/// The element type that each type variable stands for; undefined where that is not known.
using TypeBindings = std::array<ElementType, kMaxTypeVariables>;

/// Nothing where there are too few or too many inputs, or a known element type does not suit its parameter.
std::optional<TypeBindings> bind_types(const Signature& signature, const Values& inputs, const Values& outputs = {});
/// The parameter that an operator is said to run "on": the first data input, or else the first input or output.
const Parameter& data_parameter(Op op, const Signature& signature);
/// The element type of the node at that parameter.
ElementType data_type(const Node& node);

/// The newest opset in our tables.
int newest_opset();
/// The IR version that came with `opset`.
int ir_version_for(int opset);

}  // namespace lathe::core::ops
