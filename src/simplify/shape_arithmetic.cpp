// Exporters work out the same sizes again in each layer. Inference knows them as expressions, so each is computed
// once, and read straight from the earliest tensor that has it, as a rule an input of the model.

#include <algorithm>
#include <unordered_map>

#include "base/hash.h"
#include "ir/walk.h"
#include "simplify/passes.h"

namespace lathe::core::simplify {
namespace {

/// Of the values that share a hash or a dimension, so many are remembered; those of finished subgraphs make way.
constexpr std::size_t kRemembered = 8;

class Sizes {
 public:
  explicit Sizes(Rewriter& rewriter) : rewriter_(rewriter) {}

  bool simplify(Graph& graph) {
    sort_nodes(graph);
    for (Value* input : graph.inputs()) offer_dims(input);
    bool changed = false;
    for (Node* node : graph.nodes()) {
      for (Graph* inner : node->subgraphs()) changed |= simplify(*inner);
      if (node->is(Op::Shape) && node->input(0) != nullptr) offer_dims(node->input(0));
      if (node->outputs().size() == 1 && is_computed_size(node->output())) changed |= simplify(*node);
    }
    return changed;
  }

 private:
  using Memory = std::unordered_map<std::uint64_t, Values>;

  static bool is_computed_size(const Value* value) {
    if (value == nullptr || !value->is_used() || !value->shape_values || to_numbers(*value->shape_values)) return false;
    return std::all_of(value->shape_values->begin(), value->shape_values->end(),
                       [](const Dim& dim) { return dim.is_known(); });
  }

  static void remember(Values& list, Value* value) {
    erase_if(list, [&](const Value* old) {
      return !old->graph().encloses(value->graph()) && !value->graph().encloses(old->graph());
    });
    if (list.size() < kRemembered && std::count(list.begin(), list.end(), value) == 0) list.push_back(value);
  }

  void offer_dims(Value* tensor) {
    if (!tensor->type.is_tensor() || tensor->shape() == nullptr) return;
    for (const Dim& dim : *tensor->shape()) {
      if (!dim.is_number()) remember(tensors_[dim.hash()], tensor);
    }
  }

  /// A Shape node that gives `sizes`, unless `node` is that very node.
  Value* read_from_tensor(Node& node, const Shape& sizes) {
    const auto symbolic = std::find_if(sizes.begin(), sizes.end(), [](const Dim& dim) { return !dim.is_number(); });
    for (Value* tensor : tensors_[symbolic->hash()]) {
      const Shape& shape = *tensor->shape();
      const auto start = std::search(shape.begin(), shape.end(), sizes.begin(), sizes.end());
      if (start == shape.end() || !tensor->graph().encloses(node.graph())) continue;
      if (node.is(Op::Shape) && node.input(0) == tensor) return nullptr;
      if (sizes.size() < shape.size() && rewriter_.opset() < 15) continue;
      Attributes window;
      if (start + std::ssize(sizes) != shape.end())
        window.emplace_back("end", std::int64_t{start - shape.begin() + std::ssize(sizes)});
      if (start != shape.begin()) window.emplace_back("start", std::int64_t{start - shape.begin()});
      return rewriter_.op(Op::Shape, {tensor}, std::move(window));
    }
    return nullptr;
  }

  static std::uint64_t hash_of(const Shape& sizes) {
    std::uint64_t hash = 0;
    for (const Dim& dim : sizes) hash = hash_combine(hash, dim.hash());
    return hash;
  }

  /// The earlier value of `type` that holds `sizes`, or null.
  Value* find(const Shape& sizes, const Type& type, const Graph& scope) {
    for (Value* earlier : computed_[hash_of(sizes)]) {
      if (earlier->shape_values && *earlier->shape_values == sizes && identical(earlier->type, type) &&
          earlier->graph().encloses(scope))
        return earlier;
    }
    return nullptr;
  }

  /// PyTorch brings a list of pads into ONNX's order by way of a matrix. One Concat lists them in that order.
  Value* list_directly(Node& node, const Shape& sizes) {
    if (!node.is(Op::Reshape) || node.input(0)->rank().value_or(0) < 2) return nullptr;
    Values parts;
    for (auto at = sizes.begin(); at != sizes.end();) {
      const auto end = std::find_if(at, sizes.end(), [](const Dim& dim) { return !dim.is_number(); });
      parts.push_back(end != at ? rewriter_.ints(*to_numbers(Shape(at, end)))
                                : find({*at}, Type::tensor(ElementType::Int64, Shape{1}), node.graph()));
      if (parts.back() == nullptr) return nullptr;
      at = std::max(end, at + 1);
    }
    return rewriter_.concat(parts, 0);
  }

  bool simplify(Node& node) {
    Value* value = node.output();
    const Shape& sizes = *value->shape_values;
    if (Value* earlier = find(sizes, value->type, node.graph())) return rewriter_.replace(node, earlier);
    Value* direct = nullptr;
    if (value->rank() == 1 && value->element() == ElementType::Int64) {
      rewriter_.move_to(node.graph(), &node);
      rewriter_.name_after(node.name());
      direct = read_from_tensor(node, sizes);
      if (direct == nullptr) direct = list_directly(node, sizes);
    }
    const bool replaced = direct != nullptr && rewriter_.replace(node, direct);
    remember(computed_[hash_of(sizes)], replaced ? direct : value);
    return replaced;
  }

  Rewriter& rewriter_;
  Memory tensors_;   // By the hash of one of their dimensions.
  Memory computed_;  // By the hash of their elements.
};

}  // namespace

Rewrite shape_arithmetic() {
  return {.name = "shape-arithmetic",
          .summary = "Each size is computed once, from the earliest tensor that has it",
          .apply = [](Node& sink, Rewriter& rewriter) { return Sizes(rewriter).simplify(sink.graph()); },
          .whole_model = true};
}

}  // namespace lathe::core::simplify
