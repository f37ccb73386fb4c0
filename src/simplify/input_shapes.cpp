#include "simplify/input_shapes.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "simplify/batch/batch.h"
#include "simplify/control/control.h"
#include "simplify/passes.h"
#include "simplify/resizing.h"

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

Declaration& declaration_for(Value& input) {
  auto& declared = input.edit_details().declared;
  if (!declared) declared = Declaration{input.type, {}, {}};
  return *declared;
}

Type as_given(const Type& declared, const Ints& dims) {
  Shape shape;
  for (const std::int64_t dim : dims) shape.push_back(dim >= 0 ? Dim(dim) : Dim());
  return Type::tensor(declared.element, std::move(shape));
}

/// The given sizes take the place of the declared ones.
void fix(Value& input, const Ints& dims) {
  Declaration& declared = declaration_for(input);
  Type type = as_given(declared.type, dims);
  for (std::size_t axis = 0; declared.type.shape && axis < dims.size(); ++axis) {
    if (dims[axis] < 0) type.shape.value()[axis] = (*declared.type.shape)[axis];
  }
  input.type = declared.type = std::move(type);
  declared.encoded_type.clear();
}

/// Whether the shape changes a size that is fixed. Throws for one that the input cannot have.
bool changes_fixed_size(Value& input, const Ints& dims) {
  const Type& declared = declaration_for(input).type;
  const Type given = as_given(declared, dims);
  const auto refuse = [&](std::string_view why) {
    fail_usage("input-shape",
               fmt::format("the input {} cannot have the shape {}", quote(input.name()), to_string(dims)),
               {fmt::format("the model declares it as {}{}", to_string(declared), why)});
  };
  const bool is_impossible = dims.size() > kMaxRank || std::ranges::any_of(dims, [](auto dim) { return dim < -1; });
  if (is_impossible || contradict(map_dims(given, [](const Dim&) { return Dim(); }), declared)) refuse("");
  if (input.tensor && contradict(given, Type::of(input.tensor))) refuse(", with a default of a fixed shape");
  if (!contradict(given, declared)) return false;
  if (input.graph().model().format != Format::Onnx) refuse("; convert the model first, and change the size then");
  return true;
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

using GivenShapes = std::vector<std::pair<Value*, Ints>>;

void require_rewritable(const Model& model) {
  if (!model.has_training && ops::knows_opset(model.opset())) return;
  fail("not-resizable", "the fixed sizes of this model cannot be changed", model.source_name,
       {model.has_training ? "it has a training graph" : "its opset is not known; --opset raises one below 7"});
}

/// The sizes of the outputs follow the inputs now.
void forget_output_sizes(Graph& graph) {
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    auto& declared = graph.output_label(i).declared;
    if (!declared) continue;
    declared->type = map_dims(declared->type, [](const Dim& dim) { return dim.is_number() ? Dim() : dim; });
    declared->encoded_type.clear();
  }
}

/// The inputs whose first dimension changes, if that is from one size to one other, as a batch's does.
Values inputs_with_new_batch(const GivenShapes& given) {
  Values inputs;
  std::set<std::pair<std::int64_t, std::int64_t>> changes;
  for (const auto& [input, dims] : given) {
    const std::int64_t old = input->rank() > 0 ? input->shape()->front().number().value_or(0) : 0;
    if (old <= 0 || dims.front() < 0 || dims.front() == old) continue;
    inputs.push_back(input);
    changes.emplace(old, dims.front());
  }
  return changes.size() == 1 ? inputs : Values();
}

/// Changes the other sizes first, and then the batch, whose repair knows more.
Resized change_fixed_sizes(Model& model, const GivenShapes& given, bool distinct_dims) {
  require_rewritable(model);
  inline_functions(model);
  gather_constants(model);
  forget_stored_sizes(model);
  forget_output_sizes(model.graph());
  const Values batched = inputs_with_new_batch(given);
  const auto fix_all = [&](const Values& but_for_batch) {
    for (auto [input, dims] : given) {
      if (std::ranges::count(but_for_batch, input) != 0) dims.front() = -1;
      fix(*input, dims);
    }
  };
  const auto keeps_other_sizes = [&](std::pair<Value*, Ints> each) {
    if (std::ranges::count(batched, each.first) != 0) each.second.front() = -1;
    return !changes_fixed_size(*each.first, each.second);
  };
  Resized resized = std::ranges::all_of(given, keeps_other_sizes) ? Resized::Batch : Resized::OtherSizes;
  std::size_t repaired = resize_inputs(model, distinct_dims, [&] { fix_all(batched); });
  try {
    if (!batched.empty()) repaired += free_batch(model, batched, distinct_dims);
    fix_all({});
  } catch (const Error& error) {
    if (error.code() != "batch-mixed") throw;
    // The first dimension is no batch, then, but a size like any other.
    repaired += resize_inputs(model, distinct_dims, [&] { fix_all({}); });
    resized = Resized::OtherSizes;
  }
  model.remarks.push_back(fmt::format("changed fixed sizes of the inputs, and repaired {}", counted(repaired, "node")));
  if (resized == Resized::OtherSizes)
    model.remarks.emplace_back("which constants stood for the old sizes is a guess, so try the result on real inputs");
  return resized;
}

}  // namespace

Resized fix_input_shapes(Model& model, const std::vector<InputShape>& shapes, bool distinct_dims) {
  if (shapes.empty()) return Resized::Nothing;
  const std::size_t faults_before = faults_of_main_graph(model, distinct_dims).size();
  GivenShapes given;
  bool was_dynamic = false, changes = false;
  for (const InputShape& shape : shapes) {
    Value& input = find_input(model.graph(), shape.name);
    was_dynamic |= !input.type.static_dims();
    changes |= changes_fixed_size(input, shape.dims);
    given.emplace_back(&input, shape.dims);
  }
  const Resized resized = changes ? change_fixed_sizes(model, given, distinct_dims) : Resized::Nothing;
  for (const auto& [input, dims] : given) fix(*input, dims);
  if (was_dynamic && model.format == Format::Onnx) forget_stored_sizes(model);
  std::vector<Diagnostic> faults = faults_of_main_graph(model, distinct_dims);
  if (faults.size() <= faults_before) return resized;
  for (Diagnostic& fault : faults)
    fault.notes.emplace_back("the model cannot run with the input shapes that were given");
  throw Error(std::move(faults));
}

void make_batch_dynamic(Model& model, bool distinct_dims) {
  auto [inputs, possible] = batched_inputs(model.graph());
  if (inputs.empty()) {
    model.remarks.emplace_back("no input has a fixed first dimension, so --dynamic-batch changed nothing");
    return;
  }
  require_rewritable(model);
  inline_functions(model);
  gather_constants(model);
  std::size_t repaired = 0;
  try {
    repaired = free_batch(model, inputs, distinct_dims);
  } catch (const Error& error) {
    if (error.code() != "batch-mixed" || possible.empty()) throw;
    // The others cannot serve all samples, so they have the batch too.
    inputs.insert(inputs.end(), possible.begin(), possible.end());
    repaired = free_batch(model, inputs, distinct_dims);
  }
  forget_stored_sizes(model);
  std::vector<std::string> names;
  for (const Value* input : inputs) names.push_back(quote(input->name()));
  model.remarks.push_back(
      fmt::format("made the batch of {} dynamic, and repaired {}", join(names, ", "), counted(repaired, "node")));
}

}  // namespace lathe::core::simplify
