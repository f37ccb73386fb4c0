#include "ops/numeric/shape_values.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "base/limits.h"
#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

/// The tensors whose shapes the node's inputs were computed from, as far as a few nodes show.
std::vector<const Value*> measured_tensors(const Node& node) {
  constexpr std::size_t kMostTraced = 48;
  std::vector<const Value*> tensors;
  std::vector<const Node*> nodes{&node};
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    for (const Value* input : nodes[next]->inputs()) {
      if (input == nullptr || input->shape() == nullptr) continue;
      if (has_trait(nodes[next]->op(), kReadsShape)) {
        tensors.push_back(input);
      } else if (input->shape_values && input->producer() != nullptr && nodes.size() < kMostTraced) {
        nodes.push_back(input->producer());
      }
    }
  }
  return tensors;
}

/// `value` if the node's result holds it without wrapping around, else unknown.
Dim value_in(const Node& node, ElementType type, const Dim& value) {
  if (type == ElementType::Bool || !value.is_known()) return value;
  if (is_unsigned(type) && !at_most(0, value)) return {};
  const double limit = std::ldexp(1.0, bit_width(type) - (is_unsigned(type) ? 0 : 1));
  if (const auto number = value.number()) {
    const auto real = static_cast<double>(*number);
    return bit_width(type) == 64 || (real >= -limit && real < limit) ? value : Dim();
  }
  if (largest_magnitude(value) < limit) return value;
  if (bit_width(type) < 32) return {};
  // A model that counts in 32 bits has no tensor whose elements they cannot count.
  const std::vector<const Value*> tensors = measured_tensors(node);
  const auto counts = [&](const Value* tensor) {
    const Dim count = element_count(*tensor->shape());
    return count != 0 && exact_div(count, value).is_known();
  };
  return std::any_of(tensors.begin(), tensors.end(), counts) ? value : Dim();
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

std::optional<std::vector<Shape>> broadcast_values(const Inference& in) {
  if (!gives_values(in) || in.node.inputs().size() > kMaxShapeValues) return std::nullopt;
  const Ints dims = in.outputs[0].type.static_dims().value_or(Ints());
  const auto count = static_cast<std::size_t>(checked_count(dims).value_or(0));
  std::vector<Shape> operands(in.node.inputs().size(), Shape(count));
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

void offer_values(Inference& in, Shape values) {
  for (Dim& value : values) value = value_in(in.node, in.outputs[0].type.element, value);
  if (std::any_of(values.begin(), values.end(), [](const Dim& value) { return value.is_known(); })) {
    in.set_values(0, std::move(values));
  }
}

}  // namespace lathe::core::ops::numeric
