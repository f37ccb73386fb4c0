#include "simplify/input_shapes.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::simplify {
namespace {

Value& find_input(const Graph& graph, const std::string& name) {
  Values fed;
  std::vector<std::string_view> names;
  std::vector<std::string> quoted;
  for (Value* input : graph.inputs()) {
    if (!name.empty() && (input->name() == name || input->name() == name + ":0")) return *input;
    if (input->is_initializer()) continue;
    fed.push_back(input);
    names.push_back(input->name());
    quoted.push_back(quote(input->name()));
  }
  if (name.empty() && fed.size() == 1) return *fed.front();
  std::vector<std::string> notes = suggest(name, names);
  notes.push_back("the inputs are: " + join(quoted, ", "));
  fail_usage("unknown-input",
             name.empty() ? "say which input the shape is for, as in name:1,3,224,224"
                          : "the model has no input " + quote(name),
             std::move(notes));
}

void fix(Value& input, const Ints& dims) {
  auto& declared = input.edit_details().declared;
  if (!declared) declared = Declaration{input.type, {}, {}};
  Type given = Type::tensor(declared->type.element, Shape());
  for (const std::int64_t dim : dims) given.shape->push_back(dim >= 0 ? Dim(dim) : Dim());
  const bool impossible =
      dims.size() > kMaxRank || std::any_of(dims.begin(), dims.end(), [](std::int64_t dim) { return dim < -1; });
  if (impossible || contradict(given, declared->type) || (input.tensor && contradict(given, Type::of(input.tensor)))) {
    fail_usage(
        "input-shape", fmt::format("the input {} cannot have the shape {}", quote(input.name()), to_string(dims)),
        {"the model declares it as " + to_string(declared->type) + ", and only dynamic dimensions can be fixed"});
  }
  input.type = declared->type = refine(given, declared->type);
  declared->encoded_type.clear();
}

/// The sizes that a file declares for the inner values of a dynamic model are often those of the sample that it was
/// exported with. In a static model they would be believed, by us and by runtimes.
void forget_stored_sizes(Model& model) {
  model.premises.stored_sizes_hold = false;
  const auto forget = [](Declaration& declared) {
    declared.type = map_dims(declared.type, [](const Dim&) { return Dim(); });
    declared.encoded_type.clear();
  };
  const auto forget_all = [&](const Values& values) {
    for (Value* value : values) {
      if (value != nullptr && value->details().declared) forget(*value->edit_details().declared);
    }
  };
  for_each_node(model.graph(), [&](Node& node) {
    forget_all(node.outputs());
    for (Graph* body : node.subgraphs()) {
      forget_all(body->inputs());
      for (std::size_t i = 0; i < body->outputs().size(); ++i) {
        if (auto& declared = body->output_label(i).declared) forget(*declared);
      }
    }
  });
}

/// A branch that is never taken may be unfit for a shape, so only the main graph counts.
std::vector<Diagnostic> faults_of_main_graph(Model& model, bool distinct_dims) {
  std::vector<Diagnostic> faults;
  if (model.format != Format::Onnx) return faults;
  ops::infer_model(model, distinct_dims);
  for (Node* node : model.graph().nodes()) {
    if (!node->has_subgraphs()) ops::infer(*node, &faults);
  }
  return faults;
}

}  // namespace

void fix_input_shapes(Model& model, const std::vector<InputShape>& shapes, bool distinct_dims) {
  if (shapes.empty()) return;
  const std::size_t faults_before = faults_of_main_graph(model, distinct_dims).size();
  bool was_dynamic = false;
  for (const InputShape& shape : shapes) {
    Value& input = find_input(model.graph(), shape.name);
    was_dynamic |= !input.type.static_dims();
    fix(input, shape.dims);
  }
  if (was_dynamic && model.format == Format::Onnx) forget_stored_sizes(model);
  std::vector<Diagnostic> faults = faults_of_main_graph(model, distinct_dims);
  if (faults.size() <= faults_before) return;
  for (Diagnostic& fault : faults)
    fault.notes.emplace_back("the model cannot run with the input shapes that were given");
  throw Error(std::move(faults));
}

}  // namespace lathe::core::simplify
