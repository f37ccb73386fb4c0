#include "ops/numeric/shape_values.h"

#include <algorithm>

#include "base/checked.h"
#include "base/limits.h"
#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

/// `value` if an element of `type` holds it, else unknown. Sizes are taken to fit 32 bits, but not every multiple.
Dim value_in(ElementType type, const Dim& value) {
  if (type == ElementType::Int64 || type == ElementType::Bool) return value;
  const int width = bit_width(type);
  if (!value.is_number() && width < 32) return {};
  if (is_unsigned(type) && !at_most(0, value)) return {};
  if (width == 64) return value;
  // A size times a large constant, as in a hash, is meant to wrap: try the expression on a small size.
  const auto sample = value.is_number() ? value.number() : value.substitute([](const Dim&) { return 16; }).number();
  const std::int64_t limit = std::int64_t{1} << (is_unsigned(type) ? width : width - 1);
  return sample && *sample >= -limit && *sample < limit ? value : Dim();
}

}  // namespace

Dim truth(bool provably_true, bool provably_false) { return provably_true || provably_false ? provably_true : Dim(); }
Dim is_equal(const Dim& a, const Dim& b) { return truth(a == b, never_equal(a, b)); }
Dim is_at_most(const Dim& a, const Dim& b) { return truth(at_most(a, b), at_most(b + 1, a)); }
Dim is_less(const Dim& a, const Dim& b) { return 1 - is_at_most(b, a); }
Dim absolute(const Dim& a) { return at_most(0, a) ? a : at_most(a, 0) ? -a : max(a, -a); }

Dim quotient(const Dim& a, const Dim& b) {
  if (b == 0) return {};
  // `floor_div` rounds toward zero only where the signs are known.
  const auto sign = [](const Dim& x) { return at_most(0, x) ? 1 : at_most(x, 0) ? -1 : 0; };
  const int a_sign = sign(a);
  const int b_sign = sign(b);
  if (a_sign == 0 || b_sign == 0) return exact_div(a, b);
  return floor_div(a * a_sign, b * b_sign) * (std::int64_t{a_sign} * b_sign);
}

bool gives_values(const Inference& in) { return !in.outputs.empty() && carries_values(in.outputs[0]); }

std::optional<std::vector<std::vector<Dim>>> broadcast_values(const Inference& in) {
  if (!gives_values(in) || in.node.inputs().size() > kMaxShapeValues) return std::nullopt;
  const Ints dims = in.outputs[0].type.static_dims().value_or(Ints());
  const auto count = static_cast<std::size_t>(checked_count(dims).value_or(0));
  std::vector<std::vector<Dim>> operands(in.node.inputs().size(), std::vector<Dim>(count));
  bool any = false;
  for (std::size_t port = 0; port < operands.size(); ++port) {
    const auto own_dims = in.type(port).static_dims();
    const auto values = own_dims && own_dims->size() <= dims.size() ? in.values(port) : std::nullopt;
    if (!values) continue;
    any = true;
    for (std::size_t i = 0; i < count; ++i) operands[port][i] = values->at(broadcast_source(i, *own_dims, dims));
  }
  return any ? std::optional(std::move(operands)) : std::nullopt;
}

void offer_values(Inference& in, std::vector<Dim> values) {
  for (Dim& value : values) value = value_in(in.outputs[0].type.element, value);
  if (std::any_of(values.begin(), values.end(), [](const Dim& value) { return value.is_known(); })) {
    in.set_values(0, std::move(values));
  }
}

}  // namespace lathe::core::ops::numeric
