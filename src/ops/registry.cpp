#include "ops/registry.h"

#include <algorithm>
#include <array>
#include <map>

#include "ir/model.h"
#include "ops/signature.h"

namespace lathe::core::ops {
namespace {

struct Registry {
  std::array<const Operator*, kOpCount + 1> standard{};
  std::map<std::pair<std::string_view, std::string_view>, const Operator*> others;  // By type, then domain.

  Registry() {
    for (const auto& families :
         {numeric_families(), structural_families(), {traditional_ml_family(), microsoft_family()}}) {
      for (const Family family : families) {
        for (const Operator& row : family) {
          const OperatorName& name = row.name;
          (name.type.empty() ? standard[static_cast<std::size_t>(name.op)] : others[{name.type, name.domain}]) = &row;
        }
      }
    }
  }
};

const Registry& registry() {
  static const Registry one;
  return one;
}

const AttributeSignature& default_at(const Node& node, std::string_view name) {
  if (!node.is(Op::Other)) return default_of(node.op(), node.model().opset(), name);
  const Signature* signature = find_signature(node);
  if (const AttributeSignature* own = signature != nullptr ? signature->attribute(name) : nullptr) return *own;
  const Operator* row = find_operator(node);
  return default_of(row != nullptr ? row->name.op : Op::Other, newest_opset(), name);
}

}  // namespace

const Operator* find_operator(Op op) { return registry().standard[static_cast<std::size_t>(op)]; }

const Operator* find_operator(const Node& node) {
  if (!node.is(Op::Other)) return find_operator(node.op());
  const auto found = registry().others.find({node.type(), is_default_domain(node.domain()) ? "" : node.domain()});
  return found != registry().others.end() && node.model().function(node) == nullptr ? found->second : nullptr;
}

TraitsTable tabulate_traits() {
  TraitsTable table{};
  std::ranges::transform(registry().standard, table.begin(),
                         [](const Operator* row) { return row != nullptr ? row->traits : 0; });
  return table;
}

Traits traits_of(const Node& node) {
  const Operator* row = find_operator(node);
  if (row == nullptr) return 0;
  return row->traits_of != nullptr ? row->traits | row->traits_of(node) : row->traits;
}

std::int64_t get_int(const Node& node, std::string_view name) {
  const Attribute* found = node.attribute(name);
  const auto given = found != nullptr ? found->as_int() : std::nullopt;
  return given ? *given : static_cast<std::int64_t>(default_at(node, name).number);
}

float get_float(const Node& node, std::string_view name) {
  const auto* given = node.get<float>(name);
  return given != nullptr ? *given : static_cast<float>(default_at(node, name).number);
}

std::string_view get_string(const Node& node, std::string_view name) {
  const auto* given = node.get<std::string>(name);
  return given != nullptr ? *given : default_at(node, name).text;
}

}  // namespace lathe::core::ops
