// Graph, Node and Value. `graphlathe/_native.pyi` gives their types.

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "graph_conversions.h"

namespace lathe::python {
namespace {

using namespace nb::literals;
using core::quote;

/// A getter of text, which need not be UTF-8.
template <typename T, std::string (T::*Get)() const>
nb::str text_of(const T& handle) {
  return to_python((handle.*Get)());
}

std::string describe_handle(const Graph& graph) {
  return fmt::format("{}: {}, {}, {}", quote(graph.name()), core::counted(graph.inputs().size(), "input"),
                     core::counted(graph.nodes().size(), "node"), core::counted(graph.outputs().size(), "output"));
}

std::string describe_handle(const Value& value) {
  return quote(value.name()) + " " + core::printable(value.type_text());
}

std::string describe_handle(const Node& node) {
  const auto names = [](const OptionalValues& values) {
    std::vector<std::string> list;
    for (const std::optional<Value>& value : values) list.push_back(value ? core::printable(value->name()) : "None");
    return core::join(list, ", ");
  };
  const std::string name = node.name(), domain = node.domain();
  return fmt::format("{}{}({}) -> {}", name.empty() ? "" : quote(name) + " ",
                     core::printable(domain.empty() ? node.type() : domain + "." + node.type()), names(node.inputs()),
                     names(node.outputs()));
}

template <typename T>
nb::class_<T> handle_class(nb::module_& module, const char* name, const char* doc) {
  return nb::class_<T>(module, name, doc)
      .def_prop_ro("valid", &T::valid, "False once it is erased or its model destroyed.")
      .def_prop_rw("name", text_of<T, &T::name>, &T::set_name)
      .def(
          "__eq__", [](const T& a, const T& b) { return a == b; }, nb::is_operator())
      .def("__hash__", [](const T& handle) { return handle.hash(); })
      .def("__repr__", [name](const T& handle) {
        return fmt::format("<{} {}>", name, handle.valid() ? describe_handle(handle) : "that is gone");
      });
}

AttributeList to_attributes(const std::optional<nb::dict>& attributes) {
  AttributeList list;
  for (const auto& entry : attributes.value_or(nb::dict())) {
    if (!nb::isinstance<nb::str>(entry.first)) throw nb::type_error("an attribute's name is a string");
    list.emplace_back(nb::cast<std::string>(entry.first), to_attribute(entry.second, nb::none()));
  }
  return list;
}

/// `outputs` is a number of outputs, a name, or a list of names.
NodeOptions to_options(std::string name, std::optional<std::string> domain, nb::handle outputs) {
  NodeOptions options{.name = std::move(name), .domain = std::move(domain)};
  if (std::uint16_t count = 0; nb::try_cast(outputs, count, false)) {
    options.outputs.resize(count);
  } else if (!nb::try_cast(outputs, options.outputs[0]) && !nb::try_cast(outputs, options.outputs)) {
    throw nb::type_error("outputs is a number from 0 to 65535, a name, or a list of names");
  }
  return options;
}

Node add_node(const Graph& graph, std::string_view type, const OptionalValues& inputs,
              const std::optional<nb::dict>& attributes, std::string name, std::optional<std::string> domain,
              nb::handle outputs) {
  return graph.add_node(type, inputs, to_attributes(attributes),
                        to_options(std::move(name), std::move(domain), outputs));
}

Node insert_after(const Graph& graph, const Value& value, std::string_view type, const OptionalValues& more_inputs,
                  const std::optional<nb::dict>& attributes, std::string name, std::optional<std::string> domain,
                  nb::handle outputs) {
  return graph.insert_after(value, type, more_inputs, to_attributes(attributes),
                            to_options(std::move(name), std::move(domain), outputs));
}

nb::list find_pattern(const Graph& graph, std::string_view pattern) {
  std::vector<Match> matches;
  {
    const nb::gil_scoped_release release;
    matches = graph.find_pattern(pattern);
  }
  return to_python(matches);
}

Value add_input(const Graph& graph, std::string_view name, nb::handle type, nb::handle shape) {
  const nb::object descriptor = nb::module_::import_("graphlathe._types").attr("Descriptor");
  if (!nb::isinstance(type, descriptor)) return graph.add_input(name, to_descriptor(descriptor(type, shape)));
  if (!shape.is_none()) throw nb::type_error("a descriptor has its own shape");
  return graph.add_input(name, to_descriptor(type));
}

/// Lazy, so that it skips the nodes that are erased on the way.
nb::object iterate(const Graph& graph) {
  const nb::object is_valid = nb::module_::import_("operator").attr("attrgetter")("valid");
  return nb::module_::import_("builtins").attr("filter")(is_valid, graph.nodes());
}

nb::object descriptor_of(const Value& value) {
  Descriptor descriptor;
  {
    const nb::gil_scoped_release release;
    descriptor = value.descriptor();
  }
  return to_python(descriptor);
}

/// Read-only, so that an assignment to it does not pass for an edit.
nb::object attributes_of(const Node& node) {
  const nb::dict attributes;
  for (const std::string& name : node.attribute_names()) {
    try {
      attributes[to_python(name)] = get_attribute(node, name, nb::none());
    } catch (const Error& error) {
      if (error.code() != "attribute-type") throw;
    }
  }
  return nb::module_::import_("types").attr("MappingProxyType")(attributes);
}

void bind_graph_class(nb::class_<Graph> graph) {
  graph.def_prop_ro("parent", &Graph::parent, "The node that holds it; None for the main graph.")
      .def_prop_ro("nodes", &Graph::nodes, "Its own nodes, each after all that it depends on, as a new list.")
      .def_prop_ro("inputs", &Graph::inputs)
      .def_prop_ro("outputs", &Graph::outputs)
      .def_prop_ro("output_names", [](const Graph& self) { return to_python(self.output_names()); })
      .def_prop_ro("initializers", &Graph::initializers)
      .def("__iter__", iterate)
      .def("find_node", &Graph::find_node, "name"_a, "The first node of that name, here or in a subgraph, or None.")
      .def("find_value", &Graph::find_value, "name"_a, "The first value of that name, here or in a subgraph, or None.")
      .def("find_nodes", &Graph::find_nodes, "type"_a, ReleaseGil(), "The nodes of that type, here and in subgraphs.")
      .def("find_pattern", find_pattern, "pattern"_a, "Where the left side of a rule matches, here and in subgraphs.")
      .def("add_node", add_node, "type"_a, "inputs"_a = nb::tuple(), "attributes"_a = nb::none(), nb::kw_only(),
           "name"_a = "", "domain"_a = nb::none(), "outputs"_a = 1, "Adds a node. None omits an input.")
      .def("insert_after", insert_after, "value"_a, "type"_a, "more_inputs"_a = nb::tuple(),
           "attributes"_a = nb::none(), nb::kw_only(), "name"_a = "", "domain"_a = nb::none(), "outputs"_a = 1,
           "Adds a node that reads `value`, and whose first output takes over all uses of it.")
      .def("erase_unused", &Graph::erase_unused, ReleaseGil(),
           "Erases the nodes and initializers that no output needs.")
      .def("add_input", add_input, "name"_a, "type"_a, "shape"_a = nb::none(),
           "Adds an input, of an element type and a shape, or of a descriptor.")
      .def("remove_input", &Graph::remove_input, "input"_a, "Erases an unused input, or makes its default a constant.")
      .def("add_output", &Graph::add_output, "value"_a, "name"_a = "", ReleaseGil(), "Adds an output after the others.")
      .def("set_output", &Graph::set_output, "index"_a, "value"_a, ReleaseGil(), "Makes an output give another value.")
      .def("remove_output", &Graph::remove_output, "index"_a, "Removes an output, and leaves its value.")
      .def(
          "add_initializer",
          [](const Graph& self, std::string_view name, nb::handle data) {
            return self.add_initializer(name, to_tensor(data));
          },
          "name"_a, "data"_a, "Adds a constant, with a copy of the array.")
      .def("remove_initializer", &Graph::remove_initializer, "initializer"_a, "Erases an unused initializer.");
}

void bind_value_class(nb::class_<Value> value) {
  value.def_prop_ro("graph", &Value::graph)
      .def_prop_ro("is_input", &Value::is_input)
      .def_prop_ro("is_output", &Value::is_output)
      .def_prop_ro("is_initializer", &Value::is_initializer)
      .def_prop_ro("producer", [](const Value& self) { return to_python(self.producer()); })
      .def_prop_ro("consumers", [](const Value& self) { return to_python(self.consumers()); })
      .def_prop_rw("descriptor", descriptor_of,
                   [](const Value& self, nb::handle descriptor) { self.set_descriptor(to_descriptor(descriptor)); })
      .def_prop_ro("type_text", text_of<Value, &Value::type_text>)
      .def(
          "constant", [](const Value& self, bool copy) { return to_array(self.constant(), copy); }, nb::kw_only(),
          "copy"_a = true, "What the value always is, or None. `copy=False` gives a read-only view.")
      .def(
          "data", [](const Value& self, bool copy) { return to_array(self.data(), copy); }, nb::kw_only(),
          "copy"_a = true, "An initializer's data, be it a constant or a default, or None.")
      .def(
          "set_data", [](const Value& self, nb::handle data) { self.set_data(to_tensor(data)); }, "data"_a,
          "Gives an initializer other data, of any type and shape.")
      .def("replace_uses_with", &Value::replace_uses_with, "other"_a,
           "Makes every node and graph output that reads this value read `other`.");
}

void bind_ports(nb::class_<Node>& node) {
  node.def_prop_ro("input_count", &Node::input_count)
      .def_prop_ro("output_count", &Node::output_count)
      .def_prop_ro("inputs", &Node::inputs)
      .def_prop_ro("outputs", &Node::outputs)
      .def("input_index", &Node::input_index, "name"_a, "From the input's name in the operator's signature.")
      .def("output_index", &Node::output_index, "name"_a, "From the output's name in the operator's signature.")
      .def("input", &Node::input, "port"_a, "By index or by name; None if it is omitted.")
      .def("output", &Node::output, "port"_a = 0, "By index or by name.")
      .def(
          "producer", [](const Node& self, const Port& port) { return to_python(self.producer(port)); }, "port"_a,
          "The node and the port that give an input, or None.")
      .def(
          "consumers", [](const Node& self, const Port& port) { return to_python(self.consumers(port)); }, "port"_a = 0,
          "The nodes and the ports that read an output.")
      .def(
          "constant", [](const Node& self, const Port& port, bool copy) { return to_array(self.constant(port), copy); },
          "port"_a, nb::kw_only(), "copy"_a = true,
          "What an input always is, or None. `copy=False` gives a read-only view.")
      .def(
          "input_descriptor", [](const Node& self, const Port& port) { return to_python(self.input_descriptor(port)); },
          "port"_a)
      .def(
          "output_descriptor", [](const Node& self, const Port& port) { return descriptor_of(self.output(port)); },
          "port"_a = 0)
      .def(
          "set_input_descriptor",
          [](const Node& self, const Port& port, nb::handle given) {
            self.set_input_descriptor(port, to_descriptor(given));
          },
          "port"_a, "descriptor"_a)
      .def(
          "set_output_descriptor",
          [](const Node& self, const Port& port, nb::handle given) {
            self.set_output_descriptor(port, to_descriptor(given));
          },
          "port"_a, "descriptor"_a)
      .def("set_input", &Node::set_input, "port"_a, "value"_a.none(), "Rewires one input; None omits it.")
      .def("set_inputs", &Node::set_inputs, "values"_a, "Rewires all inputs, to any number of them.")
      .def("add_output", &Node::add_output, "name"_a = "", "Adds an output after the others.");
}

void bind_node_class(nb::class_<Node> node) {
  bind_ports(node);
  node.def_prop_ro("type", text_of<Node, &Node::type>)
      .def_prop_ro("domain", text_of<Node, &Node::domain>)
      .def_prop_ro("graph", &Node::graph)
      .def("replace_with", &Node::replace_with, "other"_a,
           "Hands its uses and control edges to `other`, and erases it.")
      .def("erase", &Node::erase, "Erases a node whose outputs have no uses.")
      .def_prop_ro("control_predecessors", &Node::control_predecessors)
      .def_prop_ro("control_successors", &Node::control_successors)
      .def("add_control_predecessor", &Node::add_control_predecessor, "other"_a, "Makes it run after `other`.")
      .def("remove_control_predecessor", &Node::remove_control_predecessor, "other"_a)
      .def_prop_ro("attribute_names", [](const Node& self) { return to_python(self.attribute_names()); })
      .def_prop_ro("attributes", attributes_of, "A read-only copy of the attributes.")
      .def("has_attribute", &Node::has_attribute, "name"_a)
      .def("attribute", get_attribute, "name"_a, "kind"_a = nb::none(),
           "The attribute's value. With a `kind`, such as `list[int]`, any other kind is an error.")
      .def(
          "set_attribute",
          [](const Node& self, std::string_view name, nb::handle value, nb::handle kind) {
            self.set_attribute(name, to_attribute(value, kind));
          },
          "name"_a, "value"_a, "kind"_a = nb::none(), "Adds or replaces an attribute. A graph is copied.")
      .def("remove_attribute", &Node::remove_attribute, "name"_a)
      .def_prop_ro("subgraphs", &Node::subgraphs)
      .def(
          "subgraph",
          [](const Node& self, std::int64_t index) { return self.subgraph(static_cast<std::size_t>(index)); },
          "index"_a)
      .def("add_subgraph", &Node::add_subgraph, "name"_a,
           "Sets the attribute `name` to an empty graph, and returns that.");
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_graph_class(
      handle_class<Graph>(module, "Graph", "A model's main graph, or a subgraph. Iterating gives its nodes."));
  bind_value_class(handle_class<Value>(module, "Value", "A node's output, a graph's input or an initializer."));
  bind_node_class(handle_class<Node>(module, "Node", "One use of an operator."));
}

}  // namespace lathe::python
