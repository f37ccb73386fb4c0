#pragma once

// The structural families.

#include <initializer_list>
#include <span>

#include "ops/operands.h"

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

/// Gives small integer outputs their shape values, by running `kernel` on the positions of the elements of the inputs
/// at `data_ports`, which are all inputs if none is given. The kernel may only move elements and add zeros.
void move_values(Inference& in, Kernel kernel, std::initializer_list<std::size_t> data_ports = {});

}  // namespace lathe::core::ops::structural
