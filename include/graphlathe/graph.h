#pragma once

// Reading and editing a model's graphs.
//
// `Graph`, `Node` and `Value` are handles: cheap to copy, and equal if they stand for the same thing. They do not keep
// their `Model` alive. Each call throws an `Error` if the thing was erased or its model destroyed, and each edit throws
// and changes nothing if it would make a cycle, leave a use dangling or mix two models. Calls may come from any thread.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "graphlathe/model.h"
#include "graphlathe/tensor.h"

namespace lathe {

class Graph;
class Node;
class Value;
struct Endpoint;
struct Match;

/// What the three handles have in common.
class LATHE_API Handle {
 public:
  /// Whether both stand for the same thing, even if that is gone.
  bool operator==(const Handle& other) const noexcept;
  /// Equal handles have equal hashes.
  std::size_t hash() const noexcept { return std::hash<void*>()(target_); }

 protected:
  Handle() = default;

 private:
  friend struct Access;
  std::weak_ptr<api::Session> session_;
  void* target_ = nullptr;
};

/// One of a node's inputs or outputs: its index, or its name in the operator's signature, such as `W` of Conv.
struct Port {
  // NOLINTBEGIN(google-explicit-constructor): ports are written as they are, in `node.input(1)` and `node.input("W")`.
  template <std::integral T>
  Port(T index) : id(static_cast<std::int64_t>(index)) {}
  Port(std::string name) : id(std::move(name)) {}
  Port(const char* name) : id(std::string(name)) {}
  // NOLINTEND(google-explicit-constructor)

  std::variant<std::int64_t, std::string> id;
};

/// An attribute that is data, where a `std::string` is text.
struct Bytes {
  std::string data;
  bool operator==(const Bytes&) const = default;
};

/// The value of an attribute.
using AttributeValue =
    std::variant<std::int64_t, float, bool, std::string, Bytes, Tensor, ElementType, Graph, std::vector<std::int64_t>,
                 std::vector<float>, std::vector<bool>, std::vector<std::string>, std::vector<Bytes>,
                 std::vector<Tensor>, std::vector<ElementType>, std::vector<Graph>,
                 std::vector<std::vector<std::int64_t>>>;
/// Attributes by name.
using AttributeList = std::vector<std::pair<std::string, AttributeValue>>;
/// A node's inputs or outputs; nothing for an omitted one.
using OptionalValues = std::vector<std::optional<Value>>;

/// What a new node has beside its operator, inputs and attributes.
struct NodeOptions {
  std::string name{};
  /// By default, that of the model's format. One that the model lacks is imported at version 1.
  std::optional<std::string> domain{};
  /// A name for each output; an empty one is made up.
  std::vector<std::string> outputs{""};
};

/// A node's output, a graph's input or an initializer.
class LATHE_API Value : public Handle {
 public:
  /// False once it is erased or its model destroyed.
  bool valid() const;
  /// A label, which saving makes unique. A node's output that is also its graph's goes by that output's name.
  std::string name() const;
  /// Renames the value, and the graph's output that goes by its name.
  void set_name(std::string_view name) const;
  /// The graph that defines it.
  Graph graph() const;
  /// Whether it is one of its graph's inputs.
  bool is_input() const;
  /// Whether it is an output of its graph, or of a subgraph.
  bool is_output() const;
  /// Whether its graph holds its data.
  bool is_initializer() const;

  /// Nothing for inputs and initializers.
  std::optional<Endpoint> producer() const;
  /// The nodes that read it, those in subgraphs too, oldest first.
  std::vector<Endpoint> consumers() const;
  /// What it always is: an initializer that no caller can override, or a Constant; also behind Identity nodes, and
  /// behind a subgraph's argument that the parent passes in and no loop changes. Nothing for any other value.
  std::optional<Tensor> constant() const;
  /// An initializer's data, be it a constant or a default. Nothing for any other value.
  std::optional<Tensor> data() const;
  /// Gives an initializer other data, of any type and shape.
  void set_data(const Tensor& tensor) const;

  /// As inferred from the graph as it is now, and completed by what the file declares.
  Descriptor descriptor() const;
  /// Declares what the value is. That holds until an edit upstream contradicts it.
  void set_descriptor(const Descriptor& descriptor) const;
  /// The type as text, for a value of any kind: `float32[batch,3]`, `seq(int64[])`.
  std::string type_text() const;

  /// Makes every node and graph output that reads this value read `other`.
  void replace_uses_with(const Value& other) const;

 private:
  friend struct Access;
  Value() = default;
};

/// The main graph of a model, or a subgraph.
class LATHE_API Graph : public Handle {
 public:
  /// False once it is erased or its model destroyed.
  bool valid() const;
  /// A label.
  std::string name() const;
  /// Changes the label.
  void set_name(std::string_view name) const;
  /// The node that holds it; nothing for the main graph.
  std::optional<Node> parent() const;

  /// Its own nodes, each after all that it depends on. The list is a copy, which edits do not change.
  std::vector<Node> nodes() const;
  /// Visits the nodes that `nodes()` gives now, but for those that `visit` erases on the way.
  void for_each_node(const std::function<void(const Node&)>& visit) const;
  /// In order, with those that have an initializer for a default.
  std::vector<Value> inputs() const;
  /// In order.
  std::vector<Value> outputs() const;
  /// What callers know the outputs by. The names stay when the values behind them are replaced.
  std::vector<std::string> output_names() const;
  /// Its own initializers.
  std::vector<Value> initializers() const;

  /// The first node of that name, here or else in a subgraph.
  std::optional<Node> find_node(std::string_view name) const;
  /// The first value of that name, here or else in a subgraph.
  std::optional<Value> find_value(std::string_view name) const;
  /// The nodes of that type, in any domain, here and in subgraphs.
  std::vector<Node> find_nodes(std::string_view type) const;
  /// Where the left side of a rule, such as `Relu(Add(A,const1))`, matches, here and in subgraphs.
  std::vector<Match> find_pattern(std::string_view pattern) const;

  /// Adds a node. Its inputs may be values of enclosing graphs.
  Node add_node(std::string_view type, const OptionalValues& inputs, const AttributeList& attributes = {},
                const NodeOptions& options = {}) const;
  /// Adds a node that reads `value`, then `more_inputs`, and whose first output takes over all uses of `value`.
  Node insert_after(const Value& value, std::string_view type, const OptionalValues& more_inputs = {},
                    const AttributeList& attributes = {}, const NodeOptions& options = {}) const;
  /// Erases the nodes and initializers that no output needs, here and in subgraphs. Returns how many nodes went.
  std::size_t erase_unused() const;

  /// Adds an input after the others. One of the main graph needs an element type, and a name of its own.
  Value add_input(std::string_view name, const Descriptor& descriptor) const;
  /// Erases an input that has no uses. One that has an initializer becomes a constant, and may have uses.
  void remove_input(const Value& input) const;
  /// Adds an output after the others, by default under the name of the value.
  void add_output(const Value& value, std::string_view name = {}) const;
  /// Makes an output, which keeps its name, give another value.
  void set_output(std::size_t index, const Value& value) const;
  /// Removes an output, and leaves its value. Later outputs move up, so remove many from the last to the first.
  void remove_output(std::size_t index) const;
  /// Adds a constant.
  Value add_initializer(std::string_view name, const Tensor& tensor) const;
  /// Erases an initializer that has no uses, and the input that it is the default of.
  void remove_initializer(const Value& initializer) const;

 private:
  friend struct Access;
  Graph() = default;
};

/// One use of an operator. A port that is given by name and that the node stops short of counts as omitted.
class LATHE_API Node : public Handle {
 public:
  /// False once it is erased or its model destroyed.
  bool valid() const;
  /// The operator, such as `Conv`.
  std::string type() const;
  /// Empty for ONNX's standard operators; `tensorflow` or `tflite` in a model that is not yet converted.
  std::string domain() const;
  /// A label; may be empty.
  std::string name() const;
  /// Changes the label.
  void set_name(std::string_view name) const;
  /// The graph that it is in.
  Graph graph() const;

  /// Omitted inputs count, as far as the node lists them.
  std::size_t input_count() const;
  /// Omitted outputs count, as far as the node lists them.
  std::size_t output_count() const;
  /// The index of the input that has this name in the operator's signature.
  std::size_t input_index(std::string_view name) const;
  /// The index of the output that has this name in the operator's signature.
  std::size_t output_index(std::string_view name) const;
  /// All inputs.
  OptionalValues inputs() const;
  /// All outputs.
  OptionalValues outputs() const;
  /// Nothing if it is omitted.
  std::optional<Value> input(const Port& port) const;
  /// Throws if it is omitted.
  Value output(const Port& port = 0) const;
  /// What gives an input. Nothing if that is omitted, an initializer or a graph's input.
  std::optional<Endpoint> producer(const Port& port) const;
  /// What reads an output.
  std::vector<Endpoint> consumers(const Port& port = 0) const;
  /// As `Value::constant` of an input; nothing if that is omitted.
  std::optional<Tensor> constant(const Port& port) const;
  /// As `Value::descriptor` of an input. Throws if that is omitted.
  Descriptor input_descriptor(const Port& port) const;
  /// As `Value::descriptor` of an output.
  Descriptor output_descriptor(const Port& port = 0) const;
  /// As `Value::set_descriptor` of an input, so its other readers see the change too.
  void set_input_descriptor(const Port& port, const Descriptor& descriptor) const;
  /// As `Value::set_descriptor` of an output.
  void set_output_descriptor(const Port& port, const Descriptor& descriptor) const;

  /// Rewires one input, or omits it. The port may be the one after the last, or any that the signature names.
  void set_input(const Port& port, const std::optional<Value>& value) const;
  /// Rewires all inputs, to any number of them.
  void set_inputs(const OptionalValues& values) const;
  /// Adds an output after the others.
  Value add_output(std::string_view name = {}) const;
  /// Hands the uses of each output, and the control edges, to `other` of the same graph, and erases this node.
  void replace_with(const Node& other) const;
  /// Erases a node whose outputs have no uses, with its subgraphs and control edges.
  void erase() const;

  /// The nodes that it must run after, although it reads nothing of theirs.
  std::vector<Node> control_predecessors() const;
  /// The nodes that must run after it.
  std::vector<Node> control_successors() const;
  /// Makes it run after `other` of the same graph. An ONNX file keeps this only as the order of its nodes.
  void add_control_predecessor(const Node& other) const;
  /// Throws if there is no such edge.
  void remove_control_predecessor(const Node& other) const;

  /// In the order in which they were read or set.
  std::vector<std::string> attribute_names() const;
  /// Whether the node has the attribute; a default of the operator does not count.
  bool has_attribute(std::string_view name) const;
  /// Throws if the node lacks it.
  AttributeValue attribute(std::string_view name) const;
  /// Throws unless it is a `T`, which is one of the alternatives of `AttributeValue`.
  template <typename T>
  T attribute(std::string_view name) const {
    return std::get<T>(attribute_of_kind(name, kind_of<T>(static_cast<AttributeValue*>(nullptr))));
  }
  /// Adds or replaces. A value takes the type that the signature wants, if it can. A graph is copied.
  void set_attribute(std::string_view name, const AttributeValue& value) const;
  /// Throws if the node lacks it.
  void remove_attribute(std::string_view name) const;

  /// In the order of the attributes that hold them.
  std::vector<Graph> subgraphs() const;
  /// One of `subgraphs()`.
  Graph subgraph(std::size_t index) const;
  /// Sets the attribute `name` to an empty graph, whose nodes may read the values that this node could.
  Graph add_subgraph(std::string_view name) const;

 private:
  friend struct Access;
  Node() = default;

  AttributeValue attribute_of_kind(std::string_view name, std::size_t kind) const;
  template <typename T, typename... Kinds>
  static constexpr std::size_t kind_of(std::variant<Kinds...>* /*kinds*/) {
    std::size_t index = 0;
    static_cast<void>(((++index, std::is_same_v<T, Kinds>) || ...));
    return index - 1;
  }
};

/// One end of an edge: a node, and the index of its input or output.
struct Endpoint {
  Node node;
  std::size_t port;
  bool operator==(const Endpoint&) const = default;
};

/// One place where a pattern matches.
struct Match {
  std::vector<Node> nodes;              ///< The outermost first.
  std::map<std::string, Value> values;  ///< By the names that the pattern gives them.
};

}  // namespace lathe
