#include "formats/tflite/walk.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "formats/tflite/tflite.h"
#include "ir/walk.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;

const Lowering* find_lowering(const Node& node) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Lowering*> table;
    for (const auto family :
         {math_lowerings, array_lowerings, layer_lowerings, recurrent_lowerings, detection_lowerings}) {
      for (const Lowering& lowering : family()) table.emplace(lowering.name, &lowering);
    }
    return table;
  }();
  // Builtin operators are in capitals, and a custom one must not pass for one of those.
  const std::string_view name = name_of(node);
  const bool looks_builtin = std::none_of(name.begin(), name.end(), [](char c) { return c >= 'a' && c <= 'z'; });
  if (node.domain() != kTFLiteDomain || looks_builtin == (node.type() == "CUSTOM")) return nullptr;
  const auto found = by_name.find(name);
  return found != by_name.end() ? found->second : nullptr;
}

bool has_complex(const Values& values) {
  return std::any_of(values.begin(), values.end(),
                     [](const Value* v) { return v != nullptr && is_complex(v->element()); });
}

}  // namespace

std::string_view name_of(const Node& node) {
  return node.type() == "CUSTOM" ? node.get_string("custom_code") : node.type();
}

const Graph& subgraph(const Node& node, std::string_view name) {
  const Graph* graph = node.get_graph(name);
  if (graph == nullptr) refuse(fmt::format("it has no {}", name));
  return *graph;
}

void take_state(Values& values, const std::set<std::size_t>& written, Values& state) {
  if (std::count(values.begin(), values.end(), nullptr) != 0) refuse("it uses a variable that has no value yet");
  for (auto variable = written.rbegin(); variable != written.rend(); ++variable) {
    state[*variable] = values.back();
    values.pop_back();
  }
}

Walk::Walk(const Model& source, const Variables& variables, Refusals& refusals, bool as_float)
    : variables_(variables), refusals_(refusals), as_float_(as_float), values_(source.value_id_limit()) {}

Values Walk::lower_graph(Builder b, const Graph& graph, const Values& arguments, Values& state) {
  if (arguments.size() != graph.inputs().size()) refuse("a subgraph takes another number of values than it is given");
  for (std::size_t i = 0; i < arguments.size(); ++i) values_[graph.inputs()[i]->id()] = arguments[i];
  for (const Node* node : topological_order(graph).nodes) {
    b.name_after(node->name());
    Values results;
    try {
      results = lower_node(b, *node, state);
      check_results(*node, results);
    } catch (Refusal& refusal) {
      note(*node, std::move(refusal.reason));
      results.clear();
      for (const Value* output : node->outputs()) results.push_back(stand_in(b, output));
    }
    for (std::size_t port = 0; port < results.size(); ++port) {
      if (node->output(port) != nullptr) values_[node->output(port)->id()] = results[port];
    }
  }
  return carried(b, graph.outputs(), state);
}

Type Walk::type_of(const Value& source) const {
  Type type = source.type;
  if (as_float_ && quantization_of(source) != nullptr) type.element = ElementType::Float32;
  if (is_complex(type.element)) {
    type.element = type.element == ElementType::Complex64 ? ElementType::Float32 : ElementType::Float64;
    if (type.shape) type.shape->emplace_back(2);
  }
  return type;
}

Value* Walk::carried(Builder& b, Value* x, const Value& source) const {
  const Quantization* quantization = as_float_ && is_integer(x->element()) ? quantization_of(source) : nullptr;
  return quantization != nullptr ? dequantize(b, x, *quantization, true) : x;
}

Values Walk::lower_node(Builder& b, const Node& node, Values& state) {
  using Step = Values (Walk::*)(Builder&, const Node&, Values&);
  static constexpr std::pair<std::string_view, Step> kSteps[] = {
      {"IF", &Walk::lower_if},
      {"WHILE", &Walk::lower_while},
      {"STABLEHLO_COMPOSITE", &Walk::lower_composite},
      {"CALL_ONCE", &Walk::lower_call_once},
      {"VAR_HANDLE", &Walk::lower_handle},
      {"READ_VARIABLE", &Walk::lower_read},
      {"ASSIGN_VARIABLE", &Walk::lower_assign},
      {"HASHTABLE", &Walk::lower_table},
      {"HASHTABLE_IMPORT", &Walk::lower_table_import},
      {"HASHTABLE_FIND", &Walk::lower_table_find},
      {"HASHTABLE_SIZE", &Walk::lower_table_size},
  };
  if (node.attribute(kOtherQuantization) != nullptr) refuse("an operand is quantised in a way that is not supported");
  for (const auto& [type, step] : kSteps) {
    if (node.type() == type) return (this->*step)(b, node, state);
  }
  if (node.get<Tensor>(kNodeDef) != nullptr) return lower_flex(b, node, state);
  const Lowering* lowering = find_lowering(node);
  if (lowering == nullptr) refuse({});
  Values inputs;
  for (const Value* input : node.inputs()) inputs.push_back(input != nullptr ? lowered(b, *input, state) : nullptr);
  if (lowering->kind != Kind::Complex && (has_complex(node.inputs()) || has_complex(node.outputs()))) {
    return lower_by_parts(b, node, *lowering, inputs);
  }
  Site site(b, node, *lowering, inputs, as_float_);
  Values results = lowering->lower(site).values;
  for (std::size_t port = 0; lowering->kind == Kind::Computes && port < results.size(); ++port) {
    results[port] = site.finish(results[port], port);
  }
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    if (site.inputs()[port] == inputs[port]) continue;
    const std::optional<std::size_t> variable = variables_.find(node.input(port));
    if (!variable) refuse("its state is not a variable tensor");
    state[*variable] = site.inputs()[port];
  }
  return results;
}

Values Walk::lower_by_parts(Builder& b, const Node& node, const Lowering& lowering, const Values& inputs) const {
  if (lowering.kind != Kind::Moves) refuse("it computes on complex numbers");
  const auto lower_part = [&](int part) {
    Values parts = inputs;
    for (std::size_t port = 0; port < parts.size(); ++port) {
      if (parts[port] == nullptr || !is_complex(node.input(port)->element())) continue;
      parts[port] = gather(b, parts[port], b.scalar(ElementType::Int64, part), -1);
    }
    Site site(b, node, lowering, parts, as_float_);
    return lowering.lower(site).values;
  };
  Values results = lower_part(0);
  if (!has_complex(node.outputs())) return results;
  const Values imaginary = lower_part(1);
  for (std::size_t port = 0; port < results.size(); ++port)
    results[port] = pack(b, {results[port], imaginary[port]}, -1);
  return results;
}

void Walk::check_results(const Node& node, const Values& results) const {
  if (results.size() != node.outputs().size())
    refuse(fmt::format("it must have {}", counted(results.size(), "output")));
  for (std::size_t port = 0; port < results.size(); ++port) {
    const Value* declared = node.output(port);
    if (results[port] == nullptr) refuse("it uses a variable that has no value yet");
    if (declared == nullptr || !declared->type.is_tensor()) continue;
    const ElementType found = results[port]->element();
    if (found != declared->element() && found != type_of(*declared).element) {
      refuse(
          fmt::format("its operands give {}, and its result is {}", to_string(found), to_string(declared->element())));
    }
    // The sizes in a file are those of one run, but its ranks hold.
    if (!results[port]->rank() && declared->rank().value_or(0) > 0) {
      results[port]->type.shape = Shape(*type_of(*declared).rank());
    }
  }
}

void Walk::note(const Node& node, std::string reason) {
  const std::string name(name_of(node));
  if (node.type() != "CUSTOM" || !reason.empty()) return refusals_.add(node, name, std::move(reason), {});
  if (name.starts_with("Flex")) {
    return refusals_.add(node, name, {},
                         "it is a TensorFlow operator, which does not convert from a SavedModel either");
  }
  refusals_.add(node, "the custom operator " + quote(name), {}, "export the model with builtin operators alone");
}

Value* Walk::stand_in(Builder& b, const Value* source) const {
  if (source == nullptr) return nullptr;
  return b.model().graph().add_input({}, is_complex(source->element()) ? type_of(*source) : source->type);
}

Value* Walk::lowered(Builder& b, const Value& source, const Values& state) {
  if (const std::optional<std::size_t> variable = variables_.find(&source); variable && source.is_initializer()) {
    if (state[*variable] == nullptr) refuse("a variable tensor is used within CALL_ONCE");
    return state[*variable];
  }
  Value*& value = values_[source.id()];
  if (value == nullptr && source.is_initializer()) {
    const Type type = type_of(source);
    value =
        b.constant(is_complex(source.element()) ? Tensor(type.element, type.static_dims().value(), source.tensor.load())
                                                : source.tensor);
    value->set_name(source.name());
  }
  if (value == nullptr) refuse("an operand has no value");
  return value;
}

Values Walk::carried(Builder& b, std::span<Value* const> sources, const Values& state) {
  Values values;
  for (const Value* source : sources) {
    if (source == nullptr) refuse("an operand is omitted");
    values.push_back(carried(b, lowered(b, *source, state), *source));
  }
  return values;
}

Values Walk::lower_if(Builder& b, const Node& node, Values& state) {
  Values operands = carried(b, node.inputs(), state);
  if (operands.empty() || operands[0]->element() != ElementType::Bool) refuse("its condition is no bool");
  Value* condition = operands[0];
  operands.erase(operands.begin());
  std::set<std::size_t> written = variables_.written_in(subgraph(node, "then_branch"));
  written.merge(std::set(variables_.written_in(subgraph(node, "else_branch"))));
  const auto branch = [&](std::string_view name) {
    return [&, name](Builder& inner) {
      Values after = state;
      Values results = lower_graph(inner, subgraph(node, name), operands, after);
      for (const std::size_t variable : written) results.push_back(after[variable]);
      return results;
    };
  };
  Values results = conditional(b, condition, branch("then_branch"), branch("else_branch"));
  take_state(results, written, state);
  return results;
}

Values Walk::lower_composite(Builder& b, const Node& node, Values& state) {
  return lower_graph(b, subgraph(node, "decomposition"), carried(b, node.inputs(), state), state);
}

/// Its subgraph has given the variables their first values by now.
Values Walk::lower_call_once(Builder& /*b*/, const Node& node, Values& /*state*/) {
  const std::vector<const Node*>& early = variables_.initializers();
  if (std::find(early.begin(), early.end(), &node) == early.end()) refuse("it does not run before all else");
  return {};
}

/// Which variable a resource stands for is known beforehand, so any value will do.
Values Walk::lower_handle(Builder& b, const Node& /*node*/, Values& /*state*/) { return {b.ints({})}; }

std::size_t Walk::variable_of(const Node& node) const {
  const std::optional<std::size_t> variable = variables_.find(node.input(0));
  if (!variable) refuse("which variable it means is known only when the model runs");
  return *variable;
}

Values Walk::lower_read(Builder& /*b*/, const Node& node, Values& state) { return {state[variable_of(node)]}; }

Values Walk::lower_assign(Builder& b, const Node& node, Values& state) {
  if (node.input(1) == nullptr) refuse("input 1 is missing");
  state[variable_of(node)] = carried(b, lowered(b, *node.input(1), state), *node.input(1));
  return {};
}

}  // namespace lathe::core::tflite
