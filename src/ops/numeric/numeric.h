#pragma once

// The numeric families, and what their shape functions share.

#include <span>
#include <string_view>

#include "graphlathe/error.h"
#include "ops/operator.h"

namespace lathe::core::ops::numeric {

using Family = std::span<const Operator>;

Family activation_family();
Family arithmetic_family();
Family attention_family();
Family axis_family();
Family cast_family();
Family convolution_family();
Family image_family();
Family matrix_family();
Family normalization_family();
Family quantization_family();
Family recurrent_family();
Family reduction_family();
Family signal_family();

/// The shape function of an operator whose result has the shape of its first input.
void same_shape(Inference& in);

/// The shape that all inputs broadcast to; nothing if the rank of one is unknown.
std::optional<Shape> broadcast_inputs(const Inference& in);
Shape broadcast_or_reject(const Inference& in, const Shape& a, const Shape& b);

/// An input's name in the operator's signature, for messages.
std::string input_name(const Inference& in, std::size_t port);

/// The shape of an input that must have this rank; so many unknowns where it is omitted or not known.
Shape shape_of_rank(const Inference& in, std::size_t port, std::size_t rank);
/// The shape of an input that must have at least this rank; null where it is not known.
const Shape* shape_of_least_rank(const Inference& in, std::size_t port, std::size_t rank);

/// The better known of two dimensions that must be equal. `what` names them in the rejection.
Dim agree(const Inference& in, const Dim& expected, const Dim& found, std::string_view what);
/// Rejects an input that is given and cannot have the shape `expected`.
void require_shape(const Inference& in, std::size_t port, const Shape& expected);
/// Rejects an input that is given and cannot be broadcast to `target`.
void require_broadcast(const Inference& in, std::size_t port, const Shape& target);

/// An integer attribute that must be at least 1.
std::int64_t positive_attribute(const Inference& in, std::string_view name, std::int64_t fallback);
/// The element type that an attribute names, or `fallback` where it is absent or 0.
ElementType element_attribute(const Inference& in, std::string_view name, ElementType fallback);
/// The only element of an integer input; unknown if it is not known.
Dim scalar_value(const Inference& in, std::size_t port);

/// `value` if an element of `type` holds it, else unknown. Sizes are taken to fit 32 bits, but not every multiple.
Dim value_in(ElementType type, const Dim& value);
/// Whether the output has integer or bool elements, and is small enough to carry them as expressions.
bool carries_values(const Inference& in);
/// Sets the output's elements, unless none of them is known.
void offer_values(Inference& in, std::vector<Dim> values);

/// Where element `index` of an array of dimensions `to` lies in the array of dimensions `from` that it is broadcast of.
std::size_t broadcast_source(std::size_t index, const Ints& from, const Ints& to);

}  // namespace lathe::core::ops::numeric
