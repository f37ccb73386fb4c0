#include "pipeline/changes.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "ir/walk.h"
#include "pipeline/census.h"

namespace lathe::core::pipeline {
namespace {

constexpr std::size_t kMostBoxes = 16;
constexpr std::size_t kMostInputs = 6;

/// Equal for excerpts that differ only in names and types.
std::string form_of(const Excerpt& excerpt) {
  std::string form;
  for (const Box& box : excerpt) {
    // What stayed on the far side says nothing of the change.
    form += box.kind == Box::Kind::Changed ? box.label : "";
    for (const std::size_t input : box.inputs) form += fmt::format(" {}", input);
    form += ';';
  }
  return form;
}

}  // namespace

Snapshot::Snapshot(const Model& model) : entries_(model.node_id_limit()), producers_(model.value_id_limit()) {
  const auto note = [&](const Node& node) {
    Entry& entry = entries_[node.id()];
    entry.node = &node;
    for (const Value* input : node.inputs()) {
      if (input == nullptr || input->is_initializer() || input->producer(Op::Constant) != nullptr) continue;
      entry.inputs.push_back(input);
      producers_[input->id()] = input->producer();
    }
  };
  for_each_node(model.graph(), note);
  for_each_graph(model.graph(), [&](const Graph& graph) { note(graph.sink()); });
}

Excerpt Snapshot::excerpt(const Node& anchor, const Snapshot& other) const {
  Excerpt boxes = {
      {Box::Kind::Kept, anchor.is_sink() ? "outputs" : std::string(anchor.type()), "", std::string(anchor.name())}};
  std::vector<const void*> origins = {&anchor};  // What each box stands for: a node, an input or nothing.
  std::vector<const Node*> open = {&anchor};     // The node whose inputs each box shows.
  const auto box_for = [&](const Value& value) {
    const Node* node = producers_[value.id()];
    const void* origin = node != nullptr ? static_cast<const void*>(node) : &value;
    auto found = std::find(origins.begin(), origins.end(), origin);
    if (found == origins.end() && boxes.size() >= kMostBoxes)
      found = std::find(origins.begin(), origins.end(), origin = nullptr);
    if (found != origins.end()) return static_cast<std::size_t>(found - origins.begin());
    const bool changed = origin != nullptr && node != nullptr && !other.has(*node);
    if (origin == nullptr) {
      boxes.push_back({Box::Kind::More, "more"});
    } else {
      boxes.push_back({changed ? Box::Kind::Changed : Box::Kind::Kept,
                       node != nullptr ? std::string(node->type()) : "input",
                       value.type.is_complete() ? describe(value.type) : "", std::string(value.name())});
    }
    origins.push_back(origin);
    open.push_back(changed ? node : nullptr);
    return boxes.size() - 1;
  };
  for (std::size_t index = 0; index < boxes.size(); ++index) {
    if (open[index] == nullptr) continue;
    const std::vector<const Value*>& inputs = entries_[open[index]->id()].inputs;
    for (std::size_t port = 0; port < std::min(inputs.size(), kMostInputs); ++port) {
      const std::size_t input = box_for(*inputs[port]);
      boxes[index].inputs.push_back(input);
    }
  }
  return boxes;
}

std::vector<Change> Snapshot::changes(const Model& model) const {
  const Snapshot now(model);
  std::vector<Change> changes;
  std::map<std::string, std::size_t> by_form;
  std::set<std::pair<const Value*, const Value*>> drawn;
  for (const Entry& entry : entries_) {
    if (entry.node == nullptr || !now.has(*entry.node) || now.entries_[entry.node->id()].inputs == entry.inputs)
      continue;
    // A new value is drawn at the first of its readers alone.
    const std::vector<const Value*>& inputs = now.entries_[entry.node->id()].inputs;
    bool is_fresh = inputs.size() != entry.inputs.size();
    for (std::size_t port = 0; port < std::min(inputs.size(), entry.inputs.size()); ++port) {
      if (inputs[port] != entry.inputs[port]) is_fresh |= drawn.emplace(entry.inputs[port], inputs[port]).second;
    }
    if (!is_fresh) continue;
    Change change{excerpt(*entry.node, now), now.excerpt(*entry.node, *this)};
    const auto [found, is_new] = by_form.emplace(form_of(change.before) + "|" + form_of(change.after), changes.size());
    if (is_new) {
      changes.push_back(std::move(change));
    } else {
      ++changes[found->second].count;
    }
  }
  const auto weight = [](const Change& change) { return change.count * change.before.size(); };
  std::stable_sort(changes.begin(), changes.end(),
                   [&](const Change& a, const Change& b) { return weight(a) > weight(b); });
  return changes;
}

}  // namespace lathe::core::pipeline
