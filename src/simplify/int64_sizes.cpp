// TensorFlow counts in int32 and ONNX in int64, so converted models cast each size down, compute, and cast back up.
// A connected group of such values is computed in int64 where that leaves fewer Casts. Arithmetic that might wrap
// around in int32 stays in it.

#include <algorithm>
#include <cstdlib>
#include <unordered_map>

#include "ir/walk.h"
#include "ops/registry.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

constexpr std::int64_t kLongestConstant = 1 << 15;
constexpr double kInt32Limit = 0x1p31;

bool is_iteration_number(const Value& value) {
  const Node* loop = value.graph().parent();
  return value.is_input() && loop != nullptr && loop->is(Op::Loop) && value.graph().inputs().front() == &value;
}

bool narrows_size(const Node& node) {
  if (!node.is(Op::Cast) || node.input(0) == nullptr || node.output() == nullptr) return false;
  const Value& source = *node.input(0);
  if (source.element() != ElementType::Int64 || node.output()->element() != ElementType::Int32) return false;
  return source.producer(Op::Shape) != nullptr || source.producer(Op::Size) != nullptr || is_iteration_number(source);
}

bool compares(const Node& node) { return ops::has_trait(node.op(), ops::kCompares); }

/// How many of the first inputs are data that may as well be int64; 0 for an operator where that is not so.
std::size_t widenable_ports(const Node& node) {
  if (node.outputs().size() != 1 || node.output() == nullptr) return 0;
  const ops::Traits traits = ops::traits_of(node.op());
  if (node.is(Op::Cast) || node.is(Op::ReduceProd) || (traits & ~ops::kSettingInputs & ~ops::kReshapes) == ops::moves())
    return 1;
  const bool computes =
      node.is(Op::Add) || node.is(Op::Sub) || node.is(Op::Mul) || node.is(Op::Div) || node.is(Op::Mod);
  return computes || compares(node) || node.is(Op::Concat) || node.is(Op::Min) || node.is(Op::Max)
             ? node.inputs().size()
             : 0;
}

bool is_int32_constant(const Value& value) {
  return value.constant() != nullptr && value.constant()->count() <= kLongestConstant &&
         value.element() == ElementType::Int32;
}

/// What the elements stay below by their expressions, which inference keeps only where they fit their type.
std::optional<double> inferred_magnitude(const Value& value) {
  if (value.constant() != nullptr) return analysis::range_of(*value.constant()).magnitude();
  if (!value.shape_values) return std::nullopt;
  double most = 0;
  for (const Dim& dim : *value.shape_values) {
    if (!dim.is_known()) return std::nullopt;
    most = std::max(most, std::min(largest_magnitude(dim), kInt32Limit - 1));
  }
  return most;
}

class SizeGroups {
 public:
  SizeGroups(Graph& graph, Rewriter& rewriter) : rewriter_(rewriter) {
    bool has_seed = false;
    for_each_node(graph, [&](const Node& node) { has_seed |= narrows_size(node); });
    if (!has_seed) return;
    for_each_graph(graph, sort_nodes);
    for_each_node(graph, [this](Node& node) { consider(node); });
  }

  bool widen() {
    std::vector<int> saved(members_.size());
    for (std::size_t i = 0; i < members_.size(); ++i) saved[group_of(i)] += casts_saved(*members_[i]);
    std::vector<Node*> chosen;
    for (std::size_t i = 0; i < members_.size(); ++i) {
      if (saved[group_of(i)] > 0) chosen.push_back(members_[i]);
    }
    std::unordered_map<const Value*, Value*> wide;
    std::vector<std::pair<Node*, Value*>> replacements;
    for (Node* node : chosen) {
      rewriter_.move_to(node->graph(), node);
      rewriter_.name_after(node->name());
      Value* result = narrows_size(*node) ? node->input(0) : widened(*node, wide);
      wide[node->output()] = result;
      if (!narrows_size(*node) && (!passes_on(*node) || needs_narrow(*node->output())))
        replacements.emplace_back(node, rewriter_.cast(result, node->output()->element()));
    }
    return !chosen.empty() && rewriter_.edit([&] {
      for (Node* node : chosen) widen_indices(*node->output(), *wide.at(node->output()));
      for (const auto& [node, value] : replacements) node->output()->replace_uses_with(value);
    });
  }

 private:
  /// Whether a member gives a size, and not only reads one.
  static bool passes_on(const Node& node) { return narrows_size(node) || (!node.is(Op::Cast) && !compares(node)); }
  static bool is_index(const Use& use) { return use.node->is(Op::Gather) && use.port == 1; }

  bool is_size(const Value* value) const {
    return indices_.contains(value->producer()) && passes_on(*value->producer());
  }

  /// What the node's result stays below, where its operands are members or constants.
  double magnitude_of(const Node& node) const {
    if (!passes_on(node)) return 0;
    if (const auto inferred = inferred_magnitude(*node.output())) return *inferred;
    if (narrows_size(node))
      return node.input(0)->producer(Op::Size) != nullptr ? kInt32Limit - 1 : largest_magnitude(Dim::anonymous(1));
    const auto operand = [&](std::size_t port) {
      const Value* input = node.input(port);
      return is_size(input) ? magnitudes_[indices_.at(input->producer())] : *inferred_magnitude(*input);
    };
    // The product of a tensor's dimensions is a count of its elements.
    if (node.is(Op::ReduceProd)) return narrows_size(*node.input(0)->producer()) ? kInt32Limit - 1 : kInt32Limit;
    if (node.is(Op::Mul)) return operand(0) * operand(1);
    if (node.is(Op::Add) || node.is(Op::Sub)) return operand(0) + operand(1);
    double most = 0;
    for (std::size_t port = 0; port < widenable_ports(node); ++port) most = std::max(most, operand(port));
    return most;
  }

  void consider(Node& node) {
    std::vector<std::size_t> joined;
    for (std::size_t port = 0; port < widenable_ports(node) && !narrows_size(node); ++port) {
      const Value* input = node.input(port);
      if (input == nullptr || (!is_size(input) && !is_int32_constant(*input))) return;
      if (is_size(input)) joined.push_back(indices_.at(input->producer()));
    }
    if ((joined.empty() && !narrows_size(node)) || node.is_unused()) return;
    if (!narrows_size(node) && !rewriter_.admits(node.op(), ElementType::Int64)) return;
    const double magnitude = magnitude_of(node);
    if (magnitude >= kInt32Limit) return;
    const std::size_t index = members_.size();
    magnitudes_.push_back(magnitude);
    indices_[&node] = index;
    members_.push_back(&node);
    leaders_.push_back(index);
    for (const std::size_t other : joined) leaders_[group_of(other)] = index;
  }

  std::size_t group_of(std::size_t index) {
    while (leaders_[index] != index) index = leaders_[index] = leaders_[leaders_[index]];
    return index;
  }

  bool needs_narrow(const Value& value) const {
    return std::any_of(value.uses().begin(), value.uses().end(), [&](const Use& use) {
      return !is_index(use) && (!indices_.contains(use.node) || use.port >= widenable_ports(*use.node));
    });
  }

  int casts_saved(const Node& node) const {
    if (!passes_on(node)) return node.is(Op::Cast) && node.output()->element() == ElementType::Int64 ? 1 : 0;
    return (narrows_size(node) ? 1 : 0) - (needs_narrow(*node.output()) ? 1 : 0);
  }

  Value* widened(const Node& node, const std::unordered_map<const Value*, Value*>& wide) {
    Values inputs = node.inputs();
    for (std::size_t port = 0; port < widenable_ports(node); ++port)
      inputs[port] = is_size(inputs[port]) ? wide.at(inputs[port]) : rewriter_.cast(inputs[port], ElementType::Int64);
    return node.is(Op::Cast) ? inputs[0] : rewriter_.like(node, inputs);
  }

  void widen_indices(const Value& narrow, Value& wide) const {
    if (!is_size(&narrow)) return;
    for (const Use& use : std::vector(narrow.uses().begin(), narrow.uses().end())) {
      if (is_index(use)) use.node->set_input(use.port, &wide);
    }
  }

  Rewriter& rewriter_;
  std::vector<Node*> members_;  // In topological order.
  std::vector<double> magnitudes_;
  std::vector<std::size_t> leaders_;
  std::unordered_map<const Node*, std::size_t> indices_;
};

}  // namespace

Rewrite int64_sizes() {
  return {.name = "wide-sizes",
          .summary = "Sizes that are cast to int32 and back are computed in int64",
          .apply = [](Node& sink, Rewriter& rewriter) { return SizeGroups(sink.graph(), rewriter).widen(); },
          .whole_model = true};
}

}  // namespace lathe::core::simplify
