#include "pipeline/census.h"

#include <algorithm>

#include "base/platform.h"
#include "formats/dialect.h"
#include "ir/walk.h"
#include "ops/ops.h"

namespace lathe::core::pipeline {
namespace {

/// A dialect's variable may have its value as an attribute too.
bool holds_weights(const Node& node) {
  if (node.op() != Op::Other) return node.is(Op::Constant);
  const formats::Dialect* dialect = formats::dialect_of(node.domain());
  return dialect != nullptr && !dialect->constant_operator.empty();
}

/// Counts by operator without making a string for each node, which would show on a graph of a million.
class Tally {
 public:
  explicit Tally(ModelInfo& info) : info_(info) {}

  void add(Graph& graph) {
    for (const Value* initializer : graph.initializers()) add_weight(initializer->tensor);
    for (const Node* node = graph.first_node(); node != nullptr; node = node->next()) add(*node);
    if (info_.format != Format::Onnx) return;
    const std::vector<bool> forwarded = forwarded_outputs(graph);
    for (std::size_t i = 0; i < forwarded.size(); ++i) {
      if (forwarded[i] && !is_forwarded_by_constant(*graph.outputs()[i])) {
        ++standard_[static_cast<std::size_t>(Op::Identity)];
      }
    }
  }

  void finish() {
    for (std::size_t op = 0; op < kOpCount; ++op) {
      if (standard_[op] > 0) info_.operators[std::string(op_names()[op])] += standard_[op];
    }
    for (const auto& [type, count] : info_.operators) info_.nodes += count;
  }

 private:
  void add(const Node& node) {
    if (holds_weights(node)) {
      for (const Attribute& attribute : node.attributes()) {
        if (const auto* tensor = attribute.get<Tensor>()) add_weight(*tensor);
      }
    }
    if (formats::is_constant_node(node)) return;
    if (node.op() != Op::Other) {
      ++standard_[static_cast<std::size_t>(node.op())];
    } else if (info_.format != Format::Onnx || is_default_domain(node.domain())) {
      ++info_.operators[std::string(node.type())];
    } else {
      ++info_.operators[std::string(node.domain()) + "." + std::string(node.type())];
    }
  }

  void add_weight(const Tensor& tensor) {
    if (!tensor) return;
    info_.parameters += static_cast<std::uint64_t>(tensor.count());
    info_.weight_bytes += tensor.byte_size();
  }

  ModelInfo& info_;
  std::vector<std::uint64_t> standard_ = std::vector<std::uint64_t>(kOpCount);
};

/// Anonymous symbols are numbered for our own use only.
Type named_only(const Type& type) {
  return map_dims(type, [](const Dim& dim) { return dim.has_anonymous() ? Dim() : dim; });
}

/// The first node that does more with a constant than to restore or to move it.
const Node* consumer_of(const Value& constant) {
  const auto is_fixed = [](const Value* input) { return input == nullptr || input->is_initializer(); };
  const Value* value = &constant;
  while (value->is_used()) {
    const Node& node = *value->uses().front().node;
    const auto is_known = [&](const Value* input) { return input == value || is_fixed(input); };
    const bool restores = node.is(Op::DequantizeLinear) && node.input(0)->producer(Op::QuantizeLinear) == nullptr;
    const bool passes_on = !ops::has_trait(node, ops::kLayer) && node.output() != nullptr &&
                           (restores || std::ranges::all_of(node.inputs(), is_known));
    if (!passes_on) return node.is_sink() ? nullptr : &node;
    value = node.output();
  }
  return nullptr;
}

}  // namespace

Weights weigh(const Model& model) {
  Weights weights;
  const auto add = [&](const Value& value, const Tensor& tensor) {
    const Node* consumer = consumer_of(value);
    weights[{std::string(consumer != nullptr ? consumer->type() : "none"), std::string(to_string(tensor.type()))}] +=
        tensor.byte_size();
  };
  for_each_graph(model.graph(), [&](const Graph& graph) {
    for (const Value* initializer : graph.initializers()) {
      if (initializer->tensor) add(*initializer, initializer->tensor);
    }
  });
  for_each_node(model.graph(), [&](const Node& node) {
    const Tensor* tensor = node.is(Op::Constant) && node.output() != nullptr ? node.get<Tensor>("value") : nullptr;
    if (tensor != nullptr) add(*node.output(), *tensor);
  });
  return weights;
}

std::string describe(const Type& type) { return to_string(named_only(type)); }

ModelInfo take_census(const Model& model) {
  ModelInfo info{.format = model.format};
  for (const OpsetImport& opset : model.opsets) {
    info.opsets[is_default_domain(opset.domain) ? "ai.onnx" : opset.domain] = opset.version;
  }
  const Graph& graph = model.graph();
  for (const Value* input : graph.inputs()) {
    if (!input->is_initializer()) info.inputs.push_back({std::string(input->name()), describe(input->type)});
  }
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const OutputLabel& label = graph.output_label(i);
    const Value* value = graph.outputs()[i];
    const Type type = value != nullptr ? value->type : Type();
    info.outputs.push_back({label.name.empty() && value != nullptr ? std::string(value->name()) : label.name,
                            describe(label.declared ? refine(named_only(type), label.declared->type) : type)});
  }
  for (const auto& source : model.sources) info.file_bytes += source->size();

  Tally tally(info);
  const auto add = [&](Graph& each) { tally.add(each); };
  for_each_graph(model.graph(), add);
  for (const Function& function : model.functions) for_each_graph(*function.body, add);
  tally.finish();
  return info;
}

ModelInfo infer_figures(Model& model) {
  if (model.format != Format::Onnx) return take_census(model);
  ops::infer_model(model);
  ModelInfo figures = take_census(model);
  figures.flops = count_flops(model);
  return figures;
}

ModelInfo figures_of(const Model& model) {
  return model.format == Format::Onnx ? infer_figures(*model.clone()) : take_census(model);
}

}  // namespace lathe::core::pipeline
