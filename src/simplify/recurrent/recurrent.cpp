// A Loop that is exactly a recurrent layer becomes that operator.
//
// A mask may leave out any steps of a row, where ONNX can only end a row early. So each row's steps are moved to the
// front, and each output is then taken from the last step that its row took.

#include "simplify/recurrent/recurrent.h"

#include <algorithm>

#include "ops/ops.h"
#include "ops/structural/control_flow.h"
#include "simplify/recurrent/cell.h"

namespace lathe::core::simplify {
namespace recurrent {
namespace {

using enum ElementType;
using rewrite::Rewriter;

bool is_zeros(const Value* value) {
  const Node* fill = value->producer(Op::ConstantOfShape);
  if (fill == nullptr) return value->constant_splat() == 0.0;
  const Tensor* element = fill->get<Tensor>("value");
  return element == nullptr || element->splat() == 0.0;
}

/// Zeros, or the tensor without elements that stands for an item of a list before it is written.
bool is_blank(const Value* value) {
  return is_zeros(value) || (value->shape() != nullptr && element_count(*value->shape()) == 0);
}

/// Inference gives no shape where sizes contradict each other, as they may in a loop that cannot run.
Value* with_three_axes(Value* value) {
  require(value->rank() == 3U);
  return value;
}

class Layer {
 public:
  Layer(Rewriter& b, const LoopView& loop, Cell cell) : b_(b), loop_(loop), cell_(std::move(cell)) {
    steps_ = sequence_of(*cell_.input);
    require(steps_->element() == Float32);
    require(!b.model().premises.empty_inputs || b.target().empty_limit(cell_.op).empty() ||
            at_most(1, element_count(*steps_->shape())));
    if (cell_.mask != nullptr) mask_ = sequence_of(*cell_.mask);
    agree_on_rows();
    if (mask_ != nullptr) move_steps_to_front();
    make_operator();
  }

  /// What the loop gives at `port`.
  Value* result(std::size_t port) {
    const Value* item = loop_.next(port);
    if (port >= loop_.carried) return at_each_step(item);
    if (port == cell_.memory_port) return last_memory();
    const Node* view = item->producer();
    if (view == nullptr || !ops::has_trait(*view, ops::kReshapes)) return at_last_step(item, loop_.initial(port));
    require(is_blank(loop_.initial(port)) || at_most(1, steps_->shape()->front()));
    require(view->input(1) == nullptr || view->input(1)->constant() != nullptr);
    return b_.like(*view, {at_last_step(view->input(0), loop_.initial(port)), view->input(1)});
  }

 private:
  /// All that a Gather takes in the course of the loop, with time as the first axis.
  Value* sequence_of(const Node& gather) const {
    const std::int64_t axis = gather.get_int("axis", 0);
    require(axis >= -3 && axis < 3);
    Ints perm{0, 1, 2};
    std::rotate(perm.begin(), perm.begin() + (axis + 3) % 3, perm.begin() + (axis + 3) % 3 + 1);
    Value* all = with_three_axes(b_.transpose(gather.input(0), perm));
    Value* count = loop_.node.input(0);
    const Dim trips = ops::values_of(*count).value_or(Shape(1)).at(0);
    const Dim length = all->shape()->front();
    if (trips == length) return all;
    // The operators need a step, so only an empty sequence may leave them without one.
    const Node* least = count->producer(Op::Min);
    const auto is_enough = [&](const Value* limit) {
      const Dim number = ops::values_of(*limit).value_or(Shape(1)).at(0);
      return number == length || at_most(1, number) || at_most(min(length, 1), number) ||
             b_.ranges().of(*limit).low >= 1;
    };
    require(is_enough(count) || (least != nullptr && std::ranges::all_of(least->inputs(), is_enough)));
    return with_three_axes(b_.op(Op::Slice, {all, b_.ints({0}), b_.reshape(count, {1}), b_.ints({0})}));
  }

  Value* size_of(Value* x, std::int64_t axis) const {
    return b_.op(Op::Gather, {b_.op(Op::Shape, {x}), b_.ints({axis})});
  }

  /// In the loop one row stands for all, and the operators do not broadcast.
  void agree_on_rows() {
    const auto widen_steps = [&](Value* other, std::int64_t axis) {
      const Dim& rows = (*other->shape())[axis];
      if (rows == 1 || rows == (*steps_->shape())[1]) return;
      steps_ = with_three_axes(b_.op(Op::Expand, {steps_, b_.concat({size_of(other, axis), b_.ints({1})}, 0)}));
    };
    for (const std::size_t port : {cell_.state_port, cell_.memory_port.value_or(cell_.state_port)}) {
      Value* state = loop_.initial(port);
      require(state->rank() == 2U && state->shape()->back() == cell_.units);
      widen_steps(state, 0);
    }
    if (mask_ == nullptr) return;
    widen_steps(mask_, 1);
    if (!((*mask_->shape())[1] == (*steps_->shape())[1]))
      mask_ = with_three_axes(b_.op(Op::Expand, {mask_, rows_by(1)}));
  }

  Value* rows_by(std::int64_t columns) const { return b_.concat({size_of(steps_, 1), b_.ints({columns})}, 0); }

  /// A first state with an axis in front; null for zeros, which is the default.
  Value* first_state(Value* state) const {
    if (is_zeros(state)) return nullptr;
    if (!(state->shape()->front() == (*steps_->shape())[1])) state = b_.op(Op::Expand, {state, rows_by(cell_.units)});
    return b_.unsqueeze(state, {0});
  }

  /// `x[indices[t, row], row]`, for indices with a last axis of size 1.
  Value* taken(Value* x, Value* indices, std::int64_t columns) const {
    return b_.op(Op::GatherElements, {x, b_.op(Op::Expand, {indices, b_.ints({columns})})},
                 {{"axis", std::int64_t{0}}});
  }

  /// TopK keeps the order of equal elements.
  void move_steps_to_front() {
    Value* flags = b_.cast(mask_, Int32);
    Value* order = b_.node(Op::TopK, {flags, size_of(flags, 0)}, {{"axis", std::int64_t{0}}}, 2)->output(1);
    steps_ = with_three_axes(taken(steps_, order, cell_.gates[0].argument.on_input->type.static_dims()->front()));
    counts_ = b_.op(Op::CumSum, {flags, b_.scalar(Int64, 0)});
  }

  Value* last_of(Value* sequence) const { return b_.op(Op::Gather, {sequence, b_.scalar(Int64, -1)}); }

  void make_operator() {
    const auto whole_bias = [&](Value* bias) {
      return b_.op(Op::Expand, {bias != nullptr ? bias : b_.scalar(Float32, 0), b_.ints({cell_.units})});
    };
    Values on_input;
    Values on_state;
    Values biases;
    for (const Gate& gate : cell_.gates) {
      on_input.push_back(gate.argument.on_input);
      on_state.push_back(gate.argument.on_state);
      biases.push_back(whole_bias(gate.argument.bias));
    }
    for (const Gate& gate : cell_.gates) biases.push_back(whole_bias(gate.argument.state_bias));
    const auto matrix = [&](const Values& parts) {
      return b_.unsqueeze(b_.transpose(b_.concat(parts, 1), {1, 0}), {0});
    };
    // Only the last memory cannot be had from the outputs of the steps.
    const bool needs_lengths =
        mask_ != nullptr && cell_.memory_port && control::is_used(loop_.node.output(*cell_.memory_port));
    Values inputs{steps_,
                  matrix(on_input),
                  matrix(on_state),
                  b_.unsqueeze(b_.concat(biases, 0), {0}),
                  needs_lengths ? b_.squeeze(last_of(counts_), {1}) : nullptr,
                  first_state(loop_.initial(cell_.state_port))};
    if (cell_.memory_port) inputs.push_back(first_state(loop_.initial(*cell_.memory_port)));
    Attributes attributes{{"hidden_size", cell_.units}, {"activations", cell_.activations}};
    if (cell_.gates.back().argument.resets_after) attributes.emplace_back("linear_before_reset", std::int64_t{1});
    made_ = b_.node(cell_.op, inputs, std::move(attributes), cell_.memory_port ? 3 : 2);
  }

  /// The state after the last step that each row took, which is `first` until it has taken one. Null means zeros.
  Value* held(Value* outputs, Value* first) const {
    Value* all = first != nullptr ? b_.concat({first, outputs}, 0) : b_.pad(outputs, {1, 0, 0, 0, 0, 0});
    return taken(all, counts_, cell_.units);
  }

  /// The values that `item` of the body has, stacked.
  Value* at_each_step(const Value* item) const {
    Value* outputs = b_.squeeze(made_->output(0), {1});
    if (mask_ == nullptr) {
      require(item == cell_.fresh);
      return outputs;
    }
    const Node* choice = item->producer(Op::Where);
    require(choice != nullptr && choice->input(0) == cell_.mask->output() && choice->input(1) == cell_.fresh);
    const Value* otherwise = choice->input(2);
    const auto fits = [&](const Value* x) {
      const Shape* fresh = cell_.fresh->shape();
      return x->shape() != nullptr && ((fresh != nullptr && broadcasts_into(*x->shape(), *fresh)) ||
                                       broadcasts_into(*x->shape(), {(*steps_->shape())[1], cell_.units}));
    };
    if (is_zeros(otherwise) && fits(otherwise))
      return b_.op(Op::Where, {mask_, held(outputs, nullptr), b_.scalar(Float32, 0)});
    for (std::size_t port = 0; port < loop_.carried; ++port) {
      if (loop_.argument(port) != otherwise || loop_.next(port) != item) continue;
      Value* first = loop_.initial(port);
      require(first->rank() == 2U && first->shape()->back() == cell_.units);
      require(port == cell_.state_port || fits(first) ||
              first->shape()->front() == loop_.initial(cell_.state_port)->shape()->front());
      return held(outputs, first_state(first));
    }
    throw Mismatch{};
  }

  Value* at_last_step(const Value* item, Value* first) const {
    if (mask_ != nullptr) return last_of(at_each_step(item));
    require(item == cell_.fresh);
    return last_state(1, first);
  }

  /// The operator's `output`, without a mask. After an empty sequence that is zeros, where the loop gives
  /// `first`. A GRU refuses such a sequence.
  Value* last_state(std::size_t output, Value* first) const {
    Value* last = b_.squeeze(made_->output(output), {0});
    if (cell_.op == Op::GRU || is_blank(first) || at_most(1, steps_->shape()->front())) return last;
    require(first == loop_.initial(cell_.state_port) ||
            first == loop_.initial(cell_.memory_port.value_or(cell_.state_port)));
    return b_.op(Op::Where, {b_.cast(size_of(steps_, 0), Bool), last, first});
  }

  /// Runtimes give zeros for a row without steps.
  Value* last_memory() const {
    if (mask_ == nullptr) return last_state(2, loop_.initial(*cell_.memory_port));
    Value* memory = b_.squeeze(made_->output(2), {0});
    return b_.op(Op::Where, {b_.cast(last_of(counts_), Bool), memory, loop_.initial(*cell_.memory_port)});
  }

  Rewriter& b_;
  const LoopView& loop_;
  Cell cell_;
  Value* steps_ = nullptr;   // [time, rows, features]
  Value* mask_ = nullptr;    // [time, rows, 1], or null.
  Value* counts_ = nullptr;  // Of the same shape: how many steps each row has taken so far.
  const Node* made_ = nullptr;
};

bool runs_its_count(const LoopView& loop) {
  const auto is_true = [](const Value* condition) { return ops::structural::truth_of(condition) == true; };
  const Value* count = loop.node.input(0);
  const Value* enters = loop.node.input(1);
  const Value* again = loop.body.outputs()[0];
  return count != nullptr && count->rank() == 0U && !(count->constant_splat().value_or(1) < 1) &&
         (enters == nullptr || is_true(enters)) && (is_true(again) || again == loop.body.inputs()[1]);
}

bool recognise(Node& node, Rewriter& rewriter) {
  constexpr int kOldestOpset = 13;
  constexpr std::size_t kMostCarried = 16;
  const auto loop = LoopView::of(node);
  if (!loop || rewriter.opset() < kOldestOpset || loop->carried > kMostCarried || !runs_its_count(*loop) ||
      !ops::is_deterministic(node))
    return false;
  for (std::size_t state = 0; state < loop->carried; ++state) {
    try {
      Layer layer(rewriter, *loop, read_cell(rewriter, *loop, state));
      Values results;
      for (const Value* output : node.outputs())
        results.push_back(control::is_used(output) ? layer.result(results.size()) : nullptr);
      return rewriter.replace(node, results);
    } catch (const Mismatch&) {
      continue;
    }
  }
  return false;
}

}  // namespace
}  // namespace recurrent

rewrite::Rewrite recurrent_layers() {
  return {"recurrent-layers", "Replace a Loop that is an LSTM, a GRU or a simple RNN by that operator",
          Math::Safe,         rewrite::Phase::Fusion,
          {Op::Loop},         recurrent::recognise};
}

}  // namespace lathe::core::simplify
