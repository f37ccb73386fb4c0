// LiteRT's LSTM on int8 numbers, with int16 gates and cell. Its integers are held in float64, where they are exact.

#include <algorithm>
#include <cmath>

#include "formats/lowering/arrays.h"
#include "formats/tflite/fixed_point.h"
#include "formats/tflite/recurrence.h"
#include "formats/tflite/tflite.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;
using enum ElementType;

constexpr std::size_t kFirstWeights = 1;
constexpr std::size_t kOutputState = kFirstWeights + lstm_port::kStates;
constexpr std::size_t kCellState = kOutputState + 1;

/// What goes into an activation has 12 fraction bits, and what comes out 15.
constexpr int kSumBits = 12;
constexpr int kGateBits = 15;
constexpr Bounds kInt16Range{-32768, 32767};
constexpr Bounds kInt8Range{-128, 127};

/// Round takes a tie to the even side. These move it up, or away from zero, and are too small to move anything else.
constexpr double kUpwards = 0x1p-26;
constexpr double kOutwards = 1 + 0x1p-40;

Value* numbers(Builder& b, const std::vector<double>& values) {
  return b.constant(Tensor::of({std::ssize(values)}, values));
}

Value* offset(Builder& b, Value* x, double term) { return term == 0 ? x : b.op(Op::Add, {x, numbers(b, {term})}); }
Value* rounded_product(Builder& b, Value* x, Value* y) { return b.op(Op::Round, {b.op(Op::Mul, {x, y})}); }

/// x * y / 2^bits.
Value* shifted_product(Builder& b, Value* x, Value* y, int bits) {
  return rounded_product(b, b.op(Op::Mul, {x, y}), numbers(b, {std::ldexp(kOutwards, -bits)}));
}

/// Multiplies along the last axis. LiteRT rounds twice: after a factor's mantissa, and after its negative exponent.
Value* rescaled(Builder& b, Value* x, const std::vector<float>& factors) {
  std::vector<double> mantissas;
  std::vector<double> powers;
  for (const float factor : factors) {
    int exponent = 0;
    const double mantissa = std::frexp(factor, &exponent);
    mantissas.push_back(std::ldexp(mantissa, std::max(exponent, 0)));
    powers.push_back(std::ldexp(kOutwards, std::min(exponent, 0)));
  }
  x = b.op(Op::Round, {offset(b, b.op(Op::Mul, {x, numbers(b, mantissas)}), kUpwards)});
  return rounded_product(b, x, numbers(b, powers));
}

/// An activation is symmetric about its value at 0, so its table covers one side.
Value* looked_up(Builder& b, Value* x, Value* table, double centre = 0) {
  Value* index = clamp(b, b.op(Op::Abs, {x}), {.high = static_cast<double>(*static_size(table, 0) - 1)});
  Value* height = offset(b, b.cast(b.op(Op::Gather, {table, b.cast(index, Int32)}), Float64), -centre);
  Value* result = offset(b, b.op(Op::Mul, {b.op(Op::Sign, {x}), height}), centre);
  return centre == 0 ? result : b.op(Op::Round, {result});
}

class IntegerLstm {
 public:
  explicit IntegerLstm(Site& s) : s_(s), cells_(static_size(s.raw(weights_port(kOutputGate)), 0).value_or(0)) {
    if (given(s, weights_port(kInputGate))) gates_.push_back(kInputGate);
    gates_.insert(gates_.end(), {kForgetGate, kOutputGate, kCellGate});
    const double bits = -std::log2(steps_at(kCellState, Int16).scales[0]);
    if (!(bits > 8.5 && bits < 15.5) || std::abs(bits - std::round(bits)) > 1e-3) {
      refuse("the scale of its cell is no power of two from 2^-15 to 2^-9");
    }
    cell_bits_ = static_cast<int>(std::lround(bits));
    const auto table = [&](const std::vector<std::int16_t>& entries) {
      return s.b.constant(Tensor::of({std::ssize(entries)}, entries));
    };
    sigmoid_ = table(sigmoid_table(kSumBits));
    gate_tanh_ = table(tanh_table(kSumBits));
    cell_tanh_ = table(tanh_table(cell_bits_));
  }

  Value* lower() {
    Builder& b = s_.b;
    const auto state = [&](std::size_t port) { return b.reshape(b.cast(s_.raw(port), Float64), {-1, cells_}); };
    Values biases;
    for (const Gate gate : gates_) biases.push_back(s_.raw(kFirstWeights + lstm_port::kBiases + gate));
    Value* sums = b.op(Op::Add, {products(b, b.cast(s_.raw(0), Float64), 0, lstm_port::kWeights),
                                 b.cast(b.concat(biases, 0), Float64)});
    sums = clamp(b, rescaled(b, sums, factors(0, lstm_port::kWeights)), kInt16Range);
    const Values results =
        run_steps(b, course_of(s_), {state(kOutputState), state(kCellState)}, sums,
                  [&](Builder& inner, const Values& before, Value* input) { return step(inner, before, input); });
    for (const std::size_t port : {kOutputState, kCellState}) {
      Value* last = b.cast(results[port - kOutputState], s_.raw(port)->element());
      s_.store(port, reshape(b, last, shape_of(b, s_.raw(port))));
    }
    return b.cast(results[2], Int8);
  }

 private:
  static std::size_t weights_port(Gate gate, std::size_t group = lstm_port::kWeights) {
    return kFirstWeights + group + gate;
  }

  const Quantization& steps_at(std::size_t port, ElementType type = Int8) const {
    const Quantization* quantization = quantization_of(s_.operand(port));
    if (quantization == nullptr || quantization->scales.size() != 1 || s_.operand(port).element() != type) {
      refuse("its operands are not int8 with one scale each, and an int16 cell");
    }
    return *quantization;
  }

  /// `x` is quantised as the operand at `source` is.
  Value* products(Builder& b, Value* x, std::size_t source, std::size_t group) const {
    Values parts;
    for (const Gate gate : gates_) {
      Value* weights = s_.raw(weights_port(gate, group));
      if (weights->constant() == nullptr || weights->rank() != 2U || static_size(weights, 0) != cells_) {
        refuse("its weights are not constant matrices with a row for each cell");
      }
      parts.push_back(weights);
    }
    Value* weights = s_.b.cast(s_.b.transpose(s_.b.concat(parts, 0), {1, 0}), Float64);
    return b.op(Op::MatMul, {offset(b, x, -static_cast<double>(steps_at(source).zero_points[0])), weights});
  }

  std::vector<float> factors(std::size_t source, std::size_t group) const {
    std::vector<float> result;
    for (const Gate gate : gates_) {
      const float scale = steps_at(weights_port(gate, group)).scales[0] * steps_at(source).scales[0];
      result.insert(result.end(), cells_, std::ldexp(scale, kSumBits));
    }
    return result;
  }

  Bounds cell_range() const {
    const double limit = std::floor(s_.number("cell_clip") / steps_at(kCellState, Int16).scales[0]);
    return limit >= 1 ? Bounds{-std::min(limit, kInt16Range.high), std::min(limit, kInt16Range.high)} : kInt16Range;
  }

  Values step(Builder& b, const Values& states, Value* input) const {
    constexpr double kOne = (1 << kGateBits) - 1;
    Value* sums = products(b, states[0], kOutputState, lstm_port::kRecurrent);
    sums = b.op(Op::Add, {rescaled(b, sums, factors(kOutputState, lstm_port::kRecurrent)), input});
    const std::int64_t count = std::ssize(gates_) - 1;
    const Values parts = b.split(clamp(b, sums, kInt16Range), 1, {count * cells_, cells_});
    const Values openings = split_evenly(b, looked_up(b, parts[0], sigmoid_, kOne / 2), 1, count);
    Value* forget = openings[count - 2];
    Value* admit = gates_[0] == kInputGate ? openings[0] : b.op(Op::Sub, {numbers(b, {kOne}), forget});
    Value* fresh = shifted_product(b, admit, looked_up(b, parts[1], gate_tanh_), 2 * kGateBits - cell_bits_);
    Value* cell = clamp(b, b.op(Op::Add, {shifted_product(b, forget, states[1], kGateBits), fresh}), cell_range());

    Value* output = b.op(Op::Mul, {openings[count - 1], looked_up(b, cell, cell_tanh_)});
    output =
        rescaled(b, output, {static_cast<float>(std::ldexp(1.0, -2 * kGateBits) / s_.node.get_float(kHiddenScale, 1))});
    return {clamp(b, offset(b, output, static_cast<double>(s_.integer(kHiddenZeroPoint))), kInt8Range), cell};
  }

  Site& s_;
  std::int64_t cells_;
  std::vector<Gate> gates_;  // Those with a sigmoid come first.
  int cell_bits_ = 0;
  Value* sigmoid_ = nullptr;
  Value* gate_tanh_ = nullptr;
  Value* cell_tanh_ = nullptr;
};

}  // namespace

Value* integer_lstm(Site& s) {
  if (s.as_float || s.operand(0).element() != Int8 || s.node.attribute(kHiddenScale) == nullptr) return nullptr;
  for (const std::size_t extra :
       {lstm_port::kPeepholes + kForgetGate, lstm_port::kProjection, lstm_port::kNorms + kForgetGate}) {
    if (given(s, kFirstWeights + extra)) return nullptr;
  }
  return IntegerLstm(s).lower();
}

}  // namespace lathe::core::tflite
