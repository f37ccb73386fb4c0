// The fused recurrent cells of TF1's `tf.contrib.rnn`.

#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "formats/lowering/images.h"
#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {
namespace {

Value* affine(const Site& s, Value* x, Value* state, Value* weights, Value* bias) {
  return s.op(Op::Add, {s.op(Op::MatMul, {s.b.concat({x, state}, 1), weights}), bias});
}

/// The node's inputs end with the weights, three peepholes and the bias. The results are in the order of its outputs.
Values lstm_step(const Site& s, Value* x, Value* memory, Value* state) {
  const Values parameters = s.inputs(s.node.inputs().size() - 5);
  Values gates = split_evenly(s.b, affine(s, x, state, parameters[0], parameters[4]), 1, 4);
  if (s.node.type() == "BlockLSTMV2") std::swap(gates[1], gates[2]);
  const auto gate = [&](Value* argument, Value* seen, Value* peephole) {
    return s.op(Op::Sigmoid,
                {s.flag("use_peephole") ? s.op(Op::Add, {argument, s.op(Op::Mul, {seen, peephole})}) : argument});
  };
  Value* input = gate(gates[0], memory, parameters[1]);
  Value* candidate = s.op(Op::Tanh, {gates[1]});
  Value* forget = gate(s.op(Op::Add, gates[2], s.number("forget_bias")), memory, parameters[2]);
  memory = s.op(Op::Add, {s.op(Op::Mul, {candidate, input}), s.op(Op::Mul, {memory, forget})});
  if (s.number("cell_clip") > 0) memory = s.b.clip(memory, -s.number("cell_clip"), s.number("cell_clip"));
  Value* output = gate(gates[3], memory, parameters[3]);
  Value* squashed = s.op(Op::Tanh, {memory});
  return {input, memory, forget, output, candidate, squashed, s.op(Op::Mul, {squashed, output})};
}

/// The steps from `seq_len_max` on are zeros.
Values lstm_block(const Site& s) {
  const LoopBody body = [&](Builder& b, const Values& states) {
    Values results =
        lstm_step({b, s.node, s.translation}, gather(b, s.in(1), b.graph().inputs()[0], 0), states[0], states[1]);
    results.insert(results.begin(), {results[1], results[6]});
    return results;
  };
  Values results = while_loop(s.b, {{s.in(2)}, {s.in(3)}}, {}, body, as_scalar(s.b, s.in(0)));
  results.erase(results.begin(), results.begin() + 2);
  for (Value*& result : results) {
    // A loop that never runs does not tell the shape of its items.
    result = reshape(s.b, result, s.b.concat({sizes_of(s.b, result, {0}), shape_of(s.b, s.in(2))}, 0));
    result = pad_to_length(s.b, result, sizes_of(s.b, s.in(1), {0}));
  }
  return results;
}

Values gru_step(const Site& s) {
  Value* state = s.in(1);
  Values results = split_evenly(s.b, s.op(Op::Sigmoid, {affine(s, s.in(0), state, s.in(2), s.in(4))}), 1, 2);
  Value* candidate = s.op(Op::Tanh, {affine(s, s.in(0), s.op(Op::Mul, {state, results[0]}), s.in(3), s.in(5))});
  results.push_back(candidate);
  results.push_back(s.op(Op::Add, {s.op(Op::Mul, {results[1], s.op(Op::Sub, {state, candidate})}), candidate}));
  return results;
}

constexpr Lowering kCellLowerings[] = {
    {"LSTMBlockCell", [](const Site& s) { return lstm_step(s, s.in(0), s.in(1), s.in(2)); }},
    {"BlockLSTM BlockLSTMV2", lstm_block},
    {"GRUBlockCell", gru_step},
};

}  // namespace

Lowerings cell_lowerings() { return kCellLowerings; }

}  // namespace lathe::core::tensorflow
