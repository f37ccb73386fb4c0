// Constants, variables and random numbers.

#include <cmath>

#include "formats/lowering/arrays.h"
#include "formats/tensorflow/lower/site.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

Value* named_constant(const Site& s, const Tensor& tensor) {
  Value* value = s.b.constant(tensor);
  value->set_name(s.node.name());
  return value;
}

/// The first `listed` elements, then the last of those again and again.
Value* unrolled(const Site& s, const Tensor& tensor, std::int64_t listed) {
  const Buffer bytes(static_cast<std::size_t>(listed * bit_width(tensor.type()) / 8));
  tensor.read(0, bytes.bytes());
  Value* head = s.b.constant(Tensor(tensor.type(), {listed}, bytes));
  if (listed == 1) return fill(s.b, s.b.ints(tensor.dims()), head);
  Value* tail = fill(s.b, s.b.ints({tensor.count() - listed}), s.b.slice(head, {listed - 1}, {listed}, {0}));
  return s.b.reshape(s.b.concat({head, tail}, 0), tensor.dims());
}

Value* constant(const Site& s) {
  if (s.result_type() == ElementType::Undefined) refuse("it holds a resource or a variant");
  const Tensor& tensor = *s.node.get<Tensor>("value");
  // One element repeated takes no room in TensorFlow's file, and should take none in ours.
  constexpr std::int64_t kManyRepeats = 1 << 18;
  const std::int64_t listed = s.integer(kListedAttribute);
  if (tensor.is_deferred() && listed > 0 && tensor.count() - listed > kManyRepeats) return unrolled(s, tensor, listed);
  return named_constant(s, tensor);
}

Value* variable(const Site& s) {
  const Tensor* value = s.node.get<Tensor>(kValueAttribute);
  if (value == nullptr && s.type("dtype") == ElementType::String) refuse("it holds strings");
  if (value == nullptr)
    refuse("it has no numbers stored for it; freeze the graph, or convert its SavedModel or checkpoint");
  if (is_complex(value->type())) refuse("it holds complex numbers");
  return named_constant(s, *value);
}

// A write gives the variable's new value, from the old one at its first input.

Value* with_scattered(const Site& s, Value* indices, Value* updates) {
  const std::string_view op = s.node.type();
  if (op.ends_with("Sub")) updates = s.op(Op::Neg, {updates});
  const char* reduction = op.ends_with("Update") ? "none"
                          : op.ends_with("Mul")  ? "mul"
                          : op.ends_with("Max")  ? "max"
                          : op.ends_with("Min")  ? "min"
                                                 : "add";
  return scatter_into(s.b, s.in(0), indices, updates, reduction);
}

/// The update may be one number for all rows.
Value* with_scattered_rows(const Site& s) {
  Value* shape = s.b.concat({shape_of(s.b, s.in(1)), sizes_of(s.b, s.in(0), axes_from(1, rank_of(s.in(0))))}, 0);
  return with_scattered(s, s.b.unsqueeze(s.in(1), {-1}),
                        s.in(2)->rank() > 0U ? s.in(2) : s.op(Op::Expand, {s.in(2), shape}));
}

/// TensorFlow takes two seeds of 0 as none.
Attributes seed(const Site& s) {
  if (!s.flag("seed") && !s.flag("seed2")) return {};
  constexpr std::uint64_t kExactInFloat = (1 << 24) - 3;
  const auto mixed =
      static_cast<std::uint64_t>(s.integer("seed")) * 31 + static_cast<std::uint64_t>(s.integer("seed2"));
  return {{"seed", static_cast<float>(mixed % kExactInFloat)}};
}

Value* random(const Site& s, Op like, ElementType type) {
  const ElementType drawn = type == ElementType::Float64 ? type : ElementType::Float32;
  Attributes attributes = seed(s);
  // TensorFlow's numbers stay below 2 when 1 is added, on which dropout with `floor(keep_prob + u)` counts.
  if (like == Op::RandomUniformLike && drawn == ElementType::Float32) {
    const int digits = type == ElementType::Float32 ? 23 : type == ElementType::Float16 ? 10 : 7;
    attributes.emplace_back("high", 1 - std::ldexp(1.0F, -digits));
  }
  const auto dims = known_ints(s.in(0));
  if (!dims || dims->empty()) return s.b.op(like, {fill(s.b, s.in(0), s.b.scalar(drawn, 0))}, attributes);
  attributes.emplace_back("shape", *dims);
  attributes.emplace_back("dtype", static_cast<std::int64_t>(drawn));
  return s.b.op(like == Op::RandomUniformLike ? Op::RandomUniform : Op::RandomNormal, {}, attributes);
}

Value* random_integers(const Site& s) {
  Value* width = s.b.cast(s.op(Op::Sub, {s.in(2), s.in(1)}), ElementType::Float64);
  Value* offsets = s.op(Op::Mul, {random(s, Op::RandomUniformLike, ElementType::Float64), width});
  return s.op(Op::Add, {s.b.cast(offsets, s.result_type()), s.in(1)});
}

Value* multinomial(const Site& s) {
  Attributes attributes = seed(s);
  attributes.emplace_back("sample_size", int_of(s.in(1), "the number of samples"));
  return s.b.op(Op::Multinomial, {s.b.cast(s.in(0), ElementType::Float32)}, attributes);
}

constexpr std::string_view kOtherNumbers = "The same distribution, but other numbers";

constexpr Lowering kSourceLowerings[] = {
    {"Const", constant},
    {"Variable VariableV2 VarHandleOp", variable, "With values from a SavedModel or a checkpoint"},
    {"AssignAdd AssignAddVariableOp", Op::Add},
    {"AssignSub AssignSubVariableOp", Op::Sub},
    {"ResourceScatterUpdate ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterMax "
     "ResourceScatterMin",
     with_scattered_rows},
    {"ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub",
     [](const Site& s) { return with_scattered(s, s.in(1), s.in(2)); }},
    {"ResourceStridedSliceAssign", update_slice},
    {"VariableShape", [](const Site& s) { return shape_of(s.b, s.in(0)); }},
    {"ResourceGather",
     [](const Site& s) { return gather(s.b, s.in(0), s.in(1), s.integer("batch_dims"), s.integer("batch_dims")); }},
    {"ResourceGatherNd", [](const Site& s) { return gather_nd(s.b, s.in(0), s.in(1)); }},
    {"RandomUniform", [](const Site& s) { return random(s, Op::RandomUniformLike, s.result_type()); }, kOtherNumbers},
    {"RandomStandardNormal", [](const Site& s) { return random(s, Op::RandomNormalLike, s.result_type()); },
     kOtherNumbers},
    {"RandomUniformInt", random_integers, kOtherNumbers},
    {"Multinomial", multinomial, kOtherNumbers},
};

}  // namespace

Lowerings source_lowerings() { return kSourceLowerings; }

}  // namespace lathe::core::tensorflow
