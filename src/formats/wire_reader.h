#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/ints.h"

namespace lathe::core::formats {

/// What a WireReader throws. `at` points into the bytes that it was given, so the caller can name the offset.
struct WireError {
  const char* at;
  bool truncated;  // The data ends within a field.
  std::string message;
};

/// The fields of one protobuf message, in place. It stands on protozero's varints, but not on its message reader,
/// whose lengths have 32 bits and which only asserts the wire type.
class WireReader {
 public:
  explicit WireReader(std::string_view message) : rest_(message) {}

  /// Moves to the next field; false at the end. A group is one field, which has no value but `encoded()`.
  bool next() {
    if (rest_.empty()) return false;
    // Most fields of a graph are short texts and messages, whose tag and length take one byte each.
    const auto tag = static_cast<std::uint8_t>(rest_[0]);
    const std::size_t length = rest_.size() > 1 ? static_cast<std::uint8_t>(rest_[1]) : SIZE_MAX;
    if ((tag & 0x87) != kBytes || tag == kBytes || length > 0x7F || length + 2 > rest_.size())
      return next_of_any_form();
    field_ = tag >> 3;
    wire_type_ = kBytes;
    encoded_ = {rest_.data(), length + 2};
    payload_ = {rest_.data() + 2, length};
    rest_.remove_prefix(length + 2);
    return true;
  }
  std::uint32_t field() const { return field_; }
  /// Whether the field has a length: a string, a message or a packed list.
  bool is_bytes() const { return wire_type_ == kBytes; }
  /// The field as it is encoded, tag and all.
  std::string_view encoded() const { return encoded_; }

  // The field's value. Each throws if the field has another wire type.
  std::int64_t integer() const;
  std::uint32_t fixed32() const;
  std::uint64_t fixed64() const;
  float real32() const;
  std::string_view bytes() const {
    expect(kBytes);
    return payload_;
  }

  // The elements that this occurrence of a repeated field adds, packed or not.
  void append_integers(Ints& list) const;
  void append_reals(std::vector<float>& list) const;
  /// The little-endian bytes of elements that have `width` bytes each, 4 or 8.
  std::string_view fixed_elements(std::size_t width) const;

 private:
  enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2, kGroupStart = 3, kGroupEnd = 4, kFixed32 = 5 };

  bool next_of_any_form();
  void take_field();
  void skip_group();
  void expect(int wire_type) const {
    if (wire_type_ != wire_type) fail_wire_type(wire_type);
  }
  [[noreturn]] void fail_wire_type(int expected) const;

  std::string_view rest_;
  std::string_view encoded_;
  std::string_view payload_;
  std::uint64_t varint_ = 0;
  std::uint32_t field_ = 0;
  int wire_type_ = 0;
};

/// A field that holds one message. Where it occurs several times they merge, which is to read them as one.
class Submessage {
 public:
  void add(std::string_view occurrence);
  explicit operator bool() const { return is_present_; }
  /// In place as a rule; a merged message lies in this object.
  std::string_view bytes() const { return merged_.empty() ? first_ : merged_; }

 private:
  bool is_present_ = false;
  std::string_view first_;
  std::string merged_;
};

}  // namespace lathe::core::formats
