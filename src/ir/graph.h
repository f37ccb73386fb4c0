#pragma once

// Values, nodes and graphs. All belong to their Model and live as long as it does: erasing only marks them, so a
// pointer to one never dangles. These classes keep use lists right; they do not look for cycles or check scopes.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/attribute.h"
#include "ir/op.h"
#include "ir/tensor.h"
#include "ir/type.h"

namespace lathe::core {

class Graph;
class Model;
class Node;
class Value;

using Values = SmallVector<Value*, 2>;

/// One place where a value is read. A graph's outputs are the inputs of its sink node.
struct Use {
  Node* node;
  std::uint32_t port;
};

/// What a file, or a user, says about a value. It may be stale, so inference does not start from it.
struct Declaration {
  Type type;
  std::string encoded_type;  // The ONNX TypeProto that `type` was read from. Whoever changes `type` clears it.
  std::string extra;         // Encoded ONNX fields that we carry through.
};

/// real = scale * (stored - zero_point), with one pair for the tensor or one for each index along `axis`.
struct Quantization {
  std::vector<float> scales;
  Ints zero_points;
  std::int64_t axis = 0;
  bool operator==(const Quantization&) const = default;
};

/// The parts of a value's descriptor that few values have.
struct ValueDetails {
  std::optional<Declaration> declared;
  Layout layout = Layout::ND;
  std::optional<Type> origin_type;  // In the source model.
  Layout origin_layout = Layout::ND;
  std::optional<Quantization> quantization;
  std::optional<SparseTensor> sparse;  // The data of a sparse initializer.
};

/// An SSA value: a node's output, a graph's input, an initializer, or both of the last two.
class Value {
 public:
  Value(Graph& graph, std::uint32_t id) : graph_(&graph), id_(id) {}

  /// Dense within the model, in order of creation: an index for side tables.
  std::uint32_t id() const { return id_; }
  /// A label. Only the writer makes names unique.
  std::string_view name() const { return {name_, name_size_}; }
  void set_name(std::string_view name);
  Graph& graph() const { return *graph_; }
  bool erased() const { return erased_; }

  /// Null for inputs and initializers.
  Node* producer() const { return producer_; }
  /// The producer, if it is the standard operator `op`.
  Node* producer(Op op) const;
  /// Which of its producer's outputs this is.
  std::size_t port() const { return port_; }
  bool is_input() const { return is_input_; }
  bool is_initializer() const { return is_initializer_; }

  /// In no particular order. Uses within subgraphs, and as a graph's output, are among them.
  std::span<const Use> uses() const { return uses_; }
  bool is_used() const { return !uses_.empty(); }
  /// The node of the only use, unless that is a graph's output.
  Node* sole_user() const;
  bool is_output() const;
  void replace_uses_with(Value* other);

  /// What this value always is, or null. An initializer that the caller may override is no constant.
  const Tensor* constant() const { return tensor && !(is_input_ && is_overridable()) ? &tensor : nullptr; }
  /// The elements of an integer or bool constant.
  std::optional<Ints> constant_ints() const;
  /// The number that every element of a constant is.
  std::optional<double> constant_splat() const;

  ElementType element() const { return type.is_tensor() ? type.element : ElementType::Undefined; }
  /// Null where the rank is unknown.
  const Shape* shape() const { return type.shape ? &*type.shape : nullptr; }
  std::optional<std::size_t> rank() const { return type.rank(); }

  bool has_details() const { return details_ != nullptr; }
  const ValueDetails& details() const { return details_ ? *details_ : kNoDetails; }
  ValueDetails& edit_details();

  /// What is known to hold. Readers set it on the model's inputs and on initializers; inference does the rest.
  Type type;
  /// An initializer's data. On a node's output: the constant that inference found it to be, if any.
  Tensor tensor;
  /// The elements, in row-major order, of a small integer or bool tensor that is computed from shapes.
  Shared<Shape> shape_values;

 private:
  friend class Graph;
  friend class Node;

  static const ValueDetails kNoDetails;

  bool is_overridable() const;

  Graph* graph_;
  Node* producer_ = nullptr;
  SmallVector<Use, 1> uses_;
  std::unique_ptr<ValueDetails> details_;
  const char* name_ = nullptr;
  std::uint32_t name_size_ = 0;
  std::uint32_t id_;
  std::uint32_t port_ = 0;
  bool is_input_ = false;
  bool is_initializer_ = false;
  bool has_moved_ = false;
  bool erased_ = false;
};

/// The parts of a node that few nodes have.
struct NodeDetails {
  std::vector<Node*> control_inputs;
  std::vector<Node*> control_outputs;
  std::string overload;
  std::string extra;  // Encoded ONNX fields that we carry through.
};

/// What an operator is called, where its `Op` does not say.
struct QualifiedName {
  std::string_view domain;
  std::string_view type;
  bool operator<(const QualifiedName& other) const {
    return std::pair(domain, type) < std::pair(other.domain, other.type);
  }
};

class alignas(64) Node {
 public:
  Node(Graph& graph, std::uint32_t id) : id_(id), graph_(&graph) {}

  /// Dense within the model, in order of creation: an index for side tables.
  std::uint32_t id() const { return id_; }
  /// `Op::Other` outside ONNX's default domain, so a lookalike in another domain never passes for the standard one.
  Op op() const { return op_; }
  bool is(Op op) const { return op_ == op; }
  /// Whether this is the node whose inputs are its graph's outputs. It is not among the graph's nodes.
  bool is_sink() const;
  std::string_view type() const { return other_name_ != 0 ? other_name().type : to_string(op_); }
  std::string_view domain() const { return other_name_ != 0 ? other_name().domain : std::string_view(); }
  std::string_view name() const { return {name_, name_size_}; }
  void set_name(std::string_view name);
  Graph& graph() const { return *graph_; }
  Model& model() const;
  bool erased() const { return erased_; }
  /// The following node of the graph, or null.
  Node* next() const {
    // Nodes lie in memory in about their order, and a walk along the list would otherwise wait for each in turn.
    const auto ahead = reinterpret_cast<std::uintptr_t>(this) + kLookAhead * sizeof(Node);
    __builtin_prefetch(reinterpret_cast<const void*>(ahead));
    __builtin_prefetch(reinterpret_cast<const void*>(ahead + sizeof(Node)));
    return next_;
  }

  /// An omitted input is null.
  const Values& inputs() const { return inputs_; }
  /// Null if omitted, or past the end.
  Value* input(std::size_t port) const { return port < inputs_.size() ? inputs_[port] : nullptr; }
  /// Grows the inputs as needed.
  void set_input(std::size_t port, Value* value);
  void set_inputs(const Values& values);
  /// Later ones move up.
  void remove_input(std::size_t port);

  /// An omitted output is null.
  const Values& outputs() const { return outputs_; }
  /// Null if omitted, or past the end.
  Value* output(std::size_t port = 0) const { return port < outputs_.size() ? outputs_[port] : nullptr; }
  Value* add_output();
  /// Keeps the place of an output that has no uses, but leaves it out.
  void omit_output(std::size_t port);
  /// Removes an output that has no uses; later ones move up.
  void remove_output(std::size_t port);
  /// Whether no output has a use.
  bool is_unused() const {
    for (const Value* value : outputs_) {
      if (value != nullptr && value->is_used()) return false;
    }
    return true;
  }

  const Attributes& attributes() const { return attributes_ ? *attributes_ : kNoAttributes; }
  const Attribute* attribute(std::string_view name) const;
  /// Null if the attribute is absent or of another type.
  template <typename T>
  const T* get(std::string_view name) const {
    const Attribute* found = attribute(name);
    return found != nullptr ? found->get<T>() : nullptr;
  }
  /// A bool or an element type counts as its number.
  std::int64_t get_int(std::string_view name, std::int64_t fallback) const;
  float get_float(std::string_view name, float fallback) const;
  std::string_view get_string(std::string_view name, std::string_view fallback = {}) const;
  Ints get_ints(std::string_view name, Ints fallback = {}) const;
  Graph* get_graph(std::string_view name) const;
  /// Adds or replaces. The node adopts the graphs in `attribute`; those that it replaces are erased.
  void set(Attribute attribute);
  void set(std::string_view name, AttributeValue value);
  /// Gives a node without attributes those of `other`, which has no subgraphs. They are copied only when one changes.
  void share_attributes(const Node& other);
  void remove_attribute(std::string_view name);
  /// Removes a graph attribute and hands its graph over, ready for another node to adopt.
  Graph* release_graph(std::string_view name);

  bool has_subgraphs() const { return has_subgraphs_; }
  /// In the order of the attributes.
  std::vector<Graph*> subgraphs() const { return has_subgraphs_ ? list_subgraphs() : std::vector<Graph*>(); }

  /// Makes this node run after `predecessor`, which is in the same graph.
  void add_control_input(Node& predecessor);
  void remove_control_input(Node& predecessor);

  const NodeDetails& details() const { return details_ ? *details_ : kNoDetails; }
  NodeDetails& edit_details();

 private:
  friend class Graph;
  friend class Value;

  static constexpr std::size_t kLookAhead = 24;
  static const NodeDetails kNoDetails;
  static const Attributes kNoAttributes;

  const QualifiedName& other_name() const;
  std::vector<Graph*> list_subgraphs() const;
  void add_use(std::size_t port, Value* value);
  void drop_use(std::size_t port);
  void changed();

  // Walks over large graphs wait for memory, so what they read comes first and together.
  Node* next_ = nullptr;
  std::uint32_t id_;
  Op op_ = Op::Other;
  bool has_subgraphs_ = false;
  bool erased_ = false;
  Graph* graph_;
  std::unique_ptr<NodeDetails> details_;
  Values inputs_;
  Values outputs_;
  Shared<Attributes> attributes_;
  SmallVector<std::uint32_t, 2> use_indices_;  // Where each input's use stands in that value's list.
  Node* previous_ = nullptr;
  const char* name_ = nullptr;
  std::uint32_t name_size_ = 0;
  std::uint32_t other_name_ = 0;  // Its number in the model, from 1; 0 where `op_` says it all.
};

/// A graph's output has a name and a declaration of its own, which stay when the value behind it is replaced.
struct OutputLabel {
  std::string name;
  std::optional<Declaration> declared;
};

/// Nodes in a list, whose order need not be topological: see `topological_order`.
class Graph {
 public:
  /// Use `Model::new_graph`.
  explicit Graph(Model& model);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Model& model() const { return *model_; }
  /// The node that has this graph as an attribute, or null.
  Node* parent() const { return parent_; }
  /// The graph of `parent()`, or null.
  Graph* outer() const { return parent_ != nullptr ? &parent_->graph() : nullptr; }
  /// Whether `other` is this graph, or lies within it at any depth.
  bool encloses(const Graph& other) const;
  bool erased() const { return erased_; }

  /// False only if none of its nodes has a subgraph.
  bool may_have_subgraphs() const { return may_have_subgraphs_; }
  Node* first_node() const { return first_; }
  std::size_t node_count() const { return node_count_; }
  /// A copy of the list, so it is safe to edit the graph while going through it.
  std::vector<Node*> nodes() const;

  /// Inserts before `before`, or at the end.
  Node* add_node(Op op, const Values& inputs, std::size_t output_count = 1, Node* before = nullptr);
  Node* add_node(std::string_view domain, std::string_view type, const Values& inputs, std::size_t output_count,
                 Node* before = nullptr);
  /// Takes a node out of whichever graph of this model it is in, and inserts it here.
  void move_node(Node& node, Node* before = nullptr);
  /// The node's outputs must have no uses. Its subgraphs and control edges go with it.
  void erase(Node& node);
  /// Erases everything in a graph that no node has, or that its node is giving up.
  void erase_all();

  const Values& inputs() const { return inputs_; }
  Value* add_input(std::string_view name, Type type = {});
  /// Makes an initializer of this graph an input too: a default that the caller may override.
  void add_input(Value& initializer);
  /// An input that is no initializer must have no uses, and is erased. An initializer becomes a constant.
  void remove_input(std::size_t index);
  /// Removes the inputs that are initializers, which so become constants.
  void freeze_initializers();

  /// In order of creation; sparse ones are among them.
  Values initializers() const;
  Value* add_initializer(std::string_view name, Tensor tensor);
  Value* add_initializer(std::string_view name, SparseTensor tensor);
  /// Gives an input of this graph a default.
  void set_default(Value& input, Tensor tensor);
  /// Takes an initializer that is no input out of whichever graph of this model it is in.
  void move_initializer(Value& initializer);
  /// Erases a node of any graph of this model, and keeps its one output, with its uses, as an initializer of this one.
  void make_initializer(Node& constant, Tensor tensor);
  /// It must have no uses, and be no input.
  void erase(Value& initializer);

  /// A value that nothing defines, for a reader that goes on after a fault.
  Value* add_undefined(std::string_view name);

  const Values& outputs() const { return sink_->inputs(); }
  Node& sink() const { return *sink_; }
  void add_output(Value* value, std::string_view name = {});
  void set_output(std::size_t index, Value* value) { sink_->set_input(index, value); }
  void remove_output(std::size_t index);
  OutputLabel& output_label(std::size_t index) { return output_labels_[index]; }
  const OutputLabel& output_label(std::size_t index) const { return output_labels_[index]; }

  std::string name;
  std::string extra;  // Encoded ONNX fields that we carry through.
  /// The `value_info` entries of the file, in its order: each a value, or the encoding of one that describes none.
  std::vector<std::pair<Value*, std::string>> stored_value_info;

 private:
  friend class Node;

  void link(Node& node, Node* before);
  void unlink(Node& node);
  void discard(Node& node);

  Model* model_;
  Node* parent_ = nullptr;
  Node* sink_;
  Node* first_ = nullptr;
  Node* last_ = nullptr;
  std::size_t node_count_ = 0;
  Values inputs_;
  Values initializers_;  // Holds those that were erased or moved away too.
  std::vector<OutputLabel> output_labels_;
  bool may_have_subgraphs_ = false;
  bool erased_ = false;
};

inline Node* Value::producer(Op op) const { return producer_ != nullptr && producer_->is(op) ? producer_ : nullptr; }
inline bool Node::is_sink() const { return this == &graph_->sink(); }
inline Model& Node::model() const { return graph_->model(); }

}  // namespace lathe::core
