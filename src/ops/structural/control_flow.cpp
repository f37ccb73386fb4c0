// If, Loop, Scan and SequenceMap. A symbol that is made within a loop's body stands for a size in one iteration: it
// says nothing of the next, and nothing outside.

#include "ops/structural/control_flow.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ops/ops.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

/// A body is inferred again until the shapes that it carries are stable. Nested loops multiply these rounds, so after
/// so many, or within so many other loops, we settle for the element types.
constexpr int kMostRounds = 4;
constexpr int kMostEnclosingLoops = 2;

using Types = std::vector<Type>;

/// The type of a value that is `a` or `b`, which a valid model gives one element type.
Type joined(const Type& a, const Type& b) { return refine(either(a, b), without_shapes(refine(a, b))); }

Type output_type(const Graph& graph, std::size_t index) {
  const Value* value = graph.outputs()[index];
  const auto& declared = graph.output_label(index).declared;
  return refine(value != nullptr ? value->type : Type(), declared ? without_shapes(declared->type) : Type());
}

/// Rejects the node unless its subgraph takes `inputs` values and gives at least `outputs`.
Graph& subgraph(const Inference& in, std::string_view name, std::size_t inputs, std::size_t outputs) {
  Graph* graph = in.node.get_graph(name);
  if (graph == nullptr) in.reject(fmt::format("it needs a graph as its attribute {}", name));
  const Values& own = graph->inputs();
  const auto has_default = [](const Value* input) { return input->is_initializer(); };
  if (own.size() < inputs || !std::all_of(own.begin() + static_cast<std::ptrdiff_t>(inputs), own.end(), has_default)) {
    in.reject(fmt::format("{} must have {}, but has {}", name, counted(inputs, "input"), own.size()));
  }
  if (graph->outputs().size() < outputs) {
    in.reject(fmt::format("{} must have {}, but has {}", name, counted(outputs, "output"), graph->outputs().size()));
  }
  return *graph;
}

void infer_if(Inference& in) {
  Graph& yes = subgraph(in, "then_branch", 0, in.outputs.size());
  Graph& no = subgraph(in, "else_branch", 0, in.outputs.size());
  // Exporters guard with an If what would not fit the shapes, so a branch that never runs has no faults.
  const std::optional<bool> known = truth_of(in.node.input(0));
  infer_graph(yes, known != false ? in.faults : nullptr);
  infer_graph(no, known != true ? in.faults : nullptr);
  const Graph& first = known != false ? yes : no;
  const Graph& second = known != true ? no : yes;
  for (std::size_t port = 0; port < in.outputs.size(); ++port) {
    if (first.outputs()[port] == nullptr || second.outputs()[port] == nullptr) continue;
    in.set_type(port, joined(output_type(first, port), output_type(second, port)));
    auto values = values_of(*first.outputs()[port]);
    const auto others = values_of(*second.outputs()[port]);
    if (values && others && identical(*values, *others)) in.set_values(port, std::move(*values));
  }
}

/// Infers `body` afresh for one iteration on inputs of the given types. Gives the types of its outputs, as they are
/// known outside it.
Types infer_iteration(Graph& body, const Types& inputs, std::vector<Diagnostic>* faults) {
  for (Node* node = body.first_node(); node != nullptr; node = node->next()) forget(*node);
  Model& model = body.model();
  const std::uint64_t first_own_symbol = model.symbol_count();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Value& input = *body.inputs()[i];
    const auto& declared = input.details().declared;
    input.type = refine(inputs[i], declared ? without_shapes(declared->type) : Type());
    if (!input.type.is_tensor()) continue;
    input.type = map_dims(input.type, [&](const Dim& dim) { return dim.is_known() ? dim : model.new_symbol(); });
  }
  infer_graph(body, faults);
  Types outputs;
  for (std::size_t i = 0; i < body.outputs().size(); ++i) {
    outputs.push_back(map_dims(
        output_type(body, i), [&](const Dim& dim) { return dim.has_anonymous_since(first_own_symbol) ? Dim() : dim; }));
  }
  return outputs;
}

int enclosing_loops(const Node& node) {
  int count = 0;
  for (const Node* outer = node.graph().parent(); outer != nullptr; outer = outer->graph().parent()) {
    count += outer->is(Op::If) ? 0 : 1;
  }
  return count;
}

/// Which of a body's outputs become its inputs in the next iteration.
struct Carried {
  std::size_t first_input;
  std::size_t first_output;
  std::size_t count;
};

/// Widens the carried `inputs` until they hold in every iteration, and gives the types of the body's outputs.
Types infer_iterations(const Inference& in, Graph& body, Types& inputs, Carried carried) {
  const int hopeful_rounds = enclosing_loops(in.node) > kMostEnclosingLoops ? 0 : kMostRounds;
  const std::span<Type> state = std::span(inputs).subspan(carried.first_input, carried.count);
  const std::size_t earlier_faults = in.faults != nullptr ? in.faults->size() : 0;
  for (int round = 0;; ++round) {
    if (round == hopeful_rounds) std::transform(state.begin(), state.end(), state.begin(), without_shapes);
    // A Scan's states keep their shapes, so its first round tells most. A Loop's faults must hold in every round.
    std::vector<Diagnostic>* const faults = round == 0 || in.node.is(Op::Loop) ? in.faults : nullptr;
    if (faults != nullptr) faults->resize(earlier_faults);
    Types outputs = infer_iteration(body, inputs, faults);
    bool stable = true;
    for (std::size_t i = 0; i < state.size(); ++i) {
      const Type& next = outputs[carried.first_output + i];
      Type wider = next.kind == Type::Kind::Optional && state[i].kind != next.kind
                       ? Type::optional(joined(state[i], *next.inner))
                       : joined(state[i], next);
      stable = stable && identical(wider, state[i]);
      state[i] = std::move(wider);
    }
    if (stable || round == hopeful_rounds) return outputs;
  }
}

/// `item` with one more axis.
Type stacked(const Inference& in, Type item, std::int64_t axis, const Dim& size) {
  if (item.shape) {
    item.shape->insert(item.shape->begin() + static_cast<std::ptrdiff_t>(in.axis(axis, item.shape->size() + 1)), size);
  }
  return Type::tensor(item.element, std::move(item.shape));
}

/// `whole` without one of its axes, whose size goes to `size`.
Type unstacked(const Inference& in, Type whole, std::int64_t axis, Dim& size) {
  if (!whole.shape) return whole;
  const auto at = whole.shape->begin() + static_cast<std::ptrdiff_t>(in.axis(axis, whole.shape->size()));
  size = agree(in, size, *at, "the length of a scanned input");
  whole.shape->erase(at);
  return whole;
}

/// The iteration and the condition are scalars, or vectors of one element if the body says so.
Type counter_type(const Value& input, ElementType element) {
  const auto& declared = input.details().declared;
  return Type::tensor(element, declared && declared->type.rank() == 1 ? Shape{1} : Shape{});
}

void infer_loop(Inference& in) {
  const std::size_t count = std::max<std::size_t>(in.node.inputs().size(), 2) - 2;
  Graph& body = subgraph(in, "body", 2 + count, 1 + std::max(count, in.outputs.size()));
  Types inputs{counter_type(*body.inputs()[0], ElementType::Int64), counter_type(*body.inputs()[1], ElementType::Bool)};
  for (std::size_t i = 0; i < count; ++i) inputs.push_back(in.type(2 + i));
  const Types outputs = infer_iterations(in, body, inputs, {2, 1, count});
  const bool runs = runs_at_least_once(in.node);
  const Dim trips = trip_count(in.node);
  for (std::size_t port = 0; port < in.outputs.size(); ++port) {
    const Type& last = outputs[1 + port];
    if (port < count) {
      in.set_type(port, runs ? refine(last, inputs[2 + port]) : joined(last, inputs[2 + port]));
      continue;
    }
    // With no iteration to measure, ONNX Runtime takes the sizes that are not numbers as 0.
    in.set_type(port, stacked(in, map_dims(last, [&](const Dim& dim) { return runs || dim.is_number() ? dim : Dim(); }),
                              0, trips));
  }
}

std::int64_t entry_or_zero(const Ints& list, std::size_t i) { return i < list.size() ? list[i] : 0; }

void infer_scan(Inference& in) {
  // In opset 8 the first input is a list of lengths, and all others have a batch axis in front.
  const bool batched = in.opset < 9;
  const std::size_t first = batched ? 1 : 0;
  const std::size_t operands = in.node.inputs().size() - first;
  const std::int64_t scanned = in.node.get_int("num_scan_inputs", 0);
  if (scanned < 1 || scanned > static_cast<std::int64_t>(operands)) {
    in.reject(fmt::format("num_scan_inputs must be from 1 to {}, but is {}", operands, scanned));
  }
  const std::size_t count = operands - static_cast<std::size_t>(scanned);
  Graph& body = subgraph(in, "body", operands, std::max(count, in.outputs.size()));
  const Ints input_axes = in.node.get_ints("scan_input_axes");
  const Ints output_axes = in.node.get_ints("scan_output_axes");
  Dim batch;
  Dim length;
  Types inputs;
  for (std::size_t i = 0; i < operands; ++i) {
    Type type = batched ? unstacked(in, in.type(first + i), 0, batch) : in.type(i);
    inputs.push_back(i < count ? std::move(type)
                               : unstacked(in, std::move(type), entry_or_zero(input_axes, i - count), length));
  }
  const Types outputs = infer_iterations(in, body, inputs, {0, 0, count});
  for (std::size_t port = 0; port < in.outputs.size(); ++port) {
    Type type =
        port < count ? inputs[port] : stacked(in, outputs[port], entry_or_zero(output_axes, port - count), length);
    in.set_type(port, batched ? stacked(in, std::move(type), 0, batch) : std::move(type));
  }
}

void infer_sequence_map(Inference& in) {
  Graph& body = subgraph(in, "body", in.node.inputs().size(), in.outputs.size());
  Types inputs;
  for (const Value* input : in.node.inputs()) inputs.push_back(input->type.inner ? *input->type.inner : input->type);
  const Types outputs = infer_iteration(body, inputs, in.faults);
  for (std::size_t port = 0; port < in.outputs.size(); ++port) {
    in.set_type(port, Type::sequence(outputs[port].is_tensor() ? outputs[port] : Type::tensor(ElementType::Undefined)));
  }
}

constexpr Operator kControlFlowOperators[] = {
    {Op::If, infer_if},
    {Op::Loop, infer_loop},
    {Op::Scan, infer_scan},
    {Op::SequenceMap, infer_sequence_map},
};

std::optional<Dim> sole_element(const Value* value) {
  const auto values = value != nullptr ? values_of(*value) : std::nullopt;
  return values && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
}

bool body_keeps_going(const Graph& body) {
  if (body.outputs().empty() || body.inputs().size() < 2) return false;
  const Value* condition = body.outputs()[0];
  // The count ends the walk in a faulty body with a cycle.
  for (std::size_t left = body.node_count(); left > 0 && condition != nullptr; --left) {
    if (condition->producer(Op::Identity) == nullptr) break;
    condition = condition->producer()->input(0);
  }
  return condition == body.inputs()[1] || truth_of(condition) == true;
}

}  // namespace

std::span<const Operator> control_flow_operators() { return kControlFlowOperators; }

std::optional<bool> truth_of(const Value* condition) {
  const auto number = sole_element(condition).value_or(Dim()).number();
  return number && condition->element() == ElementType::Bool ? std::optional(*number != 0) : std::nullopt;
}

bool runs_at_least_once(const Node& loop) {
  const bool has_trips = loop.input(0) == nullptr || at_most(1, sole_element(loop.input(0)).value_or(Dim()));
  return has_trips && (loop.input(1) == nullptr || truth_of(loop.input(1)) == true);
}

Dim trip_count(const Node& loop) {
  Dim limit = max(sole_element(loop.input(0)).value_or(Dim()), 0);
  const std::optional<bool> starts = loop.input(1) != nullptr ? truth_of(loop.input(1)) : true;
  if (limit == 0 || starts == false) return 0;
  const Graph* body = loop.get_graph("body");
  if (!starts || body == nullptr || body->outputs().empty()) return {};
  if (limit == 1 || body_keeps_going(*body)) return limit;
  // Without the input, the standard ignores the body's condition, and ONNX Runtime obeys it.
  if (loop.input(1) == nullptr || truth_of(body->outputs()[0]) != false) return {};
  return loop.input(0) != nullptr ? min(limit, 1) : Dim(1);
}

}  // namespace lathe::core::ops::structural
