// A multiplication and an addition are two operations. Only arithmetic counts: moving data is free.

#include <algorithm>
#include <array>
#include <map>

#include "ir/walk.h"
#include "ops/ops.h"
#include "pipeline/census.h"

namespace lathe::core::pipeline {
namespace {

double size_of(const Dim& dim) {
  const auto number = dim.substitute([](const Dim&) { return Dim(1); }).number();
  return static_cast<double>(number && dim.is_number() ? *number : std::max<std::int64_t>(number.value_or(1), 1));
}

/// The product of the dimensions from `first` on, where a negative one counts from the end; 0 for an unknown rank.
double elements(const Value* value, std::int64_t first = 0) {
  if (value == nullptr || value->shape() == nullptr) return 0;
  const auto rank = static_cast<std::int64_t>(value->shape()->size());
  double count = 1;
  for (std::int64_t axis = std::max<std::int64_t>(first < 0 ? first + rank : first, 0); axis < rank; ++axis) {
    count *= size_of((*value->shape())[static_cast<std::size_t>(axis)]);
  }
  return count;
}

double extent(const Value* value, std::size_t axis) {
  return value != nullptr && value->rank() > axis ? size_of((*value->shape())[axis]) : 0;
}

/// One product for each combination of the equation's letters.
double einsum_products(const Node& node) {
  std::map<char, double> sizes;
  std::size_t port = 0;
  std::size_t axis = 0;
  for (const char letter : ops::get_string(node, "equation")) {
    if (letter == '.') return elements(node.output());
    if (letter == '-') break;
    if (letter == ',') {
      ++port;
      axis = 0;
    } else if (letter != ' ') {
      sizes[letter] = std::max(sizes[letter], extent(node.input(port), axis++));
    }
  }
  double count = 1;
  for (const auto& [letter, size] : sizes) count *= size;
  return count;
}

double products(const Node& node) {
  const Value* x = node.input(0);
  const double results = elements(node.output());
  switch (node.op()) {
    case Op::MatMul:
    case Op::MatMulInteger:
    case Op::QLinearMatMul: return results * elements(x, -1);
    case Op::Gemm: return results * extent(x, ops::get_int(node, "transA") != 0 ? 0 : 1);
    case Op::Conv:
    case Op::ConvInteger: return results * elements(node.input(1), 1);
    case Op::QLinearConv: return results * elements(node.input(3), 1);
    case Op::ConvTranspose: return elements(x) * elements(node.input(1), 1);
    case Op::Einsum: return einsum_products(node);
    case Op::Attention: return (elements(x) + results) * extent(node.input(1), x->rank() == 4 ? 2 : 1);
    case Op::LSTM:
    case Op::GRU:
    case Op::RNN: return extent(x, 0) * extent(x, 1) * (elements(node.input(1)) + elements(node.input(2)));
    default: return 0;
  }
}

/// One operation for each element that an operator works through.
double passes(const Node& node) {
  if (node.is(Op::Cast)) return 0;
  if (ops::has_trait(node.op(), ops::kElementwise)) return elements(node.output());
  return ops::has_trait(node.op(), ops::kReduces | ops::kPools | ops::kNormalizes) ? elements(node.input(0)) : 0;
}

}  // namespace

double count_flops(const Model& model) {
  double flops = 0;
  for_each_node(model.graph(), [&](const Node& node) {
    if (node.op() != Op::Other && node.input(0) != nullptr) flops += 2 * products(node) + passes(node);
  });
  return flops;
}

}  // namespace lathe::core::pipeline
