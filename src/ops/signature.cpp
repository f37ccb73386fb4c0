#include "ops/signature.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "ir/model.h"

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

const Signature* in_force(Versions versions, int opset) {
  for (std::size_t i = versions.size(); i-- > 0;) {
    if (versions[i].since <= opset) return &versions[i];
  }
  return nullptr;
}

const Parameter* parameter_at(std::span<const Parameter> parameters, std::size_t port) {
  if (port < parameters.size()) return &parameters[port];
  return !parameters.empty() && parameters.back().arity == Variadic ? &parameters.back() : nullptr;
}

}  // namespace

const Parameter* Signature::input(std::size_t port) const { return parameter_at(inputs, port); }
const Parameter* Signature::output(std::size_t port) const { return parameter_at(outputs, port); }

const AttributeSignature* Signature::attribute(std::string_view attribute_name) const {
  for (const AttributeSignature& candidate : attributes) {
    if (candidate.name == attribute_name) return &candidate;
  }
  return nullptr;
}

const Signature* find_signature(Op op, int opset) {
  static const auto by_op = [] {
    std::array<Versions, kOpCount + 1> table;
    for (std::size_t i = 0; i < kOpCount; ++i) table[i] = versions_of("", op_names()[i]);
    return table;
  }();
  return in_force(by_op[static_cast<std::size_t>(op)], opset);
}

const Signature* find_signature(std::string_view domain, std::string_view type, int opset) {
  return in_force(versions_of(is_default_domain(domain) ? "" : domain, type), opset);
}

const Signature* find_signature(const Node& node) {
  const int opset = node.model().opset(node.domain());
  return node.is(Op::Other) ? find_signature(node.domain(), node.type(), opset) : find_signature(node.op(), opset);
}

std::span<const Signature> all_signatures() { return kSignatures; }

bool runs_on_cpu(Op op, int opset, ElementType type) {
  const Signature* signature = find_signature(op, opset);
  if (signature == nullptr || signature->deprecated) return false;
  const Parameter* data = signature->input(op == Op::Where ? 1 : 0);
  return contains((data != nullptr ? data : signature->output(0))->on_cpu, type);
}

int newest_opset() { return kNewestOpset; }
int newest_runtime_opset() { return kNewestRuntimeOpset; }
int ir_version_for(int opset) { return kIrVersionOfOpset[std::clamp(opset, 0, kNewestOpset)]; }

}  // namespace lathe::core::ops
