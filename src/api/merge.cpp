// Joining two models.

#include "graphlathe/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "api/session.h"
#include "base/failure.h"
#include "base/text.h"
#include "check/check.h"
#include "ir/clone.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "simplify/control/control.h"
#include "simplify/simplify.h"
#include "target/opset.h"

namespace lathe {
namespace {

using Names = std::vector<std::string_view>;

Names output_names(const core::Graph& graph) {
  Names names;
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) names.push_back(graph.output_label(i).name);
  return names;
}

Names input_names(const core::Graph& graph, bool with_defaults) {
  Names names;
  for (const core::Value* input : graph.inputs()) {
    if (with_defaults || !input->is_initializer()) names.push_back(input->name());
  }
  return names;
}

std::string listing(const Names& names) {
  std::vector<std::string> quoted;
  for (const std::string_view name : names) quoted.push_back(core::quote(name));
  return core::join(quoted, ", ");
}

/// A copy without functions, since those of two models may share a name.
std::shared_ptr<core::Model> part_to_merge(const Model& model) {
  const auto lock = Access::lock(model);
  const core::Model& original = Access::unwrap(model);
  if (original.format != Format::Onnx)
    core::fail("not-onnx", "only ONNX models can be merged", original.source_name, {"convert it first"});
  if (original.find_metadata("graphlathe.obfuscation") != nullptr)
    core::fail("obfuscated", "an obfuscated model cannot be merged", original.source_name, {"unlock it first"});
  if (original.has_training)
    core::fail("training-graph", "a model with a training graph cannot be merged", original.source_name);
  core::fail_on_errors(core::check::blocking_faults(original));
  std::shared_ptr<core::Model> copy = original.clone();
  core::simplify::inline_functions(*copy);
  if (copy->ir_version < 4) copy->graph().freeze_initializers();
  return copy;
}

void bring_to_one_opset(core::Model& first, core::Model& second) {
  if (first.opset() != second.opset() && first.opset() != 0 && second.opset() != 0) {
    const int opset = std::max({first.opset(), second.opset(), core::target::kOldestRaisedOpset});
    for (core::Model* part : {&first, &second}) core::simplify::change_opset(*part, opset);
  }
  for (const core::OpsetImport& import : second.opsets) {
    const int own = first.opset(import.domain);
    if (own == 0) first.set_opset(import.domain, static_cast<int>(import.version));
    if (own == 0 || own == import.version) continue;
    core::fail("opset-unconvertible",
               fmt::format("the models import versions {} and {} of the domain {}", own, import.version,
                           core::quote(import.domain)),
               second.source_name, {"only the opset of ONNX's default domain can be changed"});
  }
  first.ir_version = std::max<std::int64_t>({first.ir_version, second.ir_version, 4});
}

std::vector<Connection> evident_connections(const Names& outputs, const Names& inputs) {
  std::vector<Connection> found;
  for (const std::string_view name : inputs) {
    if (std::ranges::count(outputs, name) != 0) found.push_back({std::string(name), std::string(name)});
  }
  if (!found.empty()) return found;
  if (outputs.size() == 1 && inputs.size() == 1) return {{std::string(outputs[0]), std::string(inputs[0])}};
  core::fail_usage("bad-argument", "say which output feeds which input, with --connect OUTPUT=INPUT",
                   {"the first model gives " + listing(outputs), "the second takes " + listing(inputs)});
}

std::size_t position_of(const std::string& name, const Names& names, std::string_view what) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  std::vector<std::string> notes = core::suggest(name, names);
  notes.push_back("it has " + listing(names));
  core::fail_usage("unknown-value", fmt::format("{} {}", what, core::quote(name)), std::move(notes));
}

void require_fit(const core::Type& given, const core::Value& input, std::string_view source) {
  if (!contradict(given, input.type)) return;
  core::fail("merge-mismatch", fmt::format("{} does not fit the input {}", source, core::quote(input.name())),
             place(input.graph()), {fmt::format("expected {}, found {}", to_string(input.type), to_string(given))});
}

[[noreturn]] void refuse_clash(std::string_view name, const core::Graph& second) {
  core::fail("merge-name", fmt::format("both models have an input or an output {}", core::quote(name)), place(second),
             {"connect the two, or first give one another name with `simplify --rename`"});
}

/// Input dimensions of one name are taken as equal, so the second model must not bring in a name of the first by
/// chance.
class DimNames {
 public:
  DimNames(const core::Graph& first, const core::Graph& second) : first_(names_in(first)), second_(names_in(second)) {}

  /// The dimensions of an input of the second model are those of what it is given.
  void bind(const core::Type& input, const core::Type& given) {
    if (!input.shape || !given.shape || input.rank() != given.rank()) return;
    for (std::size_t axis = 0; axis < input.shape->size(); ++axis) {
      const auto own = (*input.shape)[axis].name(), other = (*given.shape)[axis].name();
      if (own && own == other) first_.erase(std::string(*own));
    }
  }

  core::Dim in_joined_model(const core::Dim& dim) const {
    if (dim.has_anonymous()) return {};
    std::string name(dim.name().value_or(""));
    if (!first_.contains(name)) return dim;
    while (first_.contains(name) || second_.contains(name)) name += "_2";
    return core::Dim::named(name);
  }

 private:
  static std::set<std::string> names_in(const core::Graph& graph) {
    std::set<std::string> names;
    for (const core::Value* input : graph.inputs()) {
      for (std::size_t axis = 0; axis < input->rank().value_or(0); ++axis) {
        if (const auto name = (*input->shape())[axis].name()) names.emplace(*name);
      }
    }
    return names;
  }

  std::set<std::string> first_;  // Without those that are known to mean the same in both.
  std::set<std::string> second_;
};

/// The input of the joined model for one of the second model that nothing feeds.
core::Value* open_input(core::Graph& graph, const core::Value& input, const DimNames& dims) {
  const auto found = std::ranges::find(graph.inputs(), input.name(), &core::Value::name);
  if (found != graph.inputs().end()) {
    if (input.is_initializer() || (*found)->is_initializer()) refuse_clash(input.name(), input.graph());
    require_fit((*found)->type, input, "the first model's input of that name");
    return *found;
  }
  if (std::ranges::count(output_names(graph), input.name()) != 0) refuse_clash(input.name(), input.graph());
  const auto own_size = [&](const core::Dim& dim) { return dims.in_joined_model(dim); };
  core::Value* added = graph.add_input(input.name(), map_dims(input.type, own_size));
  added->edit_details() = input.details();
  if (auto& declared = added->edit_details().declared; declared && declared->type.is_tensor()) {
    declared->type = map_dims(declared->type, own_size);
    declared->encoded_type.clear();
  }
  if (input.is_initializer()) graph.set_default(*added, input.tensor);
  return added;
}

void append_model(core::Graph& graph, const core::Graph& second, const std::vector<Connection>& connections) {
  core::Cloner cloner;
  DimNames dims(graph, second);
  std::map<std::size_t, core::Value*, std::greater<>> feeding;
  for (const Connection& each : connections) {
    const std::size_t output = position_of(each.output, output_names(graph), "the first model has no output");
    core::Value* input =
        second.inputs()[position_of(each.input, input_names(second, true), "the second model has no input")];
    if (cloner.mapped(input) != input)
      core::fail_usage("bad-argument", fmt::format("the input {} is connected twice", core::quote(each.input)));
    core::Value* value = feeding[output] = graph.outputs()[output];
    const auto& declared = graph.output_label(output).declared;
    const core::Type given = declared ? refine(value->type, declared->type) : value->type;
    require_fit(given, *input, "the output " + core::quote(each.output));
    dims.bind(input->type, given);
    cloner.map(input, value);
  }
  for (const auto& [output, value] : feeding) graph.remove_output(output);
  for (core::Value* input : second.inputs()) {
    const auto shared = std::ranges::find(graph.inputs(), input->name(), &core::Value::name);
    if (cloner.mapped(input) == input && shared != graph.inputs().end()) dims.bind(input->type, (*shared)->type);
  }
  for (core::Value* input : second.inputs()) {
    if (cloner.mapped(input) == input) cloner.map(input, open_input(graph, *input, dims));
  }
  const core::Values results = cloner.copy_body(second, graph);
  for (std::size_t i = 0; i < results.size(); ++i) {
    core::OutputLabel label = second.output_label(i);
    if (std::ranges::count(output_names(graph), label.name) +
            std::ranges::count(input_names(graph, true), label.name) !=
        0)
      refuse_clash(label.name, second);
    if (label.declared) {
      // The second model's names of dimensions may mean other sizes in the first.
      label.declared->type =
          map_dims(label.declared->type, [](const core::Dim& dim) { return dim.is_number() ? dim : core::Dim(); });
      label.declared->encoded_type.clear();
    }
    graph.add_output(results[i]);
    graph.output_label(graph.outputs().size() - 1) = std::move(label);
  }
}

}  // namespace

Model merge(const Model& first, const Model& second, const MergeOptions& options) {
  const std::shared_ptr<core::Model> joined = part_to_merge(first), rest = part_to_merge(second);
  bring_to_one_opset(*joined, *rest);
  core::Graph& graph = joined->graph();
  for (core::Model* part : {joined.get(), rest.get()}) core::ops::infer_model(*part);
  append_model(graph, rest->graph(),
               options.connect.empty() ? evident_connections(output_names(graph), input_names(rest->graph(), false))
                                       : options.connect);
  for (const core::MetadataEntry& entry : rest->metadata) {
    if (joined->find_metadata(entry.key) == nullptr) joined->metadata.push_back(entry);
  }
  joined->sources.insert(joined->sources.end(), rest->sources.begin(), rest->sources.end());
  joined->had_external_data |= rest->had_external_data;
  for_each_graph(graph, core::sort_nodes);
  core::ops::infer_model(*joined);
  joined->carries_inferred_types = core::ops::knows_opset(joined->opset());
  return Access::wrap(joined);
}

}  // namespace lathe
