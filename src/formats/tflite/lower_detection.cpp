// Non-max suppression, and the post-processing of SSD detectors.

#include <cmath>
#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/images.h"
#include "formats/lowering/reductions.h"
#include "formats/tflite/site.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;
using enum ElementType;

constexpr std::int64_t kMaxCount = std::numeric_limits<std::int32_t>::max();

float just_below(float number) { return std::nextafter(number, -std::numeric_limits<float>::infinity()); }

/// V5 has a sigma, and gives the scores too.
Results suppresses(Site& s) {
  Builder& b = s.b;
  const bool with_scores = s.node.type().ends_with("V5");
  if (with_scores && real_of(s.raw(5), "the sigma") > 0) {
    const Values kept = soft_suppression(b, s.raw(0), s.raw(1), s.raw(2), s.raw(3), s.raw(4), s.raw(5));
    return Values{pad_to_length(b, kept[0], s.raw(2)), pad_to_length(b, kept[1], s.raw(2)), length_of(b, kept[0])};
  }
  // LiteRT drops a box at the threshold, and ONNX only above it.
  Value* overlap = b.op(Op::Mul, {s.raw(3), b.scalar(Float32, just_below(1))});
  Value* kept = non_max_suppression(b, s.raw(0), s.raw(1), s.raw(2), overlap, s.raw(4));
  Values results{pad_to_length(b, kept, s.raw(2))};
  if (with_scores) results.push_back(pad_to_length(b, gather(b, s.raw(1), kept, 0), s.raw(2)));
  results.push_back(length_of(b, kept));
  return results;
}

/// Detections, one a row, best first.
struct Detections {
  Value* anchors;
  Value* classes;
  Value* scores;
  Value* count;  // As the operator reports it: a vector of one element.
};

class PostProcess {
 public:
  explicit PostProcess(const Site& s) : s_(s), b_(s.b) {}

  Values lower() {
    if (static_size(s_.raw(0), 0).value_or(1) != 1) refuse("its batch is not 1");
    const std::int64_t classes = count("num_classes");
    const std::int64_t most = count("max_detections");
    const std::int64_t per_anchor = count("max_classes_per_detection");
    if (per_anchor > classes) refuse("it asks for more classes of a detection than there are");
    Value* boxes = decode_boxes();
    // A column for the background may come first.
    Value* scores = b_.slice(b_.squeeze(s_.real(1), {0}), {-classes}, {kMaxCount}, {1});
    const Detections found =
        s_.flag("use_regular_nms") ? by_class(boxes, scores, most) : by_anchor(boxes, scores, most, per_anchor);
    const auto padded = [&](Value* rows) {
      return b_.unsqueeze(pad_to_length(b_, b_.cast(rows, Float32), b_.ints({most * per_anchor})), {0});
    };
    return {padded(gather(b_, boxes, found.anchors, 0)), padded(found.classes), padded(found.scores),
            b_.cast(found.count, Float32)};
  }

 private:
  std::int64_t count(std::string_view option, std::int64_t fallback = 0) const {
    const std::int64_t value = s_.integer(
        option, static_cast<std::int64_t>(std::fmin(std::fmax(s_.node.get_float(option, fallback), 0), kMaxCount)));
    if (value < 1 || value > kMaxCount) refuse("its option " + std::string(option) + " is missing or out of range");
    return value;
  }

  float number(std::string_view option) const {
    return s_.node.get_float(option, static_cast<float>(s_.integer(option)));
  }

  /// From offsets against the anchors' centres and sizes, to corners.
  Value* decode_boxes() const {
    const auto pair = [&](Value* x, std::int64_t first) { return b_.slice(x, {first}, {first + 2}, {1}); };
    const auto scaled = [&](Value* x, std::string_view first, std::string_view second) {
      return b_.op(Op::Div, {x, b_.constant(Tensor::of<float>({2}, {number(first), number(second)}))});
    };
    Value* offsets = b_.squeeze(s_.real(0), {0});
    Value* anchors = s_.real(2);
    Value* sizes = pair(anchors, 2);
    Value* shift = b_.op(Op::Mul, {scaled(pair(offsets, 0), "y_scale", "x_scale"), sizes});
    Value* centres = b_.op(Op::Add, {shift, pair(anchors, 0)});
    Value* growth = b_.op(Op::Exp, {scaled(pair(offsets, 2), "h_scale", "w_scale")});
    Value* halves = b_.op(Op::Mul, {growth, b_.op(Op::Mul, {sizes, b_.scalar(Float32, 0.5)})});
    return b_.concat({b_.op(Op::Sub, {centres, halves}), b_.op(Op::Add, {centres, halves})}, 1);
  }

  /// Rows of batch, class and anchor. `scores` has a row for each class. A score at the threshold counts.
  Value* suppress(Value* boxes, Value* scores, std::int64_t most) const {
    const auto limit = [&](float value) { return b_.constant(Tensor::of<float>({1}, {value})); };
    return b_.op(Op::NonMaxSuppression,
                 {b_.unsqueeze(boxes, {0}), b_.unsqueeze(scores, {0}), b_.ints({most}),
                  limit(number("nms_iou_threshold")), limit(just_below(number("nms_score_threshold")))});
  }

  Value* column(Value* rows, int index) const { return gather(b_, rows, b_.scalar(Int64, index), 1); }

  /// Each anchor competes with its best score, and gives its `per_anchor` best classes.
  Detections by_anchor(Value* boxes, Value* scores, std::int64_t most, std::int64_t per_anchor) const {
    Value* best = b_.unsqueeze(b_.reduce(Op::ReduceMax, scores, {1}, false), {0});
    Value* anchors = column(suppress(boxes, best, most), 2);
    const Values top = top_k(b_, gather(b_, scores, anchors, 0), b_.ints({per_anchor}), Int64);
    Value* repeated = b_.op(Op::Expand, {b_.unsqueeze(anchors, {1}), b_.ints({1, per_anchor})});
    return {b_.reshape(repeated, {-1}), b_.reshape(top[1], {-1}), b_.reshape(top[0], {-1}), sizes_of(b_, anchors, {0})};
  }

  /// Each class is suppressed by itself, and the best of all are kept.
  Detections by_class(Value* boxes, Value* scores, std::int64_t most) const {
    constexpr std::int64_t kDefaultPerClass = 100;
    scores = b_.transpose(scores, {1, 0});
    Value* kept = b_.slice(suppress(boxes, scores, count("detections_per_class", kDefaultPerClass)), {1}, {3}, {1});
    Value* found = b_.op(Op::Min, {sizes_of(b_, kept, {0}), b_.ints({most})});
    const Values top = top_k(b_, gather_nd(b_, scores, kept), found, Int64);
    kept = gather(b_, kept, top[1], 0);
    return {column(kept, 1), column(kept, 0), top[0], found};
  }

  const Site& s_;
  Builder& b_;
};

constexpr Lowering kDetectionLowerings[] = {
    {"NON_MAX_SUPPRESSION_V4", Kind::Quantizes, suppresses},
    {"NON_MAX_SUPPRESSION_V5", Kind::Quantizes, suppresses},
    {"TFLite_Detection_PostProcess", Kind::Quantizes, [](Site& s) -> Results { return PostProcess(s).lower(); }},
};

}  // namespace

std::span<const Lowering> detection_lowerings() { return kDetectionLowerings; }

}  // namespace lathe::core::tflite
