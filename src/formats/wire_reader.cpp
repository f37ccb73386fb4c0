#include "formats/wire_reader.h"

#include <bit>
#include <cstring>
#include <protozero/varint.hpp>

namespace lathe::core::formats {
namespace {

std::uint64_t take_long_varint(std::string_view& bytes) {
  const char* position = bytes.data();
  try {
    const std::uint64_t value = protozero::decode_varint(&position, bytes.data() + bytes.size());
    bytes.remove_prefix(static_cast<std::size_t>(position - bytes.data()));
    return value;
  } catch (const protozero::end_of_buffer_exception&) {
    throw WireError{bytes.data(), true, "the data ends within a number"};
  } catch (const protozero::varint_too_long_exception&) {
    throw WireError{bytes.data(), false, "a number has more than 10 bytes"};
  }
}

inline std::uint64_t take_varint(std::string_view& bytes) {
  if (bytes.empty() || (bytes[0] & 0x80) != 0) return take_long_varint(bytes);
  const auto value = static_cast<std::uint8_t>(bytes[0]);
  bytes.remove_prefix(1);
  return value;
}

template <typename T>
T load(std::string_view bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace

bool WireReader::next_of_any_form() {
  take_field();
  if (wire_type_ == kGroupEnd) throw WireError{encoded_.data(), false, "a group ends that never began"};
  if (wire_type_ == kGroupStart) skip_group();
  return true;
}

void WireReader::skip_group() {
  const char* start = encoded_.data();
  for (std::vector<std::uint32_t> open{field_}; !open.empty();) {
    if (rest_.empty()) throw WireError{start, false, "a group does not end"};
    take_field();
    if (wire_type_ == kGroupStart) open.push_back(field_);
    if (wire_type_ != kGroupEnd) continue;
    if (open.back() != field_) throw WireError{encoded_.data(), false, "a group ends with another's number"};
    open.pop_back();
  }
  wire_type_ = kGroupStart;
  encoded_ = {start, static_cast<std::size_t>(rest_.data() - start)};
}

void WireReader::take_field() {
  const char* start = rest_.data();
  const std::uint64_t tag = take_varint(rest_);
  if (tag >> 3 == 0 || tag >> 32 != 0) throw WireError{start, false, "a field has no valid number"};
  field_ = static_cast<std::uint32_t>(tag >> 3);
  wire_type_ = static_cast<int>(tag & 7);
  std::uint64_t length = 0;
  switch (wire_type_) {
    case kVarint: varint_ = take_varint(rest_); break;
    case kFixed64: length = 8; break;
    case kFixed32: length = 4; break;
    case kBytes: length = take_varint(rest_); break;
    case kGroupStart:
    case kGroupEnd: break;
    default: throw WireError{start, false, "field " + std::to_string(field_) + " has no valid wire type"};
  }
  if (length > rest_.size()) {
    throw WireError{
        start, true,
        "a field needs " + std::to_string(length) + " bytes, and " + std::to_string(rest_.size()) + " are left"};
  }
  payload_ = rest_.substr(0, length);
  rest_.remove_prefix(length);
  encoded_ = {start, static_cast<std::size_t>(rest_.data() - start)};
}

void WireReader::fail_wire_type(int expected) const {
  throw WireError{encoded_.data(), false,
                  "field " + std::to_string(field_) + " has wire type " + std::to_string(wire_type_) + ", not " +
                      std::to_string(expected)};
}

std::int64_t WireReader::integer() const {
  expect(kVarint);
  return static_cast<std::int64_t>(varint_);
}

std::uint32_t WireReader::fixed32() const {
  expect(kFixed32);
  return load<std::uint32_t>(payload_);
}

std::uint64_t WireReader::fixed64() const {
  expect(kFixed64);
  return load<std::uint64_t>(payload_);
}

float WireReader::real32() const { return std::bit_cast<float>(fixed32()); }

void WireReader::append_integers(Ints& list) const {
  if (!is_bytes()) return list.push_back(integer());
  for (std::string_view packed = payload_; !packed.empty();)
    list.push_back(static_cast<std::int64_t>(take_varint(packed)));
}

void WireReader::append_reals(std::vector<float>& list) const {
  for (std::string_view packed = fixed_elements(4); !packed.empty(); packed.remove_prefix(4)) {
    list.push_back(load<float>(packed));
  }
}

std::string_view WireReader::fixed_elements(std::size_t width) const {
  if (!is_bytes()) expect(width == 4 ? kFixed32 : kFixed64);
  if (payload_.size() % width != 0) throw WireError{encoded_.data(), false, "a packed list ends within an element"};
  return payload_;
}

void Submessage::add(std::string_view occurrence) {
  is_present_ = true;
  if (first_.empty()) {
    first_ = occurrence;
    return;
  }
  if (merged_.empty()) merged_ = first_;
  merged_ += occurrence;
}

}  // namespace lathe::core::formats
