#include "formats/tflite/flat_table.h"

// We parse no numbers from text, and so need the headers of FlatBuffers alone.
#define FLATBUFFERS_LOCALE_INDEPENDENT 0

#include <flatbuffers/flexbuffers.h>
#include <flatbuffers/table.h>
#include <flatbuffers/verifier.h>
#include <fmt/core.h>

#include <algorithm>

#include "base/failure.h"

namespace lathe::core::tflite {
namespace {

constexpr std::size_t kOffsetSize = sizeof(flatbuffers::uoffset_t);
/// How many times over the structure of a file may be read.
constexpr std::uint64_t kMaxSharing = 16;
/// What a table costs, in bytes, beyond the offset that leads to it.
constexpr std::size_t kTableCost = 16;
constexpr std::size_t kMaxFlexMapSize = 4096;

flatbuffers::Verifier verifier_of(const std::uint8_t* data, std::size_t size) { return {data, size}; }

}  // namespace

FlatBuffer::FlatBuffer(std::string_view bytes, std::string name)
    : data_(reinterpret_cast<const std::uint8_t*>(bytes.data())),
      size_(std::min<std::size_t>(bytes.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1)),
      name_(std::move(name)),
      budget_(kMaxSharing * size_) {}

FlatTable FlatBuffer::root() {
  const flatbuffers::uoffset_t offset = verifier_of(data_, size_).VerifyOffset(0);
  require(offset != 0, data_, "offset");
  return {*this, data_ + offset};
}

void FlatBuffer::require(bool intact, const std::uint8_t* at, std::string_view what) const {
  if (intact) return;
  fail("damaged-model", fmt::format("the {} at byte {} is misaligned or leads outside the file", what, at - data_),
       name_, {"the file is cut short or damaged: copy or export it again"});
}

void FlatBuffer::spend(std::size_t bytes) {
  if (bytes > budget_) {
    fail("damaged-model", "the file refers to the same bytes far more often than a model does", name_,
         {"export it again"});
  }
  budget_ -= bytes;
}

FlatTable::FlatTable(FlatBuffer& buffer, const std::uint8_t* table) : buffer_(&buffer), table_(table) {
  if (table == nullptr) return;
  buffer.require(verifier_of(buffer.data_, buffer.size_).VerifyTableStart(table), table, "table");
  buffer.spend(kTableCost);
}

const std::uint8_t* FlatTable::find(int field, std::size_t size) const {
  if (table_ == nullptr) return nullptr;
  const flatbuffers::voffset_t offset = reinterpret_cast<const flatbuffers::Table*>(table_)->GetOptionalFieldOffset(
      static_cast<flatbuffers::voffset_t>((field + 2) * sizeof(flatbuffers::voffset_t)));
  if (offset == 0) return nullptr;
  buffer_->require(verifier_of(buffer_->data_, buffer_->size_).VerifyFieldStruct(table_, offset, size, 1), table_,
                   "table");
  return table_ + offset;
}

const std::uint8_t* FlatTable::follow(int field) const {
  const std::uint8_t* offset = find(field, kOffsetSize);
  return offset != nullptr ? follow(offset) : nullptr;
}

const std::uint8_t* FlatTable::follow(const std::uint8_t* offset) const {
  const flatbuffers::uoffset_t distance = verifier_of(buffer_->data_, buffer_->size_).VerifyOffset(offset, 0);
  buffer_->require(distance != 0, offset, "offset");
  return offset + distance;
}

std::string_view FlatTable::elements(int field, std::size_t element_size) const {
  const std::uint8_t* vector = follow(field);
  if (vector == nullptr) return {};
  buffer_->require(verifier_of(buffer_->data_, buffer_->size_).VerifyVectorOrString(vector, element_size), vector,
                   "vector");
  return {reinterpret_cast<const char*>(vector + kOffsetSize),
          flatbuffers::ReadScalar<flatbuffers::uoffset_t>(vector) * element_size};
}

std::vector<FlatTable> FlatTable::tables(int field) const {
  const std::string_view offsets = elements(field, kOffsetSize);
  std::vector<FlatTable> result;
  for (std::size_t at = 0; at < offsets.size(); at += kOffsetSize) {
    result.emplace_back(*buffer_, follow(reinterpret_cast<const std::uint8_t*>(offsets.data() + at)));
  }
  return result;
}

std::string FlatTable::text(int field) const {
  const std::string_view bytes = elements(field, 1);
  buffer_->spend(bytes.size());
  return std::string(bytes);
}

Attributes read_flex_map(std::string_view bytes) {
  if (bytes.size() > kMaxFlexMapSize) return {};
  // The copy is aligned, and ends in a zero for a key that lacks its own.
  std::vector<std::uint8_t> copy(bytes.begin(), bytes.end());
  copy.push_back(0);
  std::vector<std::uint8_t> visited;
  if (!flexbuffers::VerifyBuffer(copy.data(), bytes.size(), &visited)) return {};
  const flexbuffers::Map map = flexbuffers::GetRoot(copy.data(), bytes.size()).AsMap();
  const flexbuffers::TypedVector keys = map.Keys();
  const flexbuffers::Vector values = map.Values();
  Attributes attributes;
  for (std::size_t i = 0; i < std::min(keys.size(), values.size()); ++i) {
    const char* key = keys[i].AsKey();
    const auto* start = reinterpret_cast<const char*>(copy.data());
    if (std::less<>()(key, start) || !std::less<>()(key, start + bytes.size())) return {};
    if (values[i].IsBool()) attributes.emplace_back(key, values[i].AsBool());
    if (values[i].IsIntOrUint()) attributes.emplace_back(key, std::int64_t{values[i].AsInt64()});
    if (values[i].IsFloat()) attributes.emplace_back(key, values[i].AsFloat());
  }
  return attributes;
}

std::string read_flex_string(std::string_view bytes, std::size_t index) {
  const std::vector<std::uint8_t> copy(bytes.begin(), bytes.end());
  std::vector<std::uint8_t> visited;
  if (!flexbuffers::VerifyBuffer(copy.data(), copy.size(), &visited)) return {};
  const flexbuffers::Reference item = flexbuffers::GetRoot(copy).AsVector()[index];
  return item.IsString() ? item.AsString().str() : std::string();
}

}  // namespace lathe::core::tflite
