#include "target/target.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "ir/model.h"
#include "target/usage.h"

namespace lathe::core::target {
namespace {

bool any_takes(std::span<const Kernel> kernels, int opset, const ops::TypeBindings& types) {
  return std::any_of(kernels.begin(), kernels.end(), [&](const Kernel& kernel) {
    const auto takes = [](ElementType type, ops::ElementSet set) {
      return type == ElementType::Undefined || ops::contains(set, type);
    };
    return kernel.first_opset <= opset && opset <= kernel.last_opset &&
           std::equal(types.begin(), types.end(), kernel.types.begin(), takes);
  });
}

std::string listed(const ops::TypeBindings& types) {
  std::vector<std::string> names;
  for (const ElementType type : types) {
    const std::string name(to_string(type));
    if (type != ElementType::Undefined && std::count(names.begin(), names.end(), name) == 0) names.push_back(name);
  }
  return join(names, " and ");
}

}  // namespace

Target::Target(std::string_view name, int newest_opset, std::span<const Kernel> kernels,
               std::span<const Restriction> restrictions, std::span<const EmptyLimit> empty_limits)
    : name_(name),
      newest_opset_(newest_opset),
      kernels_(kernels),
      restrictions_(restrictions),
      empty_limits_(empty_limits) {
  for (std::size_t op = 0; op < kOpCount; ++op) by_op_[op] = kernels_of("", op_names()[op]);
  for (const Restriction& row : restrictions) restricted_.set(static_cast<std::size_t>(row.op));
}

Target::Target(const Profile& profile) : Target(default_target()) {
  name_ = profile.name;
  version_ = profile.version;
  oldest_opset_ = profile.oldest_opset;
  newest_opset_ = profile.newest_opset;
  gaps_ = profile.gaps;
}

std::string Target::gap(std::string_view op, const std::vector<std::string>& usage) const {
  const auto is_met = [&](std::string_view phrase) { return phrase.empty() || std::ranges::count(usage, phrase) != 0; };
  for (const std::string_view key : {op, kAnyOperator}) {
    const auto by_operator = [](const Gap& a, const Gap& b) { return a.op < b.op; };
    const auto [first, last] = std::equal_range(gaps_.begin(), gaps_.end(), Gap{key}, by_operator);
    for (const Gap& row : std::span(first, last)) {
      if (!std::ranges::all_of(row.usage, is_met)) continue;
      std::string text(op);
      for (const std::string_view phrase : row.usage) text += phrase.empty() ? "" : " " + std::string(phrase);
      return text;
    }
    if (op == kModelInput || op == kModelOutput) break;
  }
  return {};
}

std::string Target::gap(const Node& node) const {
  return has_gaps() && ops::find_signature(node) != nullptr ? gap(node.type(), usage_of(node)) : "";
}

std::span<const Kernel> Target::kernels_of(std::string_view domain, std::string_view name) const {
  const auto by_name = [](const Kernel& a, const Kernel& b) {
    return std::tie(a.domain, a.name) < std::tie(b.domain, b.name);
  };
  const auto [first, last] = std::equal_range(kernels_.begin(), kernels_.end(), Kernel{domain, name}, by_name);
  return {first, last};
}

const Restriction* Target::restriction(const Node& node, int opset, const ops::TypeBindings& types) const {
  if (!restricted_[static_cast<std::size_t>(node.op())]) return nullptr;
  const auto applies = [&](const Restriction& row) { return node.is(row.op) && row.applies(node, opset, types); };
  const auto found = std::find_if(restrictions_.begin(), restrictions_.end(), applies);
  return found != restrictions_.end() ? &*found : nullptr;
}

bool Target::runs(Op op, int opset, ElementType type) const {
  const ops::Signature* signature = ops::find_signature(op, opset);
  return signature != nullptr && !signature->deprecated && runs(op, opset, ops::data_parameter(op, *signature), type);
}

bool Target::runs(Op op, int opset, const ops::Parameter& parameter, ElementType type) const {
  if (has_gaps()) {
    const ops::Signature* signature = ops::find_signature(op, opset);
    const bool is_data = signature != nullptr && &parameter == &ops::data_parameter(op, *signature);
    if (!gap(to_string(op), {with_type(type), is_data ? on_type(type) : ""}).empty()) return false;
  }
  ops::TypeBindings types{};
  if (parameter.type_variable >= 0) types[static_cast<std::size_t>(parameter.type_variable)] = type;
  return ops::contains(parameter.allowed.tensor, type) && any_takes(by_op_[static_cast<std::size_t>(op)], opset, types);
}

bool Target::runs(const Node& node, int opset, const ops::TypeBindings& types) const {
  const auto kernels =
      node.is(Op::Other) ? kernels_of(node.domain(), node.type()) : by_op_[static_cast<std::size_t>(node.op())];
  return any_takes(kernels, opset, types) && restriction(node, opset, types) == nullptr &&
         (!has_gaps() || gap(node).empty());
}

std::string Target::objection(const Node& node) const {
  const ops::Signature* signature = ops::find_signature(node);
  if (signature == nullptr) return {};
  const ops::TypeBindings types =
      ops::bind_types(*signature, node.inputs(), node.outputs()).value_or(ops::TypeBindings());
  const int opset = node.model().opset(node.domain());
  if (runs(node, opset, types)) return {};
  if (const std::string met = gap(node); !met.empty()) return "does not run it" + met.substr(node.type().size());
  const Restriction* refused = restriction(node, opset, types);
  if (refused != nullptr) return fmt::format("does not run it on {} {}", listed(types), refused->what);
  return runs(node, opset, {}) ? "does not run it on " + listed(types) : "does not run it";
}

bool Target::may_fail_on_empty(const Node& node) const {
  const auto may_be_empty = [](const Value* input) {
    return input != nullptr && (input->shape() == nullptr || !at_most(1, element_count(*input->shape())));
  };
  return !empty_limit(node.op()).empty() && std::any_of(node.inputs().begin(), node.inputs().end(), may_be_empty);
}

std::string_view Target::empty_limit(Op op) const {
  const auto found =
      std::find_if(empty_limits_.begin(), empty_limits_.end(), [op](const EmptyLimit& row) { return row.op == op; });
  return found != empty_limits_.end() ? found->what : "";
}

}  // namespace lathe::core::target
