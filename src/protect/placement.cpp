#include "protect/placement.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "ir/walk.h"
#include "ops/registry.h"
#include "protect/emitter.h"
#include "protect/gates.h"

namespace lathe::core::protect {
namespace {

constexpr std::size_t kLongestChain = 3;
/// What dividing aims for. It is more than the fewest, since a small model's gates may not all lie on one path.
constexpr std::size_t kGatesByDividing = 32;
/// The record keeps a divided weight whole, so the file holds it once more.
constexpr std::uint64_t kMostDividedBytes = 4 << 20;

std::vector<Site> eligible_sites(const Model& model, Random& random) {
  std::vector<Site> sites;
  for_each_node(model.graph(), [&](Node& node) {
    if (std::optional<Site> site = site_at(node, random)) sites.push_back(std::move(*site));
  });
  return sites;
}

/// The axis of the output along which a layer can be computed in parts, each from a part of all its weights.
std::optional<std::int64_t> dividing_axis(const Site& site) {
  const Node& node = *site.head;
  const auto given = std::count_if(node.inputs().begin(), node.inputs().end(), [](Value* v) { return v != nullptr; });
  if (site.nodes.size() != 1 || site.weights.size() + 1 != static_cast<std::size_t>(given)) return std::nullopt;
  if (site.weights.empty() || !is_float(site.weights[0].decoy.type())) return std::nullopt;
  if (node.is(Op::Gemm) || (node.is(Op::Conv) && ops::get_int(node, "group") == 1)) return 1;
  const std::size_t rank = node.output()->rank().value_or(0);
  if (node.is(Op::MatMul) && rank > 0) return static_cast<std::int64_t>(rank) - 1;
  return std::nullopt;
}

/// layer(x, W) = Concat(layer(x, W1), ..., layer(x, Wn)), for the parts of W along the output channels.
void divide(const Site& site, std::int64_t axis, std::int64_t wanted_parts) {
  Node& node = *site.head;
  const std::int64_t channels = site.weights[0].decoy.dims()[site.weights[0].channel_axis];
  const std::int64_t count = std::min(wanted_parts, channels / 2);
  if (count < 2) return;
  const Emitter emit(node.graph(), &node);
  Values parts;
  for (std::int64_t part = 0; part < count; ++part) {
    Ints indices(static_cast<std::size_t>(channels * (part + 1) / count - channels * part / count));
    std::iota(indices.begin(), indices.end(), channels * part / count);
    Values inputs{node.input(0)};
    for (const Weight& weight : site.weights) {
      inputs.push_back(node.graph().add_initializer("", take(*weight.value->constant(), weight.channel_axis, indices)));
    }
    parts.push_back(emit.op(node.op(), inputs, node.attributes()));
    parts.back()->type = Type::tensor(node.output()->element());
  }
  Value* whole = emit.op(Op::Concat, parts, {{"axis", axis}});
  whole->type = node.output()->type;
  replace_site(site, whole);
}

void divide_small_layers(const std::vector<Site>& sites) {
  std::vector<std::pair<const Site*, std::int64_t>> layers;
  std::uint64_t bytes = 0;
  for (const Site& site : sites) {
    const std::optional<std::int64_t> axis = dividing_axis(site);
    if (!axis || bytes + site.weights[0].decoy.byte_size() > kMostDividedBytes) continue;
    bytes += site.weights[0].decoy.byte_size();
    layers.emplace_back(&site, *axis);
  }
  for (const auto& [site, axis] : layers) {
    const std::size_t further_parts = (kGatesByDividing - sites.size() + layers.size() - 1) / layers.size();
    divide(*site, axis, static_cast<std::int64_t>(further_parts) + 1);
  }
}

/// The node that alone reads `value`, as its activation and in the same graph; otherwise null.
Node* follower(const Value& value) {
  Node* user = value.sole_user();
  return user != nullptr && user->input(0) == &value && &user->graph() == &value.graph() ? user : nullptr;
}

/// Layers come first: their decoys have the same operators, and so tell nothing. Activations and pools that follow
/// one join its chain, on both sides alike, as far as that leaves enough nodes for the fewest gates.
std::vector<Site> choose_chains(std::vector<Site> sites, std::size_t target, Random& random) {
  random.shuffle(sites);
  std::stable_partition(sites.begin(), sites.end(), [](const Site& site) { return !site.weights.empty(); });
  std::unordered_map<const Node*, bool> may_join;  // Of the nodes that are in no chain yet.
  for (const Site& site : sites) may_join[site.head] = site.weights.empty();
  std::vector<Site> chains;
  std::size_t covered = 0;
  for (Site& site : sites) {
    if (covered >= target) break;
    if (may_join.erase(site.head) == 0) continue;
    Site& chain = chains.emplace_back(std::move(site));
    const std::size_t gates_owed = kFewestGates - std::min(kFewestGates, chains.size());
    ++covered;
    for (std::size_t length = 1; length < kLongestChain && covered + gates_owed < target; ++length, ++covered) {
      Node* next = follower(*chain.output());
      const auto found = may_join.find(next);
      if (found == may_join.end() || !found->second) break;
      may_join.erase(found);
      chain.nodes.push_back(next);
    }
  }
  return chains;
}

/// A runtime fuses DequantizeLinear, an operator and QuantizeLinear into one integer kernel, which rounds in its own
/// way, only where it finds the three in one graph.
void include_quantization(Site& site) {
  if (Node* before = site.head->input(0)->producer(Op::DequantizeLinear)) site.nodes.insert(site.nodes.begin(), before);
  Node* after = follower(*site.output());
  if (after != nullptr && after->is(Op::QuantizeLinear)) site.nodes.push_back(after);
}

std::vector<Site> in_graph_order(std::vector<Site> sites, const Model& model) {
  std::unordered_map<const Node*, Site*> by_last_node;
  for (Site& site : sites) by_last_node[site.nodes.back()] = &site;
  std::vector<Site> sorted;
  for_each_node(model.graph(), [&](Node& node) {
    if (const auto found = by_last_node.find(&node); found != by_last_node.end()) sorted.push_back(*found->second);
  });
  return sorted;
}

}  // namespace

Placement place_gates(Model& model, double ratio, Random& random) {
  std::vector<Site> sites = eligible_sites(model, random);
  const std::size_t eligible = sites.size();
  const auto share = static_cast<std::size_t>(std::ceil(ratio * static_cast<double>(eligible)));
  const std::size_t covered = std::min(eligible, std::max(share, kFewestGates));
  if (eligible < kFewestGates) {
    divide_small_layers(sites);
    sites = eligible_sites(model, random);
  } else {
    sites = choose_chains(std::move(sites), covered, random);
  }
  for (Site& site : sites) include_quantization(site);
  return {in_graph_order(std::move(sites), model), covered, eligible};
}

}  // namespace lathe::core::protect
