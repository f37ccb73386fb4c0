#include "formats/tensorflow/lower/translation.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/lower/lists.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/normalise.h"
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
    {"Matrices", matrix_lowerings},
    {"Complex numbers", complex_lowerings},
    {"Reductions", reduction_lowerings},
    {"Arrays", array_lowerings},
    {"Neural networks", network_lowerings},
    {"Recurrent cells", cell_lowerings},
    {"Quantisation", quantization_lowerings},
    {"Images", image_lowerings},
    {"Resizing", resampling_lowerings},
    {"Speech", audio_lowerings},
    {"Ragged tensors", ragged_lowerings},
    {"Strings and tables", text_lowerings},
    {"Lists", list_lowerings},
    {"Control flow", control_lowerings},
};

/// What `read` and `normalise` do away with.
constexpr std::string_view kDissolved =
    "Assert Assign AssignVariableOp Enter Exit LoopCond Merge NextIteration NoOp PartitionedCall Placeholder PrintV2 "
    "StatefulPartitionedCall "
    "Switch";

bool has_complex(const Values& values) {
  return std::any_of(values.begin(), values.end(), [](const Value* value) { return is_complex(value->element()); });
}

/// `a:0,a:1`, of the outputs that are read.
std::string used_outputs(const Node& node) {
  std::vector<std::string> names;
  for (const Value* output : node.outputs()) {
    if (output->is_used()) names.push_back(printable(output->name()));
  }
  return join(names, ",");
}

std::string advice_for(const Node& node) {
  const std::string_view op = node.type();
  if (changes_state(node))
    return "this change of state cannot be followed: export the model for inference, with any state as inputs and "
           "outputs";
  if (op == "XlaCallModule")
    return "export it without native serialization, so that the graph has TensorFlow's own operators";
  if (op.find("HashTable") != std::string_view::npos)
    return "only a table that no run changes converts: use a StaticHashTable, or do the lookup in your own code";
  if (op.starts_with("StatelessRandom"))
    return "a layer runs as in training. Call none with training=True; and as Keras's `export` leaves layers such as "
           "RandomFlip on, give the .keras file, or export with training=False";
  if (op.starts_with("StringToHash") || op.starts_with("SparseCross"))
    return "ONNX cannot hash strings: do that in your own code, and cut it off with --inputs";
  if (op.starts_with("Parse") && op.find("Example") != std::string_view::npos)
    return "ONNX cannot parse tf.Example: choose a signature that takes tensors, or cut the parser off with --inputs";
  if (op.starts_with("Decode"))
    return fmt::format("ONNX cannot decode files: feed what they hold, as in --inputs '{}'", used_outputs(node));
  return "if it only prepares inputs or reads results, cut it off with --inputs and --outputs";
}

Values results_of(const Lowering& lowering, const Site& site) {
  if (lowering.several != nullptr) return lowering.several(site);
  return {lowering.one != nullptr ? lowering.one(site) : site.op(lowering.same, site.inputs())};
}

std::vector<std::string> names_in(Lowerings lowerings) {
  std::vector<std::string> names;
  for (const Lowering& lowering : lowerings) {
    for (const std::string_view op : split(lowering.operators, ' ')) names.emplace_back(op);
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string table_row(std::string_view family, const std::vector<std::string>& names) {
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

Value* with_rank(Value* x, std::size_t rank) {
  assume_rank(*x, rank);
  if (x->rank() != rank) refuse("an operand has the wrong rank");
  return x;
}

std::pair<const Node*, const Value*> operand_from(const Node* node, std::initializer_list<std::string_view> ops) {
  for (std::size_t port = 0; node != nullptr && port < 2; ++port) {
    if (const Node* found = producer_of(node->input(port), ops)) return {found, node->input(1 - port)};
  }
  return {nullptr, nullptr};
}

Translation::Translation(const Model& source, Refusals& refusals)
    : refusals_(refusals), values_(source.value_id_limit()) {}

const Translation::Entry* Translation::find_entry(const Node& node) {
  static const auto entries = [] {
    std::unordered_map<std::string_view, Entry> table;
    for (const Family& family : kFamilies) {
      for (const Lowering& lowering : family.lowerings()) {
        const bool takes_complex = family.lowerings == complex_lowerings;
        for (const std::string_view op : split(lowering.operators, ' '))
          table[op] = {&lowering, takes_complex ? &lowering : nullptr};
      }
    }
    for (const Lowering& form : complex_forms()) {
      for (const std::string_view op : split(form.operators, ' ')) table.at(op).on_complex = &form;
    }
    return table;
  }();
  const auto found = entries.find(node.type());
  return found != entries.end() && node.domain() == kTensorFlowDomain && !changes_state(node) ? &found->second
                                                                                              : nullptr;
}

Values Translation::lower_only_node(Builder& b, const Node& node, const Values& arguments) {
  const Entry* entry = find_entry(node);
  if (entry == nullptr || is_while(node) || is_conditional(node)) refuse({});
  for (std::size_t i = 0; i < arguments.size(); ++i) values_[node.input(i)->id()] = arguments[i];
  run_entry(b, node, *entry);
  Values results;
  for (const Value* output : node.outputs()) results.push_back(lowered(output));
  return results;
}

void Translation::run_entry(Builder b, const Node& node, const Entry& entry) {
  const Lowering* lowering =
      has_complex(node.inputs()) || has_complex(node.outputs()) ? entry.on_complex : entry.lowering;
  if (lowering == nullptr) refuse("it works on complex numbers");
  b.name_after(node.name());
  const Site site{b, node, *this};
  bind_results(site, results_of(*lowering, site));
}

Values Translation::lower_graph(Builder& b, const Graph& graph, const Values& arguments) {
  for (std::size_t i = 0; i < arguments.size(); ++i) values_[graph.inputs()[i]->id()] = arguments[i];
  for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) lower_node(b, *node);
  Values results;
  for (const Value* output : graph.outputs()) results.push_back(lowered(output));
  return results;
}

Values Translation::lower_as_real(const Site& site, const Values& operands) {
  const auto bind = [&](const Values& values) {
    for (std::size_t port = 0; port < values.size(); ++port) values_[site.node.input(port)->id()] = values[port];
  };
  const Values own = site.inputs();
  bind(operands);
  try {
    Values results = results_of(*find_entry(site.node)->lowering, site);
    bind(own);
    return results;
  } catch (const Refusal&) {
    bind(own);
    throw;
  }
}

const Translation::Entry* Translation::find_or_refuse(const Node& node) {
  if (const Entry* entry = find_entry(node)) return entry;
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
    run_entry(b, node, *entry);
  } catch (Refusal& refusal) {
    const auto lacks_rank = [](const Value* input) { return input->shape() == nullptr; };
    const Values& inputs = b.model().graph().inputs();
    refusals_.add(node, std::string(node.type()), std::move(refusal.reason),
                  std::any_of(inputs.begin(), inputs.end(), lacks_rank)
                      ? "an input has no rank: give it a shape, as in --inputs 'x:0[1,-1]'"
                      : "");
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
    table += table_row(family.name, names_in(family.lowerings()));
    for (const Lowering& lowering : family.lowerings()) {
      if (!lowering.limits.empty())
        limits += fmt::format("| {} | {} |\n", join(names_in({&lowering, 1}), ", "), lowering.limits);
    }
  }
  const auto dissolved = split(kDissolved, ' ');
  table += table_row("Identities", {identity_operators().begin(), identity_operators().end()});
  table += table_row("Structure", {dissolved.begin(), dissolved.end()});
  return fmt::format("{}\nThese take complex numbers too: {}.\n\n{}", table, join(names_in(complex_forms()), ", "),
                     limits);
}

}  // namespace lathe::core::tensorflow
