// Crops, patches, colours and boxes.

#include "formats/lowering/images.h"

#include <algorithm>
#include <limits>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/reductions.h"
#include "formats/tensorflow/lower/site.h"

namespace lathe::core::tensorflow {
namespace {

using enum ElementType;

Value* images(const Site& s) { return s.b.cast(with_rank(s.in(0), 4), s.result_type()); }

Value* floats(const Site& s, const std::vector<float>& numbers) {
  return s.b.constant(Tensor::of({std::ssize(numbers)}, numbers));
}

/// Where the samples of each box lie, as [boxes, height + width]: the rows, then the columns. The operations are in
/// TensorFlow's order, since a last sample that rounding puts past the edge is extrapolated. `last` is the last row and
/// column, and `axes` has 0 for each row and 1 for each column.
Value* sample_positions(const Site& s, const Ints& size, Value* last, Value* axes) {
  const Values corners = s.b.split(s.in(1), 1, {2, 2});
  Value* first = corners[0];
  if (size[0] == 1 || size[1] == 1) {  // A single sample lies in the middle.
    first = select(s.b, s.op(Op::Equal, s.b.ints(size), 1), s.op(Op::Mul, s.op(Op::Add, corners), 0.5), first);
  }
  Value* intervals = s.b.cast(s.op(Op::Max, s.op(Op::Sub, s.b.ints(size), 1), 1), Float32);
  Value* step = s.op(Op::Div, {s.op(Op::Mul, {s.op(Op::Sub, {corners[1], corners[0]}), last}), intervals});
  Value* counts = s.b.cast(s.b.concat({s.b.ints(axes_from(0, size[0])), s.b.ints(axes_from(0, size[1]))}, 0), Float32);
  return s.op(Op::Add, {gather(s.b, s.op(Op::Mul, {first, last}), axes, 1),
                        s.op(Op::Mul, {counts, gather(s.b, step, axes, 1)})});
}

/// The pixels at `rows` [..., boxes, height, 1] and `columns` [..., boxes, 1, width].
Value* pixels_at(const Site& s, Value* x, Value* rows, Value* columns) {
  Value* first_row = s.op(Op::Mul, {s.b.unsqueeze(s.int64(s.in(2)), {1, 2}), sizes_of(s.b, x, {1})});
  Value* starts = s.op(Op::Mul, {s.op(Op::Add, {first_row, rows}), sizes_of(s.b, x, {2})});
  return gather(s.b, s.b.op(Op::Flatten, {x}, {{"axis", std::int64_t{3}}}), s.op(Op::Add, {starts, columns}), 0);
}

Value* crop_nearest(const Site& s, Value* x, Value* positions, const Ints& size) {
  const Values at = s.b.split(s.int64(s.op(Op::Add, positions, 0.5)), 1, size);
  return pixels_at(s, x, s.b.unsqueeze(at[0], {2}), s.b.unsqueeze(at[1], {1}));
}

/// Gathers the four neighbours at once, along two leading axes, and blends those away.
Value* crop_bilinear(const Site& s, Value* x, Value* positions, const Ints& size) {
  positions = s.b.unsqueeze(positions, {0});
  Value* before = s.op(Op::Floor, {positions});
  const Values at = s.b.split(s.int64(s.b.concat({before, s.op(Op::Ceil, {positions})}, 0)), 2, size);
  const Values shares = s.b.split(s.op(Op::Sub, {positions, before}), 2, size);
  const auto blend = [&](Value* pair, std::int64_t axis, Value* share) {
    const Values ends = s.b.split(pair, axis, {1, 1});
    return s.op(Op::Add, {ends[0], s.op(Op::Mul, {s.op(Op::Sub, {ends[1], ends[0]}), share})});
  };
  Value* neighbours = pixels_at(s, x, s.b.unsqueeze(at[0], {1, 4}), s.b.unsqueeze(at[1], {2}));
  Value* across = blend(neighbours, 1, s.b.unsqueeze(shares[1], {2, 4}));
  return s.b.squeeze(blend(across, 0, s.b.unsqueeze(shares[0], {3, 4})), {0, 1});
}

Value* crop_and_resize(const Site& s) {
  constexpr std::int64_t kLargest = 1 << 16;
  const Ints size = ints_of(s.in(3), "the size of the crops");
  if (size.size() != 2 || std::min(size[0], size[1]) < 1 || std::max(size[0], size[1]) > kLargest)
    refuse("the size of the crops is out of range");
  with_rank(s.in(1), 2);
  with_rank(s.in(2), 1);
  Value* x = images(s);
  Value* last = s.op(Op::Sub, s.b.cast(sizes_of(s.b, x, {1, 2}), Float32), 1);
  Value* axes = s.b.concat({s.b.ints(Ints(size[0], 0)), s.b.ints(Ints(size[1], 1))}, 0);
  Value* positions = sample_positions(s, size, last, axes);
  Value* clamped = s.op(Op::Min, {s.op(Op::Relu, {positions}), gather(s.b, last, axes, 0)});
  const Values within = s.b.split(s.op(Op::Equal, {clamped, positions}), 1, size);
  Value* is_inside = s.op(Op::And, {s.b.unsqueeze(within[0], {2, 3}), s.b.unsqueeze(within[1], {1, 3})});
  Value* crops = s.text("method") == "nearest" ? crop_nearest(s, x, clamped, size) : crop_bilinear(s, x, clamped, size);
  return select(s.b, is_inside, crops, s.b.scalar(Float32, s.number("extrapolation_value")));
}

/// A Gather along each spatial axis turns it into two: the patches, and the places within a patch. The result is
/// [batch, rows, columns, patch's rows, patch's columns, channels].
Value* patches(const Site& s, const Ints& sizes, Value* padding) {
  const Ints strides = s.node.get_ints("strides");
  const Ints rates = s.node.get_ints("rates");
  for (const Ints* list : {&sizes, &strides, &rates}) {
    if (list->size() != 4 || (*list)[0] != 1 || (*list)[3] != 1 || std::min((*list)[1], (*list)[2]) < 1 ||
        std::max((*list)[1], (*list)[2]) > 1 << 16)
      refuse("a size, stride or rate is out of range");
  }
  Value* x = images(s);
  for (const std::int64_t axis : {2, 1}) {
    const auto reach = static_cast<double>((sizes[axis] - 1) * rates[axis]);
    const auto stride = static_cast<double>(strides[axis]);
    Value* size = sizes_of(s.b, x, {axis});
    Value* room = s.text("padding") == "SAME" ? size : s.op(Op::Sub, size, reach);
    Value* count = s.op(Op::Div, s.op(Op::Add, room, stride - 1), stride);
    if (s.text("padding") == "SAME") {
      Value* total =
          s.op(Op::Max, s.op(Op::Sub, {s.op(Op::Add, s.op(Op::Mul, count, stride), reach + 1 - stride), size}), 0);
      Value* before = s.op(Op::Div, total, 2);
      Value* pair = s.b.unsqueeze(s.b.concat({before, s.op(Op::Sub, {total, before})}, 0), {0});
      x = pad(s.b, x, s.b.pad(pair, {axis, 0, rank_of(x) - axis - 1, 0}), PadMode::Constant, padding);
    }
    Value* offsets = s.op(Op::Mul, s.b.ints(axes_from(0, sizes[axis])), static_cast<double>(rates[axis]));
    x = gather(s.b, x, s.op(Op::Add, {s.b.unsqueeze(s.op(Op::Mul, count_up_to(s.b, count), stride), {1}), offsets}),
               axis);
  }
  return s.b.transpose(x, {0, 1, 3, 2, 4, 5});
}

Value* extract_patches(const Site& s) {
  const Ints sizes = s.node.get_ints("ksizes");
  Value* x = patches(s, sizes, nullptr);
  Value* depth = s.op(Op::Mul, sizes_of(s.b, s.in(0), {3}), static_cast<double>(sizes[1] * sizes[2]));
  return reshape(s.b, x, s.b.concat({sizes_of(s.b, x, {0, 1, 2}), depth}, 0));
}

/// The largest sum of a pixel and the filter's entry for it.
Value* dilate(const Site& s) {
  Value* filter = with_rank(s.in(1), 3);
  if (!is_float(s.result_type())) refuse("it works on integers");
  const Ints sizes{1, static_size(filter, 0).value_or(0), static_size(filter, 1).value_or(0), 1};
  Value* x = patches(s, sizes, scalar_like(s.b, filter, -std::numeric_limits<double>::infinity()));
  return reduce(s.b, Reduction::Max, s.op(Op::Add, {x, filter}), s.b.ints({3, 4}), false);
}

Value* adjust_contrast(const Site& s) {
  Value* mean = reduce(s.b, Reduction::Mean, s.in(0), s.b.ints({-3, -2}), true);
  return s.op(Op::Add, {s.op(Op::Mul, {s.op(Op::Sub, {s.in(0), mean}), s.b.cast(s.in(1), s.result_type())}), mean});
}

Value* fraction(const Site& s, Value* x) { return s.op(Op::Sub, {x, s.op(Op::Floor, {x})}); }
Value* unit_clip(const Site& s, Value* x) {
  return s.op(Op::Clip, {x, scalar_like(s.b, x, 0), scalar_like(s.b, x, 1)});
}

/// Hue, saturation and value, each with a last axis of size 1.
Values to_hsv(const Site& s, Value* rgb) {
  const Values c = s.b.split(rgb, -1, {1, 1, 1});
  Value* value = s.op(Op::Max, c);
  Value* range = s.op(Op::Sub, {value, s.op(Op::Min, c)});
  Value* zero = scalar_like(s.b, rgb, 0);
  const auto sector = [&](std::size_t i) {
    return s.op(Op::Add, s.op(Op::Div, {s.op(Op::Sub, {c[(i + 1) % 3], c[(i + 2) % 3]}), range}),
                2.0 * static_cast<double>(i));
  };
  Value* sixths = select(s.b, s.op(Op::Equal, {c[0], value}), sector(0),
                         select(s.b, s.op(Op::Equal, {c[1], value}), sector(1), sector(2)));
  return {select(s.b, s.op(Op::Greater, range, 0), fraction(s, s.op(Op::Div, sixths, 6)), zero),
          select(s.b, s.op(Op::Greater, value, 0), s.op(Op::Div, {range, value}), zero), value};
}

/// The brightest colour of a hue. Each channel rises or falls with the distance of the hue from a point of its own.
Value* pure_colour(const Site& s, Value* hue) {
  const auto per_channel = [&](const std::vector<float>& numbers) {
    return s.b.cast(floats(s, numbers), hue->element());
  };
  Value* distance = s.op(Op::Abs, {s.op(Op::Sub, {s.op(Op::Mul, hue, 6), per_channel({3, 2, 4})})});
  return unit_clip(s, s.op(Op::Add, {s.op(Op::Mul, {distance, per_channel({1, -1, -1})}), per_channel({-1, 2, 2})}));
}

Value* to_rgb(const Site& s, const Values& hsv) {
  return s.op(Op::Mul, {s.op(Op::Add, s.op(Op::Mul, {s.op(Op::Sub, pure_colour(s, hsv[0]), 1), hsv[1]}), 1), hsv[2]});
}

/// The least and the greatest channel stay. Saturation would lose the least where none is positive.
Value* adjust_hue(const Site& s) {
  const Values hsv = to_hsv(s, s.in(0));
  Value* hue = fraction(s, s.op(Op::Add, {hsv[0], s.b.cast(s.in(1), s.result_type())}));
  Value* least = s.op(Op::Min, s.b.split(s.in(0), -1, {1, 1, 1}));
  return s.op(Op::Add, {least, s.op(Op::Mul, {pure_colour(s, hue), s.op(Op::Sub, {hsv[2], least})})});
}

Value* adjust_saturation(const Site& s) {
  Values hsv = to_hsv(s, s.in(0));
  hsv[1] = unit_clip(s, s.op(Op::Mul, {hsv[1], s.b.cast(s.in(1), s.result_type())}));
  return to_rgb(s, hsv);
}

Value* kept_boxes(const Site& s) {
  const auto optional = [&](std::size_t port) { return s.node.input(port) != nullptr ? s.in(port) : nullptr; };
  Value* overlap = optional(3) != nullptr ? s.in(3) : s.b.scalar(Float32, s.number("iou_threshold"));
  // Without a limit of its own, TensorFlow still drops the scores that are NaN or minus infinity.
  Value* least = optional(4) != nullptr ? s.in(4) : s.b.constant(finite_limit(Float32, /*largest=*/false));
  return non_max_suppression(s.b, with_rank(s.in(0), 2), with_rank(s.in(1), 1), s.in(2), overlap, least);
}

Values kept_boxes_and_count(const Site& s) {
  const bool has_scores = s.node.input(5) != nullptr;
  const bool is_soft = has_scores && real_of(s.in(5), "soft_nms_sigma") > 0;
  // Soft suppression has no use for the limit on overlaps.
  Values results =
      is_soft ? soft_suppression(s.b, with_rank(s.in(0), 2), with_rank(s.in(1), 1), s.in(2), nullptr, s.in(4), s.in(5))
              : Values{kept_boxes(s)};
  Value* kept = results[0];
  if (has_scores && !is_soft) results.push_back(gather(s.b, s.in(1), kept, 0));
  for (Value*& result : results)
    result = s.flag("pad_to_max_output_size") ? pad_to_length(s.b, result, s.in(2)) : result;
  results.push_back(length_of(s.b, kept));
  return results;
}

/// The scores of all classes and boxes, [batch, classes * boxes], with minus infinity for those that are suppressed.
/// `boxes` is [batch, 1 or classes, boxes, 4].
Value* surviving_scores(const Site& s, Value* boxes, bool is_shared) {
  Value* scores = s.b.transpose(s.in(1), {0, 2, 1});
  Value* count = sizes_of(s.b, scores, {2});
  if (!is_shared) scores = reshape(s.b, scores, s.b.concat({s.b.ints({-1, 1}), count}, 0));
  Value* problems = reshape(s.b, boxes, s.b.concat({s.b.ints({-1}), count, s.b.ints({4})}, 0));
  Value* kept = s.b.op(Op::NonMaxSuppression, {problems, scores, index_vector(s.b, s.in(2)), s.b.reshape(s.in(4), {1}),
                                               s.b.reshape(s.in(5), {1})});
  Value* none = fill_like(s.b, scores, -std::numeric_limits<double>::infinity());
  Value* all = scatter_into(s.b, none, kept, gather_nd(s.b, scores, kept), "none");
  return reshape(s.b, all, s.b.concat({sizes_of(s.b, boxes, {0}), s.b.ints({-1})}, 0));
}

Values best_boxes_of_all_classes(const Site& s) {
  with_rank(s.in(1), 3);
  if (!static_size(with_rank(s.in(0), 4), 2)) refuse("it is not known whether the classes share their boxes");
  const bool is_shared = static_size(s.in(0), 2) == 1;
  Value* boxes = s.b.transpose(s.in(0), {0, 2, 1, 3});
  Value* total = index_vector(s.b, s.in(3));
  if (s.flag("pad_per_class"))
    total = s.op(Op::Min, {total, s.op(Op::Mul, {index_vector(s.b, s.in(2)), sizes_of(s.b, s.in(1), {2})})});
  Value* none = s.b.scalar(Float32, -std::numeric_limits<double>::infinity());
  Value* padded =
      s.op(Op::Pad, {surviving_scores(s, boxes, is_shared), s.b.concat({s.b.ints({0, 0, 0}), total}, 0), none});
  const Values best = top_k(s.b, padded, total, Int64);
  Value* is_valid = s.op(Op::Greater, {best[0], none});
  boxes = s.b.reshape(boxes, {0, -1, 4});
  boxes = gather(s.b, boxes, s.op(Op::Mod, {best[1], sizes_of(s.b, boxes, {1})}), 1, 1);
  Value* classes = s.b.cast(s.op(Op::Div, {best[1], sizes_of(s.b, s.in(1), {1})}), Float32);
  Value* zero = s.b.scalar(Float32, 0);
  return {select(s.b, s.b.unsqueeze(is_valid, {2}), s.flag("clip_boxes") ? unit_clip(s, boxes) : boxes, zero),
          select(s.b, is_valid, best[0], zero), select(s.b, is_valid, classes, zero),
          s.b.reduce(Op::ReduceSum, s.b.cast(is_valid, Int32), {1}, false)};
}

constexpr Lowering kImageLowerings[] = {
    {"CropAndResize", crop_and_resize, "A constant size"},
    {"ExtractImagePatches", extract_patches},
    {"Dilation2D", dilate, "Floats, and a filter of a known size"},
    {"AdjustContrastv2", adjust_contrast},
    {"AdjustHue", adjust_hue},
    {"AdjustSaturation", adjust_saturation},
    {"RGBToHSV", [](const Site& s) { return s.b.concat(to_hsv(s, s.in(0)), -1); }},
    {"HSVToRGB",
     [](const Site& s) {
       return to_rgb(s, s.b.split(s.in(0), -1, {1, 1, 1}));
     }},
    {"NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3", kept_boxes},
    {"NonMaxSuppressionV4 NonMaxSuppressionV5", kept_boxes_and_count,
     "A constant `soft_nms_sigma`; if that is above 0, no negative scores"},
    {"CombinedNonMaxSuppression", best_boxes_of_all_classes, "Equal scores may come in another order"},
};

}  // namespace

Lowerings image_lowerings() { return kImageLowerings; }

}  // namespace lathe::core::tensorflow
