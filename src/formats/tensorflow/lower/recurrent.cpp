// Loops that are an LSTM, a GRU or a simple RNN. Keras and TF1's cells spell the gates in many ways, so each gate's
// argument is read as an affine function of the step's input and of the state, whichever nodes compute it.

#include <algorithm>

#include "formats/lowering/arrays.h"
#include "formats/tensorflow/lower/lists.h"
#include "formats/tensorflow/lower/loop_plan.h"
#include "formats/tensorflow/nodes.h"
#include "ops/ops.h"
#include "target/target.h"

namespace lathe::core::tensorflow {
namespace {

/// Thrown where the loop turns out to be something else.
struct Mismatch {};

void require(bool holds) {
  if (!holds) throw Mismatch{};
}

const Node& require_producer(const Value* value, std::initializer_list<std::string_view> ops) {
  const Node* node = producer_of(value, ops);
  require(node != nullptr);
  return *node;
}

/// `input * on_input + state * on_state + bias`, in lowered values. A part that is absent is null.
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
};

/// Reads the body of a loop as a cell whose state is the loop's value at `port`.
class CellReader {
 public:
  CellReader(const Site& s, const LoopPlan& plan, const Value* input, std::size_t port)
      : s_(s),
        body_(plan.body),
        input_(input),
        state_(plan.body.inputs()[port]),
        next_(plan.body.outputs()[port]),
        units_(static_size(s.in(port), 1).value_or(0)) {}

  Cell read() {
    require(units_ > 0);
    if (const Node* product = producer_of(next_, {"Mul"})) return either_order(*product, &CellReader::read_lstm);
    if (const Node* sum = producer_of(next_, {"Add", "AddV2"})) return either_order(*sum, &CellReader::read_gru);
    const Gate only = gate(next_);
    return {Op::RNN, {only}, {only.activation}};
  }

 private:
  Cell either_order(const Node& node, Cell (CellReader::*read_with)(const Value*, const Value*)) {
    try {
      return (this->*read_with)(node.input(0), node.input(1));
    } catch (const Mismatch&) {
      return (this->*read_with)(node.input(1), node.input(0));
    }
  }

  /// What `factor` is multiplied by to give `product`; null if it is not.
  static const Value* cofactor(const Value* product, const Value* factor) {
    const Node* node = producer_of(product, {"Mul"});
    if (node == nullptr) return nullptr;
    return node->input(0) == factor ? node->input(1) : node->input(1) == factor ? node->input(0) : nullptr;
  }

  /// c' = f * c + i * g, h' = o * act(c').
  Cell read_lstm(const Value* output_gate, const Value* squashed) {
    const Node& squash = require_producer(squashed, {"Sigmoid", "Tanh", "Relu"});
    const auto port = static_cast<std::size_t>(
        std::find(body_.outputs().begin(), body_.outputs().end(), squash.input(0)) - body_.outputs().begin());
    require(port < body_.inputs().size());
    const Node& sum = require_producer(squash.input(0), {"Add", "AddV2"});
    const std::size_t kept = cofactor(sum.input(0), body_.inputs()[port]) != nullptr ? 0 : 1;
    const Node& written = require_producer(sum.input(1 - kept), {"Mul"});
    const Gate forget = gate(cofactor(sum.input(kept), body_.inputs()[port]));
    const Gate output = gate(output_gate);
    Gate input = gate(written.input(0));
    Gate candidate = gate(written.input(1));
    if (input.activation != forget.activation) std::swap(input, candidate);
    require(input.activation == forget.activation && output.activation == forget.activation);
    return {Op::LSTM,
            {input, output, forget, candidate},
            {forget.activation, candidate.activation, std::string(squash.type())},
            port};
  }

  /// h' = z * h + (1 - z) * candidate.
  Cell read_gru(const Value* kept, const Value* written) {
    const Value* update = cofactor(kept, state_);
    const auto [rest, fresh] = operand_from(producer_of(written, {"Mul"}), {"Sub"});
    require(update != nullptr && rest != nullptr && rest->input(1) == update);
    const Value* one = outer(rest->input(0));
    require(one->rank() == 0U && one->constant_splat() == 1.0);
    const Gate candidate = gate(fresh, true);
    const Gate z = gate(update);
    const Gate r = gate(candidate.argument.reset);
    require(z.activation == r.activation);
    return {Op::GRU, {z, r, candidate}, {z.activation, candidate.activation}};
  }

  Gate gate(const Value* value, bool is_reset = false) {
    // TF1's GRU cell splits its gates after their activation.
    const Node* split = producer_of(value, {"Split"});
    const Node& activation = require_producer(split != nullptr ? split->input(1) : value, {"Sigmoid", "Tanh", "Relu"});
    Affine argument = affine(activation.input(0));
    if (split != nullptr) argument = split_part(*split, value->port(), argument);
    require(argument.on_input != nullptr && argument.on_state != nullptr && (argument.reset != nullptr) == is_reset);
    require(width(argument) == units_ && static_size(argument.on_state, 0) == units_);
    return {std::string(activation.type()), argument};
  }

  bool is_outer(const Value* value) const { return &value->graph() != &body_; }
  Value* outer(const Value* value) const {
    require(is_outer(value));
    return s_.lowered(value);
  }

  /// The number of columns, which all parts must agree on; a scalar bias has any.
  static std::int64_t width(const Affine& sum) {
    std::int64_t found = 0;
    for (const Value* part : {sum.on_input, sum.on_state, sum.bias, sum.state_bias}) {
      if (part == nullptr || part->rank() == 0U) continue;
      require(found == 0 || static_size(part, -1) == found);
      found = static_size(part, -1).value_or(0);
    }
    return found;
  }

  Affine affine(const Value* value) {
    constexpr int kMostSteps = 256;
    require(++steps_ < kMostSteps);
    if (is_outer(value)) {
      require(outer(value)->type.static_dims() && outer(value)->rank() <= 1U);
      return {.bias = outer(value)};
    }
    const Node& node =
        require_producer(value, {"Add", "AddV2", "BiasAdd", "MatMul", "Mul", "Split", "SplitV", "StridedSlice"});
    if (node.type() == "MatMul") return product(node);
    if (node.type() == "Mul") return reset_after(node);
    if (node.type() == "StridedSlice") return sliced(node);
    if (!node.type().starts_with("Split")) return sum(affine(node.input(0)), affine(node.input(1)));
    return split_part(node, value->port(), affine(node.input(node.type() == "Split" ? 1 : 0)));
  }

  Affine sum(Affine first, Affine second) const {
    if (second.on_state != nullptr) std::swap(first, second);
    require(second.on_state == nullptr && (first.on_input == nullptr || second.on_input == nullptr));
    require(width(first) == 0 || width(second) == 0 || width(first) == width(second));
    if (first.on_input == nullptr) first.on_input = second.on_input;
    first.bias = first.bias == nullptr    ? second.bias
                 : second.bias == nullptr ? first.bias
                                          : s_.op(Op::Add, {first.bias, second.bias});
    return first;
  }

  Affine product(const Node& node) const {
    Value* weights = outer(node.input(1));
    require(node.get_int("transpose_a", 0) == 0 && weights->rank() == 2U && weights->type.static_dims());
    if (node.get_int("transpose_b", 0) != 0) weights = s_.b.transpose(weights, {1, 0});
    const Value* operand = node.input(0);
    if (operand == input_) return {.on_input = weights};
    Affine result{.on_state = weights};
    if (const Node* both = producer_of(operand, {"ConcatV2"})) {
      const std::int64_t rows = *static_size(weights, 0);
      require(both->inputs().size() == 3 && both->input(0) == input_ && is_last_axis(both->input(2)) && rows > units_);
      result = {s_.b.slice(weights, {0}, {rows - units_}, {0}), s_.b.slice(weights, {rows - units_}, {rows}, {0})};
      operand = both->input(1);
    }
    result.reset = cofactor(operand, state_);
    require(operand == state_ || result.reset != nullptr);
    return result;
  }

  Affine reset_after(const Node& node) {
    const auto [reset, linear] = operand_from(&node, {"Sigmoid", "Tanh", "Relu"});
    require(reset != nullptr);
    const Affine inner = affine(linear);
    require(inner.on_input == nullptr && inner.on_state != nullptr && inner.reset == nullptr);
    return {.on_state = inner.on_state, .reset = reset->output(), .resets_after = true, .state_bias = inner.bias};
  }

  bool is_last_axis(const Value* axis) const {
    return known_ints(outer(axis)) == Ints{1} || known_ints(outer(axis)) == Ints{-1};
  }

  Affine columns(Affine all, std::int64_t first, std::int64_t last) const {
    require(all.reset == nullptr && first >= 0 && first < last && last <= width(all));
    for (Value** part : {&all.on_input, &all.on_state, &all.bias}) {
      if (*part != nullptr && (*part)->rank() != 0U) *part = s_.b.slice(*part, {first}, {last}, {rank_of(*part) - 1});
    }
    return all;
  }

  Affine split_part(const Node& node, std::size_t port, const Affine& all) const {
    const bool is_even = node.type() == "Split";
    require(is_last_axis(node.input(is_even ? 0 : 2)));
    const std::int64_t total = width(all);
    Ints sizes = is_even ? Ints(node.outputs().size(), total / std::ssize(node.outputs()))
                         : known_ints(outer(node.input(1))).value_or(Ints());
    std::int64_t given = 0;
    for (const std::int64_t size : sizes) given += std::clamp<std::int64_t>(size, 0, total);
    std::replace(sizes.begin(), sizes.end(), std::int64_t{-1}, total - given);
    require(port < sizes.size() &&
            std::all_of(sizes.begin(), sizes.end(), [&](std::int64_t size) { return size >= 0 && size <= total; }));
    std::int64_t first = 0;
    for (std::size_t i = 0; i < port; ++i) first += sizes[i];
    return columns(all, first, first + sizes[port]);
  }

  /// `x[:, first:last]`.
  Affine sliced(const Node& node) {
    const auto begin = known_ints(outer(node.input(1)));
    const auto end = known_ints(outer(node.input(2)));
    const std::int64_t open_begin = node.get_int("begin_mask", 0);
    const std::int64_t open_end = node.get_int("end_mask", 0);
    require(begin && end && begin->size() == 2 && end->size() == 2 && known_ints(outer(node.input(3))) == Ints{1, 1});
    require((open_begin & open_end & 1) != 0);
    for (const std::string_view mask : {"ellipsis_mask", "new_axis_mask", "shrink_axis_mask"})
      require(node.get_int(mask, 0) == 0);
    const Affine all = affine(node.input(0));
    return columns(all, (open_begin & 2) != 0 ? 0 : (*begin)[1], (open_end & 2) != 0 ? width(all) : (*end)[1]);
  }

  const Site& s_;
  const Graph& body_;
  const Value* input_;
  const Value* state_;
  const Value* next_;
  std::int64_t units_;
  int steps_ = 0;
};

bool starts_at_zero(const Site& s, std::size_t port) {
  const Node* filled = producer_of(s.node.input(port), {"Fill"});
  const Value* element = filled != nullptr ? s.lowered(filled->input(1)) : s.in(port);
  return element->constant_splat() == 0.0;
}

/// Null for a state of zeros, which is the default.
Value* initial_state(const Site& s, std::size_t port) {
  return starts_at_zero(s, port) ? nullptr : s.b.unsqueeze(s.in(port), {0});
}

Node* make_operator(const Site& s, const Cell& cell, Value* steps, std::size_t port) {
  const std::int64_t units = *static_size(s.in(port), 1);
  const auto whole_bias = [&](Value* bias) {
    return s.op(Op::Expand, {bias != nullptr ? bias : scalar_like(s.b, steps, 0), s.b.ints({units})});
  };
  Values on_input;
  Values on_state;
  Values biases;
  for (const Gate& gate : cell.gates) {
    on_input.push_back(gate.argument.on_input);
    on_state.push_back(gate.argument.on_state);
    biases.push_back(whole_bias(gate.argument.bias));
  }
  for (const Gate& gate : cell.gates) biases.push_back(whole_bias(gate.argument.state_bias));
  const auto matrix = [&](const Values& parts) {
    return s.b.unsqueeze(s.b.transpose(s.b.concat(parts, 1), {1, 0}), {0});
  };
  Values inputs{steps,   matrix(on_input),      matrix(on_state), s.b.unsqueeze(s.b.concat(biases, 0), {0}),
                nullptr, initial_state(s, port)};
  if (cell.memory_port) inputs.push_back(initial_state(s, *cell.memory_port));
  Attributes attributes{{"hidden_size", units}, {"activations", cell.activations}};
  if (cell.gates.back().argument.resets_after) attributes.emplace_back("linear_before_reset", std::int64_t{1});
  return s.b.node(cell.op, inputs, std::move(attributes), cell.memory_port ? 3 : 2);
}

/// What the loop gives at `port`, if the operator gives it too.
Value* result_at(const Site& s, const LoopPlan& plan, const Cell& cell, const Node& made, std::size_t state_port,
                 std::size_t port) {
  const Value* next_state = plan.body.outputs()[state_port];
  if (plan.roles[port] == LoopPlan::Role::Counter) return plan.final_count(s, port);
  if (port == state_port || port == cell.memory_port) return s.b.squeeze(made.output(port == state_port ? 1 : 2), {0});
  const auto write = item_write(plan.body.outputs()[port]->producer());
  require(write && write->item == next_state && write->list == plan.body.inputs()[port]);
  if (plan.roles[port] == LoopPlan::Role::Collector) return collected(s, plan, port, s.b.squeeze(made.output(0), {1}));
  // Without `return_sequences`, Keras overwrites a list of one item.
  const Value* size = blank_size(s, s.node.input(port));
  require(size != nullptr && known_ints(size) == Ints{1} && write->index != nullptr &&
          &write->index->graph() != &plan.body);
  require(known_ints(s.lowered(write->index)) == Ints{0});
  return made.output(1);
}

Values lower_with_state(const Site& s, const LoopPlan& plan, const ItemAccess& read, std::size_t port) {
  const auto is_state = [&](std::size_t at) {
    return s.in(at)->element() == ElementType::Float32 && s.in(at)->rank() == 2U;
  };
  require(is_state(port));
  const Cell cell = CellReader(s, plan, read.item, port).read();
  Value* steps = s.lowered(read.list);
  require(steps->rank() == 3U);
  for (const std::size_t at : {port, cell.memory_port.value_or(port)}) {
    // A state of one row would broadcast in the loop.
    require(is_state(at) && static_size(s.in(at), 1) == static_size(s.in(port), 1));
    require(static_size(s.in(at), 0) != 1 || static_size(steps, 1) == 1 || starts_at_zero(s, at));
    require(!never_equal(s.in(at)->shape()->front(), (*steps->shape())[1]));
  }
  if (ops::values_of(*plan.trip_count) != Shape{steps->shape()->front()}) {
    steps = s.b.op(Op::Slice, {steps, s.b.ints({0}), index_vector(s.b, plan.trip_count), s.b.ints({0})});
  }
  require(!s.b.model().premises.empty_inputs || target::default_target().empty_limit(cell.op).empty() ||
          at_most(1, element_count(*steps->shape())));
  const Node& made = *make_operator(s, cell, steps, port);
  Values results;
  for (std::size_t at = 0; at < plan.roles.size(); ++at) results.push_back(result_at(s, plan, cell, made, port, at));
  return results;
}

}  // namespace

Values lower_recurrent(const Site& s, const LoopPlan& plan) {
  if (plan.trip_count == nullptr || known_ints(plan.trip_count) == Ints{0}) return {};
  std::optional<ItemAccess> read;
  for (const Node* node : plan.body.nodes()) {
    if (changes_state(*node) || node->has_subgraphs()) return {};
    if (!read) read = item_read(node);
  }
  if (!read || &read->list->graph() == &plan.body || !plan.is_iteration(s, read->index)) return {};
  for (std::size_t port = 0; port < plan.roles.size(); ++port) {
    try {
      return lower_with_state(s, plan, *read, port);
    } catch (const Mismatch&) {
      continue;
    }
  }
  return {};
}

}  // namespace lathe::core::tensorflow
