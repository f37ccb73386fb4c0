#include <fmt/core.h>

#include <limits>

#include "base/failure.h"
#include "base/text.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/foreign_attributes.h"
#include "formats/onnx/naming.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/tensor_writer.h"
#include "formats/onnx/value_info_writer.h"
#include "formats/wire_reader.h"
#include "ir/walk.h"
#include "ops/signature.h"

namespace lathe::core::onnx {
namespace {

using ops::AttributeType;

/// Protobuf's libraries read no larger message.
constexpr std::uint64_t kLargestMessage = std::numeric_limits<std::int32_t>::max();

/// ONNX's type for each of the first alternatives of AttributeValue.
constexpr std::array kTypeOfAlternative{
    AttributeType::Int,           AttributeType::Float,        AttributeType::String,  AttributeType::Tensor,
    AttributeType::Graph,         AttributeType::SparseTensor, AttributeType::Type,    AttributeType::Ints,
    AttributeType::Floats,        AttributeType::Strings,      AttributeType::Tensors, AttributeType::Graphs,
    AttributeType::SparseTensors, AttributeType::Types};

/// The attribute's own doc string, as it follows that of a disguise.
std::string doc_of(const Attribute& attribute) {
  std::string doc;
  for (formats::WireReader in(attribute.extra); in.next();) {
    if (in.field() == field::attribute::kDoc) doc = "\n" + std::string(in.bytes());
  }
  return doc;
}

class Writer {
 public:
  Writer(const Model& model, std::optional<std::string> data_name)
      : model_(model), names_(model), tensors_(out_, std::move(data_name)), value_info_(out_, model) {}

  /// Valid after `run`.
  const Naming& names() const { return names_; }

  Encoding run() {
    // The version comes first, as readers that sniff the format expect.
    out_.integer(field::model::kIrVersion, model_.ir_version);
    out_.encoded(model_.extra);
    write_graph(field::model::kGraph, model_.graph());
    write_opsets(field::model::kOpset, model_.opsets);
    for (const MetadataEntry& entry : model_.metadata)
      encode_entry(out_, field::model::kMetadata, entry.key, entry.value);
    in_function_ = true;
    for (const Function& function : model_.functions)
      out_.nested(field::model::kFunction, [&] { write_function(function); });
    return {std::move(out_).finish(), std::move(tensors_).finish()};
  }

 private:
  void write_opsets(std::uint32_t field, const std::vector<OpsetImport>& opsets) {
    for (const OpsetImport& import : opsets) {
      out_.nested(field, [&] {
        out_.encoded(import.extra);
        out_.text(field::opset::kDomain, import.domain);
        out_.integer(field::opset::kVersion, import.version);
      });
    }
  }

  void write_item(std::uint32_t field, std::int64_t number) { out_.integer(field, number); }
  void write_item(std::uint32_t field, float real) { out_.real(field, real); }
  void write_item(std::uint32_t field, const std::string& text) { out_.bytes(field, text); }
  void write_item(std::uint32_t field, const Tensor& tensor) { tensors_.write(field, tensor); }
  void write_item(std::uint32_t field, const SparseTensor& tensor) { tensors_.write(field, tensor); }
  void write_item(std::uint32_t field, const Graph* graph) { write_graph(field, *graph); }
  void write_item(std::uint32_t field, const TypeAttribute& held) {
    if (held.encoded.empty()) return value_info_.write_type(field, held.type);
    out_.bytes(field, held.encoded);
  }
  void write_item(std::uint32_t field, const Ints& list) {
    for (const std::int64_t item : list) write_item(field, item);
  }
  template <typename T>
  void write_item(std::uint32_t field, const std::vector<T>& list) {
    for (const T& item : list) write_item(field, item);
  }

  template <std::size_t... Index>
  void write_value(const AttributeValue& value, std::index_sequence<Index...> /*native*/) {
    const auto type = static_cast<std::size_t>(kTypeOfAlternative[value.index()]);
    ((value.index() == Index ? write_item(field::kAttributeFieldOfType[type], std::get<Index>(value)) : void()), ...);
    out_.integer(field::attribute::kKind, static_cast<std::int64_t>(type));
  }

  void write_attribute(std::uint32_t field, const Attribute& given, bool hide = false) {
    const auto disguised = disguise(given, hide);
    const Attribute& attribute = disguised ? disguised->attribute : given;
    out_.nested(field, [&] {
      if (!disguised) out_.encoded(given.extra);
      out_.bytes(field::attribute::kName, attribute.name);
      if (disguised) out_.bytes(field::attribute::kDoc, disguised->doc + doc_of(given));
      if (const auto* reference = attribute.get<AttributeReference>()) {
        if (reference->onnx_type != 0) out_.integer(field::attribute::kKind, reference->onnx_type);
        out_.bytes(field::attribute::kReference, reference->name);
      } else if (attribute.value.index() < kTypeOfAlternative.size()) {
        write_value(attribute.value, std::make_index_sequence<kTypeOfAlternative.size()>());
      } else {
        fail("attribute-type",
             fmt::format("ONNX cannot store the attribute {}, which holds {}", quote(attribute.name),
                         kind_name(attribute.value)),
             model_.source_name);
      }
    });
  }

  void write_node(std::uint32_t field, const Node& node, std::string_view name) {
    // In a function, other opsets may be in force; in an opset beyond our tables, other attributes.
    const bool knowable = !in_function_ && !node.is(Op::Other) && model_.opset() <= ops::newest_opset();
    const ops::Signature* signature = knowable && !node.attributes().empty() ? ops::find_signature(node) : nullptr;
    out_.nested(field, [&] {
      out_.encoded(node.details().extra);
      for (const Value* input : node.inputs()) out_.bytes(field::node::kInput, names_(input));
      for (const Value* output : node.outputs()) out_.bytes(field::node::kOutput, names_(output));
      out_.text(field::node::kName, name);
      out_.text(field::node::kType, node.type());
      for (const Attribute& attribute : node.attributes()) {
        const bool foreign = signature != nullptr && signature->attribute(attribute.name) == nullptr;
        write_attribute(field::node::kAttribute, attribute,
                        foreign && !attribute.plain && !attribute.name.starts_with("__"));
      }
      out_.text(field::node::kDomain, node.domain());
      out_.text(field::node::kOverload, node.details().overload);
    });
  }

  void write_constant_node(std::uint32_t field, const Value& value, std::string_view name) {
    out_.nested(field, [&] {
      out_.bytes(field::node::kOutput, name);
      out_.bytes(field::node::kType, "Constant");
      const auto& sparse = value.details().sparse;
      write_attribute(field::node::kAttribute,
                      sparse ? Attribute("sparse_value", *sparse) : Attribute("value", value.tensor));
    });
  }

  void write_forwarding_node(std::uint32_t field, const Value& value, std::string_view name) {
    if (is_forwarded_by_constant(value)) return write_constant_node(field, value, name);
    out_.nested(field, [&] {
      out_.bytes(field::node::kInput, names_(&value));
      out_.bytes(field::node::kOutput, name);
      out_.bytes(field::node::kType, "Identity");
    });
  }

  /// Opens the graph's scope of names, which the caller closes.
  Naming::GraphNames write_nodes(std::uint32_t field, const Graph& graph, const std::vector<Node*>& nodes,
                                 bool initializers_as_nodes) {
    Naming::GraphNames names = names_.enter(graph, nodes);
    for (const Value* initializer : initializers_as_nodes ? graph.initializers() : Values()) {
      if (!initializer->is_input()) write_constant_node(field, *initializer, names_(initializer));
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) write_node(field, *nodes[i], names.nodes[i]);
    for (std::size_t i = 0; i < names.outputs.size(); ++i) {
      if (names.forwarded[i]) write_forwarding_node(field, *graph.outputs()[i], names.outputs[i]);
    }
    return names;
  }

  static std::vector<Node*> ordered_nodes(const Graph& graph) {
    Order order = topological_order(graph);
    if (!order.cycle.empty()) fail("cycle", "the graph has a cycle", place(*order.cycle.front()));
    return std::move(order.nodes);
  }

  void write_stored_value_info(std::uint32_t field, const Graph& graph) {
    for (const auto& [value, encoded] : graph.stored_value_info) {
      if (value == nullptr) {
        out_.bytes(field, encoded);
      } else if (!value->erased() && &value->graph() == &graph && value->details().declared) {
        value_info_.write_declared(field, names_(value), *value->details().declared);
      }
    }
  }

  void write_inferred_value_info(const std::vector<Node*>& nodes, const Naming::GraphNames& names) {
    NameTable<bool> outputs(names.outputs.size());
    for (const std::string_view name : names.outputs) outputs.insert(name, true);
    for (const Node* node : nodes) {
      for (const Value* value : node->outputs()) {
        if (value == nullptr || (value->is_output() && outputs.find(names_(value)) != nullptr)) continue;
        value_info_.write_inferred(field::graph::kValueInfo, names_(value), *value);
      }
    }
  }

  void write_graph(std::uint32_t field, const Graph& graph) {
    // Before IR version 4 an initializer is also an input, which a subgraph cannot just gain.
    const bool is_main = &graph == &model_.graph();
    const bool initializers_as_nodes = model_.ir_version < 4 && !is_main;
    const std::vector<Node*> nodes = ordered_nodes(graph);
    const Values initializers = graph.initializers();
    out_.nested(field, [&] {
      out_.encoded(graph.extra);
      const Naming::GraphNames names = write_nodes(field::graph::kNode, graph, nodes, initializers_as_nodes);
      out_.bytes(field::graph::kName, graph.name.empty() ? "graph" : graph.name);
      for (const Value* value : initializers) {
        if (initializers_as_nodes && !value->is_input()) continue;
        if (value->details().sparse) {
          tensors_.write(field::graph::kSparse, *value->details().sparse, names_(value));
        } else {
          tensors_.write(field::graph::kInitializer, value->tensor, names_(value));
        }
      }
      for (const Value* input : graph.inputs()) value_info_.write_input(field::graph::kInput, names_(input), *input);
      for (const Value* value : model_.ir_version < 4 && is_main ? initializers : Values()) {
        if (!value->is_input()) value_info_.write_input(field::graph::kInput, names_(value), *value);
      }
      // Before opset 11, checkers want the branches of an If to agree in shape, so no more is said of them than was.
      const bool is_old_branch = model_.opset() < 11 && graph.parent() != nullptr && graph.parent()->is(Op::If);
      for (std::size_t i = 0; i < names.outputs.size(); ++i) {
        const auto& declared = graph.output_label(i).declared;
        if (is_old_branch && declared) {
          value_info_.write_declared(field::graph::kOutput, names.outputs[i], *declared);
        } else {
          value_info_.write_output(field::graph::kOutput, names.outputs[i], *graph.outputs()[i], declared);
        }
      }
      if (model_.carries_inferred_types && !in_function_ && !is_old_branch) {
        write_inferred_value_info(nodes, names);
      } else {
        write_stored_value_info(field::graph::kValueInfo, graph);
      }
      names_.leave();
    });
  }

  void write_function(const Function& function) {
    const Graph& body = *function.body;
    out_.encoded(function.extra);
    out_.text(field::function::kName, function.name);
    for (const std::string& name : function.attribute_names) out_.bytes(field::function::kAttributeName, name);
    for (const Attribute& attribute : function.attribute_defaults)
      write_attribute(field::function::kAttribute, attribute);
    const Naming::GraphNames names = write_nodes(field::function::kNode, body, ordered_nodes(body), true);
    for (const Value* input : body.inputs()) out_.bytes(field::function::kInput, names_(input));
    for (const std::string_view name : names.outputs) out_.bytes(field::function::kOutput, name);
    write_opsets(field::function::kOpset, function.opsets);
    out_.text(field::function::kDomain, function.domain);
    write_stored_value_info(field::function::kValueInfo, body);
    out_.text(field::function::kOverload, function.overload);
    names_.leave();
  }

  const Model& model_;
  Encoder out_;
  Naming names_;
  TensorWriter tensors_;
  ValueInfoWriter value_info_;
  bool in_function_ = false;
};

}  // namespace

std::vector<std::pair<Value*, std::string>> written_names(const Model& model) {
  Writer writer(model, "data");
  writer.run();
  std::vector<std::pair<Value*, std::string>> names;
  for_each_graph(model.graph(), [&](const Graph& graph) {
    for (Value* input : graph.inputs()) names.emplace_back(input, writer.names()(input));
    for (Value* weight : graph.initializers()) names.emplace_back(weight, writer.names()(weight));
    for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) {
      for (Value* output : node->outputs()) {
        if (output != nullptr) names.emplace_back(output, writer.names()(output));
      }
    }
  });
  return names;
}

Encoding encode(const Model& model, const std::string& data_name, std::optional<bool> external) {
  if (model.format != Format::Onnx) {
    fail("not-converted", "only ONNX models can be written", model.source_name, {"convert this one first"});
  }
  fail_on_errors(model.diagnostics);
  for (const auto& source : model.sources) source->require_unchanged();
  if (!external.value_or(model.had_external_data)) {
    Encoding inside = Writer(model, std::nullopt).run();
    if (inside.model.size() <= kLargestMessage) return inside;
    if (external)
      fail("too-large", "the model is over 2 GB, so its weights must be external data", model.source_name,
           {"save it to a file"});
  }
  Encoding outside = Writer(model, data_name).run();
  if (outside.model.size() > kLargestMessage)
    fail("too-large", "the model is over 2 GB even without its weights", model.source_name);
  return outside;
}

}  // namespace lathe::core::onnx
