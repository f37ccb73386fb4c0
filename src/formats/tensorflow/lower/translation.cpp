#include "formats/tensorflow/lower/translation.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"
#include "check/check.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/frames.h"
#include "formats/tensorflow/lower/lists.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/normalise.h"
#include "formats/tensorflow/tensorflow.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

struct Family {
  std::string_view name;
  Lowerings (*lowerings)();
};

constexpr Family kFamilies[] = {
    {"Constants, variables, random numbers", source_lowerings},
    {"Math", math_lowerings},
    {"Complex numbers", complex_lowerings},
    {"Reductions", reduction_lowerings},
    {"Arrays", array_lowerings},
    {"Neural networks", network_lowerings},
    {"Recurrent cells", cell_lowerings},
    {"Quantisation", quantization_lowerings},
    {"Images", image_lowerings},
    {"Lists", list_lowerings},
    {"Control flow", control_lowerings},
};

/// What `read` and `normalise` do away with.
constexpr std::string_view kDissolved =
    "Assert Enter Exit LoopCond Merge NextIteration NoOp PartitionedCall Placeholder PrintV2 StatefulPartitionedCall "
    "Switch";

bool has_complex(const Values& values) {
  return std::any_of(values.begin(), values.end(), [](const Value* value) { return is_complex(value->element()); });
}

std::string advice_for(const Node& node) {
  if (changes_state(node))
    return "an ONNX model keeps no state: export it for inference, with any state as inputs and outputs";
  if (node.type() == "XlaCallModule")
    return "export it without native serialization, so that the graph has TensorFlow's own operators";
  return "if it only prepares inputs or reads results, cut it off with --inputs and --outputs";
}

/// Attributes may have been edited since the model was read.
void check_again(Model& model) {
  std::vector<Diagnostic> faults = check::blocking_faults(model);
  std::unordered_map<std::string_view, std::optional<Definition>> definitions;
  for_each_node(model.graph(), [&](Node& node) {
    const auto [entry, is_new] = definitions.try_emplace(node.type());
    if (is_new) entry->second = find_definition(node.type());
    if (entry->second) check_node(node, *entry->second, faults);
  });
  std::erase_if(faults, [](const Diagnostic& fault) { return fault.severity != Severity::Error; });
  fail_on_errors(faults);
}

Value* add_input(Builder& b, const Value& source) {
  if (!source.type.is_complete() || is_complex(source.element())) {
    fail("unsupported-input",
         fmt::format("input {} is {}, which cannot be converted", quote(source.name()), to_string(source.type)),
         b.model().source_name, {"choose tensors of real numbers or strings with --inputs"});
  }
  Value* input = b.graph().add_input(source.name(), map_dims(source.type, [&](const Dim& dim) {
                                       return dim.is_known() ? dim : b.model().new_symbol();
                                     }));
  return input;
}

/// What a file says of a type: the symbols are our own.
Declaration declaration_of(const Type& type) {
  return {map_dims(type, [](const Dim& dim) { return dim.has_anonymous() ? Dim() : dim; })};
}

/// Done last, since an operator that takes one rank only may have told that of the input.
void declare_input(Value& input) {
  input.edit_details().declared = declaration_of(input.type);
  if (input.shape() != nullptr) return;
  input.graph().model().remarks.push_back(fmt::format(
      "input {} has no rank, which onnx.checker and some runtimes ask for: give it a shape, as in --inputs '{}[1,-1]'",
      quote(input.name()), printable(input.name())));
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
  b.graph().add_output(result, name);
  // The simplifier infers anew, and may not find again what only TensorFlow's graph says.
  b.graph().output_label(port).declared = declaration_of(result->type);
}

std::string table_row(std::string_view family, std::vector<std::string> names) {
  std::sort(names.begin(), names.end());
  return fmt::format("| {} | {} | {} |\n", family, names.size(), join(names, ", "));
}

}  // namespace

Values Site::inputs(std::size_t first, std::size_t left_out) const {
  Values values;
  for (std::size_t port = first; port + left_out < node.inputs().size(); ++port) values.push_back(in(port));
  if (values.empty()) refuse("it has no operands");
  return values;
}

Value* Site::lowered(const Value* source) const { return translation.lowered(source); }

Value* Site::op(Op op, const Values& operands, Attributes attributes) const {
  return lowering::apply(b, op, operands, std::move(attributes));
}

void assume_rank(Value& value, std::optional<std::size_t> rank) {
  if (!rank || !value.type.is_tensor() || value.shape() != nullptr) return;
  value.type.shape.emplace();
  while (value.rank() < rank) value.type.shape->push_back(value.graph().model().new_symbol());
}

Value* count_up_to(const Site& s, Value* count) {
  const ElementType type = ElementType::Int64;
  return s.b.op(Op::Range, {s.b.scalar(type, 0), as_scalar(s.b, s.int64(count)), s.b.scalar(type, 1)});
}

std::pair<const Node*, const Value*> operand_from(const Node* node, std::initializer_list<std::string_view> ops) {
  for (std::size_t port = 0; node != nullptr && port < 2; ++port) {
    if (const Node* found = producer_of(node->input(port), ops)) return {found, node->input(1 - port)};
  }
  return {nullptr, nullptr};
}

Translation::Translation(const Model& source, Refusals& refusals)
    : refusals_(refusals), values_(source.value_id_limit()) {
  for (const Family& family : kFamilies) {
    for (const Lowering& lowering : family.lowerings()) {
      const bool takes_complex = family.lowerings == complex_lowerings;
      for (const std::string_view op : split(lowering.operators, ' ')) entries_[op] = {&lowering, takes_complex};
    }
  }
}

Values Translation::lower_graph(Builder& b, const Graph& graph, const Values& arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) values_[graph.inputs()[i]->id()] = arguments[i];
  for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) lower_node(b, *node);
  Values results;
  for (const Value* output : graph.outputs()) results.push_back(lowered(output));
  return results;
}

const Translation::Entry* Translation::find_or_refuse(const Node& node) {
  const auto found = entries_.find(node.type());
  if (found != entries_.end() && node.domain() == kTensorFlowDomain) return &found->second;
  refusals_.add(node, std::string(node.type()), {}, advice_for(node));
  return nullptr;
}

void Translation::lower_node(Builder& b, const Node& node) {
  for (const Value* output : node.outputs()) values_[output->id()] = nullptr;
  const Entry* entry = find_or_refuse(node);
  if (entry == nullptr) return;
  const Values read = operands(node);
  if (std::any_of(read.begin(), read.end(), [this](const Value* operand) { return lowered(operand) == nullptr; })) {
    for (const Graph* subgraph : node.subgraphs())
      for_each_node(*subgraph, [this](Node& inner) { find_or_refuse(inner); });
    return;
  }
  try {
    if (!entry->takes_complex && (has_complex(node.inputs()) || has_complex(node.outputs())))
      refuse("it works on complex numbers");
    Builder named = b;
    named.name_after(node.name());
    const Site site{named, node, *this};
    const Lowering& lowering = *entry->lowering;
    if (lowering.several != nullptr) return bind_results(site, lowering.several(site));
    bind_results(site, {lowering.one != nullptr ? lowering.one(site) : site.op(lowering.same, site.inputs())});
  } catch (Refusal& refusal) {
    refusals_.add(node, std::move(refusal.reason));
  }
}

void Translation::bind_results(const Site& site, const Values& results) {
  for (const Value* output : site.node.outputs()) {
    const std::size_t port = output->port();
    if (port >= results.size() && output->is_used()) refuse(fmt::format("its output {} is used", port));
    Value* result = port < results.size() ? results[port] : nullptr;
    if (result != nullptr && output->type.is_complete() && !is_complex(output->element()) &&
        list_origin(*this, output) == nullptr) {
      result = site.b.cast(result, output->element());
      assume_rank(*result, output->rank());
    }
    values_[output->id()] = result;
  }
}

std::string operator_table() {
  std::string table = "| Family | Count | Operators |\n|---|---|---|\n";
  std::string limits = "| Operators | Limits |\n|---|---|\n";
  for (const Family& family : kFamilies) {
    std::vector<std::string> names;
    for (const Lowering& lowering : family.lowerings()) {
      const auto parts = split(lowering.operators, ' ');
      const std::vector<std::string> own(parts.begin(), parts.end());
      names.insert(names.end(), own.begin(), own.end());
      if (!lowering.limits.empty()) limits += fmt::format("| {} | {} |\n", join(own, ", "), lowering.limits);
    }
    table += table_row(family.name, std::move(names));
  }
  const auto dissolved = split(kDissolved, ' ');
  table += table_row("Identities", {identity_operators().begin(), identity_operators().end()});
  return table + table_row("Structure", {dissolved.begin(), dissolved.end()}) + "\n" + limits;
}

std::unique_ptr<Model> lower(const Model& model, const ConvertOptions& options) {
  fail_on_errors(model.diagnostics);
  if (model.graph().outputs().empty())
    fail("no-outputs", "the graph has no result that could be its output", model.source_name,
         {"name one with --outputs"});
  const std::unique_ptr<Model> source = model.clone();
  check_again(*source);
  normalise(*source);
  return convert(*source, options, [&](Builder& b, Refusals& refusals) {
    const Graph& graph = source->graph();
    Translation translation(*source, refusals);
    Values inputs;
    for (const Value* input : graph.inputs()) inputs.push_back(add_input(b, *input));
    const Values results = translation.lower_graph(b, graph, inputs);
    refusals.fail_if_any();
    LATHE_ASSERT(std::find(results.begin(), results.end(), nullptr) == results.end());
    for (Value* input : inputs) declare_input(*input);
    for (std::size_t port = 0; port < results.size(); ++port) add_output(b, translation, graph, port);
  });
}

}  // namespace lathe::core::tensorflow
