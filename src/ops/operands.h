#pragma once

// What the shape functions and kernels of all families ask of a node's inputs and attributes. A function that is given
// an `Inference` rejects the node where it cannot be as the function says.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/axes.h"
#include "ops/registry.h"

namespace lathe::core::ops {

// Shapes.

/// The shape function of an operator whose result has the shape of its first input.
void same_shape(Inference& in);

/// The shape of an input that must have this rank; so many unknowns where it is omitted or not known.
Shape shape_of_rank(const Inference& in, std::size_t port, std::size_t rank);
/// The shape of an input that must have at least this rank; null where it is not known.
const Shape* shape_of_least_rank(const Inference& in, std::size_t port, std::size_t rank);

Shape broadcast_or_reject(const Inference& in, const Shape& a, const Shape& b);
/// The shape that all inputs broadcast to; nothing if the rank of one is unknown.
std::optional<Shape> broadcast_inputs(const Inference& in);

/// The better known of two dimensions that must be equal. `what` names them in the rejection.
Dim agree(const Inference& in, const Dim& expected, const Dim& found, std::string_view what);
/// An input that is given must have the shape `expected`.
void require_shape(const Inference& in, std::size_t port, const Shape& expected);
/// An input that is given must broadcast to `target`.
void require_broadcast(const Inference& in, std::size_t port, const Shape& target);

/// The type with no shape at any depth.
Type without_shapes(Type type);

// Numbers.

/// The only element of an integer input; unknown if it is not known.
Dim scalar_value(const Inference& in, std::size_t port);
/// The elements of an input that lists sizes, none of which may be negative.
std::optional<Shape> listed_sizes(const Inference& in, std::size_t port);
/// Whether the output has integer or bool elements, and is small enough to carry them as expressions.
bool carries_values(const Inference::Output& output);

/// An integer attribute that must be at least 1.
std::int64_t positive_attribute(const Inference& in, std::string_view name);
/// The element type that an attribute names, or `fallback` where it is absent or 0.
ElementType element_attribute(const Inference& in, std::string_view name, ElementType fallback);

// Axes.

/// An axis that the shape function has accepted, counted from the front.
std::size_t from_front(std::int64_t axis, std::size_t rank);
/// `axes` counted from the front. None may be out of range or repeated.
SmallVector<std::size_t, 4> distinct_axes(const Inference& in, const Ints& axes, std::size_t rank);

/// An input's name in the operator's signature, for messages.
std::string input_name(const Inference& in, std::size_t port);

/// The result of a kernel with one output; it declines if that is no tensor.
std::vector<Tensor> only(Tensor result);

}  // namespace lathe::core::ops
