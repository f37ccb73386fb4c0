// TensorFlow counts in int32 and ONNX in int64, so converted models cast each size down, compute, and cast back up.
// A connected group of such values is computed in int64 where that leaves fewer Casts. Like inference, this takes sizes
// to fit in 32 bits.

#include <algorithm>
#include <cstdlib>
#include <unordered_map>

#include "ir/walk.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

/// Arithmetic with a larger constant, as in a hash, may be meant to wrap around.
constexpr std::int64_t kLargestTerm = 1 << 15;

bool is_among(const Node& node, std::initializer_list<Op> list) {
  return std::find(list.begin(), list.end(), node.op()) != list.end();
}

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

bool compares(const Node& node) {
  return is_among(node, {Op::Equal, Op::Less, Op::LessOrEqual, Op::Greater, Op::GreaterOrEqual});
}

/// How many of the first inputs are data that may as well be int64; 0 for an operator where that is not so.
std::size_t widenable_ports(const Node& node) {
  if (node.outputs().size() != 1 || node.output() == nullptr) return 0;
  if (is_among(node, {Op::Cast, Op::Gather, Op::Slice, Op::Reshape, Op::Squeeze, Op::Unsqueeze, Op::ReduceProd}))
    return 1;
  const bool all =
      compares(node) || is_among(node, {Op::Concat, Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max});
  return all ? node.inputs().size() : 0;
}

bool is_small_constant(const Value& value) {
  if (value.constant() == nullptr || value.constant()->count() > kLargestTerm) return false;
  const Ints numbers = value.constant_ints().value_or(Ints());
  return value.element() == ElementType::Int32 && std::all_of(numbers.begin(), numbers.end(), [](std::int64_t number) {
           return std::abs(number) <= kLargestTerm;
         });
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
    for (Node* node : chosen) widen_indices(*node->output(), *wide.at(node->output()));
    for (const auto& [node, value] : replacements) node->output()->replace_uses_with(value);
    return !chosen.empty();
  }

 private:
  /// Whether a member gives a size, and not only reads one.
  static bool passes_on(const Node& node) { return narrows_size(node) || (!node.is(Op::Cast) && !compares(node)); }
  static bool is_index(const Use& use) { return use.node->is(Op::Gather) && use.port == 1; }

  bool is_size(const Value* value) const {
    return indices_.contains(value->producer()) && passes_on(*value->producer());
  }

  void consider(Node& node) {
    std::vector<std::size_t> joined;
    for (std::size_t port = 0; port < widenable_ports(node) && !narrows_size(node); ++port) {
      const Value* input = node.input(port);
      if (input == nullptr || (!is_size(input) && !is_small_constant(*input))) return;
      if (is_size(input)) joined.push_back(indices_.at(input->producer()));
    }
    if ((joined.empty() && !narrows_size(node)) || node.is_unused()) return;
    const std::size_t index = members_.size();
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
  std::vector<std::size_t> leaders_;
  std::unordered_map<const Node*, std::size_t> indices_;
};

}  // namespace

Rewrite wide_sizes() {
  return {.name = "wide-sizes",
          .summary = "Sizes that are cast to int32 and back are computed in int64",
          .apply = [](Node& sink, Rewriter& rewriter) { return SizeGroups(sink.graph(), rewriter).widen(); },
          .whole_model = true};
}

}  // namespace lathe::core::simplify
