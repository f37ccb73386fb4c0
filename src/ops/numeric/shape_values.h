#pragma once

// Element-wise arithmetic on the expressions that small integer tensors carry. A truth is 0, 1 or unknown.

#include <optional>
#include <vector>

#include "ops/operator.h"

namespace lathe::core::ops::numeric {

Dim truth(bool provably_true, bool provably_false);
Dim is_equal(const Dim& a, const Dim& b);
Dim is_at_most(const Dim& a, const Dim& b);
Dim is_less(const Dim& a, const Dim& b);
Dim absolute(const Dim& a);
/// Rounds toward zero, as integer Div does.
Dim quotient(const Dim& a, const Dim& b);

/// Whether the node's first output carries its elements as expressions.
bool gives_values(const Inference& in);
/// The elements of each input, broadcast to the output; nothing unless it carries values and some input has them.
std::optional<std::vector<Shape>> broadcast_values(const Inference& in);
/// Sets those of the output's elements that its type holds, unless none is known.
void offer_values(Inference& in, Shape values);

}  // namespace lathe::core::ops::numeric
