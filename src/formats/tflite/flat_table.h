#pragma once

// FlatBuffers without generated code. Each offset is verified as it is followed, so only what is read must be whole.

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "ir/attribute.h"

namespace lathe::core::tflite {

class FlatTable;

/// A file that holds a FlatBuffer. Reading what is damaged throws `damaged-model`, with the offset.
class FlatBuffer {
 public:
  FlatBuffer(std::string_view bytes, std::string name);
  FlatTable root();
  /// Counts bytes that are copied. Offsets may share their targets, so a small file could describe a vast model.
  void spend(std::size_t bytes);

 private:
  friend class FlatTable;

  void require(bool intact, const std::uint8_t* at, std::string_view what) const;

  const std::uint8_t* data_;
  std::size_t size_;  // Of the part that offsets can reach. Large files have their weights after it.
  std::string name_;
  std::uint64_t budget_;
};

/// A table, whose fields go by their numbers. In an absent table, all fields are absent.
class FlatTable {
 public:
  FlatTable(FlatBuffer& buffer, const std::uint8_t* table);

  explicit operator bool() const { return table_ != nullptr; }

  template <typename T>
  T scalar(int field, T fallback = {}) const {
    if (const std::uint8_t* found = find(field, sizeof(T))) std::memcpy(&fallback, found, sizeof(T));
    return fallback;
  }
  bool flag(int field, bool fallback = false) const { return scalar<std::uint8_t>(field, fallback) != 0; }
  FlatTable table(int field) const { return {*buffer_, follow(field)}; }
  std::vector<FlatTable> tables(int field) const;
  /// A string, or a vector of bytes.
  std::string text(int field) const;
  /// A vector of bytes, which are not touched.
  std::string_view blob(int field) const { return elements(field, 1); }

  /// A vector of `Stored`, which need not be aligned.
  template <typename Stored, typename T = std::int64_t>
  std::vector<T> numbers(int field) const {
    const std::string_view bytes = elements(field, sizeof(Stored));
    buffer_->spend(bytes.size());
    std::vector<T> result(bytes.size() / sizeof(Stored));
    for (std::size_t i = 0; i < result.size(); ++i) {
      Stored number;
      std::memcpy(&number, bytes.data() + i * sizeof(Stored), sizeof(Stored));
      result[i] = number;
    }
    return result;
  }

 private:
  const std::uint8_t* find(int field, std::size_t size) const;
  const std::uint8_t* follow(int field) const;
  const std::uint8_t* follow(const std::uint8_t* offset) const;
  std::string_view elements(int field, std::size_t element_size) const;

  FlatBuffer* buffer_;
  const std::uint8_t* table_;
};

/// The numbers and bools of a FlexBuffers map; none if `bytes` are anything else.
Attributes read_flex_map(std::string_view bytes);

/// String `index` of a FlexBuffers vector; empty if `bytes` are anything else.
std::string read_flex_string(std::string_view bytes, std::size_t index);

}  // namespace lathe::core::tflite
