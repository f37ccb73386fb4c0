// A chain of Reshapes and Transposes cuts the axes of its input into factors, reorders those, and joins them again.
// Following the factors tells when fewer nodes do the same.

#include <algorithm>
#include <utility>

#include "ops/axes.h"
#include "ops/ops.h"
#include "rewrite/reshaping.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

constexpr std::size_t kLongestChain = 8;
constexpr std::size_t kMostSymbols = 4;

using Shapes = SmallVector<Shape, 4>;
using Chain = std::span<Node* const>;

bool is_view(const Node& node) {
  return node.is(Op::Transpose) || (ops::has_trait(node.op(), ops::kReshapes) && !node.is(Op::Identity));
}

/// Groups of factors, each given by its index in `sizes`.
using Groups = SmallVector<Ints, 6>;

/// The factors of the input's axes, and of the current ones. An axis of size 1 has none.
struct Factoring {
  Shape sizes;
  Groups input;
  Groups current;

  explicit Factoring(const Shape& shape) {
    for (const Dim& dim : shape) {
      input.push_back(dim == 1 ? Ints() : Ints{std::ssize(sizes)});
      if (dim != 1) sizes.push_back(dim);
    }
    current = input;
  }

  static Ints flat(const Groups& groups) {
    Ints all;
    for (const Ints& group : groups) all.insert(all.end(), group.begin(), group.end());
    return all;
  }

  /// False where the new axes cut across factors.
  bool reshape(const Shape& shape) {
    Ints pending = flat(current);
    std::reverse(pending.begin(), pending.end());
    current.clear();
    for (Dim wanted : shape) {
      Ints& group = current.emplace_back();
      while (wanted != 1) {
        if (pending.empty()) return false;
        const std::int64_t factor = group.emplace_back(pending.back());
        const Dim size = sizes[static_cast<std::size_t>(factor)];
        if (const Dim rest = exact_div(wanted, size); rest.is_known()) {
          wanted = rest;
          pending.pop_back();
          continue;
        }
        const Dim minor = exact_div(size, wanted);
        if (!minor.is_known()) return false;
        sizes[static_cast<std::size_t>(factor)] = std::exchange(wanted, 1);
        pending.back() = std::ssize(sizes);
        sizes.push_back(minor);
        for (Ints& axis : input) {
          if (const auto at = std::find(axis.begin(), axis.end(), factor); at != axis.end())
            axis.insert(at + 1, pending.back());
        }
      }
    }
    return pending.empty();
  }

  Shape shape_of(const Groups& groups) const {
    Shape shape;
    for (const Ints& group : groups) shape.push_back(element_count(ops::permuted(sizes, group)));
    return shape;
  }
};

/// The order of `groups` in which their factors run as in `order`; nothing if one is torn apart. Groups without
/// factors go where `like` has such, if it has as many, and otherwise first.
std::optional<Ints> arrangement(const Groups& groups, const Groups& like) {
  const Ints order = Factoring::flat(like);
  const auto position = [&](std::int64_t index) {
    const Ints& group = groups[static_cast<std::size_t>(index)];
    return group.empty() ? -1 : std::find(order.begin(), order.end(), group.front()) - order.begin();
  };
  Ints perm = ops::all_axes(groups.size());
  std::stable_sort(perm.begin(), perm.end(), [&](std::int64_t a, std::int64_t b) { return position(a) < position(b); });
  if (Factoring::flat(ops::permuted(groups, perm)) != order) return std::nullopt;
  const auto empties = std::count(groups.begin(), groups.end(), Ints());
  if (like.size() != groups.size() || std::count(like.begin(), like.end(), Ints()) != empties) return perm;
  Ints placed;
  auto empty = perm.begin();
  auto full = perm.begin() + empties;
  for (const Ints& group : like) placed.push_back(group.empty() ? *empty++ : *full++);
  return placed;
}

/// What running a chain gives for some sizes.
struct Run {
  enum { Works, Fails, Unknown } outcome = Works;
  Shapes shapes;  // Of the input, and after each node.
};

using Substitution = std::function<Dim(const Dim&)>;

Shape substituted(Shape shape, const Substitution& sizes) {
  for (Dim& dim : shape) dim = dim.substitute(sizes);
  return shape;
}

/// A Reshape, where each entry of its target is known to be 0, -1 or positive.
void run_reshape(const Node& node, Shape target, Run& run) {
  const Shape& input = run.shapes.back();
  for (std::size_t i = 0; i < target.size(); ++i) {
    if (target[i] == 0 && ops::get_int(node, "allowzero") == 0) {
      if (i >= input.size()) run.outcome = Run::Fails;
      if (i < input.size()) target[i] = input[i];
    } else if (target[i] != 0 && target[i] != -1 && !at_most(1, target[i])) {
      run.outcome = Run::Unknown;
      return;
    }
  }
  if (const auto open = std::find(target.begin(), target.end(), Dim(-1));
      open != target.end() && run.outcome == Run::Works) {
    *open = 1;
    const Dim others = element_count(target);
    *open = exact_div(element_count(input), others);
    if (!open->is_known())
      run.outcome = others == 0 && ops::get_int(node, "allowzero") == 0 ? Run::Fails : Run::Unknown;
  }
  if (run.outcome == Run::Works && never_equal(element_count(target), element_count(input))) run.outcome = Run::Fails;
  run.shapes.push_back(std::move(target));
}

Run run_chain(Chain chain, const Substitution& sizes) {
  Run run{.shapes = {substituted(*chain.front()->input(0)->shape(), sizes)}};
  for (std::size_t i = 0; i < chain.size() && run.outcome == Run::Works; ++i) {
    const Node& node = *chain[i];
    const auto target = node.is(Op::Reshape) ? ops::values_of(*node.input(1)) : std::nullopt;
    if (node.is(Op::Transpose)) {
      run.shapes.push_back(ops::permuted(run.shapes.back(), *ops::perm_of(node)));
    } else if (target) {
      run_reshape(node, substituted(*target, sizes), run);
    } else {
      run.outcome = Run::Unknown;
    }
  }
  return run;
}

/// Inference gives up on a computed target that may be 0, since a 0 copies a dimension. Here each symbol is taken as
/// positive, and each choice of symbols that are 0 is then shown to fail or to end in the same shape.
std::optional<Shapes> shapes_by_cases(Chain chain) {
  Shape symbols;
  const auto index_of = [&](const Dim& symbol) {
    return std::find(symbols.begin(), symbols.end(), symbol) - symbols.begin();
  };
  Run usual = run_chain(chain, [&](const Dim& symbol) {
    if (index_of(symbol) == std::ssize(symbols)) symbols.push_back(symbol);
    return symbol + 1;
  });
  if (usual.outcome != Run::Works || symbols.size() > kMostSymbols) return std::nullopt;
  for (Shape& shape : usual.shapes) shape = substituted(shape, [](const Dim& symbol) { return symbol - 1; });
  for (unsigned zeros = 1; zeros < 1U << symbols.size(); ++zeros) {
    const Substitution sizes = [&](const Dim& symbol) {
      return (zeros >> index_of(symbol) & 1U) != 0 ? Dim(0) : symbol + 1;
    };
    const Run run = run_chain(chain, sizes);
    if (run.outcome == Run::Fails) continue;
    if (run.outcome == Run::Unknown || run.shapes.back() != substituted(usual.shapes.back(), sizes))
      return std::nullopt;
  }
  return usual.shapes;
}

std::optional<Factoring> follow(Chain chain, const Shapes& shapes) {
  Factoring factoring(shapes.front());
  for (std::size_t i = 0; i < chain.size(); ++i) {
    if (chain[i]->is(Op::Transpose)) {
      factoring.current = ops::permuted(factoring.current, *ops::perm_of(*chain[i]));
    } else if (!factoring.reshape(shapes[i + 1])) {
      return std::nullopt;
    }
  }
  return factoring;
}

/// Reshape to `before`, Transpose by `perm`, Reshape to the result; each only if it does something.
struct Plan {
  Shape before;
  Ints perm;

  std::size_t length(const Shape& input, const Shape& result) const {
    if (ops::is_identity(perm)) return input != result ? 1 : 0;
    return (before != input ? 1U : 0U) + 1 + (ops::permuted(before, perm) != result ? 1 : 0);
  }
};

std::vector<Plan> plans_for(const Factoring& f) {
  const Ints from = Factoring::flat(f.input);
  const Ints to = Factoring::flat(f.current);
  if (from == to) return {{f.shape_of(f.input), {}}};
  std::vector<Plan> plans;
  if (const auto perm = arrangement(f.input, f.current)) plans.push_back({f.shape_of(f.input), *perm});
  if (const auto back = arrangement(f.current, f.input))
    plans.push_back({f.shape_of(ops::permuted(f.current, *back)), ops::inverse(*back)});
  // In general, the axes to move are the longest runs of factors that stay together.
  Groups runs;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const auto at = std::find(to.begin(), to.end(), from[i]);
    if (i == 0 || at == to.begin() || *(at - 1) != from[i - 1]) runs.emplace_back();
    runs.back().push_back(from[i]);
  }
  plans.push_back({f.shape_of(runs), *arrangement(runs, {to})});
  return plans;
}

/// Whether a Reshape and a Transpose, in either order, both have work that the other cannot do: the one changes the
/// rank, and the other exchanges axes whose size is not 1. Attention has such a pair for each operand.
bool is_shortest_pair(Chain chain) {
  if (chain.size() != 2 || chain[0]->is(Op::Transpose) == chain[1]->is(Op::Transpose)) return false;
  if (chain[0]->input(0)->rank() == chain[1]->output()->rank()) return false;
  const Node& transpose = *chain[chain[0]->is(Op::Transpose) ? 0 : 1];
  Ints long_axes = *ops::perm_of(transpose);
  erase_if(long_axes, [&](std::int64_t axis) { return (*transpose.input(0)->shape())[axis] == 1; });
  return !ops::is_identity(long_axes);
}

bool shorten(Chain chain, Rewriter& rewriter) {
  if (is_shortest_pair(chain)) return false;
  Value* x = chain.front()->input(0);
  Shapes shapes{*x->shape()};
  for (const Node* node : chain) shapes.push_back(*node->output()->shape());
  auto factoring = follow(chain, shapes);
  const auto has_anonymous = [](const Dim& dim) { return dim.has_anonymous(); };
  if (!factoring && std::any_of(shapes.back().begin(), shapes.back().end(), has_anonymous)) {
    if (auto by_cases = shapes_by_cases(chain)) factoring = follow(chain, shapes = std::move(*by_cases));
  }
  if (!factoring) return false;
  for (const Plan& plan : plans_for(*factoring)) {
    if (plan.length(shapes.front(), shapes.back()) >= chain.size()) continue;
    Value* y = rewrite::reshaped(rewriter, *x, plan.before);
    if (y != nullptr) y = rewrite::reshaped(rewriter, *rewriter.transpose(y, plan.perm), shapes.back());
    if (y != nullptr) return rewriter.replace(*chain.back(), y);
  }
  return false;
}

bool shorten_chain(Node& last, Rewriter& rewriter) {
  SmallVector<Node*, kLongestChain> chain;
  for (Node* node = &last; node != nullptr && is_view(*node) && chain.size() < kLongestChain;) {
    const Value* input = node->input(0);
    if (input == nullptr || input->shape() == nullptr || node->output() == nullptr ||
        node->output()->shape() == nullptr)
      break;
    if (node->is(Op::Transpose) ? !ops::perm_of(*node) : node->is(Op::Reshape) && node->input(1) == nullptr) break;
    chain.insert(chain.begin(), node);
    node = input->uses().size() == 1 && &input->graph() == &last.graph() ? input->producer() : nullptr;
  }
  const auto transposes = [](const Node* node) { return node->is(Op::Transpose); };
  for (Chain rest = chain; rest.size() > 1 && std::any_of(rest.begin(), rest.end(), transposes);
       rest = rest.subspan(1)) {
    if (shorten(rest, rewriter)) return true;
  }
  return false;
}

}  // namespace

Rewrite view_chains() {
  return {
      "view-chain",     "A chain of Reshapes and Transposes becomes the shortest that does the same", Math::Exact,
      Phase::Structure, {Op::Transpose, Op::Reshape, Op::Flatten, Op::Squeeze, Op::Unsqueeze},        shorten_chain};
}

}  // namespace lathe::core::simplify
