#pragma once

// One TFLite operator while it is lowered, and the tables that say how.

#include <span>

#include "formats/lowering/site.h"
#include "formats/tflite/quantization.h"

namespace lathe::core::tflite {

class Site;

/// One value, or several.
struct Results {
  Results(Value* value) : values{value} {}         // NOLINT(google-explicit-constructor)
  Results(Values all) : values(std::move(all)) {}  // NOLINT(google-explicit-constructor)
  Values values;
};

/// What a lowering has to know of quantised and complex operands.
enum class Kind : std::uint8_t {
  /// Nothing: `in` gives real numbers, and the results get their fused activation and are quantised.
  Computes,
  /// Nothing, as it only moves or compares elements: `in` gives them as they are stored, a complex one part by part.
  Moves,
  /// It sees to quantisation itself.
  Quantizes,
  /// It takes and gives complex tensors, as real ones with a last axis of size 2.
  Complex,
};

struct Lowering {
  std::string_view name;
  Kind kind;
  Results (*lower)(Site&);
  Op same = Op::Other;  // For a function that serves several rows.
};

std::span<const Lowering> math_lowerings();
std::span<const Lowering> array_lowerings();
std::span<const Lowering> layer_lowerings();
std::span<const Lowering> recurrent_lowerings();
std::span<const Lowering> detection_lowerings();

/// Asking for an operand that is omitted is a refusal.
class Site : public lowering::Site {
 public:
  /// `inputs` are the lowered inputs of `node`. With `as_float`, quantised values that are computed are floats.
  Site(Builder& builder, const Node& node, const Lowering& row, Values inputs, bool as_float);

  const Op same;  // That of the row.
  const bool as_float;

  /// As the lowering's kind has it.
  Value* in(std::size_t port) const { return kind_ == Kind::Computes ? real(port) : data(port); }
  Value* optional(std::size_t port) const { return has(port) ? in(port) : nullptr; }
  Values all() const;

  /// Untouched: for indices, sizes and axes.
  Value* raw(std::size_t port) const;
  /// In the form in which the result carries such values: stored integers, or floats with `as_float`.
  Value* data(std::size_t port) const;
  /// Real numbers, with their axes permuted. That is done to what is stored, so weights stay small and operators
  /// next to their DequantizeLinear.
  Value* real(std::size_t port, const Ints& perm = {}) const;
  /// The same for a value that was rearranged from `data(port)`.
  Value* real_from(Value* data, std::size_t port) const;
  /// As `real`, but knows how a float operator stores integer weights.
  Value* weights(std::size_t port, const Ints& perm = {}) const;
  /// Of weights that are quantised by blocks: a matrix with a scale for each block of each row. Otherwise null.
  const Tensor* block_scales() const;
  /// Null if omitted. An integer bias counts in steps of the input times the weights.
  Value* bias(std::size_t port, std::size_t input_port, std::size_t weights_port) const;

  /// The result `port` from its real numbers, with the node's fused activation unless `bounds` are given.
  Value* finish(Value* real, std::size_t port = 0) const { return finish(real, port, fused_activation()); }
  Value* finish(Value* real, std::size_t port, const Bounds& bounds) const;
  /// A new value for the variable tensor at input `port`, from its real numbers.
  void update(std::size_t port, Value* real) { store(port, stored_as(real, operand(port), {})); }
  void store(std::size_t port, Value* stored) { inputs_[port] = stored; }
  const Values& inputs() const { return inputs_; }

 private:
  Bounds fused_activation() const;
  Value* stored_as(Value* real, const Value& source, const Bounds& bounds) const;

  Kind kind_;
  Values inputs_;
};

/// The bounds of `RELU`, `RELU6` and their like; nothing for an activation that is no clamp.
std::optional<Bounds> bounds_of(std::string_view activation);

}  // namespace lathe::core::tflite
