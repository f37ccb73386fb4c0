#include "formats/tensorflow/lower/single.h"

#include <algorithm>

#include "formats/tensorflow/data_types.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/lower/lists.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/messages.h"
#include "formats/tensorflow/nodes.h"
#include "formats/tensorflow/normalise.h"
#include "formats/wire_reader.h"

namespace lathe::core::tensorflow {
namespace {

constexpr const char* kDamagedNode = "its TensorFlow node is damaged";

/// A node with its attributes, and no ports yet.
Node& read_single(Model& model, std::string node_def) try {
  const auto file = InputFile::from_bytes(std::move(node_def), {});
  NodeList list;
  list.add(file->view());
  if (list.nodes.empty() || list.nodes[0].op.empty()) refuse(kDamagedNode);
  Node& node = *model.graph().add_node(kTensorFlowDomain, list.nodes.at(0).op, {}, 0);
  for (const Entry& entry : list.nodes[0].attributes) node.set(entry.key, parse_attribute(entry.value, file));
  return node;
} catch (const formats::WireError&) {
  refuse(kDamagedNode);
} catch (const BadValue& fault) {
  refuse("an attribute " + fault.message);
}

void add_checked_outputs(Node& node, const std::vector<bool>& is_used) {
  const std::optional<Definition> definition = find_definition(node.type());
  if (!definition) refuse({});
  std::vector<Diagnostic> faults;
  check_node(node, *definition, faults);
  for (const Diagnostic& fault : faults) {
    if (fault.severity == Severity::Error) refuse(fault.message);
  }
  const std::vector<Port> ports = expand_ports(definition->outputs, node).value_or(std::vector<Port>());
  if (ports.size() != is_used.size()) refuse("it does not have the outputs of its TensorFlow operator");
  for (std::size_t port = 0; port < ports.size(); ++port) {
    node.add_output()->type = value_type(ports[port].element);
    if (is_used[port]) node.graph().add_output(node.output(port));
  }
}

}  // namespace

Values lower_single(Builder& b, std::string node_def, const std::vector<Operand>& operands,
                    const std::vector<bool>& is_used) {
  Model model;
  model.format = Format::TensorFlow;
  Node& node = read_single(model, std::move(node_def));
  Values arguments;
  for (const Operand& operand : operands) {
    node.set_input(arguments.size(), model.graph().add_input({}, operand.type));
    arguments.push_back(operand.lowered);
  }
  add_checked_outputs(node, is_used);
  if (std::ranges::count(identity_operators(), node.type()) != 0) {
    arguments.resize(is_used.size());
    return arguments;
  }
  Refusals unused;
  Translation translation(model, unused);
  // The maker of a list is out of sight, but each operator says what it needs of the items.
  if (node.type().starts_with("TensorList") && !operands.empty() && !operands[0].type.is_tensor())
    translation.list_origins[node.input(0)] = &node;
  Values results = translation.lower_only_node(b, node, arguments);
  for (std::size_t port = 0; port < results.size(); ++port) {
    if (results[port] != nullptr && list_origin(translation, node.output(port)) != nullptr)
      results[port] = as_sequence(b, results[port]);
  }
  return results;
}

std::string text_attribute(std::string node_def, std::string_view name) {
  Model model;
  return std::string(read_single(model, std::move(node_def)).get_string(name));
}

}  // namespace lathe::core::tensorflow
