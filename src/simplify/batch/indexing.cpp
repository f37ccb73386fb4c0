// Gathering and scattering. An export of one sample indexes the batch with 0, where each sample now needs its own
// number.

#include <algorithm>

#include "ops/axes.h"
#include "ops/registry.h"
#include "simplify/batch/step.h"

namespace lathe::core::simplify::batch {
namespace {

/// Labels that differ from all those of `labels_for`.
std::string index_labels(std::size_t rank) {
  std::string labels = labels_for(rank);
  for (char& label : labels) label = static_cast<char>(label | 0x80);
  return labels;
}

/// Where indices into the batch have the batch themselves, or get it. `rank` leaves out the axis of a tuple.
BatchAxis batch_of_indices(const Step& step, const BatchAxis& data, std::size_t rank) {
  const BatchAxis where = step.at(1).value_or(step.at(2).value_or(BatchAxis()));
  if (step.samples > 1) target::refuse("picks from the samples of a batch", "export the model with a batch of 1");
  if (where.axis >= rank || data.outer != 1 || where.outer != 1) mixes_samples();
  step.need(1, where);
  return where;
}

/// For each of the indices, the number of the sample that it belongs to.
Value* sample_numbers(Repair& r, Value* indices, const BatchAxis& where) {
  const auto number = [&](double n) { return r.scalar(ElementType::Int64, n); };
  Value* count = r.size(indices, where.axis);
  Value* places = r.op(Op::Range, {number(0), r.squeeze(count, {0}), number(1)});
  Value* numbers =
      (*indices->shape())[where.axis] == 1 ? places : r.op(Op::Div, {places, r.op(Op::Div, {count, r.batch})});
  Ints column(indices->shape()->size() - where.axis, 1);
  column[0] = -1;
  return r.reshape(numbers, column);
}

/// Moves each index to its own sample's part of the data. `sizes` are those of one sample along the indexed axes, and
/// `strides` is 0 for all of them but the batch's.
void index_own_sample(Repair& r, const BatchAxis& where, Value* sizes, Value* strides) {
  Value* indices = r.old.input(1);
  Value* from_front = r.op(Op::Mod, {r.cast(indices, ElementType::Int64), sizes});
  r.old.set_input(1, r.op(Op::Add, {from_front, r.op(Op::Mul, {sample_numbers(r, indices, where), strides})}));
}

/// A ScatterND that writes a batch into data without one.
BatchAxis batch_of_scattered(const Step& step, std::size_t depth) {
  const std::size_t tuples = step.rank(1) - 1;
  if (const auto updates = step.at(2); updates && updates->axis >= tuples)
    return {updates->axis - tuples + depth, updates->outer};
  const Shape& shape = step.shape(0);
  const auto axis = static_cast<std::size_t>(std::ranges::find(shape, Dim(step.samples)) - shape.begin());
  if (axis >= depth) mixes_samples();
  return {axis};
}

}  // namespace

void step_through_gather(const Step& step) {
  const std::size_t axis = step.axis(0, ops::get_int(step.node, "axis"));
  if (const auto data = step.at(0); data && data->axis == axis) {
    const BatchAxis where = batch_of_indices(step, *data, step.rank(1));
    step.give(0, {axis + where.axis});
    step.plan.repair = [axis, where](Repair& r) {
      Value* shape = r.exported_shape(r.old.input(0), axis);
      Value* size = r.op(Op::Gather, {shape, r.ints({static_cast<std::int64_t>(axis)})});
      index_own_sample(r, where, size, size);
    };
    return;
  }
  const std::string data = labels_for(step.rank(0)), indices = index_labels(step.rank(1));
  step.follow({{0, data}, {1, indices}}, {std::string(data).replace(axis, 1, indices)});
}

void step_through_index_tuples(const Step& step) {
  const bool scatters = step.node.is(Op::ScatterND);
  const auto shared = static_cast<std::size_t>(scatters ? 0 : ops::get_int(step.node, "batch_dims"));
  const auto length = step.rank(1) > 0 ? step.shape(1).back().number() : std::nullopt;
  const std::size_t depth = shared + static_cast<std::size_t>(length.value_or(0));
  if (!length || depth > step.rank(0) || shared >= step.rank(1)) loses_batch("the length of its indices is not known");
  const std::size_t tuples = step.rank(1) - 1;
  const auto data = scatters && !step.at(0) ? batch_of_scattered(step, depth) : step.at(0);
  if (data && data->axis >= shared && data->axis < depth) {
    const BatchAxis where = batch_of_indices(step, *data, tuples);
    step.need(0, *data);
    if (scatters) step.need(2, where);
    step.give(0, scatters ? *data : where);
    step.plan.repair = [axis = data->axis, where, shared, depth](Repair& r) {
      Value* sizes = r.slice(r.exported_shape(r.old.input(0), axis), {static_cast<std::int64_t>(shared)},
                             {static_cast<std::int64_t>(depth)}, {0});
      Ints is_batch(depth - shared);
      is_batch[axis - shared] = 1;
      index_own_sample(r, where, sizes, r.op(Op::Mul, {sizes, r.ints(is_batch)}));
    };
    return;
  }
  const std::string whole = labels_for(step.rank(0));
  const std::string indices = whole.substr(0, shared) + index_labels(tuples - shared);
  const std::string picked = indices + whole.substr(depth);
  step.follow({{0, whole}, {1, indices + kMixed}, {2, picked}}, {scatters ? whole : picked});
}

}  // namespace lathe::core::simplify::batch
