// If, Case and While, in the form that `normalise` leaves them in.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/control_flow.h"
#include "formats/lowering/images.h"
#include "formats/tensorflow/lower/lists.h"
#include "formats/tensorflow/lower/loop_plan.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"
#include "ops/ops.h"

namespace lathe::core::tensorflow {
namespace {

using Role = LoopPlan::Role;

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

/// A list has one form on all paths, so it is a sequence where paths meet.
Value* at_boundary(const Site& s, Builder& b, const Value* source, Value* value) {
  return value != nullptr && list_origin(s.translation, source) != nullptr ? as_sequence(b, value) : value;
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

/// Whether the list at `port` is blank, gets item i in iteration i, and is not read in the loop.
bool is_filled_in_order(const Site& s, const LoopPlan& plan, std::size_t port) {
  const Value* result = plan.body.outputs()[port];
  const auto write = item_write(result->producer());
  const Value* size = blank_size(s, s.node.input(port));
  if (!write || size == nullptr || write->list != plan.body.inputs()[port] || &result->graph() != &plan.body)
    return false;
  if (write->list->uses().size() != 1 || result->uses().size() != 1 ||
      s.node.get_graph("cond")->inputs()[port]->is_used())
    return false;
  return write->index != nullptr ? plan.is_iteration(s, write->index) : known_ints(size) == Ints{0};
}

/// A Loop stacks items of one shape only.
bool has_items_of_one_shape(const Value& list) {
  const std::span<const Use> uses = list.uses();
  return std::any_of(uses.begin(), uses.end(), [](const Use& use) { return needs_one_shape(*use.node); });
}

std::optional<Dim> number_in(const Value* scalar) {
  const auto values = ops::values_of(*scalar);
  return values && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
}

bool is_at_most(const Value* a, const Value* b) {
  const auto first = number_in(a);
  const auto second = number_in(b);
  return a == b || (first && second && at_most(*first, *second));
}

/// Null unless `test` is a conjunction of `counter < limit`.
Value* iterations_until(const Site& s, const LoopPlan& plan, const Value* test, int depth = 0) {
  if (const Node* both = depth < 4 ? producer_of(test, {"LogicalAnd"}) : nullptr) {
    Value* first = iterations_until(s, plan, both->input(0), depth + 1);
    Value* second = iterations_until(s, plan, both->input(1), depth + 1);
    if (first == nullptr || second == nullptr) return nullptr;
    return is_at_most(first, second) ? first : is_at_most(second, first) ? second : s.op(Op::Min, {first, second});
  }
  const Node* less = producer_of(test, {"Less"});
  if (less == nullptr || !is_outer_scalar(s, less->input(1))) return nullptr;
  const Values& arguments = s.node.get_graph("cond")->inputs();
  const auto port =
      static_cast<std::size_t>(std::find(arguments.begin(), arguments.end(), less->input(0)) - arguments.begin());
  if (port == arguments.size() || plan.roles[port] != Role::Counter) return nullptr;
  Value* limit = s.int64(s.lowered(less->input(1)));
  return known_ints(s.in(port)) == Ints{0} ? limit : s.op(Op::Sub, {limit, s.int64(s.in(port))});
}

LoopPlan plan_loop(const Site& s) {
  LoopPlan plan{*s.node.get_graph("body"), {}};
  const std::size_t count = s.node.inputs().size();
  for (std::size_t port = 0; port < count; ++port)
    plan.roles.push_back(is_counter(s, plan.body, port) ? Role::Counter : Role::Carried);
  for (std::size_t port = 0; port < count; ++port) {
    s.translation.appending_writes.erase(plan.body.outputs()[port]->producer());  // From a pass with other constants.
    if (!is_filled_in_order(s, plan, port)) continue;
    if (has_items_of_one_shape(*s.node.output(port))) {
      plan.roles[port] = Role::Collector;
    } else if (known_ints(blank_size(s, s.node.input(port))) == Ints{0}) {
      s.translation.appending_writes.insert(plan.body.outputs()[port]->producer());
    }
  }
  Value* trips = iterations_until(s, plan, s.node.get_graph("cond")->outputs()[0]);
  Value* zero = s.b.scalar(ElementType::Int64, 0);
  plan.trip_count = trips == nullptr || is_at_most(zero, trips) ? trips : s.op(Op::Max, {trips, zero});
  return plan;
}

Value* count_from(Builder& b, Value* start, Value* steps) {
  steps = b.cast(steps, start->element());
  return known_ints(start) == Ints{0} ? steps : b.op(Op::Add, {start, steps});
}

/// A While as a Loop: counters come from the iteration's number, and collectors are scan outputs.
class LoopLowering {
 public:
  LoopLowering(const Site& s, const LoopPlan& plan) : s_(s), plan_(plan) {
    for (std::size_t port = 0; port < plan.roles.size(); ++port) {
      const Role role = plan.roles[port];
      if (role == Role::Collector) collectors_.push_back(port);
      if (role == Role::Carried || (role == Role::Counter && plan.trip_count == nullptr)) carried_.push_back(port);
    }
  }

  Values run() const {
    std::vector<LoopValue> values;
    for (const std::size_t port : carried_) values.push_back({at_boundary(s_, s_.b, s_.node.input(port), s_.in(port))});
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
    for (std::size_t i = 0; i < collectors_.size(); ++i)
      results[collectors_[i]] = collected(s_, plan_, collectors_[i], last[carried_.size() + i]);
    for (std::size_t port = 0; port < results.size(); ++port) {
      if (is_derived_counter(port)) results[port] = plan_.final_count(s_, port);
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
    for (std::size_t i = 0; i < carried_.size(); ++i) all[carried_[i]] = carried[i];
    return all;
  }

  Values iterate(Builder& b, const Values& carried) const {
    Values all = arguments(carried);
    for (std::size_t port = 0; port < all.size(); ++port) {
      if (is_derived_counter(port)) all[port] = count_from(b, s_.in(port), b.graph().inputs()[0]);
    }
    const Values next = s_.translation.lower_graph(b, plan_.body, all);
    Values results;
    for (const std::size_t port : carried_) results.push_back(at_boundary(s_, b, s_.node.input(port), next[port]));
    for (const std::size_t port : collectors_)
      results.push_back(s_.lowered(item_write(plan_.body.outputs()[port]->producer())->item));
    return results;
  }

  const Site& s_;
  const LoopPlan& plan_;
  std::vector<std::size_t> carried_;
  std::vector<std::size_t> collectors_;
};

Values lower_while(const Site& s) {
  const LoopPlan plan = plan_loop(s);
  Values results = lower_recurrent(s, plan);
  return results.empty() ? LoopLowering(s, plan).run() : results;
}

constexpr Lowering kControlLowerings[] = {
    {"If StatelessIf", lower_if},
    {"Case StatelessCase", lower_case},
    {"While StatelessWhile", lower_while},
};

}  // namespace

bool LoopPlan::is_iteration(const Site& s, const Value* value) const {
  for (std::size_t port = 0; port < roles.size(); ++port) {
    if (body.inputs()[port] == value) return roles[port] == Role::Counter && known_ints(s.in(port)) == Ints{0};
  }
  return false;
}

Value* LoopPlan::final_count(const Site& s, std::size_t port) const { return count_from(s.b, s.in(port), trip_count); }

Value* collected(const Site& s, const LoopPlan& plan, std::size_t port, Value* items) {
  Value* size = blank_size(s, s.node.input(port));
  const Value* trips = plan.trip_count;
  if (known_ints(size) == Ints{0} || (trips != nullptr && is_at_most(size, trips))) return items;
  return pad_to_length(s.b, items, s.op(Op::Max, {s.int64(size), as_scalar(s.b, sizes_of(s.b, items, {0}))}));
}

Lowerings control_lowerings() { return kControlLowerings; }

}  // namespace lathe::core::tensorflow
