#include "formats/tflite/site.h"

#include <fmt/core.h>

#include <algorithm>

#include "formats/tflite/tflite.h"
#include "ir/number_format.h"

namespace lathe::core::tflite {
namespace {

using namespace lowering;
using enum ElementType;

/// Few operators take packed integers.
Value* in_whole_bytes(Builder& b, Value* x) {
  const Tensor* constant = x->constant();
  if (!is_integer(x->element()) || bit_width(x->element()) >= 8 || constant == nullptr) return x;
  const ElementType type = is_unsigned(x->element()) ? UInt8 : Int8;
  return b.constant(Tensor::deferred(type, constant->dims(), [packed = *constant, type] {
    const Buffer bits = packed.load();
    const Buffer bytes(packed.count());
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      const std::int64_t number = decode_integer(packed.type(), load_bits(bits.data(), i, bit_width(packed.type())));
      bytes.data()[i] = static_cast<std::byte>(number);
    }
    return Tensor(type, packed.dims(), bytes);
  }));
}

Value* permuted(Builder& b, Value* x, const Ints& perm) {
  if (perm.empty()) return x;
  if (x->rank() && rank_of(x) != std::ssize(perm)) refuse(fmt::format("an operand does not have rank {}", perm.size()));
  return b.transpose(x, perm);
}

Value* to_real(Builder& b, Value* x, const Value& source, const Ints& perm, bool as_float) {
  const Quantization* known = quantization_of(source);
  if (known == nullptr || !is_integer(x->element())) return permuted(b, x, perm);
  if (as_float) return permuted(b, dequantize(b, x, *known, true), perm);
  Quantization quantization = *known;
  if (!perm.empty()) quantization.axis = std::find(perm.begin(), perm.end(), quantization.axis) - perm.begin();
  if (bit_width(x->element()) < 4) x = in_whole_bytes(b, x);
  return dequantize(b, permuted(b, x, perm), quantization, false);
}

/// The constant that `value` is a DEQUANTIZE of, or null.
const Value* dequantized_constant(const Value& value) {
  const Node* producer = value.producer();
  if (producer == nullptr || producer->type() != "DEQUANTIZE" || value.element() != Float32) return nullptr;
  const Value* source = producer->input(0);
  return source != nullptr && source->is_initializer() && source->constant() != nullptr ? source : nullptr;
}

}  // namespace

std::optional<Bounds> bounds_of(std::string_view activation) {
  if (activation == "NONE") return Bounds{};
  if (activation == "RELU") return Bounds{.low = 0};
  if (activation == "RELU6") return Bounds{0, 6};
  if (activation == "RELU_N1_TO_1") return Bounds{-1, 1};
  if (activation == "RELU_0_TO_1") return Bounds{0, 1};
  return std::nullopt;
}

Site::Site(Builder& builder, const Node& node, const Lowering& row, Values inputs, bool as_float)
    : lowering::Site(builder, node), same(row.same), as_float(as_float), kind_(row.kind), inputs_(std::move(inputs)) {}

Values Site::all() const {
  Values values{in(0)};
  for (std::size_t port = 1; port < inputs_.size(); ++port) values.push_back(in(port));
  return values;
}

Value* Site::raw(std::size_t port) const {
  operand(port);
  return inputs_[port];
}

Value* Site::data(std::size_t port) const { return as_float ? real(port) : in_whole_bytes(b, raw(port)); }

Value* Site::real(std::size_t port, const Ints& perm) const {
  const Value* source = dequantized_constant(operand(port));
  if (source == nullptr || perm.empty() || as_float || raw(port)->is_initializer()) {
    return to_real(b, raw(port), operand(port), perm, as_float);
  }
  return b.cast(to_real(b, b.constant(*source->constant()), *source, perm, false), Float32);
}

Value* Site::real_from(Value* data, std::size_t port) const { return to_real(b, data, operand(port), {}, as_float); }

const Tensor* Site::block_scales() const {
  const auto* scales = node.get<Tensor>(kBlockScales);
  if (scales != nullptr && result().element() != Float32) refuse("it has blocks of weights, and gives no float32");
  return scales;
}

Value* Site::weights(std::size_t port, const Ints& perm) const {
  if (const Tensor* scales = block_scales()) {
    if (as_float) return permuted(b, b.constant(real_blocks(*raw(port)->constant(), *scales)), perm);
    Value* stored = bit_width(raw(port)->element()) < 4 ? data(port) : raw(port);
    return dequantize_blocks(b, permuted(b, stored, perm), permuted(b, b.constant(*scales), perm),
                             perm.empty() ? 1 : 0);
  }
  const Value& source = operand(port);
  const Quantization* known = quantization_of(source);
  if (known == nullptr || result().element() != Float32 || source.element() != UInt8) return real(port, perm);
  // The first converters wrote symmetric int8 weights under the type uint8.
  const Tensor* constant = raw(port)->constant();
  if (constant == nullptr || known->scales.size() != 1) refuse("its uint8 weights are not those of a hybrid operator");
  Value* stored = b.constant(Tensor(Int8, constant->dims(), constant->load()));
  return dequantize(b, permuted(b, stored, perm), {known->scales, {0}}, as_float);
}

Value* Site::bias(std::size_t port, std::size_t input_port, std::size_t weights_port) const {
  if (!has(port)) return nullptr;
  Value* stored = raw(port)->rank() == 1U ? raw(port) : b.reshape(raw(port), {-1});
  const Quantization* input = quantization_of(operand(input_port));
  const Quantization* weights = quantization_of(operand(weights_port));
  if (input == nullptr || weights == nullptr || !is_integer(stored->element())) return stored;
  Quantization product{weights->scales, Ints(weights->scales.size(), 0)};
  for (float& scale : product.scales) scale *= input->scales[0];
  return dequantize(b, stored, product, as_float);
}

Bounds Site::fused_activation() const {
  const std::string_view name = text("fused_activation_function", "NONE");
  const std::optional<Bounds> bounds = bounds_of(name);
  if (!bounds) refuse(fmt::format("LiteRT's kernels do not agree on the fused activation {}", name));
  return *bounds;
}

Value* Site::stored_as(Value* real, const Value& source, const Bounds& bounds) const {
  const Quantization* quantization = quantization_of(source);
  if (quantization == nullptr || real->element() != Float32) return clamp(b, real, bounds);
  return quantize(b, real, *quantization, source.element(), bounds, as_float);
}

Value* Site::finish(Value* real, std::size_t port, const Bounds& bounds) const {
  return stored_as(real, result(port), bounds);
}

}  // namespace lathe::core::tflite
