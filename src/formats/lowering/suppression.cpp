// The part of images.h that chooses among overlapping boxes.

#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/control_flow.h"
#include "formats/lowering/images.h"

namespace lathe::core::lowering {
namespace {

using enum ElementType;

/// Rows of two coordinates, and a vector.
struct Boxes {
  Value* low;
  Value* high;
  Value* areas;
};

Value* area_between(Builder& b, Value* low, Value* high) {
  return b.reduce(Op::ReduceProd, b.op(Op::Relu, {b.op(Op::Sub, {high, low})}), {1}, false);
}

/// Intersection over union, of the box at `index` with each. It is 0 for a box without an area.
Value* overlaps_with(Builder& b, const Boxes& boxes, Value* index) {
  Value* shared = area_between(b, b.op(Op::Max, {boxes.low, gather(b, boxes.low, index, 0)}),
                               b.op(Op::Min, {boxes.high, gather(b, boxes.high, index, 0)}));
  Value* joint = b.op(Op::Sub, {b.op(Op::Add, {boxes.areas, gather(b, boxes.areas, index, 0)}), shared});
  Value* zero = b.scalar(Float32, 0);
  return select(b, b.op(Op::Greater, {shared, zero}), b.op(Op::Div, {shared, joint}), zero);
}

}  // namespace

Value* non_max_suppression(Builder& b, Value* boxes, Value* scores, Value* max_count, Value* iou_threshold,
                           Value* score_threshold) {
  const auto threshold = [&](Value* x) { return x != nullptr ? b.reshape(b.cast(x, Float32), {1}) : nullptr; };
  Value* kept = b.op(Op::NonMaxSuppression,
                     {b.unsqueeze(b.cast(boxes, Float32), {0}), b.unsqueeze(b.cast(scores, Float32), {0, 1}),
                      index_vector(b, max_count), threshold(iou_threshold), threshold(score_threshold)});
  return b.cast(gather(b, kept, b.scalar(Int64, 2), 1), Int32);
}

Values soft_suppression(Builder& b, Value* boxes, Value* scores, Value* max_count, Value* iou_limit,
                        Value* score_threshold, Value* sigma) {
  const auto number = [&](Value* x) { return as_scalar(b, b.cast(x, Float32)); };
  const Values corners = b.split(b.cast(boxes, Float32), 1, {2, 2});
  Boxes all{b.op(Op::Min, corners), b.op(Op::Max, corners), nullptr};
  all.areas = area_between(b, all.low, all.high);
  Value* gone = b.scalar(Float32, -std::numeric_limits<double>::infinity());
  Value* least = number(score_threshold);
  Value* limit = iou_limit != nullptr ? number(iou_limit) : nullptr;
  Value* scale = b.op(Op::Div, {b.scalar(Float32, -0.5), number(sigma)});
  Value* places = count_up_to(b, sizes_of(b, boxes, {0}));
  const auto above_threshold = [&](Builder& inner, Value* x) {
    return select(inner, inner.op(Op::Greater, {x, least}), x, gone);
  };

  const LoopCondition has_candidates = [&](Builder& inner, const Values& left) {
    return inner.op(Op::Greater, {inner.reduce(Op::ReduceMax, left[0], {0}, false), least});
  };
  const LoopBody take_best = [&](Builder& inner, const Values& left) {
    Value* best = inner.op(Op::ArgMax, {left[0]}, {{"keepdims", std::int64_t{0}}});
    Value* overlaps = overlaps_with(inner, all, best);
    Value* weights = inner.op(Op::Exp, {inner.op(Op::Mul, {inner.op(Op::Mul, {scale, overlaps}), overlaps})});
    Value* is_removed = inner.op(Op::Equal, {places, best});
    if (limit != nullptr) is_removed = inner.op(Op::Or, {is_removed, inner.op(Op::GreaterOrEqual, {overlaps, limit})});
    Value* lowered = select(inner, is_removed, gone, inner.op(Op::Mul, {left[0], weights}));
    return Values{above_threshold(inner, lowered), best, gather(inner, left[0], best, 0)};
  };
  const Values results = while_loop(b, {{above_threshold(b, b.cast(scores, Float32))}}, has_candidates, take_best,
                                    as_scalar(b, b.cast(max_count, Int64)));
  return {b.cast(results[1], Int32), b.cast(results[2], scores->element())};
}

}  // namespace lathe::core::lowering
