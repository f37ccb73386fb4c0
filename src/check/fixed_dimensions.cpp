// Dimensions that an input declares dynamic, and that a node takes at one size only. A traced export leaves them so.

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "check/findings.h"
#include "ops/axes.h"
#include "ops/ops.h"

namespace lathe::core::check {
namespace {

struct DynamicDimension {
  Dim symbol;
  std::string label;
  std::size_t position;  // Among the dynamic dimensions of the inputs.
};

/// By the hash of the symbol.
using DynamicDimensions = std::unordered_map<std::uint64_t, DynamicDimension>;

DynamicDimensions dynamic_dimensions(const Graph& graph) {
  DynamicDimensions found;
  for (const Value* input : graph.inputs()) {
    for (std::size_t axis = 0; axis < input->rank().value_or(0); ++axis) {
      const Dim& dim = (*input->shape())[axis];
      if (!dim.is_known() || dim.is_number()) continue;
      const std::optional<std::string_view> name = dim.name();
      std::string label = name ? std::string(*name) : fmt::format("axis {} of {}", axis, input->name());
      found.insert({dim.hash(), {dim, std::move(label), found.size()}});
    }
  }
  return found;
}

/// Those that take part in `expression`, in the order of the inputs.
std::vector<DynamicDimension> dimensions_in(const Dim& expression, const DynamicDimensions& dimensions) {
  std::vector<DynamicDimension> found;
  expression.substitute([&](const Dim& symbol) {
    const auto known = dimensions.find(symbol.hash());
    if (known != dimensions.end() &&
        std::ranges::count(found, known->second.position, &DynamicDimension::position) == 0)
      found.push_back(known->second);
    return Dim(1);
  });
  std::ranges::sort(found, {}, &DynamicDimension::position);
  return found;
}

/// Differences of sizes that must be 0 for the node to run.
Shape demands_of(const Node& node) {
  const Shape* first = node.input(0) != nullptr ? node.input(0)->shape() : nullptr;
  if (first == nullptr) return {};
  if (node.is(Op::Reshape) && node.output() != nullptr && node.output()->shape() != nullptr) {
    return {element_count(*first) - element_count(*node.output()->shape())};
  }
  Shape demands;
  const auto joined = node.is(Op::Concat) ? ops::front_axis(node.get_int("axis", 0), first->size()) : std::nullopt;
  for (std::size_t axis = 0; joined && axis < first->size(); ++axis) {
    if (axis == *joined) continue;
    for (const Value* other : node.inputs()) {
      if (other != nullptr && other->rank() == first->size())
        demands.push_back((*first)[axis] - (*other->shape())[axis]);
    }
  }
  return demands;
}

/// The size of `symbol` at which a difference that is linear in it is 0, with all other symbols at `others`.
std::optional<std::int64_t> root_of(const Dim& difference, const Dim& symbol, std::int64_t others) {
  constexpr std::int64_t kFar = 1009;
  const auto at = [&](std::int64_t size) {
    return difference.substitute([&](const Dim& each) { return Dim(each == symbol ? size : others); });
  };
  const Dim slope = at(2) - at(1);
  if (!slope.is_number() || slope == 0 || !(at(kFar) - at(1) == slope * (kFar - 1))) return std::nullopt;
  const std::optional<std::int64_t> root = (1 - floor_div(at(1), slope)).number();
  return root && *root > 0 && at(*root) == 0 ? root : std::nullopt;
}

}  // namespace

void check_fixed_dimensions(const Model& model, Findings& findings) {
  if (model.format != Format::Onnx) return;
  DynamicDimensions unreported = dynamic_dimensions(model.graph());
  // Only the main graph: a branch may well be there for one size.
  for (const Node* node = model.graph().first_node(); node != nullptr; node = node->next()) {
    for (const Dim& difference : demands_of(*node)) {
      if (!difference.is_known() || difference.is_number()) continue;
      for (const DynamicDimension& dimension : dimensions_in(difference, unreported)) {
        const auto size = root_of(difference, dimension.symbol, 3);
        if (!size || size != root_of(difference, dimension.symbol, 10)) continue;
        unreported.erase(dimension.symbol.hash());
        findings.add(Grade::Hazard, "fixed-dimension",
                     fmt::format("the dimension {} is declared dynamic, but the model runs only where it is {}",
                                 quote(dimension.label), *size),
                     *node, {"export the model with that dimension dynamic, or fix it with --input-shape"});
      }
    }
  }
}

}  // namespace lathe::core::check
