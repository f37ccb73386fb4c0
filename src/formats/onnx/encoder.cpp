#include "formats/onnx/encoder.h"

#include <array>
#include <bit>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

namespace lathe::core::onnx {
namespace {

/// Data in memory up to this size is cheaper to copy than to write by a call of its own.
constexpr std::uint64_t kInlineBytes = 4096;

}  // namespace

void Encoder::long_varint(std::uint64_t value) { protozero::add_varint_to_buffer(&bytes_, value); }

void Encoder::integer(std::uint32_t field, std::int64_t value) {
  tag(field, 0);
  varint(static_cast<std::uint64_t>(value));
}

void Encoder::real(std::uint32_t field, float value) {
  tag(field, 5);
  const auto raw = std::bit_cast<std::array<char, 4>>(value);
  bytes_.append(raw.data(), raw.size());
}

void Encoder::bytes(std::uint32_t field, std::string_view value) {
  tag(field, 2);
  varint(value.size());
  bytes_ += value;
}

void Encoder::data(std::uint32_t field, const Tensor& tensor) {
  if (tensor.in_memory() && tensor.byte_size() <= kInlineBytes) return bytes(field, tensor.load().chars());
  tag(field, 2);
  varint(tensor.byte_size());
  holes_.push_back({bytes_.size(), tensor});
  hole_bytes_ += tensor.byte_size();
}

Encoder::Mark Encoder::open(std::uint32_t field) {
  tag(field, 2);
  bytes_ += '\0';  // Most lengths take one byte; `close` makes room for the others.
  return {bytes_.size(), holes_.size(), hole_bytes_};
}

void Encoder::close(const Mark& mark) {
  const std::uint64_t length = bytes_.size() - mark.position + hole_bytes_ - mark.hole_bytes;
  bytes_[mark.position - 1] = static_cast<char>(length);
  if (length < kOneByte) return;
  std::array<char, protozero::max_varint_length> prefix{};
  const auto size = static_cast<std::size_t>(protozero::add_varint_to_buffer(prefix.data(), length));
  bytes_[mark.position - 1] = prefix[0];
  bytes_.insert(mark.position, prefix.data() + 1, size - 1);
  for (std::size_t i = mark.hole_count; i < holes_.size(); ++i) holes_[i].position += size - 1;
}

Image Encoder::finish() && {
  Image image;
  std::size_t position = 0;
  for (Hole& hole : holes_) {
    image.append(bytes_.substr(position, hole.position - position));
    image.append(std::move(hole.tensor));
    position = hole.position;
  }
  image.append(position == 0 ? std::move(bytes_) : bytes_.substr(position));
  return image;
}

}  // namespace lathe::core::onnx
