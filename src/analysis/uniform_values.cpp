// Values that are one number throughout.

#include <array>

#include "analysis/ranges.h"
#include "ops/ops.h"

namespace lathe::core::analysis {
namespace {

constexpr int kMaxUniformDepth = 6;

std::optional<double> uniform_within(Ranges& ranges, const Value* value, int depth);

/// Of an element-wise node, by its own kernel.
std::optional<double> computed_uniform(Ranges& ranges, const Node& node, int depth) {
  std::array<double, 2> numbers{};
  if (node.inputs().size() > numbers.size()) return std::nullopt;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    const auto number = uniform_within(ranges, node.input(port), depth);
    if (!number) return std::nullopt;
    numbers[port] = *number;
  }
  std::vector<Tensor> scalars;
  for (const Value* input : node.inputs()) scalars.push_back(Tensor::scalar(input->element(), numbers[scalars.size()]));
  const Tensor result = ops::evaluate(node.op(), scalars, node.attributes());
  return result ? result.splat() : std::nullopt;
}

std::optional<double> uniform_within(Ranges& ranges, const Value* value, int depth) {
  if (value == nullptr) return std::nullopt;
  if (value->constant() != nullptr) return value->constant_splat();
  const Node* node = value->producer();
  if (node == nullptr || depth-- == 0 || value->element() == ElementType::Undefined) return std::nullopt;
  if (value->element() == ElementType::Bool || node->is(Op::ConstantOfShape)) {
    const Range range = ranges.of(*value);
    return range.is_only(range.low) ? std::optional(range.low) : std::nullopt;
  }
  if (node->is(Op::Where)) {
    const auto condition = uniform_within(ranges, node->input(0), depth);
    return condition ? uniform_within(ranges, node->input(*condition != 0 ? 1 : 2), depth) : std::nullopt;
  }
  const ops::Traits traits = ops::traits_of(node->op());
  if ((traits & ops::kElementwise) != 0) return computed_uniform(ranges, *node, depth);
  const bool moves_one_input = (traits & ~ops::kSettingInputs & ~ops::kReshapes) == ops::moves();
  return moves_one_input ? uniform_within(ranges, node->input(0), depth) : std::nullopt;
}

}  // namespace

std::optional<double> Ranges::uniform_value(const Value& value) {
  return uniform_within(*this, &value, kMaxUniformDepth);
}

}  // namespace lathe::core::analysis
