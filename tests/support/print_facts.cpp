// Tells the Python tests what is inferred of a model, which no public function does. facts.py is the other side.
//
// Each line of the input is JSON: a `path`, and `feeds`, each with the shapes of the inputs by name. The answer is JSON
// and then an empty line: for each value that a node of the main graph gives, its ranges, and for each feed its shape
// and its elements, with null for what is not known. Without `feeds`, the answer lists how each node, input and output
// uses its operator, for the script that writes a target's table.

#include <iostream>
#include <map>
#include <string>

#include "analysis/ranges.h"
#include "base/json.h"
#include "formats/formats.h"
#include "ir/walk.h"
#include "ops/ops.h"
#include "ops/signature.h"
#include "target/usage.h"

namespace lathe::core {
namespace {

/// JSON has no infinity.
Json bound(double number) { return std::isinf(number) ? Json(number > 0 ? "inf" : "-inf") : Json(number); }

Json describe(const analysis::Range& range) {
  return std::vector<Json>{bound(range.low), bound(range.high), range.may_be_nan};
}

using Sizes = std::map<std::string, std::int64_t>;  // By the text of their symbols.

Sizes sizes_of(const Graph& graph, const Json& feed) {
  Sizes sizes;
  for (const Value* input : graph.inputs()) {
    const std::vector<Json> dims = feed[input->name()].items();
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      sizes[to_string(input->shape()->at(axis))] = static_cast<std::int64_t>(dims[axis].number());
    }
  }
  return sizes;
}

Json evaluated(const std::optional<Shape>& dims, const Sizes& sizes) {
  if (!dims) return {};
  const auto size_of = [&](const Dim& symbol) {
    const auto found = sizes.find(to_string(symbol));
    return found != sizes.end() ? Dim(found->second) : Dim();
  };
  Json list = Json::array();
  for (const Dim& dim : *dims) list.push(dim.substitute(size_of).number());
  return list;
}

Json usage_in(const Model& model) {
  Json answer = Json::array();
  const auto add = [&](std::string_view op, const std::vector<std::string>& usage) {
    answer.push(Json::object({{"op", op}, {"usage", usage}}));
  };
  for (const Value* input : model.graph().inputs()) add(target::kModelInput, target::usage_of(*input));
  for (const Value* output : model.graph().outputs()) add(target::kModelOutput, target::usage_of(*output));
  for_each_node(model.graph(), [&](const Node& node) {
    if (ops::find_signature(node) != nullptr) add(node.type(), target::usage_of(node));
  });
  return answer;
}

Json facts_of(const Json& request) {
  const auto model = formats::read(request["path"].text());
  model->premises.empty_inputs = true;
  ops::infer_model(*model);
  if (request["feeds"].items().empty()) return usage_in(*model);
  std::vector<Sizes> feeds;
  for (const Json& feed : request["feeds"].items()) feeds.push_back(sizes_of(model->graph(), feed));
  analysis::Ranges proven;
  analysis::Ranges assumed(analysis::Assume::OrdinarySizes);
  Json answer = Json::object();
  for (const Node* node : model->graph().nodes()) {
    for (const Value* value : node->outputs()) {
      if (value == nullptr) continue;
      Json shapes = Json::array();
      Json elements = Json::array();
      for (const Sizes& sizes : feeds) {
        shapes.push(evaluated(value->type.shape, sizes));
        elements.push(evaluated(value->shape_values ? std::optional(*value->shape_values) : std::nullopt, sizes));
      }
      answer.set(value->name(), Json::object({{"type", static_cast<int>(value->element())},
                                              {"proven", describe(proven.of(*value))},
                                              {"assumed", describe(assumed.of(*value))},
                                              {"shapes", shapes},
                                              {"elements", elements}}));
    }
  }
  return answer;
}

}  // namespace
}  // namespace lathe::core

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << lathe::core::facts_of(lathe::core::Json::parse(line).value()).dump() << "\n" << std::endl;
  }
}
