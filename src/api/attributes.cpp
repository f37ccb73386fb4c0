#include "api/attributes.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "check/attributes.h"
#include "formats/dialect.h"
#include "ir/clone.h"
#include "ir/walk.h"

namespace lathe {
namespace api {
namespace {

using core::Ints;
using core::quote;
using core::ops::AttributeType;
using PublicInts = std::vector<std::int64_t>;

/// ONNX has one type for text and bytes. Bytes are told apart by their `doc_string`, which is field 13.
constexpr std::string_view kBytesMark = "\x6a\x10graphlathe:bytes";

constexpr std::array<std::string_view, std::variant_size_v<AttributeValue>> kKindNames{"int",
                                                                                       "float",
                                                                                       "bool",
                                                                                       "string",
                                                                                       "bytes",
                                                                                       "tensor",
                                                                                       "element type",
                                                                                       "graph",
                                                                                       "list of ints",
                                                                                       "list of floats",
                                                                                       "list of bools",
                                                                                       "list of strings",
                                                                                       "list of bytes",
                                                                                       "list of tensors",
                                                                                       "list of element types",
                                                                                       "list of graphs",
                                                                                       "list of lists of ints"};

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

template <typename To, typename List, typename Convert>
std::vector<To> each(const List& items, const Convert& convert) {
  std::vector<To> converted;
  converted.reserve(items.size());
  for (const auto& item : items) converted.push_back(convert(item));
  return converted;
}

bool is_utf8(std::string_view text) {
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    if (lead < 0x80) continue;
    const int more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
    std::uint32_t point = lead & (0x3fU >> more);
    for (int left = more; left > 0; --left, ++i) {
      if (i == text.size() || (text[i] & 0xc0) != 0x80) return false;
      point = point << 6 | (text[i] & 0x3f);
    }
    constexpr std::uint32_t kLeast[] = {0, 0x80, 0x800, 0x10000};
    if (lead < 0xc0 || lead > 0xf4 || point < kLeast[more] || point > 0x10ffff || (point >> 11) == 0x1b) return false;
  }
  return true;
}

core::AttributeValue to_core(Session& session, const AttributeValue& value) {
  const auto tensor = [](const Tensor& item) { return Access::unwrap(item); };
  const auto graph = [&](const Graph& item) { return &session.own(item); };
  const auto data = [](const Bytes& item) { return item.data; };
  const auto element = [](ElementType item) {
    if (core::element_type_from_number(static_cast<int>(item))) return item;
    refuse("attribute-type", fmt::format("there is no element type {}", static_cast<int>(item)), {});
  };
  return std::visit<core::AttributeValue>(
      Overloaded{tensor, graph, data, element,
                 [&](const std::vector<Tensor>& items) { return each<core::Tensor>(items, tensor); },
                 [&](const std::vector<Graph>& items) { return each<core::Graph*>(items, graph); },
                 [&](const std::vector<Bytes>& items) { return each<std::string>(items, data); },
                 [&](const std::vector<ElementType>& items) { return each<ElementType>(items, element); },
                 [](const std::vector<PublicInts>& lists) { return std::vector<Ints>(lists.begin(), lists.end()); },
                 [](const auto& same) { return same; }},
      value);
}

/// A dialect's attribute that is a shape, with -1 for an unknown dimension.
std::optional<PublicInts> to_ints(const core::TypeAttribute& shape) {
  if (shape.type.element != ElementType::Undefined || !shape.type.shape) return std::nullopt;
  return each<std::int64_t>(*shape.type.shape, [](const core::Dim& dim) { return dim.number().value_or(-1); });
}

/// Nothing for a kind that the public type lacks.
std::optional<AttributeValue> to_public(Session& session, const core::Attribute& attribute) {
  using Result = std::optional<AttributeValue>;
  const bool marked = attribute.extra.find(kBytesMark) != std::string::npos;
  const auto tensor = [](const core::Tensor& item) { return Access::wrap(item); };
  const auto function = [](const core::NamedAttributes& item) { return item.name; };
  return std::visit<Result>(
      Overloaded{tensor, function, [&](core::Graph* item) { return session.wrap(*item); },
                 [&](const std::string& item) -> Result {
                   return marked || !is_utf8(item) ? AttributeValue(Bytes{item}) : item;
                 },
                 [&](const std::vector<std::string>& items) -> Result {
                   if (!marked && std::all_of(items.begin(), items.end(), is_utf8)) return items;
                   return each<Bytes>(items, [](const std::string& item) { return Bytes{item}; });
                 },
                 [&](const std::vector<core::Tensor>& items) { return each<Tensor>(items, tensor); },
                 [&](const std::vector<core::Graph*>& items) { return session.wrap_all(items); },
                 [&](const std::vector<core::NamedAttributes>& items) { return each<std::string>(items, function); },
                 [](const core::TypeAttribute& item) -> Result { return to_ints(item); },
                 [](const std::vector<core::TypeAttribute>& items) -> Result {
                   if (!std::all_of(items.begin(), items.end(), to_ints)) return std::nullopt;
                   return each<PublicInts>(
                       items, [](const core::TypeAttribute& item) { return to_ints(item).value_or(PublicInts()); });
                 },
                 [](std::monostate) { return PublicInts(); }, [](const Ints& items) { return PublicInts(items); },
                 [](const std::vector<Ints>& lists) { return std::vector<PublicInts>(lists.begin(), lists.end()); },
                 [](const auto& other) -> Result {
                   if constexpr (std::is_constructible_v<AttributeValue, decltype(other)>) return other;
                   return std::nullopt;
                 }},
      attribute.value);
}

/// The value as the type that a signature wants, where nothing is lost that way; otherwise as it is.
core::AttributeValue coerce(core::AttributeValue value, AttributeType wanted) {
  const auto number = [](auto item) { return static_cast<std::int64_t>(item); };
  const auto real = [](std::int64_t item) { return static_cast<float>(item); };
  if (const auto* flag = std::get_if<bool>(&value); flag && wanted == AttributeType::Int) return number(*flag);
  if (const auto* type = std::get_if<ElementType>(&value); type && wanted == AttributeType::Int) return number(*type);
  if (const auto* whole = std::get_if<std::int64_t>(&value); whole && wanted == AttributeType::Float)
    return real(*whole);
  if (wanted == AttributeType::Ints) {
    if (const auto* flags = std::get_if<std::vector<bool>>(&value)) return each<std::int64_t>(*flags, number);
    if (const auto* types = std::get_if<std::vector<ElementType>>(&value)) return each<std::int64_t>(*types, number);
  }
  if (const auto* list = std::get_if<Ints>(&value)) {
    if (wanted == AttributeType::Floats) return each<float>(*list, real);
    if (wanted == AttributeType::Strings && list->empty()) return std::vector<std::string>();
  }
  return value;
}

/// An int that the signature made of a bool or an element type, back as `kind`; otherwise the value as it is.
AttributeValue restore(AttributeValue value, std::size_t kind) {
  const auto* number = std::get_if<std::int64_t>(&value);
  if (number == nullptr) return value;
  if (kind == AttributeValue(true).index() && (*number == 0 || *number == 1)) return *number == 1;
  const std::optional<ElementType> type = core::element_type_from_number(*number);
  return kind == AttributeValue(ElementType::Bool).index() && type ? *type : value;
}

std::vector<core::Graph*> graphs_of(const core::Attribute& attribute) {
  if (const auto* graph = attribute.get<core::Graph*>()) return {*graph};
  const auto* graphs = attribute.get<std::vector<core::Graph*>>();
  return graphs != nullptr ? *graphs : std::vector<core::Graph*>();
}

int depth_of(const core::Graph& graph) { return graph.outer() != nullptr ? 1 + depth_of(*graph.outer()) : 0; }

void require_depth(const core::Graph& graph, int levels_below) {
  if (depth_of(graph) + levels_below < core::kMaxNesting) return;
  refuse("too-deep", fmt::format("subgraphs would nest {} deep, which is the limit", core::kMaxNesting), place(graph));
}

/// Adds what `original` reads from outside itself, and refuses a copy within `graph` that would nest too deep.
void inspect(core::Graph& original, const core::Graph& graph, core::Values& captured) {
  for_each_graph(original, [&](const core::Graph& inner) {
    require_depth(graph, 1 + depth_of(inner) - depth_of(original));
    std::vector<core::Node*> readers = inner.nodes();
    readers.push_back(&inner.sink());
    for (const core::Node* reader : readers) {
      for (core::Value* input : reader->inputs()) {
        if (input != nullptr && !original.encloses(input->graph())) captured.push_back(input);
      }
    }
  });
}

const core::ops::AttributeSignature* listed(const core::ops::Signature* signature, std::string_view name) {
  return signature != nullptr ? signature->attribute(name) : nullptr;
}

void require_fit(const core::ops::Signature* signature, const core::Attribute& attribute, std::string_view kind) {
  if (attribute.name.empty() || attribute.name.starts_with("__")) {
    refuse("bad-name", fmt::format("an attribute cannot be called {}", quote(attribute.name)), {},
           {"a name is not empty, and `__` marks what is stored out of a runtime's sight"});
  }
  const auto* wanted = listed(signature, attribute.name);
  if (wanted == nullptr || core::check::stored_type(attribute.value) == wanted->type) return;
  refuse("attribute-type",
         fmt::format("attribute {} of {} is of type {}, not {}", quote(attribute.name), signature->name,
                     core::check::to_string(wanted->type), kind),
         {});
}

/// Gives the attribute the kind that a dialect declares for it, or refuses it.
void fit_to_dialect(std::string_view domain, std::string_view type, core::Attribute& attribute) {
  const core::formats::Dialect* dialect = core::formats::dialect_of(domain);
  if (dialect == nullptr || dialect->check_attribute == nullptr) return;
  core::Model scratch;
  const core::Node& probe = *scratch.graph().add_node(domain, type, {}, 0);
  if (const auto fault = dialect->check_attribute(probe, attribute)) {
    refuse(fault->code, fault->message, {}, fault->notes);
  }
}

const core::Attribute& existing(const core::Node& node, std::string_view name) {
  if (const core::Attribute* attribute = node.attribute(name)) return *attribute;
  std::vector<std::string_view> names;
  for (const core::Attribute& attribute : node.attributes()) names.emplace_back(attribute.name);
  refuse("missing-attribute", fmt::format("the node has no attribute {}", quote(name)), place(node),
         core::suggest(name, names));
}

/// An attribute beyond the signature of a known operator is a note, which changes no result.
void invalidate_for(Session& session, core::Node& node, std::string_view name, bool has_graphs) {
  const core::ops::Signature* signature = core::ops::find_signature(node);
  if (has_graphs || signature == nullptr || signature->attribute(name) != nullptr) session.facts.invalidate(node);
}

}  // namespace

CheckedAttribute check_attribute(Session& session, const core::Graph& graph, std::string_view domain,
                                 std::string_view type, std::string_view name, const AttributeValue& value) {
  // A domain that the model lacks is about to be imported, at version 1.
  const auto* signature = core::ops::find_signature(domain, type, std::max(graph.model().opset(domain), 1));
  CheckedAttribute checked{.attribute = {name, to_core(session, value)}};
  core::Attribute& attribute = checked.attribute;
  if (const auto* wanted = listed(signature, name)) attribute.value = coerce(std::move(attribute.value), wanted->type);
  require_fit(signature, attribute, kKindNames[value.index()]);
  fit_to_dialect(domain, type, attribute);
  if (std::holds_alternative<Bytes>(value) || std::holds_alternative<std::vector<Bytes>>(value))
    attribute.extra = kBytesMark;
  for (core::Graph* original : graphs_of(attribute)) inspect(*original, graph, checked.captured);
  return checked;
}

core::Attribute copy_graphs(Session& session, const CheckedAttribute& checked) {
  core::Attribute copy = checked.attribute;
  const auto replace = [&](core::Graph*& graph) {
    const core::Graph& original = *std::exchange(graph, session.model().new_graph());
    // A cloner each, since one graph may lie within another. Foreign types cannot be inferred again.
    core::Cloner(session.model().format != Format::Onnx).copy_graph(original, *graph);
  };
  if (auto* graph = std::get_if<core::Graph*>(&copy.value)) replace(*graph);
  if (auto* graphs = std::get_if<std::vector<core::Graph*>>(&copy.value))
    std::for_each(graphs->begin(), graphs->end(), replace);
  return copy;
}

void attach(Session& session, core::Node& node, core::Attribute attribute) {
  const std::string name = attribute.name;
  const bool has_graphs = !graphs_of(attribute).empty();
  node.set(std::move(attribute));
  if (has_graphs) {
    for (const core::Value* value : captured_values(node)) session.note_edge(*value, node);
  }
  invalidate_for(session, node, name, has_graphs);
}

}  // namespace api

using api::OpenNode;

std::vector<std::string> Node::attribute_names() const {
  return api::each<std::string>(OpenNode(*this)->attributes(), [](const core::Attribute& each) { return each.name; });
}

bool Node::has_attribute(std::string_view name) const { return OpenNode(*this)->attribute(name) != nullptr; }

AttributeValue Node::attribute(std::string_view name) const {
  const OpenNode node(*this);
  const core::Attribute& attribute = api::existing(*node, name);
  if (std::optional<AttributeValue> value = api::to_public(node.session, attribute)) return *std::move(value);
  api::refuse("attribute-type",
              fmt::format("attribute {} is of type {}, which cannot be read here", core::quote(name),
                          kind_name(attribute.value)),
              place(*node), {"it is kept as it is when the model is saved"});
}

AttributeValue Node::attribute_of_kind(std::string_view name, std::size_t kind) const {
  const OpenNode node(*this);
  AttributeValue value = attribute(name);
  if (api::listed(core::ops::find_signature(*node), name) != nullptr) value = api::restore(std::move(value), kind);
  if (value.index() == kind) return value;
  api::refuse("attribute-type",
              fmt::format("attribute {} is of type {}, not {}", core::quote(name), api::kKindNames[value.index()],
                          api::kKindNames.at(kind)),
              place(*node));
}

void Node::set_attribute(std::string_view name, const AttributeValue& value) const {
  const OpenNode node(*this);
  const api::CheckedAttribute checked =
      api::check_attribute(node.session, node->graph(), node->domain(), node->type(), name, value);
  core::Node* const self = &*node;
  for (const core::Value* captured : checked.captured) node.session.require_readable(*captured, {&self, 1});
  api::attach(node.session, *node, api::copy_graphs(node.session, checked));
}

void Node::remove_attribute(std::string_view name) const {
  const OpenNode node(*this);
  api::existing(*node, name);
  node->remove_attribute(name);
  api::invalidate_for(node.session, *node, name, false);
}

Graph Node::add_subgraph(std::string_view name) const {
  const OpenNode node(*this);
  api::require_fit(core::ops::find_signature(*node), {name, static_cast<core::Graph*>(nullptr)}, "graph");
  api::require_depth(node->graph(), 1);
  core::Graph* graph = node->model().new_graph();
  graph->name = name;
  api::attach(node.session, *node, {name, graph});
  return node.session.wrap(*graph);
}

}  // namespace lathe
