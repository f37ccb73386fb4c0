#include "check/nnapi.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/failure.h"
#include "base/text.h"
#include "check/control_flow.h"
#include "ir/walk.h"

namespace lathe::core::check {
namespace {

constexpr int kControlFlowVersion = 3;

/// The first version with an operand type for `value`.
int version_of(const Value& value) {
  if (value.type.kind == Type::Kind::Unknown) return 0;
  if (!value.type.is_tensor()) return kNoNnapiVersion;
  const std::optional<Quantization>& quantization = value.details().quantization;
  const bool is_constant = value.constant() != nullptr;
  switch (value.element()) {
    case ElementType::Undefined:
    case ElementType::Float32:
    case ElementType::Int32:
    case ElementType::UInt8: return 0;
    case ElementType::Float16:
    case ElementType::Bool:
    case ElementType::Int16:
    case ElementType::UInt16: return 2;
    // Symmetric weights came before signed activations.
    case ElementType::Int8:
      return is_constant && quantization && quantization->zero_points == Ints(quantization->scales.size(), 0) ? 2 : 3;
    // ONNX has its axes and shapes in int64, and they fit int32.
    case ElementType::Int64: return is_constant && value.graph().model().format == Format::Onnx ? 0 : kNoNnapiVersion;
    default: return kNoNnapiVersion;
  }
}

class Profile {
 public:
  explicit Profile(int minor) : minor_(minor) {}

  NnapiVerdict judge(const Graph& graph) {
    for_each_node(graph, [&](const Node& node) { check_node(node); });
    const bool forwards = std::any_of(graph.outputs().begin(), graph.outputs().end(),
                                      [](const Value* output) { return output != nullptr && output->is_input(); });
    NnapiVerdict verdict;
    if (forwards) {
      lowest_ = kNoNnapiVersion;
      verdict.diagnostics.push_back(error("nnapi-input-is-output", "an input of the model is an output too",
                                          place(graph), {"no operand may be both in NNAPI: drop that output"}));
    }
    for (const Finding& finding : findings_) {
      Diagnostic diagnostic = finding.diagnostic;
      diagnostic.place = place(*finding.first);
      if (finding.count > 1) diagnostic.notes.push_back(fmt::format("so it is at {}", counted(finding.count, "node")));
      verdict.diagnostics.push_back(std::move(diagnostic));
    }
    if (lowest_ < kNoNnapiVersion) verdict.lowest_minor = lowest_;
    return verdict;
  }

 private:
  struct Finding {
    Diagnostic diagnostic;
    const Node* first;
    const Node* last;
    std::uint64_t count;
  };

  void report(const Node& node, std::string code, std::string message, std::string note) {
    const auto [entry, is_new] = by_text_.emplace(message + note, findings_.size());
    if (is_new)
      findings_.push_back({error(std::move(code), std::move(message), {}, {std::move(note)}), &node, &node, 1});
    Finding& finding = findings_[entry->second];
    finding.count += finding.last != &node ? 1 : 0;
    finding.last = &node;
  }

  void require(int version, const Node& node, std::string code, std::string_view what) {
    lowest_ = std::max(lowest_, version);
    if (version <= minor_) return;
    report(node, std::move(code), fmt::format("NNAPI 1.{} has no {}", minor_, what),
           version < kNoNnapiVersion ? fmt::format("it came with NNAPI 1.{}", version) : "no version up to 1.3 has it");
  }

  /// A rule of IF and WHILE, which is beside the point for a version that has neither.
  void broken(const Node& node, std::string code, std::string message, std::string note) {
    lowest_ = kNoNnapiVersion;
    if (minor_ >= kControlFlowVersion) report(node, std::move(code), std::move(message), std::move(note));
  }

  void check_node(const Node& node) {
    const std::optional<ControlFlow> flow = control_flow_of(node);
    // A plain call is inlined, so only its body counts.
    if (flow && flow->kind == ControlFlow::Kind::Call && node.type() != "CALL_ONCE") return;
    const NnapiNeed need = nnapi_need_of(node);
    const std::string name = node.type() == "CUSTOM" ? quote(node.get_string("custom_code")) : std::string(node.type());
    if (flow && need.minor < kNoNnapiVersion) {
      require(kControlFlowVersion, node, "nnapi-control-flow", fmt::format("control flow, such as {}", name));
      flow->kind == ControlFlow::Kind::Loop ? check_loop(*flow) : check_branches(*flow);
    } else {
      require(need.minor, node, "nnapi-operator",
              fmt::format("operation for {}{}{}", name, need.usage.empty() ? "" : " ", need.usage));
    }
    for (const Values* operands : {&node.inputs(), &node.outputs()}) {
      for (const Value* value : *operands) {
        // A TensorFlow variable that is only read is a constant.
        if (value == nullptr || (node.model().format == Format::TensorFlow && !value->type.is_tensor())) continue;
        const std::string type =
            value->type.is_tensor() ? std::string(to_string(value->element())) : "what is no tensor";
        require(version_of(*value), node, "nnapi-operand-type", "operand type for " + type);
      }
    }
  }

  void check_condition(const Node& node, const Value* condition) {
    if (condition == nullptr || !condition->type.is_tensor()) return;
    const bool is_bool = condition->element() == ElementType::Bool || condition->element() == ElementType::Undefined;
    if (is_bool && (!condition->rank() || condition->type.static_dims() == Ints{1})) return;
    broken(node, "nnapi-condition", "the condition is not a bool of shape [1]",
           "expected bool[1], found " + to_string(condition->type));
  }

  void check_shapes(const Node& node, const Value* first, const Value* second, const std::string& subject) {
    if (first == nullptr || second == nullptr) return;
    if (!contradict(Type::tensor({}, first->type.shape), Type::tensor({}, second->type.shape))) return;
    broken(node, "nnapi-shape", subject + " changes shape, which NNAPI does not allow",
           fmt::format("it is {} on one side and {} on the other", to_string(first->type), to_string(second->type)));
  }

  /// `invariant` says which outputs are a loop's n, or ONNX's condition, and so are no outputs in NNAPI.
  void check_region(const ControlFlow& flow, const Region& region, const std::vector<bool>& invariant = {}) {
    if (region.graph == nullptr) return;
    const Node& node = *flow.node;
    const Values& inputs = region.graph->inputs();
    for (std::size_t i = 0; i < flow.operands.size() && flow.first_argument + i < inputs.size(); ++i) {
      check_shapes(node, flow.operands[i], inputs[flow.first_argument + i],
                   fmt::format("on its way into {}, operand {}", region.attribute, i));
    }
    if (region.graph->node_count() == 0) {
      return broken(node, "nnapi-empty-subgraph", fmt::format("{} has no operator", region.attribute),
                    "every subgraph needs one in NNAPI");
    }
    for (std::size_t i = 0; i < region.graph->outputs().size(); ++i) {
      const Value* output = through_identities(region.graph->outputs()[i]);
      if (output == nullptr || (i < invariant.size() && invariant[i])) continue;
      const bool comes_from_outside = output->is_input() || (&output->graph() != region.graph && !output->constant());
      if (!comes_from_outside) continue;
      broken(node, "nnapi-input-is-output", fmt::format("result {} of {} is one of its inputs", i, region.attribute),
             "no operand may be both in NNAPI; only a loop may leave a value as it is, and in its own place");
    }
  }

  void check_branches(const ControlFlow& flow) {
    const Node& node = *flow.node;
    check_condition(node, flow.selector);
    if (node.outputs().empty()) broken(node, "nnapi-no-result", "the branch has no result", "NNAPI needs at least one");
    const Graph* first = flow.branches.front().graph;
    for (const Region& region : flow.branches) {
      check_region(flow, region);
      for (std::size_t i = 0; region.graph != nullptr && i < region.graph->outputs().size(); ++i) {
        // An ONNX node's result has what its branches have in common, so they are held against each other.
        const bool by_node = flow.dialect == Format::TFLite || first == nullptr || i >= first->outputs().size();
        check_shapes(node, region.graph->outputs()[i], by_node ? node.output(i) : first->outputs()[i],
                     fmt::format("on its way out of {}, result {}", region.attribute, i));
      }
    }
  }

  void check_loop(const ControlFlow& flow) {
    const Node& node = *flow.node;
    const Graph* decider = flow.dialect == Format::Onnx ? flow.body.graph : flow.condition.graph;
    if (decider != nullptr && !decider->outputs().empty()) check_condition(node, decider->outputs()[0]);
    if (flow.body.graph == nullptr) return;
    if (flow.m == 0) {
      broken(node, "nnapi-no-result", "the loop gives no value that it changes",
             fmt::format("NNAPI needs m of at least 1, and it has m=0, k={}, n={}", flow.k, flow.n));
    }
    if (node.outputs().size() > flow.values.size() && flow.dialect == Format::Onnx) {
      broken(node, "nnapi-scan-output", "the loop stacks a value of each iteration",
             "NNAPI's loops give only the last values: carry a tensor of the full size");
    }
    std::vector<bool> invariant(flow.first_body_result, true);
    for (std::size_t i = 0; i < flow.values.size(); ++i) {
      invariant.push_back(flow.values[i].role == LoopValue::Role::Invariant);
      check_loop_value(node, flow.values[i], i);
    }
    check_region(flow, flow.condition);
    check_region(flow, flow.body, invariant);
  }

  void check_loop_value(const Node& node, const LoopValue& value, std::size_t index) {
    check_shapes(node, value.argument, value.next, fmt::format("in the body, loop value {}", index));
    check_shapes(node, value.next, value.result, fmt::format("on its way out, loop value {}", index));
    for (const Value* side : {value.initial, value.argument, value.next, value.result}) {
      // TensorFlow's files need not say the shapes of their values.
      if (side == nullptr || side->type.static_dims()) continue;
      if (!side->rank() && node.model().format == Format::TensorFlow) continue;
      return broken(node, "nnapi-unknown-size", fmt::format("loop value {} has no fixed size", index),
                    fmt::format("it is {}, which drivers refuse: fix the model's input shapes", to_string(side->type)));
    }
  }

  int minor_;
  int lowest_ = 0;
  std::vector<Finding> findings_;
  std::map<std::string, std::size_t> by_text_;
};

}  // namespace

NnapiVerdict nnapi(const Model& model, int minor) { return Profile(minor).judge(model.graph()); }

}  // namespace lathe::core::check
