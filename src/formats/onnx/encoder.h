#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string_view>
#include <vector>

#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {

/// Builds a protobuf message in which weights are only referred to. Lengths have 64 bits, unlike protozero's.
class Encoder {
 public:
  void integer(std::uint32_t field, std::int64_t value) {
    end_ = put_varint(put_varint(room(2 * kLongestVarint), tag(field, kVarint)), static_cast<std::uint64_t>(value));
  }
  void real(std::uint32_t field, float value);
  void bytes(std::uint32_t field, std::string_view value);
  /// Nothing for an empty value.
  void text(std::uint32_t field, std::string_view value) {
    if (!value.empty()) bytes(field, value);
  }
  /// The tensor's data, as a field of bytes.
  void data(std::uint32_t field, const Tensor& tensor);
  /// An element of a packed list.
  void varint(std::uint64_t value) { end_ = put_varint(room(kLongestVarint), value); }
  /// Fields that are encoded already. They go first in a message, so that ours win over any of the same number.
  void encoded(std::string_view fields) {
    if (!fields.empty()) end_ = std::copy_n(fields.data(), fields.size(), room(fields.size()));
  }

  /// A message or packed list with whatever `body` adds.
  template <typename Body>
  void nested(std::uint32_t field, const Body& body) {
    // Most lengths take one byte; `close_long` makes room for the others.
    end_ = put_varint(room(kLongestVarint + 1), tag(field, kBytes)) + 1;
    const Mark mark{size(), hole_bytes_};
    body();
    const std::uint64_t length = size() - mark.position + hole_bytes_ - mark.hole_bytes;
    if (length >= kOneByte) return close_long(mark.position, length);
    bytes_.get()[mark.position - 1] = static_cast<char>(length);
  }

  Image finish() &&;

 private:
  /// The varints below it are their own encoding.
  static constexpr std::uint64_t kOneByte = 0x80;
  static constexpr std::size_t kLongestVarint = 10;
  enum WireType : std::uint8_t { kVarint = 0, kBytes = 2, kFixed32 = 5 };

  struct Mark {
    std::size_t position;
    std::uint64_t hole_bytes;
  };
  struct Hole {
    std::size_t position;
    Tensor tensor;
  };

  struct Free {
    void operator()(char* bytes) const { std::free(bytes); }
  };

  static std::uint64_t tag(std::uint32_t field, WireType type) { return std::uint64_t{field} << 3 | type; }
  static char* put_varint(char* to, std::uint64_t value) {
    for (; value >= kOneByte; value >>= 7) *to++ = static_cast<char>(value | kOneByte);
    *to = static_cast<char>(value);
    return to + 1;
  }

  std::size_t size() const { return static_cast<std::size_t>(end_ - bytes_.get()); }
  /// The end, with `count` bytes free behind it.
  char* room(std::size_t count) {
    if (static_cast<std::size_t>(limit_ - end_) < count) grow(count);
    return end_;
  }
  void grow(std::size_t count);
  void close_long(std::size_t position, std::uint64_t length);

  std::unique_ptr<char, Free> bytes_;  // From `realloc`, which grows a large block without a second copy in memory.
  char* end_ = nullptr;
  char* limit_ = nullptr;
  std::vector<Hole> holes_;
  std::uint64_t hole_bytes_ = 0;
};

}  // namespace lathe::core::onnx
