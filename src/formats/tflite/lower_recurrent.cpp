// Operators that keep their state in variable tensors.

#include <fmt/core.h>

#include <array>

#include "formats/lowering/arrays.h"
#include "formats/tflite/recurrence.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;

/// A bias or a vector of coefficients, which has a scale of its own. Null if omitted.
Value* vector_at(const Call& c, std::size_t port) {
  if (!given(c, port)) return nullptr;
  if (c.operand(port).element() != ElementType::Int32) return c.weights(port);
  const Quantization* quantization = quantization_of(c.operand(port), true);
  if (quantization == nullptr) refuse("an integer bias has no scale");
  return dequantize(c.b, c.raw(port), *quantization, true);
}

Value* activate(Builder& b, const Call& c, Value* x) {
  const std::string_view name = c.node.get_string("fused_activation_function", "NONE");
  if (name == "TANH") return b.op(Op::Tanh, {x});
  const std::optional<Bounds> bounds = bounds_of(name);
  if (!bounds) refuse(fmt::format("its activation is {}", name));
  return clamp(b, x, *bounds);
}

Value* plus(Builder& b, Value* x, Value* term) { return term != nullptr ? b.op(Op::Add, {x, term}) : x; }

Value* clipped(Builder& b, Value* x, float limit) { return limit > 0 ? clamp(b, x, {-limit, limit}) : x; }

/// The state at `port`, with a row for each of the batch. A file may give it any shape with that many elements.
Value* state_at(const Call& c, std::size_t port, Value* width) {
  return c.b.op(Op::Reshape, {c.real(port), c.b.concat({c.b.ints({-1}), width}, 0)});
}

void keep_state(Call& c, std::size_t port, Value* real) {
  c.update(port, reshape(c.b, real, shape_of(c.b, c.raw(port))));
}

/// One direction of a simple recurrence, whose weights, recurrent weights, bias and state start at port `first`.
Value* simple_recurrence(Call& c, std::size_t first, const Course& course) {
  Builder& b = c.b;
  Value* inputs = plus(b, b.op(Op::MatMul, {c.real(0), c.weights(first, {1, 0})}), vector_at(c, first + 2));
  Value* recurrent = c.weights(first + 1, {1, 0});
  const auto step = [&](Builder& inner, const Values& states, Value* input) {
    return Values{activate(inner, c, inner.op(Op::Add, {input, inner.op(Op::MatMul, {states[0], recurrent})}))};
  };
  const Values results = run_steps(b, course, {state_at(c, first + 3, sizes_of(b, recurrent, {0}))}, inputs, step);
  keep_state(c, first + 3, results[0]);
  return results[1];
}

/// One direction of an LSTM.
class Lstm {
 public:
  /// Its 17 weights and biases start at port `first`, its two states at `states`, and its 4 norms at `norms`.
  Lstm(Call& c, std::size_t first, std::size_t states, std::size_t norms) : c_(c), first_(first), states_(states) {
    if (c.flag("diagonal_recurrent_tensors")) refuse("its recurrent weights are diagonal");
    if (c.node.get_string("kernel_type", "FULL") != "FULL") refuse("it is of the BASIC kind");
    // Without weights of its own, the input gate is one minus the forget gate.
    if (given(c, first + kInputGate)) gates_.push_back(kInputGate);
    gates_.insert(gates_.end(), {kOutputGate, kForgetGate, kCellGate});
    for (const Gate gate : gates_) {
      if (gate != kCellGate) peepholes_[gate] = vector_at(c, first + lstm_port::kPeepholes + std::min(gate, kCellGate));
      biases_[gate] = vector_at(c, first + lstm_port::kBiases + gate);
      if (biases_[gate] == nullptr) refuse("a gate has no bias");
      norms_[gate] = vector_at(c, norms + gate);
    }
    if (given(c, first + lstm_port::kProjection)) {
      projection_ = c.weights(first + lstm_port::kProjection, {1, 0});
      projection_bias_ = vector_at(c, first + lstm_port::kProjection + 1);
    }
  }

  Value* lower(const Course& course) {
    Builder& b = c_.b;
    Value* weights = stacked(lstm_port::kWeights);
    Value* recurrent = stacked(lstm_port::kRecurrent);
    const Values states{state_at(c_, states_, sizes_of(b, recurrent, {1})),
                        state_at(c_, states_ + 1, sizes_of(b, biases_[kCellGate], {0}))};
    const Values results = course.is_sequence && is_standard() ? as_operator(course, weights, recurrent, states)
                                                               : as_steps(course, weights, recurrent, states);
    keep_state(c_, states_, results[0]);
    keep_state(c_, states_ + 1, results[1]);
    return results[2];
  }

 private:
  using ByGate = std::array<Value*, 4>;

  /// Whether ONNX's LSTM computes the same. Its `clip` is on the gates, where TFLite's is on the cell, and its kernel
  /// takes no empty batch.
  bool is_standard() const {
    const Shape* x = c_.operand(0).shape();
    if (c_.b.model().premises.empty_inputs && (x == nullptr || !at_most(1, element_count(*x)))) return false;
    return gates_.size() == 4 && c_.node.get_float("cell_clip", 0) <= 0 && projection_ == nullptr &&
           norms_ == ByGate{} && peepholes_ == ByGate{} && quantization_of(c_.operand(states_)) == nullptr &&
           c_.node.get_string("fused_activation_function") == "TANH" && static_size(biases_[kCellGate], 0);
  }

  /// The matrices of all gates, one above the other, in ONNX's order.
  Value* stacked(std::size_t group) const {
    Values parts;
    for (const Gate gate : gates_) parts.push_back(c_.weights(first_ + group + gate));
    return c_.b.concat(parts, 0);
  }

  Value* stacked_biases() const {
    Values parts;
    for (const Gate gate : gates_) parts.push_back(biases_[gate]);
    return c_.b.concat(parts, 0);
  }

  Values as_operator(const Course& course, Value* weights, Value* recurrent, const Values& states) const {
    Builder& b = c_.b;
    const Ints time_first = course.time_axis == 0 ? Ints{0, 1, 2} : Ints{1, 0, 2};
    const auto one_way = [&](Value* x) { return b.unsqueeze(x, {0}); };
    Value* bias = stacked_biases();
    const Node* node =
        b.node(Op::LSTM,
               {c_.real(0, time_first), one_way(weights), one_way(recurrent),
                one_way(b.concat({bias, fill_like(b, bias, 0)}, 0)), nullptr, one_way(states[0]), one_way(states[1])},
               {{"direction", std::string(course.backward ? "reverse" : "forward")},
                {"hidden_size", *static_size(biases_[kCellGate], 0)}},
               3);
    return {node->output(1), node->output(2), b.transpose(b.squeeze(node->output(0), {1}), time_first)};
  }

  Values as_steps(const Course& course, Value* weights, Value* recurrent, const Values& states) const {
    Builder& b = c_.b;
    Value* inputs = b.op(Op::MatMul, {c_.real(0), b.transpose(weights, {1, 0})});
    if (norms_ == ByGate{}) inputs = b.op(Op::Add, {inputs, stacked_biases()});
    return run_steps(b, course, states, inputs, [&](Builder& inner, const Values& before, Value* input) {
      return step(inner, inner.op(Op::Gemm, {before[0], recurrent, input}, {{"transB", std::int64_t{1}}}), before[1]);
    });
  }

  /// What goes into a gate's activation.
  Value* gate_input(Builder& b, Gate gate, Value* sum, Value* cell) const {
    if (peepholes_[gate] != nullptr) sum = b.op(Op::Add, {sum, b.op(Op::Mul, {cell, peepholes_[gate]})});
    if (norms_ == ByGate{}) return sum;
    if (norms_[gate] == nullptr) refuse("only some of its gates are normalised");
    constexpr double kEpsilon = 1e-8;
    Value* centred = b.op(Op::Sub, {sum, b.reduce(Op::ReduceMean, sum, {-1}, true)});
    Value* variance = b.reduce(Op::ReduceMean, b.op(Op::Mul, {centred, centred}), {-1}, true);
    Value* deviation = b.op(Op::Sqrt, {b.op(Op::Add, {variance, scalar_like(b, sum, kEpsilon)})});
    return b.op(Op::Add, {b.op(Op::Mul, {b.op(Op::Div, {centred, deviation}), norms_[gate]}), biases_[gate]});
  }

  /// The next output and cell, from the weighted sums of all gates.
  Values step(Builder& b, Value* sums, Value* cell) const {
    const Values parts = split_evenly(b, sums, 1, std::ssize(gates_));
    ByGate sum{};
    for (std::size_t i = 0; i < gates_.size(); ++i) sum[gates_[i]] = parts[i];
    const auto opening = [&](Gate gate) { return b.op(Op::Sigmoid, {gate_input(b, gate, sum[gate], cell)}); };
    Value* forget = opening(kForgetGate);
    Value* admit =
        sum[kInputGate] != nullptr ? opening(kInputGate) : b.op(Op::Sub, {scalar_like(b, forget, 1), forget});
    Value* fresh = b.op(Op::Mul, {admit, activate(b, c_, gate_input(b, kCellGate, sum[kCellGate], cell))});
    cell = clipped(b, b.op(Op::Add, {b.op(Op::Mul, {forget, cell}), fresh}), c_.node.get_float("cell_clip", 0));
    cell = rounded(b, cell, states_ + 1);
    Value* output = b.op(Op::Mul, {opening(kOutputGate), activate(b, c_, cell)});
    if (projection_ != nullptr) {
      output = plus(b, b.op(Op::MatMul, {output, projection_}), projection_bias_);
      output = clipped(b, output, c_.node.get_float("proj_clip", 0));
    }
    return {rounded(b, output, states_), cell};
  }

  /// A quantised state is rounded, and saturates, after every step.
  Value* rounded(Builder& b, Value* x, std::size_t port) const {
    const Quantization* quantization = quantization_of(c_.operand(port));
    if (quantization == nullptr) return x;
    x = quantize(b, x, *quantization, c_.operand(port).element(), {}, c_.as_float);
    return c_.as_float ? x : dequantize(b, x, *quantization, false);
  }

  Call& c_;
  std::size_t first_;
  std::size_t states_;
  std::vector<Gate> gates_;
  ByGate peepholes_{}, biases_{}, norms_{};
  Value* projection_ = nullptr;
  Value* projection_bias_ = nullptr;
};

Results rnn(Call& c) { return c.finish(simple_recurrence(c, 1, course_of(c)), 0, {}); }

Results lstm(Call& c) {
  if (Value* exact = integer_lstm(c)) return exact;
  return c.finish(Lstm(c, 1, 1 + lstm_port::kStates, 1 + lstm_port::kNorms).lower(course_of(c)), 0, {});
}

Results both_directions(const Call& c, Value* forward, Value* backward) {
  return c.flag("merge_outputs") ? Values{c.b.concat({forward, backward}, 2)} : Values{forward, backward};
}

Results bidirectional_rnn(Call& c) {
  if (given(c, 9)) refuse("it has an auxiliary input");
  Value* forward = simple_recurrence(c, 1, course_of(c));
  return both_directions(c, forward, simple_recurrence(c, 5, course_of(c, true)));
}

Results bidirectional_lstm(Call& c) {
  if (given(c, 39)) refuse("it has an auxiliary input");
  const std::size_t no_norms = c.node.inputs().size();
  Value* forward = Lstm(c, 1, 35, no_norms).lower(course_of(c));
  return both_directions(c, forward, Lstm(c, 18, 37, no_norms).lower(course_of(c, true)));
}

/// Each filter remembers its last responses and weighs them over time; `rank` filters add up to a unit.
Results svdf(Call& c) {
  Builder& b = c.b;
  const std::optional<Ints> dims = c.raw(2)->type.static_dims();
  const std::int64_t rank = c.integer("rank");
  if (!dims || dims->size() != 2 || rank < 1 || (*dims)[0] % rank != 0) refuse("its weights do not suit its rank");
  Value* memory = b.slice(b.reshape(c.real(4), {-1, (*dims)[0], (*dims)[1]}), {1}, {(*dims)[1]}, {2});
  Value* response = b.op(Op::Gemm, {c.real(0), c.weights(1)}, {{"transB", std::int64_t{1}}});
  keep_state(c, 4, b.concat({memory, b.unsqueeze(response, {2})}, 2));
  Value* weighted = b.op(Op::Mul, {b.reshape(c.real(4), {-1, (*dims)[0], (*dims)[1]}), c.weights(2)});
  Value* units = b.reduce(Op::ReduceSum, b.reshape(weighted, {0, (*dims)[0] / rank, -1}), {2}, false);
  units = plus(b, units, vector_at(c, 3));
  // LiteRT's integer kernel leaves the activation to the range of the result.
  return c.finish(quantization_of(c.result()) != nullptr ? units : activate(b, c, units), 0, {});
}

constexpr Lowering kRecurrentLowerings[] = {
    {"BIDIRECTIONAL_SEQUENCE_LSTM", Kind::Quantizes, bidirectional_lstm},
    {"BIDIRECTIONAL_SEQUENCE_RNN", Kind::Quantizes, bidirectional_rnn},
    {"LSTM", Kind::Quantizes, lstm},
    {"RNN", Kind::Quantizes, rnn},
    {"SVDF", Kind::Quantizes, svdf},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", Kind::Quantizes, lstm},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", Kind::Quantizes, rnn},
};

}  // namespace

bool given(const Call& c, std::size_t port) {
  const Tensor* constant = c.has(port) ? c.operand(port).constant() : nullptr;
  return c.has(port) && (constant == nullptr || constant->count() != 0);
}

Course course_of(const Call& c, bool backward) {
  const bool is_sequence = c.node.type().find("SEQUENCE") != std::string_view::npos;
  if (rank_of(c.raw(0)) != (is_sequence ? 3 : 2)) refuse("its input has the wrong rank");
  return {is_sequence, c.flag("time_major") ? 0 : 1, backward};
}

Values run_steps(Builder& b, const Course& course, const Values& states, Value* inputs, const ScanStep& step) {
  if (course.is_sequence) return scan(b, states, inputs, course.time_axis, course.backward, step);
  Values results = step(b, states, inputs);
  results.push_back(results[0]);
  return results;
}

std::span<const Lowering> recurrent_lowerings() { return kRecurrentLowerings; }

}  // namespace lathe::core::tflite
