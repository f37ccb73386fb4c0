// The whole of a lowering: the model's inputs and outputs around the translation of its graph.

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"
#include "check/check.h"
#include "formats/lowering/state.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/lower/lists.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/normalise.h"
#include "formats/tensorflow/tensorflow.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

/// Attributes may have been edited since the model was read.
void check_again(Model& model) {
  std::vector<Diagnostic> faults = check::blocking_faults(model);
  Definitions definitions;
  for_each_node(model.graph(), [&](Node& node) {
    if (const Definition* definition = definitions.find(node.type())) check_node(node, *definition, faults);
  });
  std::erase_if(faults, [](const Diagnostic& fault) { return fault.severity != Severity::Error; });
  fail_on_errors(faults);
}

/// What a file says of a type: the symbols are our own.
Declaration declaration_of(const Type& type) {
  return {map_dims(type, [](const Dim& dim) { return dim.has_anonymous() ? Dim() : dim; })};
}

Values add_inputs(Builder& b, const Graph& source) {
  for (const Value* input : source.inputs()) {
    if (!input->type.is_complete() || is_complex(input->element())) {
      fail("unsupported-input",
           fmt::format("input {} is {}, which cannot be converted", quote(input->name()), to_string(input->type)),
           b.model().source_name, {"choose tensors of real numbers or strings with --inputs"});
    }
    const auto with_symbols = [&](const Dim& dim) { return dim.is_known() ? dim : b.model().new_symbol(); };
    b.graph().add_input(input->name(), map_dims(input->type, with_symbols));
  }
  return b.graph().inputs();
}

void add_output(Builder& b, Translation& translation, const Graph& source, std::size_t port) {
  const Value* output = source.outputs()[port];
  const std::string& name = source.output_label(port).name;
  if (is_complex(output->element()) || list_origin(translation, output) != nullptr) {
    fail("unsupported-output",
         fmt::format("output {} is a complex tensor or a list, which cannot be converted", quote(name)),
         b.model().source_name, {"choose tensors of real numbers or strings with --outputs"});
  }
  Value* result = translation.lowered(output);
  LATHE_ASSERT(result != nullptr);
  b.graph().add_output(result, name);
  // The simplifier infers anew, and may not find again what only TensorFlow's graph says.
  b.graph().output_label(port).declared = declaration_of(result->type);
}

/// The variables are the graph's last inputs and outputs. One that only a dead branch writes is a constant after all.
void close_state(Builder& b, const std::vector<StateVariable>& variables) {
  Graph& graph = b.graph();
  std::vector<State> states;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const std::size_t input_port = graph.inputs().size() - variables.size() + i;
    const std::size_t output_port = graph.outputs().size() - variables.size() + i;
    Value* input = graph.inputs()[input_port];
    const Value* last = graph.outputs()[output_port];
    if (last == input) {
      graph.remove_output(output_port);
      input->replace_uses_with(b.constant(variables[i].first));
      graph.remove_input(input_port);
      continue;
    }
    if (contradict(last->type, input->type) || !(variables[i].has_fixed_shape || last->type.static_dims())) {
      fail("unsupported-model",
           fmt::format("the state {} does not keep one shape from run to run", quote(input->name())),
           b.model().source_name, {"export the model with that variable as an input and an output"});
    }
    graph.output_label(output_port).declared = Declaration{input->type};
    states.push_back({input, graph.output_label(output_port).name, variables[i].first});
  }
  describe_states(b.model(), states);
}

bool lacks_rank(const Value* input) { return input->shape() == nullptr; }

void remark_on_rank(const Value& input, std::string_view verdict) {
  input.graph().model().remarks.push_back(fmt::format("input {} has no rank{}; to give it a shape: --inputs '{}[1,-1]'",
                                                      quote(input.name()), verdict, printable(input.name())));
}

/// Lowers the graph only to see what it asks of the inputs that have no rank. Returns whether one of them got a rank.
bool learn_ranks(Model& source, int opset) {
  const Values& inputs = source.graph().inputs();
  Refusals refusals;
  ConvertOptions options;
  options.opset = opset;
  const std::unique_ptr<Model> trial = convert(source, options, [&](Builder& b, Refusals& /*unused*/) {
    refusals = {};
    Translation(source, refusals).lower_graph(b, source.graph(), add_inputs(b, source.graph()));
  });
  bool has_learnt = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Value& tried = *trial->graph().inputs()[i];
    if (!lacks_rank(inputs[i]) || lacks_rank(&tried)) continue;
    inputs[i]->type = declaration_of(tried.type).type;
    source.remarks.push_back(fmt::format("input {} has no rank, and by its uses is {}", quote(inputs[i]->name()),
                                         to_string(inputs[i]->type)));
    has_learnt = true;
  }
  // What was learnt may let more be lowered, and so tell of other inputs.
  if (has_learnt || !refusals.empty()) return has_learnt;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!lacks_rank(inputs[i]) || !may_be_scalar(*trial->graph().inputs()[i])) continue;
    inputs[i]->type.shape.emplace();
    remark_on_rank(*inputs[i], ", and is declared a scalar, for which ONNX Runtime takes any shape");
  }
  return false;
}

void settle_ranks(Model& source, int opset) {
  constexpr int kMostTrials = 4;
  const Values& inputs = source.graph().inputs();
  for (int trial = 0; trial < kMostTrials && std::any_of(inputs.begin(), inputs.end(), lacks_rank); ++trial) {
    if (!learn_ranks(source, opset)) break;
  }
}

}  // namespace

std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options) {
  fail_on_errors(model.diagnostics);
  if (model.graph().outputs().empty()) {
    fail("no-outputs", "the graph has no result that could be its output", model.source_name,
         {"name one with --outputs"});
  }
  const std::unique_ptr<Model> source = model.clone();
  check_again(*source);
  const std::vector<StateVariable> variables = normalise(*source);
  const bool has_ranks = std::ranges::none_of(source->graph().inputs(), lacks_rank);
  settle_ranks(*source, options.opset);
  return convert(*source, options, [&](Builder& b, Refusals& refusals) {
    const Graph& graph = source->graph();
    Translation translation(*source, refusals);
    translation.inputs_came_with_ranks = has_ranks;
    translation.lower_graph(b, graph, add_inputs(b, graph));
    refusals.fail_if_any();
    for (Value* input : b.graph().inputs()) {
      input->edit_details().declared = declaration_of(input->type);
      if (lacks_rank(input)) remark_on_rank(*input, ", which ONNX Runtime takes and onnx.checker does not");
    }
    for (std::size_t port = 0; port < graph.outputs().size(); ++port) add_output(b, translation, graph, port);
    close_state(b, variables);
  });
}

}  // namespace lathe::core::tensorflow
