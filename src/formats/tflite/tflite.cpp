// From the lists of a file to graphs.

#include "formats/tflite/tflite.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/tflite/file.h"

namespace lathe::core::tflite {
namespace {

/// An option that refers to a subgraph, and the attribute that gets a copy of it.
struct Reference {
  std::string_view type;
  std::string_view option;
  std::string_view attribute;
};

constexpr Reference kReferences[] = {
    {"IF", "then_subgraph_index", "then_branch"},
    {"IF", "else_subgraph_index", "else_branch"},
    {"WHILE", "cond_subgraph_index", "cond"},
    {"WHILE", "body_subgraph_index", "body"},
    {"CALL_ONCE", "init_subgraph_index", "init"},
    {"STABLEHLO_COMPOSITE", "decomposition_subgraph_index", "decomposition"},
};

/// Each node has its own copy of a subgraph. The copies may add this many tensors, operators and edges to the file's.
constexpr std::int64_t kMaxExpansion = 200'000;
/// Names, scales and lists among the options count as one more of those for so many bytes.
constexpr std::size_t kBytesPerItem = 256;

std::size_t bytes_of(const Attribute& option) {
  if (const auto* text = option.get<std::string>()) return text->size();
  if (const auto* list = option.get<Ints>()) return list->size() * sizeof(std::int64_t);
  const auto* list = option.get<std::vector<float>>();
  return list != nullptr ? list->size() * sizeof(float) : 0;
}

/// What a copy costs. A tensor is described anew wherever it is defined or given out.
std::int64_t size_of(const SubgraphEntry& subgraph) {
  std::size_t size = 1;
  const auto count_tensor = [&](const TensorEntry& tensor) {
    const std::size_t channels = tensor.quantization ? tensor.quantization->scales.size() : 0;
    size += (tensor.name.size() + channels * (sizeof(float) + sizeof(std::int64_t))) / kBytesPerItem;
  };
  const auto count_list = [&](const Ints& tensors) {
    size += tensors.size();
    for (const std::int64_t index : tensors) {
      if (index >= 0 && index < std::ssize(subgraph.tensors)) count_tensor(subgraph.tensors[index]);
    }
  };
  size += subgraph.tensors.size();
  std::for_each(subgraph.tensors.begin(), subgraph.tensors.end(), count_tensor);
  count_list(subgraph.inputs);
  count_list(subgraph.outputs);
  for (const OperatorEntry& entry : subgraph.operators) {
    size += 1 + entry.inputs.size();
    count_list(entry.outputs);
    for (const Attribute& option : entry.options) size += bytes_of(option) / kBytesPerItem;
  }
  return static_cast<std::int64_t>(size);
}

void describe(Value& value, const TensorEntry& entry) {
  value.set_name(entry.name);
  value.type = entry.type;
  ValueDetails& details = value.edit_details();
  details.declared = Declaration{entry.type};
  details.quantization = entry.quantization;
}

class GraphReader {
 public:
  GraphReader(const File& file, Model& model) : file_(file), model_(model), seen_(file.subgraphs.size()) {
    std::int64_t own = 0;
    for (const SubgraphEntry& subgraph : file.subgraphs) own += size_of(subgraph);
    // Each item takes a word of the file, unless the file gives one long name to very many.
    budget_ += std::min(own, static_cast<std::int64_t>(model.sources[0]->size() / sizeof(std::int32_t)));
  }

  void read(std::int64_t index, Graph& graph) {
    const SubgraphEntry& subgraph = file_.subgraphs[index];
    budget_ -= size_of(subgraph);
    if (budget_ < 0 || std::ssize(open_) >= kMaxNesting) {
      fail("subgraph-limit", "subgraphs are nested too deeply, or call each other too often", model_.source_name,
           {fmt::format("the limits are {} levels, and {} tensors and operators in copies", kMaxNesting,
                        kMaxExpansion)});
    }
    open_.push_back(index);
    graph.name = fmt::format("subgraph {}", index);
    Scope scope{subgraph, graph, Values(subgraph.tensors.size()), !seen_[index]};
    seen_[index] = true;
    for (const std::int64_t tensor : subgraph.inputs) {
      Value* input = graph.add_input({});
      define(scope, tensor, *input);
      // A model's input of unknown rank is a scalar until its caller resizes it.
      if (open_.size() == 1 && input->type.is_tensor() && !input->rank()) input->type.shape.emplace();
    }
    for (std::size_t i = 0; i < subgraph.operators.size(); ++i) {
      scope.node = i;
      read_operator(scope, subgraph.operators[i]);
    }
    scope.node.reset();
    for (const std::int64_t tensor : subgraph.outputs) {
      Value* output = use(scope, tensor);
      graph.add_output(output, output->name());
    }
    open_.pop_back();
  }

 private:
  struct Scope {
    const SubgraphEntry& subgraph;
    Graph& graph;
    Values values;  // By tensor.
    bool reports;   // Only the first copy of a subgraph does.
    std::optional<std::size_t> node;
  };

  void report(const Scope& scope, std::string code, std::string message, std::string note = "export the model again") {
    if (!scope.reports) return;
    std::string place = fmt::format("{} > {}", model_.source_name, scope.graph.name);
    if (scope.node) place += fmt::format(" > node {} ({})", *scope.node, scope.subgraph.operators[*scope.node].type);
    model_.diagnostics.push_back(error(std::move(code), std::move(message), std::move(place), {std::move(note)}));
  }

  const TensorEntry* find(const Scope& scope, std::int64_t tensor) {
    if (tensor >= 0 && tensor < std::ssize(scope.values)) return &scope.subgraph.tensors[tensor];
    report(scope, "index-out-of-range",
           fmt::format("it refers to tensor {}, and the subgraph has {}", tensor, scope.values.size()));
    return nullptr;
  }

  void define(Scope& scope, std::int64_t tensor, Value& value) {
    const TensorEntry* entry = find(scope, tensor);
    if (entry == nullptr) return;
    if (scope.node && entry->data && entry->data.count() != 0) {
      report(scope, "constant-overwritten",
             fmt::format("its output {} is a constant or a variable", quote(entry->name)));
    }
    describe(value, *entry);
    scope.values[tensor] = &value;
  }

  Value* use(Scope& scope, std::int64_t tensor) {
    const TensorEntry* entry = find(scope, tensor);
    if (entry == nullptr) return stand_in(scope);
    if (scope.values[tensor] != nullptr) return scope.values[tensor];
    if (!entry->data && !entry->is_faulty) {
      report(scope, "undefined-value",
             fmt::format("tensor {} {} is read before anything gives it a value", tensor, quote(entry->name)));
    }
    Value* value = entry->data ? scope.graph.add_initializer({}, entry->data) : stand_in(scope);
    describe(*value, *entry);
    if (entry->data) value->type = Type::of(entry->data);
    return scope.values[tensor] = value;
  }

  static Value* stand_in(const Scope& scope) { return scope.graph.add_undefined({}); }

  void read_operator(Scope& scope, const OperatorEntry& entry) {
    Values inputs;
    for (const std::int64_t tensor : entry.inputs) inputs.push_back(tensor == -1 ? nullptr : use(scope, tensor));
    Node& node = *scope.graph.add_node(kTFLiteDomain, entry.type, inputs, entry.outputs.size());
    for (std::size_t port = 0; port < entry.outputs.size(); ++port) {
      if (entry.outputs[port] != -1) define(scope, entry.outputs[port], *node.output(port));
    }
    if (node.output() != nullptr) node.set_name(node.output()->name());
    for (const Attribute& option : entry.options) node.set(option);
    mark_inputs(scope, entry, node);
    mark_hidden(scope, entry, node);
    for (const Reference& reference : kReferences) {
      if (reference.type == entry.type) attach(scope, node, reference);
    }
  }

  /// Notes on the node what the descriptors of its inputs have no room for.
  static void mark_inputs(const Scope& scope, const OperatorEntry& entry, Node& node) {
    Ints variables;
    for (std::size_t port = 0; port < entry.inputs.size(); ++port) {
      const std::int64_t tensor = entry.inputs[port];
      if (tensor < 0 || tensor >= std::ssize(scope.values)) continue;
      const TensorEntry& operand = scope.subgraph.tensors[tensor];
      const bool is_weights = port == 1 && (entry.type == "FULLY_CONNECTED" || entry.type == "EMBEDDING_LOOKUP");
      if (operand.block_scales && is_weights && node.input(port)->is_initializer() && !operand.is_variable) {
        node.set(kBlockScales, operand.block_scales);
      } else if (operand.has_other_quantization) {
        node.set(kOtherQuantization, true);
      }
      if (operand.is_variable && node.input(port)->is_initializer()) {
        variables.resize(entry.inputs.size(), -1);
        variables[port] = tensor;
      }
    }
    if (!variables.empty()) node.set(kVariableTensors, std::move(variables));
  }

  /// The last of an integer LSTM's five intermediate tensors. The others serve only layer normalisation.
  void mark_hidden(const Scope& scope, const OperatorEntry& entry, Node& node) {
    const bool has_five = entry.type.ends_with("LSTM") && entry.intermediates.size() == 5;
    const TensorEntry* hidden = has_five ? find(scope, entry.intermediates.back()) : nullptr;
    if (hidden == nullptr || !hidden->quantization) return;
    node.set(kHiddenScale, hidden->quantization->scales[0]);
    node.set(kHiddenZeroPoint, hidden->quantization->zero_points[0]);
  }

  void attach(const Scope& scope, Node& node, const Reference& reference) {
    const std::int64_t index = node.get_int(reference.option, 0);
    if (index < 0 || index >= std::ssize(file_.subgraphs)) {
      report(scope, "subgraph-out-of-range",
             fmt::format("its {} is {}, and the file has {}", reference.option, index,
                         counted(file_.subgraphs.size(), "subgraph")));
    } else if (std::find(open_.begin(), open_.end(), index) != open_.end()) {
      report(scope, "subgraph-cycle", fmt::format("its {} leads back to subgraph {}", reference.option, index),
             fmt::format("it is reached through the subgraphs {}, and none may call itself", to_string(open_)));
    } else {
      Graph* graph = model_.new_graph();
      read(index, *graph);
      node.set(reference.attribute, graph);
    }
  }

  const File& file_;
  Model& model_;
  std::vector<bool> seen_;
  Ints open_;  // The subgraphs that are being read, outermost first.
  std::int64_t budget_ = kMaxExpansion;
};

/// The signature of that name; or else the usual one, or that of the first subgraph, if there is any.
const SignatureEntry* choose_signature(const File& file, const std::string& wanted, Model& model) {
  const SignatureEntry* chosen = nullptr;
  std::vector<std::string> keys;
  for (const SignatureEntry& signature : file.signatures) {
    keys.push_back(quote(signature.key));
    if (signature.key == (wanted.empty() ? "serving_default" : wanted)) chosen = &signature;
    if (chosen == nullptr && wanted.empty() && signature.subgraph == 0) chosen = &signature;
  }
  if (chosen == nullptr && !wanted.empty()) {
    fail_usage("unknown-signature", fmt::format("the model has no signature {}", quote(wanted)),
               {keys.empty() ? "it has no signatures: leave out --signature" : "it has " + join(keys, ", ")});
  }
  if (chosen != nullptr && wanted.empty() && keys.size() > 1) {
    model.remarks.push_back(
        fmt::format("took the signature {} of {}; --signature takes another", quote(chosen->key), join(keys, ", ")));
  }
  return chosen;
}

}  // namespace

bool recognises(std::string_view bytes) { return bytes.size() >= 8 && bytes.substr(4, 4) == "TFL3"; }

std::unique_ptr<Model> read(const std::shared_ptr<const InputFile>& file, const LoadOptions& options) {
  if (!options.inputs.empty() || !options.outputs.empty() || !options.tags.empty()) {
    fail_usage("option-not-applicable", "inputs, outputs and tags cannot be chosen in a TFLite model",
               {"choose a --signature, or convert the model and `extract` a part of the result"});
  }
  File contents = parse(file);
  auto model = std::make_unique<Model>();
  model->format = Format::TFLite;
  model->source_name = file->name();
  model->sources = {file};
  model->set_opset(kTFLiteDomain, 1);
  model->diagnostics = std::move(contents.diagnostics);

  const SignatureEntry* signature = choose_signature(contents, options.signature, *model);
  const std::int64_t entry = signature != nullptr ? signature->subgraph : 0;
  if (entry >= std::ssize(contents.subgraphs)) {
    fail("subgraph-out-of-range",
         fmt::format("the model starts at subgraph {}, and the file has {}", entry,
                     counted(contents.subgraphs.size(), "subgraph")),
         file->name(), {"export the model again"});
  }
  if (signature != nullptr && contents.signatures.size() > 1) model->set_metadata(kSignatureKey, signature->key);
  GraphReader(contents, *model).read(entry, model->graph());
  return model;
}

}  // namespace lathe::core::tflite
