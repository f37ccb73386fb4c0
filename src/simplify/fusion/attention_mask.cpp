// The operator differs from the formula in a row whose keys are all masked: it gives zeros, where the formula gives NaN
// for a mask of minus infinity, and the mean of V for a finite one. ONNX Runtime counts the lowest finite number as
// masked too. Padded sequences have such rows, so each kind of mask is brought to a form that keeps their result.

#include <algorithm>
#include <cmath>

#include "ops/ops.h"
#include "simplify/fusion/attention.h"

namespace lathe::core::simplify::fusion {
namespace {

/// Elements of a constant that are worth reading.
constexpr std::int64_t kMostScanned = 1 << 22;

/// What the constants that a float mask is made of may put in it.
struct MaskContents {
  bool infinite = false;
  bool huge = false;

  void add(const Tensor& constant) {
    // The operator's marks are far below any weight, so a large table is taken to hold them rather than read.
    if (constant.count() > kMostScanned || !constant.is_real()) infinite = huge = true;
    for (const double element : infinite ? std::vector<double>() : constant.to_reals()) {
      infinite |= std::isinf(element);
      huge |= std::fabs(element) > 1e4;
    }
  }
};

/// Whether the node's result is infinite only where an input is, or by overflow.
bool hands_on(const Node& node) {
  const ops::Traits traits = ops::traits_of(node);
  if (node.is(Op::ConstantOfShape) || node.is(Op::Range) || node.is(Op::MatMul)) return true;
  return (traits & (ops::kMoves | ops::kElementwise)) != 0 && (traits & ops::kGrows) == 0 &&
         !ops::has_role(traits, ops::Role::Singular);
}

MaskContents contents_of(const Value* mask) {
  MaskContents contents;
  std::vector<const Value*> seen = {mask};
  for (std::size_t next = 0; next < seen.size(); ++next) {
    const Node* node = seen[next]->producer();
    if (const Tensor* constant = seen[next]->constant()) {
      contents.add(*constant);
    } else if (node == nullptr) {
      contents.huge = true;  // The caller's own mask.
    } else if (seen.size() > 64 || !hands_on(*node)) {
      return {true, true};
    } else {
      if (const Tensor* fill = node->get<Tensor>("value")) contents.add(*fill);
      for (const Value* input : node->inputs()) {
        const bool numeric = input != nullptr && !is_integer(input->element()) && input->element() != ElementType::Bool;
        if (numeric && std::count(seen.begin(), seen.end(), input) == 0) seen.push_back(input);
      }
    }
  }
  return contents;
}

/// Whether the mask is a constant that leaves each query a key.
bool leaves_a_key(const Attention& found) {
  const Tensor* mask = found.mask->constant();
  if (mask == nullptr || mask->rank() == 0 || mask->count() > kMostScanned) return false;
  const double masked = mask->type() != ElementType::Bool ? -HUGE_VAL : found.mask_inverted ? 1 : 0;
  const std::vector<double> elements = mask->to_reals();
  for (auto row = elements.begin(); row != elements.end(); row += mask->dims().back()) {
    if (std::count(row, row + mask->dims().back(), masked) == mask->dims().back()) return false;
  }
  return true;
}

/// The mask in a form that means the same to the operator; null where that would hide a NaN.
Value* equivalent_mask(const Attention& found, Rewriter& rewriter) {
  Value* mask = found.mask;
  const ElementType type = mask->element();
  if (type != ElementType::Bool && type != found.query->element()) return nullptr;
  const MaskContents contents = type == ElementType::Bool ? MaskContents{.infinite = true} : contents_of(mask);
  if (contents.infinite && !found.zeroes_nan && rewriter.math() != Math::Fast && !leaves_a_key(found)) return nullptr;
  if (type == ElementType::Bool) return found.mask_inverted ? rewriter.op(Op::Not, {mask}) : mask;
  if (!contents.huge) return mask;

  // One step toward zero makes the lowest number an ordinary one, and changes the others by a rounding.
  const double nudge = type == ElementType::Float16 ? 1 - 0x1p-11 : 1 - 0x1p-24;
  const Node* where = mask->producer(Op::Where);
  const auto fill = where != nullptr && scalar(where->input(1)) == 0 ? scalar(where->input(2)) : std::nullopt;
  if (!fill) return rewriter.op(Op::Mul, {mask, rewriter.scalar(type, nudge)});
  if (*fill == -HUGE_VAL) return where->input(0);
  return rewriter.op(Op::Where, {where->input(0), where->input(1), rewriter.scalar(type, *fill * nudge)});
}

/// ONNX Runtime broadcasts a mask over the batch and the heads only.
Value* spread_mask(const Attention& found, Value* mask, Rewriter& rewriter) {
  const std::size_t rank = found.query->shape()->size();
  if (mask->shape() == nullptr) return nullptr;
  const Shape shape = *mask->shape();
  const bool has_queries = shape.size() >= 2 && shape[shape.size() - 2] == (*found.query->shape())[rank - 2];
  const bool has_keys = !shape.empty() && shape.back() == found.key->shape()->back();
  if (!has_queries || !has_keys) {
    Value* queries = has_queries ? rewriter.ints({1}) : size_of_axis(rewriter, found.query, rank - 2);
    Value* keys = has_keys ? rewriter.ints({1}) : size_of_axis(rewriter, found.key, rank - 1);
    mask = rewriter.op(Op::Expand, {mask, rewriter.concat({queries, keys}, 0)});
  }
  // Runtimes disagree on what the first of three axes is.
  return shape.size() == 3 ? rewriter.unsqueeze(mask, {rank == 3 ? 1 : 0}) : mask;
}

}  // namespace

Value* operator_mask(const Attention& found, Rewriter& rewriter) {
  Value* mask = found.mask != nullptr ? equivalent_mask(found, rewriter) : nullptr;
  return mask != nullptr ? spread_mask(found, mask, rewriter) : nullptr;
}

}  // namespace lathe::core::simplify::fusion
