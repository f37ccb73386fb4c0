// Operators that keep their state in variable tensors.

#include <fmt/core.h>

#include <array>

#include "formats/lowering/arrays.h"
#include "formats/tflite/recurrence.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;

/// A bias or a vector of coefficients, which has a scale of its own. Null if omitted.
Value* vector_at(const Site& s, std::size_t port) {
  if (!given(s, port)) return nullptr;
  if (s.operand(port).element() != ElementType::Int32) return s.weights(port);
  const Quantization* quantization = quantization_of(s.operand(port), true);
  if (quantization == nullptr) refuse("an integer bias has no scale");
  return dequantize(s.b, s.raw(port), *quantization, true);
}

Value* activate(Builder& b, const Site& s, Value* x) {
  const std::string_view name = s.text("fused_activation_function", "NONE");
  if (name == "TANH") return b.op(Op::Tanh, {x});
  const std::optional<Bounds> bounds = bounds_of(name);
  if (!bounds) refuse(fmt::format("its activation is {}", name));
  return clamp(b, x, *bounds);
}

Value* plus(Builder& b, Value* x, Value* term) { return term != nullptr ? b.op(Op::Add, {x, term}) : x; }

Value* clipped(Builder& b, Value* x, float limit) { return limit > 0 ? clamp(b, x, {-limit, limit}) : x; }

/// The state at `port`, with a row for each of the batch. A file may give it any shape with that many elements.
Value* state_at(const Site& s, std::size_t port, Value* width) {
  return s.b.op(Op::Reshape, {s.real(port), s.b.concat({s.b.ints({-1}), width}, 0)});
}

void keep_state(Site& s, std::size_t port, Value* real) {
  s.update(port, reshape(s.b, real, shape_of(s.b, s.raw(port))));
}

/// One direction of a simple recurrence, whose weights, recurrent weights, bias and state start at port `first`.
Value* simple_recurrence(Site& s, std::size_t first, const Course& course) {
  Builder& b = s.b;
  Value* inputs = plus(b, b.op(Op::MatMul, {s.real(0), s.weights(first, {1, 0})}), vector_at(s, first + 2));
  Value* recurrent = s.weights(first + 1, {1, 0});
  const auto step = [&](Builder& inner, const Values& states, Value* input) {
    return Values{activate(inner, s, inner.op(Op::Add, {input, inner.op(Op::MatMul, {states[0], recurrent})}))};
  };
  const Values results = run_steps(b, course, {state_at(s, first + 3, sizes_of(b, recurrent, {0}))}, inputs, step);
  keep_state(s, first + 3, results[0]);
  return results[1];
}

/// One direction of an LSTM.
class Lstm {
 public:
  /// Its 17 weights and biases start at port `first`, its two states at `states`, and its 4 norms at `norms`.
  Lstm(Site& s, std::size_t first, std::size_t states, std::size_t norms) : s_(s), first_(first), states_(states) {
    if (s.flag("diagonal_recurrent_tensors")) refuse("its recurrent weights are diagonal");
    if (s.text("kernel_type", "FULL") != "FULL") refuse("it is of the BASIC kind");
    // Without weights of its own, the input gate is one minus the forget gate.
    if (given(s, first + kInputGate)) gates_.push_back(kInputGate);
    gates_.insert(gates_.end(), {kOutputGate, kForgetGate, kCellGate});
    for (const Gate gate : gates_) {
      if (gate != kCellGate) peepholes_[gate] = vector_at(s, first + lstm_port::kPeepholes + std::min(gate, kCellGate));
      biases_[gate] = vector_at(s, first + lstm_port::kBiases + gate);
      if (biases_[gate] == nullptr) refuse("a gate has no bias");
      norms_[gate] = vector_at(s, norms + gate);
    }
    if (given(s, first + lstm_port::kProjection)) {
      projection_ = s.weights(first + lstm_port::kProjection, {1, 0});
      projection_bias_ = vector_at(s, first + lstm_port::kProjection + 1);
    }
  }

  Value* lower(const Course& course) {
    Builder& b = s_.b;
    Value* weights = stacked(lstm_port::kWeights);
    Value* recurrent = stacked(lstm_port::kRecurrent);
    const Values states{state_at(s_, states_, sizes_of(b, recurrent, {1})),
                        state_at(s_, states_ + 1, sizes_of(b, biases_[kCellGate], {0}))};
    const Values results = course.is_sequence && is_standard() ? as_operator(course, weights, recurrent, states)
                                                               : as_steps(course, weights, recurrent, states);
    keep_state(s_, states_, results[0]);
    keep_state(s_, states_ + 1, results[1]);
    return results.back();
  }

 private:
  using ByGate = std::array<Value*, 4>;

  /// Whether ONNX's LSTM computes the same. Its `clip` is on the gates, where TFLite's is on the cell, and its kernel
  /// takes no empty batch.
  bool is_standard() const {
    const Shape* x = s_.operand(0).shape();
    if (s_.b.model().premises.empty_inputs && (x == nullptr || !at_most(1, element_count(*x)))) return false;
    return gates_.size() == 4 && s_.number("cell_clip") <= 0 && projection_ == nullptr && norms_ == ByGate{} &&
           peepholes_ == ByGate{} && quantization_of(s_.operand(states_)) == nullptr &&
           s_.text("fused_activation_function") == "TANH" && static_size(biases_[kCellGate], 0);
  }

  /// The matrices of all gates, one above the other, in ONNX's order.
  Value* stacked(std::size_t group) const {
    Values parts;
    for (const Gate gate : gates_) parts.push_back(s_.weights(first_ + group + gate));
    return s_.b.concat(parts, 0);
  }

  Value* stacked_biases() const {
    Values parts;
    for (const Gate gate : gates_) parts.push_back(biases_[gate]);
    return s_.b.concat(parts, 0);
  }

  Values as_operator(const Course& course, Value* weights, Value* recurrent, const Values& states) const {
    Builder& b = s_.b;
    const Ints time_first = course.time_axis == 0 ? Ints{0, 1, 2} : Ints{1, 0, 2};
    const auto one_way = [&](Value* x) { return b.unsqueeze(x, {0}); };
    Value* bias = stacked_biases();
    const Node* node =
        b.node(Op::LSTM,
               {s_.real(0, time_first), one_way(weights), one_way(recurrent),
                one_way(b.concat({bias, fill_like(b, bias, 0)}, 0)), nullptr, one_way(states[0]), one_way(states[1])},
               {{"direction", std::string(course.backward ? "reverse" : "forward")},
                {"hidden_size", *static_size(biases_[kCellGate], 0)}},
               3);
    return {node->output(1), node->output(2), b.transpose(b.squeeze(node->output(0), {1}), time_first)};
  }

  Values as_steps(const Course& course, Value* weights, Value* recurrent, const Values& states) const {
    Builder& b = s_.b;
    Value* inputs = b.op(Op::MatMul, {s_.real(0), b.transpose(weights, {1, 0})});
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
    Value* fresh = b.op(Op::Mul, {admit, activate(b, s_, gate_input(b, kCellGate, sum[kCellGate], cell))});
    cell = clipped(b, b.op(Op::Add, {b.op(Op::Mul, {forget, cell}), fresh}), s_.number("cell_clip"));
    cell = rounded(b, cell, states_ + 1);
    Value* output = b.op(Op::Mul, {opening(kOutputGate), activate(b, s_, cell)});
    if (projection_ != nullptr) {
      output = plus(b, b.op(Op::MatMul, {output, projection_}), projection_bias_);
      output = clipped(b, output, s_.number("proj_clip"));
    }
    return {rounded(b, output, states_), cell};
  }

  /// A quantised state is rounded, and saturates, after every step.
  Value* rounded(Builder& b, Value* x, std::size_t port) const {
    const Quantization* quantization = quantization_of(s_.operand(port));
    if (quantization == nullptr) return x;
    x = quantize(b, x, *quantization, s_.operand(port).element(), {}, s_.as_float);
    return s_.as_float ? x : dequantize(b, x, *quantization, false);
  }

  Site& s_;
  std::size_t first_;
  std::size_t states_;
  std::vector<Gate> gates_;
  ByGate peepholes_{}, biases_{}, norms_{};
  Value* projection_ = nullptr;
  Value* projection_bias_ = nullptr;
};

Results rnn(Site& s) { return s.finish(simple_recurrence(s, 1, course_of(s)), 0, {}); }

Results lstm(Site& s) {
  if (Value* exact = integer_lstm(s)) return exact;
  return s.finish(Lstm(s, 1, 1 + lstm_port::kStates, 1 + lstm_port::kNorms).lower(course_of(s)), 0, {});
}

Results both_directions(const Site& s, Value* forward, Value* backward) {
  return s.flag("merge_outputs") ? Values{s.b.concat({forward, backward}, 2)} : Values{forward, backward};
}

Results bidirectional_rnn(Site& s) {
  if (given(s, 9)) refuse("it has an auxiliary input");
  Value* forward = simple_recurrence(s, 1, course_of(s));
  return both_directions(s, forward, simple_recurrence(s, 5, course_of(s, true)));
}

Results bidirectional_lstm(Site& s) {
  if (given(s, 39)) refuse("it has an auxiliary input");
  const std::size_t no_norms = s.node.inputs().size();
  Value* forward = Lstm(s, 1, 35, no_norms).lower(course_of(s));
  return both_directions(s, forward, Lstm(s, 18, 37, no_norms).lower(course_of(s, true)));
}

/// Each filter remembers its last responses and weighs them over time; `rank` filters add up to a unit.
Results svdf(Site& s) {
  Builder& b = s.b;
  const std::optional<Ints> dims = s.raw(2)->type.static_dims();
  const std::int64_t rank = s.integer("rank");
  if (!dims || dims->size() != 2 || rank < 1 || (*dims)[0] % rank != 0) refuse("its weights do not suit its rank");
  Value* memory = b.slice(b.reshape(s.real(4), {-1, (*dims)[0], (*dims)[1]}), {1}, {(*dims)[1]}, {2});
  Value* response = b.op(Op::Gemm, {s.real(0), s.weights(1)}, {{"transB", std::int64_t{1}}});
  keep_state(s, 4, b.concat({memory, b.unsqueeze(response, {2})}, 2));
  Value* weighted = b.op(Op::Mul, {b.reshape(s.real(4), {-1, (*dims)[0], (*dims)[1]}), s.weights(2)});
  Value* units = b.reduce(Op::ReduceSum, b.reshape(weighted, {0, (*dims)[0] / rank, -1}), {2}, false);
  units = plus(b, units, vector_at(s, 3));
  // LiteRT's integer kernel leaves the activation to the range of the result.
  return s.finish(quantization_of(s.result()) != nullptr ? units : activate(b, s, units), 0, {});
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

bool given(const Site& s, std::size_t port) {
  const Tensor* constant = s.has(port) ? s.operand(port).constant() : nullptr;
  return s.has(port) && (constant == nullptr || constant->count() != 0);
}

Course course_of(const Site& s, bool backward) {
  const bool is_sequence = s.node.type().find("SEQUENCE") != std::string_view::npos;
  if (rank_of(s.raw(0)) != (is_sequence ? 3 : 2)) refuse("its input has the wrong rank");
  return {is_sequence, s.flag("time_major") ? 0 : 1, backward};
}

Values run_steps(Builder& b, const Course& course, const Values& states, Value* inputs, const ScanStep& step) {
  if (course.is_sequence) return scan(b, states, inputs, course.time_axis, course.backward, step);
  Values results = step(b, states, inputs);
  results.push_back(results[0]);
  return results;
}

std::span<const Lowering> recurrent_lowerings() { return kRecurrentLowerings; }

}  // namespace lathe::core::tflite
