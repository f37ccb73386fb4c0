#pragma once

// The official signatures of ONNX's operators, in every version, and the types that ONNX Runtime's CPU provider runs.

#include <cstdint>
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
  ElementSet on_cpu;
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
};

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
  const Parameter* input(std::size_t port) const;
  const Parameter* output(std::size_t port) const;
  const AttributeSignature* attribute(std::string_view attribute_name) const;
};

/// The version in force at `opset`, deprecated or not; null if there is none.
const Signature* find_signature(Op op, int opset);
const Signature* find_signature(std::string_view domain, std::string_view type, int opset);
/// At the opset that the node's model imports.
const Signature* find_signature(const Node& node);
/// Sorted by domain, name and version.
std::span<const Signature> all_signatures();

/// Whether `op` exists at `opset`, and ONNX Runtime's CPU provider runs it with `type` as its data: the first input,
/// or for Where the second. Whatever makes a node asks this first.
bool runs_on_cpu(Op op, int opset, ElementType type);

/// The newest opset in our tables, and the newest that ONNX Runtime loads.
int newest_opset();
int newest_runtime_opset();
/// The IR version that came with `opset`.
int ir_version_for(int opset);

}  // namespace lathe::core::ops
