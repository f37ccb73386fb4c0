#pragma once

// Reads and writes of variables become plain data flow.

#include <vector>

#include "ir/graph.h"

namespace lathe::core::tensorflow {

/// A variable that a run writes. The output of its node stands for its value before the run.
struct Written {
  Node* variable;
  Value* last;
};

/// `graph` is a main graph without calls, whose lists are in the order of execution. Afterwards each read of a variable
/// is the value that it has there, which branches give out and loops carry. A write that cannot be followed stays.
std::vector<Written> thread_variables(Graph& graph);

}  // namespace lathe::core::tensorflow
