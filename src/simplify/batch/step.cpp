#include "simplify/batch/step.h"

#include <algorithm>

#include "ops/axes.h"
#include "ops/ops.h"

namespace lathe::core::simplify::batch {
namespace {

/// Works out a value that follows from constants and fixed sizes, and notes it as inference does with small ones.
const Tensor* computed(Value& value, int depth_left = 32) {
  if (value.constant() != nullptr) return value.constant();
  Node* node = value.producer();
  if (node == nullptr || depth_left == 0) return nullptr;
  const auto dims = value.type.static_dims();
  if (const auto numbers = dims ? ops::ints_of(value) : std::nullopt) {
    value.tensor = Tensor::from_ints(value.element(), *dims, *numbers);
    return value.constant();
  }
  const auto is_known = [&](Value* input) { return input == nullptr || computed(*input, depth_left - 1) != nullptr; };
  if (!std::ranges::all_of(node->inputs(), is_known)) return nullptr;
  if (const auto results = ops::evaluate(*node)) value.tensor = (*results)[value.port()];
  return value.constant();
}

bool is_same_for_all_samples(Value& value, const BatchAxis& where, std::int64_t samples) {
  if (value.producer(Op::ConstantOfShape) != nullptr) return true;
  const Tensor* tensor = computed(value);
  if (tensor == nullptr || bit_width(tensor->type()) < 8) return false;
  const Shape& shape = *value.shape();
  const Dim blocks = element_count({shape.begin(), shape.begin() + std::ptrdiff_t(where.axis)}) * where.outer;
  const auto count = static_cast<std::size_t>((blocks * samples).number().value_or(0));
  if (count == 0) return false;
  const Buffer data = tensor->load();
  const auto part = [&, size = data.size() / count](std::size_t i) { return data.chars().substr(i * size, size); };
  for (std::size_t i = 0; i < count; ++i) {
    if (part(i) != part(i - i % static_cast<std::size_t>(samples))) return false;
  }
  return true;
}

const Shape& known_shape(const Value* value) {
  if (value == nullptr || value->shape() == nullptr) loses_batch("the rank of a value is not known");
  return *value->shape();
}

}  // namespace

void mixes_samples() { target::refuse("mixes the samples of a batch"); }

void loses_batch(std::string why) { target::refuse("hides where the batch goes", std::move(why)); }

std::string labels_for(std::size_t rank) {
  std::string labels;
  for (std::size_t from_end = rank; from_end > 0; --from_end) labels += static_cast<char>('0' + from_end);
  return labels;
}

std::optional<BatchAxis> Step::at(std::size_t port) const {
  return node.input(port) != nullptr ? axes_[node.input(port)->id()] : std::nullopt;
}

const Shape& Step::shape(std::size_t port) const { return known_shape(node.input(port)); }
const Shape& Step::result_shape(std::size_t port) const { return known_shape(node.output(port)); }

std::size_t Step::axis(std::size_t port, std::int64_t given) const {
  const auto front = ops::front_axis(given, rank(port));
  if (!front) loses_batch("an input lacks the axis that it works on");
  return *front;
}

void Step::give(std::size_t port, const BatchAxis& where) const {
  const Value* output = node.output(port);
  if (output == nullptr) return;
  if (output->type.is_tensor() && where.axis >= result_shape(port).size()) mixes_samples();
  axes_[output->id()] = where;
}

void Step::need(std::size_t port, const BatchAxis& where, bool broadcast) const {
  if (const auto own = at(port)) {
    if (*own != where) mixes_samples();
    return;
  }
  Value& input = *node.input(port);
  if (input.producer(Op::SequenceEmpty) != nullptr) return;
  if (where.axis >= rank(port)) mixes_samples();
  const Dim& size = shape(port)[where.axis];
  if (broadcast && size == 1) return;
  if (samples > 1 && !is_tentative_ && !is_same_for_all_samples(input, where, samples)) {
    target::refuse("reads a constant that differs from sample to sample", "export the model with a batch of 1");
  }
  if (where.outer != 1 && !(where.outer.is_number() && size.is_number()))
    loses_batch("a constant would have to be repeated within an axis of dynamic size");
  plan.spreads.push_back({port, where, broadcast});
}

void Step::need_none_from(std::size_t port) const {
  for (; port < node.inputs().size(); ++port) {
    if (at(port)) mixes_samples();
  }
}

void Step::follow(const std::vector<Labelled>& inputs, const std::vector<std::string>& outputs) const {
  const auto label_of = [&](std::size_t port) {
    const auto found = std::ranges::find(inputs, port, &Labelled::port);
    const std::size_t axis = at(port).value_or(BatchAxis()).axis;
    return found != inputs.end() && axis < found->labels.size() ? found->labels[axis] : kMixed;
  };
  std::size_t first = 0;
  while (!at(first)) ++first;
  const BatchAxis lead = at(first).value_or(BatchAxis());
  const char label = label_of(first);
  const Dim& size = shape(first).at(lead.axis);
  for (std::size_t port = 0; port < node.inputs().size(); ++port) {
    if (at(port) && (label_of(port) != label || label == kMixed)) mixes_samples();
  }
  for (const Labelled& input : inputs) {
    const std::size_t axis = input.labels.find(label);
    if (node.input(input.port) == nullptr || axis == std::string::npos) continue;
    const Dim& own = shape(input.port).at(axis);
    const bool is_broadcast = own == 1 && input.broadcasts && !at(input.port);
    // A batch of 1 that is broadcast against more would no longer be.
    if (!is_broadcast && (never_equal(own, size) || (own == 1) != (size == 1))) mixes_samples();
    need(input.port, {axis, lead.outer}, input.broadcasts);
  }
  for (std::size_t port = 0; port < node.outputs().size(); ++port) {
    if (node.output(port) == nullptr || !node.output(port)->is_used()) continue;
    const std::size_t axis = outputs[std::min(port, outputs.size() - 1)].find(label);
    if (axis == std::string::npos) mixes_samples();
    give(port, {axis, lead.outer});
  }
}

Repair::Repair(Node& repaired, Value* size, std::int64_t exported)
    : Builder(repaired.graph(), repaired.is_sink() ? nullptr : &repaired),
      old(repaired),
      batch(size),
      samples(exported) {
  name_after(repaired.name());
}

Value* Repair::size(Value* x, std::size_t axis) {
  return op(Op::Gather, {op(Op::Shape, {x}), ints({static_cast<std::int64_t>(axis)})});
}

Value* Repair::scaled(Value* size) {
  return op(Op::Mul, {samples == 1 ? size : op(Op::Div, {size, ints({samples})}), batch});
}

Value* Repair::exported_shape(Value* x, std::size_t batch_axis) {
  Values sizes;
  for (std::size_t axis = 0; axis < x->shape()->size(); ++axis) {
    const auto number = (*x->shape())[axis].number();
    Value* entry = number ? ints({*number}) : size(x, axis);
    if (!number && axis == batch_axis) entry = op(Op::Div, {op(Op::Mul, {entry, ints({samples})}), batch});
    sizes.push_back(entry);
  }
  return concat(sizes, 0);
}

Value* Repair::with_entry(Value* list, std::size_t index, Value* entry) {
  const auto at = static_cast<std::int64_t>(index);
  return concat({slice(list, {0}, {at}, {0}), cast(entry, list->element()), slice(list, {at + 1}, {INT64_MAX}, {0})},
                0);
}

Value* Repair::for_all_samples(Value* x, const BatchAxis& where, bool broadcast) {
  const auto axis = static_cast<std::int64_t>(where.axis);
  const Dim whole = (*x->shape())[where.axis];
  const std::int64_t inner = exact_div(whole, where.outer * samples).number().value_or(1);
  if (where.outer == 1) {
    Value* one = samples > 1 && whole.is_number() ? slice(x, {0}, {inner}, {axis}) : x;
    if (samples > 1 && !whole.is_number())
      one = op(Op::Slice, {x, ints({0}), op(Op::Div, {size(x, where.axis), ints({samples})}), ints({axis})});
    if (broadcast && whole == samples) return one;
    Value* times = with_entry(ints(Ints(x->shape()->size(), 1)), where.axis, batch);
    return op(whole == samples ? Op::Expand : Op::Tile, {one, times});
  }
  Ints picks;
  for (std::int64_t block = 0; block < where.outer.number(); ++block) {
    for (std::int64_t i = 0; i < inner; ++i) picks.push_back(block * samples * inner + i);
  }
  Value* by_block = reshape(ints(picks), {-1, 1, inner});
  Value* repeated = reshape(op(Op::Expand, {by_block, concat({batch, ints({1})}, 0)}), {-1});
  return op(Op::Gather, {x, repeated}, {{"axis", axis}});
}

void Repair::replace(Value* result) {
  if (result->producer() != nullptr) {
    result->set_name(old.output()->name());
    result->type = old.output()->type;
  }
  old.output()->replace_uses_with(result);
}

}  // namespace lathe::core::simplify::batch
