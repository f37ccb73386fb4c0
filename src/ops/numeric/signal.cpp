// Fourier transforms, windows and filter banks.

#include <fmt/core.h>

#include "ops/numeric/numeric.h"

namespace lathe::core::ops::numeric {
namespace {

/// A scalar input that is a size.
Dim size_input(const Inference& in, std::size_t port, std::int64_t least) {
  Dim size = scalar_value(in, port);
  if (at_most(size, least - 1)) {
    in.reject(fmt::format("expected at least {} for {}, found {}", least, input_name(in, port), to_string(size)));
  }
  return size;
}

/// The spectrum of a real signal is symmetric, and this many bins hold all of it.
Dim one_side(const Dim& length) { return floor_div(length, 2) + 1; }

void infer_dft(Inference& in) {
  const Shape* x = shape_of_least_rank(in, 0, 2);
  if (x == nullptr) return;
  const bool one_sided = in.get_int("onesided") != 0;
  const bool to_real = one_sided && in.get_int("inverse") != 0;
  const auto axis = in.has(2) ? scalar_value(in, 2).number() : in.node.get_int("axis", in.opset < 20 ? 1 : -2);
  Shape shape = axis || (!one_sided && !in.has(1)) ? *x : Shape(x->size());
  if (axis) {
    Dim& length = shape[in.axis(*axis, shape.size())];
    if (to_real) length = (length - 1) * 2;
    if (in.has(1)) length = size_input(in, 1, 1);
    if (one_sided && !to_real) length = one_side(length);
  }
  shape.back() = to_real ? 1 : 2;
  in.set_shape(0, std::move(shape));
}

void infer_stft(Inference& in) {
  // ONNX Runtime also takes a real signal without the last axis.
  const Shape* known = shape_of_least_rank(in, 0, 2);
  const Shape signal = known != nullptr ? *known : Shape(3);
  Dim frame = in.has(2) || in.has(3) ? size_input(in, 3, 1) : signal[1];
  if (in.has(2)) frame = agree(in, frame, shape_of_rank(in, 2, 1)[0], "the length of the window");
  const Dim room = signal[1] - frame;
  const Dim frames = at_most(room, -1) ? Dim() : floor_div(room, size_input(in, 1, 1)) + 1;
  in.set_shape(0, Shape{signal[0], frames, in.get_int("onesided") != 0 ? one_side(frame) : frame, 2});
}

void infer_window(Inference& in) {
  const ElementType type = element_attribute(in, "output_datatype", ElementType::Float32);
  in.set_type(0, Type::tensor(type, Shape{size_input(in, 0, 0)}));
}

void infer_mel_weight_matrix(Inference& in) {
  const ElementType type = element_attribute(in, "output_datatype", ElementType::Float32);
  in.set_type(0, Type::tensor(type, Shape{one_side(size_input(in, 1, 0)), size_input(in, 0, 0)}));
}

constexpr Operator kSignalOperators[] = {
    {Op::BlackmanWindow, infer_window, nullptr, kBounded},
    {Op::DFT, infer_dft, nullptr, kLayer | kNeedsDigits},
    {Op::HammingWindow, infer_window, nullptr, kBounded},
    {Op::HannWindow, infer_window, nullptr, kBounded},
    {Op::MelWeightMatrix, infer_mel_weight_matrix, nullptr, kBounded | rounds({3, 4})},
    {Op::STFT, infer_stft, nullptr, kLayer | kNeedsDigits},
};

}  // namespace

Family signal_family() { return kSignalOperators; }

}  // namespace lathe::core::ops::numeric
