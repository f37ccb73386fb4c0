#include "target/usage.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ir/model.h"
#include "ir/walk.h"
#include "ops/axes.h"
#include "ops/ops.h"
#include "ops/registry.h"
#include "ops/settings.h"

namespace lathe::core::target {
namespace {

using Phrases = std::vector<std::string>;

/// Whether a runtime can work the value out as it loads the model, from constants and fixed sizes.
bool is_settled(const Value& value) {
  constexpr std::size_t kMostTraced = 64;
  std::vector<const Value*> pending = {&value};
  for (std::size_t next = 0; next < pending.size(); ++next) {
    const Value& each = *pending[next];
    if (each.constant() != nullptr || (each.shape_values && to_numbers(*each.shape_values))) continue;
    const Node* node = each.producer();
    if (node == nullptr || node->has_subgraphs() || pending.size() > kMostTraced) return false;
    std::ranges::copy_if(node->inputs(), std::back_inserter(pending), [](const Value* x) { return x != nullptr; });
  }
  return true;
}

void describe_type(const Value& value, Phrases& phrases) {
  if (value.element() != ElementType::Undefined) phrases.push_back(with_type(value.element()));
  if (value.type.kind == Type::Kind::Sequence) phrases.emplace_back("with a sequence");
  if (value.type.kind == Type::Kind::Optional) phrases.emplace_back("with an optional");
  if (value.type.kind == Type::Kind::Map) phrases.emplace_back("with a map");
  if (value.shape() != nullptr && element_count(*value.shape()) == 0) phrases.emplace_back("with an empty tensor");
}

void describe_inputs(const Node& node, const ops::Signature& signature, Phrases& phrases) {
  for (std::size_t port = 0; port < std::max(node.inputs().size(), signature.inputs.size()); ++port) {
    const ops::Parameter* parameter = signature.input(port);
    const Value* input = node.input(port);
    if (parameter == nullptr) break;
    // An empty vector stands for an omitted input.
    const bool is_given = input != nullptr && input->type.static_dims() != Ints{0};
    if (parameter->arity == ops::Parameter::Optional)
      phrases.push_back(fmt::format("{} {}", is_given ? "with" : "without", parameter->name));
    if (!is_given && parameter->arity == ops::Parameter::Optional) continue;
    if (input == nullptr) continue;
    describe_type(*input, phrases);
    if (parameter->arity == ops::Parameter::Variadic) continue;
    phrases.push_back(fmt::format("with {} {}", is_settled(*input) ? "constant" : "computed", parameter->name));
    if (port > 0 && parameter->type_variable != signature.inputs[0].type_variable)
      phrases.push_back(fmt::format("with {} of {}", parameter->name, to_string(input->element())));
    if (port == 2 && ops::has_trait(node, ops::kQuantizes) && input->constant_splat() != 0.0)
      phrases.emplace_back(kWithZeroPoint);
  }
}

void describe_attributes(const Node& node, const ops::Signature& signature, Phrases& phrases) {
  for (const ops::AttributeSignature& known : signature.attributes) {
    const Attribute* given = node.attribute(known.name);
    if (known.required || known.type == ops::AttributeType::Graph) continue;
    const auto* list = given != nullptr ? given->get<Ints>() : nullptr;
    const bool is_step = known.name == "dilations" || known.name == "strides";
    const bool is_neutral = list != nullptr && (is_step || known.name == "pads") &&
                            std::ranges::count(*list, is_step ? 1 : 0) == std::ssize(*list);
    const bool is_default =
        given == nullptr || is_neutral ||
        (known.has_default && !node.is(Op::Other) &&
         ops::same(ops::read_setting(node, known.name), ops::fixed_default(node.op(), signature.since, known.name)));
    if (known.type == ops::AttributeType::String && known.has_default) {
      phrases.push_back(fmt::format("with {} {}", known.name, quote(node.get_string(known.name, known.text))));
    } else {
      phrases.push_back(fmt::format("{} {}", is_default ? "without" : "with", known.name));
    }
  }
}

bool has_branches_of_two_ranks(const Node& node) {
  const std::vector<Graph*> branches = node.subgraphs();
  if (!node.is(Op::If) || branches.size() != 2) return false;
  const auto may_agree = [](const Value* a, const Value* b) {
    return a == nullptr || b == nullptr || !a->rank() || !b->rank() || a->rank() == b->rank();
  };
  return !std::ranges::equal(branches[0]->outputs(), branches[1]->outputs(), may_agree);
}

/// A runtime may take that for a HardSwish, if the node states both of its constants.
bool gates_another_value(const Node& node) {
  if (!node.is(Op::HardSigmoid) || node.output() == nullptr || node.attribute("beta") == nullptr ||
      ops::get_float(node, "beta") != 0.5F)
    return false;
  return std::ranges::any_of(node.output()->uses(), [&](const Use& use) {
    return use.node->is(Op::Mul) && use.node->input(1 - use.port) != node.input(0);
  });
}

bool indexes_by_iteration(const Node& node) {
  const Value* index = node.is(Op::Gather) ? node.input(1) : nullptr;
  const Node* loop = index != nullptr && index->is_input() ? index->graph().parent() : nullptr;
  return loop != nullptr && loop->is(Op::Loop) && index == index->graph().inputs().front();
}

bool counts_and_ends_model(const Node& node) {
  if (!node.is(Op::Loop) || node.outputs().size() + 2 != node.inputs().size()) return false;
  const auto ends = [](const Value* result) { return result != nullptr && result->is_output(); };
  return (node.input(1) == nullptr || is_settled(*node.input(1))) && std::ranges::any_of(node.outputs(), ends);
}

bool lies_between_quantizers(const Node& node) {
  const Node* next = node.output() != nullptr ? node.output()->sole_user() : nullptr;
  return next != nullptr && next->is(Op::QuantizeLinear) && node.input(0) != nullptr &&
         node.input(0)->producer(Op::DequantizeLinear) != nullptr;
}

bool follows_convolution(const Node& node) {
  return node.is(Op::InstanceNormalization) && node.input(0) != nullptr && node.input(0)->producer(Op::Conv) != nullptr;
}

bool has_partial_block(const Node& node) {
  const std::int64_t block = ops::has_trait(node, ops::kQuantizes) ? node.get_int("block_size", 0) : 0;
  const auto axis = block > 0 ? ops::axis_of(node) : std::nullopt;
  return axis && (*node.input(0)->shape())[*axis].number().value_or(0) % block != 0;
}

bool has_capital_subscripts(const Node& node) {
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  return node.is(Op::Einsum) && std::ranges::any_of(ops::get_string(node, "equation"), is_capital);
}

bool leaves_mode_unsaid(const Node& node) { return node.is(Op::Resize) && node.attribute("mode") == nullptr; }

bool reads_outer_values(const Node& node) {
  return std::ranges::any_of(captured_values(node), [](const Value* value) { return !value->is_initializer(); });
}

/// What lies around a node, and has been seen to matter.
struct Circumstance {
  std::string_view phrase;
  bool (*holds)(const Node&);
};

constexpr Circumstance kCircumstances[] = {
    {"as the gate of another value", gates_another_value},
    {"behind a convolution", follows_convolution},
    {"between quantisers", lies_between_quantizers},
    {"by the iteration number", indexes_by_iteration},
    {"that counts, and gives an output of the model", counts_and_ends_model},
    {"that does not state its mode", leaves_mode_unsaid},
    {"that reads outer values", reads_outer_values},
    {"with a partial block", has_partial_block},
    {"with branches of different ranks", has_branches_of_two_ranks},
    {"with capital letters", has_capital_subscripts},
};

}  // namespace

std::string on_type(ElementType type) { return fmt::format("on {}", to_string(type)); }
std::string with_type(ElementType type) { return fmt::format("with {}", to_string(type)); }

std::vector<std::string> usage_of(const Value& value) {
  Phrases phrases;
  describe_type(value, phrases);
  return phrases;
}

std::vector<std::string> usage_of(const Node& node) {
  const ops::Signature* signature = ops::find_signature(node);
  if (signature == nullptr) return {};
  Phrases phrases;
  if (const ElementType type = ops::data_type(node); type != ElementType::Undefined) phrases.push_back(on_type(type));
  if (const auto rank = node.input(0) != nullptr ? node.input(0)->rank() : std::nullopt) {
    phrases.push_back(*rank > 5 ? "of rank 6 or more" : fmt::format("of rank {}", *rank));
  }
  describe_inputs(node, *signature, phrases);
  describe_attributes(node, *signature, phrases);
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    const ops::Parameter* parameter = signature->output(port);
    if (node.output(port) == nullptr || parameter == nullptr) continue;
    describe_type(*node.output(port), phrases);
    if (parameter->arity == ops::Parameter::Optional) phrases.push_back(fmt::format("giving {}", parameter->name));
  }
  for (const Circumstance& each : kCircumstances) {
    if (each.holds(node)) phrases.emplace_back(each.phrase);
  }
  std::ranges::sort(phrases);
  phrases.erase(std::unique(phrases.begin(), phrases.end()), phrases.end());
  return phrases;
}

}  // namespace lathe::core::target
