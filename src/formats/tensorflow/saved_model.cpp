#include "formats/tensorflow/saved_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <unordered_set>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/tensorflow/bundle.h"
#include "formats/tensorflow/data_types.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/nodes.h"
#include "formats/wire_reader.h"

namespace lathe::core::tensorflow {
namespace {

using formats::WireReader;
using Names = std::vector<std::string>;

enum MetaGraphField : std::uint32_t {
  kMetaInfo = 1,
  kGraph = 2,
  kSaver = 3,
  kCollection = 4,
  kSignature = 5,
  kAsset = 6
};

std::vector<std::string_view> repeated(std::string_view message, std::uint32_t number) {
  std::vector<std::string_view> items;
  for (WireReader reader(message); reader.next();) {
    if (reader.field() == number) items.push_back(reader.bytes());
  }
  return items;
}

/// A protobuf map has no order of its own.
std::vector<Entry> sorted_entries(std::string_view message, std::uint32_t number) {
  std::vector<Entry> entries;
  for (const std::string_view entry : repeated(message, number)) entries.push_back(parse_entry(entry));
  std::stable_sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) { return a.key < b.key; });
  return entries;
}

std::string tag_set(const std::vector<std::string_view>& tags) {
  Names sorted(tags.begin(), tags.end());
  std::sort(sorted.begin(), sorted.end());
  return join(sorted, ",");
}

std::vector<Endpoint> signature_side(std::string_view signature, std::uint32_t side, const Model& model) {
  enum : std::uint32_t { kName = 1, kType = 2, kShape = 3 };
  std::vector<Endpoint> endpoints;
  for (const Entry& entry : sorted_entries(signature, side)) {
    Endpoint endpoint{.name = std::string(entry.key)};
    for (WireReader reader(entry.value); reader.next();) {
      if (reader.field() == kName) endpoint.tensor = reader.bytes();
      if (reader.field() == kShape) endpoint.shape = parse_shape(reader.bytes());
    }
    if (endpoint.tensor.empty()) {
      fail("unsupported-signature", fmt::format("{} is a sparse or ragged tensor, which ONNX lacks", quote(entry.key)),
           model.source_name, {"export a signature of dense tensors, or name them with --inputs and --outputs"});
    }
    endpoints.push_back(std::move(endpoint));
  }
  return endpoints;
}

/// Where a variable's value lies in the checkpoint.
struct Source {
  std::string key;
  std::string slice;
};

/// Finds each variable's key by reading the graph that restores it, as TensorFlow's own loader runs that graph.
/// Names would not do: TF2's keys are object paths, and its variables' names repeat.
class RestoreGraph {
 public:
  RestoreGraph(GraphDef& graph, std::string_view root, const std::shared_ptr<const InputFile>& file)
      : graph_(graph), file_(file) {
    std::vector<const NodeDef*> pending{graph.body.find(parse_reference(root).node)};
    std::unordered_set<const NodeDef*> seen{nullptr};
    while (!pending.empty()) {
      const NodeDef* node = pending.back();
      pending.pop_back();
      if (!seen.insert(node).second) continue;
      visit(*node, graph.body, nullptr, 0);
      for (const std::string_view input : node->inputs) pending.push_back(graph.body.find(parse_reference(input).node));
    }
    add_originals();
  }

  /// By the name of the variable's node.
  std::unordered_map<std::string_view, Source> sources;

 private:
  /// The node of the main graph that each argument of a function stands for.
  using Arguments = std::unordered_map<std::string_view, std::string_view>;

  static Reference behind_identities(std::string_view input, const NodeList& scope) {
    constexpr int kLongestChain = 16;
    Reference reference = parse_reference(input);
    for (int step = 0; step < kLongestChain; ++step) {
      const NodeDef* node = scope.find(reference.node);
      if (node == nullptr || node->op != "Identity" || node->inputs.empty()) break;
      reference = parse_reference(node->inputs[0]);
    }
    return reference;
  }

  static std::string_view variable(std::string_view input, const NodeList& scope, const Arguments* arguments) {
    const std::string_view name = behind_identities(input, scope).node;
    if (arguments == nullptr) return name;
    return arguments->contains(name) ? arguments->at(name) : std::string_view();
  }

  /// Of a Keras 3 layer, `tf.saved_model.save` has the saver restore copies of the variables. TF2's loader goes by the
  /// objects, and so fills the originals.
  void add_originals() {
    std::vector<std::pair<std::string_view, Source>> originals;
    for (const auto& [copy, source] : sources) {
      const NodeDef* read = graph_.body.find(fmt::format("{}/Initializer/ReadVariableOp", copy));
      if (read != nullptr && !read->inputs.empty() && source.key.ends_with("/.ATTRIBUTES/VARIABLE_VALUE"))
        originals.emplace_back(parse_reference(read->inputs[0]).node, source);
    }
    sources.insert(originals.begin(), originals.end());
  }

  const std::string* constant_text(std::string_view input, const NodeList& scope, std::size_t index) {
    const NodeDef* node = scope.find(parse_reference(input).node);
    if (node == nullptr || node->op != "Const") return nullptr;
    const auto [place, is_new] = constants_.try_emplace(node);
    if (is_new) place->second = parse_attribute(node->attribute("value"), file_);
    const auto* tensor = std::get_if<Tensor>(&place->second);
    return tensor != nullptr && index < tensor->strings().size() ? &tensor->strings()[index] : nullptr;
  }

  void visit(const NodeDef& node, const NodeList& scope, const Arguments* arguments, int depth) {
    if (is_one_of(node.op, {"PartitionedCall", "StatefulPartitionedCall"}))
      return visit_call(node, scope, arguments, depth);
    if (!is_one_of(node.op, {"Assign", "AssignVariableOp"}) || node.inputs.size() < 2) return;
    const Reference value = behind_identities(node.inputs[1], scope);
    const NodeDef* restore = scope.find(value.node);
    if (restore == nullptr || restore->op != "RestoreV2" || restore->inputs.size() < 3) return;
    const std::string* key = constant_text(restore->inputs[1], scope, value.index);
    const std::string* slice = constant_text(restore->inputs[2], scope, value.index);
    if (key != nullptr && slice != nullptr) sources[variable(node.inputs[0], scope, arguments)] = {*key, *slice};
  }

  void visit_call(const NodeDef& call, const NodeList& scope, const Arguments* arguments, int depth) {
    constexpr int kMaxCalls = 1 << 12;
    const AttributeValue callee = parse_attribute(call.attribute("f"), file_);
    const auto* named = std::get_if<NamedAttributes>(&callee);
    const FunctionDef* function = named != nullptr ? graph_.function(named->name) : nullptr;
    if (function == nullptr || depth > kMaxNesting || ++calls_ > kMaxCalls) return;
    Arguments inner;
    for (std::size_t i = 0; i < std::min(call.inputs.size(), function->inputs.size()); ++i) {
      inner[function->inputs[i].name] = variable(call.inputs[i], scope, arguments);
    }
    for (const NodeDef& node : function->body.nodes) visit(node, function->body, &inner, depth + 1);
  }

  GraphDef& graph_;
  const std::shared_ptr<const InputFile>& file_;
  std::unordered_map<const NodeDef*, AttributeValue> constants_;
  int calls_ = 0;
};

void set_value(Node& variable, const Tensor& value) {
  const auto* element = variable.get<ElementType>("dtype");
  const auto* shape = variable.get<TypeAttribute>("shape");
  if (element == nullptr || shape == nullptr) return;
  const Type declared = Type::tensor(*element, shape->type.shape);
  if (contradict(declared, Type::of(value))) {
    variable.model().diagnostics.push_back(error(
        "variable-mismatch",
        fmt::format("the variable is {}, and the checkpoint holds {}", to_string(declared), to_string(Type::of(value))),
        node_place(variable), {"the variables folder belongs to another model"}));
  }
  variable.set(kValueAttribute, value);
}

std::string_view entry_of(std::string_view message, std::uint32_t map, std::string_view key) {
  for (const Entry& entry : sorted_entries(message, map)) {
    if (entry.key == key) return entry.value;
  }
  return {};
}

/// TF2 names it in a signature, and TF1 in one of two collections of nodes.
std::string_view main_op_of(std::string_view meta_graph) {
  constexpr std::string_view kKey = "__saved_model_init_op";
  constexpr std::uint32_t kOutputs = 2;
  std::string_view name = field_bytes(entry_of(entry_of(meta_graph, kSignature, kKey), kOutputs, kKey), 1);
  for (const std::string_view collection : {"saved_model_main_op", "legacy_init_op"}) {
    if (name.empty()) name = field_bytes(field_bytes(entry_of(meta_graph, kCollection, collection), 1), 1);
  }
  return name;
}

std::vector<Entry> assets_of(std::string_view meta_graph) {
  constexpr std::uint32_t kAnyList = 5;
  std::vector<std::string_view> files = repeated(meta_graph, kAsset);
  if (files.empty()) {
    for (const std::string_view any :
         repeated(field_bytes(entry_of(meta_graph, kCollection, "saved_model_assets"), kAnyList), 1))
      files.push_back(field_bytes(any, 2));
  }
  std::vector<Entry> assets;
  assets.reserve(files.size());
  for (const std::string_view file : files)
    assets.push_back({field_bytes(field_bytes(file, 1), 1), field_bytes(file, 2)});
  return assets;
}

}  // namespace

MetaGraph read_meta_graph(std::string_view message, std::string checkpoint) {
  constexpr std::uint32_t kRestoreNode = 3;
  return {field_bytes(message, kGraph),
          field_bytes(field_bytes(message, kSaver), kRestoreNode),
          sorted_entries(message, kSignature),
          main_op_of(message),
          assets_of(message),
          std::move(checkpoint)};
}

MetaGraph choose_meta_graph(std::string_view saved_model, const LoadOptions& options, const std::string& file_name) {
  constexpr std::uint32_t kMetaGraphs = 2;
  constexpr std::uint32_t kTags = 4;
  const auto meta_graphs = repeated(saved_model, kMetaGraphs);
  if (meta_graphs.empty()) fail("malformed-file", "the SavedModel holds no graph", file_name);
  const std::string asked = join(options.tags, ",");
  const std::string wanted = asked.empty() ? "serve" : tag_set(split(asked, ','));
  Names present;
  for (const std::string_view message : meta_graphs) {
    const std::string tags = tag_set(repeated(field_bytes(message, kMetaInfo), kTags));
    if (tags == wanted || (asked.empty() && meta_graphs.size() == 1)) {
      return read_meta_graph(message,
                             (std::filesystem::path(file_name).parent_path() / "variables" / "variables").string());
    }
    present.push_back(quote(tags));
  }
  fail_usage("unknown-tag", fmt::format("the SavedModel has no graph with the tags {}", quote(wanted)),
             {"choose with --tag among " + join(present, ", ")});
}

Endpoints choose_signature(const MetaGraph& meta_graph, const LoadOptions& options, Model& model) {
  std::vector<Entry> signatures = meta_graph.signatures;
  std::erase_if(signatures, [](const Entry& entry) { return entry.key.starts_with("__saved_model_"); });
  if (options.signature.empty() && signatures.empty()) {
    if (!options.outputs.empty()) return {};
    fail("no-signature", "the SavedModel has no signature", model.source_name,
         {"export it with tf.saved_model.save(..., signatures=...), or name tensors with --inputs and --outputs"});
  }
  const std::string wanted = options.signature.empty() ? "serving_default" : options.signature;
  Names present;
  for (const Entry& signature : signatures) present.push_back(quote(signature.key));
  for (const Entry& signature : signatures) {
    if (signature.key != wanted && (!options.signature.empty() || signatures.size() > 1)) continue;
    if (options.signature.empty()) {
      model.remarks.push_back(fmt::format("chose the signature {}{}", quote(signature.key),
                                          signatures.size() > 1 ? " among " + join(present, ", ") : ""));
    }
    return {signature_side(signature.value, 1, model), signature_side(signature.value, 2, model)};
  }
  fail_usage("unknown-signature", fmt::format("the SavedModel has no signature {}", quote(wanted)),
             {"choose with --signature among " + join(present, ", ")});
}

void restore_variables(Model& model, GraphDef& graph, const MetaGraph& meta_graph,
                       const std::shared_ptr<const InputFile>& file) {
  std::vector<Node*> variables = model.graph().nodes();
  std::erase_if(variables, [](const Node* node) { return !is_variable(*node); });
  if (variables.empty()) return;
  const std::string& prefix = meta_graph.checkpoint;
  const std::string_view restore_node = meta_graph.restore_node;
  if (!file_id(prefix + ".index")) {
    model.diagnostics.push_back(
        error("missing-variables",
              fmt::format("the model has {}, and no values for them", counted(variables.size(), "variable")),
              prefix + ".index",
              {"keep the variables' files as they were saved, beside saved_model.pb or the .meta file, and give the "
               "model by its path"}));
    return;
  }
  Bundle bundle(prefix);
  const RestoreGraph restore(graph, restore_node, file);
  for (Node* variable : variables) {
    const auto found = restore.sources.find(variable->name());
    // A graph that was saved without its saver has the keys that a default one gives.
    if (found == restore.sources.end() && !restore_node.empty()) continue;
    const Source source = found != restore.sources.end() ? found->second : Source{std::string(variable->name()), {}};
    if (const Tensor value = bundle.find(source.key, source.slice)) set_value(*variable, value);
  }
  bundle.verify();
  for (const auto& opened : bundle.files()) model.sources.push_back(opened);
}

}  // namespace lathe::core::tensorflow
