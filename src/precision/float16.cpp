// float16 holds sizes from 6e-5 to 65504. A value is wide where the graph suggests that it leaves that range: it is
// such a constant, comes of an operator that grows without bound, or is computed from a wide value. Nodes that touch
// one stay in float32, up to the operator that brings it back, such as the Softmax after a mask.

#include "precision/float16.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "base/parallel.h"
#include "ir/walk.h"
#include "ops/builder.h"
#include "ops/ops.h"
#include "ops/signature.h"

namespace lathe::core::precision {
namespace {

constexpr ElementType kSingle = ElementType::Float32;
constexpr ElementType kHalf = ElementType::Float16;
constexpr float kLargestHalf = 65504;
constexpr float kLeastNormalHalf = 6.103515625e-5F;
constexpr std::uint64_t kPartBytes = std::uint64_t{256} << 10U;  // Stays in the cache.

constexpr Op kGrowing[] = {Op::Cosh,
                           Op::CumSum,
                           Op::Exp,
                           Op::Pow,
                           Op::Range,
                           Op::Reciprocal,
                           Op::ReduceL1,
                           Op::ReduceL2,
                           Op::ReduceProd,
                           Op::ReduceSum,
                           Op::ReduceSumSquare,
                           Op::ReduceLogSum,
                           Op::ReduceLogSumExp,
                           Op::Shape,
                           Op::Sinh,
                           Op::Size,
                           Op::Tan};

constexpr Op kBounded[] = {Op::Atan,
                           Op::Attention,
                           Op::Cos,
                           Op::Erf,
                           Op::GroupNormalization,
                           Op::HardSigmoid,
                           Op::InstanceNormalization,
                           Op::LayerNormalization,
                           Op::Log,
                           Op::LpNormalization,
                           Op::RMSNormalization,
                           Op::Sigmoid,
                           Op::Sign,
                           Op::Sin,
                           Op::Softmax,
                           Op::Softsign,
                           Op::Tanh};

/// Their floats are scales, coordinates or counts, which want all their digits.
constexpr Op kExacting[] = {Op::Ceil,   Op::DequantizeLinear, Op::DFT,   Op::Floor, Op::GridSample, Op::Mod,
                            Op::OneHot, Op::RoiAlign,         Op::Round, Op::STFT,  Op::Upsample};

bool is_among(const Node& node, std::span<const Op> list) {
  return std::find(list.begin(), list.end(), node.op()) != list.end();
}

bool is_single(const Value* value) { return value != nullptr && value->element() == kSingle; }

std::string half_name(const Value& single) { return std::string(single.name()) + "_fp16"; }

/// Whether an element would overflow or is NaN, or all would lose their digits.
bool exceeds_half(const Tensor& tensor) {
  if (tensor.type() != kSingle || tensor.byte_size() == 0) return false;
  const std::uint64_t size = tensor.byte_size();
  const std::uint64_t unit = std::lcm(tensor.granule(), sizeof(float));
  const Buffer part(std::min(size, std::max(unit, kPartBytes / unit * unit)));
  std::int32_t largest = 0;  // Without their signs, floats are ordered as their bits are, and that vectorises.
  for (std::uint64_t offset = 0; offset < size; offset += part.size()) {
    const std::size_t length = std::min<std::uint64_t>(part.size(), size - offset);
    tensor.read(offset, part.bytes().first(length));
    for (const std::int32_t bits : part.as<std::int32_t>().first(length / sizeof(float))) {
      largest = std::max(largest, bits & std::numeric_limits<std::int32_t>::max());
    }
  }
  return largest > std::bit_cast<std::int32_t>(kLargestHalf) ||
         (largest > 0 && largest < std::bit_cast<std::int32_t>(kLeastNormalHalf));
}

std::vector<const Value*> wide_initializers(const Graph& graph) {
  std::vector<const Value*> weights;
  std::uint64_t bytes = 0;
  for (const Value* initializer : graph.initializers()) {
    if (!initializer->tensor) continue;
    weights.push_back(initializer);
    bytes += initializer->tensor.byte_size();
  }
  const std::size_t grain = bytes > kPartBytes ? 1 : weights.size() + 1;
  parallel_for(weights.size(), grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      if (!exceeds_half(weights[i]->tensor)) weights[i] = nullptr;
    }
  });
  std::erase(weights, nullptr);
  return weights;
}

class Halver {
 public:
  explicit Halver(const std::vector<std::string>& overflows) : overflows_(overflows.begin(), overflows.end()) {}

  /// Decides on each node before any is changed.
  void plan(Graph& graph) {
    for (const Value* initializer : wide_initializers(graph)) wide_.insert(initializer);
    for (const Value* input : graph.inputs()) {
      // Integers may be positions or counts, and what a loop carries may be anything.
      const bool counts = is_integer(input->element()) && bit_width(input->element()) > 8;
      const bool carried = graph.parent() != nullptr && reads_wide(*graph.parent());
      if (carried || (counts && input->name().find("mask") == std::string_view::npos)) wide_.insert(input);
    }
    for (Node* node : topological_order(graph).nodes) plan(*node);
  }

  Halving apply() {
    for (Node* node : chosen_) halve(*node);
    for (Node* node : shape_readers_) {
      if (halves_.contains(node->input(0))) node->set_input(0, halves_[node->input(0)]);
    }
    for (const auto& [single, half] : halves_) {
      if (single->is_used() || single->is_input()) continue;
      if (single->is_initializer()) {
        single->graph().erase(*single);
      } else {
        single->graph().erase(*single->producer());
      }
    }
    return {chosen_.size(), kept_};
  }

 private:
  bool is_wide(const Value* value) const { return wide_.contains(value); }

  /// Indices and shapes may be large without making a float result so.
  bool reads_wide(const Node& node) const {
    const bool integers_count = node.is(Op::Cast) || !is_single(node.output());
    return std::any_of(node.inputs().begin(), node.inputs().end(), [&](const Value* input) {
      return is_wide(input) && (integers_count || is_float(input->element()));
    });
  }

  /// Dividing by a computed wide value is how a norm brings values back.
  bool normalises(const Node& node) const {
    const auto computed = [&](const Value* value) { return is_wide(value) && value->producer() != nullptr; };
    const auto is_inverse = [&](const Value* value) {
      const Node* maker = value->producer();
      return maker != nullptr && (maker->is(Op::Reciprocal) ? computed(maker->input(0))
                                                            : is_quotient_of_one(*maker) && computed(maker->input(1)));
    };
    if (node.is(Op::Div)) return computed(node.input(1)) && !is_quotient_of_one(node);
    return node.is(Op::Mul) && (is_inverse(node.input(0)) || is_inverse(node.input(1)));
  }

  static bool is_quotient_of_one(const Node& node) { return node.is(Op::Div) && node.input(0)->constant_splat() == 1; }

  static bool grows(const Node& node) {
    const Tensor* fill = node.get<Tensor>("value");
    return is_among(node, kGrowing) || (node.is(Op::Mul) && node.input(0) == node.input(1)) ||
           (fill != nullptr && exceeds_half(*fill));
  }

  /// The ports whose type is that of the node's first output; none where the node cannot give float16.
  static std::vector<bool> data_ports(const Node& node) {
    const ops::Signature* signature = node.op() == Op::Other ? nullptr : ops::find_signature(node);
    const ops::Parameter* result = signature != nullptr ? signature->output(0) : nullptr;
    if (result == nullptr || result->type_variable < 0 || !ops::contains(result->allowed.tensor, kHalf)) return {};
    std::vector<bool> ports;
    for (std::size_t port = 0; port < node.inputs().size(); ++port) {
      const ops::Parameter* parameter = signature->input(port);
      ports.push_back(node.input(port) != nullptr && parameter != nullptr &&
                      parameter->type_variable == result->type_variable);
      if (ports.back() && !is_single(node.input(port))) return {};
    }
    return std::find(ports.begin(), ports.end(), true) != ports.end() ? ports : std::vector<bool>();
  }

  void plan(Node& node) {
    bool wide =
        grows(node) || reads_wide(node) || (is_single(node.output()) && overflows_.contains(half_name(*node.output())));
    for (Graph* body : node.subgraphs()) {
      plan(*body);
      wide |= std::any_of(body->outputs().begin(), body->outputs().end(), [&](Value* each) { return is_wide(each); });
    }
    if (wide && !is_among(node, kBounded) && !normalises(node)) {
      for (const Value* output : node.outputs()) {
        if (output != nullptr && output->element() != ElementType::Bool) wide_.insert(output);
      }
    }
    if (node.is(Op::Shape) || node.is(Op::Size)) shape_readers_.push_back(&node);
    if (!is_single(node.output())) return;
    if (wide || node.has_subgraphs() || is_among(node, kExacting) || data_ports(node).empty()) {
      ++kept_;
    } else {
      chosen_.push_back(&node);
    }
  }

  Value* half_of(Value* single) {
    Value*& half = halves_[single];
    if (half != nullptr) return half;
    const std::string name = half_name(*single);
    const Attribute to("to", static_cast<std::int64_t>(kHalf));
    if (single->is_initializer() && single->constant() != nullptr) {
      return half = single->graph().add_initializer(name, ops::evaluate(Op::Cast, {*single->constant()}, {to}));
    }
    half = ops::Builder(single->graph()).node(Op::Cast, {single}, {to})->output();
    half->set_name(name);
    return half;
  }

  /// Puts a float16 twin in the node's place, with a Cast back for each user that needs one.
  void halve(Node& node) {
    const std::vector<bool> ports = data_ports(node);
    Values inputs = node.inputs();
    for (std::size_t port = 0; port < inputs.size(); ++port) {
      if (ports[port]) inputs[port] = half_of(inputs[port]);
    }
    ops::Builder builder(node.graph(), &node);
    Node* twin = builder.node(node.op(), inputs, node.attributes(), node.outputs().size());
    twin->set_name(node.name());
    const ops::Signature& signature = *ops::find_signature(node);
    for (std::size_t port = 0; port < node.outputs().size(); ++port) {
      Value* old = node.output(port);
      Value* result = twin->output(port);
      if (old == nullptr) {
        twin->omit_output(port);
        continue;
      }
      if (signature.output(port)->type_variable == signature.output(0)->type_variable) {
        result->set_name(half_name(*old));
        result = builder.node(Op::Cast, {result}, {{"to", static_cast<std::int64_t>(kSingle)}})->output();
        halves_[result] = twin->output(port);
      }
      result->type = old->type;
      result->set_name(old->name());
      old->replace_uses_with(result);
    }
    node.graph().erase(node);
  }

  std::unordered_set<std::string> overflows_;
  std::unordered_set<const Value*> wide_;
  std::vector<Node*> chosen_;  // In topological order.
  std::vector<Node*> shape_readers_;
  std::unordered_map<Value*, Value*> halves_;
  std::uint64_t kept_ = 0;
};

}  // namespace

Halving halve_precision(Model& model, bool distinct_dims, const std::vector<std::string>& overflows) {
  Halver halver(overflows);
  halver.plan(model.graph());
  const Halving halving = halver.apply();
  for_each_graph(model.graph(), sort_nodes);
  ops::infer_model(model, distinct_dims);
  return halving;
}

}  // namespace lathe::core::precision
