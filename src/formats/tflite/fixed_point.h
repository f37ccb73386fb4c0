#pragma once

// The activations of LiteRT's integer LSTM, to the last bit. They are a few steps from the true functions, and a
// recurrence magnifies that.

#include <cstdint>
#include <vector>

namespace lathe::core::tflite {

/// Entry i is the function of i / 2^`fraction_bits`, in steps of 2^-15. The last entry holds for all larger i too.
/// There are 9 to 15 fraction bits.
std::vector<std::int16_t> sigmoid_table(int fraction_bits);
std::vector<std::int16_t> tanh_table(int fraction_bits);

}  // namespace lathe::core::tflite
