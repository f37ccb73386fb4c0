#pragma once

// What a file of an operator family needs in order to define its operators.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graphlathe/error.h"
#include "ir/graph.h"
#include "ops/traits.h"

namespace lathe::core::ops {

/// The outputs of one node, while a shape function works them out from its inputs and attributes.
///
/// Outputs start as tensors of unknown shape, with the element type that the signature implies, if it implies one.
/// Required inputs are present; nothing else about the node may be taken on trust. Unknown dimensions that are left
/// become fresh symbols afterwards.
class Inference {
 public:
  Inference(const Node& node, int opset, std::vector<Diagnostic>* faults);

  const Node& node;
  const int opset;
  /// Where inference of a subgraph reports; may be null.
  std::vector<Diagnostic>* const faults;

  bool has(std::size_t port) const { return node.input(port) != nullptr; }
  /// Unknown for an omitted input.
  const Type& type(std::size_t port) const;
  ElementType element(std::size_t port) const { return has(port) ? node.input(port)->element() : ElementType{}; }
  /// Null where the input is omitted or its rank unknown.
  const Shape* shape(std::size_t port) const { return has(port) ? node.input(port)->shape() : nullptr; }
  const Tensor* constant(std::size_t port) const { return has(port) ? node.input(port)->constant() : nullptr; }
  /// The elements of a small integer or bool input whose size is known: numbers, expressions or unknowns.
  std::optional<Shape> values(std::size_t port) const;
  /// The same, where all are numbers.
  std::optional<Ints> ints(std::size_t port) const;
  /// A list that is the attribute `name` in some opsets and the input `port` in others. Empty where neither is
  /// given, and nothing where the input's elements are not known.
  std::optional<Ints> ints(std::string_view name, std::size_t port) const;

  /// As given, or else the default.
  std::int64_t get_int(std::string_view name) const;
  std::string_view get_string(std::string_view name) const;

  /// `axis` counted from the front. Rejects the node if it is not in [-rank, rank).
  std::size_t axis(std::int64_t axis, std::size_t rank) const;

  /// These do nothing for a port that the node does not have.
  void set_shape(std::size_t port, std::optional<Shape> shape);
  void set_element(std::size_t port, ElementType element);
  void set_type(std::size_t port, Type type);
  /// The elements of an integer or bool output, whose shape must be set too.
  void set_values(std::size_t port, Shape values);
  void set_constant(std::size_t port, Tensor tensor);

  /// The node cannot run, whatever the inputs. `message` gives expected against found.
  [[noreturn]] void reject(std::string message) const;

  struct Output {
    using Relocatable = void;

    Type type;
    std::optional<Shape> values;
    Tensor constant;
  };
  SmallVector<Output, 1> outputs;
};

/// What `Inference::reject` throws.
struct Rejection {
  std::string message;
};

/// A node with constant inputs, for a kernel to compute. It stands apart from the graph, so that it can be computed
/// later. The shape function has accepted it, and the element types suit the signature.
struct Evaluation {
  Op op;
  int opset;
  Attributes attributes;
  std::vector<Tensor> inputs;  // False where omitted.
  /// As inferred. Their dimensions are numbers, unless they depend on the data (NonZero, Compress).
  std::vector<Type> outputs;

  bool has(std::size_t port) const { return port < inputs.size() && inputs[port]; }
  Ints output_dims(std::size_t port = 0) const;
  const Attribute* attribute(std::string_view name) const;
  /// As given, or else the default.
  std::int64_t get_int(std::string_view name) const;
  float get_float(std::string_view name) const;
  std::string_view get_string(std::string_view name) const;
  /// The attribute `name`, or else the elements of the input `port`; empty if there is neither.
  Ints ints(std::string_view name, std::size_t port = SIZE_MAX) const;
};

using ShapeFunction = void (*)(Inference&);

/// Gives a tensor for each output, or none at all to decline: for a type that it does not handle, or where a runtime
/// would fail or runtimes differ (an index out of range, an integer divided by zero).
///
/// A kernel with a large result that cannot fail returns it streamed or deferred, so that weights stay in their file.
using Kernel = std::vector<Tensor> (*)(const Evaluation&);

/// Which operator a row is about.
struct OperatorName {
  constexpr OperatorName(Op standard) : op(standard) {}  // NOLINT(google-explicit-constructor)
  /// One that is not in ONNX's default domain. Its attributes have the defaults of those of `like`.
  constexpr OperatorName(std::string_view domain, std::string_view type, Op like = Op::Other)
      : op(like), domain(domain), type(type) {}

  Op op;
  std::string_view domain;
  std::string_view type;  // Empty for a standard operator.
};

/// A row of the registry. Signatures and defaults are generated: see signature.h.
struct Operator {
  OperatorName name;
  ShapeFunction infer;
  Kernel evaluate = nullptr;
  Traits traits = 0;
  /// Further traits, which depend on the node's attributes or types.
  Traits (*traits_of)(const Node&) = nullptr;
};

using Family = std::span<const Operator>;

}  // namespace lathe::core::ops
