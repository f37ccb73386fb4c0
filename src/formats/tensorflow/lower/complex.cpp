// A complex tensor is a real one with a further axis, which holds the real and the imaginary part.

#include <algorithm>

#include "formats/lowering/arithmetic.h"
#include "formats/lowering/arrays.h"
#include "formats/tensorflow/lower/translation.h"
#include "formats/tensorflow/nodes.h"

namespace lathe::core::tensorflow {
namespace {

constexpr std::int64_t kLongestTransform = 1 << 20;

Value* from_parts(const Site& s, Value* real, Value* imaginary) {
  return s.b.concat({s.b.unsqueeze(real, {-1}), s.b.unsqueeze(imaginary, {-1})}, -1);
}

/// Identities 61 and 62 see through `from_parts`: real(complex(a, b)) = a, imag(complex(a, b)) = b.
Value* part_of(const Site& s, Value* z, std::size_t which) {
  const Node* joined = z->producer(Op::Concat);
  if (const Node* raised = joined != nullptr ? joined->input(which)->producer(Op::Unsqueeze) : nullptr)
    return raised->input(0);
  return gather(s.b, z, s.b.scalar(ElementType::Int64, static_cast<double>(which)), -1);
}

Value* real(const Site& s, std::size_t port = 0) { return part_of(s, s.in(port), 0); }
Value* imaginary(const Site& s, std::size_t port = 0) { return part_of(s, s.in(port), 1); }

Value* make_complex(const Site& s) {
  const auto broadcast_against = [&](Value* kept, Value* other) {
    const bool is_wide_enough =
        other->rank() == 0U || (kept->shape() && other->shape() && broadcasts_into(*other->shape(), *kept->shape()));
    return is_wide_enough ? kept : s.op(Op::Expand, {kept, shape_of(s.b, other)});
  };
  return from_parts(s, broadcast_against(s.in(0), s.in(1)), broadcast_against(s.in(1), s.in(0)));
}

Value* conjugate(const Site& s) {
  if (!is_complex(s.result_type())) refuse("it works on variants");
  return from_parts(s, real(s), s.op(Op::Neg, {imaginary(s)}));
}

/// Along the last axis of the complex tensor, which is the last but one of `signal`.
Value* fourier(const Site& s, Value* signal, Attributes attributes = {}) {
  require_opset(s.b, 17, "DFT");
  const std::int64_t rank = rank_of(signal);
  if (rank < 2) refuse("its operand is a scalar");
  Value* batch = rank == 2 ? s.b.unsqueeze(signal, {0}) : signal;
  // From opset 20 this axis is the default.
  if (s.b.opset() < 20) attributes.emplace_back("axis", std::max<std::int64_t>(rank - 2, 1));
  Value* result = s.b.op(Op::DFT, {batch}, std::move(attributes));
  return rank == 2 ? s.b.squeeze(result, {0}) : result;
}

/// Along the axis before that.
Value* fourier_of_columns(const Site& s, Value* signal, const Attributes& attributes = {}) {
  Ints swapped = axes_from(0, rank_of(signal));
  if (swapped.size() < 3) refuse("its operand is no matrix");
  std::iter_swap(swapped.end() - 3, swapped.end() - 2);
  return s.b.transpose(fourier(s, s.b.transpose(signal, swapped), attributes), swapped);
}

Attributes inverted() { return {{"inverse", std::int64_t{1}}}; }

Ints transform_lengths(const Site& s, std::size_t count) {
  Ints lengths = ints_of(s.in(1), "the length");
  const auto is_wrong = [](std::int64_t length) { return length < 1 || length > kLongestTransform; };
  if (lengths.size() != count || std::any_of(lengths.begin(), lengths.end(), is_wrong))
    refuse("a length is out of range");
  return lengths;
}

/// `x`, cut or padded with zeros to `length` along `axis`.
Value* fitted(const Site& s, Value* x, std::int64_t axis, std::int64_t length) {
  const std::int64_t rank = rank_of(x);
  axis = front_axis(axis, rank);
  if (static_size(x, axis) == length) return x;
  Ints pads(static_cast<std::size_t>(2 * rank), 0);
  pads[rank + axis] = std::max<std::int64_t>(0, length - static_size(x, axis).value_or(0));
  return s.b.slice(s.b.pad(x, pads), {0}, {length}, {axis});
}

Value* real_fourier(const Site& s, std::int64_t length) {
  return fourier(s, s.b.unsqueeze(fitted(s, s.in(0), -1, length), {-1}), {{"onesided", std::int64_t{1}}});
}

Value* real_fourier_2d(const Site& s) {
  const Ints lengths = transform_lengths(s, 2);
  return fourier_of_columns(s, fitted(s, real_fourier(s, lengths[1]), -3, lengths[0]));
}

/// In the real part of the result, a bin and its mirror image count as the bin twice.
Value* inverse_real_fourier(const Site& s) {
  const std::int64_t length = transform_lengths(s, 1)[0];
  const std::int64_t bins = length / 2 + 1;
  std::vector<double> weights(static_cast<std::size_t>(bins), 2);
  weights.front() = 1;
  if (length % 2 == 0) weights.back() = 1;
  Value* half = s.op(Op::Mul, {fitted(s, s.in(0), -2, bins),
                               s.b.constant(Tensor::from_reals(s.in(0)->element(), {bins, 1}, weights))});
  return part_of(s, fourier(s, fitted(s, half, -2, length), inverted()), 0);
}

/// An operator that moves or adds elements does so to each part alone.
Values by_parts(const Site& s) {
  Values results[2];
  for (const std::size_t which : {0U, 1U}) {
    Values operands = s.inputs();
    for (std::size_t port = 0; port < operands.size(); ++port) {
      if (is_complex(s.node.input(port)->element())) operands[port] = part_of(s, operands[port], which);
    }
    results[which] = s.translation.lower_as_real(s, operands);
  }
  for (std::size_t port = 0; port < results[0].size() && is_complex(s.result_type()); ++port)
    results[0][port] = from_parts(s, results[0][port], results[1][port]);
  return results[0];
}

ElementType part_type(ElementType complex) {
  return complex == ElementType::Complex64 ? ElementType::Float32 : ElementType::Float64;
}

Value* complex_constant(const Site& s) {
  const Tensor tensor = *s.node.get<Tensor>("value");
  Ints dims = tensor.dims();
  dims.push_back(2);
  if (tensor.is_deferred() && tensor.count() > kLongestTransform) refuse("it repeats a complex number too often");
  return s.b.constant(Tensor(part_type(tensor.type()), std::move(dims), tensor.load()));
}

Value* complex_cast(const Site& s) {
  if (s.flag("Truncate") || s.result_type() == ElementType::Bool) refuse("it truncates or tests complex numbers");
  if (!is_complex(s.result_type())) return real(s);
  Value* x = s.b.cast(s.in(0), part_type(s.result_type()));
  return is_complex(s.node.input(0)->element()) ? x : from_parts(s, x, fill_like(s.b, x, 0));
}

/// The first operand times `c + di`.
Value* times(const Site& s, Value* c, Value* d) {
  Value* a = real(s);
  Value* b = imaginary(s);
  return from_parts(s, s.op(Op::Sub, {s.op(Op::Mul, {a, c}), s.op(Op::Mul, {b, d})}),
                    s.op(Op::Add, {s.op(Op::Mul, {a, d}), s.op(Op::Mul, {b, c})}));
}

Value* complex_quotient(const Site& s) {
  return s.op(Op::Div, {times(s, real(s, 1), s.op(Op::Neg, {imaginary(s, 1)})),
                        s.b.reduce(Op::ReduceSumSquare, s.in(1), {-1}, true)});
}

Value* complex_exponential(const Site& s) {
  Value* radius = s.op(Op::Exp, {real(s)});
  Value* angle = imaginary(s);
  return from_parts(s, s.op(Op::Mul, {radius, s.op(Op::Cos, {angle})}),
                    s.op(Op::Mul, {radius, s.op(Op::Sin, {angle})}));
}

constexpr Lowering kComplexLowerings[] = {
    {"Complex", make_complex},
    {"Real", [](const Site& s) { return real(s); }},
    {"Imag", [](const Site& s) { return imaginary(s); }},
    {"ComplexAbs", [](const Site& s) { return s.b.reduce(Op::ReduceL2, s.in(0), {-1}, false); }},
    {"Angle", [](const Site& s) { return arc_tangent2(s.b, imaginary(s), real(s)); }},
    {"Conj", conjugate},
    {"FFT", [](const Site& s) { return fourier(s, s.in(0)); }},
    {"IFFT", [](const Site& s) { return fourier(s, s.in(0), inverted()); }},
    {"FFT2D", [](const Site& s) { return fourier_of_columns(s, fourier(s, s.in(0))); }},
    {"IFFT2D", [](const Site& s) { return fourier_of_columns(s, fourier(s, s.in(0), inverted()), inverted()); }},
    {"RFFT", [](const Site& s) { return real_fourier(s, transform_lengths(s, 1)[0]); }, "A constant length"},
    {"RFFT2D", real_fourier_2d, "Constant lengths"},
    {"IRFFT", inverse_real_fourier, "A constant length"},
};

constexpr Lowering kComplexForms[] = {
    {"Add AddN AddV2 BroadcastTo ConcatV2 ExpandDims GatherV2 Mean Neg Pack Pad Rank Reshape ReverseV2 SelectV2 Shape "
     "Size Slice Split SplitV Squeeze StridedSlice Sub Sum Tile Transpose Unpack ZerosLike",
     by_parts},
    {"Const", complex_constant},
    {"Cast", complex_cast},
    {"Mul", [](const Site& s) { return times(s, real(s, 1), imaginary(s, 1)); }},
    {"Div RealDiv", complex_quotient},
    {"Exp", complex_exponential},
};

}  // namespace

Lowerings complex_lowerings() { return kComplexLowerings; }
Lowerings complex_forms() { return kComplexForms; }

}  // namespace lathe::core::tensorflow
