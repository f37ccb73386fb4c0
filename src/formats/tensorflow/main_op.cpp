#include "formats/tensorflow/main_op.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/failure.h"
#include "base/text.h"
#include "formats/tensorflow/assets.h"
#include "formats/tensorflow/importer.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/normalise.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::tensorflow {
namespace {

/// The nodes of variables and tables, by what tells them apart. A table may have several.
using Holders = std::multimap<std::string, Node*>;

std::string identity_of(const Node& holder) {
  const std::string_view shared = is_table(holder) ? holder.get_string("shared_name") : "";
  return shared.empty() ? fmt::format("node {}", holder.name()) : fmt::format("table {}", shared);
}

/// The values of the graph's outputs; no tensor for one that we do not compute.
std::vector<Tensor> evaluate_outputs(const Model& source) {
  const std::unique_ptr<Model> lowered = convert(source, {}, [&](Builder& b, Refusals& refusals) {
    const Values results = Translation(source, refusals).lower_graph(b, source.graph(), {});
    refusals.fail_if_any();
    for (Value* result : results) b.graph().add_output(result);
  });
  for (Node* node : lowered->graph().nodes()) {
    const auto is_known = [](const Value* input) { return input == nullptr || input->constant() != nullptr; };
    const auto results = std::ranges::all_of(node->inputs(), is_known) ? ops::evaluate(*node) : std::nullopt;
    for (std::size_t port = 0; results && port < results->size(); ++port) node->output(port)->tensor = (*results)[port];
  }
  std::vector<Tensor> tensors;
  for (const Value* output : lowered->graph().outputs()) tensors.push_back(output->tensor);
  return tensors;
}

/// The main op as a model of its own, whose outputs are what it stores in the other's variables and tables.
class MainOp {
 public:
  MainOp(Model& model, Holders holders) : model_(model), holders_(std::move(holders)) {
    own_.format = Format::TensorFlow;
    own_.source_name = model.source_name;
  }

  void run(GraphDef& graph, const MetaGraph& meta_graph, const std::shared_ptr<const InputFile>& file) {
    Endpoints endpoints{.outputs = {{.tensor = fmt::format("^{}", parse_reference(meta_graph.main_op).node)}}};
    for (const Entry& asset : meta_graph.assets)
      endpoints.inputs.push_back({std::string(asset.value), std::string(asset.key), std::nullopt, true});
    import_graph(own_, graph, endpoints, file);
    fail_on_errors(own_.diagnostics);
    for (const Written& written : structure(own_)) want(*written.variable, kValueAttribute, written.last);
    for (Node* node : own_.graph().nodes()) take_effect(*node);
    prune(own_, {});
    if (!meta_graph.checkpoint.empty()) restore_variables(own_, graph, meta_graph, file);
    fail_on_errors(own_.diagnostics);
    if (std::ranges::any_of(own_.graph().inputs(), &Value::is_used))
      fail_unknown("it reads an asset that is no vocabulary");
    const std::vector<Tensor> tensors = evaluate_outputs(own_);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!tensors[i]) fail_unknown(fmt::format("what it stores in {} is no constant", printable(wanted_[i].first)));
      store(wanted_[i].first, wanted_[i].second, tensors[i]);
    }
  }

 private:
  [[noreturn]] void fail_unknown(const std::string& cause) const {
    fail("unsupported-main-op", "the main op cannot be followed: " + cause, model_.source_name);
  }

  void want(const Node& holder, std::string_view attribute, Value* value) {
    if (!holders_.contains(identity_of(holder))) return;
    wanted_.emplace_back(identity_of(holder), attribute);
    own_.graph().add_output(value);
  }

  void store(const std::string& identity, std::string_view attribute, const Tensor& tensor) const {
    for (auto [holder, end] = holders_.equal_range(identity); holder != end; ++holder)
      holder->second->set(attribute, tensor);
  }

  /// Erases a node that fills a table, or that changes what the model does not read.
  void take_effect(Node& node) {
    const Node* holder = changes_state(node) && node.input(0) != nullptr ? node.input(0)->producer() : nullptr;
    if (holder == nullptr || holder->has_subgraphs() || !node.is_unused()) return;
    if (holders_.contains(identity_of(*holder))) {
      if (node.type().starts_with("InitializeTableFromTextFile")) {
        read_asset(node, *holder);
      } else if (node.type().starts_with("InitializeTable") || node.type().starts_with("LookupTableImport")) {
        want(*holder, kKeysAttribute, node.input(1));
        want(*holder, kValueAttribute, node.input(2));
      } else {
        return;
      }
    }
    own_.graph().erase(node);
  }

  /// Nothing but a file of the model's own folder is ever opened.
  void read_asset(const Node& node, const Node& table) const {
    const std::filesystem::path name = node.input(1)->name();
    if (!node.input(1)->is_input() || name != name.filename())
      fail_unknown("a table is filled from a file that is no asset");
    const auto file =
        InputFile::open((std::filesystem::path(model_.source_name).parent_path() / "assets" / name).string());
    const lowering::Table entries = read_vocabulary(*file, node, table);
    store(identity_of(table), kKeysAttribute, entries.keys);
    store(identity_of(table), kValueAttribute, entries.values);
    model_.sources.push_back(file);
  }

  Model& model_;
  Holders holders_;
  Model own_;
  std::vector<std::pair<std::string, std::string_view>> wanted_;  // For each output: a holder, and its attribute.
};

}  // namespace

void run_main_op(Model& model, GraphDef& graph, const MetaGraph& meta_graph,
                 const std::shared_ptr<const InputFile>& file) {
  const NodeDef* root = graph.body.find(parse_reference(meta_graph.main_op).node);
  if (root == nullptr || root->inputs.empty()) return;
  Holders holders;
  for_each_node(model.graph(), [&](Node& node) {
    if (is_variable(node) || is_table(node)) holders.emplace(identity_of(node), &node);
  });
  if (holders.empty()) return;
  try {
    MainOp(model, std::move(holders)).run(graph, meta_graph, file);
  } catch (const Error& failure) {
    for (Diagnostic fault : failure.diagnostics()) {
      fault.notes = {
          fmt::format("this is in {}, which sets variables and tables when the model is loaded", quote(root->name))};
      model.diagnostics.push_back(std::move(fault));
    }
  }
}

}  // namespace lathe::core::tensorflow
