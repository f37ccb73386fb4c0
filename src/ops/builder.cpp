#include "ops/builder.h"

#include <algorithm>
#include <limits>

#include "base/failure.h"
#include "ops/axes.h"
#include "ops/ops.h"
#include "ops/signature.h"

namespace lathe::core::ops {
namespace {

bool takes_attribute(Op op, int opset, std::string_view name) {
  const Signature* signature = find_signature(op, opset);
  return signature != nullptr && signature->attribute(name) != nullptr;
}

/// Opsets before 11 take no negative axes.
Ints counted_from_front(const Ints& axes, std::optional<std::size_t> rank, std::size_t added = 0) {
  return rank ? front_axes(axes, *rank + added).value_or(axes) : axes;
}

}  // namespace

void Builder::move_to(Graph& graph, Node* before) {
  graph_ = &graph;
  before_ = before;
}

Node* Builder::node(Op op, const Values& inputs, Attributes attributes, std::size_t output_count) {
  // A rewrite may have erased or moved the node that we insert before; the order of the list is only cosmetic.
  while (before_ != nullptr && before_->erased()) before_ = before_->next();
  if (before_ != nullptr && &before_->graph() != graph_) before_ = nullptr;
  Values given = inputs;
  while (!given.empty() && given.back() == nullptr) given.pop_back();
  Node* made = graph_->add_node(op, given, output_count, before_);
  for (Attribute& attribute : attributes) made->set(std::move(attribute));
  if (!stem_.empty()) {
    // Rewriting what was rewritten must not make the names grow.
    const std::size_t mark = stem_.rfind("/~");
    made->set_name(std::string(stem_.substr(0, mark)) + "/~" + std::string(to_string(op)));
    for (Value* output : made->outputs()) output->set_name(made->name());
  }
  infer(*made);
  return made;
}

Value* Builder::folded(Node& made) {
  Value* result = made.output();
  if (!result->tensor || has_trait(made.op(), kQuantizes)) return result;
  Tensor tensor = result->tensor;
  graph_->erase(made);
  return constant(std::move(tensor));
}

Value* Builder::op(Op op, const Values& inputs, Attributes attributes) {
  return folded(*node(op, inputs, std::move(attributes)));
}

Value* Builder::like(const Node& model_node, const Values& inputs) {
  LATHE_ASSERT(!model_node.is(Op::Other) && !model_node.has_subgraphs());
  return op(model_node.op(), inputs, model_node.attributes());
}

Value* Builder::constant(Tensor tensor) {
  LATHE_ASSERT(static_cast<bool>(tensor));
  // A function's body sees nothing outside it; the writer gives its initializers as Constant nodes.
  Graph* root = graph_;
  while (root->outer() != nullptr) root = root->outer();
  const auto& functions = model().functions;
  const bool in_function = root != &model().graph() && std::any_of(functions.begin(), functions.end(),
                                                                   [&](const Function& f) { return f.body == root; });
  return (in_function ? *root : model().graph()).add_initializer({}, std::move(tensor));
}

Value* Builder::cast(Value* x, ElementType to) {
  return x->element() == to ? x : op(Op::Cast, {x}, {{"to", static_cast<std::int64_t>(to)}});
}

Value* Builder::transpose(Value* x, const Ints& perm) {
  return std::is_sorted(perm.begin(), perm.end()) ? x : op(Op::Transpose, {x}, {{"perm", perm}});
}

Node* Builder::with_list(Op op, Value* x, std::string_view name, const Ints& list, Attributes attributes,
                         std::size_t output_count) {
  if (list.empty()) return node(op, {x}, std::move(attributes), output_count);
  if (!takes_attribute(op, opset(), name)) return node(op, {x, ints(list)}, std::move(attributes), output_count);
  attributes.emplace_back(name, list);
  return node(op, {x}, std::move(attributes), output_count);
}

Value* Builder::squeeze(Value* x, const Ints& axes) {
  return axes.empty() ? x : folded(*with_list(Op::Squeeze, x, "axes", counted_from_front(axes, x->rank()), {}));
}

Value* Builder::unsqueeze(Value* x, const Ints& axes) {
  return axes.empty()
             ? x
             : folded(*with_list(Op::Unsqueeze, x, "axes", counted_from_front(axes, x->rank(), axes.size()), {}));
}

Value* Builder::concat(const Values& parts, std::int64_t axis) {
  return parts.size() == 1 ? parts[0]
                           : op(Op::Concat, parts, {{"axis", counted_from_front({axis}, parts.at(0)->rank())[0]}});
}

Value* Builder::slice(Value* x, const Ints& starts, const Ints& ends, const Ints& axes, const Ints& steps) {
  const Ints front = counted_from_front(axes, x->rank());
  const bool unit_steps = std::all_of(steps.begin(), steps.end(), [](std::int64_t step) { return step == 1; });
  if (takes_attribute(Op::Slice, opset(), "starts")) {
    LATHE_ASSERT(unit_steps);
    return op(Op::Slice, {x}, {{"axes", front}, {"ends", ends}, {"starts", starts}});
  }
  return op(Op::Slice, {x, ints(starts), ints(ends), ints(front), unit_steps ? nullptr : ints(steps)});
}

Values Builder::split(Value* x, std::int64_t axis, const Ints& sizes) {
  return with_list(Op::Split, x, "split", sizes, {{"axis", counted_from_front({axis}, x->rank())[0]}}, sizes.size())
      ->outputs();
}

Value* Builder::reduce(Op reduction, Value* x, const Ints& axes, bool keep_dims) {
  const std::int64_t keep = keep_dims ? 1 : 0;
  return folded(*with_list(reduction, x, "axes", opset() < 11 ? counted_from_front(axes, x->rank()) : axes,
                           {{"keepdims", keep}}));
}

Value* Builder::pad(Value* x, const Ints& pads, std::string_view mode, double fill) {
  Attributes attributes{{"mode", std::string(mode)}};
  if (!takes_attribute(Op::Pad, opset(), "pads")) {
    return op(Op::Pad, {x, ints(pads), fill == 0 ? nullptr : scalar(x->element(), fill)}, std::move(attributes));
  }
  attributes.emplace_back("pads", pads);
  if (fill != 0) attributes.emplace_back("value", static_cast<float>(fill));
  return op(Op::Pad, {x}, std::move(attributes));
}

Value* Builder::clip(Value* x, std::optional<double> low, std::optional<double> high) {
  if (takes_attribute(Op::Clip, opset(), "min")) {
    // The attributes' defaults are finite, and would clip an infinity.
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return op(
        Op::Clip, {x},
        {{"max", static_cast<float>(high.value_or(kInfinity))}, {"min", static_cast<float>(low.value_or(-kInfinity))}});
  }
  const auto bound = [&](std::optional<double> value) { return value ? scalar(x->element(), *value) : nullptr; };
  return op(Op::Clip, {x, bound(low), bound(high)});
}

}  // namespace lathe::core::ops
