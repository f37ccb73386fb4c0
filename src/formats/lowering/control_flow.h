#pragma once

// Functional control flow as If and Loop. The callbacks lower a subgraph with the builder that they are given, and may
// use any value of the graphs around it. One that gives a null result has met a refusal and noted it: then no node
// is made, and all results are null.

#include "formats/lowering/operands.h"

namespace lathe::core::lowering {

using Branch = std::function<Values(Builder&)>;

/// `condition` is a bool with one element. Where it is a constant, only its branch is lowered, and in place.
Values conditional(Builder& b, Value* condition, const Branch& then_branch, const Branch& else_branch);

struct LoopValue {
  Value* initial = nullptr;
  /// The body gives it back as it got it. The callbacks then get `initial` itself, so a constant stays one.
  bool invariant = false;
  /// What the source says of it in every iteration, if anything.
  Type promised;
};

/// Gives a bool with one element.
using LoopCondition = std::function<Value*(Builder&, const Values& arguments)>;
/// Gives the next value of each argument.
using LoopBody = std::function<Values(Builder&, const Values& arguments)>;

/// `while (condition(values)) values = body(values)`, and the last values. Both callbacks are called several times:
/// the body is lowered for the shapes that go in, and again for more general ones if it changes them.
Values while_loop(Builder& b, const std::vector<LoopValue>& values, const LoopCondition& condition,
                  const LoopBody& body);

}  // namespace lathe::core::lowering
