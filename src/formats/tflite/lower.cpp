// The interface of a converted model: its inputs, its outputs, and the state that lasts between runs.

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/failure.h"
#include "base/text.h"
#include "check/check.h"
#include "formats/lowering/state.h"
#include "formats/tflite/tflite.h"
#include "formats/tflite/unsigned_activations.h"
#include "formats/tflite/walk.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;

/// A variable that is an input and an output of the result.
struct StatePort {
  std::size_t variable;
  Value* input;
  Tensor first;  // None for zeros.
};

/// Adds `start` to `needed`, with all that it is computed from.
void add_needed(const Value* start, std::unordered_set<const Value*>& needed) {
  for (std::vector<const Value*> pending{start}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || !needed.insert(value).second || value->producer() == nullptr) continue;
    const Node& node = *value->producer();
    pending.insert(pending.end(), node.inputs().begin(), node.inputs().end());
    for (const Value* captured : captured_values(node)) pending.push_back(captured);
  }
}

class Interface {
 public:
  Interface(const Model& source, Builder& builder, Refusals& refusals, bool as_float)
      : source_(source.graph()),
        b_(builder),
        refusals_(refusals),
        variables_(source_),
        walk_(source, variables_, refusals, as_float),
        state_(variables_.all().size()) {}

  void build() {
    Values arguments;
    for (const Value* input : source_.inputs()) {
      arguments.push_back(add_input(unique_name(input->name(), "input"), boundary_type(*input)));
    }
    std::vector<std::string> names;
    for (std::size_t i = 0; i < source_.outputs().size(); ++i) {
      names.push_back(unique_name(source_.output_label(i).name, "output"));
    }
    const std::vector<StatePort> ports = open_state();
    const Values results = walk_.lower_graph(b_, source_, arguments, state_);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (refusals_.empty()) boundary_type(*source_.outputs()[i]);
      add_output(names[i], results[i]);
    }
    close_state(ports);
  }

 private:
  Type boundary_type(const Value& value) const {
    if (!value.type.is_tensor() || is_complex(value.element())) {
      refuse(fmt::format("{} is a resource, a variant or a complex tensor", quote(value.name())));
    }
    return walk_.type_of(value);
  }

  std::string unique_name(std::string_view wanted, std::string_view fallback) {
    return names_.take(std::string(wanted.empty() ? fallback : wanted));
  }

  Value* add_input(const std::string& name, const Type& type) {
    Model& model = b_.model();
    Value* input = model.graph().add_input(
        name, map_dims(type, [&](const Dim& dim) { return dim.is_known() ? dim : model.new_symbol(); }));
    input->edit_details().declared = Declaration{type};
    return input;
  }

  void add_output(const std::string& name, Value* value) {
    Graph& graph = b_.graph();
    graph.add_output(value, name);
    graph.output_label(graph.outputs().size() - 1).declared =
        Declaration{map_dims(value->type, [](const Dim& dim) { return dim.is_number() ? dim : Dim(); })};
  }

  /// Gives the variables their first values, and makes an input of each that a run changes.
  std::vector<StatePort> open_state() {
    for (const Node* node : variables_.initializers()) {
      if (const Graph* graph = node->get_graph("init")) walk_.lower_graph(b_, *graph, {}, state_);
    }
    std::vector<StatePort> ports;
    for (std::size_t i = 0; i < state_.size(); ++i) {
      const Variable& variable = variables_.all()[i];
      if (variable.descriptor == nullptr) continue;
      if (variable.first) state_[i] = b_.constant(variable.first);
      if (state_[i] != nullptr) state_[i] = walk_.carried(b_, state_[i], *variable.descriptor);
      if (variable.writer == nullptr) continue;
      const Tensor* first = state_[i] != nullptr ? state_[i]->constant() : nullptr;
      if (state_[i] != nullptr && (first == nullptr || !first->is_real())) {
        refusals_.add(*variable.writer, "the first value of its variable is not a constant of numbers");
      }
      const Type type = first != nullptr ? Type::of(*first) : boundary_type(*variable.descriptor);
      state_[i] = add_input(unique_name(variable.name + "_in", {}), type);
      ports.push_back({i, state_[i], first != nullptr ? *first : Tensor()});
    }
    return ports;
  }

  /// The states that an output depends on, in this run or a later one. A seed that is only stepped is not among them.
  std::unordered_set<const Value*> needed_values(const std::vector<StatePort>& ports) const {
    std::unordered_set<const Value*> needed;
    if (ports.empty()) return needed;
    for (const Value* output : b_.graph().outputs()) add_needed(output, needed);
    for (std::size_t before = 0; std::exchange(before, needed.size()) != needed.size();) {
      for (const StatePort& port : ports) {
        if (needed.contains(port.input)) add_needed(state_[port.variable], needed);
      }
    }
    return needed;
  }

  void close_state(const std::vector<StatePort>& ports) {
    Graph& graph = b_.graph();
    const std::unordered_set<const Value*> needed = needed_values(ports);
    std::vector<State> states;
    for (const StatePort& port : ports) {
      if (!needed.contains(port.input)) continue;
      Value* last = state_[port.variable];
      const Variable& variable = variables_.all()[port.variable];
      if (contradict(last->type, port.input->type) || !port.input->type.static_dims()) {
        refusals_.add(*variable.writer, "its variable does not keep one type and shape from run to run");
      }
      states.push_back({port.input, unique_name(variable.name + "_out", {}), port.first});
      add_output(states.back().output, last);
    }
    if (!refusals_.empty()) return;
    describe_states(b_.model(), states);
    if (states.size() < ports.size()) erase_dead(graph);
    for (const StatePort& port : ports) {
      if (!needed.contains(port.input))
        graph.remove_input(std::ranges::find(graph.inputs(), port.input) - graph.inputs().begin());
    }
  }

  const Graph& source_;
  Builder& b_;
  Refusals& refusals_;
  Variables variables_;
  Walk walk_;
  Values state_;
  PortNames names_;
};

/// Tells users of quantised operators what they need to know of ONNX Runtime.
void remark_on_quantization(Model& model) {
  bool multiplies = false;
  bool quantizes = false;
  for_each_node(model.graph(), [&](const Node& node) {
    multiplies |= node.is(Op::Conv) || node.is(Op::Gemm) || node.is(Op::MatMul);
    quantizes |= node.is(Op::QuantizeLinear) && bit_width(node.output()->element()) == 8;
  });
  if (!multiplies || !quantizes) return;
  model.remarks.emplace_back(
      "the model stays quantised: on x86, set ONNX Runtime's session.x64quantprecision to 1, or its integer kernels "
      "may saturate; --dequantize gives a float model");
}

}  // namespace

std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options) {
  fail_on_errors(model.diagnostics);
  fail_on_errors(check::blocking_faults(model));
  if (model.graph().outputs().empty())
    fail("no-outputs", "the model has no outputs", model.source_name, {"export the model again"});
  std::unique_ptr<Model> result = convert(model, options, [&](Builder& builder, Refusals& refusals) {
    try {
      Interface(model, builder, refusals, options.dequantize).build();
    } catch (const Refusal& refusal) {
      refusals.fail_if_any();
      fail("unsupported-model", "the model cannot be converted: " + refusal.reason, model.source_name);
    }
  });
  // Operands that do not suit their operator show here, in ONNX's terms.
  std::vector<Diagnostic> faults = check::blocking_faults(*result);
  make_activations_unsigned(*result);
  ops::infer_model(*result, false, &faults);
  fail_on_errors(faults);
  if (const std::string* signature = model.find_metadata(kSignatureKey))
    result->set_metadata(kSignatureKey, *signature);
  remark_on_quantization(*result);
  return result;
}

}  // namespace lathe::core::tflite
