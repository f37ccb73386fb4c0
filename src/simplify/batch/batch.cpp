#include "simplify/batch/batch.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/failure.h"
#include "base/text.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "ops/signature.h"
#include "simplify/batch/step.h"

namespace lathe::core::simplify {
namespace batch {
namespace {

/// Where a node fails, so many of the latest choices are tried otherwise, up to three at once: a query's, a key's and a
/// value's.
constexpr std::size_t kRecentChoices = 8;
constexpr int kMostChanged = 3;
/// A loop's body may be traced three times, and so may each loop within it.
constexpr int kDeepestLoop = 6;

struct Failure {
  const Node* node;
  Refusal refusal;
};

class Tracer {
 public:
  Tracer(Model& model, std::int64_t samples)
      : model_(model), samples_(samples), axes_(model.value_id_limit()), plans_(model.node_id_limit()) {}

  void trace(const Values& inputs) {
    for (const Value* input : inputs) axes_[input->id()] = BatchAxis();
    order_ = model_.graph().nodes();
    order_.push_back(&model_.graph().sink());
    for (std::size_t at = 0; at < order_.size(); ++at) {
      const std::optional<Failure> failure = trace_from(at, at);
      if (!failure) continue;
      const std::vector<Choice> recent(choices_.rbegin(),
                                       choices_.rbegin() + std::ptrdiff_t(std::min(choices_.size(), kRecentChoices)));
      bool is_mended = false;
      for (int changes = 1; changes <= kMostChanged && !is_mended; ++changes)
        is_mended = choose_otherwise(recent, changes, at);
      if (!is_mended) fail_at(*failure);
    }
  }

  std::optional<BatchAxis> axis_of(const Value* value) const { return value ? axes_[value->id()] : std::nullopt; }

  /// Returns the number of nodes that it changed.
  std::size_t repair(Value* batch_size) {
    std::vector<Node*> nodes;
    for_each_graph(model_.graph(), [&](Graph& graph) {
      std::ranges::copy_if(graph.nodes(), std::back_inserter(nodes), [&](Node* n) { return n->id() < plans_.size(); });
      nodes.push_back(&graph.sink());
    });
    std::size_t changed = 0;
    for (Node* node : nodes) {
      const Plan& plan = plans_[node->id()];
      Repair repair(*node, batch_size, samples_);
      for (const Plan::Spread& spread : plan.spreads) {
        Value* input = node->input(spread.port);
        Value* repeated = repair.for_all_samples(input, spread.where, spread.broadcast);
        if (repeated->producer() != nullptr) repeated->type = input->type;
        node->set_input(spread.port, repeated);
      }
      if (plan.repair) plan.repair(repair);
      changed += plan.repair || !plan.spreads.empty() ? 1 : 0;
    }
    return changed;
  }

 private:
  struct Choice {
    std::size_t position;  // Of the node in the main graph that is or holds it.
    const Node* node;
  };

  [[noreturn]] static void fail_at(const Failure& failure) {
    const Node& node = *failure.node;
    std::vector<std::string> notes;
    if (!failure.refusal.advice.empty()) notes.push_back(failure.refusal.advice);
    notes.emplace_back("keep the batch fixed, or cut the model before this node with `graphlathe extract`");
    fail("batch-mixed",
         fmt::format("{} {}", node.is_sink() ? "an output" : printable(node.type()), failure.refusal.reason),
         node.is_sink() ? place(node.graph()) : place(node), std::move(notes));
  }

  std::optional<Failure> trace_from(std::size_t first, std::size_t last) {
    while (!choices_.empty() && choices_.back().position >= first) choices_.pop_back();
    is_tentative_ = false;
    try {
      for (position_ = first; position_ <= last; ++position_) visit(*order_[position_], 0);
    } catch (Failure& failure) {
      return std::move(failure);
    }
    return std::nullopt;
  }

  /// Whether changing so many of `recent`, which has the latest first, gets past the node at `goal`.
  bool choose_otherwise(std::span<const Choice> recent, int changes, std::size_t goal) {
    for (std::size_t i = 0; i < recent.size(); ++i) {
      Plan& plan = plans_[recent[i].node->id()];
      const std::size_t before = plan.chosen, count = plan.choices;
      stale_from_ = std::min(stale_from_, recent[i].position);
      for (std::size_t other = 0; other < count; ++other) {
        if (other == before) continue;
        plan.chosen = other;
        if (changes > 1 ? choose_otherwise(recent.subspan(i + 1), changes - 1, goal) : !trace_from(stale_from_, goal)) {
          stale_from_ = SIZE_MAX;
          return true;
        }
      }
      plan.chosen = before;
      plan.choices = count;
    }
    return false;
  }

  Step start(const Node& node) {
    Plan& plan = plans_[node.id()];
    plan = {.chosen = plan.chosen};
    for (const Value* output : node.outputs()) {
      if (output != nullptr) axes_[output->id()].reset();
    }
    return {node, samples_, axes_, plan, is_tentative_};
  }

  void visit(const Node& node, int depth) {
    const Step step = start(node);
    const auto has_batch = [&](const Value* value) { return axis_of(value).has_value(); };
    try {
      if (node.is_sink()) return require_whole_samples(step);
      if (std::ranges::none_of(node.inputs(), has_batch) && std::ranges::none_of(captured_values(node), has_batch)) {
        for (Graph* graph : node.subgraphs()) for_each_graph(*graph, [&](const Graph& each) { clear(each); });
        return;
      }
      const ops::Signature* signature = ops::find_signature(node);
      if (signature != nullptr && !ops::bind_types(*signature, node.inputs())) loses_batch("its inputs do not suit it");
      if (node.is(Op::If)) return visit_branches(step, depth);
      if (node.is(Op::Loop)) return visit_loop(step, depth);
      if (node.has_subgraphs()) loses_batch("only If and Loop are followed into their subgraphs");
      take_step(step);
      if (step.plan.choices > 1) choices_.push_back({position_, &node});
    } catch (Refusal& refusal) {
      throw Failure{&node, std::move(refusal)};
    }
  }

  /// Drops what an earlier choice led to.
  void clear(const Graph& graph) {
    for (const Value* input : graph.inputs()) axes_[input->id()].reset();
    for (const Node* node : graph.nodes()) start(*node);
    start(graph.sink());
  }

  static void require_whole_samples(const Step& outputs) {
    for (std::size_t port = 0; port < outputs.node.inputs().size(); ++port) {
      if (outputs.at(port).value_or(BatchAxis()).outer != 1) mixes_samples();
    }
  }

  Step visit_body(const Graph& body, int depth) {
    for (const Node* node : body.nodes()) visit(*node, depth);
    return start(body.sink());
  }

  void visit_branches(const Step& step, int depth) {
    step.need_none_from(0);
    // Exporters guard with an If what would not fit the shapes.
    const auto known = ops::ints_of(*step.node.input(0));
    std::vector<Step> ends;
    if (known != Ints{0}) ends.push_back(visit_body(*step.node.get_graph("then_branch"), depth));
    if (known != Ints{1}) ends.push_back(visit_body(*step.node.get_graph("else_branch"), depth));
    for (std::size_t port = 0; port < step.node.outputs().size(); ++port) {
      const auto where = ends.front().at(port) ? ends.front().at(port) : ends.back().at(port);
      if (!where) continue;
      for (const Step& end : ends) end.need(port, *where);
      step.give(port, *where);
    }
  }

  void visit_loop(const Step& step, int depth) {
    if (step.at(0) || step.at(1)) mixes_samples();
    if (depth >= kDeepestLoop) loses_batch("its loops are nested too deep");
    const Graph& body = *step.node.get_graph("body");
    const std::size_t carried = body.inputs().size() - 2;
    const auto argument = [&](std::size_t i) -> auto& { return axes_[body.inputs()[i + 2]->id()]; };
    for (std::size_t i = 0; i < carried; ++i) argument(i) = step.at(i + 2);
    // A value that starts as a constant gets the batch in the first iteration.
    const bool was_tentative = std::exchange(is_tentative_, samples_ > 1);
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      const Step end = visit_body(body, depth + 1);
      for (std::size_t i = 0; i < carried; ++i) {
        if (argument(i) || !end.at(i + 1)) continue;
        argument(i) = end.at(i + 1);
        has_grown = true;
      }
    }
    if (std::exchange(is_tentative_, was_tentative) && !was_tentative) visit_body(body, depth + 1);
    const Step end = start(body.sink());
    if (end.at(0)) mixes_samples();
    for (std::size_t port = 0; port < step.node.outputs().size(); ++port) {
      const auto where = port < carried ? argument(port) : end.at(port + 1);
      if (!where) continue;
      if (port < carried) {
        step.need(port + 2, *where);
        end.need(port + 1, *where);
      }
      step.give(port, {where->axis + (port < carried ? 0 : 1), where->outer});
    }
  }

  Model& model_;
  std::int64_t samples_;
  BatchAxes axes_;
  std::vector<Plan> plans_;  // By node id.
  std::vector<Node*> order_;
  std::vector<Choice> choices_;
  std::size_t position_ = 0;
  bool is_tentative_ = false;
  std::size_t stale_from_ = SIZE_MAX;  // The first node whose choice has been tried otherwise.
};

Declaration& declaration_of(Value& input) {
  auto& declared = input.edit_details().declared;
  if (!declared) declared = Declaration{input.type, {}, {}};
  return *declared;
}

void set_first_dim(Value& input, const Dim& size) {
  Declaration& declared = declaration_of(input);
  declared.type = Type::tensor(input.element(), declared.type.shape ? declared.type.shape : input.type.shape);
  declared.type.shape.value().front() = size;
  declared.encoded_type.clear();
  input.type = declared.type;
}

/// The name that a dynamic batch has already, or else one that no other dimension has.
Dim name_for_batch(const Graph& graph, const Values& inputs) {
  for (const Value* input : inputs) {
    if (const auto name = input->shape()->front().name()) return Dim::named(*name);
  }
  std::set<std::string_view> taken;
  for (const Value* input : graph.inputs()) {
    for (std::size_t axis = 0; axis < input->rank().value_or(0); ++axis)
      taken.insert((*input->shape())[axis].name().value_or(""));
  }
  std::string name = "batch";
  while (taken.contains(name)) name += "_";
  return Dim::named(name);
}

std::optional<std::int64_t> fixed_batch(const Values& inputs) {
  for (const Value* input : inputs) {
    if (input->shape()->front().number() > 0) return input->shape()->front().number();
  }
  return std::nullopt;
}

bool is_called_batch(const Dim& size) {
  const std::string_view name = size.name().value_or("");
  return std::ranges::any_of(std::array{"batch", "Batch", "BATCH"},
                             [&](const char* word) { return name.find(word) != std::string_view::npos; });
}

bool is_later_axis(const Graph& graph, const Dim& size) {
  return std::ranges::any_of(graph.inputs(), [&](const Value* x) {
    return x->rank() > 1 && std::count(x->shape()->begin() + 1, x->shape()->end(), size) != 0;
  });
}

}  // namespace
}  // namespace batch

BatchedInputs batched_inputs(const Graph& graph) {
  Values inputs = graph.inputs();
  erase_if(inputs, [](const Value* x) { return x->is_initializer() || !x->type.is_tensor() || !(x->rank() > 0); });
  const auto samples = batch::fixed_batch(inputs);
  if (!samples) return {};
  BatchedInputs found;
  bool is_named = false;
  for (Value* input : inputs) {
    const Dim& size = input->shape()->front();
    is_named |= batch::is_called_batch(size);
    if (size == *samples || batch::is_called_batch(size)) {
      found.certain.push_back(input);
    } else if (!size.is_number() && !batch::is_later_axis(graph, size)) {
      found.possible.push_back(input);
    }
  }
  if (is_named) found.possible.clear();
  return found;
}

std::size_t free_batch(Model& model, const Values& inputs, bool distinct_dims) {
  Graph& graph = model.graph();
  const std::int64_t samples = batch::fixed_batch(inputs).value_or(1);
  const Dim name = batch::name_for_batch(graph, inputs);
  for (Value* input : inputs) batch::set_first_dim(*input, samples);
  erase_dead(graph);
  for_each_graph(graph, sort_nodes);
  ops::infer_model(model, distinct_dims);
  batch::Tracer tracer(model, samples);
  tracer.trace(inputs);

  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const auto where = tracer.axis_of(graph.outputs()[i]);
    auto& declared = graph.output_label(i).declared;
    if (!where || !declared) continue;
    declared->encoded_type.clear();
    if (declared->type.rank() > where->axis) {
      Dim& size = declared->type.shape.value()[where->axis];
      size = size == samples ? name : Dim();
    } else {
      declared->type = map_dims(declared->type, [](const Dim&) { return Dim(); });
    }
  }
  ops::Builder builder(graph, graph.first_node());
  Value* size = builder.op(Op::Gather, {builder.op(Op::Shape, {inputs.front()}), builder.ints({0})});
  const std::size_t repaired = tracer.repair(size);
  for (Value* input : inputs) batch::set_first_dim(*input, name);
  erase_dead(graph);
  for_each_graph(graph, sort_nodes);
  return repaired;
}

}  // namespace lathe::core::simplify
