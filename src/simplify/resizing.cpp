// Each node is inferred at the new sizes in turn. Where a constant no longer fits, the old and new shapes of the values
// before it tell what it stood for.

#include "simplify/resizing.h"

#include <algorithm>
#include <map>

#include "ir/walk.h"
#include "ops/axes.h"
#include "ops/builder.h"
#include "ops/ops.h"

namespace lathe::core::simplify {
namespace {

std::int64_t product_of(std::span<const std::int64_t> sizes) {
  return element_count(to_shape({sizes.begin(), sizes.end()})).number().value_or(0);
}

/// A value's rank, and one of its axes.
using Position = std::pair<std::size_t, std::size_t>;
constexpr Position kAnywhere = {0, 0};

class Resizer {
 public:
  explicit Resizer(const Model& model) : old_(model.value_id_limit()) {
    const auto note = [&](const Values& values) {
      for (const Value* value : values) {
        if (value != nullptr) old_[value->id()] = value->type.static_dims();
      }
    };
    note(model.graph().inputs());
    note(model.graph().initializers());
    for (const Node* node : model.graph().nodes()) note(node->outputs());
  }

  void learn_from(const Values& values) {
    for (const Value* value : values) {
      const Ints* before = old_dims(value);
      const auto after = before != nullptr ? value->type.static_dims() : std::nullopt;
      if (!after || after->size() != before->size() || *after == *before) continue;
      for (std::size_t first = 0; first < after->size(); ++first) {
        for (std::size_t end = first + 1; end <= after->size(); ++end) {
          const auto run = [&](const Ints& dims) { return Ints(&dims[first], dims.data() + end); };
          if (run(*before) == run(*after)) continue;
          became_[{run(*before), Position(after->size(), first)}] = run(*after);
          became_[{run(*before), kAnywhere}] = run(*after);
        }
      }
    }
  }

  bool repair(Node& node) const {
    const std::size_t port = node.is(Op::Resize) ? 3 : node.is(Op::Slice) ? 2 : 1;
    const Ints* before = old_dims(node.input(0));
    const Ints* result = old_dims(node.output());
    if (before == nullptr || result == nullptr || node.input(port) == nullptr) return false;
    const auto after = node.input(0)->type.static_dims();
    const auto stated = node.input(port)->constant() != nullptr ? node.input(port)->constant_ints() : std::nullopt;
    if (!after || !stated || after->size() != before->size()) return false;
    Ints wanted = *stated;
    if (node.is(Op::Reshape) && *after != *before) {
      wanted = regrouped(*before, *after, *result, *stated);
    } else if (node.is(Op::Expand) || node.is(Op::Resize)) {
      const Ints sizes = stretched(*before, *after, *result), axes = node.get_ints("axes");
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        const std::int64_t from_end = static_cast<std::int64_t>(i) - std::ssize(wanted);
        const auto axis = ops::front_axis(i < axes.size() ? axes[i] : from_end, result->size());
        if (axis && wanted[i] == (*result)[*axis]) wanted[i] = sizes[*axis];
      }
    } else if (node.is(Op::Slice)) {
      const Ints axes = ops::ints_of(node, "axes", 3).value_or(Ints());
      for (std::size_t i = 0; i < wanted.size(); ++i) {
        const auto axis = ops::front_axis(i < axes.size() ? axes[i] : static_cast<std::int64_t>(i), before->size());
        if (axis && wanted[i] == (*before)[*axis]) wanted[i] = (*after)[*axis];
      }
    }
    if (wanted == *stated) return false;
    const Tensor sizes = Tensor::from_ints(node.input(port)->element(), {std::ssize(wanted)}, wanted);
    node.set_input(port, ops::Builder(node.graph()).constant(sizes));
    return true;
  }

 private:
  const Ints* old_dims(const Value* value) const {
    if (value == nullptr || value->id() >= old_.size()) return nullptr;
    const std::optional<Ints>& dims = old_[value->id()];
    return dims ? &*dims : nullptr;
  }

  /// What the axes `first` to `end` of `dims` have become. Where sizes are equal, only their position tells them apart.
  Ints successor_of(const Ints& dims, std::size_t first, std::size_t end) const {
    const Ints sizes(dims.data() + first, dims.data() + end);
    auto found = became_.find({sizes, Position(dims.size(), first)});
    if (found == became_.end()) found = became_.find({sizes, kAnywhere});
    return found != became_.end() ? found->second : sizes;
  }

  /// The new result of an Expand or a Resize. An axis that it left alone follows the input, and the others follow an
  /// earlier value, together if one had them all.
  Ints stretched(const Ints& before, const Ints& after, const Ints& result) const {
    Ints sizes = result;
    std::vector<std::size_t> others;
    for (std::size_t axis = 0; axis < result.size(); ++axis) {
      const std::size_t from_end = result.size() - axis;
      if (from_end <= before.size() && result[axis] == before[before.size() - from_end]) {
        sizes[axis] = after[after.size() - from_end];
      } else if (result[axis] > 1) {
        others.push_back(axis);
      }
    }
    if (others.empty()) return sizes;
    const std::size_t first = others.front();
    const Ints run = successor_of(result, first, others.back() + 1);
    const bool was_seen = !std::equal(run.begin(), run.end(), result.data() + first);
    for (const std::size_t axis : others)
      sizes[axis] = was_seen ? run[axis - first] : successor_of(result, axis, axis + 1).front();
    return sizes;
  }

  /// Axes of the input and of the result that hold the same elements form a group, which must go on doing so.
  Ints regrouped(const Ints& before, const Ints& after, const Ints& result, const Ints& stated) const {
    if (product_of(before) == 0 || product_of(before) != product_of(result) || result.size() != stated.size())
      return stated;
    Ints sizes;
    for (std::size_t in = 0, out = 0; in < before.size() && out < result.size();) {
      std::size_t in_end = in + 1, out_end = out + 1;
      const auto inputs = [&](const Ints& dims) { return product_of(std::span(dims).subspan(in, in_end - in)); };
      const auto outputs = [&] { return Ints(&result[out], result.data() + out_end); };
      while (inputs(before) != product_of(outputs())) ++(inputs(before) < product_of(outputs()) ? in_end : out_end);
      if (in_end == before.size() || out_end == result.size())
        std::tie(in_end, out_end) = std::pair(before.size(), result.size());
      const Ints group = filled(result, out, inputs(after), std::span(stated).subspan(out, out_end - out));
      sizes.insert(sizes.end(), group.begin(), group.end());
      std::tie(in, out) = std::pair(in_end, out_end);
    }
    return sizes.size() == result.size() ? sizes : stated;
  }

  /// Sizes for `count` elements in the `stated` axes of `result`, which begin at `start`: those that the same axes of
  /// an earlier value became; or else one axis takes the change, that of the target's -1 or the first.
  Ints filled(const Ints& result, std::size_t start, std::int64_t count, std::span<const std::int64_t> stated) const {
    Ints sizes(result.data() + start, result.data() + start + stated.size());
    if (product_of(sizes) == count) return sizes;
    const auto is_long = [](std::int64_t size) { return size != 1; };
    const auto first = std::ranges::find_if(sizes, is_long);
    if (first != sizes.end()) {
      const auto axis_at = [&](Ints::iterator at) { return start + static_cast<std::size_t>(at - sizes.begin()); };
      const auto end = std::find_if(sizes.rbegin(), sizes.rend(), is_long).base();
      const Ints seen = successor_of(result, axis_at(first), axis_at(end));
      if (product_of(seen) == count) {
        std::ranges::copy(seen, first);
        return sizes;
      }
    }
    const auto rest = std::ranges::find(stated, -1);
    std::int64_t& free = rest != stated.end()   ? sizes[static_cast<std::size_t>(rest - stated.begin())]
                         : first != sizes.end() ? *first
                                                : sizes.front();
    const std::int64_t others = product_of(sizes) / free;
    if (count % others == 0) free = count / others;
    return sizes;
  }

  std::vector<std::optional<Ints>> old_;              // By value id.
  std::map<std::pair<Ints, Position>, Ints> became_;  // What neighbouring sizes have last become.
};

}  // namespace

std::size_t resize_inputs(Model& model, bool distinct_dims, const std::function<void()>& change) {
  Graph& graph = model.graph();
  for_each_graph(graph, sort_nodes);
  ops::infer_model(model, distinct_dims);
  Resizer resizer(model);
  change();
  resizer.learn_from(graph.inputs());
  std::size_t repaired = 0;
  for (Node* node : graph.nodes()) {
    repaired += resizer.repair(*node) ? 1 : 0;
    ops::forget(*node);
    ops::infer(*node);
    resizer.learn_from(node->outputs());
  }
  return repaired;
}

}  // namespace lathe::core::simplify
