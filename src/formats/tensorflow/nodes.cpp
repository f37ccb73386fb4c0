#include "formats/tensorflow/nodes.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"
#include "formats/tensorflow/data_types.h"
#include "formats/tensorflow/definitions.h"
#include "ir/model.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

std::string port_name(const Port& port) {
  return port.index ? fmt::format("{}:{}", port.argument, *port.index) : std::string(port.argument);
}

std::vector<std::string> port_names(const Node& node, std::vector<PortDefinition> Definition::*side) {
  std::vector<std::string> names;
  const auto definition = find_definition(node.type());
  const auto ports = definition ? expand_ports((*definition).*side, node) : std::nullopt;
  for (const Port& port : ports.value_or(std::vector<Port>())) names.push_back(port_name(port));
  return names;
}

/// Languages that bind us have no literal for some of TensorFlow's kinds.
void coerce(std::string_view kind, AttributeValue& value) {
  if (const auto* given = std::get_if<std::int64_t>(&value)) {
    const std::int64_t number = *given;
    if (kind == "bool" && (number == 0 || number == 1)) value = number == 1;
    if (kind == "float") value = static_cast<float>(number);
  } else if (const auto* list = std::get_if<Ints>(&value)) {
    Shape shape;
    for (const std::int64_t size : *list) shape.push_back(size < 0 ? Dim() : Dim(size));
    if (kind == "list(float)") value = std::vector<float>(list->begin(), list->end());
    if (kind == "shape") value = TypeAttribute{Type::tensor(ElementType::Undefined, std::move(shape))};
  }
}

Diagnostic attribute_fault(const Node& node, std::string_view name, const std::string& cause) {
  return error("attribute-type", fmt::format("attribute {} {}", quote(name), cause), node_place(node));
}

void check_attributes(Node& node, const Definition& definition, std::vector<Diagnostic>& faults) {
  for (const Attribute& attribute : node.attributes()) {
    const std::string& name = attribute.name;
    if (name.starts_with('_') || name.ends_with("_tensor_desc") || definition.attribute(name) != nullptr) continue;
    faults.push_back(warning("unknown-attribute",
                             fmt::format("{} has no attribute {}; it is ignored", node.type(), quote(name)),
                             node_place(node)));
  }
  for (const AttributeDefinition& declared : definition.attributes) {
    const Attribute* given = node.attribute(declared.name);
    if (given == nullptr && declared.default_text) {
      node.set(declared.name, declared.default_value());
    } else if (given == nullptr) {
      faults.push_back(error("missing-attribute",
                             fmt::format("attribute {} is missing, and has no default", quote(declared.name)),
                             node_place(node), {fmt::format("{} declares it as {}", node.type(), declared.kind)}));
    } else if (AttributeValue value = given->value; const auto cause = misfit(declared, value)) {
      faults.push_back(attribute_fault(node, declared.name, *cause));
    } else if (value.index() != given->value.index()) {
      node.set(declared.name, std::move(value));
    }
  }
}

void check_operands(const Node& node, const std::vector<Port>& ports, std::vector<Diagnostic>& faults) {
  if (ports.size() != node.inputs().size()) {
    faults.push_back(
        error("input-count",
              fmt::format("{} takes {}, and has {}", node.type(), counted(ports.size(), "input"), node.inputs().size()),
              node_place(node)));
    return;
  }
  for (std::size_t i = 0; i < ports.size(); ++i) {
    Value* operand = node.input(i);
    const Type expected = value_type(ports[i].element);
    // Only its uses tell what an unknown operator gives, which matters once the graph is cut there.
    if (operand != nullptr && operand->type.kind == Type::Kind::Unknown) operand->type = expected;
    if (operand == nullptr ? is_merge(node) && node.attribute(kBackEdgeAttribute) != nullptr
                           : !contradict(operand->type, expected))
      continue;
    faults.push_back(error("input-type",
                           fmt::format("input {} ({}) is {}, where {} is declared", i, port_name(ports[i]),
                                       operand != nullptr ? to_string(operand->type) : "omitted", to_string(expected)),
                           node_place(node)));
  }
}

}  // namespace

std::vector<std::string> input_names(const Node& node) { return port_names(node, &Definition::inputs); }
std::vector<std::string> output_names(const Node& node) { return port_names(node, &Definition::outputs); }

std::optional<Diagnostic> check_attribute(const Node& node, Attribute& attribute) {
  const auto* type = attribute.get<ElementType>();
  if (type != nullptr && *type == ElementType::Undefined) return attribute_fault(node, attribute.name, "is DT_INVALID");
  const auto definition = find_definition(node.type());
  const AttributeDefinition* declared = definition ? definition->attribute(attribute.name) : nullptr;
  if (declared == nullptr) return std::nullopt;
  coerce(declared->kind, attribute.value);
  const auto cause = misfit(*declared, attribute.value);
  return cause ? std::optional(attribute_fault(node, attribute.name, *cause)) : std::nullopt;
}

void check_node(Node& node, const Definition& definition, std::vector<Diagnostic>& faults) {
  const auto earlier = std::ssize(faults);
  check_attributes(node, definition, faults);
  if (std::any_of(faults.begin() + earlier, faults.end(),
                  [](const Diagnostic& d) { return d.severity == Severity::Error; }))
    return;
  const auto inputs = expand_ports(definition.inputs, node);
  const auto outputs = expand_ports(definition.outputs, node);
  if (!inputs || !outputs) {
    faults.push_back(
        error("attribute-value", "an attribute that counts ports is negative or too large", node_place(node)));
  } else if (!node.outputs().empty() && outputs->size() != node.outputs().size()) {
    faults.push_back(error(
        "output-count",
        fmt::format("{} gives {}, and has {}", node.type(), counted(outputs->size(), "output"), node.outputs().size()),
        node_place(node)));
  } else {
    check_operands(node, *inputs, faults);
  }
}

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::find(ops.begin(), ops.end(), op) != ops.end();
}

bool changes_state(const Node& node) {
  constexpr std::string_view kPrefixes[] = {
      "Assign",         "Apply",           "SparseApply",       "ResourceApply",     "ResourceSparseApply",
      "Scatter",        "ResourceScatter", "LookupTableInsert", "LookupTableRemove", "LookupTableImport",
      "InitializeTable"};
  const std::string_view op = node.type();
  if (is_one_of(op, {"ScatterNd", "ScatterNdNonAliasingAdd"}) || node.attribute(kPureAttribute) != nullptr)
    return false;
  return op.ends_with("StridedSliceAssign") || op.ends_with("CountUpTo") ||
         std::any_of(std::begin(kPrefixes), std::end(kPrefixes),
                     [op](std::string_view prefix) { return op.starts_with(prefix); });
}

Values operands(const Node& node) {
  Values values = node.has_subgraphs() ? captured_values(node) : Values();
  std::copy_if(node.inputs().begin(), node.inputs().end(), std::back_inserter(values),
               [](const Value* input) { return input != nullptr; });
  return values;
}

std::vector<Node*> predecessors(const Node& node) {
  std::vector<Node*> nodes = node.details().control_inputs;
  for (const Value* operand : operands(node)) {
    if (operand->producer() != nullptr && &operand->graph() == &node.graph()) nodes.push_back(operand->producer());
  }
  return nodes;
}

Node* producer_of(const Value* value, std::initializer_list<std::string_view> ops) {
  Node* producer = value != nullptr ? value->producer() : nullptr;
  return producer != nullptr && is_one_of(*producer, ops) ? producer : nullptr;
}

std::string node_place(const Node& node) {
  const Graph& graph = node.graph();
  const bool in_function = &graph != &node.model().graph() && !graph.name.empty();
  return fmt::format("{}{} > node {} ({})", node.model().source_name,
                     in_function ? " > function " + quote(graph.name) : "", quote(node.name()), printable(node.type()));
}

}  // namespace lathe::core::tensorflow
