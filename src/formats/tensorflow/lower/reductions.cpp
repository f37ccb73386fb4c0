// Reductions, scans, segments and searches.

#include <algorithm>
#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/tensorflow/lower/site.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

template <Reduction kReduction>
Value* reduction(const Site& s) {
  return reduce(s.b, kReduction, s.in(0), s.in(1), s.flag("keep_dims"));
}

/// Whether a mean may be of no elements. An image is taken to have pixels, as no convolution runs without.
bool may_average_nothing(const Site& s) {
  const Value* x = s.in(0);
  const Value* stored = s.node.input(0);
  const auto axes = known_ints(s.in(1));
  if (!axes || !x->shape()) return true;
  return x->rank() > 0U && std::any_of(axes->begin(), axes->end(), [&](std::int64_t given) {
           const std::int64_t axis = front_axis(given, rank_of(x));
           const Dim& size = (*x->shape())[axis];
           if (size.is_number()) return size == 0;
           const bool is_fixed = !stored->is_input() && stored->rank() == x->rank() && static_size(stored, axis) > 0;
           return !is_fixed && !at_most(1, size) && !(rank_of(x) >= 4 && axis > 0);
         });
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
  if (!is_float(s.result_type()) || !may_average_nothing(s) || is_only_tested(s)) return result;
  Value* has_elements = s.b.cast(s.b.op(Op::Size, {s.in(0)}), ElementType::Bool);
  return select(s.b, has_elements, result, scalar_like(s.b, result, std::numeric_limits<double>::quiet_NaN()));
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
  Value* positions = count_up_to(s, sizes_of(s.b, s.in(0), {axis}));
  Value* factors = s.b.unsqueeze(positions, axes_from(1, rank - axis));
  Value* results = s.b.unsqueeze(positions, axes_from(1, rank - axis + 1));
  if (s.flag("reverse")) std::swap(factors, results);
  Value* takes_part = s.op(s.flag("exclusive") ? Op::Less : Op::LessOrEqual, {factors, results});
  Value* picked = select(s.b, takes_part, s.b.unsqueeze(s.in(0), {axis}), scalar_like(s.b, s.in(0), 1));
  return reduce(s.b, Reduction::Product, picked, s.b.ints({axis + 1}), false);
}

Value* in_top_k(const Site& s, Value* k) {
  Value* own = s.op(Op::GatherElements, {s.in(0), s.b.unsqueeze(s.int64(s.in(1)), {1})}, {{"axis", std::int64_t{1}}});
  return s.op(Op::Less, {sum_last(s, s.int64(s.op(Op::Greater, {s.in(0), own}))), s.int64(k)});
}

Value* nth_element(const Site& s) {
  Value* count = s.op(Op::Add, index_vector(s.b, s.in(1)), 1);
  Value* data = s.b.cast(s.in(0), computing_type(s.b, Op::TopK, s.result_type()));
  const Node* sorted = s.b.node(Op::TopK, {data, count}, {{"largest", std::int64_t{s.flag("reverse")}}}, 2);
  return gather(s.b, sorted->output(0), s.b.scalar(ElementType::Int64, -1), -1);
}

/// Where each value would go in its sorted row: how many entries of the row pass `kBefore` against it.
template <Op kBefore>
Value* search_sorted(const Site& s) {
  return sum_last(s, s.int64(s.op(kBefore, {s.b.unsqueeze(s.in(0), {1}), s.b.unsqueeze(s.in(1), {2})})));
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

/// Among sorted segments an empty one is 0.
template <Reduction kReduction>
Value* extreme_of_sorted_segments(const Site& s) {
  Value* is_empty = s.op(Op::Equal, segment_sizes(s, s.in(0), s.in(1), nullptr, ElementType::Int64), 0);
  return select(s.b, is_empty, scalar_like(s.b, s.in(0), 0), segments<kReduction>(s));
}

template <Weight kWeight>
Value* sparse_segments(const Site& s) {
  return weighted_segments(s, kWeight, gather(s.b, s.in(0), s.in(1), 0), s.in(2),
                           s.node.input(3) != nullptr ? s.in(3) : nullptr);
}

Value* bincount(const Site& s) {
  if (s.node.type() == "DenseBincount" && rank_of(s.in(0)) > 1) refuse("it counts each row apart");
  const auto weight_dims = s.in(2)->type.static_dims();
  const bool is_counted = weight_dims && std::find(weight_dims->begin(), weight_dims->end(), 0) != weight_dims->end();
  Value* ids = s.b.reshape(s.int64(s.in(0)), {-1});
  Value* weights =
      is_counted ? fill(s.b, shape_of(s.b, ids), s.b.scalar(s.result_type(), 1)) : s.b.reshape(s.in(2), {-1});
  Value* size = as_scalar(s.b, s.int64(s.in(1)));
  Value* kept = select(s.b, s.op(Op::Less, {ids, size}), ids, s.b.scalar(ElementType::Int64, -1));
  Value* bins = reduce_segments(s.b, Reduction::Sum, weights, kept, size);
  return s.flag("binary_output") ? s.op(Op::Min, bins, 1) : bins;
}

constexpr std::string_view kFinitePredictions = "Finite predictions, and targets in range";

constexpr Lowering kReductionLowerings[] = {
    {"Sum", reduction<Reduction::Sum>},
    {"Mean", mean, "0, not NaN, for an image that turns out to have no pixels"},
    {"Prod", reduction<Reduction::Product>},
    {"Max", reduction<Reduction::Max>},
    {"Min", reduction<Reduction::Min>},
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
    {"InTopK", [](const Site& s) { return in_top_k(s, s.b.ints({s.integer("k")})); }, kFinitePredictions},
    {"InTopKV2", [](const Site& s) { return in_top_k(s, s.in(2)); }, kFinitePredictions},
    {"LowerBound", search_sorted<Op::Less>},
    {"UpperBound", search_sorted<Op::LessOrEqual>},
    {"SegmentSum UnsortedSegmentSum", segments<Reduction::Sum>},
    {"SegmentProd UnsortedSegmentProd", segments<Reduction::Product>},
    {"UnsortedSegmentMax", segments<Reduction::Max>},
    {"UnsortedSegmentMin", segments<Reduction::Min>},
    {"SegmentMax", extreme_of_sorted_segments<Reduction::Max>},
    {"SegmentMin", extreme_of_sorted_segments<Reduction::Min>},
    {"SegmentMean", [](const Site& s) { return weighted_segments(s, Weight::Mean, s.in(0), s.in(1), nullptr); }},
    {"SparseSegmentSum SparseSegmentSumWithNumSegments", sparse_segments<Weight::One>},
    {"SparseSegmentMean SparseSegmentMeanWithNumSegments", sparse_segments<Weight::Mean>},
    {"SparseSegmentSqrtN SparseSegmentSqrtNWithNumSegments", sparse_segments<Weight::RootOfCount>},
    {"Bincount DenseBincount", bincount, "One row; weights that are absent are so by their static shape"},
};

}  // namespace

Lowerings reduction_lowerings() { return kReductionLowerings; }

}  // namespace lathe::core::tensorflow
