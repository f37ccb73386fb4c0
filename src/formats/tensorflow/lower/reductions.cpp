// Reductions, scans, segments and searches.

#include <algorithm>
#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/lower/site.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

template <Reduction kReduction>
Value* reduction(const Site& s) {
  return reduce(s.b, kReduction, s.in(0), s.in(1), s.flag("keep_dims"));
}

template <Reduction kReduction>
Value* extreme(const Site& s) {
  return extreme_or_nan(s.b, kReduction, s.in(0), s.in(1), s.flag("keep_dims"));
}

/// Whether all that reads the result is `result > c` for a c of 0 or more, which holds for neither 0 nor NaN.
bool is_only_tested(const Site& s) {
  const std::span<const Use> uses = s.node.output()->uses();
  return std::all_of(uses.begin(), uses.end(), [](const Use& use) {
    const Node* limit = use.node->type() == "Greater" ? producer_of(use.node->input(1), {"Const"}) : nullptr;
    const Tensor* number = limit != nullptr ? limit->get<Tensor>("value") : nullptr;
    return number != nullptr && number->count() == 1 && number->splat() >= 0.0;
  });
}

/// The mean of nothing is NaN in TensorFlow, and 0 in ONNX Runtime.
Value* mean(const Site& s) {
  Value* result = reduction<Reduction::Mean>(s);
  const Value* stored = s.node.input(0);
  const bool may_be_nan =
      is_float(s.result_type()) && may_reduce_nothing(s.in(0), s.in(1), stored->is_input() ? nullptr : stored->shape());
  return may_be_nan && !is_only_tested(s) ? nan_if_empty(s.b, result, s.in(0)) : result;
}

Value* sum_last(const Site& s, Value* x) { return reduce(s.b, Reduction::Sum, x, s.b.ints({-1}), false); }

Value* euclidean_norm(const Site& s) {
  Value* sum = reduce(s.b, Reduction::Sum, s.op(Op::Mul, {s.in(0), s.in(0)}), s.in(1), s.flag("keep_dims"));
  return s.op(Op::Sqrt, {is_float(s.result_type()) ? sum : s.b.cast(sum, ElementType::Float64)});
}

Value* l2_loss(const Site& s) {
  Value* flat = s.b.reshape(s.in(0), {-1});
  return s.op(Op::Mul, sum_last(s, s.op(Op::Mul, {flat, flat})), 0.5);
}

template <Op kOp>
Value* position_of_extreme(const Site& s) {
  return arg_extreme(s.b, kOp, s.in(0), int_of(s.in(1), "the axis"), s.result_type());
}

/// Each result multiplies the elements that a triangular mask picks, since ONNX has no product scan at most opsets.
Value* cumulative_product(const Site& s) {
  const std::int64_t rank = rank_of(s.in(0));
  const std::int64_t axis = front_axis(int_of(s.in(1), "the axis"), rank);
  Value* positions = count_up_to(s.b, sizes_of(s.b, s.in(0), {axis}));
  Value* factors = s.b.unsqueeze(positions, axes_from(1, rank - axis));
  Value* results = s.b.unsqueeze(positions, axes_from(1, rank - axis + 1));
  if (s.flag("reverse")) std::swap(factors, results);
  Value* takes_part = s.op(s.flag("exclusive") ? Op::Less : Op::LessOrEqual, {factors, results});
  Value* picked = select(s.b, takes_part, s.b.unsqueeze(s.in(0), {axis}), scalar_like(s.b, s.in(0), 1));
  return reduce(s.b, Reduction::Product, picked, s.b.ints({axis + 1}), false);
}

/// A target that is no class is not among the best, nor is any in a row that is not finite.
Value* in_top_k(const Site& s, Value* k) {
  const auto count = [&](Value* truths) { return sum_last(s, s.int64(truths)); };
  Value* scores = with_rank(s.in(0), 2);
  Value* classes = sizes_of(s.b, scores, {1});
  Value* is_target = s.op(Op::Equal, {count_up_to(s.b, classes), s.b.unsqueeze(s.int64(s.in(1)), {1})});
  Value* own = s.b.unsqueeze(sum_last(s, select(s.b, is_target, scores, scalar_like(s.b, scores, 0))), {1});
  Value* is_finite = s.op(Op::Less, s.op(Op::Abs, {scores}), std::numeric_limits<double>::infinity());
  Value* is_sound = s.op(Op::And, {s.op(Op::Equal, count(is_target), 1), s.op(Op::Equal, {count(is_finite), classes})});
  return s.op(Op::And, {is_sound, s.op(Op::Less, {count(s.op(Op::Greater, {scores, own})), s.int64(k)})});
}

Value* nth_element(const Site& s) {
  Value* count = s.op(Op::Add, index_vector(s.b, s.in(1)), 1);
  Value* data = s.b.cast(s.in(0), computing_type(s.b, Op::TopK, s.result_type()));
  const Node* sorted = s.b.node(Op::TopK, {data, count}, {{"largest", std::int64_t{s.flag("reverse")}}}, 2);
  return gather(s.b, sorted->output(0), s.b.scalar(ElementType::Int64, -1), -1);
}

/// Where each value would go in its sorted row: behind the entries that are less, or before those that are greater.
template <Op kComparison>
Value* search_sorted(const Site& s) {
  Value* holds = s.op(kComparison, {s.b.unsqueeze(s.in(0), {1}), s.b.unsqueeze(s.in(1), {2})});
  return sum_last(s, s.int64(kComparison == Op::Less ? holds : s.op(Op::Not, {holds})));
}

/// How many slices of `x` each segment has, in a shape that broadcasts against the segments.
Value* segment_sizes(const Site& s, Value* x, Value* ids, Value* count, ElementType type) {
  Value* ones = fill(s.b, shape_of(s.b, ids), s.b.scalar(type, 1));
  return s.b.unsqueeze(reduce_segments(s.b, Reduction::Sum, ones, ids, count), axes_from(1, rank_of(x)));
}

enum class Weight : std::uint8_t { One, Mean, RootOfCount };

Value* weighted_segments(const Site& s, Weight weight, Value* x, Value* ids, Value* count) {
  Value* sums = reduce_segments(s.b, Reduction::Sum, x, ids, count);
  if (weight == Weight::One) return sums;
  Value* sizes = s.op(Op::Max, segment_sizes(s, x, ids, count, x->element()), 1);
  return s.op(Op::Div, {sums, weight == Weight::Mean ? sizes : s.op(Op::Sqrt, {sizes})});
}

template <Reduction kReduction>
Value* segments(const Site& s) {
  return reduce_segments(s.b, kReduction, s.in(0), s.in(1), s.node.input(2) != nullptr ? s.in(2) : nullptr);
}

/// A NaN wins, except behind a layer.
template <Reduction kReduction>
Value* extreme_of_segments(const Site& s) {
  Value* x = s.in(0);
  Value* result = segments<kReduction>(s);
  if (!is_float(x->element()) || follows_layer(x)) return result;
  Value* nans = select(s.b, s.op(Op::IsNaN, {x}), x, scalar_like(s.b, x, 0));
  return s.op(Op::Add, {result, reduce_segments(s.b, Reduction::Sum, nans, s.in(1), s.in(2))});
}

/// Among sorted segments an empty one is 0.
template <Reduction kReduction>
Value* extreme_of_sorted_segments(const Site& s) {
  Value* is_empty = s.op(Op::Equal, segment_sizes(s, s.in(0), s.in(1), nullptr, ElementType::Int64), 0);
  const double worst = (kReduction == Reduction::Max ? -1 : 1) * std::numeric_limits<double>::infinity();
  Value* neutral = is_float(s.result_type()) ? scalar_like(s.b, s.in(0), worst) : nullptr;
  return select(s.b, is_empty, scalar_like(s.b, s.in(0), 0),
                reduce_segments(s.b, kReduction, s.in(0), s.in(1), nullptr, neutral));
}

template <Weight kWeight>
Value* sparse_segments(const Site& s) {
  return weighted_segments(s, kWeight, gather(s.b, s.in(0), s.in(1), 0), s.in(2),
                           s.node.input(3) != nullptr ? s.in(3) : nullptr);
}

/// The number of each of `ids` below `size`, or the sum of their `weights`. With `rows`, which says the row of each
/// id, the result has `row_count` of them.
Value* count_bins(const Site& s, Value* ids, Value* size, Value* weights, Value* rows = nullptr,
                  Value* row_count = nullptr) {
  const bool is_counted = weights->shape() != nullptr && element_count(*weights->shape()) == 0;
  ids = s.int64(ids);
  size = index_vector(s.b, size);
  Value* bins = rows != nullptr ? s.op(Op::Add, {s.op(Op::Mul, {rows, size}), ids}) : ids;
  bins = s.b.reshape(select(s.b, s.op(Op::Less, {ids, size}), bins, s.b.scalar(ElementType::Int64, -1)), {-1});
  weights = is_counted || s.flag("binary_output") ? fill(s.b, shape_of(s.b, bins), s.b.scalar(s.result_type(), 1))
                                                  : s.b.reshape(weights, {-1});
  Value* sums =
      reduce_segments(s.b, Reduction::Sum, weights, bins, rows != nullptr ? s.op(Op::Mul, {row_count, size}) : size);
  if (rows != nullptr) sums = reshape(s.b, sums, s.b.concat({row_count, size}, 0));
  return s.flag("binary_output") ? s.op(Op::Min, sums, 1) : sums;
}

Value* bincount(const Site& s) {
  if (s.node.type() == "Bincount" || rank_of(s.in(0)) < 2) return count_bins(s, s.in(0), s.in(1), s.in(2));
  Value* row_count = sizes_of(s.b, s.in(0), {0});
  return count_bins(s, s.in(0), s.in(1), s.in(2), s.b.unsqueeze(count_up_to(s.b, row_count), {1}), row_count);
}

Value* ragged_bincount(const Site& s) {
  Value* row_count = s.op(Op::Sub, sizes_of(s.b, s.in(0), {0}), 1);
  return count_bins(s, s.b.reshape(s.in(1), {-1}), s.in(2), s.in(3), row_of_each_item(s, s.in(0)), row_count);
}

/// What lies outside the range counts in the first or the last bin, and a NaN in none.
Value* histogram(const Site& s) {
  const auto wide = [&](Value* x) { return s.b.cast(x, ElementType::Float64); };
  const Values ends = s.b.split(wide(s.in(1)), 0, {1, 1});
  Value* bins = wide(s.in(2));
  Value* step = s.op(Op::Sub, {s.op(Op::Div, {ends[1], bins}), s.op(Op::Div, {ends[0], bins})});
  Value* places = s.op(Op::Div, {s.op(Op::Sub, {wide(s.b.reshape(s.in(0), {-1})), ends[0]}), step});
  places = s.op(Op::Min, {s.op(Op::Max, places, 0), s.op(Op::Sub, bins, 1)});
  return count_ids(s.b, s.int64(select(s.b, s.op(Op::IsNaN, {places}), scalar_like(s.b, places, -1), places)), s.in(2));
}

constexpr std::string_view kAbsentWeights = "Weights that are absent are so by their static shape";

constexpr Lowering kReductionLowerings[] = {
    {"Sum", reduction<Reduction::Sum>},
    {"Mean", mean, "0, not NaN, for an image that turns out to have no pixels"},
    {"Prod", reduction<Reduction::Product>},
    {"Max", extreme<Reduction::Max>},
    {"Min", extreme<Reduction::Min>},
    {"All", reduction<Reduction::All>},
    {"Any", reduction<Reduction::Any>},
    {"EuclideanNorm", euclidean_norm},
    {"L2Loss", l2_loss},
    {"ArgMax", position_of_extreme<Op::ArgMax>},
    {"ArgMin", position_of_extreme<Op::ArgMin>},
    {"Cumsum",
     [](const Site& s) { return cumulative_sum(s.b, s.in(0), s.in(1), s.flag("exclusive"), s.flag("reverse")); }},
    {"Cumprod", cumulative_product, "Memory grows with the square of the axis"},
    {"TopKV2", [](const Site& s) { return top_k(s.b, s.in(0), s.in(1), s.result_type(1)); }},
    {"TopK", [](const Site& s) { return top_k(s.b, s.in(0), s.b.ints({s.integer("k")}), s.result_type(1)); }},
    {"NthElement", nth_element},
    {"InTopK", [](const Site& s) { return in_top_k(s, s.b.ints({s.integer("k")})); }},
    {"InTopKV2", [](const Site& s) { return in_top_k(s, s.in(2)); }},
    {"LowerBound", search_sorted<Op::Less>},
    {"UpperBound", search_sorted<Op::Greater>},
    {"SegmentSum UnsortedSegmentSum", segments<Reduction::Sum>},
    {"SegmentProd UnsortedSegmentProd", segments<Reduction::Product>},
    {"UnsortedSegmentMax", extreme_of_segments<Reduction::Max>},
    {"UnsortedSegmentMin", extreme_of_segments<Reduction::Min>},
    {"SegmentMax", extreme_of_sorted_segments<Reduction::Max>},
    {"SegmentMin", extreme_of_sorted_segments<Reduction::Min>},
    {"SegmentMean", [](const Site& s) { return weighted_segments(s, Weight::Mean, s.in(0), s.in(1), nullptr); }},
    {"SparseSegmentSum SparseSegmentSumWithNumSegments", sparse_segments<Weight::One>},
    {"SparseSegmentMean SparseSegmentMeanWithNumSegments", sparse_segments<Weight::Mean>},
    {"SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments", sparse_segments<Weight::RootOfCount>},
    {"Bincount DenseBincount", bincount, kAbsentWeights},
    {"RaggedBincount", ragged_bincount, kAbsentWeights},
    {"HistogramFixedWidth", histogram},
};

}  // namespace

Lowerings reduction_lowerings() { return kReductionLowerings; }

}  // namespace lathe::core::tensorflow
