// Attention whose scores are reshaped on their way, to add a term that has other leading axes. Swin splits the windows
// from the batch for its mask, and Bloom the heads. The last two axes stay, so all can be said in the finest grouping.

#include <algorithm>

#include "ops/ops.h"
#include "rewrite/reshaping.h"
#include "simplify/fusion/attention.h"

namespace lathe::core::simplify::fusion {
namespace {

constexpr std::size_t kLongestWay = 8;

/// What is added to the scores, and their leading axes at that point.
struct Term {
  Value* value;
  Shape leading;
};

Shape leading_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

Shape with_matrix(Shape leading, const Shape& matrices) {
  leading.insert(leading.end(), matrices.end() - 2, matrices.end());
  return leading;
}

/// The result of a Reshape of a tensor with elements. Inference says less, since it counts in empty ones.
std::optional<Shape> reshaped_if_full(const Node& reshape, const Shape& input) {
  auto target = ops::values_of(*reshape.input(1));
  if (!target) return std::nullopt;
  for (std::size_t axis = 0; axis < target->size(); ++axis) {
    if ((*target)[axis] == 0 && axis < input.size()) (*target)[axis] = input[axis];
  }
  if (const auto rest = std::ranges::find(*target, Dim(-1)); rest != target->end()) {
    *rest = 1;
    *rest = exact_div(element_count(input), element_count(*target));
  }
  return element_count(*target) == element_count(input) ? target : std::nullopt;
}

/// The scaled product, and the results of the Adds and Reshapes from there to `scores`; none if that is not how they
/// come about. Fills in the query, the key and the scale.
Values way_from_product(Attention& found, Value* scores, Rewriter& rewriter, std::size_t left) {
  const Node* node = scores->producer();
  if (node == nullptr || scores->uses().size() != 1 || left == 0) return {};
  if (!node->is(Op::Add) && !node->is(Op::Reshape))
    return match_product(found, scores, rewriter) ? Values{scores} : Values();
  for (std::size_t side = 0; side < (node->is(Op::Add) ? 2 : 1); ++side) {
    Values way = way_from_product(found, node->input(side), rewriter, left - 1);
    if (way.empty()) continue;
    way.push_back(scores);
    return way;
  }
  return {};
}

/// `value` under another shape, from the earliest of the views that it comes through.
Value* viewed(Rewriter& rewriter, Value* value, const Shape& shape) {
  const Node* view = value->producer();
  const bool is_view = view != nullptr && ops::has_trait(view->op(), ops::kReshapes);
  Value* source = is_view ? view->input(0) : nullptr;
  if (source != nullptr && source->shape() != nullptr && element_count(*source->shape()) == element_count(shape)) {
    if (Value* direct = rewrite::reshaped(rewriter, *source, shape)) return direct;
  }
  if (value->shape() == nullptr || element_count(*value->shape()) != element_count(shape)) return nullptr;
  if (Value* plain = rewrite::reshaped(rewriter, *value, shape)) return plain;
  // The operator takes no empty tensor, so a -1 does for the batch.
  Values sizes = {rewriter.ints({-1})};
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    const auto own =
        static_cast<std::size_t>(std::ranges::find(*value->shape(), shape[axis]) - value->shape()->begin());
    const auto number = shape[axis].number();
    if (!number && own == value->shape()->size()) return nullptr;
    sizes.push_back(number ? rewriter.ints({*number}) : size_of_axis(rewriter, value, own));
  }
  return rewriter.op(Op::Reshape, {value, rewriter.concat(sizes, 0)});
}

/// The term with the leading axes `finest`, or 1 where it is broadcast; null if its own do not split into those.
Value* in_finest_grouping(Rewriter& rewriter, const Term& term, const Shape& finest) {
  if (term.value->shape() == nullptr || term.value->rank() > term.leading.size() + 2) return nullptr;
  Shape own = *term.value->shape();
  own.insert(own.begin(), term.leading.size() + 2 - own.size(), 1);
  if (term.leading == finest) return viewed(rewriter, term.value, own);
  Shape split;
  for (std::size_t axis = 0; axis < term.leading.size(); ++axis) {
    if (own[axis] != 1 && own[axis] != term.leading[axis]) return nullptr;
    for (Dim covered = 1; covered != term.leading[axis];) {
      if (split.size() == finest.size()) return nullptr;
      covered = covered * finest[split.size()];
      split.push_back(own[axis] == 1 ? Dim(1) : finest[split.size()]);
    }
  }
  split.resize(finest.size(), 1);
  return viewed(rewriter, term.value, with_matrix(split, own));
}

/// The sum of the terms, with one axis for the batch and one for all the other leading ones.
Value* as_one_mask(Rewriter& rewriter, const std::vector<Term>& terms, const Shape& finest) {
  Value* sum = nullptr;
  for (const Term& term : terms) {
    Value* value = in_finest_grouping(rewriter, term, finest);
    if (value == nullptr) return nullptr;
    sum = sum != nullptr ? rewriter.op(Op::Add, {sum, value}) : value;
  }
  if (sum == nullptr || sum->rank() != finest.size() + 2) return nullptr;
  if (finest.size() == 2) return sum;
  const Shape heads(finest.begin() + 1, finest.end());
  const auto numbers = to_numbers(with_matrix(heads, {1, 1}));
  if (!numbers) return nullptr;
  const Shape shape = *sum->shape();
  if (Shape(shape.begin() + 1, shape.end() - 2) != heads) sum = rewriter.op(Op::Expand, {sum, rewriter.ints(*numbers)});
  return viewed(rewriter, sum, with_matrix({shape.front(), element_count(heads)}, shape));
}

/// Follows the scores along `way`. Gives the leading axes with which they end, or nothing if more than those change.
std::optional<Shape> follow_scores(const Values& way, std::vector<Term>& terms, Shape& finest) {
  Shape shape = *way.front()->shape();
  finest = leading_of(shape);
  for (std::size_t step = 1; step < way.size(); ++step) {
    const Node* node = way[step]->producer();
    if (node->is(Op::Add)) {
      terms.push_back({other_input(*node, way[step - 1]), leading_of(shape)});
    } else if (node->is(Op::Reshape)) {
      const auto result = reshaped_if_full(*node, shape);
      if (!result || result->size() < 3 || with_matrix(leading_of(*result), shape) != *result) return std::nullopt;
      shape = *result;
    }
    if (shape.size() - 2 > finest.size()) finest = leading_of(shape);
  }
  return leading_of(shape);
}

/// The operator's result with the leading axes that the product with the values had.
Value* as_before(Rewriter& rewriter, Value* result, Value* values) {
  const std::size_t rank = values->shape()->size();
  if (Value* plain = rewrite::reshaped(rewriter, *result, with_matrix(leading_of(*values->shape()), *result->shape())))
    return plain;
  Values sizes;
  for (std::size_t axis = 0; axis + 2 < rank; ++axis) sizes.push_back(size_of_axis(rewriter, values, axis));
  for (const std::size_t axis : {2, 3}) sizes.push_back(size_of_axis(rewriter, result, axis));
  return rewriter.op(Op::Reshape, {result, rewriter.concat(sizes, 0)}, {{"allowzero", std::int64_t{1}}});
}

}  // namespace

bool fuse_regrouped_attention(Node& softmax, Rewriter& rewriter) {
  if (!works_on_last_axis(softmax)) return false;
  Attention found;
  Values way = way_from_product(found, softmax.input(0), rewriter, kLongestWay);
  if (way.empty() || way.front()->rank() < 3) return false;
  way.push_back(softmax.output());
  if (const Node* view = sole_user(softmax, Op::Reshape)) way.push_back(view->output());
  found.end = sole_user(*way.back()->producer(), Op::MatMul);
  if (found.end == nullptr || found.end->input(0) != way.back()) return false;
  for (const Value* stage : way) found.nodes.push_back(stage->producer());
  found.nodes.push_back(found.end);

  std::vector<Term> terms;
  Shape finest;
  const auto leading = follow_scores(way, terms, finest);
  Value* values = found.end->input(1);
  const auto leads_with = [](const Value* x, const Shape& axes) {
    return x->rank() >= 3 && leading_of(*x->shape()) == axes;
  };
  const Shape first = leading_of(*way.front()->shape());
  if (!leading || finest.size() < 2 || !leads_with(found.query, first) || !leads_with(found.key, first) ||
      !leads_with(values, *leading) || !is_closed(found.nodes, *found.end))
    return false;

  rewriter.move_to(softmax.graph(), found.end);
  const Shape grouping = {finest.front(), element_count({finest.begin() + 1, finest.end()})};
  const auto regrouped = [&](Value* x) { return viewed(rewriter, x, with_matrix(grouping, *x->shape())); };
  Value* keys = regrouped(untransposed_key(found, rewriter));
  found.query = regrouped(found.query);
  found.value = regrouped(values);
  found.mask = as_one_mask(rewriter, terms, finest);
  if (keys == nullptr || found.query == nullptr || found.value == nullptr || found.mask == nullptr) return false;
  found.key = rewriter.transpose(keys, {0, 1, 3, 2});
  Value* result = attention_operator(found, softmax, rewriter);
  return result != nullptr && result->rank() == 4 && rewriter.replace(*found.end, as_before(rewriter, result, values));
}

}  // namespace lathe::core::simplify::fusion
