#include "simplify/recurrent/cell.h"

#include <algorithm>

#include "ops/ops.h"

namespace lathe::core::simplify::recurrent {
namespace {

bool is_activation(const Node* node) {
  return node != nullptr && (node->is(Op::Sigmoid) || node->is(Op::Tanh) || node->is(Op::Relu));
}

/// The producer of `value`, which must be `op` on two operands.
const Node& binary(const Value* value, Op op) {
  const Node* node = value != nullptr ? value->producer(op) : nullptr;
  require(node != nullptr && node->inputs().size() == 2 && node->input(0) != nullptr && node->input(1) != nullptr);
  return *node;
}

/// What `factor` is multiplied by to give `product`; null if it is not.
const Value* cofactor(const Value* product, const Value* factor) {
  const Node* node = product->producer(Op::Mul);
  if (node == nullptr) return nullptr;
  return node->input(0) == factor ? node->input(1) : node->input(1) == factor ? node->input(0) : nullptr;
}

/// 0 where it is not known.
std::int64_t last_size(const Value* value) {
  return value != nullptr && value->rank() > 0U ? value->shape()->back().number().value_or(0) : 0;
}

/// The number of columns, which all parts must agree on; a scalar bias has any.
std::int64_t width(const Affine& sum) {
  std::int64_t found = 0;
  for (const Value* part : {sum.on_input, sum.on_state, sum.bias, sum.state_bias}) {
    if (part == nullptr || part->rank() == 0U) continue;
    require(found == 0 || last_size(part) == found);
    found = last_size(part);
  }
  return found;
}

bool is_last_axis(std::int64_t axis) { return axis == 1 || axis == -1; }

class CellReader {
 public:
  CellReader(ops::Builder& b, const LoopView& loop, std::size_t port)
      : b_(b), loop_(loop), port_(port), state_(loop.argument(port)), units_(last_size(loop.initial(port))) {}

  Cell read() {
    require(units_ > 0);
    if (const Node* choice = loop_.next(port_)->producer(Op::Where)) {
      mask_ = step_of(choice->input(0));
      require(mask_ != nullptr && last_size(mask_->output()) == 1);
    }
    const Value* fresh = fresh_value(port_);
    require(fresh != nullptr);
    Cell cell = fresh->producer(Op::Mul) != nullptr   ? either_order(binary(fresh, Op::Mul), &CellReader::read_lstm)
                : fresh->producer(Op::Add) != nullptr ? either_order(binary(fresh, Op::Add), &CellReader::read_gru)
                                                      : read_rnn(fresh);
    cell.state_port = port_;
    cell.units = units_;
    cell.input = input_;
    cell.mask = mask_;
    cell.fresh = fresh;
    return cell;
  }

 private:
  bool is_outer(const Value* value) const { return &value->graph() != &loop_.body; }

  /// The Gather that takes `value` from a sequence of matrices, at the number of the iteration; or null.
  const Node* step_of(const Value* value) const {
    const Node* gather = value != nullptr ? value->producer(Op::Gather) : nullptr;
    if (gather == nullptr || gather->input(0) == nullptr || gather->input(1) == nullptr) return nullptr;
    const Value* index = gather->input(1);
    while (index->producer(Op::Cast) != nullptr && is_integer(index->element()) && bit_width(index->element()) >= 32)
      index = index->producer()->input(0);
    const bool fits = index == loop_.body.inputs()[0] && index->rank() == 0U && is_outer(gather->input(0)) &&
                      gather->input(0)->rank() == 3U;
    return fits ? gather : nullptr;
  }

  /// What the carried value at `port` becomes in the rows that take the step; null unless the others keep theirs.
  const Value* fresh_value(std::size_t port) const {
    if (mask_ == nullptr) return loop_.next(port);
    const Node* choice = loop_.next(port)->producer(Op::Where);
    const bool keeps =
        choice != nullptr && choice->input(0) == mask_->output() && choice->input(2) == loop_.argument(port);
    return keeps ? choice->input(1) : nullptr;
  }

  Cell either_order(const Node& node, Cell (CellReader::*read_with)(const Value*, const Value*)) {
    try {
      return (this->*read_with)(node.input(0), node.input(1));
    } catch (const Mismatch&) {
      return (this->*read_with)(node.input(1), node.input(0));
    }
  }

  Cell read_rnn(const Value* fresh) {
    const Gate only = gate(fresh);
    return {Op::RNN, {only}, {only.activation}};
  }

  /// c' = f * c + i * g, h' = o * act(c').
  Cell read_lstm(const Value* output_gate, const Value* squashed) {
    const Node* squash = squashed->producer();
    require(is_activation(squash));
    std::size_t port = 0;
    while (port < loop_.carried && fresh_value(port) != squash->input(0)) ++port;
    require(port < loop_.carried);
    const Node& sum = binary(squash->input(0), Op::Add);
    const std::size_t kept = cofactor(sum.input(0), loop_.argument(port)) != nullptr ? 0 : 1;
    const Node& written = binary(sum.input(1 - kept), Op::Mul);
    const Gate forget = gate(cofactor(sum.input(kept), loop_.argument(port)));
    const Gate output = gate(output_gate);
    Gate input = gate(written.input(0));
    Gate candidate = gate(written.input(1));
    if (input.activation != forget.activation) std::swap(input, candidate);
    require(input.activation == forget.activation && output.activation == forget.activation);
    return {Op::LSTM,
            {input, output, forget, candidate},
            {forget.activation, candidate.activation, std::string(squash->type())},
            port};
  }

  /// h' = z * h + (1 - z) * candidate.
  Cell read_gru(const Value* kept, const Value* written) {
    const Value* update = cofactor(kept, state_);
    const Node& product = binary(written, Op::Mul);
    const std::size_t side = product.input(0)->producer(Op::Sub) != nullptr ? 0 : 1;
    const Node& rest = binary(product.input(side), Op::Sub);
    const Tensor* one = rest.input(0)->constant();
    require(rest.input(1) == update && one != nullptr && one->count() == 1 && one->rank() <= 2 && one->splat() == 1.0);
    const Gate candidate = gate(product.input(1 - side), true);
    const Gate z = gate(update);
    const Gate r = gate(candidate.argument.reset);
    require(z.activation == r.activation);
    return {Op::GRU, {z, r, candidate}, {z.activation, candidate.activation}};
  }

  Gate gate(const Value* value, bool is_reset = false) {
    require(value != nullptr);
    // Some cells split their gates after the activation.
    const Node* split = value->producer(Op::Split);
    const Node* activation = (split != nullptr ? split->input(0) : value)->producer();
    require(is_activation(activation));
    Affine argument = affine(activation->input(0));
    if (split != nullptr) argument = split_part(*split, value->port(), argument);
    require(argument.on_input != nullptr && argument.on_state != nullptr && (argument.reset != nullptr) == is_reset);
    require(width(argument) == units_ && argument.on_state->shape()->front() == units_);
    return {std::string(activation->type()), argument};
  }

  Affine affine(Value* value) {
    constexpr int kMostSteps = 256;
    require(value != nullptr && ++steps_ < kMostSteps);
    if (is_outer(value)) return {.bias = bias(value)};
    const Node* node = value->producer();
    switch (node != nullptr ? node->op() : Op::Other) {
      case Op::Add: return sum(affine(node->input(0)), affine(node->input(1)));
      case Op::MatMul: return product(*node);
      case Op::Gemm: return node->input(2) != nullptr ? sum(product(*node), affine(node->input(2))) : product(*node);
      case Op::Mul: return reset_after(binary(value, Op::Mul));
      case Op::Slice: return sliced(*node);
      case Op::Split: return split_part(*node, value->port(), affine(node->input(0)));
      default: throw Mismatch{};
    }
  }

  /// As a scalar or a vector.
  Value* bias(Value* value) const {
    const std::optional<Ints> dims = value->type.static_dims();
    require(dims && (dims->size() < 2 || (dims->size() == 2 && dims->front() == 1)));
    if (dims->size() == 2) value = b_.squeeze(value, {0});
    return last_size(value) == 1 && units_ != 1 ? b_.squeeze(value, {0}) : value;
  }

  Affine sum(Affine first, Affine second) const {
    if (second.on_state != nullptr) std::swap(first, second);
    require(second.on_state == nullptr && (first.on_input == nullptr || second.on_input == nullptr));
    require(width(first) == 0 || width(second) == 0 || width(first) == width(second));
    if (first.on_input == nullptr) first.on_input = second.on_input;
    first.bias = first.bias == nullptr    ? second.bias
                 : second.bias == nullptr ? first.bias
                                          : b_.op(Op::Add, {first.bias, second.bias});
    return first;
  }

  bool is_input(const Value* value) {
    const Node* step = step_of(value);
    if (step != nullptr && input_ == nullptr) input_ = step;
    return step != nullptr && step == input_;
  }

  Affine product(const Node& node) {
    const Value* operand = node.input(0);
    Value* weights = node.input(1);
    require(operand != nullptr && weights != nullptr && is_outer(weights) && weights->rank() == 2U &&
            weights->type.static_dims());
    require(node.get_int("transA", 0) == 0 && node.get_float("alpha", 1) == 1 && node.get_float("beta", 1) == 1);
    if (node.get_int("transB", 0) != 0) weights = b_.transpose(weights, {1, 0});
    if (is_input(operand)) return {.on_input = weights};
    Affine result{.on_state = weights};
    if (const Node* both = operand->producer(Op::Concat)) {
      const std::int64_t rows = weights->type.static_dims()->front();
      require(both->inputs().size() == 2 && is_input(both->input(0)) && is_last_axis(both->get_int("axis", 0)) &&
              rows > units_);
      result = {b_.slice(weights, {0}, {rows - units_}, {0}), b_.slice(weights, {rows - units_}, {rows}, {0})};
      operand = both->input(1);
    }
    result.reset = cofactor(operand, state_);
    require(operand == state_ || result.reset != nullptr);
    return result;
  }

  Affine reset_after(const Node& node) {
    const std::size_t side = is_activation(node.input(0)->producer()) ? 0 : 1;
    const Affine inner = affine(node.input(1 - side));
    require(inner.on_input == nullptr && inner.on_state != nullptr && inner.reset == nullptr);
    return {.on_state = inner.on_state, .reset = node.input(side), .resets_after = true, .state_bias = inner.bias};
  }

  Affine columns(Affine all, std::int64_t first, std::int64_t count) const {
    require(all.reset == nullptr && first >= 0 && count > 0 && first <= width(all) - count);
    for (Value** part : {&all.on_input, &all.on_state, &all.bias}) {
      if (*part != nullptr && (*part)->rank() != 0U) *part = b_.slice(*part, {first}, {first + count}, {-1});
    }
    return all;
  }

  Affine split_part(const Node& node, std::size_t port, const Affine& all) const {
    require(is_last_axis(node.get_int("axis", 0)));
    std::int64_t first = 0;
    for (std::size_t i = 0; i < port; ++i) {
      require(last_size(node.output(i)) > 0);
      first += last_size(node.output(i));
    }
    return columns(all, first, last_size(node.output(port)));
  }

  /// `x[:, first:last]`.
  Affine sliced(const Node& node) {
    const auto starts = ops::ints_of(node, "starts", 1);
    const auto axes = ops::ints_of(node, "axes", 3);
    const auto steps = ops::ints_of(node, "steps", 4);
    require(starts && starts->size() == 1 && axes && axes->size() == 1 && is_last_axis(axes->front()));
    require(steps == Ints{} || steps == Ints{1});
    const Affine all = affine(node.input(0));
    return columns(all, starts->front() + (starts->front() < 0 ? width(all) : 0), last_size(node.output()));
  }

  ops::Builder& b_;
  const LoopView& loop_;
  std::size_t port_;
  const Value* state_;
  std::int64_t units_;
  const Node* input_ = nullptr;
  const Node* mask_ = nullptr;
  int steps_ = 0;
};

}  // namespace

void require(bool holds) {
  if (!holds) throw Mismatch{};
}

Cell read_cell(ops::Builder& b, const LoopView& loop, std::size_t port) { return CellReader(b, loop, port).read(); }

}  // namespace lathe::core::simplify::recurrent
