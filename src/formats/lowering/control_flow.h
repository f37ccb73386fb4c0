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
///
/// With `trip_count`, an int64 scalar, the loop also ends after so many iterations, and `condition` may be empty. What
/// the body gives past the last value is stacked along a new first axis, and follows the last values. The number of
/// the iteration is the first input of the body's graph.
Values while_loop(Builder& b, const std::vector<LoopValue>& values, const LoopCondition& condition,
                  const LoopBody& body, Value* trip_count = nullptr);

/// Whether one integer scalar is provably at most another.
bool is_at_most(const Value* a, const Value* b);
/// How many steps of 1 lead from `start` up to `limit`, as an int64 scalar that may be negative.
Value* steps_until(Builder& b, Value* start, Value* limit);
/// The smaller of two numbers of steps, and a trip count from one.
Value* fewer_steps(Builder& b, Value* first, Value* second);
Value* as_trip_count(Builder& b, Value* steps);
/// A counter that began at `start`, after so many `steps`.
Value* count_from(Builder& b, Value* start, Value* steps);
/// A list of `size` from the stacked `items` of a loop. Those that it did not reach are zeros. `trip_count` may be
/// null.
Value* filled_up(Builder& b, Value* items, Value* size, const Value* trip_count);

/// Gives the next states, from the states and one slice of the inputs.
using ScanStep = std::function<Values(Builder&, const Values& states, Value* input)>;

/// Steps along `axis` of `inputs`, with states that keep their shapes. Gives the last states, and then the first state
/// as it was after each step, stacked along `axis` in the order of the inputs.
Values scan(Builder& b, const Values& states, Value* inputs, std::int64_t axis, bool backward, const ScanStep& step);

}  // namespace lathe::core::lowering
