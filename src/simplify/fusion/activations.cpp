// Gelu, HardSigmoid, HardSwish, Softplus, Mish and Swish.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/registry.h"
#include "simplify/fusion/pattern.h"

namespace lathe::core::simplify::fusion {
namespace {

/// x * (offset + slope * anchor).
struct Gate {
  Value* x;
  double offset;
  double slope;
  Node* end;
  Nodes nodes;

  bool is(double wanted_offset, double wanted_slope) const {
    return is_near(offset, wanted_offset, x->element()) && is_near(slope, wanted_slope, x->element());
  }
  /// `value` as a polynomial in x, if all that computes it belongs to the gate.
  std::optional<Cubic> argument(Value* value) {
    const auto cubic = as_cubic(value, x, nodes);
    return cubic && is_function_of(*x, nodes, *end) ? cubic : std::nullopt;
  }
};

/// The ways in which the anchor's output gates a value, shortest first.
std::vector<Gate> gates_around(Node& anchor) {
  std::vector<Gate> gates;
  for (Node* end : possible_ends(anchor)) {
    if (!end->is(Op::Mul) && !end->is(Op::Div)) continue;
    const Product product = as_product(end->output());
    if (product.above.size() != 2 || !product.below.empty()) continue;
    for (const std::size_t side : {0, 1}) {
      const Line line = as_line(product.above[side]);
      if (line.base != anchor.output()) continue;
      Gate gate{product.above[1 - side], product.coefficient * line.offset, product.coefficient * line.scale, end,
                product.nodes};
      add_nodes(gate.nodes, line.nodes);
      gate.nodes.push_back(&anchor);
      gates.push_back(std::move(gate));
    }
  }
  return gates;
}

bool is_near_cubic(const std::optional<Cubic>& found, const Cubic& wanted, ElementType type) {
  return found && std::equal(found->begin(), found->end(), wanted.begin(),
                             [type](double a, double b) { return is_near(a, b, type); });
}

// Gelu: x/2 * (1 + erf(x/sqrt 2)), or x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3))).

constexpr double kTanhScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubeScale = 0.044715;

std::optional<Gate> match_gelu(Node& anchor) {
  for (Gate& gate : gates_around(anchor)) {
    // Both functions are odd, and with Erfc the formula comes as 1 - erf(-x/sqrt 2).
    const double sign = gate.slope < 0 ? -1 : 1;
    const Cubic wanted = anchor.is(Op::Erf) ? Cubic{0, sign / std::numbers::sqrt2}
                                            : Cubic{0, sign * kTanhScale, 0, sign * kTanhScale * kCubeScale};
    if (gate.is(0.5, sign * 0.5) && is_near_cubic(gate.argument(anchor.input(0)), wanted, gate.x->element()))
      return gate;
  }
  return std::nullopt;
}

/// Whether the nodes stand in an order that ONNX Runtime fuses.
bool is_spelt_for_runtime(const Node& anchor, const Gate& gelu) {
  const Node* plus_one = sole_user(anchor, Op::Add);
  const Node* times = plus_one != nullptr ? sole_user(*plus_one, Op::Mul) : nullptr;
  if (times == nullptr || !gelu.end->is(Op::Mul)) return false;
  const Value* factor = other_input(*times, plus_one->output());
  const bool halved_first = times == gelu.end && factor->producer(Op::Mul) != nullptr;
  if (anchor.is(Op::Erf)) {
    return gelu.nodes.size() == 5 && anchor.input(0)->producer(Op::Div) != nullptr &&
           (halved_first || factor == gelu.x);
  }
  const auto count = [&](Op op) {
    return std::count_if(gelu.nodes.begin(), gelu.nodes.end(), [op](const Node* node) { return node->is(op); });
  };
  return halved_first && anchor.input(0)->producer(Op::Mul) != nullptr && count(Op::Pow) == 1 && count(Op::Mul) == 4;
}

bool respell_gelu(const Node& anchor, const Gate& gelu, Rewriter& rewriter) {
  if (is_spelt_for_runtime(anchor, gelu) || gelu.nodes.size() < (anchor.is(Op::Erf) ? 5U : 8U)) return false;
  Spelling s(rewriter);
  Value* x = gelu.x;
  Value* argument = nullptr;
  if (anchor.is(Op::Erf)) {
    argument = s.op(Op::Div, x, std::numbers::sqrt2);
  } else {
    argument = s.op(Op::Mul, s.op(Op::Add, {x, s.op(Op::Mul, s.op(Op::Pow, x, 3), kCubeScale)}), kTanhScale);
  }
  Value* gate = s.op(Op::Add, s.op(anchor.op(), {argument}), 1);
  // ONNX Runtime also fuses a Gelu with its bias, and then wants these orders.
  if (anchor.is(Op::Erf)) return s.replace(*gelu.end, s.op(Op::Mul, s.op(Op::Mul, {x, gate}), 0.5));
  return s.replace(*gelu.end, s.op(Op::Mul, {s.op(Op::Mul, x, 0.5), gate}));
}

// HardSigmoid: min(max(alpha * x + beta, 0), 1).

/// A value held between two numbers.
struct Clamp {
  Value* x;
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  Nodes nodes;

  /// Takes in the node that gives `x`, if it sets a bound that is still open.
  bool absorb() {
    Node* node = x->producer();
    if (node == nullptr) return false;
    Value* input = node->input(0);
    std::optional<double> from = -HUGE_VAL;
    std::optional<double> to = HUGE_VAL;
    if (node->is(Op::Relu)) {
      from = 0;
    } else if (node->is(Op::Clip)) {
      from = node->input(1) != nullptr ? scalar(node->input(1)) : node->get_float("min", -HUGE_VALF);
      to = node->input(2) != nullptr ? scalar(node->input(2)) : node->get_float("max", HUGE_VALF);
    } else if ((node->is(Op::Min) || node->is(Op::Max)) && node->inputs().size() == 2) {
      if (scalar(input)) input = node->input(1);
      (node->is(Op::Max) ? from : to) = scalar(other_input(*node, input));
    } else {
      return false;
    }
    if (!from || !to || (*from != -HUGE_VAL && low != -HUGE_VAL) || (*to != HUGE_VAL && high != HUGE_VAL)) return false;
    if (*from != -HUGE_VAL) low = *from;
    if (*to != HUGE_VAL) high = *to;
    x = input;
    nodes.push_back(node);
    return true;
  }
};

Value* hard_sigmoid(Rewriter& rewriter, Value* x, double alpha, double beta) {
  return rewriter.op(Op::HardSigmoid, {x}, {{"alpha", static_cast<float>(alpha)}, {"beta", static_cast<float>(beta)}});
}

// Swish: x * sigmoid(alpha * x).

std::optional<std::pair<Gate, double>> match_swish(Node& anchor) {
  for (Gate& gate : gates_around(anchor)) {
    const auto cubic = gate.is(0, 1) ? gate.argument(anchor.input(0)) : std::nullopt;
    if (cubic && *cubic == Cubic{0, (*cubic)[1]}) return std::pair(gate, (*cubic)[1]);
  }
  return std::nullopt;
}

/// Replaces x * anchor(...), where `through` are the nodes from x to the anchor, by the operator `fused`.
bool fuse_self_gated(Node& anchor, Value* x, const Nodes& through, Op fused, Rewriter& rewriter) {
  Node* end = sole_user(anchor, Op::Mul);
  if (end == nullptr || other_input(*end, anchor.output()) != x) return false;
  Nodes nodes = {&anchor, end};
  add_nodes(nodes, through);
  return rewriter.can_run(fused, x->element()) && is_closed(nodes, *end) &&
         rewriter.replace(*end, rewriter.op(fused, {x}));
}

/// Where(x > threshold, x, Softplus(x)) guards against an overflow that the operator does not have.
bool drop_softplus_threshold(Node& softplus, Rewriter& rewriter) {
  Value* x = softplus.input(0);
  Node* where = sole_user(softplus, Op::Where);
  Node* greater = where != nullptr && where->input(1) == x ? where->input(0)->producer(Op::Greater) : nullptr;
  // From 20 on the two differ by less than a float32 shows.
  return greater != nullptr && greater->input(0) == x && scalar(greater->input(1)) >= 20 &&
         x->element() != ElementType::Float64 && rewriter.target().objection(softplus).empty() &&
         is_function_of(*x, {greater, where}, *where) && rewriter.replace(*where, softplus.output());
}

}  // namespace

bool fuse_gelu(Node& anchor, Rewriter& rewriter) {
  const auto gelu = match_gelu(anchor);
  if (!gelu) return false;
  if (!rewriter.can_run(Op::Gelu, gelu->x->element())) return respell_gelu(anchor, *gelu, rewriter);
  Attributes attributes;
  if (anchor.is(Op::Tanh)) attributes.emplace_back("approximate", std::string("tanh"));
  return rewriter.replace(*gelu->end, rewriter.op(Op::Gelu, {gelu->x}, attributes));
}

bool fuse_hard_sigmoid(Node& anchor, Rewriter& rewriter) {
  Clamp clamp{anchor.output()};
  if (!clamp.absorb()) return false;
  if (std::isinf(clamp.low) || std::isinf(clamp.high)) clamp.absorb();
  if (clamp.low != 0 || !(clamp.high > 0) || std::isinf(clamp.high)) return false;
  const Line line = as_line(clamp.x);
  const ElementType type = line.base->element();
  const double alpha = line.scale / clamp.high;
  const double beta = line.offset / clamp.high;
  // A scale far from 1 would lose its range or its digits in a float attribute.
  if (!(std::fabs(alpha) > 1e-4 && std::fabs(alpha) < 1e4 && std::fabs(beta) < 16)) return false;

  // The scaling to 1 may come after a product with another value, as in x * Relu6(x + 3) / 6.
  for (Node* end : possible_ends(anchor)) {
    Product product = as_product(end->output());
    const auto clamped = std::find(product.above.begin(), product.above.end(), anchor.output());
    if (clamped == product.above.end() || product.above.size() > 2 || !product.below.empty()) continue;
    product.above.erase(clamped);
    add_nodes(product.nodes, clamp.nodes);
    add_nodes(product.nodes, line.nodes);
    if (!is_near(product.coefficient * clamp.high, 1, type) || product.nodes.size() <= 1 + product.above.size() ||
        !is_function_of(*line.base, product.nodes, *end) ||
        std::any_of(product.above.begin(), product.above.end(), [&](Value* factor) { return factor != line.base; })) {
      continue;
    }
    Value* gate = hard_sigmoid(rewriter, line.base, alpha, beta);
    return rewriter.replace(*end, product.above.empty() ? gate : rewriter.op(Op::Mul, {line.base, gate}));
  }
  return false;
}

bool fuse_hard_swish(Node& anchor, Rewriter& rewriter) {
  Value* x = anchor.input(0);
  return is_near(ops::get_float(anchor, "alpha"), 1.0 / 6, x->element()) &&
         is_near(ops::get_float(anchor, "beta"), 0.5, x->element()) &&
         fuse_self_gated(anchor, x, {}, Op::HardSwish, rewriter);
}

bool fuse_softplus(Node& anchor, Rewriter& rewriter) {
  if (anchor.is(Op::Softplus)) return drop_softplus_threshold(anchor, rewriter);
  Line line = as_line(anchor.input(0));
  Node* exp = line.base->producer(Op::Exp);
  if (exp == nullptr || line.scale != 1 || line.offset != (anchor.is(Op::Log) ? 1 : 0)) return false;
  // Where the Exp overflows, the formula is infinite and the operator is not. A Tanh makes 1 of both.
  const bool may_differ = rewriter.ordinary_ranges().facts(*exp->output()).range.may_be_infinite() &&
                          sole_user(anchor, Op::Tanh) == nullptr;
  if (may_differ && rewriter.math() != Math::Fast && !rewriter.forced()) return false;
  add_nodes(line.nodes, {exp, &anchor});
  return is_function_of(*exp->input(0), line.nodes, anchor) &&
         rewriter.replace(anchor, rewriter.op(Op::Softplus, {exp->input(0)}));
}

bool fuse_mish(Node& anchor, Rewriter& rewriter) {
  Node* softplus = anchor.input(0)->producer(Op::Softplus);
  return softplus != nullptr && fuse_self_gated(anchor, softplus->input(0), {softplus}, Op::Mish, rewriter);
}

bool fuse_swish(Node& anchor, Rewriter& rewriter) {
  const auto swish = match_swish(anchor);
  if (!swish || !rewriter.can_run(Op::Swish, swish->first.x->element())) return false;
  const auto& [gate, alpha] = *swish;
  return rewriter.replace(*gate.end, rewriter.op(Op::Swish, {gate.x}, {{"alpha", static_cast<float>(alpha)}}));
}

Nodes fusible_activation(Node& anchor) {
  if (anchor.is(Op::Sigmoid)) {
    const auto swish = match_swish(anchor);
    return swish ? swish->first.nodes : Nodes();
  }
  const auto gelu = match_gelu(anchor);
  return gelu ? gelu->nodes : Nodes();
}

}  // namespace lathe::core::simplify::fusion
