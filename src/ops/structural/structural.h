#pragma once

// The structural families, and what their shape functions and kernels have in common.

#include <initializer_list>
#include <span>

#include "graphlathe/error.h"
#include "ops/operator.h"

namespace lathe::core::ops::structural {

std::span<const Operator> view_operators();
std::span<const Operator> layout_operators();
std::span<const Operator> slicing_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> control_flow_operators();
std::span<const Operator> text_operators();

/// The result of a kernel with one output; it declines if that is no tensor.
std::vector<Tensor> only(Tensor result);

/// An axis that the shape function has accepted, counted from the front.
std::size_t from_front(std::int64_t axis, std::size_t rank);

/// `axes` counted from the front. Rejects the node if one is out of range or repeated.
std::vector<std::size_t> distinct_axes(const Inference& in, const Ints& axes, std::size_t rank);

/// `0, 1, ..., count - 1`.
Ints first_numbers(std::size_t count);

/// The shape of an input, or null. Rejects the node if its rank lies outside `least` to `most`.
const Shape* shape_of_rank(const Inference& in, std::size_t port, std::size_t least, std::size_t most = SIZE_MAX);

/// The only element of an integer input, or unknown.
Dim single_value(const Inference& in, std::size_t port);

/// The elements of an input that lists sizes. Rejects the node if one is negative.
std::optional<Shape> listed_sizes(const Inference& in, std::size_t port);

/// The better known of two dimensions that must be equal. Rejects the node if they cannot be.
Dim same_dim(const Inference& in, const Dim& a, const Dim& b, std::string_view what);

/// The shape function of an operator whose result has the shape of its first input.
void infer_same_shape(Inference& in);

/// Gives small integer outputs their shape values, by running `kernel` on the positions of the elements of the inputs
/// at `data_ports`, which are all inputs if none is given. The kernel may only move elements and add zeros.
void move_values(Inference& in, Kernel kernel, std::initializer_list<std::size_t> data_ports = {});

}  // namespace lathe::core::ops::structural
