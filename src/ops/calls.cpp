#include "ops/calls.h"

#include <algorithm>

#include "ir/clone.h"

namespace lathe::core::ops {
namespace {

/// What a copy of `value` takes. The data of a tensor is shared by all copies.
template <typename T>
std::size_t bytes_in(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return sizeof value + value.size();
  } else if constexpr (requires { value.front(); }) {
    std::size_t total = 0;
    for (const auto& item : value) total += bytes_in(item);
    return total;
  } else {
    return sizeof value;
  }
}

std::size_t bytes_in(const Attribute& attribute) {
  const auto of_value = [](const auto& value) { return bytes_in(value); };
  return attribute.name.size() + attribute.extra.size() + std::visit(of_value, attribute.value);
}

const Attribute* bound_attribute(const Node& call, const Function& function, std::string_view name) {
  if (const Attribute* given = call.attribute(name)) return given;
  const auto& defaults = function.attribute_defaults;
  const auto found = std::find_if(defaults.begin(), defaults.end(), [&](const Attribute& a) { return a.name == name; });
  return found != defaults.end() ? &*found : nullptr;
}

}  // namespace

int opset_of(const Function& function, std::string_view domain) {
  // Of repeated imports, runtimes take the last.
  const auto found = std::find_if(function.opsets.rbegin(), function.opsets.rend(), [&](const OpsetImport& import) {
    return import.domain == domain || (is_default_domain(import.domain) && is_default_domain(domain));
  });
  return found != function.opsets.rend() ? static_cast<int>(std::clamp<std::int64_t>(found->version, 0, INT32_MAX)) : 0;
}

std::size_t weight_of(const Node& node) {
  constexpr std::size_t kPortBytes = 32;
  std::size_t bytes = node.inputs().size() * kPortBytes + node.name().size() + node.details().extra.size();
  for (const Value* output : node.outputs()) bytes += kPortBytes + (output != nullptr ? output->name().size() : 0);
  for (const Attribute& attribute : node.attributes()) bytes += bytes_in(attribute);
  return 1 + bytes / kPlainNodeBytes;
}

std::size_t bind_attributes(Node& node, const Node& call, const Function& function) {
  std::size_t bytes = 0;
  std::vector<std::pair<std::string, std::string>> references;
  for (const Attribute& attribute : node.attributes()) {
    if (const auto* reference = attribute.get<AttributeReference>())
      references.emplace_back(attribute.name, reference->name);
  }
  for (const auto& [name, referred] : references) {
    if (const Attribute* bound = bound_attribute(call, function, referred)) {
      node.set(name, Cloner().copy_attribute(*bound, node.model()).value);
      bytes += bytes_in(*bound);
    } else {
      node.remove_attribute(name);
    }
  }
  return bytes;
}

}  // namespace lathe::core::ops
