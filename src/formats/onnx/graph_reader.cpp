#include "formats/onnx/graph_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/types.h"
#include "formats/wire_reader.h"
#include "ir/walk.h"

namespace lathe::core::onnx {
namespace {

using formats::WireReader;

/// Past so many faults, reading on would only take time.
constexpr std::size_t kMaxFaults = 1000;
/// A node finds its attributes by looking at each.
constexpr std::size_t kMaxAttributes = 1000;
/// Longer attributes seldom repeat.
constexpr std::size_t kMostSharedBytes = 256;
constexpr std::size_t kShownCycle = 8;

/// Takes a text field. One that is there but empty is carried through instead, so that it is written back.
template <typename Text>
void take_text(const WireReader& in, Text& text, std::string& extra) {
  text = in.bytes();
  if (in.bytes().empty()) extra += in.encoded();
}

std::pair<std::string_view, Declaration> decode_value_info(std::string_view message) {
  std::string_view name;
  Declaration declaration;
  formats::Submessage type;
  for (WireReader in(message); in.next();) {
    if (in.field() == field::value_info::kName) {
      name = in.bytes();
    } else if (in.field() == field::value_info::kType) {
      type.add(in.bytes());
      if (in.bytes().empty()) declaration.extra += in.encoded();
    } else {
      declaration.extra += in.encoded();
    }
  }
  declaration.encoded_type = type.bytes();
  declaration.type = decode_type(type.bytes());
  return {name, std::move(declaration)};
}

/// Whether a Constant that has `first` would be given a second value by `later`.
bool is_second_value(const Attribute& first, const Attribute& later) {
  return first.plain && (later.name.starts_with("value") || later.name == "sparse_value");
}

bool is_constant_node(const Value& value) { return value.producer() != nullptr && value.producer()->is(Op::Constant); }

std::string describe_cycle(const std::vector<Node*>& cycle) {
  std::vector<std::string> steps;
  for (std::size_t i = 0; i <= cycle.size() && i < kShownCycle; ++i) {
    const Node& node = *cycle[i % cycle.size()];
    const std::string_view name = node.name().empty() && node.output() != nullptr ? node.output()->name() : node.name();
    steps.push_back(fmt::format("{} ({})", quote(name), node.type()));
  }
  return join(steps, " needs ") + (cycle.size() >= kShownCycle ? " ..." : "");
}

}  // namespace

OpsetImport decode_opset(std::string_view message) {
  OpsetImport import;
  for (WireReader in(message); in.next();) {
    if (in.field() == field::opset::kDomain) {
      take_text(in, import.domain, import.extra);
    } else if (in.field() == field::opset::kVersion) {
      import.version = in.integer();
    } else {
      import.extra += in.encoded();
    }
  }
  return import;
}

void GraphReader::report(std::string code, std::string message, const TensorReader::Place& place,
                         std::vector<std::string> notes) {
  model_.diagnostics.push_back(error(std::move(code), std::move(message), place(), std::move(notes)));
  if (model_.diagnostics.size() >= kMaxFaults) throw Error(model_.diagnostics);
}

void GraphReader::open_scope(Graph& graph, std::size_t expected_names) {
  if (scopes_.size() > kMaxNesting) {
    fail("limit", fmt::format("subgraphs are nested more than {} deep", kMaxNesting), model_.source_name);
  }
  scopes_.push_back({&graph, NameTable<Value*>(expected_names)});
}

void GraphReader::define(Value& value, const TensorReader::Place& place) {
  if (value.name().empty()) return report("unnamed-value", "an input or an initializer has no name", place);
  if (scopes_.back().names.insert(value.name(), &value) || override_constant(value)) return;
  report("duplicate-value", fmt::format("the value {} is defined twice", quote(value.name())), place,
         {"each value needs a name of its own"});
}

/// To ONNX Runtime a Constant is one more initializer, and of initializers with one name the last counts.
bool GraphReader::override_constant(Value& value) {
  const Value& known = **scopes_.back().names.find(value.name());
  if (!is_constant_node(value) || known.is_input() || !(known.is_initializer() || is_constant_node(known)))
    return false;
  scopes_.back().overridden[&known] = &value;
  model_.diagnostics.push_back(warning("duplicate-initializer",
                                       fmt::format("two constants are named {}", quote(value.name())),
                                       place(*value.producer()), {"the last one counts, as in ONNX Runtime"}));
  return true;
}

void GraphReader::mend_constant(const Node& node, std::string fault) {
  model_.diagnostics.push_back(warning("malformed-constant", std::move(fault), place(node),
                                       {"only its first attribute counts, as in ONNX Runtime"}));
}

Value* GraphReader::resolve(std::string_view name, const Node& user, std::size_t port) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    Value* const* found = scope->names.find(name);
    if (found == nullptr) continue;
    if (const auto later = scope->overridden.find(*found); later != scope->overridden.end()) found = &later->second;
    const Node* producer = (*found)->producer();
    if (producer != nullptr && producer->id() >= scope->reading) scope->unsorted = true;
    return *found;
  }
  report("undefined-value", fmt::format("the value {} is used, but nothing defines it", quote(name)),
         [&] { return fmt::format("{} > {} {}", place(user), user.is_sink() ? "output" : "input", port); },
         {"it must be an input, an initializer or a node's output, of this graph or of one around it"});
  return user.graph().add_undefined(name);
}

void GraphReader::read_inputs_and_initializers(const std::vector<std::string_view>& inputs,
                                               const std::vector<WireReader>& initializers, Graph& graph) {
  const TensorReader::Place here = [&] { return place(graph); };
  for (const std::string_view message : inputs) {
    auto [name, declaration] = decode_value_info(message);
    Value* input = graph.add_input(name, &graph == &model_.graph() ? declaration.type : Type());
    input->edit_details().declared = std::move(declaration);
    define(*input, here);
  }
  for (const WireReader& in : initializers) {
    std::optional<SparseTensor> sparse;
    TensorReader::Result dense;
    if (in.field() == field::graph::kSparse) {
      sparse = tensors_.read_sparse(in.bytes(), here);
      if (sparse->values && sparse->values.spelling() != nullptr) dense.name = sparse->values.spelling()->name;
    } else {
      dense = tensors_.read(in.bytes(), false, here);
    }
    Value* const* known = scopes_.back().names.find(dense.name);
    if (known != nullptr && !(*known)->is_initializer()) {
      graph.set_default(**known, dense.tensor);
      (*known)->edit_details().sparse = sparse;
    } else if (known != nullptr && !sparse && !(*known)->details().sparse) {
      model_.diagnostics.push_back(warning("duplicate-initializer",
                                           fmt::format("two initializers are named {}", quote(dense.name)), here(),
                                           {"the last one counts, as in ONNX Runtime"}));
      (*known)->tensor = dense.tensor;
      if (dense.tensor && !(*known)->is_input()) (*known)->type = Type::of(dense.tensor);
    } else {
      Value* value =
          sparse ? graph.add_initializer(dense.name, *sparse) : graph.add_initializer(dense.name, dense.tensor);
      if (!sparse && !dense.tensor) value->type = dense.type;
      define(*value, here);
    }
  }
}

Node* GraphReader::declare_node(std::string_view message, Graph& graph) {
  std::string_view name;
  std::string_view type;
  std::string_view domain;
  std::string_view overload;
  std::string extra;
  SmallVector<std::string_view, 2> outputs;
  for (WireReader in(message); in.next();) {
    switch (in.field()) {
      case field::node::kName: take_text(in, name, extra); break;
      case field::node::kType: take_text(in, type, extra); break;
      case field::node::kDomain: take_text(in, domain, extra); break;
      case field::node::kOverload: take_text(in, overload, extra); break;
      case field::node::kOutput: outputs.push_back(in.bytes()); break;
      case field::node::kInput:
      case field::node::kAttribute: break;
      default: extra += in.encoded();
    }
  }
  Node* node = graph.add_node(domain, type, {}, 0);
  node->set_name(name);
  if (!overload.empty()) node->edit_details().overload = overload;
  if (!extra.empty()) node->edit_details().extra = std::move(extra);
  for (const std::string_view label : outputs) {
    Value* output = node->add_output();
    output->set_name(label);
    if (label.empty()) {
      node->omit_output(output->port());
    } else {
      define(*output, [node] { return place(*node); });
    }
  }
  return node;
}

void GraphReader::connect_node(std::string_view message, Node& node) {
  scopes_.back().reading = node.id();
  Values inputs;
  SmallVector<std::string_view, 8> attributes;
  for (WireReader in(message); in.next();) {
    if (in.field() == field::node::kInput && node.is(Op::Constant)) {
      mend_constant(node, "a Constant takes no input");
    } else if (in.field() == field::node::kInput) {
      inputs.push_back(in.bytes().empty() ? nullptr : resolve(in.bytes(), node, inputs.size()));
    } else if (in.field() == field::node::kAttribute) {
      if (attributes.size() == kMaxAttributes) {
        fail("limit", fmt::format("a node has more than {} attributes", kMaxAttributes), place(node));
      }
      attributes.push_back(in.encoded());
    }
  }
  if (!attributes.empty()) read_attributes(attributes, node);
  node.set_inputs(inputs);
}

/// Exporters repeat a few axes, strides and small constants throughout a model, so those are decoded and kept once.
void GraphReader::read_attributes(std::span<const std::string_view> fields, Node& node) {
  const std::string_view encoding(fields.front().data(), fields.back().data() + fields.back().size());
  if (encoding.size() > kMostSharedBytes || (node.is(Op::Constant) && fields.size() > 1))
    return decode_attributes(fields, node);
  if (const Node* const* holder = attribute_holders_.find(encoding)) return node.share_attributes(**holder);
  const std::size_t faults = model_.diagnostics.size();
  decode_attributes(fields, node);
  if (model_.diagnostics.size() == faults && !node.has_subgraphs())
    attribute_holders_.insert(attribute_encodings_.emplace_back(encoding), &node);
}

void GraphReader::decode_attributes(std::span<const std::string_view> fields, Node& node) {
  const TensorReader::Place here = [&node] { return place(node); };
  for (const std::string_view encoded : fields) {
    WireReader in(encoded);
    in.next();
    Pending pending;
    Attribute attribute = read_attribute(in.bytes(), here, pending);
    if (node.is(Op::Constant) && !node.attributes().empty() && is_second_value(node.attributes()[0], attribute)) {
      mend_constant(node, fmt::format("a Constant has a second value, {}", quote(attribute.name)));
    } else if (node.attribute(attribute.name) != nullptr) {
      report("duplicate-attribute", fmt::format("the attribute {} is given twice", quote(attribute.name)), here);
    } else {
      node.set(std::move(attribute));
      for (const auto& [body, graph] : pending) read_graph(body.bytes(), *graph);
    }
  }
}

void GraphReader::read_nodes(const std::vector<std::string_view>& messages, Graph& graph) {
  // All outputs get their names first, so that nodes may come in any order.
  std::vector<Node*> nodes;
  nodes.reserve(messages.size());
  for (const std::string_view message : messages) {
    nodes.push_back(declare_node(message, graph));
    tensors_.stepped_over(message);
  }
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    connect_node(messages[i], *nodes[i]);
    tensors_.stepped_over(messages[i]);
  }
  scopes_.back().reading = UINT32_MAX;
  if (!scopes_.back().unsorted) return;
  if (const std::vector<Node*> cycle = topological_order(graph).cycle; !cycle.empty()) {
    return report("cycle", "the graph has a cycle", [&] { return place(*cycle.front()); }, {describe_cycle(cycle)});
  }
  model_.diagnostics.push_back(warning("unsorted-nodes", "the nodes are not in topological order", place(graph),
                                       {"ONNX requires that order, and they are written in it"}));
}

void GraphReader::read_value_info(const std::vector<std::string_view>& messages, Graph& graph) {
  for (const std::string_view message : messages) {
    auto [name, declaration] = decode_value_info(message);
    Value* const* found = scopes_.back().names.find(name);
    if (found != nullptr && !(*found)->details().declared) {
      (*found)->edit_details().declared = std::move(declaration);
      graph.stored_value_info.emplace_back(*found, "");
    } else {
      graph.stored_value_info.emplace_back(nullptr, message);
    }
  }
}

void GraphReader::read_graph(std::string_view message, Graph& graph) {
  std::vector<std::string_view> nodes;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<std::string_view> value_info;
  std::vector<WireReader> initializers;
  for (WireReader in(message); in.next();) {
    switch (in.field()) {
      case field::graph::kNode: nodes.push_back(in.bytes()); break;
      case field::graph::kName: take_text(in, graph.name, graph.extra); break;
      case field::graph::kInitializer:
      case field::graph::kSparse: initializers.push_back(in); break;
      case field::graph::kInput: inputs.push_back(in.bytes()); break;
      case field::graph::kOutput: outputs.push_back(in.bytes()); break;
      case field::graph::kValueInfo: value_info.push_back(in.bytes()); break;
      default: graph.extra += in.encoded();
    }
    tensors_.stepped_over(in.encoded());
  }
  open_scope(graph, nodes.size() + inputs.size() + initializers.size());
  read_inputs_and_initializers(inputs, initializers, graph);
  read_nodes(nodes, graph);
  for (const std::string_view output : outputs) {
    auto [name, declaration] = decode_value_info(output);
    const std::size_t index = graph.outputs().size();
    graph.add_output(resolve(name, graph.sink(), index), name);
    graph.output_label(index).declared = std::move(declaration);
  }
  read_value_info(value_info, graph);
  scopes_.pop_back();
}

void GraphReader::read_function(std::string_view message, Function& function) {
  Graph& body = *(function.body = model_.new_graph());
  const TensorReader::Place here = [&] { return place(body); };
  std::vector<std::string_view> nodes;
  std::vector<std::string_view> outputs;
  std::vector<std::string_view> value_info;
  Pending pending;
  open_scope(body, 0);
  for (WireReader in(message); in.next();) {
    switch (in.field()) {
      case field::function::kName: take_text(in, function.name, function.extra); break;
      case field::function::kDomain: take_text(in, function.domain, function.extra); break;
      case field::function::kOverload: take_text(in, function.overload, function.extra); break;
      case field::function::kInput: define(*body.add_input(in.bytes()), here); break;
      case field::function::kOutput: outputs.push_back(in.bytes()); break;
      case field::function::kAttributeName: function.attribute_names.emplace_back(in.bytes()); break;
      case field::function::kAttribute:
        function.attribute_defaults.push_back(read_attribute(in.bytes(), here, pending));
        break;
      case field::function::kNode: nodes.push_back(in.bytes()); break;
      case field::function::kOpset: function.opsets.push_back(decode_opset(in.bytes())); break;
      case field::function::kValueInfo: value_info.push_back(in.bytes()); break;
      default: function.extra += in.encoded();
    }
  }
  read_nodes(nodes, body);
  for (const std::string_view name : outputs) body.add_output(resolve(name, body.sink(), body.outputs().size()), name);
  read_value_info(value_info, body);
  scopes_.pop_back();
  for (const auto& [encoded, graph] : pending) read_graph(encoded.bytes(), *graph);
}

}  // namespace lathe::core::onnx
