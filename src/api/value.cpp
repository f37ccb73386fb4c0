#include <fmt/core.h>

#include <algorithm>

#include "api/descriptor.h"
#include "api/session.h"
#include "base/text.h"
#include "check/control_flow.h"
#include "formats/dialect.h"
#include "ir/walk.h"

namespace lathe {
namespace {

using api::OpenValue;

/// The value that `value` is a copy of: through Identity nodes, and out of subgraphs.
core::Value& origin_of(core::Value& value) {
  core::Value* current = &value;
  // Each round ends in an outer graph, so there are no more of them than graphs are nested.
  for (const core::Graph* graph = nullptr; &current->graph() != graph;) {
    graph = &current->graph();
    current = core::check::through_identities(current);
    if (core::Value* passed = core::check::passed_value(*current)) current = passed;
  }
  return *current;
}

const core::Tensor* constant_of(api::Session& session, const core::Value& value) {
  const core::Node* producer = value.producer();
  if (producer == nullptr) return value.constant();
  if (core::formats::is_constant_node(*producer)) {
    if (const auto* tensor = producer->get<core::Tensor>("value")) return tensor;
    session.facts.update(value);
    return value.constant();
  }
  return nullptr;
}

}  // namespace

bool Value::valid() const { return OpenValue::is_possible(*this); }
std::string Value::name() const { return std::string(api::name_of(*OpenValue(*this))); }
bool Value::is_input() const { return OpenValue(*this)->is_input(); }
bool Value::is_output() const { return OpenValue(*this)->is_output(); }
bool Value::is_initializer() const { return OpenValue(*this)->is_initializer(); }

void Value::set_name(std::string_view name) const {
  const OpenValue value(*this);
  core::Graph& graph = value->graph();
  const std::string old(api::name_of(*value));
  std::vector<std::size_t> labels;
  for (const core::Use& use : value->uses()) {
    if (use.node == &graph.sink() && graph.output_label(use.port).name == old) labels.push_back(use.port);
  }
  if (value->is_input() || !labels.empty()) api::require_free_name(graph, name, &*value);
  value->set_name(name);
  for (const std::size_t index : labels) graph.output_label(index).name = name;
}

Graph Value::graph() const {
  const OpenValue value(*this);
  return value.session.wrap(value->graph());
}

std::optional<Endpoint> Value::producer() const {
  const OpenValue value(*this);
  if (value->producer() == nullptr) return std::nullopt;
  return Endpoint{value.session.wrap(*value->producer()), value->port()};
}

std::vector<Endpoint> Value::consumers() const {
  const OpenValue value(*this);
  std::vector<core::Use> uses(value->uses().begin(), value->uses().end());
  std::sort(uses.begin(), uses.end(), [](const core::Use& a, const core::Use& b) {
    return std::pair(a.node->id(), a.port) < std::pair(b.node->id(), b.port);
  });
  std::vector<Endpoint> consumers;
  for (const core::Use& use : uses) {
    if (!use.node->is_sink()) consumers.push_back({value.session.wrap(*use.node), use.port});
  }
  return consumers;
}

std::optional<Tensor> Value::constant() const {
  const OpenValue value(*this);
  const core::Tensor* tensor = constant_of(value.session, origin_of(*value));
  return tensor != nullptr ? std::optional(Access::wrap(*tensor)) : std::nullopt;
}

std::optional<Tensor> Value::data() const {
  const OpenValue value(*this);
  return value->is_initializer() && value->tensor ? std::optional(Access::wrap(value->tensor)) : std::nullopt;
}

void Value::set_data(const Tensor& tensor) const {
  const OpenValue value(*this);
  if (!value->is_initializer()) {
    api::refuse("not-initializer", fmt::format("{} is no initializer", core::quote(api::name_of(*value))),
                place(value->graph()), {"add one, and replace this value's uses with it"});
  }
  api::Facts& facts = value.session.facts;
  const core::Type type = core::Type::of(Access::unwrap(tensor));
  const auto& declared = value->details().declared;
  const bool stays_declared = value->is_input() && declared && !contradict(declared->type, type);
  value->tensor = Access::unwrap(tensor);
  value->edit_details().sparse.reset();
  if (value->constant() != nullptr) value->type = type;
  if (!value->is_input()) facts.forget_declaration(*value);
  if (value->is_input() && !stays_declared) facts.declare(*value, type);
  facts.invalidate_users(*value);
  for (const core::Use& use : value->uses()) {
    if (use.node->is_sink()) facts.update_output(use.node->graph(), use.port);
  }
}

Descriptor Value::descriptor() const {
  const OpenValue value(*this);
  return api::describe(value.session, *value);
}

void Value::set_descriptor(const Descriptor& descriptor) const {
  const OpenValue value(*this);
  api::require_possible(descriptor);
  const core::Type type = api::type_of(descriptor);
  const std::string name = core::quote(api::name_of(*value));
  if (value->is_initializer() && value->tensor && contradict(type, core::Type::of(value->tensor))) {
    api::refuse("bad-descriptor", fmt::format("initializer {} cannot be {}", name, to_string(type)),
                place(value->graph()),
                {fmt::format("its data is {}; set_data changes that", to_string(core::Type::of(value->tensor)))});
  }
  if (type.is_tensor() && type.element == ElementType::Undefined && value->graph().model().format == Format::Onnx) {
    api::refuse("bad-descriptor", fmt::format("{} needs an element type beside its shape", name),
                place(value->graph()));
  }
  api::apply(value.session, descriptor, *value);
}

std::string Value::type_text() const {
  const OpenValue value(*this);
  return to_string(value.session.facts.best_type(*value));
}

void Value::replace_uses_with(const Value& other) const {
  const OpenValue value(*this);
  core::Value& replacement = value.session.own(other);
  if (&replacement == &*value) return;
  value.session.require_readable(replacement, api::users_of(*value));
  value.session.redirect(value->uses(), replacement);
}

}  // namespace lathe
