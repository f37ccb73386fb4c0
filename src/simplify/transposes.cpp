// Many operators work the same in any order of axes. A connected region of them can take all its values transposed,
// and then only its border needs Transposes. Where those cancel more than they add, the region is turned. Judging
// whole regions crosses residual sums and branches, at which pushing one Transpose at a time would first have to lose.

#include <set>
#include <unordered_set>

#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/axes.h"
#include "ops/ops.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

constexpr int kNodeCost = 2;
/// A Transpose between a quantising node and the operator that it serves keeps runtimes from fusing them.
constexpr int kBreaksQuantized = 1;
constexpr int kImpossible = 1 << 20;
/// A constant that others use too is copied up to this size.
constexpr std::uint64_t kLargestCopy = 1 << 14;

bool quantizes(const Node& node) { return ops::has_trait(node.op(), ops::kQuantizes); }
bool is_single(const Value& value) { return value.shape() != nullptr && known_count(*value.shape()) == 1; }
bool drops_axes(const Node& node) {
  return ops::has_trait(node.op(), ops::kReduces) && ops::get_int(node, "keepdims") == 0;
}

/// The ports whose values have the axes of the result.
std::size_t data_ports(const Node& node) {
  const bool all = node.is(Op::Concat) || (ops::has_trait(node.op(), ops::kElementwise) && !quantizes(node));
  return all ? node.inputs().size() : 1;
}

/// Whether a Transpose by `perm` leaves the elements in their order, since it moves only axes of size 1.
bool keeps_order(const Shape& shape, const Ints& perm) {
  Ints moved = perm;
  erase_if(moved, [&](std::int64_t axis) { return shape[static_cast<std::size_t>(axis)] == 1; });
  return ops::is_identity(moved);
}

/// The operators that a region may have, if their settings allow.
bool is_turnable(Op op) {
  return ops::has_trait(op, ops::kElementwise | ops::kReduces | ops::kQuantizes) || op == Op::Concat ||
         op == Op::Split || op == Op::Pad || op == Op::Slice || op == Op::Softmax || op == Op::LogSoftmax ||
         op == Op::PRelu;
}

/// If not, the region around `value` has no nodes. That is so for most Transposes, and cheap to tell.
bool touches_turnable_operator(const Value& value) {
  return (value.producer() != nullptr && is_turnable(value.producer()->op())) ||
         std::ranges::any_of(value.uses(), [](const Use& use) { return is_turnable(use.node->op()); });
}

class Region {
 public:
  /// Each value v of the region is to become Transpose(v, perm).
  Region(Rewriter& rewriter, Value& seed, Graph& graph, Ints perm, bool with_kept)
      : rewriter_(rewriter),
        graph_(graph),
        perm_(std::move(perm)),
        new_axis_(ops::inverse(perm_)),
        with_kept_(with_kept) {
    add(&seed);
    for (std::size_t next = 0; next < values_.size(); ++next) {
      Value* value = values_[next];
      if (value->producer() != nullptr && !drops_axes(*value->producer())) consider(*value->producer());
      if (value->constant() != nullptr || value->rank() != perm_.size()) continue;
      for (const Use& use : value->uses()) {
        if (use.port < data_ports(*use.node)) consider(*use.node);
      }
    }
  }

  const Values& values() const { return values_; }
  /// Whether it cuts through a pattern that is to be kept whole.
  bool splits_pattern() const { return splits_pattern_; }

  bool gains() const {
    std::int64_t cost = 0;
    for (const Value* value : values_) cost += is_inner(*value) ? leaving_cost(*value) : entering_cost(*value);
    return !nodes_.empty() && cost < 0;
  }

  void turn() {
    // What enters is made first, while all values still have their old meaning; some of it reads inner values.
    std::vector<std::pair<Use, Value*>> rewired;
    for (Value* value : values_) {
      if (is_inner(*value)) continue;
      Value* turned = entered(*value);
      for (const Use& use : value->uses()) {
        if (is_inner(use)) rewired.emplace_back(use, turned);
      }
    }
    for (Node* node : nodes_) renumber(*node);
    std::vector<std::vector<Use>> leaving;
    for (const Value* value : values_) {
      std::vector<Use>& uses = leaving.emplace_back();
      for (const Use& use : is_inner(*value) ? value->uses() : std::span<const Use>()) {
        if (!is_inner(use)) uses.push_back(use);
      }
    }
    for (const auto& [use, turned] : rewired) use.node->set_input(use.port, turned);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (is_inner(*values_[i])) leave(*values_[i], leaving[i]);
    }
    // The next region must not count Transposes that this one has cancelled.
    for (const Value* value : values_) erase_dead_from(value->producer(Op::Transpose));
  }

 private:
  void add(Value* value) {
    if (value != nullptr && seen_.insert(value).second) values_.push_back(value);
  }

  bool is_inner(const Value& value) const {
    return members_.contains(value.producer()) && !drops_axes(*value.producer());
  }
  bool is_inner(const Use& use) const { return members_.contains(use.node) && use.port < data_ports(*use.node); }

  std::optional<Ints> new_axes(std::optional<Ints> axes) const {
    if (axes) axes = ops::front_axes(std::move(*axes), perm_.size());
    return axes ? std::optional(ops::permuted(new_axis_, *axes)) : std::nullopt;
  }

  std::optional<Ints> new_axis(const Node& node) const { return new_axes(Ints{ops::get_int(node, "axis")}); }

  /// A reduction that drops its axes ends the region, provided that the others come out in the same order.
  bool leaves_in_order(const Ints& reduced) const {
    Ints left;
    for (std::int64_t axis = 0; axis < std::ssize(perm_) && !reduced.empty(); ++axis) {
      if (std::count(reduced.begin(), reduced.end(), axis) == 0) left.push_back(perm_[static_cast<std::size_t>(axis)]);
    }
    return ops::is_identity(left);
  }

  bool can_turn(const Node& node) const {
    if (!is_turnable(node.op()) || node.input(0) == nullptr || node.output() == nullptr) return false;
    const auto has_rank = [](const Value* input) { return input == nullptr || input->shape() != nullptr; };
    const auto data = std::span(node.inputs()).first(data_ports(node));
    if (!std::all_of(data.begin(), data.end(), has_rank)) return false;
    // In another order, a product may overflow before it meets a 0.
    if (node.is(Op::ReduceProd) && is_float(node.input(0)->element())) return false;
    if (ops::has_trait(node.op(), ops::kReduces)) {
      const auto axes = new_axes(ops::ints_of(node, "axes", 1));
      if (!axes || node.input(0)->rank() != perm_.size()) return false;
      return !drops_axes(node) ||
             (leaves_in_order(*axes) && (!axes->empty() || ops::get_int(node, "noop_with_empty_axes") == 0));
    }
    if (node.output()->rank() != perm_.size()) return false;
    if (quantizes(node)) {
      return !node.is(Op::DequantizePacked) && node.input(1) != nullptr && ops::get_int(node, "block_size") == 0 &&
             (is_single(*node.input(1)) || new_axis(node));
    }
    switch (node.op()) {
      case Op::Concat:
      case Op::Split: return new_axis(node).has_value();
      case Op::Pad: return ops::pads_of(node).has_value();
      case Op::Slice: return !new_axes(ops::ints_of(node, "axes", 3)).value_or(Ints()).empty();
      // Runtimes transpose within a Softmax that is not along the last axis.
      case Op::Softmax:
      case Op::LogSoftmax: return rewriter_.opset() >= 13 && new_axis(node) == Ints{std::ssize(perm_) - 1};
      case Op::CastLike:
      case Op::PRelu: return node.is(Op::PRelu) && node.input(1) != nullptr && node.input(1)->constant() != nullptr;
      default: break;
    }
    return ops::has_trait(node.op(), ops::kElementwise) && node.outputs().size() == 1;
  }

  void consider(Node& node) {
    if (&node.graph() != &graph_ || node.is_sink() || members_.contains(&node)) return;
    if (rewriter_.is_kept(node)) {
      if (!with_kept_) return;
      splits_pattern_ |= !ops::has_trait(node.op(), ops::kElementwise);
    }
    if (!can_turn(node)) return;
    members_.insert(&node);
    nodes_.push_back(&node);
    for (std::size_t port = 0; port < data_ports(node); ++port) {
      Value* input = node.input(port);
      if (input != nullptr && (input->rank() == perm_.size() || !is_single(*input))) add(input);
    }
    for (Value* output : drops_axes(node) ? Values() : node.outputs()) add(output);
  }

  bool has_only_inner_uses(const Value& value) const {
    return std::all_of(value.uses().begin(), value.uses().end(), [&](const Use& use) { return is_inner(use); });
  }

  bool comes_from_within(const Value& value) const {
    const Node* transpose = value.producer(Op::Transpose);
    return transpose != nullptr && seen_.contains(transpose->input(0)) && is_inner(*transpose->input(0));
  }

  static int cost_after(const Value& value) {
    return kNodeCost + (value.producer(Op::DequantizeLinear) != nullptr ? kBreaksQuantized : 0);
  }
  static int cost_before(const Value& value) {
    const Node* user = value.sole_user();
    return user != nullptr && user->is(Op::QuantizeLinear) ? kBreaksQuantized : 0;
  }

  /// Whether a value at the border can have the nodes that turn it.
  bool can_transpose(const Value& value) const {
    const bool can_widen =
        value.rank() == perm_.size() || value.constant() != nullptr || rewriter_.admits(Op::Unsqueeze, value.element());
    return is_single(value) || (can_widen && rewriter_.admits(Op::Transpose, value.element()));
  }

  int entering_cost(const Value& value) const {
    if (!can_transpose(value)) return kImpossible;
    if (const Tensor* constant = value.constant()) {
      const bool affordable = constant->byte_size() <= kLargestCopy || has_only_inner_uses(value);
      return affordable && bit_width(constant->type()) >= 8 ? 0 : kImpossible;
    }
    if (value.rank() != perm_.size()) return 2 * kNodeCost;
    if (is_single(value)) return 0;
    const Node* transpose = value.producer(Op::Transpose);
    const auto first = transpose != nullptr ? ops::perm_of(*transpose) : std::nullopt;
    if (first) {
      const int one = cost_after(*transpose->input(0)) + cost_before(value);
      // One that leads from the region back into it has both its ends turned, and stays.
      const bool cancels = ops::is_identity(ops::permuted(*first, perm_)) && !comes_from_within(value);
      return (cancels ? 0 : one) - (has_only_inner_uses(value) ? one : 0);
    }
    // After a Reshape, one that moves no element merges with it.
    const bool reshaped = value.producer(Op::Reshape) != nullptr || value.producer(Op::Unsqueeze) != nullptr;
    if (reshaped && has_only_inner_uses(value) && keeps_order(*value.shape(), perm_)) return 0;
    return cost_after(value) + cost_before(value);
  }

  int leaving_cost(const Value& value) const {
    int cost = 0;
    bool needs_old = false;
    for (const Use& use : value.uses()) {
      if (is_inner(use)) continue;
      const auto second = use.node->is(Op::Transpose) ? ops::perm_of(*use.node) : std::nullopt;
      if (second == perm_ && !seen_.contains(use.node->output()))
        cost -= cost_after(value) + cost_before(*use.node->output());
      const bool merges =
          use.port == 0 && ops::has_trait(use.node->op(), ops::kReshapes) && keeps_order(*value.shape(), perm_);
      needs_old |= !second && !merges;
    }
    if (!has_only_inner_uses(value) && !can_transpose(value)) return kImpossible;
    return cost + (needs_old && !is_single(value) ? cost_after(value) : 0);
  }

  void build_after(const Value& value) {
    Node* producer = &value.graph() == &graph_ ? value.producer() : nullptr;
    rewriter_.move_to(graph_, producer != nullptr ? producer->next() : nodes_.front());
    rewriter_.name_after(producer != nullptr ? producer->name() : nodes_.front()->name());
  }

  Value* entered(Value& value) {
    if (is_single(value)) return &value;
    build_after(value);
    if (const Tensor* constant = value.constant()) {
      Ints dims = constant->dims();
      dims.insert(dims.begin(), perm_.size() - dims.size(), 1);
      if (keeps_order(to_shape(dims), perm_)) return rewriter_.constant(constant->reshaped(ops::permuted(dims, perm_)));
      return rewriter_.transpose(rewriter_.constant(constant->reshaped(dims)), perm_);
    }
    const Node* transpose = value.rank() == perm_.size() ? value.producer(Op::Transpose) : nullptr;
    if (const auto first = transpose != nullptr ? ops::perm_of(*transpose) : std::nullopt;
        first && !comes_from_within(value)) {
      return rewriter_.transpose(transpose->input(0), ops::permuted(*first, perm_));
    }
    return rewriter_.transpose(rewriter_.unsqueeze(&value, ops::all_axes(perm_.size() - *value.rank())), perm_);
  }

  /// The value itself now holds the transposed elements, so those outside get it transposed back.
  void leave(Value& value, const std::vector<Use>& uses) {
    if (is_single(value)) return;
    value.type.shape = ops::permuted(*value.shape(), perm_);
    value.shape_values = nullptr;
    value.tensor = {};
    build_after(value);
    Value* back = nullptr;
    for (const Use& use : uses) {
      if (use.node->is(Op::Transpose) && use.node->get_ints("perm") == perm_) {
        use.node->output()->replace_uses_with(&value);
        use.node->graph().erase(*use.node);
        continue;
      }
      if (back == nullptr) back = rewriter_.transpose(&value, new_axis_);
      use.node->set_input(use.port, back);
    }
    if (back == nullptr) return;
    back->set_name(value.name());
    value.set_name(std::string(value.name().substr(0, value.name().rfind("/~"))) + "/~turned");
  }

  void set_list(Node& node, std::string_view name, std::size_t port, const Ints& list) {
    if (node.attribute(name) != nullptr) return node.set(name, list);
    node.set_input(port, rewriter_.constant(Tensor::from_ints(node.input(port)->element(), {std::ssize(list)}, list)));
  }

  void renumber(Node& node) {
    if (ops::has_trait(node.op(), ops::kReduces) || node.is(Op::Slice)) {
      const std::size_t port = node.is(Op::Slice) ? 3 : 1;
      const Ints axes = *new_axes(ops::ints_of(node, "axes", port));
      if (!axes.empty()) set_list(node, "axes", port, axes);
    } else if (node.is(Op::Pad)) {
      const Ints pads = *ops::pads_of(node);
      const auto middle = pads.begin() + std::ssize(perm_);
      Ints turned = ops::permuted(Ints(pads.begin(), middle), perm_);
      for (const std::int64_t size : ops::permuted(Ints(middle, pads.end()), perm_)) turned.push_back(size);
      set_list(node, "pads", 1, turned);
      if (node.input(3) != nullptr) node.set_inputs({node.input(0), node.input(1), node.input(2)});
    } else if (quantizes(node)) {
      if (!is_single(*node.input(1))) node.set("axis", new_axis(node)->front());
    } else if (!ops::has_trait(node.op(), ops::kElementwise)) {
      node.set("axis", new_axis(node)->front());
    }
  }

  Rewriter& rewriter_;
  Graph& graph_;
  Ints perm_;
  Ints new_axis_;  // For each old one.
  bool with_kept_;
  bool splits_pattern_ = false;
  Values values_;
  std::vector<Node*> nodes_;
  std::unordered_set<const Value*> seen_;
  std::unordered_set<const Node*> members_;
};

bool turn_regions(Node& sink, Rewriter& rewriter) {
  std::vector<Node*> transposes;
  for_each_node(sink.graph(), [&](Node& node) {
    if (node.is(Op::Transpose)) transposes.push_back(&node);
  });
  // Many Transposes border on one region, which is judged once for each order of axes.
  std::set<std::pair<const Value*, Ints>> judged;
  bool changed = false;
  const auto judge = [&](Value& seed, Graph& graph, const Ints& perm) {
    if (seed.constant() != nullptr || seed.rank() != perm.size() || judged.contains({&seed, perm})) return;
    if (!touches_turnable_operator(seed)) return;
    for (const bool with_kept : {true, false}) {
      Region region(rewriter, seed, graph, perm, with_kept);
      if (region.splits_pattern()) continue;
      for (const Value* value : region.values().size() > 1 ? region.values() : Values()) judged.emplace(value, perm);
      changed |= region.gains() && rewriter.edit([&] { region.turn(); });
      return;
    }
  };
  for (Node* transpose : transposes) {
    const auto perm = transpose->is_unused() ? std::nullopt : ops::perm_of(*transpose);
    if (!perm || ops::is_identity(*perm)) continue;
    judge(*transpose->output(), transpose->graph(), ops::inverse(*perm));
    if (!transpose->is_unused()) judge(*transpose->input(0), transpose->graph(), *perm);
  }
  return changed;
}

}  // namespace

Rewrite transpose_pushing() {
  return {
      .name = "push-transposes",
      .summary =
          "Transposes move through element-wise operators, reductions, Concat, Split, Slice and Pad until they cancel",
      .phase = Phase::Algebra,
      .apply = turn_regions,
      .whole_model = true};
}

}  // namespace lathe::core::simplify
