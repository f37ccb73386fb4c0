#include "formats/tensorflow/endpoints.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/failure.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/frames.h"
#include "formats/tensorflow/nodes.h"
#include "ir/dead_code.h"
#include "ir/walk.h"

namespace lathe::core::tensorflow {
namespace {

/// The items of lists such as `x:0[1,3],y:0`.
std::vector<std::string> items_of(const std::vector<std::string>& lists) {
  std::vector<std::string> items;
  bool in_brackets = false;
  for (const std::string& list : lists) {
    for (const std::string_view part : split(list, ',')) {
      if (in_brackets) items.back() += ',';
      (in_brackets ? items.back() : items.emplace_back()) += part;
      in_brackets = items.back().find('[') != std::string::npos && !part.ends_with(']');
    }
  }
  return items;
}

Shape parse_typed_shape(std::string_view item) {
  const auto reject = [item] {
    fail_usage("bad-shape", fmt::format("cannot read the shape in {}", quote(item)), {"write it as in x:0[1,-1,3]"});
  };
  if (!item.ends_with(']')) reject();
  const std::size_t open = item.find('[');
  Shape shape;
  for (std::string_view text : split(item.substr(open + 1, item.size() - open - 2), ',')) {
    while (text.starts_with(' ')) text.remove_prefix(1);
    std::int64_t size = 0;
    const auto parsed = std::from_chars(text.begin(), text.end(), size);
    if (parsed.ec != std::errc{} || parsed.ptr != text.end() || size < -1 || shape.size() == kMaxRank) reject();
    shape.push_back(size < 0 ? Dim() : Dim(size));
  }
  return shape;
}

Endpoint named_endpoint(const std::string& item, const std::vector<Endpoint>& signature, const NodeList& nodes) {
  const std::string name = item.substr(0, item.find('['));
  const Reference reference = parse_reference(name);
  const std::string tensor = fmt::format("{}:{}", reference.node, reference.index);
  auto known = std::find_if(signature.begin(), signature.end(), [&](const Endpoint& e) { return e.name == name; });
  if (known == signature.end()) {
    known = std::find_if(signature.begin(), signature.end(), [&](const Endpoint& e) { return e.tensor == tensor; });
  }
  Endpoint endpoint = known != signature.end() ? *known : Endpoint{tensor, tensor, std::nullopt};
  if (name.size() < item.size()) endpoint.shape = parse_typed_shape(item);
  if (known == signature.end() &&
      (nodes.find(reference.node) == nullptr || reference.is_control || !reference.argument.empty())) {
    std::vector<std::string_view> names;
    for (const Endpoint& other : signature) names.push_back(other.name);
    for (const NodeDef& node : nodes.nodes) names.push_back(node.name);
    fail_usage("unknown-tensor", fmt::format("the graph has no tensor {}", quote(name)),
               suggest(reference.node, names));
  }
  return endpoint;
}

std::vector<Endpoint> named_side(const std::vector<std::string>& lists, const std::vector<Endpoint>& signature,
                                 const NodeList& nodes) {
  std::vector<Endpoint> endpoints;
  for (const std::string& item : items_of(lists)) {
    Endpoint endpoint = named_endpoint(item, signature, nodes);
    if (std::any_of(endpoints.begin(), endpoints.end(), [&](const Endpoint& e) { return e.name == endpoint.name; })) {
      fail_usage("duplicate-name", fmt::format("{} is named twice", quote(endpoint.name)));
    }
    endpoints.push_back(std::move(endpoint));
  }
  return endpoints;
}

/// What builds, trains or saves a model gives results that nobody reads, too.
bool is_machinery(const Node& node) {
  return changes_state(node) || node.type().starts_with("Restore") || node.type().ends_with("Summary");
}

/// How many of TF1's loops and branches a node enters or, if negative, leaves.
int nesting_step(const Node& node) {
  if (is_enter(node) || (is_switch(node) && producer_of(node.input(1), {"LoopCond"}) == nullptr)) return 1;
  return is_exit(node) || (is_merge(node) && node.attribute(kBackEdgeAttribute) == nullptr) ? -1 : 0;
}

struct Position {
  bool follows_input = false;
  int nesting = 0;
};

std::vector<Position> positions_in(const Graph& graph) {
  std::vector<Position> positions(graph.model().node_id_limit());
  for (const Node* node : topological_order(graph).nodes) {
    Position& position = positions[node->id()];
    position.follows_input = is_placeholder(*node);
    for (const Value* input : node->inputs()) position.follows_input |= input != nullptr && input->is_input();
    for (const Node* before : predecessors(*node)) {
      position.follows_input |= positions[before->id()].follows_input;
      position.nesting = std::max(position.nesting, positions[before->id()].nesting);
    }
    position.nesting += nesting_step(*node);
  }
  return positions;
}

enum class Likelihood { None, Constant, Leftover, Result, Declared };

Likelihood likelihood(const Node& node, const Position& position) {
  if (node.type() == "_Retval") return node.input(0) != nullptr ? Likelihood::Declared : Likelihood::None;
  if (node.outputs().empty() || !node.is_unused() || is_machinery(node) || position.nesting > 0)
    return Likelihood::None;
  if (node.output()->type.kind == Type::Kind::Opaque) return Likelihood::None;
  if (!position.follows_input || is_placeholder(node)) return Likelihood::Constant;
  // A loop has an exit for its counter and for each TensorArray, wanted or not.
  const bool is_leftover = is_exit(node) || (node.type() == "Identity" && node.name().ends_with("/pred_id")) ||
                           node.type() == "TensorArraySizeV3" || !node.details().control_outputs.empty();
  return is_leftover ? Likelihood::Leftover : Likelihood::Result;
}

void add_outputs_of(Graph& graph, const Node& node) {
  Values results = node.type() == "_Retval" ? node.inputs() : node.outputs();
  if (node.type() == "Merge" || node.type().starts_with("FusedBatchNorm")) results.resize(1);
  for (Value* result : results) {
    if (result->type.kind == Type::Kind::Opaque) continue;
    graph.add_output(result, result->is_output() ? fmt::format("{}:0", node.name()) : std::string(result->name()));
  }
}

void make_input(Value& tensor, std::string_view name, const std::optional<Shape>& shape) {
  Type type = tensor.type;
  if (shape && type.is_tensor()) type.shape = shape;
  Value* input = tensor.graph().add_input(name, type);
  input->edit_details() = tensor.details();
  tensor.replace_uses_with(input);
}

std::string describe(std::string_view name, const Type& type) {
  return fmt::format("{} {}", printable(name), to_string(type));
}

}  // namespace

Endpoints named_endpoints(const Endpoints& signature, const LoadOptions& options, const NodeList& nodes) {
  Endpoints endpoints{named_side(options.inputs, signature.inputs, nodes),
                      named_side(options.outputs, signature.outputs, nodes)};
  if (endpoints.outputs.empty()) endpoints.outputs = signature.outputs;
  for (const Endpoint& input : signature.inputs) {
    const auto same = [&](const Endpoint& named) { return named.tensor == input.tensor; };
    if (std::any_of(endpoints.inputs.begin(), endpoints.inputs.end(), same)) continue;
    endpoints.inputs.push_back(input);
    endpoints.inputs.back().only_if_used = !options.inputs.empty() || !options.outputs.empty();
  }
  return endpoints;
}

void feed_tensors(const std::vector<Feed>& feeds) {
  for (const Feed& feed : feeds) {
    if (feed.tensor->is_used() || !feed.endpoint->only_if_used)
      make_input(*feed.tensor, feed.endpoint->name, feed.endpoint->shape);
  }
  for (const Feed& feed : feeds) erase_dead_from(feed.tensor->producer());
}

void add_placeholder_inputs(Graph& graph) {
  const std::vector<bool> reached = reached_nodes(graph);
  for (Node* node : graph.nodes()) {
    if (!is_placeholder(*node) || node->outputs().empty() || !reached[node->id()] || node->is_unused()) continue;
    make_input(*node->output(), node->output()->name(), std::nullopt);
    // A faulty placeholder has the outputs that others read.
    if (node->is_unused()) graph.erase(*node);
  }
}

void find_outputs(Graph& graph) {
  const std::vector<Position> positions = positions_in(graph);
  Likelihood best = Likelihood::Constant;
  std::vector<const Node*> chosen;
  for (const Node* node : graph.nodes()) {
    const Likelihood found = likelihood(*node, positions[node->id()]);
    if (found > best) chosen.clear();
    best = std::max(best, found);
    if (found == best) chosen.push_back(node);
  }
  if (best == Likelihood::Declared) {
    std::stable_sort(chosen.begin(), chosen.end(),
                     [](const Node* a, const Node* b) { return a->get_int("index", 0) < b->get_int("index", 0); });
  }
  for (const Node* node : chosen) add_outputs_of(graph, *node);
}

std::string describe_inputs(const Graph& graph) {
  std::vector<std::string> parts;
  for (const Value* input : graph.inputs()) parts.push_back(describe(input->name(), input->type));
  return parts.empty() ? "none" : join(parts, ", ");
}

std::string describe_outputs(const Graph& graph) {
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) parts.push_back(printable(graph.output_label(i).name));
  return parts.empty() ? "none" : join(parts, ", ");
}

}  // namespace lathe::core::tensorflow
