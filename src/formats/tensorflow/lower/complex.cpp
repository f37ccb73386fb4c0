// A complex tensor is a real one with a further axis, which holds the real and the imaginary part.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/lowering/images.h"
#include "formats/tensorflow/lower/site.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

/// Part `which` of what a Complex node makes: its operand, broadcast against the other one.
Value* operand_part(const Site& s, const Node& complex, std::size_t which) {
  Value* kept = s.lowered(complex.input(which));
  Value* other = s.lowered(complex.input(1 - which));
  const bool is_wide_enough =
      other->rank() == 0U || (kept->shape() && other->shape() && broadcasts_into(*other->shape(), *kept->shape()));
  return is_wide_enough ? kept : s.op(Op::Expand, {kept, shape_of(s.b, other)});
}

Value* part(const Site& s, std::size_t which) {
  // Identities 61 and 62: real(complex(a, b)) = a, imag(complex(a, b)) = b.
  if (const Node* complex = producer_of(s.node.input(0), {"Complex"})) return operand_part(s, *complex, which);
  return s.b.op(Op::Gather, {s.in(0), s.b.scalar(ElementType::Int64, static_cast<double>(which))},
                {{"axis", std::int64_t{-1}}});
}

Value* from_parts(const Site& s, Value* real, Value* imaginary) {
  return s.b.concat({s.b.unsqueeze(real, {-1}), s.b.unsqueeze(imaginary, {-1})}, -1);
}

Value* magnitude(const Site& s) { return s.b.reduce(Op::ReduceL2, s.in(0), {-1}, false); }

Value* conjugate(const Site& s) {
  if (!is_complex(s.result_type())) refuse("it works on variants");
  return from_parts(s, part(s, 0), s.op(Op::Neg, {part(s, 1)}));
}

/// Along the last axis of the complex tensor, which is the last but one of `signal`.
Value* fourier(const Site& s, Value* signal, Attributes attributes) {
  require_opset(s.b, 17, "DFT");
  const std::int64_t rank = rank_of(signal);
  Value* batch = rank == 2 ? s.b.unsqueeze(signal, {0}) : signal;
  // From opset 20 this axis is the default.
  if (s.b.opset() < 20) attributes.emplace_back("axis", std::max<std::int64_t>(rank - 2, 1));
  Value* result = s.b.op(Op::DFT, {batch}, std::move(attributes));
  return rank == 2 ? s.b.squeeze(result, {0}) : result;
}

/// The signal is cut or padded with zeros to the given length.
Value* real_fourier(const Site& s) {
  const std::int64_t length = int_of(s.in(1), "the length");
  const std::int64_t last = rank_of(s.in(0)) - 1;
  Value* signal = s.in(0);
  if (static_size(signal, last) != length) {
    Ints pads(static_cast<std::size_t>(2 * last + 2), 0);
    pads.back() = std::max<std::int64_t>(0, length - static_size(signal, last).value_or(0));
    signal = s.b.slice(s.b.pad(signal, pads), {0}, {length}, {last});
  }
  return fourier(s, s.b.unsqueeze(signal, {-1}), {{"onesided", std::int64_t{1}}});
}

constexpr Lowering kComplexLowerings[] = {
    {"Complex", [](const Site& s) { return from_parts(s, operand_part(s, s.node, 0), operand_part(s, s.node, 1)); },
     "Complex values pass only between the operators of this family"},
    {"Real", [](const Site& s) { return part(s, 0); }},
    {"Imag", [](const Site& s) { return part(s, 1); }},
    {"ComplexAbs", magnitude},
    {"Angle", [](const Site& s) { return arc_tangent2(s.b, part(s, 1), part(s, 0)); }},
    {"Conj", conjugate},
    {"FFT", [](const Site& s) { return fourier(s, s.in(0), {}); }},
    {"IFFT",
     [](const Site& s) {
       return fourier(s, s.in(0), {{"inverse", std::int64_t{1}}});
     }},
    {"RFFT", real_fourier, "A constant length"},
};

}  // namespace

Lowerings complex_lowerings() { return kComplexLowerings; }

}  // namespace lathe::core::tensorflow
