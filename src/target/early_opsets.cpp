// Opsets 1 to 6, as far as the standard says what they mean.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ir/walk.h"
#include "ops/builder.h"
#include "ops/ops.h"
#include "ops/signature.h"
#include "target/opset.h"
#include "target/refusal.h"

namespace lathe::core::target {
namespace {

constexpr int kFirstKnownOpset = 7;

/// In the order of their numbers, from 1.
constexpr std::string_view kTypeNames[] = {"FLOAT",  "UINT8", "INT8",    "UINT16", "INT16",  "INT32", "INT64",
                                           "STRING", "BOOL",  "FLOAT16", "DOUBLE", "UINT32", "UINT64"};

/// Makes the second input's first axis meet `axis` of the first input, as broadcasting now aligns the last axes.
void align_at(Node& node, std::int64_t axis) {
  const auto whole = node.input(0)->rank(), part = node.input(1)->rank();
  if (part == 0) return;
  if (!whole || !part) refuse("it broadcasts from an axis, and the rank of an input is not known");
  const auto rank = static_cast<std::int64_t>(*whole), own = static_cast<std::int64_t>(*part);
  Ints added;
  for (std::int64_t at = own; at < rank - (axis < 0 ? std::max<std::int64_t>(axis + rank, 0) : axis); ++at)
    added.push_back(at);
  node.set_input(1, ops::Builder(node.graph(), &node).unsqueeze(node.input(1), added));
}

void retype_attributes(Node& node) {
  if (const auto* name = node.is(Op::Cast) ? node.get<std::string>("to") : nullptr) {
    const auto* found = std::ranges::find(kTypeNames, *name);
    if (found == std::end(kTypeNames)) refuse("it names no element type");
    node.set("to", std::int64_t{found - std::begin(kTypeNames) + 1});
  }
  if (const auto* power = node.get<float>("p")) {
    if (*power != std::round(*power) || std::fabs(*power) > 1e6F) refuse("its p is no whole number");
    node.set("p", static_cast<std::int64_t>(*power));
  }
}

void respell_early(Node& node, int from) {
  if (node.is(Op::Concat) && node.attribute("axis") == nullptr) {
    node.set("axis", std::int64_t{1});
  } else if (node.is(Op::Pad) && from < 2) {
    node.set("pads", node.get_ints("paddings"));
  } else if (node.is(Op::Reshape) && from < 5) {
    node.set_input(1, ops::Builder(node.graph(), &node).ints(node.get_ints("shape")));
  } else if (node.is(Op::Selu) && from < 6) {
    node.set("alpha", node.get_float("alpha", 1.6732F));
    node.set("gamma", node.get_float("gamma", 1.0507F));
  } else if (node.is(Op::Split) && node.input(1) != nullptr) {
    const Tensor* sizes = node.input(1)->constant();
    if (sizes == nullptr || !sizes->is_real()) refuse("its sizes are not constant");
    node.set("split", sizes->to_ints());
    node.set_inputs({node.input(0)});
  } else if (node.is(Op::Upsample)) {
    node.set("scales", std::vector<float>{1, 1, node.get_float("height_scale", 1), node.get_float("width_scale", 1)});
    if (node.get_string("mode") == "bilinear") node.set("mode", std::string("linear"));
  } else if (node.is(Op::PRelu) && node.input(1)->rank() == 1) {
    align_at(node, 1);  // There is a slope for each channel.
  } else if (node.is(Op::Tile) && from < 6) {
    refuse("the standard did not say what its inputs hold");
  }
}

void raise_early(Node& node, int from) {
  const ops::Signature* older = ops::find_signature(node.op(), from);
  const ops::Signature* newer = ops::find_signature(node.op(), kFirstKnownOpset);
  if (older == newer) return;
  if (older == nullptr || !ops::bind_types(*older, node.inputs())) refuse("it is not valid in the old opset");
  const bool only_infers = node.is(Op::BatchNormalization) && node.outputs().size() == 1;
  if (older->attribute("is_test") != nullptr && node.get_int("is_test", 0) == 0 && !only_infers)
    refuse("it is in training mode", "export the model for inference");
  if (node.get_int("broadcast", 0) != 0 && node.attribute("axis") != nullptr) align_at(node, node.get_int("axis", 0));
  retype_attributes(node);
  respell_early(node, from);
  // The others said how to compute, or are said in another way now.
  for (const ops::AttributeSignature& attribute : older->attributes) {
    if (newer->attribute(attribute.name) == nullptr) node.remove_attribute(attribute.name);
  }
}

/// Each node is inferred once it is converted, since the next may need its rank.
void raise_early(Graph& graph, int from, int to, Refusals& refusals) {
  for (Node* node : topological_order(graph).nodes) {
    for (Graph* inner : node->subgraphs()) raise_early(*inner, from, to, refusals);
    try {
      if (!node->is(Op::Other)) raise_early(*node, from);
      ops::infer(*node);
    } catch (const Refusal& refusal) {
      refusals.add(*node, from, to, refusal);
    }
  }
}

}  // namespace

void leave_early_opset(Model& model, int destination) {
  const int from = model.opset();
  if (from == 0 || from >= kFirstKnownOpset) return;
  if (model.ir_version < 4) for_each_graph(model.graph(), [](Graph& graph) { graph.freeze_initializers(); });
  model.ir_version = std::max<std::int64_t>(model.ir_version, 4);
  model.set_opset("", kFirstKnownOpset);
  Refusals refusals;
  raise_early(model.graph(), from, destination, refusals);
  refusals.fail_if_any();
}

}  // namespace lathe::core::target
