#include "ops/signature.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "ir/model.h"
#include "ops/registry.h"

namespace lathe::core::ops {
namespace {

using enum Parameter::Arity;

#include "ops/signature_table.inc"

using Versions = std::span<const Signature>;

Versions versions_of(std::string_view domain, std::string_view name) {
  const auto [first, last] = std::equal_range(
      std::begin(kSignatures), std::end(kSignatures), Signature{.domain = domain, .name = name},
      [](const Signature& a, const Signature& b) { return std::tie(a.domain, a.name) < std::tie(b.domain, b.name); });
  return {first, last};
}

/// Where starts with its condition.
std::size_t first_data_port(Op op) { return has_trait(op, kMoves) && !has_role(traits_of(op), Role::Data, 0) ? 1 : 0; }

const Signature* in_force(Versions versions, int opset) {
  for (std::size_t i = versions.size(); i-- > 0;) {
    if (versions[i].since <= opset) return &versions[i];
  }
  return nullptr;
}

/// Of a standard operator. Every step on every node asks for its signature, so that takes one look into a table.
struct History {
  Versions versions;
  std::array<std::uint8_t, kNewestOpset + 1> count_until{};  // For each opset, the versions that it has seen.
};

constexpr auto kHistories = [] {
  std::array<History, kOpCount + 1> histories{};
  const Signature* next = std::begin(kSignatures);
  for (std::size_t op = 0; op < kOpCount; ++op) {
    const Signature* first = next;
    for (; next->domain.empty() && next->name == kOpNames[op]; ++next) {
      for (int opset = next->since; opset <= kNewestOpset; ++opset) ++histories[op].count_until.at(opset);
    }
    histories[op].versions = {first, next};
  }
  return histories;
}();
static_assert(!kHistories[kOpCount - 1].versions.empty(), "the operators and their signatures must be in one order");

}  // namespace

const AttributeSignature* Signature::attribute(std::string_view attribute_name) const {
  for (const AttributeSignature& candidate : attributes) {
    if (candidate.name == attribute_name) return &candidate;
  }
  return nullptr;
}

const Signature* find_signature(Op op, int opset) {
  const History& history = kHistories[static_cast<std::size_t>(op)];
  const std::size_t count = history.count_until[static_cast<std::size_t>(std::clamp(opset, 0, kNewestOpset))];
  return count > 0 ? &history.versions[count - 1] : nullptr;
}

const Signature* find_signature(std::string_view domain, std::string_view type, int opset) {
  return in_force(versions_of(is_default_domain(domain) ? "" : domain, type), opset);
}

const Signature* find_signature(const Node& node) {
  const int opset = node.model().opset(node.domain());
  return node.is(Op::Other) ? find_signature(node.domain(), node.type(), opset) : find_signature(node.op(), opset);
}

std::span<const Signature> all_signatures() { return kSignatures; }

const AttributeSignature& default_of(Op op, int opset, std::string_view name) {
  static constexpr AttributeSignature kNone{};
  const Versions versions = kHistories[static_cast<std::size_t>(op)].versions;
  const Signature* current = find_signature(op, opset);
  const AttributeSignature* found = current != nullptr ? current->attribute(name) : nullptr;
  for (std::size_t i = versions.size(); found == nullptr && i-- > 0;) found = versions[i].attribute(name);
  return found != nullptr ? *found : kNone;
}

std::optional<TypeBindings> bind_types(const Signature& signature, const Values& inputs, const Values& outputs) {
  TypeBindings bound{};
  const auto binds = [&](const Parameter* parameter, const Value* value) {
    if (parameter == nullptr || value == nullptr) return parameter != nullptr && parameter->arity == Optional;
    const ElementType element = value->element();
    if (element == ElementType::Undefined) return true;
    if (!contains(parameter->allowed.tensor, element)) return false;
    if (parameter->type_variable < 0) return true;
    const ElementType earlier = std::exchange(bound[static_cast<std::size_t>(parameter->type_variable)], element);
    return earlier == ElementType::Undefined || earlier == element;
  };
  if (std::ssize(inputs) < signature.min_inputs) return std::nullopt;
  for (std::size_t port = 0; const Value* input : inputs) {
    if (!binds(signature.input(port++), input)) return std::nullopt;
  }
  for (std::size_t port = 0; port < outputs.size(); ++port) {
    if (outputs[port] != nullptr && !binds(signature.output(port), outputs[port])) return std::nullopt;
  }
  return bound;
}

const Parameter& data_parameter(Op op, const Signature& signature) {
  const Parameter* input = signature.input(first_data_port(op));
  return input != nullptr ? *input : signature.outputs.front();
}

ElementType data_type(const Node& node) {
  const Value* data = node.inputs().empty() ? node.output() : node.input(first_data_port(node.op()));
  return data != nullptr ? data->element() : ElementType::Undefined;
}

int newest_opset() { return kNewestOpset; }
int ir_version_for(int opset) { return kIrVersionOfOpset[std::clamp(opset, 0, kNewestOpset)]; }

}  // namespace lathe::core::ops
