#include "simplify/fusion/pattern.h"

#include <algorithm>
#include <cmath>

#include "ops/axes.h"
#include "ops/registry.h"

namespace lathe::core::simplify::fusion {
namespace {

/// No part of a pattern has more nodes in a row, and the bound keeps a match's cost constant.
constexpr std::size_t kLongest = 6;
constexpr double kLargestOffset = 1e4;

bool has(const Nodes& nodes, const Node* node) { return std::find(nodes.begin(), nodes.end(), node) != nodes.end(); }

void multiply(Product& product, Value* value, bool inverted, bool is_top) {
  if (const auto number = scalar(value)) {
    product.coefficient *= inverted ? 1 / *number : *number;
    return;
  }
  Node* node = value->producer();
  const bool open = node != nullptr && (is_top || value->uses().size() == 1) && product.nodes.size() < kLongest;
  if (!open || !(node->is(Op::Mul) || node->is(Op::Div) || node->is(Op::Reciprocal) || node->is(Op::Neg))) {
    (inverted ? product.below : product.above).push_back(value);
    return;
  }
  product.nodes.push_back(node);
  if (node->is(Op::Neg)) product.coefficient = -product.coefficient;
  multiply(product, node->input(0), inverted != node->is(Op::Reciprocal), false);
  if (node->input(1) != nullptr) multiply(product, node->input(1), inverted != node->is(Op::Div), false);
}

/// One node's arithmetic with a scalar.
std::optional<Line> as_step(const Node& node) {
  if (node.is(Op::Neg)) return Line{node.input(0), -1};
  if (!node.is(Op::Add) && !node.is(Op::Sub) && !node.is(Op::Mul) && !node.is(Op::Div)) return std::nullopt;
  const bool scalar_first = !scalar(node.input(1));
  const auto number = scalar(node.input(scalar_first ? 0 : 1));
  if (!number || (scalar_first && node.is(Op::Div))) return std::nullopt;
  Value* base = node.input(scalar_first ? 1 : 0);
  // A larger term masks or rounds, which joining it with another would undo.
  if ((node.is(Op::Add) || node.is(Op::Sub)) && !(std::fabs(*number) <= kLargestOffset)) return std::nullopt;
  if (node.is(Op::Add)) return Line{base, 1, *number};
  if (node.is(Op::Sub)) return scalar_first ? Line{base, -1, *number} : Line{base, 1, -*number};
  return Line{base, node.is(Op::Mul) ? *number : 1 / *number};
}

std::optional<Cubic> times(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (i + j < result.size()) {
        result[i + j] += a[i] * b[j];
      } else if (a[i] != 0 && b[j] != 0) {
        return std::nullopt;
      }
    }
  }
  return result;
}

std::optional<Cubic> expand(Value* value, const Value* x, Nodes& nodes, std::size_t depth) {
  if (value == x) return Cubic{0, 1};
  if (const auto number = scalar(value))
    return std::fabs(*number) <= kLargestOffset ? std::optional(Cubic{*number}) : std::nullopt;
  Node* node = value->producer();
  constexpr std::array kOperators = {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Neg, Op::Pow};
  if (node == nullptr || depth == kLongest || std::count(kOperators.begin(), kOperators.end(), node->op()) == 0) {
    return std::nullopt;
  }
  if (!has(nodes, node)) nodes.push_back(node);
  auto a = expand(node->input(0), x, nodes, depth + 1);
  if (!a) return std::nullopt;
  if (node->is(Op::Neg)) return times(*a, {-1});
  if (node->is(Op::Div)) {
    const auto divisor = scalar(node->input(1));
    return divisor ? times(*a, {1 / *divisor}) : std::nullopt;
  }
  if (node->is(Op::Pow)) {
    const auto exponent = node->input(1)->constant_splat();
    const auto square = exponent && node->input(1)->constant()->count() == 1 ? times(*a, *a) : std::nullopt;
    if (exponent == 2) return square;
    return square && exponent == 3 ? times(*square, *a) : std::nullopt;
  }
  const auto b = expand(node->input(1), x, nodes, depth + 1);
  if (!b) return std::nullopt;
  if (node->is(Op::Mul)) return times(*a, *b);
  for (std::size_t i = 0; i < a->size(); ++i) (*a)[i] += node->is(Op::Add) ? (*b)[i] : -(*b)[i];
  return a;
}

}  // namespace

std::optional<double> scalar(const Value* value) {
  const Tensor* tensor = value != nullptr ? value->constant() : nullptr;
  return tensor != nullptr && tensor->count() == 1 && is_float(tensor->type()) ? tensor->splat() : std::nullopt;
}

bool is_near(double found, double wanted, ElementType type) {
  double tolerance = 4e-6;
  if (type == ElementType::Float64) tolerance = 1e-14;
  if (type == ElementType::Float16) tolerance = 1e-3;
  if (type == ElementType::BFloat16) tolerance = 8e-3;
  return std::fabs(found - wanted) <= tolerance * std::fabs(wanted);
}

Value* other_input(const Node& node, const Value* input) { return node.input(node.input(0) == input ? 1 : 0); }

Node* sole_user(const Node& node, Op op) {
  Node* user = node.output() != nullptr ? node.output()->sole_user() : nullptr;
  return user != nullptr && user->is(op) && &user->graph() == &node.graph() ? user : nullptr;
}

Nodes possible_ends(Node& node) {
  Nodes ends = {&node};
  while (ends.size() < kLongest) {
    Node* user = ends.back()->output()->sole_user();
    if (user == nullptr || user->output() == nullptr || &user->graph() != &node.graph()) break;
    ends.push_back(user);
  }
  return ends;
}

bool works_on_last_axis(const Node& node) {
  const auto axis = ops::axis_of(node);
  return axis ? *axis + 1 == node.input(0)->rank() : ops::get_int(node, "axis") == -1;
}

bool is_closed(const Nodes& nodes, const Node& end) {
  const auto is_inner = [&](const Value* value) {
    return value == nullptr ||
           std::all_of(value->uses().begin(), value->uses().end(), [&](Use use) { return has(nodes, use.node); });
  };
  return std::all_of(nodes.begin(), nodes.end(), [&](const Node* node) {
    return node == &end ||
           (&node->graph() == &end.graph() && std::all_of(node->outputs().begin(), node->outputs().end(), is_inner));
  });
}

bool is_function_of(const Value& x, const Nodes& nodes, const Node& end) {
  for (const Node* node : nodes) {
    for (const Value* input : node->inputs()) {
      const Tensor* constant = input != nullptr ? input->constant() : nullptr;
      if (constant != nullptr && constant->rank() > x.rank().value_or(0)) return false;
    }
  }
  return is_float(x.element()) && is_closed(nodes, end);
}

Product as_product(Value* value) {
  Product product;
  multiply(product, value, false, true);
  return product;
}

Line as_line(Value* value) {
  Line line{value};
  while (line.nodes.size() < kLongest && line.base->producer() != nullptr && line.base->uses().size() == 1) {
    const auto step = as_step(*line.base->producer());
    if (!step || !std::isfinite(step->scale + step->offset)) break;
    line.nodes.push_back(line.base->producer());
    line.offset += line.scale * step->offset;
    line.scale *= step->scale;
    line.base = step->base;
  }
  return line;
}

std::optional<Cubic> as_cubic(Value* value, const Value* x, Nodes& nodes) { return expand(value, x, nodes, 0); }

Value* Spelling::note(Value* result) {
  if (result->producer() != nullptr) nodes_.push_back(result->producer());
  return result;
}

bool Spelling::replace(Node& old, Value* value) {
  if (!rewriter_.replace(old, value)) return false;
  rewriter_.keep_whole(nodes_);
  return true;
}

Value* size_of_axis(Rewriter& rewriter, Value* value, std::size_t axis) {
  const Dim size = (*value->shape())[axis];
  if (const auto number = size.number()) return rewriter.ints({*number});
  const auto read = [&](Value* source, std::int64_t start) {
    return rewriter.op(Op::Shape, {source}, {{"end", start + 1}, {"start", start}});
  };
  const Graph& main = rewriter.model().graph();
  if (main.encloses(rewriter.graph())) {
    constexpr std::size_t kMostInputs = 256;  // So that fusing stays linear where each layer has inputs of its own.
    for (Value* input : std::span(main.inputs()).first(std::min(main.inputs().size(), kMostInputs))) {
      if (!input->type.is_tensor() || input->shape() == nullptr) continue;
      const auto found = std::find(input->shape()->begin(), input->shape()->end(), size);
      if (found != input->shape()->end()) return read(input, found - input->shape()->begin());
    }
  }
  return read(value, static_cast<std::int64_t>(axis));
}

Value* joined_heads(Rewriter& rewriter, Value* x, std::int64_t heads, std::int64_t size) {
  return rewriter.reshape(x, {0, 0, (Dim(heads) * size).number().value_or(-1)});
}

}  // namespace lathe::core::simplify::fusion
