#include "precision/float16.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/sensitivity.h"
#include "ir/dead_code.h"
#include "ir/walk.h"
#include "ops/builder.h"
#include "ops/ops.h"
#include "precision/float16_range.h"

namespace lathe::core::precision {
namespace {

constexpr ElementType kSingle = ElementType::Float32;
constexpr ElementType kHalf = ElementType::Float16;

std::string half_name(const Value& single) { return std::string(single.name()) + "_fp16"; }

/// A node to convert, with the types that its type variables get.
struct Conversion {
  Node* node;
  ops::TypeBindings types;

  bool halves(const ops::Parameter& parameter, const Value* value) const {
    return value != nullptr && value->element() == kSingle && parameter.type_variable >= 0 &&
           types[static_cast<std::size_t>(parameter.type_variable)] == kHalf;
  }
};

/// The node with float16 data and results, and if the target wants it so with all its floats in float16.
std::optional<Conversion> in_float16(Node& node, const target::Target& target) {
  const ops::Signature* signature = node.is(Op::Other) ? nullptr : ops::find_signature(node);
  const auto types = signature != nullptr ? ops::bind_types(*signature, node.inputs(), node.outputs()) : std::nullopt;
  if (!types) return std::nullopt;
  const int result = signature->output(0)->type_variable;
  const int data = ops::data_parameter(node.op(), *signature).type_variable;
  Conversion conversion{&node, *types};
  for (const bool all : {false, true}) {
    bool gives_half = false;
    for (std::size_t port = 0; port < node.inputs().size(); ++port) {
      const ops::Parameter& parameter = *signature->input(port);
      if (node.input(port) == nullptr || parameter.type_variable < 0) continue;
      const bool is_wanted = all || parameter.type_variable == result || parameter.type_variable == data;
      ElementType& type = conversion.types[static_cast<std::size_t>(parameter.type_variable)];
      if (is_wanted && node.input(port)->element() == ElementType::Undefined) return std::nullopt;
      if (is_wanted && type == kSingle && ops::contains(parameter.allowed.tensor, kHalf)) type = kHalf;
      gives_half |= parameter.type_variable == result && type == kHalf;
    }
    if (gives_half && target.runs(node, node.model().opset(), conversion.types)) return conversion;
  }
  return std::nullopt;
}

/// Whether fewer digits would change more than the last digits of the node's results.
bool needs_digits(const Node& node, const analysis::Sensitivity& sensitivity) {
  const ops::Traits traits = ops::traits_of(node);
  if ((traits & (ops::kNeedsDigits | ops::kRandom)) != 0 || sensitivity.cause(*node.output()) != nullptr) return true;
  // The scores that an Attention gives may be masked with the lowest float.
  if (node.is(Op::Attention) && node.output(3) != nullptr) return true;
  // Ties between rounded elements would change which index is given.
  const auto is_index = [](const Value* output) {
    return output != nullptr && output->is_used() && is_integer(output->element());
  };
  return ops::has_role(traits, ops::Role::Step, 0) ||
         std::any_of(node.outputs().begin(), node.outputs().end(), is_index);
}

/// Puts a float16 twin in the place of each node, with a Cast wherever the two types meet.
class Retyper {
 public:
  void convert(const Conversion& conversion) {
    Node& node = *conversion.node;
    const ops::Signature& signature = *ops::find_signature(node);
    Values inputs = node.inputs();
    for (std::size_t port = 0; port < inputs.size(); ++port) {
      if (conversion.halves(*signature.input(port), inputs[port])) inputs[port] = half_of(inputs[port]);
    }
    ops::Builder builder(node.graph(), &node);
    Node* twin = builder.node(node.op(), inputs, node.attributes(), node.outputs().size());
    twin->set_name(node.name());
    for (std::size_t port = 0; port < node.outputs().size(); ++port) {
      Value* old = node.output(port);
      Value* result = twin->output(port);
      if (old == nullptr) {
        twin->omit_output(port);
        continue;
      }
      if (old->element() == kSingle && result->element() == kHalf) {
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

  /// A node that reads only a shape needs no Cast back.
  void spare_cast(Node& reader) const {
    if (const auto half = halves_.find(reader.input(0)); half != halves_.end()) reader.set_input(0, half->second);
  }

 private:
  Value* half_of(Value* single) {
    Value*& half = halves_[single];
    if (half != nullptr) return half;
    const Attribute to("to", static_cast<std::int64_t>(kHalf));
    if (single->is_initializer() && single->constant() != nullptr) {
      return half = single->graph().add_initializer(half_name(*single),
                                                    ops::evaluate(Op::Cast, {*single->constant()}, {to}));
    }
    const Node* widening = single->producer(Op::Cast);
    if (widening != nullptr && widening->input(0)->element() == kHalf) return half = widening->input(0);
    half = ops::Builder(single->graph()).node(Op::Cast, {single}, {to})->output();
    half->set_name(half_name(*single));
    return half;
  }

  std::unordered_map<const Value*, Value*> halves_;
};

/// The runtime fuses such a node with the QuantizeLinear behind it, unless a Cast lies between.
bool is_requantized(const Node& node) {
  const Node* reader = node.output()->sole_user();
  return reader != nullptr && reader->is(Op::QuantizeLinear);
}

}  // namespace

Float16Counts convert_to_float16(Model& model, const target::Target& target, bool distinct_dims,
                                 const std::vector<const Value*>& overflows, std::size_t first_kept_id) {
  const std::unordered_set<const Value*> too_large(overflows.begin(), overflows.end());
  const Float16Range range(model, [&](const Value& value) { return too_large.contains(&value); });
  const analysis::Sensitivity sensitivity(model);

  // Each node is decided on before any is changed.
  std::vector<Conversion> conversions;
  std::vector<Node*> shape_readers;
  Float16Counts counts;
  for_each_node(model.graph(), [&](Node& node) {
    if (node.is(Op::Shape) || node.is(Op::Size)) shape_readers.push_back(&node);
    if (node.output() == nullptr || node.output()->element() != kSingle) return;
    const bool may_convert = node.id() < first_kept_id && !node.has_subgraphs() && !is_requantized(node) &&
                             range.holds(node) && !needs_digits(node, sensitivity);
    const auto conversion = may_convert ? in_float16(node, target) : std::nullopt;
    if (conversion) conversions.push_back(*conversion);
    ++(conversion ? counts.converted : counts.kept);
  });

  Retyper retyper;
  for (const Conversion& conversion : conversions) retyper.convert(conversion);
  for (Node* reader : shape_readers) retyper.spare_cast(*reader);
  erase_dead(model.graph());
  for_each_graph(model.graph(), sort_nodes);
  ops::infer_model(model, distinct_dims);
  return counts;
}

}  // namespace lathe::core::precision
