#include "analysis/sensitivity.h"

#include <algorithm>
#include <cmath>

#include "ir/number_format.h"
#include "ir/walk.h"
#include "ops/registry.h"

namespace lathe::core::analysis {
namespace {

constexpr int kLongestWayToPole = 8;
/// A longer constant is a weight, which is not read.
constexpr std::int64_t kMostChannels = 256;

/// Sequences and values of an unknown type may hold floats too.
bool may_be_real(const Value* value) {
  return value != nullptr && (is_float(value->element()) || value->element() == ElementType::Undefined);
}

/// Adding a constant so large that the sum has hardly a fraction left is a way to round.
bool rounds_by_adding(const Node& node) {
  if (!node.is(Op::Add) && !node.is(Op::Sub)) return false;
  return std::any_of(node.inputs().begin(), node.inputs().end(), [](const Value* input) {
    const Tensor* constant = input != nullptr ? input->constant() : nullptr;
    if (constant == nullptr || constant->count() > kMostChannels || !is_float(constant->type())) return false;
    const int digits = precision(constant->type());
    return std::ranges::any_of(constant->to_reals(), [least = std::ldexp(1.0, digits - digits / 3),
                                                      most = std::ldexp(1.0, digits + 1)](double element) {
      return std::fabs(element) >= least && std::fabs(element) <= most;
    });
  });
}

/// Whether `value` is, but for signs, scales and places, a quotient whose divisor is computed.
bool may_have_pole(const Value* value, int depth = kLongestWayToPole) {
  const Node* node = may_be_real(value) ? value->producer() : nullptr;
  if (node == nullptr || depth == 0) return false;
  const ops::Traits traits = ops::traits_of(*node);
  if ((traits & (ops::kElementwise | ops::kMoves)) == 0 || (traits & ops::kBounded) != 0) return false;
  for (std::size_t port = 0; port < std::min<std::size_t>(node->inputs().size(), 3); ++port) {
    const Value* input = node->input(port);
    if (input == nullptr || input->constant() != nullptr) continue;
    if (ops::has_role(traits, ops::Role::Singular, port) && !node->is(Op::Sqrt)) return true;
    if (may_have_pole(input, depth - 1)) return true;
  }
  return false;
}

}  // namespace

Sensitivity::Sensitivity(const Model& model) : model_(&model) {
  for_each_node(model.graph(), [this](const Node& node) { add(node); });
}

void Sensitivity::add(const Node& node) {
  if (rounds_by_adding(node)) return mark(node.output(), {&node, Reach::Near});
  const ops::Traits traits = ops::traits_of(node);
  if ((traits & ops::kPhase) != 0 && may_have_pole(node.input(0))) return mark(node.input(0), {&node, Reach::Far});
  const Function* function = node.is(Op::Other) ? model_->function(node) : nullptr;
  const Reach reach = function != nullptr ? reach_within(*function) : reach_of(traits);
  if (reach == Reach::None) return;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    if (function != nullptr || ops::has_role(traits, ops::Role::Step, port)) mark(node.input(port), {&node, reach});
  }
}

void Sensitivity::pass_on(const Value& old, const Value& value) {
  if (cause(old) != nullptr) mark(&value, marks_[old.id()]);
}

void Sensitivity::mark(const Value* start, Mark mark) {
  if (!may_be_real(start) && mark.reach != Reach::Far) return;
  for (std::vector<const Value*> pending{start}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    // Integers have no rounding errors. A phase reaches through them, to the floats that a quantised layer takes.
    if (value == nullptr || (!may_be_real(value) && mark.reach != Reach::Far)) continue;
    if (mark.reach == Reach::Plain && follows_layer(*value)) continue;
    if (value->id() >= marks_.size()) marks_.resize(model_->value_id_limit() * 5 / 4 + 1);
    if (marks_[value->id()].reach >= mark.reach) continue;
    marks_[value->id()] = mark;
    add_sources(*value, mark.reach, pending);
  }
}

/// Adds the values whose rounding errors `value` has.
void Sensitivity::add_sources(const Value& value, Reach reach, std::vector<const Value*>& pending) {
  const Node* node = value.is_input() ? value.graph().parent() : value.producer();
  if (node == nullptr) return;
  if (node->is(Op::If)) {
    for (const Graph* branch : node->subgraphs()) pending.push_back(branch->sink().input(value.port()));
    return;
  }
  const ops::Traits traits = ops::traits_of(*node);
  const bool is_opaque = ops::find_operator(*node) == nullptr && model_->function(*node) == nullptr;
  if ((traits & ops::kReadsShape) != 0 || (reach != Reach::Far && (is_opaque || (traits & ops::kLayer) != 0))) return;
  // Any value that a loop carries may come of any other.
  if (node->has_subgraphs()) {
    if (entered_loops_[node] >= reach) return;
    entered_loops_[node] = reach;
  }
  for (const Graph* body : node->subgraphs())
    pending.insert(pending.end(), body->outputs().begin(), body->outputs().end());
  pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
}

bool Sensitivity::follows_layer(const Value& value) {
  const auto follows = [this](const Value* one) {
    return one != nullptr && one->id() < follows_layer_.size() && follows_layer_[one->id()];
  };
  if (!follows_layer_.empty()) return follows(&value);
  follows_layer_.resize(model_->value_id_limit());
  std::function<void(const Node&)> visit = [&](const Node& node) {
    for (const Graph* body : node.subgraphs()) {
      for (const Node* inner : body->nodes()) visit(*inner);
    }
    const Graph* body = node.is(Op::Loop) ? node.get_graph("body") : nullptr;
    const ops::Traits traits = ops::traits_of(node);
    const bool is_exact_again =
        (traits & (ops::kReadsShape | ops::kRounds)) != 0 && !ops::has_trait(node.op(), ops::kSettingInputs);
    const bool inherits = !is_exact_again && std::any_of(node.inputs().begin(), node.inputs().end(), follows);
    for (const Value* output : node.outputs()) {
      if (output == nullptr) continue;
      const bool is_from_body = body != nullptr && follows(body->sink().input(1 + output->port()));
      follows_layer_[output->id()] = (traits & ops::kLayer) != 0 || is_from_body || (inherits && may_be_real(output));
    }
  };
  for (const Node* node : model_->graph().nodes()) visit(*node);
  return follows(&value);
}

Sensitivity::Reach Sensitivity::reach_of(ops::Traits traits) {
  return !ops::has_role(traits, ops::Role::Step) ? Reach::None
         : (traits & ops::kRounds) != 0          ? Reach::Near
                                                 : Reach::Plain;
}

Sensitivity::Reach Sensitivity::reach_within(const Function& function) {
  if (const auto known = reaches_.find(&function); known != reaches_.end()) return known->second;
  Reach reach = Reach::None;
  std::vector<const Function*> pending{&function};
  for (std::size_t next = 0; next < pending.size() && reach != Reach::Near; ++next) {
    for_each_node(*pending[next]->body, [&](const Node& node) {
      reach = std::max(reach, ops::has_trait(node, ops::kPhase) ? Reach::Near : reach_of(ops::traits_of(node)));
      const Function* called = node.is(Op::Other) ? model_->function(node) : nullptr;
      if (called != nullptr && std::count(pending.begin(), pending.end(), called) == 0) pending.push_back(called);
    });
  }
  return reaches_[&function] = reach;
}

}  // namespace lathe::core::analysis
