#include <algorithm>

#include "base/checked.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

/// Beyond so many users of a constant, we do not look at whether all of them will fold.
constexpr std::size_t kMostSharers = 64;
constexpr int kMostStepsToDequantize = 4;

bool has_only_constants(const Node& node) {
  return !node.is_sink() && std::all_of(node.inputs().begin(), node.inputs().end(), [](const Value* input) {
    return input == nullptr || (input->is_initializer() && input->constant() != nullptr);
  });
}

/// The bytes that leave the file when `node` folds. Where all users of a constant can fold, each frees its share.
std::int64_t freed_bytes(const Node& node) {
  std::uint64_t freed = 0;
  for (const Value* input : node.inputs()) {
    if (input == nullptr || input->uses().size() > kMostSharers) continue;
    const auto folds = [](const Use& use) {
      return has_only_constants(*use.node) && !ops::has_trait(*use.node, ops::kQuantizes);
    };
    if (std::all_of(input->uses().begin(), input->uses().end(), folds))
      freed += input->tensor.byte_size() / input->uses().size();
  }
  return static_cast<std::int64_t>(freed);
}

/// From the inferred types, so that nothing large is computed only to be thrown away. Nothing if they do not tell.
std::optional<std::int64_t> result_bytes(const Node& node) {
  std::optional<std::int64_t> total = 0;
  for (const Value* output : node.outputs()) {
    if (output == nullptr || !output->is_used()) continue;
    if (output->shape() == nullptr || output->element() == ElementType::String) return std::nullopt;
    const auto count = known_count(*output->shape());
    const auto bytes = count ? packed_size(output->element(), *count) : std::nullopt;
    total = total && bytes ? checked_add(*total, *bytes) : std::nullopt;
  }
  return total;
}

/// A result that inference has worked out, also from inputs that are no constants: the Shape of a static tensor, or a
/// tensor without elements.
Tensor known_result(const Value& value) {
  if (value.tensor) return value.tensor;
  if (value.producer()->is(Op::Identity)) return {};  // It may only name an output.
  const Shape* shape = value.shape();
  const bool is_empty =
      shape != nullptr && std::count(shape->begin(), shape->end(), Dim(0)) > 0 && bit_width(value.element()) > 0;
  if (!is_empty && !value.shape_values) return {};
  const auto numbers = is_empty ? Ints() : to_numbers(*value.shape_values);
  const auto dims = numbers ? value.type.static_dims() : std::nullopt;
  return dims ? Tensor::from_ints(value.element(), *dims, *numbers) : Tensor();
}

bool is_dequantized(const Value& value, int steps) {
  return steps > 0 && std::ranges::any_of(value.uses(), [&](const Use& use) {
           const Node& node = *use.node;
           if (node.is(Op::DequantizeLinear)) return true;
           return (node.is(Op::Cast) || node.is(Op::Slice)) && is_dequantized(*node.output(), steps - 1);
         });
}

/// Whether it widens the integers or the scales of a quantised weight, which stays as it is stored.
bool widens_quantized(const Node& node) {
  const Value* stored = node.is(Op::Cast) && node.output() != nullptr ? node.input(0) : nullptr;
  if (stored == nullptr || stored->constant() == nullptr || stored->rank() < 2U) return false;
  if (bit_width(stored->element()) >= bit_width(node.output()->element())) return false;
  const Node* reader = node.output()->sole_user();
  const bool is_scaled = stored->element() == ElementType::Int8 && reader != nullptr && reader->is(Op::Mul) &&
                         reader->input(1)->constant() != nullptr;
  return is_scaled || is_dequantized(*node.output(), kMostStepsToDequantize);
}

bool fold(Node& node, Rewriter& rewriter) {
  if (ops::has_trait(node.op(), ops::kQuantizes) || node.outputs().empty()) return false;
  if (!rewriter.forced() && widens_quantized(node)) return false;
  std::vector<Tensor> results;
  if (node.outputs().size() == 1 && node.output() != nullptr && !node.has_subgraphs()) {
    if (Tensor known = known_result(*node.output())) results.push_back(std::move(known));
  }
  const bool from_constants = has_only_constants(node);
  if (results.empty() && !from_constants) return false;
  const bool may_grow = from_constants && !node.is(Op::Constant);
  const std::int64_t freed = may_grow ? freed_bytes(node) : 0;
  const auto expected = may_grow ? result_bytes(node) : std::nullopt;
  if (expected && !rewriter.can_spend(*expected - freed)) return false;
  if (results.empty()) {
    // Many copies of a long string are large too.
    const auto is_huge = [](const Value* output) {
      return output != nullptr && output->element() == ElementType::String &&
             !(output->shape() != nullptr && at_most(element_count(*output->shape()), 4096));
    };
    if (!rewriter.forced() && std::any_of(node.outputs().begin(), node.outputs().end(), is_huge)) return false;
    auto computed = ops::evaluate(node);
    if (!computed) return false;
    results = std::move(*computed);
  }
  std::int64_t added = 0;
  for (std::size_t port = 0; port < results.size(); ++port) {
    if (node.output(port) == nullptr || !node.output(port)->is_used()) results[port] = {};
    if (results[port]) added += static_cast<std::int64_t>(results[port].byte_size());
  }
  if (may_grow && !rewriter.spend(added - freed)) return false;
  Values constants;
  for (Tensor& result : results) constants.push_back(result ? rewriter.constant(std::move(result)) : nullptr);
  return rewriter.replace(node, constants);
}

/// With `session.x64quantprecision`, ONNX Runtime fails to load a model in which two of these share a zero point.
bool dequantizes_int8_weights(const Node& node) {
  const Value* weights = node.is(Op::DequantizeLinear) ? node.input(0) : nullptr;
  if (weights == nullptr || weights->element() != ElementType::Int8) return false;
  const Node* transpose = weights->producer(Op::Transpose);
  return (transpose != nullptr ? transpose->input(0) : weights)->constant() != nullptr;
}

bool merge_equal_inputs(Node& node, Rewriter& rewriter) {
  if (dequantizes_int8_weights(node)) return false;
  bool merged = false;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    Value* input = node.input(port);
    if (input == nullptr || !input->is_initializer() || rewriter.constants().has(*input)) continue;
    if (input->constant() == nullptr || input->is_input()) continue;
    // A rewrite that brings a graph's body into the main graph may bring its initializers too.
    if (&input->graph() != &node.model().graph()) node.model().graph().move_initializer(*input);
    Value* first = rewriter.constants().find_or_add(input->tensor, [input] { return input; });
    if (first->name().empty()) first->set_name(input->name());
    // Taking the place of one that an abandoned rewrite left behind saves nothing.
    const bool saves = first->is_used();
    merged |= rewriter.replace_uses(*input, *first) && saves;
  }
  return merged;
}

}  // namespace

void gather_constants(Model& model) {
  Graph& main = model.graph();
  for_each_graph(main, [&](Graph& graph) {
    if (&graph == &main) return;
    for (Value* initializer : graph.initializers()) {
      if (!initializer->is_input()) main.move_initializer(*initializer);
    }
  });
  for_each_node(main, [&](Node& node) {
    if (!node.is(Op::Constant) || node.outputs().size() != 1 || node.output() == nullptr) return;
    const auto* given = node.get<Tensor>("value");
    if (given == nullptr) ops::infer(node);
    Tensor tensor = given != nullptr ? *given : node.output()->tensor;
    if (tensor) main.make_initializer(node, std::move(tensor));
  });
}

Rewrite equal_weights() {
  return {.name = "equal-weights",
          .summary = "Constants of one type, shape and content become one",
          .apply = merge_equal_inputs,
          .needs = {rewrite::kFromConstant}};
}

Rewrite constant_folding() {
  return {.name = "fold-constants",
          .summary = "An operator whose result is known becomes a constant, unless the file would grow much",
          .apply = fold};
}

}  // namespace lathe::core::simplify
