#include "api/facts.h"

#include <utility>

#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::api {
namespace {

using core::Declaration;
using core::Dim;
using core::Type;

Type without_sizes(const Type& type) {
  return map_dims(type, [](const Dim& dim) { return dim.is_number() ? Dim() : dim; });
}

void redeclare(std::optional<Declaration>& declared, const Type& type) {
  if (declared && identical(declared->type, type)) return;
  if (!declared) declared.emplace();
  declared->type = type;
  declared->encoded_type.clear();
}

/// Calls `visit(graph, index)` for each graph output that the value is behind.
template <typename Visit>
void for_each_output_use(const core::Value& value, const Visit& visit) {
  for (const core::Use& use : value.uses()) {
    if (use.node->is_sink()) visit(use.node->graph(), use.port);
  }
}

/// Visits the outputs of `node`, and each value of its subgraphs that inference gives a type.
void for_each_result(core::Node& node, const std::function<void(core::Value&)>& visit) {
  const auto visit_own = [&](core::Node& each) {
    for (core::Value* output : each.outputs()) {
      if (output != nullptr) visit(*output);
    }
    for (const core::Graph* graph : each.subgraphs()) {
      for (core::Value* input : graph->inputs()) visit(*input);
    }
  };
  visit_own(node);
  for (const core::Graph* graph : node.subgraphs()) for_each_node(*graph, visit_own);
}

}  // namespace

Type declarable(const Type& type) {
  return map_dims(type, [](const Dim& dim) { return dim.is_number() || dim.name() ? dim : Dim(); });
}

Type interface_type(const Type& inferred, const Type& declared) {
  return refine(declarable(inferred), without_sizes(declared));
}

void Facts::invalidate(core::Node& node) { mark({&node}); }

void Facts::invalidate_users(const core::Value& value) {
  std::vector<core::Node*> users;
  for (const core::Use& use : value.uses()) users.push_back(use.node);
  mark(std::move(users));
}

void Facts::mark(std::vector<core::Node*> pending) {
  if (model_.format != Format::Onnx) return;
  stale_.resize(model_.node_id_limit());
  while (!pending.empty()) {
    core::Node* node = ancestor_in(model_.graph(), *pending.back());
    pending.pop_back();
    if (node == nullptr || node->is_sink() || is_stale(*node)) continue;
    stale_[node->id()] = any_stale_ = true;
    for (const core::Value* output : node->outputs()) {
      if (output == nullptr) continue;
      for (const core::Use& use : output->uses()) pending.push_back(use.node);
    }
  }
}

void Facts::infer_once() {
  if (!inferred_) core::ops::infer_model(model_);
  inferred_ = true;
}

void Facts::update(const core::Value& value) {
  if (model_.format != Format::Onnx) return;
  infer_once();
  core::Node* origin = value.producer() != nullptr ? value.producer() : value.graph().parent();
  if (origin != nullptr) refresh_upstream(*ancestor_in(model_.graph(), *origin));
}

void Facts::refresh_upstream(core::Node& start) {
  std::vector<std::pair<core::Node*, bool>> pending{{&start, false}};  // With whether its inputs are done.
  while (!pending.empty()) {
    core::Node* node = pending.back().first;
    if (!is_stale(*node) || std::exchange(pending.back().second, true)) {
      if (is_stale(*node)) refresh(*node);
      pending.pop_back();
      continue;
    }
    for (const core::Values& read : {node->inputs(), captured_values(*node)}) {
      for (const core::Value* value : read) {
        if (value != nullptr && value->producer() != nullptr) pending.emplace_back(value->producer(), false);
      }
    }
  }
}

void Facts::refresh(core::Node& node) {
  stale_[node.id()] = false;
  core::ops::forget(node);
  for_each_result(node, [&](core::Value& value) {
    // Inference leans on the declarations behind an operator that it does not know, whose sizes may now be others.
    if (value.producer(core::Op::Other) == nullptr || pinned_.contains(&value)) return;
    const auto doubt = [](std::optional<Declaration>& declared) {
      if (declared) redeclare(declared, without_sizes(declared->type));
    };
    if (value.details().declared) doubt(value.edit_details().declared);
    for_each_output_use(value,
                        [&](core::Graph& graph, std::size_t index) { doubt(graph.output_label(index).declared); });
  });
  core::ops::infer(node);
  for_each_result(node, [&](core::Value& value) { renew(value); });
  for (core::Graph* subgraph : node.subgraphs()) {
    for_each_graph(*subgraph, [&](core::Graph& graph) {
      for (std::size_t index = 0; index < graph.outputs().size(); ++index) renew_output(graph, index);
    });
  }
}

void Facts::renew(core::Value& value) {
  const auto& declared = value.details().declared;
  if (pinned_.contains(&value) && contradict(declared->type, value.type)) pinned_.erase(&value);
  if (declared && !pinned_.contains(&value)) {
    if (value.type.is_complete()) {
      redeclare(value.edit_details().declared, declarable(value.type));
    } else if (!value.is_input()) {
      forget_declaration(value);
    }
  }
  for_each_output_use(value, [&](core::Graph& graph, std::size_t index) { renew_output(graph, index); });
}

void Facts::renew_output(core::Graph& graph, std::size_t index) {
  const core::Value& value = *graph.outputs()[index];
  std::optional<Declaration>& declared = graph.output_label(index).declared;
  const Type known = pinned_.contains(&value) ? value.details().declared->type : value.type;
  const bool is_interface = graph.parent() == nullptr && declared;
  const Type type = is_interface ? interface_type(known, declared->type) : declarable(known);
  if (type.is_complete()) {
    redeclare(declared, type);
  } else if (!is_interface) {
    declared.reset();
  }
}

void Facts::update_output(core::Graph& graph, std::size_t index) {
  if (model_.format != Format::Onnx) return;
  if (graph.parent() != nullptr) return invalidate(graph.sink());
  update(*graph.outputs()[index]);
  renew_output(graph, index);
}

void Facts::settle() {
  if (any_stale_) update_all();
}

void Facts::update_all() {
  if (model_.format != Format::Onnx) return;
  infer_once();
  for (core::Node* node = model_.graph().first_node(); any_stale_ && node != nullptr; node = node->next()) {
    if (is_stale(*node)) refresh_upstream(*node);
  }
  any_stale_ = false;
}

Type Facts::best_type(const core::Value& value) {
  update(value);
  const auto& declared = value.details().declared;
  if (pinned_.contains(&value)) return declared->type;
  Type type = map_dims(value.type, [](const Dim& dim) { return dim.has_anonymous() ? Dim() : dim; });
  const auto fill_from = [&](const std::optional<Declaration>& declaration) {
    if (declaration && !contradict(type, declaration->type)) type = refine(type, declaration->type);
  };
  if (!model_.carries_inferred_types) fill_from(declared);
  for_each_output_use(value,
                      [&](core::Graph& graph, std::size_t index) { fill_from(graph.output_label(index).declared); });
  return type;
}

/// A file gets the declarations of those inner values that their graph lists.
void Facts::store(core::Value& value, const Type& type) {
  if (value.producer() != nullptr && !value.details().declared && listed_.insert(&value).second) {
    value.graph().stored_value_info.emplace_back(&value, "");
  }
  redeclare(value.edit_details().declared, type);
}

/// A simplified model is written with its inferred types, which would hide the user's.
void Facts::declare_inferred() {
  update_all();
  for (core::Node* node = model_.graph().first_node(); node != nullptr; node = node->next()) {
    for_each_result(*node, [&](core::Value& value) {
      if (value.type.is_complete()) store(value, declarable(value.type));
      renew(value);
    });
  }
  model_.carries_inferred_types = false;
}

void Facts::declare(core::Value& value, const Type& type) {
  if (model_.carries_inferred_types) declare_inferred();
  const bool is_source = model_.format != Format::Onnx || (value.is_input() && value.graph().parent() == nullptr);
  if (is_source) {
    value.type = type;
  } else {
    update(value);
    // Inference reads a declaration only behind an operator that it does not know, and on a subgraph's input.
    if (value.producer(core::Op::Other) != nullptr) invalidate(*value.producer());
    if (value.is_input() && !contradict(type, value.type)) invalidate(value.graph().sink());
  }
  store(value, type);
  pinned_.insert(&value);
  for_each_output_use(
      value, [&](core::Graph& graph, std::size_t index) { redeclare(graph.output_label(index).declared, type); });
  if (is_source) invalidate_users(value);
}

void Facts::forget_declaration(core::Value& value) {
  pinned_.erase(&value);
  if (value.details().declared) listed_.insert(&value);
  value.edit_details().declared.reset();
}

}  // namespace lathe::api
