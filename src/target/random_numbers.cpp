// Dropout is the one random operator that the runtime keeps. It gives a bit for each element, which is too dear for
// the numbers themselves. So it draws a key for each run, and each number is a hash of the key and of its index.

#include "target/random_numbers.h"

#include <bit>
#include <numbers>

#include "ir/dead_code.h"
#include "ops/builder.h"
#include "ops/ops.h"

namespace lathe::core::target {
namespace {

constexpr int kFirstOpsetWithout = 22;
constexpr std::int64_t kKeyBits = 62;
// Those of the SplitMix64 generator.
constexpr std::uint64_t kStride = 0x9E3779B97F4A7C15;
constexpr std::uint64_t kFirstMixer = 0xBF58476D1CE4E5B9;
constexpr std::uint64_t kSecondMixer = 0x94D049BB133111EB;

/// Random bits for each element of a tensor, and numbers made of them. Those are float64, which no later stage narrows.
class Draw {
 public:
  Draw(ops::Builder& builder, Value* shape, const float* seed) : b_(builder) {
    Value* count = b_.reduce(Op::ReduceProd, shape, {}, /*keep_dims=*/false);
    Value* indices = b_.op(Op::Range, {b_.scalar(ElementType::Int64, 0), count, b_.scalar(ElementType::Int64, 1)});
    Value* steps = b_.op(Op::Mul, {b_.cast(indices, ElementType::UInt64), word(kStride)});
    Value* state = b_.op(Op::Add, {steps, key(seed)});
    state = b_.op(Op::Mul, {folded(state, 30), word(kFirstMixer)});
    state = b_.op(Op::Mul, {folded(state, 27), word(kSecondMixer)});
    bits_ = b_.op(Op::Reshape, {folded(state, 31), shape}, {{"allowzero", std::int64_t{1}}});
  }

  /// `low + (high - low) * u`, for u in [0, 1) with as many bits as float32 holds.
  Value* uniform(double low, double high) { return scaled(shifted(bits_, 40), (high - low) * 0x1p-24, low); }

  /// By the Box-Muller transform.
  Value* normal(double mean, double deviation) {
    Value* above_zero = scaled(shifted(bits_, 32), 0x1p-32, 0x1p-33);
    Value* angle = scaled(b_.op(Op::BitwiseAnd, {bits_, word(0xFFFFFFFF)}), 2 * std::numbers::pi * 0x1p-32, 0);
    Value* radius = b_.op(Op::Sqrt, {scaled(b_.op(Op::Log, {above_zero}), -2, 0)});
    return scaled(b_.op(Op::Mul, {radius, b_.op(Op::Sin, {angle})}), deviation, mean);
  }

 private:
  Value* word(std::uint64_t number) { return b_.constant(Tensor::of<std::uint64_t>({}, {number})); }

  Value* shifted(Value* x, std::uint64_t by) {
    return b_.op(Op::BitShift, {x, word(by)}, {{"direction", std::string("RIGHT")}});
  }

  Value* folded(Value* x, std::uint64_t by) { return b_.op(Op::BitwiseXor, {x, shifted(x, by)}); }

  Value* scaled(Value* x, double factor, double offset) {
    x = b_.cast(x, ElementType::Float64);
    if (factor != 1) x = b_.op(Op::Mul, {x, b_.scalar(ElementType::Float64, factor)});
    return offset == 0 ? x : b_.op(Op::Add, {x, b_.scalar(ElementType::Float64, offset)});
  }

  Value* key(const float* seed) {
    Ints powers;
    for (std::int64_t bit = 0; bit < kKeyBits; ++bit) powers.push_back(std::int64_t{1} << bit);
    Attributes attributes;
    if (seed != nullptr) attributes.emplace_back("seed", std::int64_t{std::bit_cast<std::uint32_t>(*seed)});
    Value* ones = b_.constant(Tensor::of({kKeyBits}, std::vector<double>(kKeyBits, 1)));
    const Values inputs = {ones, b_.scalar(ElementType::Float64, 0.5), b_.scalar(ElementType::Bool, 1)};
    Value* kept = b_.cast(b_.node(Op::Dropout, inputs, attributes, 2)->output(1), ElementType::Int64);
    Value* sum = b_.reduce(Op::ReduceSum, b_.op(Op::Mul, {kept, b_.ints(powers)}), {}, /*keep_dims=*/false);
    return b_.cast(sum, ElementType::UInt64);
  }

  ops::Builder& b_;
  Value* bits_;
};

/// A loop's result is verified as a whole, which takes the very same numbers.
bool lies_in_loop(const Node& node) {
  const Node* parent = node.graph().parent();
  return parent != nullptr && (!parent->is(Op::If) || lies_in_loop(*parent));
}

}  // namespace

bool mend_lost_generator(Node& node) {
  const bool is_normal = node.is(Op::RandomNormal) || node.is(Op::RandomNormalLike);
  const bool is_uniform = node.is(Op::RandomUniform) || node.is(Op::RandomUniformLike);
  if (!is_normal && !is_uniform && !node.is(Op::Bernoulli)) return false;
  Value* old = node.output();
  if (node.model().opset() < kFirstOpsetWithout || lies_in_loop(node)) return false;
  if (old == nullptr || old->element() == ElementType::Undefined) return false;

  ops::Builder builder(node.graph(), &node);
  builder.name_after(node.name());
  Value* like = node.input(0);
  Draw draw(builder, like != nullptr ? builder.op(Op::Shape, {like}) : builder.ints(node.get_ints("shape")),
            node.get<float>("seed"));
  Value* numbers = nullptr;
  if (is_normal) {
    numbers = draw.normal(ops::get_float(node, "mean"), ops::get_float(node, "scale"));
  } else if (is_uniform) {
    numbers = draw.uniform(ops::get_float(node, "low"), ops::get_float(node, "high"));
  } else {
    numbers = builder.op(Op::Less, {draw.uniform(0, 1), builder.cast(like, ElementType::Float64)});
  }
  numbers = builder.cast(numbers, old->element());
  numbers->set_name(old->name());
  old->replace_uses_with(numbers);
  erase_dead_from(&node);
  return true;
}

}  // namespace lathe::core::target
