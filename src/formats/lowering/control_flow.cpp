#include "formats/lowering/control_flow.h"

#include <algorithm>
#include "formats/lowering/images.h"
#include "ops/ops.h"

namespace lathe::core::lowering {
namespace {

/// A body may be lowered a few times for each loop around it, so the work can grow with a power of the nesting.
constexpr std::size_t kMaxNodesMade = 1 << 20;

bool has_null(const Values& values) { return std::find(values.begin(), values.end(), nullptr) != values.end(); }

/// A subgraph in the making. Unless a node takes it, it is erased, and its uses of outer values with it.
class Draft {
 public:
  Draft(const Builder& outer, std::string_view name) : builder_(outer), graph_(outer.model().new_graph()) {
    graph_->name = name;
    builder_.move_to(*graph_);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (graph_->parent() == nullptr) graph_->erase_all();
  }

  Builder& builder() { return builder_; }
  Graph* graph() const { return graph_; }

  Value* add_input(std::string_view name, const Type& type) {
    Model& model = graph_->model();
    Value* input = graph_->add_input(
        name, map_dims(type, [&](const Dim& dim) { return dim.is_known() ? dim : model.new_symbol(); }));
    input->edit_details().declared = Declaration{type};
    return input;
  }

 private:
  Builder builder_;
  Graph* graph_;
};

/// Makes `type` hold for `next` too. Returns whether it had to change.
bool widen(Type& type, const Type& next, const Type& promised) {
  if (type.is_complete() && next.is_complete() && (type.kind != next.kind || type.element != next.element)) {
    refuse("a loop value changes its type");
  }
  Type wider = refine(either(type, next), promised);
  if (identical(wider, type)) return false;
  type = std::move(wider);
  return true;
}

/// Lowers one iteration into `draft`, for arguments of the given types. Gives their next values.
Values iterate(Draft& draft, const std::vector<LoopValue>& values, const std::vector<Type>& types,
               const LoopBody& body) {
  if (draft.graph()->model().node_id_limit() > kMaxNodesMade) refuse("loops are nested too deeply");
  draft.add_input("iteration", Type::tensor(ElementType::Int64, Shape{}));
  draft.add_input("condition", Type::tensor(ElementType::Bool, Shape{}));
  Values arguments;
  for (std::size_t i = 0; i < values.size(); ++i) {
    arguments.push_back(values[i].invariant ? values[i].initial : draft.add_input("carried", types[i]));
  }
  Values next = body(draft.builder(), arguments);
  if (next.size() < values.size()) refuse("the body does not give a result for each argument");
  return next;
}

/// Ends a body whose types have settled, and makes its Loop, whose `inputs` so far are the count and the condition.
Values close_loop(Builder& b, Draft& draft, const std::vector<LoopValue>& values, const std::vector<Type>& types,
                  Values inputs, Value* again, const Values& next) {
  draft.graph()->add_output(as_scalar(draft.builder(), again));
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i].invariant) continue;
    inputs.push_back(values[i].initial);
    draft.graph()->add_output(next[i]);
  }
  for (std::size_t i = values.size(); i < next.size(); ++i) draft.graph()->add_output(next[i]);
  const std::size_t output_count = draft.graph()->outputs().size() - 1;
  if (output_count == 0) return next;
  const Node* loop = b.node(Op::Loop, inputs, {{"body", draft.graph()}}, output_count);
  Values results;
  for (std::size_t i = 0, port = 0; i < values.size(); ++i) {
    results.push_back(values[i].invariant ? values[i].initial : loop->output(port++));
    if (!values[i].invariant) results[i]->type = refine(results[i]->type, types[i]);
  }
  results.insert(results.end(), loop->outputs().end() - std::ssize(next) + std::ssize(values), loop->outputs().end());
  return results;
}

std::optional<Dim> number_in(const Value* scalar) {
  const auto values = ops::values_of(*scalar);
  return values && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
}

}  // namespace

bool is_at_most(const Value* a, const Value* b) {
  const auto first = number_in(a);
  const auto second = number_in(b);
  return a == b || (first && second && at_most(*first, *second));
}

Value* count_from(Builder& b, Value* start, Value* steps) {
  steps = b.cast(steps, start->element());
  return known_ints(start) == Ints{0} ? steps : b.op(Op::Add, {start, steps});
}

Value* steps_until(Builder& b, Value* start, Value* limit) {
  limit = b.cast(limit, ElementType::Int64);
  return known_ints(start) == Ints{0} ? limit : b.op(Op::Sub, {limit, b.cast(start, ElementType::Int64)});
}

Value* fewer_steps(Builder& b, Value* first, Value* second) {
  return is_at_most(first, second) ? first : is_at_most(second, first) ? second : b.op(Op::Min, {first, second});
}

Value* as_trip_count(Builder& b, Value* steps) {
  Value* zero = b.scalar(ElementType::Int64, 0);
  return steps == nullptr || is_at_most(zero, steps) ? steps : b.op(Op::Max, {steps, zero});
}

Value* filled_up(Builder& b, Value* items, Value* size, const Value* trip_count) {
  if (known_ints(size) == Ints{0} || (trip_count != nullptr && is_at_most(size, trip_count))) return items;
  return pad_to_length(b, items, b.op(Op::Max, {index_vector(b, size), sizes_of(b, items, {0})}));
}

Values conditional(Builder& b, Value* condition, const Branch& then_branch, const Branch& else_branch) {
  if (const std::optional<Ints> known = known_ints(condition); known && known->size() == 1) {
    return known->front() != 0 ? then_branch(b) : else_branch(b);
  }
  Draft then_draft(b, "then");
  Draft else_draft(b, "else");
  const Values then_results = then_branch(then_draft.builder());
  const Values else_results = else_branch(else_draft.builder());
  if (then_results.size() != else_results.size()) refuse("the branches differ in the number of their results");
  if (has_null(then_results) || has_null(else_results)) return Values(then_results.size(), nullptr);

  // What both branches take unchanged from outside needs no If.
  Values results = then_results;
  std::vector<std::size_t> chosen;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (then_results[i] == else_results[i]) continue;
    chosen.push_back(i);
    then_draft.graph()->add_output(then_results[i]);
    else_draft.graph()->add_output(else_results[i]);
  }
  if (chosen.empty()) return results;
  const Node* node = b.node(Op::If, {condition},
                            {{"then_branch", then_draft.graph()}, {"else_branch", else_draft.graph()}}, chosen.size());
  for (std::size_t port = 0; port < chosen.size(); ++port) results[chosen[port]] = node->output(port);
  return results;
}

Values while_loop(Builder& b, const std::vector<LoopValue>& values, const LoopCondition& condition,
                  const LoopBody& body, Value* trip_count) {
  Values initial;
  std::vector<Type> types;
  for (const LoopValue& value : values) {
    initial.push_back(value.initial);
    types.push_back(refine(value.initial->type, value.promised));
  }
  Value* enter = condition ? condition(b, initial) : b.scalar(ElementType::Bool, 1);
  for (;;) {
    Draft draft(b, "body");
    Values next = iterate(draft, values, types, body);
    if (enter == nullptr || has_null(next)) return Values(next.size(), nullptr);
    bool widened = false;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i].invariant) next[i] = initial[i];
      widened |= !values[i].invariant && widen(types[i], next[i]->type, values[i].promised);
    }
    if (widened) continue;
    Value* again = condition ? condition(draft.builder(), {next.begin(), next.begin() + std::ssize(values)}) : enter;
    if (again == nullptr) return Values(next.size(), nullptr);
    return close_loop(b, draft, values, types, {trip_count, as_scalar(b, enter)}, again, next);
  }
}

Values scan(Builder& b, const Values& states, Value* inputs, std::int64_t axis, bool backward, const ScanStep& step) {
  Draft draft(b, "step");
  Values arguments;
  for (const Value* state : states) arguments.push_back(draft.add_input("state", state->type));
  axis = front_axis(axis, rank_of(inputs));
  Type slice = inputs->type;
  slice.shape->erase(slice.shape->begin() + axis);
  const Values next = step(draft.builder(), arguments, draft.add_input("slice", slice));
  for (Value* state : next) draft.graph()->add_output(state);
  draft.graph()->add_output(next[0]);

  Values operands = states;
  operands.push_back(inputs);
  const Ints direction{backward ? 1 : 0};
  const Node* node = b.node(Op::Scan, operands,
                            {{"body", draft.graph()},
                             {"num_scan_inputs", std::int64_t{1}},
                             {"scan_input_axes", Ints{axis}},
                             {"scan_input_directions", direction},
                             {"scan_output_axes", Ints{axis}},
                             {"scan_output_directions", direction}},
                            operands.size());
  return node->outputs();
}

}  // namespace lathe::core::lowering
