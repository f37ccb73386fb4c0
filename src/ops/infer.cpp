#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <map>

#include "base/failure.h"
#include "base/limits.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "ops/registry.h"
#include "ops/signature.h"

namespace lathe::core::ops {
namespace {

/// Each costs a walk along the node list, and beyond so many nobody reads them.
constexpr std::size_t kMaxFaults = 1000;
/// A constant of up to so many elements may decide a shape, so inference computes it.
constexpr std::int64_t kSmallConstant = 64;

/// The element type of an output that its signature shows to be a tensor, or Undefined; nothing for other outputs.
std::optional<ElementType> implied_element(const Node& node, const Signature& signature, std::size_t port) {
  const Parameter* output = signature.output(port);
  if (output == nullptr) return std::nullopt;
  const AllowedTypes& allowed = output->allowed;
  const bool only_tensors =
      (allowed.sequence | allowed.optional_tensor | allowed.optional_sequence) == 0 && !allowed.others;
  if (only_tensors && std::has_single_bit(allowed.tensor)) {
    return static_cast<ElementType>(std::countr_zero(allowed.tensor));
  }
  for (std::size_t i = 0; i < node.inputs().size() && output->type_variable >= 0; ++i) {
    const Parameter* input = signature.input(i);
    if (input == nullptr || input->type_variable != output->type_variable || node.input(i) == nullptr) continue;
    if (node.input(i)->element() != ElementType::Undefined) return node.input(i)->element();
  }
  return only_tensors ? std::optional(ElementType::Undefined) : std::nullopt;
}

bool has_required_inputs(const Node& node, const Signature& signature) {
  const auto count = static_cast<std::int64_t>(node.inputs().size());
  if (count < signature.min_inputs || count > signature.max_inputs) return false;
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    if (node.input(port) != nullptr) continue;
    const Parameter* parameter = signature.input(port);
    if (parameter == nullptr || parameter->arity != Parameter::Optional) return false;
  }
  return true;
}

/// What a file declares, without the names of dimensions, which mean nothing away from the model's inputs.
Type declared_type(const Value& value) {
  const Declaration* declared = value.details().declared ? &*value.details().declared : nullptr;
  for (const Use& use : value.uses()) {
    if (declared != nullptr || !use.node->is_sink()) continue;
    const auto& label = use.node->graph().output_label(use.port).declared;
    if (label) declared = &*label;
  }
  if (declared == nullptr) return {};
  return map_dims(declared->type, [](const Dim& dim) { return dim.is_number() ? dim : Dim(); });
}

bool is_static(const Graph& graph) {
  return std::all_of(graph.inputs().begin(), graph.inputs().end(),
                     [](const Value* input) { return !input->type.is_tensor() || input->type.static_dims(); });
}

/// Behind an operator that we do not know. A stored size is stale where a model was made dynamic after its export,
/// so in a dynamic model only the element type and the rank count.
void take_declared(Inference& inference) {
  const Node& node = inference.node;
  const auto follows_inputs = [](const Value* input) { return input != nullptr && !input->type.static_dims(); };
  const bool dynamic = std::any_of(node.inputs().begin(), node.inputs().end(), follows_inputs) || node.has_subgraphs();
  const bool trust_sizes = !dynamic && node.model().premises.stored_sizes_hold && is_static(node.model().graph());
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    if (node.output(port) == nullptr) continue;
    Type type = declared_type(*node.output(port));
    if (!trust_sizes) type = map_dims(type, [](const Dim&) { return Dim(); });
    inference.outputs[port].type = refine(inference.outputs[port].type, type);
  }
  for (Graph* graph : node.subgraphs()) {
    for (Value* input : graph->inputs()) {
      if (input->type.kind == Type::Kind::Unknown)
        input->type = map_dims(declared_type(*input), [](const Dim&) { return Dim(); });
    }
    infer_graph(*graph, inference.faults);
  }
}

/// Other domains change without a new version, so a node that our shape function does not follow is not at fault.
void infer_other_domain(const Operator* known, Inference& inference) {
  if (known != nullptr) {
    const auto implied = inference.outputs;
    try {
      known->infer(inference);
    } catch (const Rejection&) {
      inference.outputs = implied;
    }
  }
  take_declared(inference);
}

/// Whether the node's first result is made of known numbers.
bool is_decided(const Inference& inference) {
  return !inference.outputs.empty() && inference.outputs[0].values && to_numbers(*inference.outputs[0].values);
}

/// Gives each dynamic dimension of the inputs a symbol.
void name_dimensions(Model& model, bool distinct_dims) {
  std::map<std::string, std::size_t, std::less<>> totals;
  for (Value* input : model.graph().inputs()) {
    const auto& declared = input->details().declared;
    input->type = input->constant() != nullptr ? Type::of(input->tensor)
                  : declared                   ? refine(declared->type, input->type)
                                               : input->type;
    for (const Dim& dim : input->type.shape.value_or(Shape())) {
      if (dim.name()) ++totals[std::string(*dim.name())];
    }
  }
  auto& reliance = model.premises.name_reliance = nullptr;
  std::map<std::string, std::size_t, std::less<>> seen;
  for (Value* input : model.graph().inputs()) {
    input->type = map_dims(input->type, [&](const Dim& dim) {
      if (dim.is_number()) return dim;
      // The items of a sequence each have their own sizes, so those get no symbols.
      if (!input->type.is_tensor()) return Dim();
      if (!dim.name() || distinct_dims) return model.new_symbol();
      if (totals.find(*dim.name())->second == 1) return dim;
      if (!reliance) reliance = std::make_shared<NameReliance>();
      return Dim::shared(*dim.name(), seen[std::string(*dim.name())]++, reliance);
    });
  }
}

void require_possible(const Inference& inference) {
  for (const Inference::Output& output : inference.outputs) {
    int depth = 0;
    for (const Type* type = output.type.inner.get(); type != nullptr; type = type->inner.get()) ++depth;
    if (depth > kMaxNesting) inference.reject(fmt::format("the result's type is nested over {} deep", kMaxNesting));
    if (!output.type.shape) continue;
    if (output.type.shape->size() > kMaxRank) inference.reject(fmt::format("the result's rank is over {}", kMaxRank));
    for (const Dim& dim : *output.type.shape) {
      if (dim.number().value_or(0) < 0)
        inference.reject("the result would have the shape " + to_string(*output.type.shape));
    }
  }
}

bool record_values(Value& value, Shape&& values) {
  const bool tracked = is_integer(value.element()) || value.element() == ElementType::Bool;
  if (!tracked || value.shape() == nullptr) return false;
  if (known_count(*value.shape()) != std::ssize(values)) return false;
  if (value.shape_values && value.shape_values->size() == values.size()) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Dim& old = (*value.shape_values)[i];
      if (!values[i].is_known() || old.is_number()) values[i] = old;
    }
    if (identical(values, *value.shape_values)) return false;
  }
  value.shape_values = share(std::move(values));
  return true;
}

bool record(Value& value, Inference::Output&& output) {
  Type& type = output.type;
  if (value.type.kind != Type::Kind::Unknown && !identical(type, value.type)) type = refine(type, value.type);
  if (type.is_tensor() && type.shape) {
    for (Dim& dim : *type.shape) {
      if (!dim.is_known()) dim = value.graph().model().new_symbol();
    }
  }
  bool learnt = !identical(type, value.type);
  if (learnt) value.type = std::move(type);
  if (output.constant && !value.tensor) {
    value.tensor = std::move(output.constant);
    learnt = true;
  }
  return (output.values && record_values(value, std::move(*output.values))) || learnt;
}

/// Of a node that cannot run. Rewrites may meet it all the same, and need a type for the constants that they make.
bool record_elements(Node& node, const Signature& signature) {
  bool learnt = false;
  for (Value* output : node.outputs()) {
    const auto element = output != nullptr ? implied_element(node, signature, output->port()) : std::nullopt;
    if (element) learnt |= record(*output, {Type::tensor(*element)});
  }
  return learnt;
}

/// Float arithmetic on small constants gives Resize its scales and Range its limits. Strings decide no shape, and a few
/// of them may be of any length.
void compute_small_constants(Node& node) {
  const auto is_small = [](const Value* value) {
    return value == nullptr || (value->shape() != nullptr && value->element() != ElementType::String &&
                                at_most(element_count(*value->shape()), kSmallConstant));
  };
  const auto is_small_constant = [&](const Value* value) {
    return value == nullptr || (value->constant() && is_small(value));
  };
  if (!std::all_of(node.inputs().begin(), node.inputs().end(), is_small_constant)) return;
  if (!std::all_of(node.outputs().begin(), node.outputs().end(), is_small)) return;
  Value* first = node.output();
  if (first == nullptr || first->tensor) return;
  // Most of these are sizes, which the shape function has worked out.
  const auto sizes =
      node.outputs().size() == 1 && first->element() == ElementType::Int64 ? ints_of(*first) : std::nullopt;
  if (const auto dims = sizes ? first->type.static_dims() : std::nullopt) {
    first->tensor = Tensor::of(*dims, *sizes);
    return;
  }
  auto results = evaluate(node);
  for (std::size_t port = 0; results && port < node.outputs().size(); ++port) {
    if (node.output(port) != nullptr) node.output(port)->tensor = std::move((*results)[port]);
  }
}

void forget_value(Value* value) {
  if (value == nullptr) return;
  value->type = {};
  value->shape_values = nullptr;
  if (!value->is_initializer()) value->tensor = {};
}

}  // namespace

bool infer(Node& node, std::vector<Diagnostic>* faults) {
  Inference inference(node, node.model().opset(), faults);
  const Signature* signature = node.is(Op::Other) ? find_signature(node) : find_signature(node.op(), inference.opset);
  const Operator* known = node.is(Op::Other) || knows_opset(inference.opset) ? find_operator(node) : nullptr;
  Premises& premises = node.model().premises;
  const std::uint64_t name_comparisons = premises.name_comparisons();
  if (signature != nullptr && !has_required_inputs(node, *signature)) return false;
  for (std::size_t port = 0; signature != nullptr && port < inference.outputs.size(); ++port) {
    const auto element = implied_element(node, *signature, port);
    if (!element) continue;
    inference.outputs[port].type.kind = Type::Kind::Tensor;
    inference.outputs[port].type.element = *element;
  }
  try {
    if (node.is(Op::Other)) {
      infer_other_domain(known, inference);
    } else if (signature != nullptr && known != nullptr) {
      known->infer(inference);
    } else {
      take_declared(inference);
    }
    require_possible(inference);
  } catch (Rejection& rejection) {
    if (faults != nullptr && faults->size() < kMaxFaults) {
      faults->push_back(error("shape-mismatch", std::move(rejection.message), place(node)));
    }
    return signature != nullptr && record_elements(node, *signature);
  }
  if (premises.name_comparisons() != name_comparisons && is_decided(inference)) premises.relied_on_names = true;
  bool learnt = false;
  for (std::size_t port = 0; Inference::Output & output : inference.outputs) {
    Value* value = node.output(port++);
    if (value == nullptr) continue;
    // A stated element type cannot be stale, since runtimes refuse a wrong one.
    if (Type& type = output.type; type.element == ElementType::Undefined && type.inner == nullptr) {
      if (const Type stated = declared_type(*value); stated.is_tensor())
        type = Type::tensor(stated.element, type.shape);
    }
    learnt |= record(*value, std::move(output));
  }
  if (known == nullptr || known->evaluate == nullptr || node.output() == nullptr || node.output()->tensor)
    return learnt;
  compute_small_constants(node);
  return learnt || node.output()->tensor;
}

void forget(Node& node) {
  for (Value* output : node.outputs()) forget_value(output);
  for (const Graph* graph : node.subgraphs()) {
    for (Value* input : graph->inputs()) forget_value(input);
    for (Node* inner = graph->first_node(); inner != nullptr; inner = inner->next()) forget(*inner);
  }
}

void infer_graph(Graph& graph, std::vector<Diagnostic>* faults) {
  for (Node* node : topological_order(graph).nodes) infer(*node, faults);
}

void infer_model(Model& model, bool distinct_dims, std::vector<Diagnostic>* faults) {
  for (Node* node = model.graph().first_node(); node != nullptr; node = node->next()) forget(*node);
  name_dimensions(model, distinct_dims);
  infer_graph(model.graph(), faults);
}

}  // namespace lathe::core::ops
