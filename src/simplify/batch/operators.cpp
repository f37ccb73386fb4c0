// Where each operator takes the batch.

#include <algorithm>
#include <array>

#include "ops/axes.h"
#include "ops/ops.h"
#include "simplify/batch/step.h"
#include "target/expansion.h"

namespace lathe::core::simplify::batch {
namespace {

/// The labels of an input, with the axes from `first` up to `last` marked as worked along.
std::string mixing(const Step& s, std::size_t port, std::size_t first, std::size_t last) {
  std::string labels = labels_for(s.rank(port));
  for (std::size_t axis = first; axis <= last && axis < labels.size(); ++axis) labels[axis] = kMixed;
  return labels;
}

std::size_t own_axis(const Step& s) { return s.axis(0, ops::get_int(s.node, "axis")); }

void keeping(const Step& s, const std::string& labels) { s.follow({{0, labels}}, {labels}); }

void element_by_element(const Step& s) {
  std::vector<Labelled> inputs;
  for (std::size_t port = 0; port < s.node.inputs().size(); ++port) {
    if (s.node.input(port) != nullptr) inputs.push_back({port, labels_for(s.rank(port)), /*broadcasts=*/true});
  }
  s.follow(inputs, {labels_for(s.result_shape().size())});
}

void as_first_input(const Step& s) {
  if (const auto where = s.at(0)) s.give(0, *where);
}

void along_axis(const Step& s) { keeping(s, mixing(s, 0, own_axis(s), own_axis(s))); }
void from_axis_on(const Step& s) { keeping(s, mixing(s, 0, own_axis(s), SIZE_MAX)); }
void softmax_step(const Step& s) { s.node.model().opset() < 13 ? from_axis_on(s) : along_axis(s); }
void on_matrices(const Step& s) { keeping(s, mixing(s, 0, std::max<std::size_t>(s.rank(0), 2) - 2, SIZE_MAX)); }

/// The later inputs have the last axes of the first, and so may have been exported with its batch.
void with_parameters(const Step& s, const std::string& labels, bool broadcast) {
  std::vector<Labelled> inputs = {{0, labels}};
  for (std::size_t port = 1; port < s.node.inputs().size(); ++port) {
    if (s.node.input(port) == nullptr) continue;
    if (s.rank(port) > labels.size()) loses_batch("its inputs differ in rank");
    inputs.push_back({port, labels.substr(labels.size() - s.rank(port)), broadcast});
  }
  s.follow(inputs, {labels});
}

void normalizing(const Step& s) { with_parameters(s, mixing(s, 0, own_axis(s), SIZE_MAX), /*broadcast=*/true); }

void quantizing(const Step& s) {
  if (s.node.get_int("block_size", 0) > 0)
    return with_parameters(s, mixing(s, 0, own_axis(s), own_axis(s)), /*broadcast=*/false);
  element_count(s.shape(1)) == 1 ? keeping(s, labels_for(s.rank(0))) : along_axis(s);
}

void accumulating(const Step& s) {
  const Ints axes = ops::ints_of(*s.node.input(1)).value_or(Ints());
  if (axes.size() != 1) loses_batch("its axis is not constant");
  keeping(s, mixing(s, 0, s.axis(0, axes[0]), s.axis(0, axes[0])));
}

void reducing(const Step& s) {
  const auto axes =
      ops::has_trait(s.node, ops::kReduces) ? ops::reduced_axes(s.node) : Ints{static_cast<std::int64_t>(own_axis(s))};
  if (!axes) loses_batch("its axes are not constant");
  std::string labels = labels_for(s.rank(0));
  for (const std::int64_t axis : *axes) labels[static_cast<std::size_t>(axis)] = kMixed;
  std::string result = labels;
  if (ops::get_int(s.node, "keepdims") == 0) std::erase(result, kMixed);
  s.follow({{0, labels}}, {result});
}

/// Layers that take the first axis as the batch, in the inputs at `ports`.
template <std::size_t... kPorts>
void batch_first(const Step& s) {
  if (s.node.is(Op::BatchNormalization) && s.node.outputs().size() > 1) mixes_samples();
  // A pool's indices count through the whole batch.
  s.follow({{kPorts, "b"}...}, {"b", s.node.is(Op::MaxPool) ? "" : "b"});
}

void attending(const Step& s) {
  const bool has_mask_batch = s.node.input(3) != nullptr && s.rank(3) == 4;
  s.follow({{0, "b"}, {1, "b"}, {2, "b"}, {3, has_mask_batch ? "b" : "", true}, {4, "b"}, {5, "b"}, {6, "b"}}, {"b"});
}

void rotating(const Step& s) { s.node.input(3) != nullptr ? batch_first<0, 3>(s) : batch_first<0, 1, 2>(s); }

void recurring(const Step& s) {
  if (ops::get_int(s.node, "layout") != 0) return batch_first<0, 4, 5, 6>(s);
  s.follow({{0, ".b"}, {4, "b"}, {5, ".b"}, {6, ".b"}}, {"..b", ".b"});
}

void multiplying(const Step& s) {
  const std::size_t second = s.node.is(Op::QLinearMatMul) ? 3 : 1;
  const auto stack = [](std::size_t rank) { return labels_for(rank).substr(0, std::max<std::size_t>(rank, 2) - 2); };
  const std::string rows = s.rank(0) > 1 ? "~" : "", columns = s.rank(second) > 1 ? "!" : "";
  s.follow({{0, stack(s.rank(0)) + rows + kMixed, true}, {second, stack(s.rank(second)) + kMixed + columns, true}},
           {stack(std::max(s.rank(0), s.rank(second))) + rows + columns});
}

void gemm_step(const Step& s) {
  if (s.rank(0) != 2) loses_batch("its input is no matrix");
  const std::size_t bias = s.node.input(2) != nullptr ? std::min<std::size_t>(s.rank(2), 2) : 0;
  s.follow({{0, ops::get_int(s.node, "transA") != 0 ? ".m" : "m."},
            {1, ops::get_int(s.node, "transB") != 0 ? "n." : ".n"},
            {2, std::string("mn").substr(2 - bias), true}},
           {"mn"});
}

void einsum_step(const Step& s) {
  target::Subscripts subscripts;
  try {
    subscripts = target::subscripts_of(s.node);
  } catch (const Refusal& refusal) {
    loses_batch(refusal.reason);
  }
  std::vector<Labelled> inputs;
  for (const std::string& letters : subscripts.inputs) inputs.push_back({inputs.size(), letters});
  s.follow(inputs, {subscripts.result});
}

void transposing(const Step& s) {
  const std::string labels = labels_for(s.rank(0));
  std::string result;
  for (const std::int64_t axis : ops::perm_of(s.node).value_or(Ints()))
    result += labels[static_cast<std::size_t>(axis)];
  s.follow({{0, labels}}, {result});
}

/// All inputs have the same axes, and it works along one.
void side_by_side(const Step& s) {
  if (s.node.inputs().size() == 1) return as_first_input(s);
  std::string labels = labels_for(s.result_shape().size());
  labels.at(own_axis(s)) = kMixed;
  std::vector<Labelled> inputs;
  for (std::size_t port = 0; port < s.node.inputs().size(); ++port) {
    if (s.rank(port) != labels.size()) loses_batch("its inputs differ in rank");
    inputs.push_back({port, labels});
  }
  s.follow(inputs, {labels});
}

void one_hot_step(const Step& s) {
  const std::string labels = labels_for(s.rank(0));
  const auto axis = ops::front_axis(ops::get_int(s.node, "axis"), labels.size() + 1).value_or(0);
  s.follow({{0, labels}}, {std::string(labels).insert(axis, 1, kMixed)});
}

/// The batch's axis, which the node must leave at its size.
std::size_t kept_whole(const Step& s) {
  keeping(s, labels_for(s.rank(0)));
  const std::size_t axis = s.at(0).value_or(BatchAxis()).axis;
  if (never_equal(s.shape(0)[axis], s.result_shape()[axis])) mixes_samples();
  return axis;
}

void padding(const Step& s) {
  const std::size_t axis = kept_whole(s);
  const auto pads = ops::pads_of(s.node);
  if (pads && ((*pads)[axis] != 0 || (*pads)[axis + s.rank(0)] != 0)) mixes_samples();
}

/// Where `axes`, or else all axes, list the one given.
std::optional<std::size_t> entry_for(const Step& s, const Ints& axes, std::size_t axis) {
  for (std::size_t entry = 0; entry < axes.size(); ++entry) {
    if (s.axis(0, axes[entry]) == axis) return entry;
  }
  return axes.empty() ? std::optional(axis) : std::nullopt;
}

void slicing(const Step& s) {
  const std::size_t axis = kept_whole(s);
  const auto axes = ops::ints_of(s.node, "axes", 3), steps = ops::ints_of(s.node, "steps", 4);
  if (!axes || !steps) loses_batch("its axes are not constant");
  const Dim count = s.node.input(1) != nullptr ? element_count(s.shape(1)) : std::ssize(s.node.get_ints("ends"));
  const auto entry = entry_for(s, *axes, axis);
  if (!entry || at_most(count, static_cast<std::int64_t>(*entry))) return;
  if (s.shape(0)[axis] != s.result_shape()[axis] || (*entry < steps->size() && (*steps)[*entry] != 1)) mixes_samples();
  s.plan.repair = [entry = *entry](Repair& r) {
    for (const auto& [name, port, bound] : {std::tuple("starts", 1, std::int64_t{0}), {"ends", 2, INT32_MAX}}) {
      if (Value* bounds = r.old.input(port)) {
        r.old.set_input(port, r.with_entry(bounds, entry, r.ints({bound})));
      } else {
        Ints list = r.old.get_ints(name);
        list.at(entry) = bound;
        r.old.set(name, list);
      }
    }
  };
}

void resizing(const Step& s) {
  const std::size_t axis = kept_whole(s);
  const auto entry = entry_for(s, s.node.get_ints("axes"), axis);
  if (!entry || s.node.input(3) == nullptr) return;
  if (ops::get_string(s.node, "keep_aspect_ratio_policy") != "stretch") mixes_samples();
  s.plan.repair = [axis, entry = *entry](Repair& r) {
    r.old.set_input(3, r.with_entry(r.old.input(3), entry, r.size(r.old.input(0), axis)));
  };
}

void expanding(const Step& s) {
  const std::size_t rank = s.result_shape().size();
  s.follow({{0, labels_for(s.rank(0))}}, {labels_for(rank)});
  const std::size_t from_end = s.rank(0) - s.at(0).value_or(BatchAxis()).axis;
  const Dim& size = s.shape(0)[s.rank(0) - from_end];
  if (size == 1 && s.result_shape()[rank - from_end] != 1) mixes_samples();
  const auto length = static_cast<std::size_t>(element_count(s.shape(1)).number().value_or(0));
  if (length < from_end) return;
  s.plan.repair = [entry = length - from_end](Repair& r) {
    r.old.set_input(1, r.with_entry(r.old.input(1), entry, r.ints({1})));
  };
}

void tiling(const Step& s) {
  s.need_none_from(1);
  const BatchAxis where = s.at(0).value_or(BatchAxis());
  const Dim times = exact_div(s.result_shape().at(where.axis), s.shape(0)[where.axis]);
  if (!times.is_known()) loses_batch("it is not known how often it repeats the batch");
  s.give(0, {where.axis, where.outer * times});
}

void measuring(const Step& s) {
  s.shape(0);
  s.plan.repair = [axis = s.at(0).value_or(BatchAxis()).axis](Repair& r) {
    Value* shape = r.exported_shape(r.old.input(0), axis);
    r.replace(r.old.is(Op::Size) ? r.reduce(Op::ReduceProd, shape, {}, /*keep_dims=*/false)
                                 : r.slice(shape, {r.old.get_int("start", 0)}, {r.old.get_int("end", INT64_MAX)}, {0}));
  };
}

// A sequence has the batch where its items do.

void splitting_into_items(const Step& s) {
  const std::string labels = mixing(s, 0, own_axis(s), own_axis(s));
  std::string item = labels;
  if (s.node.input(1) == nullptr && ops::get_int(s.node, "keepdims") == 0) std::erase(item, kMixed);
  s.follow({{0, labels}}, {item});
}

void reading_items(const Step& s) {
  s.need_none_from(1);
  if (!s.node.is(Op::SequenceLength)) as_first_input(s);
}

void gathering_items(const Step& s) {
  const std::size_t count = s.node.is(Op::SequenceInsert) ? 2 : s.node.inputs().size();
  s.need_none_from(count);
  std::size_t first = 0;
  while (!s.at(first)) ++first;
  const BatchAxis where = s.at(first).value_or(BatchAxis());
  for (std::size_t port = 0; port < count; ++port) s.need(port, where);
  s.give(0, where);
}

void joining_items(const Step& s) {
  BatchAxis where = s.at(0).value_or(BatchAxis());
  const auto axis = ops::front_axis(ops::get_int(s.node, "axis"), s.result_shape().size());
  if (ops::get_int(s.node, "new_axis") != 0) {
    where.axis += axis <= where.axis ? 1 : 0;
  } else if (axis == where.axis) {
    mixes_samples();
  }
  s.give(0, where);
}

void over_everything(const Step& /*s*/) { mixes_samples(); }

struct StepRow {
  void (*take)(const Step&);
  std::initializer_list<Op> operators;
};

/// What the traits do not tell.
const StepRow kStepRows[] = {
    {as_first_input, {Op::CastLike, Op::Identity, Op::RandomNormalLike, Op::RandomUniformLike, Op::Bernoulli}},
    {element_by_element, {Op::Dropout, Op::GeGLU, Op::SwiGLU}},
    {along_axis, {Op::LpNormalization, Op::Split, Op::TopK}},
    {normalizing, {Op::LayerNormalization, Op::RMSNormalization}},
    {softmax_step, {Op::Hardmax, Op::LogSoftmax, Op::Softmax}},
    {on_matrices, {Op::Trilu}},
    {quantizing, {Op::DequantizeLinear, Op::QuantizeLinear}},
    {accumulating, {Op::CumProd, Op::CumSum}},
    {reducing, {Op::ArgMax, Op::ArgMin}},
    {batch_first<0>,
     {Op::BatchNormalization, Op::Col2Im, Op::Conv, Op::ConvInteger, Op::ConvTranspose, Op::DFT, Op::DepthToSpace,
      Op::GroupNormalization, Op::InstanceNormalization, Op::LRN, Op::QLinearConv, Op::STFT, Op::SpaceToDepth}},
    {batch_first<0, 1>, {Op::GridSample}},
    {batch_first<0, 2, 4>, {Op::DeformConv}},
    {attending, {Op::Attention}},
    {rotating, {Op::RotaryEmbedding}},
    {recurring, {Op::GRU, Op::LSTM, Op::RNN}},
    {multiplying, {Op::MatMul, Op::MatMulInteger, Op::QLinearMatMul}},
    {gemm_step, {Op::Gemm}},
    {einsum_step, {Op::Einsum}},
    {transposing, {Op::Transpose}},
    {side_by_side, {Op::Concat, Op::GatherElements, Op::Scatter, Op::ScatterElements}},
    {step_through_gather, {Op::Gather}},
    {step_through_index_tuples, {Op::GatherND, Op::ScatterND}},
    {one_hot_step, {Op::OneHot}},
    {padding, {Op::Pad}},
    {slicing, {Op::Slice}},
    {resizing, {Op::Resize, Op::Upsample}},
    {expanding, {Op::Expand}},
    {tiling, {Op::Tile}},
    {measuring, {Op::Shape, Op::Size}},
    {splitting_into_items, {Op::SplitToSequence}},
    {reading_items, {Op::SequenceAt, Op::SequenceErase, Op::SequenceLength}},
    {gathering_items, {Op::SequenceConstruct, Op::SequenceInsert}},
    {joining_items, {Op::ConcatFromSequence}},
    {over_everything, {Op::Compress, Op::DynamicQuantizeLinear, Op::NonMaxSuppression, Op::NonZero, Op::Unique}},
};

}  // namespace

void take_step(const Step& step) {
  const Node& node = step.node;
  for (const StepRow& row : kStepRows) {
    if (std::ranges::count(row.operators, node.op()) != 0) return row.take(step);
  }
  if (ops::has_trait(node, ops::kElementwise)) return element_by_element(step);
  if (ops::has_trait(node, ops::kReshapes)) return step_through_view(step);
  if (ops::has_trait(node, ops::kReduces)) return reducing(step);
  if (ops::has_trait(node, ops::kPools)) return batch_first<0>(step);
  loses_batch("graphlathe does not know what this operator does with a batch");
}

}  // namespace lathe::core::simplify::batch
