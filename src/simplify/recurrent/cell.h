#pragma once

// Reads the body of a Loop as one step of an LSTM, a GRU or a simple RNN. Exporters spell the gates in many ways, so
// each gate's argument is read as an affine function of the step's input and of the state, whichever nodes compute it.

#include <optional>
#include <string>
#include <vector>

#include "ops/builder.h"
#include "simplify/control/passes.h"

namespace lathe::core::simplify::recurrent {

using control::LoopView;

/// Thrown where the loop turns out to be something else.
struct Mismatch {};

void require(bool holds);

/// `input * on_input + state * on_state + bias`, in values from outside the loop. A part that is absent is null.
struct Affine {
  Value* on_input = nullptr;
  Value* on_state = nullptr;
  Value* bias = nullptr;
  /// In a GRU's candidate: the gate that multiplies the state's part, and whether it does so after the product,
  /// which then has a bias of its own.
  const Value* reset = nullptr;
  bool resets_after = false;
  Value* state_bias = nullptr;
};

struct Gate {
  std::string activation;
  Affine argument;
};

struct Cell {
  Op op;
  std::vector<Gate> gates;  // In ONNX's order.
  std::vector<std::string> activations;
  std::optional<std::size_t> memory_port;  // Of an LSTM.
  std::size_t state_port = 0;
  std::int64_t units = 0;
  const Node* input = nullptr;  // The Gather that takes a step's input.
  /// The Gather that says which rows take the step, while the others keep their states; null if all do.
  const Node* mask = nullptr;
  const Value* fresh = nullptr;  // The next state of the rows that take the step.
};

/// The cell whose state the loop carries at `port`. Its weights are cut out with `b`.
Cell read_cell(ops::Builder& b, const LoopView& loop, std::size_t port);

}  // namespace lathe::core::simplify::recurrent
