#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {

/// Builds a protobuf message in which weights are only referred to. Lengths have 64 bits, unlike protozero's.
class Encoder {
 public:
  void integer(std::uint32_t field, std::int64_t value);
  void real(std::uint32_t field, float value);
  void bytes(std::uint32_t field, std::string_view value);
  /// Nothing for an empty value.
  void text(std::uint32_t field, std::string_view value) {
    if (!value.empty()) bytes(field, value);
  }
  /// The tensor's data, as a field of bytes.
  void data(std::uint32_t field, const Tensor& tensor);
  /// An element of a packed list.
  void varint(std::uint64_t value) {
    value < kOneByte ? bytes_.push_back(static_cast<char>(value)) : long_varint(value);
  }
  /// Fields that are encoded already. They go first in a message, so that ours win over any of the same number.
  void encoded(std::string_view fields) { bytes_ += fields; }

  /// A message or packed list with whatever `body` adds.
  template <typename Body>
  void nested(std::uint32_t field, const Body& body) {
    const Mark mark = open(field);
    body();
    close(mark);
  }

  Image finish() &&;

 private:
  /// The varints below it are their own encoding.
  static constexpr std::uint64_t kOneByte = 0x80;

  struct Mark {
    std::size_t position;
    std::size_t hole_count;
    std::uint64_t hole_bytes;
  };
  struct Hole {
    std::size_t position;
    Tensor tensor;
  };

  void tag(std::uint32_t field, unsigned wire_type) { varint(std::uint64_t{field} << 3 | wire_type); }
  void long_varint(std::uint64_t value);
  Mark open(std::uint32_t field);
  void close(const Mark& mark);

  std::string bytes_;
  std::vector<Hole> holes_;
  std::uint64_t hole_bytes_ = 0;
};

}  // namespace lathe::core::onnx
