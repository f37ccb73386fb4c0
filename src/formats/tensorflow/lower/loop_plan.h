#pragma once

#include <vector>

#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {

/// What the values of a While are for.
struct LoopPlan {
  enum class Role : std::uint8_t {
    Carried,
    Counter,    // An integer that the body adds 1 to.
    Collector,  // A blank list that the loop only fills, in order, with items of one shape.
  };

  const Graph& body;
  std::vector<Role> roles;
  /// An int64 scalar that is not negative, where the condition only compares counters with limits from outside.
  Value* trip_count = nullptr;

  /// Whether `value` is an argument of the body that counts the iterations from 0.
  bool is_iteration(const Site& s, const Value* value) const;
  /// The last value of the counter at `port`, in a loop with a trip count.
  Value* final_count(const Site& s, std::size_t port) const;
};

/// The list at `port`, from the stacked items that the loop gave it. Those that it did not reach are zeros.
Value* collected(const Site& s, const LoopPlan& plan, std::size_t port, Value* items);

/// The results of a loop that is exactly an LSTM, a GRU or a simple RNN, by way of that operator; none for any other.
Values lower_recurrent(const Site& s, const LoopPlan& plan);

}  // namespace lathe::core::tensorflow
