#include "formats/onnx/encoder.h"

#include <array>
#include <bit>
#include <cstring>
#include <new>

namespace lathe::core::onnx {
namespace {

/// Data in memory up to this size is cheaper to copy than to write by a call of its own.
constexpr std::uint64_t kInlineBytes = 4096;

}  // namespace

void Encoder::grow(std::size_t count) {
  const std::size_t used = size();
  const std::size_t capacity = 2 * (used + count);
  auto* grown = static_cast<char*>(std::realloc(bytes_.get(), capacity));
  if (grown == nullptr) throw std::bad_alloc();
  static_cast<void>(bytes_.release());
  bytes_.reset(grown);
  end_ = grown + used;
  limit_ = grown + capacity;
}

void Encoder::real(std::uint32_t field, float value) {
  varint(tag(field, kFixed32));
  const auto raw = std::bit_cast<std::array<char, 4>>(value);
  encoded({raw.data(), raw.size()});
}

void Encoder::bytes(std::uint32_t field, std::string_view value) {
  char* to = put_varint(put_varint(room(2 * kLongestVarint + value.size()), tag(field, kBytes)), value.size());
  end_ = std::copy_n(value.data(), value.size(), to);
}

void Encoder::data(std::uint32_t field, const Tensor& tensor) {
  const std::uint64_t length = tensor.byte_size();
  if (tensor.in_memory() && length <= kInlineBytes) return bytes(field, tensor.load().chars());
  varint(tag(field, kBytes));
  varint(length);
  holes_.push_back({size(), tensor});
  hole_bytes_ += length;
}

/// The message begins at `position`, after one byte for its length.
void Encoder::close_long(std::size_t position, std::uint64_t length) {
  std::array<char, kLongestVarint> prefix{};
  const auto extra = static_cast<std::size_t>(put_varint(prefix.data(), length) - prefix.data()) - 1;
  room(extra);
  char* message = bytes_.get() + position;
  std::memmove(message + extra, message, size() - position);
  std::copy_n(prefix.data(), extra + 1, message - 1);
  end_ += extra;
  for (auto hole = holes_.rbegin(); hole != holes_.rend() && hole->position >= position; ++hole)
    hole->position += extra;
}

Image Encoder::finish() && {
  const std::string_view all(bytes_.get(), size());
  const std::shared_ptr<const void> owner = std::move(bytes_);
  Image image;
  std::size_t position = 0;
  for (Hole& hole : holes_) {
    image.append(all.substr(position, hole.position - position), owner);
    image.append(std::move(hole.tensor));
    position = hole.position;
  }
  image.append(all.substr(position), owner);
  return image;
}

}  // namespace lathe::core::onnx
