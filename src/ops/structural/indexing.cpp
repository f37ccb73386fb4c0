// Operators that read or write a tensor at the places that another tensor lists.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ir/number_format.h"
#include "ops/registry.h"
#include "ops/structural/rearrange.h"
#include "ops/structural/structural.h"

namespace lathe::core::ops::structural {
namespace {

/// Counts `index` from the front, and returns whether it lies within `size`.
bool normalize(std::int64_t& index, std::int64_t size) {
  if (index < 0) index += size;
  return index >= 0 && index < size;
}

/// The parts of a tensor that a tensor of indices names: runs of `run` elements, by their numbers.
struct Places {
  Ints runs;
  std::int64_t run = 1;
};

/// For GatherElements and ScatterElements; nothing if an index is out of range.
std::optional<Places> element_places(const Evaluation& e) {
  const Ints& dims = e.inputs[0].dims();
  const Ints& index_dims = e.inputs[1].dims();
  const std::size_t axis = from_front(e.get_int("axis"), dims.size());
  const Ints strides = strides_of(dims);
  Places places{e.inputs[1].to_ints()};
  for (std::size_t i = 0; i < places.runs.size(); ++i) {
    std::int64_t place = 0;
    auto rest = static_cast<std::int64_t>(i);
    for (std::size_t d = dims.size(); d-- > 0; rest /= index_dims[d]) {
      std::int64_t index = d == axis ? places.runs[i] : rest % index_dims[d];
      if (!normalize(index, dims[d])) return std::nullopt;
      place += index * strides[d];
    }
    places.runs[i] = place;
  }
  return places;
}

/// For GatherND and ScatterND; nothing if an index is out of range.
std::optional<Places> tuple_places(const Evaluation& e, std::size_t batch) {
  const Ints& dims = e.inputs[0].dims();
  const Ints& index_dims = e.inputs[1].dims();
  const auto depth = static_cast<std::size_t>(index_dims.back());
  if (depth == 0) return std::nullopt;
  const std::int64_t per_batch = product(index_dims, batch, index_dims.size() - 1);
  Ints indices = e.inputs[1].to_ints();
  Places places{Ints(indices.size() / depth), product(dims, batch + depth)};
  for (std::size_t i = 0; i < places.runs.size(); ++i) {
    std::int64_t place = static_cast<std::int64_t>(i) / per_batch;
    for (std::size_t d = 0; d < depth; ++d) {
      if (!normalize(indices[i * depth + d], dims[batch + d])) return std::nullopt;
      place = place * dims[batch + d] + indices[i * depth + d];
    }
    places.runs[i] = place;
  }
  return places;
}

std::vector<Tensor> gathered(const Evaluation& e, std::optional<Places> places) {
  const auto dims = e.outputs[0].static_dims();
  return only(places && dims ? picked(e.inputs[0], *dims, places->run, listed(std::move(places->runs))) : Tensor());
}

std::vector<Tensor> evaluate_gather(const Evaluation& e) {
  const Tensor& x = e.inputs[0];
  const std::size_t axis = from_front(e.get_int("axis"), x.rank());
  Ints indices = e.inputs[1].to_ints();
  for (std::int64_t& index : indices) {
    if (!normalize(index, x.dims()[axis])) return {};
  }
  const Tensor result = picked_along(x, axis, e.inputs[1].count(), listed(std::move(indices)));
  return only(result && e.outputs[0].static_dims() ? result.reshaped(e.output_dims()) : Tensor());
}

void infer_gather(Inference& in) {
  const Shape* data = shape_of_least_rank(in, 0, 1);
  const Shape* indices = in.shape(1);
  if (data == nullptr || indices == nullptr) return;
  const std::size_t axis = in.axis(in.get_int("axis"), data->size());
  const auto size = (*data)[axis].number();
  const auto picks = size ? in.ints(1) : std::nullopt;
  if (picks) {
    for (const std::int64_t index : *picks) {
      if (index < -*size || index >= *size) {
        in.reject(fmt::format("index {} is out of range for axis {} of {}", index, axis, to_string(*data)));
      }
    }
  }
  Shape result = *data;
  result.insert(result.erase(result.begin() + static_cast<std::ptrdiff_t>(axis)), indices->begin(), indices->end());
  in.set_shape(0, std::move(result));
  if (data->size() > 1) return move_values(in, evaluate_gather, {0});
  // Picking sizes from a shape is so common that it does without the kernel.
  const auto sizes = !in.outputs.empty() && carries_values(in.outputs[0]) ? in.values(0) : std::nullopt;
  if (!sizes || !picks) return;
  Shape picked;
  for (const std::int64_t index : *picks) picked.push_back(sizes->at(from_front(index, sizes->size())));
  in.set_values(0, std::move(picked));
}

/// Rejects the node unless the input at `port` has the rank of the first, which has the node's axis.
void require_rank_of_data(const Inference& in, std::size_t port) {
  if (const Shape* data = shape_of_least_rank(in, 0, 1)) {
    in.axis(in.get_int("axis"), data->size());
    shape_of_rank(in, port, data->size());
  }
}

std::vector<Tensor> evaluate_gather_elements(const Evaluation& e) { return gathered(e, element_places(e)); }

void infer_gather_elements(Inference& in) {
  require_rank_of_data(in, 1);
  if (in.shape(1) == nullptr && in.shape(0) != nullptr) return in.set_shape(0, Shape(in.shape(0)->size()));
  in.set_shape(0, in.type(1).shape);
  move_values(in, evaluate_gather_elements, {0});
}

/// The shape of what GatherND reads, and ScatterND writes.
std::optional<Shape> addressed_shape(const Inference& in, std::int64_t batch) {
  const Shape* data = shape_of_least_rank(in, 0, 1);
  const Shape* indices = shape_of_least_rank(in, 1, 1);
  if (data == nullptr || indices == nullptr || !indices->back().is_number()) return std::nullopt;
  const std::int64_t depth = *indices->back().number();
  if (batch < 0 || batch >= std::ssize(*indices) || depth > std::ssize(*data) - batch) {
    in.reject(fmt::format("indices {} with {} batch dimensions do not address {}", to_string(*indices), batch,
                          to_string(*data)));
  }
  Shape result(indices->begin(), indices->end() - 1);
  result.insert(result.end(), data->begin() + batch + depth, data->end());
  return result;
}

std::vector<Tensor> evaluate_gather_nd(const Evaluation& e) {
  const Ints& dims = e.inputs[0].dims();
  const std::int64_t batch = e.get_int("batch_dims");
  if (!std::equal(dims.begin(), dims.begin() + batch, e.inputs[1].dims().begin())) return {};
  return gathered(e, tuple_places(e, static_cast<std::size_t>(batch)));
}

void infer_gather_nd(Inference& in) {
  in.set_shape(0, addressed_shape(in, in.get_int("batch_dims")));
  move_values(in, evaluate_gather_nd, {0});
}

/// `data` with the runs of `updates` at `places`. Runtimes differ on which of two updates of one place counts.
Tensor overwritten(const Tensor& data, const Tensor& updates, const Places& places) {
  if (data.count() == 0) return data;
  const std::int64_t own = data.count() / places.run;
  Ints origins = all_axes(static_cast<std::size_t>(own));
  for (std::size_t i = 0; i < places.runs.size(); ++i) {
    if (origins[places.runs[i]] >= own) return {};
    origins[places.runs[i]] = own + static_cast<std::int64_t>(i);
  }
  const Tensor both = concatenated({data.reshaped({data.count()}), updates.reshaped({updates.count()})}, 0);
  return picked(both, data.dims(), places.run, listed(std::move(origins)));
}

/// The bits of `a` and `b` combined, in their type; nothing where runtimes differ or `reduction` is unknown.
std::optional<std::uint64_t> combine(std::string_view reduction, ElementType type, std::uint64_t a, std::uint64_t b) {
  const bool adds = reduction == "add";
  const bool computes = adds || reduction == "mul";
  if (!computes && reduction != "min" && reduction != "max") return std::nullopt;
  bool less = a < b;
  if (is_float(type)) {
    const double x = decode_real(type, a);
    const double y = decode_real(type, b);
    if (computes) return encode_real(type, adds ? x + y : x * y);
    if (std::isnan(x) || std::isnan(y)) return std::nullopt;
    less = x < y;
  } else if (computes) {
    return encode_integer(type, static_cast<std::int64_t>(adds ? a + b : a * b));
  } else if (!is_unsigned(type)) {
    less = decode_integer(type, a) < decode_integer(type, b);
  }
  return less == (reduction == "min") ? a : b;
}

Tensor reduced(const Tensor& data, const Tensor& updates, const Places& places, std::string_view reduction) {
  if (!data.is_real() || updates.type() != data.type()) return {};
  const Buffer result = Buffer::copy_of(data.load().bytes());
  const Buffer news = updates.load();
  const int width = bit_width(data.type());
  for (std::int64_t i = 0; i < updates.count(); ++i) {
    const std::int64_t at = places.runs[i / places.run] * places.run + i % places.run;
    const auto bits =
        combine(reduction, data.type(), load_bits(result.data(), at, width), load_bits(news.data(), i, width));
    if (!bits) return {};
    store_bits(result.data(), at, width, *bits);
  }
  return {data.type(), data.dims(), result};
}

std::vector<Tensor> evaluate_scatter(const Evaluation& e) {
  const auto places = e.op == Op::ScatterND ? tuple_places(e, 0) : element_places(e);
  if (!places) return {};
  const std::string_view reduction = e.op == Op::Scatter ? "none" : e.get_string("reduction");
  return only(reduction == "none" ? overwritten(e.inputs[0], e.inputs[2], *places)
                                  : reduced(e.inputs[0], e.inputs[2], *places, reduction));
}

void infer_scatter(Inference& in) {
  if (!in.node.is(Op::ScatterND)) require_rank_of_data(in, 1);
  const std::optional<Shape> expected = in.node.is(Op::ScatterND) ? addressed_shape(in, 0) : in.type(1).shape;
  if (expected) require_shape(in, 2, *expected);
  same_shape(in);
  if (has_trait(in.node, kMoves)) move_values(in, evaluate_scatter, {0, 2});
}

void infer_tensor_scatter(Inference& in) {
  require_rank_of_data(in, 1);
  same_shape(in);
}

std::vector<Tensor> evaluate_tensor_scatter(const Evaluation& e) {
  const Ints& dims = e.inputs[0].dims();
  const std::size_t axis = from_front(e.get_int("axis"), dims.size());
  Ints fitted = e.inputs[1].dims();
  const std::int64_t length = fitted[axis];
  fitted[axis] = dims[axis];
  if (axis == 0 || fitted != dims || length > dims[axis] || e.inputs[0].count() == 0) return {};
  const Ints starts = e.has(2) ? e.inputs[2].to_ints() : Ints(dims[0]);
  if (std::ssize(starts) != dims[0]) return {};
  const bool circular = e.get_string("mode") == "circular";
  const std::int64_t rows = product(dims, 0, axis);
  Places places{{}, product(dims, axis + 1)};
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::int64_t start = starts[row / (rows / dims[0])];
    if (start < 0 || (!circular && start > dims[axis] - length)) return {};
    for (std::int64_t i = 0; i < length; ++i)
      places.runs.push_back(row * dims[axis] + (start % dims[axis] + i) % dims[axis]);
  }
  return only(overwritten(e.inputs[0], e.inputs[1], places));
}

Traits scatter_traits(const Node& node) {
  const std::string_view reduction = get_string(node, "reduction");
  if (reduction.empty() || reduction == "none") return moves({0, 2});
  return reduction == "mul" ? kGrows : kModerate;
}

constexpr Operator kIndexingOperators[] = {
    {Op::Gather, infer_gather, evaluate_gather, moves()},
    {Op::GatherElements, infer_gather_elements, evaluate_gather_elements, moves()},
    {Op::GatherND, infer_gather_nd, evaluate_gather_nd, moves()},
    {Op::Scatter, infer_scatter, evaluate_scatter, 0, scatter_traits},
    {Op::ScatterElements, infer_scatter, evaluate_scatter, 0, scatter_traits},
    {Op::ScatterND, infer_scatter, evaluate_scatter, 0, scatter_traits},
    {Op::TensorScatter, infer_tensor_scatter, evaluate_tensor_scatter, moves({0, 1})},
};

}  // namespace

std::span<const Operator> indexing_operators() { return kIndexingOperators; }

}  // namespace lathe::core::ops::structural
