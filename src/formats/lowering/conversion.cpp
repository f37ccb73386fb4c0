#include "formats/lowering/conversion.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"
#include "base/text.h"
#include "formats/lowering/images.h"
#include "ir/walk.h"
#include "ops/signature.h"
#include "target/target.h"

namespace lathe::core::lowering {
namespace {

constexpr int kOldestOpset = 13;

struct OpsetTooLow {
  int needed;
  std::string what;
};

/// Where `name` stands among `names`. TensorFlow's users may leave out the `:0`.
std::size_t find_port(const std::vector<std::string_view>& names, const std::string& name, std::string_view kind) {
  for (const std::string& spelling : {name, name + ":0"}) {
    const auto found = std::find(names.begin(), names.end(), spelling);
    if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  }
  std::vector<std::string> quoted;
  quoted.reserve(names.size());
  for (const std::string_view known : names) quoted.push_back(quote(known));
  fail_usage(fmt::format("unknown-{}", kind), fmt::format("the model has no {} {}", kind, quote(name)),
             {fmt::format("its {}s are {}", kind, join(quoted, ", "))});
}

std::int64_t image_rank(const Value& value, const std::string& name) {
  const std::size_t rank = value.rank().value_or(0);
  if (rank < 3) {
    fail_usage("not-an-image", fmt::format("{} cannot be made NCHW", quote(name)),
               {fmt::format("it is {}, and needs a batch axis, spatial axes and channels", to_string(value.type))});
  }
  return static_cast<std::int64_t>(rank);
}

void move_channels_first(Type& type) {
  if (type.shape && type.shape->size() >= 3) {
    std::rotate(type.shape->begin() + 1, type.shape->end() - 1, type.shape->end());
  }
}

void take_inputs_as_nchw(Graph& graph, const std::vector<std::string>& chosen) {
  std::vector<std::string_view> names;
  for (const Value* input : graph.inputs()) names.push_back(input->name());
  std::vector<bool> done(names.size());
  for (const std::string& name : chosen) {
    const std::size_t port = find_port(names, name, "input");
    if (done[port]) continue;
    done[port] = true;
    Value* input = graph.inputs()[port];
    const std::int64_t rank = image_rank(*input, name);
    ValueDetails& details = input->edit_details();
    details.origin_type = input->type;
    move_channels_first(input->type);
    if (details.declared) move_channels_first(details.declared->type);
    if (rank == 4 || rank == 5) {
      details.layout = rank == 4 ? Layout::NCHW : Layout::NCDHW;
      details.origin_layout = rank == 4 ? Layout::NHWC : Layout::NDHWC;
    }
    Builder builder(graph, graph.first_node());
    builder.name_after(input->name());
    Value* original = to_channels_last(builder, input, rank);
    input->replace_uses_with(original);
    original->producer()->set_input(0, input);
  }
}

void give_outputs_as_nchw(Graph& graph, const std::vector<std::string>& chosen) {
  std::vector<std::string_view> names;
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) names.push_back(graph.output_label(i).name);
  std::vector<bool> done(names.size());
  for (const std::string& name : chosen) {
    const std::size_t port = find_port(names, name, "output");
    if (done[port]) continue;
    done[port] = true;
    Value* output = graph.outputs()[port];
    Builder builder(graph);
    builder.name_after(names[port]);
    graph.set_output(port, to_channels_first(builder, output, image_rank(*output, name)));
    if (auto& declared = graph.output_label(port).declared) move_channels_first(declared->type);
  }
}

std::unique_ptr<Model> empty_model(const Model& source, int opset) {
  auto model = std::make_unique<Model>();
  model->set_opset({}, opset);
  model->ir_version = ops::ir_version_for(opset);
  model->source_name = source.source_name;
  model->sources = source.sources;
  model->remarks = source.remarks;
  model->premises.empty_inputs = source.premises.empty_inputs;
  model->graph().name = "main";
  return model;
}

}  // namespace

void refuse(std::string reason) { throw Refusal{std::move(reason)}; }

void Refusals::add(const Node& node, std::string reason) { add(node, std::string(node.type()), std::move(reason), {}); }

void Refusals::add(const Node& node, std::string operator_name, std::string reason, std::string advice) {
  Entry& entry = entries_[{std::move(operator_name), std::move(reason)}];
  entry.nodes.push_back(&node);
  entry.advice = std::move(advice);
}

void Refusals::fail_if_any() const {
  std::vector<Diagnostic> diagnostics;
  for (const auto& [key, entry] : entries_) {
    std::vector<const Node*> nodes = entry.nodes;
    std::sort(nodes.begin(), nodes.end());
    const auto count = static_cast<std::uint64_t>(std::unique(nodes.begin(), nodes.end()) - nodes.begin());
    const std::string verdict = key.second.empty() ? "is not supported" : "cannot be converted: " + key.second;
    std::vector<std::string> notes;
    if (!entry.advice.empty()) notes.push_back(entry.advice);
    diagnostics.push_back(error("unsupported-operator",
                                fmt::format("{} ({}) {}", key.first, counted(count, "node"), verdict),
                                place(*entry.nodes.front()), std::move(notes)));
  }
  fail_on_errors(diagnostics);
}

void require_opset(const Builder& builder, int opset, std::string_view what) {
  if (builder.opset() < opset) throw OpsetTooLow{opset, std::string(what)};
}

std::unique_ptr<Model> convert(const Model& source, const ConvertOptions& options,
                               const std::function<void(Builder&, Refusals&)>& fill) {
  if (options.opset < kOldestOpset || options.opset > target::default_target().newest_opset()) {
    fail_usage("unsupported-opset", fmt::format("a model cannot be converted to opset {}", options.opset),
               {fmt::format("choose one from {} to {}", kOldestOpset, target::default_target().newest_opset())});
  }
  OpsetTooLow demand{options.opset, {}};
  for (;;) {
    std::unique_ptr<Model> model = empty_model(source, demand.needed);
    Builder builder(model->graph());
    Refusals refusals;
    try {
      fill(builder, refusals);
    } catch (OpsetTooLow& higher) {
      demand = std::move(higher);
      continue;
    }
    refusals.fail_if_any();
    if (demand.needed != options.opset) {
      model->remarks.push_back(
          fmt::format("raised the opset from {} to {} for {}", options.opset, demand.needed, demand.what));
    }
    take_inputs_as_nchw(model->graph(), options.inputs_as_nchw);
    give_outputs_as_nchw(model->graph(), options.outputs_as_nchw);
    return model;
  }
}

}  // namespace lathe::core::lowering
