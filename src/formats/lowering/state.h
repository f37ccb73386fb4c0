#pragma once

// What a model keeps from run to run becomes an input `NAME_in` and an output `NAME_out`.

#include <string>
#include <unordered_map>
#include <vector>

#include "formats/lowering/conversion.h"

namespace lathe::core::lowering {

/// Metadata of a converted model that has state: a JSON list of objects with `input`, `output` and `first`.
inline constexpr std::string_view kStateKey = "graphlathe.state";

/// Hands out the names of a model's inputs and outputs, each once.
class PortNames {
 public:
  std::string take(const std::string& wanted);

 private:
  std::unordered_map<std::string, int> taken_;  // Names, and how many others were made from each.
};

struct State {
  const Value* input;
  std::string output;
  Tensor first;  // None for zeros.
};

/// Tells the user how to feed the states, in the model's remarks and metadata.
void describe_states(Model& model, const std::vector<State>& states);

}  // namespace lathe::core::lowering
