#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/name_table.h"
#include "formats/onnx/tensor_reader.h"
#include "formats/wire_reader.h"

namespace lathe::core::onnx {

/// Reads graphs and function bodies, turning names into values. Faults go to the model's diagnostics.
class GraphReader {
 public:
  GraphReader(Model& model, TensorReader& tensors) : model_(model), tensors_(tensors) {}

  void read_graph(std::string_view message, Graph& graph);
  void read_function(std::string_view message, Function& function);

 private:
  struct Scope {
    Graph* graph;
    NameTable<Value*> names;
    std::uint32_t reading = 0;  // The id of the node whose inputs and subgraphs are being read.
    bool unsorted = false;
    std::map<const Value*, Value*> overridden;  // Constants whose name a later one took.
  };
  /// A subgraph waits until its node holds it, so that its faults have a place.
  using Pending = std::vector<std::pair<formats::Submessage, Graph*>>;

  void open_scope(Graph& graph, std::size_t expected_names);
  void define(Value& value, const TensorReader::Place& place);
  bool override_constant(Value& value);
  Value* resolve(std::string_view name, const Node& user, std::size_t port);
  void read_inputs_and_initializers(const std::vector<std::string_view>& inputs,
                                    const std::vector<formats::WireReader>& initializers, Graph& graph);
  void read_nodes(const std::vector<std::string_view>& messages, Graph& graph);
  Node* declare_node(std::string_view message, Graph& graph);
  void connect_node(std::string_view message, Node& node);
  void read_attributes(std::span<const std::string_view> fields, Node& node);
  void decode_attributes(std::span<const std::string_view> fields, Node& node);
  void mend_constant(const Node& node, std::string fault);
  void read_value_info(const std::vector<std::string_view>& messages, Graph& graph);
  Attribute read_attribute(std::string_view message, const TensorReader::Place& place, Pending& pending);
  void report(std::string code, std::string message, const TensorReader::Place& place,
              std::vector<std::string> notes = {});

  Model& model_;
  TensorReader& tensors_;
  std::vector<Scope> scopes_;
  /// By the encoding of its attributes, the first node that had them.
  NameTable<const Node*> attribute_holders_;
  std::deque<std::string> attribute_encodings_;
};

OpsetImport decode_opset(std::string_view message);

}  // namespace lathe::core::onnx
