#include <algorithm>
#include <array>

#include "base/checked.h"
#include "base/limits.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "ops/registry.h"
#include "ops/signature.h"

namespace lathe::core::ops {
namespace {

/// The largest result that a kernel is asked for, so that a few bytes of a file cannot claim all memory.
constexpr std::int64_t kMaxResultBytes = std::int64_t{1} << 33;
/// The same for strings, which are never deferred.
constexpr std::int64_t kMaxTextBytes = std::int64_t{1} << 26;
/// Of one matrix product, whose work grows faster than its operands. This is two matrices of 4096 by 4096, four times.
constexpr std::int64_t kMaxMultiplications = std::int64_t{1} << 38;

bool types_suit(const Node& node, const Signature& signature) {
  const auto is_typed = [](const Value* input) {
    return input == nullptr || input->element() != ElementType::Undefined;
  };
  return std::all_of(node.inputs().begin(), node.inputs().end(), is_typed) && bind_types(signature, node.inputs());
}

/// What an element of the result takes at most, if it is put together from one string of each input.
std::int64_t longest_text(const Evaluation& evaluation) {
  std::size_t total = sizeof(std::string);
  for (const Tensor& input : evaluation.inputs) {
    if (!input) continue;
    std::size_t longest = 0;
    for (const std::string& text : input.strings()) longest = std::max(longest, text.size());
    total += longest;
  }
  return static_cast<std::int64_t>(total);
}

/// For each element of the result.
std::int64_t multiplications(const Evaluation& evaluation) {
  if (evaluation.op != Op::MatMul && evaluation.op != Op::Gemm) return 0;
  const Ints& dims = evaluation.inputs[0].dims();
  return dims.empty() ? 0 : evaluation.get_int("transA") != 0 ? dims.front() : dims.back();
}

bool is_affordable(const Type& type, const Evaluation& evaluation) {
  if (!type.is_tensor() || !type.shape || type.element == ElementType::Undefined) return false;
  const auto dims = type.static_dims();
  if (!dims) return true;
  const auto count = checked_count(*dims);
  if (!count || *count > kMaxResultBytes) return false;
  if (type.element == ElementType::String) return *count <= kMaxTextBytes / longest_text(evaluation);
  return packed_size(type.element, *count) <= kMaxResultBytes &&
         (*count == 0 || multiplications(evaluation) <= kMaxMultiplications / *count);
}

/// Whether `holds` is true of the node or of one in its subgraphs.
bool any_within(const Node& node, bool (*holds)(const Node&)) {
  bool found = holds(node);
  for (const Graph* graph : node.subgraphs()) {
    for_each_node(*graph, [&](const Node& inner) { found = found || holds(inner); });
  }
  return found;
}

}  // namespace

std::optional<std::vector<Tensor>> evaluate(const Node& node) {
  const Operator* known = find_operator(node.op());
  if (known == nullptr || known->evaluate == nullptr || has_trait(node, kRandom)) return std::nullopt;
  Evaluation evaluation{node.op(), node.model().opset(), {}, {}, {}};
  for (const Value* input : node.inputs()) {
    if (input != nullptr && input->constant() == nullptr) return std::nullopt;
    evaluation.inputs.push_back(input != nullptr ? *input->constant() : Tensor());
  }
  const Signature* signature = find_signature(node.op(), evaluation.opset);
  if (signature == nullptr || !knows_opset(evaluation.opset) || !types_suit(node, *signature)) return std::nullopt;
  try {
    // The outputs' types may date from when less was known, and kernels rely on the shape function's checks.
    Inference inference(node, evaluation.opset, nullptr);
    for (std::size_t port = 0; port < node.outputs().size(); ++port) {
      if (node.output(port) != nullptr) inference.set_element(port, node.output(port)->element());
    }
    known->infer(inference);
    evaluation.attributes = node.attributes();
    for (std::size_t port = 0; port < node.outputs().size(); ++port) {
      if (node.output(port) != nullptr && !is_affordable(inference.outputs[port].type, evaluation)) return std::nullopt;
      evaluation.outputs.push_back(std::move(inference.outputs[port].type));
    }
    std::vector<Tensor> results = known->evaluate(evaluation);
    results.resize(node.outputs().size());
    for (std::size_t port = 0; port < results.size(); ++port) {
      if (node.output(port) == nullptr) continue;
      if (!results[port] || contradict(Type::of(results[port]), node.output(port)->type)) return std::nullopt;
      results[port] = results[port].derived_from(evaluation.inputs);
    }
    return results;
  } catch (const Rejection&) {
    return std::nullopt;
  }
}

Tensor evaluate(Op op, const std::vector<Tensor>& inputs, Attributes attributes) {
  Model scratch;
  scratch.set_opset("", newest_opset());
  Values values;
  for (const Tensor& input : inputs) values.push_back(input ? scratch.graph().add_initializer({}, input) : nullptr);
  Node* node = scratch.graph().add_node(op, values);
  for (Attribute& attribute : attributes) node->set(std::move(attribute));
  infer(*node);
  if (node->output()->tensor) return node->output()->tensor;
  const auto results = evaluate(*node);
  return results ? results->front() : Tensor();
}

std::optional<Shape> values_of(const Value& value) {
  if (!is_integer(value.element()) && value.element() != ElementType::Bool) return std::nullopt;
  if (const Tensor* constant = value.constant()) {
    if (constant->count() > static_cast<std::int64_t>(kMaxShapeValues)) return std::nullopt;
    Shape values = to_shape(constant->to_ints());
    for (Dim& element : values) {
      if (constant->type() == ElementType::UInt64 && *element.number() < 0) element = Dim();
    }
    return values;
  }
  if (value.shape_values) return *value.shape_values;
  const auto count = value.shape() != nullptr ? known_count(*value.shape()) : std::nullopt;
  if (!count || *count > static_cast<std::int64_t>(kMaxShapeValues)) return std::nullopt;
  return Shape(static_cast<std::size_t>(*count));
}

std::optional<Ints> ints_of(const Value& value) {
  if (value.constant() != nullptr) return value.constant_ints();
  return value.shape_values ? to_numbers(*value.shape_values) : std::nullopt;
}

std::optional<Ints> ints_of(const Node& node, std::string_view name, std::size_t port) {
  if (const auto* list = node.get<Ints>(name)) return *list;
  return node.input(port) != nullptr ? ints_of(*node.input(port)) : Ints();
}

bool knows_opset(int opset) { return opset >= 7 && opset <= newest_opset(); }

bool is_random(const Node& node) {
  return any_within(node, [](const Node& one) { return has_trait(one, kRandom); });
}

bool is_deterministic(const Node& node) {
  return !any_within(node, [](const Node& one) { return find_operator(one) == nullptr || has_trait(one, kRandom); });
}

}  // namespace lathe::core::ops
