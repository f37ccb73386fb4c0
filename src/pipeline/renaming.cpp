#include "pipeline/renaming.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/failure.h"
#include "base/json.h"
#include "base/text.h"

namespace lathe::core::pipeline {

void require_renamable(const Model& model, const Renames& renames) {
  if (renames.empty()) return;
  const Graph& graph = model.graph();
  std::set<std::string_view> ports;
  for (const Value* input : graph.inputs()) ports.insert(input->name());
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) ports.insert(graph.output_label(i).name);
  std::set<std::string_view> taken = ports;
  const std::string* state = model.find_metadata("graphlathe.state");
  for (const auto& [from, to] : renames) {
    if (taken.erase(from) == 0) {
      std::vector<std::string> notes = suggest(from, std::vector(ports.begin(), ports.end()));
      notes.emplace_back("`graphlathe info` lists the inputs and outputs");
      fail_usage("unknown-value", fmt::format("the model has no input or output {}", quote(from)), std::move(notes));
    }
    if (model.has_training || (state != nullptr && state->find(Json(from).dump()) != std::string::npos))
      fail_usage("bad-argument",
                 fmt::format("{} cannot be renamed, since the model refers to it by name", quote(from)));
  }
  for (const auto& [from, to] : renames) {
    if (to.empty()) fail_usage("bad-argument", fmt::format("the new name of {} is empty", quote(from)));
    if (!taken.insert(to).second)
      fail_usage("bad-argument", fmt::format("two inputs or outputs would have the name {}", quote(to)));
  }
}

void rename_ports(Model& model, const Renames& renames) {
  Graph& graph = model.graph();
  for (Value* input : graph.inputs()) {
    if (const auto found = renames.find(std::string(input->name())); found != renames.end())
      input->set_name(found->second);
  }
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    std::string& name = graph.output_label(i).name;
    if (const auto found = renames.find(name); found != renames.end()) name = found->second;
  }
}

}  // namespace lathe::core::pipeline
