#pragma once

// What the lowerings of recurrent operators share.

#include "formats/lowering/control_flow.h"
#include "formats/tflite/site.h"

namespace lathe::core::tflite {

/// The operands of an LSTM's gates are in this order.
enum Gate : std::uint8_t { kInputGate, kForgetGate, kCellGate, kOutputGate };

/// Where each group of an LSTM's operands starts, counted from its first weights. The cell gate has no peephole.
namespace lstm_port {
inline constexpr std::size_t kWeights = 0, kRecurrent = 4, kPeepholes = 8, kBiases = 11, kProjection = 15;
/// Only where there is one direction.
inline constexpr std::size_t kStates = 17, kNorms = 19;
}  // namespace lstm_port

/// Old converters wrote an empty tensor for an operand that is omitted.
bool given(const Site& s, std::size_t port);

/// How an operator goes through its input.
struct Course {
  bool is_sequence = true;
  std::int64_t time_axis = 0;
  bool backward = false;
};

Course course_of(const Site& s, bool backward = false);

/// Runs `step` over `inputs`. Gives the last states, and then the first of them as it was after each step.
Values run_steps(Builder& b, const Course& course, const Values& states, Value* inputs, const lowering::ScanStep& step);

/// The result of an int8 LSTM, bit for bit as LiteRT has it. Null for any other, and for one with peepholes, a
/// projection or layer normalisation.
Value* integer_lstm(Site& s);

}  // namespace lathe::core::tflite
