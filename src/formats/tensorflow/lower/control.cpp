// If, Case and While, in the form that `normalise` leaves them in.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "formats/tensorflow/lower/lists.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

enum class Role : std::uint8_t {
  Carried,
  Counter,      // An integer that the body adds 1 to.
  Collector,    // A blank list that the loop only fills, in order, with items of one shape.
  Overwritten,  // A blank list of one item, which the loop only replaces. Keras keeps a layer's last output so.
};

/// What the values of a While are for.
struct LoopPlan {
  const Graph& body;
  std::vector<Role> roles;
  /// An int64 scalar that is not negative, where the condition only compares counters with limits from outside.
  Value* trip_count = nullptr;
};

/// A scalar is true unless it is zero, and any other tensor unless it is empty.
Value* truth(Builder& b, Value* x) {
  if (x == nullptr) return nullptr;
  if (x->element() == ElementType::String) refuse("its condition is a string");
  if (!x->rank() && x->element() == ElementType::Bool) prefer_scalar(*x);
  if (x->rank() == 0U) return b.cast(x, ElementType::Bool);
  if (x->rank()) return b.cast(b.op(Op::Size, {x}), ElementType::Bool);
  // With the rank added, each element counts if there are axes.
  Value* votes =
      b.op(Op::Add, {b.cast(b.cast(x, ElementType::Bool), ElementType::Int64), b.op(Op::Size, {shape_of(b, x)})});
  Value* result = b.cast(b.reduce(Op::ReduceSum, votes, {}, false), ElementType::Bool);
  assume_rank(*result, 0);
  return result;
}

/// A list has one form on all paths, so where paths meet it is a sequence, unless all its items have one shape.
Value* at_boundary(const Site& s, Builder& b, const Value* source, Value* value) {
  const Node* origin = value != nullptr ? list_origin(s.translation, source) : nullptr;
  return origin != nullptr && !is_dense({b, s.node, s.translation}, *origin) ? as_sequence(b, value) : value;
}

Branch branch(const Site& s, const Graph* graph) {
  return [&s, graph](Builder& b) {
    Values results = s.translation.lower_graph(b, *graph, {});
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = at_boundary(s, b, graph->outputs()[i], results[i]);
    return results;
  };
}

Values lower_if(const Site& s) {
  return conditional(s.b, truth(s.b, s.in(0)), branch(s, s.node.get_graph("then_branch")),
                     branch(s, s.node.get_graph("else_branch")));
}

/// Halving the branches keeps the nesting shallow.
Values choose_among(const Site& s, Builder& b, Value* index, std::size_t first, std::size_t count) {
  if (count == 1) return branch(s, s.node.subgraphs()[first])(b);
  const std::size_t half = count / 2;
  return conditional(
      b, b.op(Op::Less, {index, scalar_like(b, index, static_cast<double>(first + half))}),
      [&](Builder& inner) { return choose_among(s, inner, index, first, half); },
      [&](Builder& inner) { return choose_among(s, inner, index, first + half, count - half); });
}

/// An index out of range, on either side, takes the last branch.
Values lower_case(const Site& s) {
  const std::size_t count = s.node.subgraphs().size();
  if (count == 0) refuse("it has no branches");
  Value* index =
      select(s.b, s.op(Op::Less, s.in(0), 0), scalar_like(s.b, s.in(0), static_cast<double>(count)), s.in(0));
  return choose_among(s, s.b, index, 0, count);
}

bool is_outer_scalar(const Site& s, const Value* source) {
  return source->graph().encloses(s.node.graph()) && s.lowered(source)->rank() == 0U;
}

bool is_counter(const Site& s, const Graph& body, std::size_t port) {
  const Node* sum = producer_of(body.outputs()[port], {"Add", "AddV2"});
  const ElementType type = s.in(port)->element();
  if (sum == nullptr || (type != ElementType::Int32 && type != ElementType::Int64) || s.in(port)->rank() != 0U)
    return false;
  const std::size_t side = sum->input(0) == body.inputs()[port] ? 0 : 1;
  const Value* step = sum->input(1 - side);
  return sum->input(side) == body.inputs()[port] && is_outer_scalar(s, step) && known_ints(s.lowered(step)) == Ints{1};
}

/// Whether `value` is an argument of the body that counts the iterations from 0.
bool is_iteration(const Site& s, const LoopPlan& plan, const Value* value) {
  for (std::size_t port = 0; port < plan.roles.size(); ++port) {
    if (plan.body.inputs()[port] == value)
      return plan.roles[port] == Role::Counter && known_ints(s.in(port)) == Ints{0};
  }
  return false;
}

/// The write to the list at `port`, if that is blank, and the loop does nothing else with it.
std::optional<ItemAccess> only_write(const Site& s, const LoopPlan& plan, std::size_t port) {
  const Value* result = plan.body.outputs()[port];
  const auto write = item_write(result->producer());
  if (!write || blank_size(s, s.node.input(port)) == nullptr || write->list != plan.body.inputs()[port] ||
      &result->graph() != &plan.body)
    return std::nullopt;
  const bool is_read = write->list->uses().size() != 1 || result->uses().size() != 1 ||
                       s.node.get_graph("cond")->inputs()[port]->is_used();
  return is_read ? std::nullopt : write;
}

bool replaces_only_item(const Site& s, const ItemAccess& write, std::size_t port) {
  return write.index != nullptr && is_outer_scalar(s, write.index) && known_ints(s.lowered(write.index)) == Ints{0} &&
         known_ints(blank_size(s, s.node.input(port))) == Ints{1} && has_item_rank(s, *s.node.input(port)->producer());
}

/// A Loop stacks items of one shape only.
bool has_items_of_one_shape(const Value& list) {
  const std::span<const Use> uses = list.uses();
  return std::any_of(uses.begin(), uses.end(), [](const Use& use) { return needs_one_shape(*use.node); });
}

/// Null unless `test` is a conjunction of `counter < limit`.
Value* iterations_until(const Site& s, const LoopPlan& plan, const Value* test, int depth = 0) {
  if (const Node* both = depth < 4 ? producer_of(test, {"LogicalAnd"}) : nullptr) {
    Value* first = iterations_until(s, plan, both->input(0), depth + 1);
    Value* second = iterations_until(s, plan, both->input(1), depth + 1);
    if (first == nullptr || second == nullptr) return nullptr;
    return fewer_steps(s.b, first, second);
  }
  const Node* less = producer_of(test, {"Less"});
  if (less == nullptr || !is_outer_scalar(s, less->input(1))) return nullptr;
  const Values& arguments = s.node.get_graph("cond")->inputs();
  const auto port =
      static_cast<std::size_t>(std::find(arguments.begin(), arguments.end(), less->input(0)) - arguments.begin());
  if (port == arguments.size() || plan.roles[port] != Role::Counter) return nullptr;
  return steps_until(s.b, s.in(port), s.lowered(less->input(1)));
}

LoopPlan plan_loop(const Site& s) {
  LoopPlan plan{*s.node.get_graph("body"), {}};
  const std::size_t count = s.node.inputs().size();
  for (std::size_t port = 0; port < count; ++port)
    plan.roles.push_back(is_counter(s, plan.body, port) ? Role::Counter : Role::Carried);
  for (std::size_t port = 0; port < count; ++port) {
    s.translation.appending_writes.erase(plan.body.outputs()[port]->producer());  // From a pass with other constants.
    const std::optional<ItemAccess> write = only_write(s, plan, port);
    if (!write) continue;
    if (replaces_only_item(s, *write, port)) plan.roles[port] = Role::Overwritten;
    const bool starts_empty = known_ints(blank_size(s, s.node.input(port))) == Ints{0};
    if (!(write->index != nullptr ? is_iteration(s, plan, write->index) : starts_empty)) continue;
    if (has_items_of_one_shape(*s.node.output(port))) {
      plan.roles[port] = Role::Collector;
    } else if (starts_empty) {
      s.translation.appending_writes.insert(plan.body.outputs()[port]->producer());
    }
  }
  plan.trip_count = as_trip_count(s.b, iterations_until(s, plan, s.node.get_graph("cond")->outputs()[0]));
  return plan;
}

/// A While as a Loop: counters come from the iteration's number, and collectors are scan outputs.
class LoopLowering {
 public:
  LoopLowering(const Site& s, const LoopPlan& plan) : s_(s), plan_(plan) {
    for (std::size_t port = 0; port < plan.roles.size(); ++port) {
      const Role role = plan.roles[port];
      if (role == Role::Collector) collectors_.push_back(port);
      if (role != Role::Collector && !is_derived_counter(port)) carried_.push_back(port);
    }
  }

  Values run() const {
    std::vector<LoopValue> values;
    for (const std::size_t port : carried_) {
      values.push_back({plan_.roles[port] == Role::Overwritten
                            ? s_.b.squeeze(s_.in(port), {0})
                            : at_boundary(s_, s_.b, s_.node.input(port), s_.in(port))});
    }
    const LoopCondition test = [this](Builder& b, const Values& carried) {
      return truth(b, s_.translation.lower_graph(b, *s_.node.get_graph("cond"), arguments(carried))[0]);
    };
    const LoopBody body = [this](Builder& b, const Values& carried) { return iterate(b, carried); };
    // Of a loop that only counts, the body is still lowered once, for the sake of what it may be refused for.
    const bool only_counts = plan_.trip_count != nullptr && carried_.empty() && collectors_.empty();
    if (only_counts) s_.translation.lower_graph(s_.b, plan_.body, arguments({}));
    const Values last = only_counts ? Values()
                                    : while_loop(s_.b, values, plan_.trip_count != nullptr ? LoopCondition() : test,
                                                 body, plan_.trip_count);
    if (std::find(last.begin(), last.end(), nullptr) != last.end()) return Values(plan_.roles.size());
    Values results = arguments(last);
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      if (plan_.roles[carried_[i]] == Role::Overwritten) results[carried_[i]] = s_.b.unsqueeze(last[i], {0});
    }
    for (std::size_t i = 0; i < collectors_.size(); ++i) {
      Value* size = blank_size(s_, s_.node.input(collectors_[i]));
      results[collectors_[i]] = filled_up(s_.b, last[carried_.size() + i], size, plan_.trip_count);
    }
    for (std::size_t port = 0; port < results.size(); ++port) {
      if (is_derived_counter(port)) results[port] = count_from(s_.b, s_.in(port), plan_.trip_count);
    }
    return results;
  }

 private:
  bool is_derived_counter(std::size_t port) const {
    return plan_.roles[port] == Role::Counter && plan_.trip_count != nullptr;
  }

  /// A value for each port: the carried ones, and what went in for the others.
  Values arguments(const Values& carried) const {
    Values all = s_.inputs();
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      if (plan_.roles[carried_[i]] != Role::Overwritten) all[carried_[i]] = carried[i];
    }
    return all;
  }

  Values iterate(Builder& b, const Values& carried) const {
    Values all = arguments(carried);
    for (std::size_t port = 0; port < all.size(); ++port) {
      if (is_derived_counter(port)) all[port] = count_from(b, s_.in(port), b.graph().inputs()[0]);
    }
    const Values next = s_.translation.lower_graph(b, plan_.body, all);
    Values results;
    const auto item_for = [&](std::size_t port) {
      return s_.lowered(item_write(plan_.body.outputs()[port]->producer())->item);
    };
    for (const std::size_t port : carried_) {
      results.push_back(plan_.roles[port] == Role::Overwritten ? item_for(port)
                                                               : at_boundary(s_, b, s_.node.input(port), next[port]));
    }
    for (const std::size_t port : collectors_) results.push_back(item_for(port));
    return results;
  }

  const Site& s_;
  const LoopPlan& plan_;
  std::vector<std::size_t> carried_;
  std::vector<std::size_t> collectors_;
};

Values lower_while(const Site& s) {
  const LoopPlan plan = plan_loop(s);
  return LoopLowering(s, plan).run();
}

constexpr Lowering kControlLowerings[] = {
    {"If StatelessIf", lower_if},
    {"Case StatelessCase", lower_case},
    {"While StatelessWhile", lower_while},
};

}  // namespace

Lowerings control_lowerings() { return kControlLowerings; }

}  // namespace lathe::core::tensorflow
