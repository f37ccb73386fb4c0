#include "formats/lowering/operands.h"

#include <fmt/core.h>

#include <algorithm>

#include <limits>
#include <unordered_set>
#include "ir/number_format.h"
#include "ops/axes.h"
#include "ops/ops.h"
#include "ops/signature.h"
#include "target/target.h"

namespace lathe::core::lowering {
namespace {

/// How far back an operand's origins are traced, so that time stays linear in the graph.
constexpr std::size_t kMaxTracedValues = 64;

/// The types that can stand in for `type`, best first.
std::vector<ElementType> substitutes(ElementType type) {
  using enum ElementType;
  if (type == Bool) return {UInt8, Int32, Int64, Float32};
  if (is_float(type)) return {Float32, Float64};
  if (!is_integer(type)) return {};
  if (bit_width(type) < 32) return {Int32, Int64, Float32};
  if (bit_width(type) == 32) return {Int64, Float64};
  return {};
}

void require_operator(const Builder& b, Op op) {
  for (int opset = b.opset(); opset <= target::default_target().newest_opset(); ++opset) {
    if (ops::find_signature(op, opset) != nullptr) return require_opset(b, opset, to_string(op));
  }
}

}  // namespace

std::int64_t rank_of(const Value* x) {
  if (!x->rank()) refuse("the rank of an operand is not known");
  return static_cast<std::int64_t>(*x->rank());
}

std::int64_t front_axis(std::int64_t axis, std::int64_t rank) {
  const auto counted = ops::front_axis(axis, static_cast<std::size_t>(rank));
  if (!counted) refuse(fmt::format("axis {} is out of range for rank {}", axis, rank));
  return static_cast<std::int64_t>(*counted);
}

std::optional<std::int64_t> static_size(const Value* x, std::int64_t axis) {
  if (x->shape() == nullptr) return std::nullopt;
  return (*x->shape())[front_axis(axis, rank_of(x))].number();
}

Ints axes_from(std::int64_t first, std::int64_t last) {
  Ints axes;
  for (std::int64_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

std::optional<Ints> known_ints(const Value* value) {
  if (std::optional<Ints> constant = value->constant_ints()) return constant;
  const std::optional<Shape> values = ops::values_of(*value);
  return values ? to_numbers(*values) : std::nullopt;
}

Ints ints_of(const Value* value, std::string_view what) {
  std::optional<Ints> known = known_ints(value);
  if (!known) refuse(fmt::format("{} must be constant", what));
  return *std::move(known);
}

std::int64_t int_of(const Value* value, std::string_view what) {
  const Ints known = ints_of(value, what);
  if (known.size() != 1) refuse(fmt::format("{} must be one number", what));
  return known[0];
}

double real_of(const Value* value, std::string_view what) {
  const Tensor* constant = value->constant();
  if (constant == nullptr || !constant->is_real() || constant->count() != 1) {
    refuse(fmt::format("{} must be one constant number", what));
  }
  return constant->to_reals()[0];
}

Value* shape_of(Builder& b, Value* x) {
  const std::optional<Ints> dims = x->type.static_dims();
  return dims ? b.ints(*dims) : b.op(Op::Shape, {x});
}

Value* sizes_of(Builder& b, Value* x, const Ints& axes) {
  Ints sizes;
  for (const std::int64_t axis : axes) {
    const std::optional<std::int64_t> size = static_size(x, axis);
    if (!size) return b.op(Op::Gather, {shape_of(b, x), b.ints(axes)});
    sizes.push_back(*size);
  }
  return b.ints(sizes);
}

Value* index_vector(Builder& b, Value* x) {
  if (const std::optional<Ints> known = known_ints(x)) return b.ints(*known);
  x = b.cast(x, ElementType::Int64);
  return x->rank() == 1U ? x : b.reshape(x, {-1});
}

Value* as_scalar(Builder& b, Value* x) { return x->rank() == 0U ? x : b.reshape(x, {}); }

Value* scalar_like(Builder& b, const Value* x, double number) {
  const ElementType type = x->element();
  if (!is_float(type) && !is_integer(type) && type != ElementType::Bool) {
    refuse(fmt::format("{} is not a real number type", to_string(type)));
  }
  return b.scalar(type, number);
}

Value* reshape(Builder& b, Value* x, Value* target) {
  target = index_vector(b, target);
  const std::optional<Ints> known = known_ints(target);
  if (known && std::count(known->begin(), known->end(), 0) == 0) return b.op(Op::Reshape, {x, target});
  if (known) require_opset(b, 14, "a Reshape to an empty tensor");
  // Before opset 14 a 0 copies the input's size. The input is empty then too, so the two agree or the run fails.
  if (b.opset() < 14) return b.op(Op::Reshape, {x, target});
  return b.op(Op::Reshape, {x, target}, {{"allowzero", std::int64_t{1}}});
}

Tensor finite_limit(ElementType type, bool largest) {
  const int width = bit_width(type);
  if (!is_integer(type)) {
    // The bits of the largest number come just before those of infinity.
    const double limit = decode_real(type, encode_real(type, std::numeric_limits<double>::infinity()) - 1);
    return Tensor::scalar(type, largest ? limit : -limit);
  }
  const auto signed_max = static_cast<std::int64_t>((std::uint64_t{1} << (width - 1)) - 1);
  const std::int64_t limit = is_unsigned(type) ? (largest ? -1 : 0) : (largest ? signed_max : -signed_max - 1);
  return Tensor::from_ints(type, {}, {&limit, 1});
}

bool is_count(const Value* x, bool takes_narrow) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int32_t>::max();
  std::unordered_set<const Value*> seen{nullptr};
  for (std::vector<const Value*> pending{x}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second || value->element() == ElementType::Bool) continue;
    if (!is_integer(value->element()) || seen.size() > kMaxTracedValues) return false;
    if (takes_narrow && bit_width(value->element()) <= 16) continue;
    if (const std::optional<Shape> known = ops::values_of(*value)) {
      const auto is_small = [](const Dim& dim) {
        return dim.is_known() && dim.number().value_or(0) <= kLargest && dim.number().value_or(0) >= -kLargest;
      };
      if (std::all_of(known->begin(), known->end(), is_small)) continue;
    }
    const Node* node = value->producer();
    if (node == nullptr || node->has_subgraphs()) return false;
    if (ops::has_trait(*node, ops::kReadsShape) || node->is(Op::NonZero) || node->is(Op::ArgMax)) continue;
    for (std::size_t port = 0; port < node->inputs().size(); ++port) {
      const ops::Traits traits = ops::traits_of(*node);
      const bool is_setting = (traits & ops::kMoves) != 0 && !ops::has_role(traits, ops::Role::Data, port);
      if (!is_setting) pending.push_back(node->input(port));
    }
  }
  return true;
}

bool follows_layer(const Value* x) {
  std::vector<const Value*> nearest_first{x};
  for (std::size_t next = 0; next < std::min(nearest_first.size(), kMaxTracedValues); ++next) {
    const Node* node = nearest_first[next]->producer();
    if (node == nullptr) continue;
    if ((ops::traits_of(*node) & (ops::kLayer | ops::kQuantizes)) != 0) return true;
    const Value* table = node->is(Op::Gather) ? node->input(0) : nullptr;
    if (table != nullptr && table->constant() != nullptr && table->rank() == 2U) return true;  // An embedding.
    for (const Graph* body : node->subgraphs())
      nearest_first.insert(nearest_first.end(), body->outputs().begin(), body->outputs().end());
    for (const Value* input : node->inputs()) {
      if (input != nullptr && is_float(input->element()) && input->producer() != nullptr)
        nearest_first.push_back(input);
    }
  }
  return false;
}

ElementType computing_type(const Builder& b, Op op, ElementType type) {
  require_operator(b, op);
  if (target::default_target().runs(op, b.opset(), type)) return type;
  for (const ElementType substitute : substitutes(type)) {
    if (target::default_target().runs(op, b.opset(), substitute)) return substitute;
  }
  refuse(fmt::format("ONNX Runtime has no {} for {}", to_string(op), to_string(type)));
}

Value* apply(Builder& b, Op op, const Values& inputs, Attributes attributes) {
  const std::size_t data_port = op == Op::Where ? 1 : 0;
  const ElementType type = inputs[data_port]->element();
  const ElementType computing = computing_type(b, op, type);
  if (computing == type) return b.op(op, inputs, std::move(attributes));

  const ops::Signature& signature = *ops::find_signature(op, b.opset());
  const int variable = signature.input(data_port)->type_variable;
  Values widened = inputs;
  for (std::size_t port = 0; port < inputs.size(); ++port) {
    const ops::Parameter* parameter = signature.input(port);
    if (inputs[port] == nullptr || parameter == nullptr || inputs[port]->element() != type) continue;
    if (parameter->type_variable == variable || !target::default_target().runs(op, b.opset(), *parameter, type)) {
      widened[port] = b.cast(inputs[port], computing);
    }
  }
  Value* result = b.op(op, widened, std::move(attributes));
  return signature.output(0)->type_variable == variable ? b.cast(result, type) : result;
}

}  // namespace lathe::core::lowering
