#include "formats/tensorflow/bundle.h"

#include <fmt/core.h>
#include <snappy.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <protozero/varint.hpp>

#include "base/checked.h"
#include "base/failure.h"
#include "base/parallel.h"
#include "base/text.h"
#include "formats/tensorflow/crc32c.h"
#include "formats/tensorflow/data_types.h"
#include "formats/tensorflow/definitions.h"
#include "formats/tensorflow/messages.h"
#include "formats/wire_reader.h"

namespace lathe::core::tensorflow {
namespace {

using formats::WireReader;

constexpr std::size_t kFooterSize = 48;
constexpr std::size_t kTrailerSize = 5;
constexpr std::uint64_t kMagic = 0xdb4775248b80fb57;
constexpr std::uint64_t kReadSize = 1 << 18;
/// Snappy and shared prefixes make a real index some ten times smaller, and could make one of any size.
constexpr std::uint64_t kMaxIndexGrowth = 256;
constexpr std::int64_t kWholeAxis = -1;
constexpr std::string_view kAdvice = "copy or export the SavedModel again";

template <typename T>
T load(std::string_view bytes) {
  T value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

std::uint64_t take_varint(std::string_view& bytes) {
  const char* at = bytes.data();
  const std::uint64_t value = protozero::decode_varint(&at, bytes.end());
  bytes = {at, bytes.end()};
  return value;
}

void spend(std::uint64_t& allowance, std::uint64_t bytes) {
  if (bytes > allowance) throw BadValue{"it expands beyond all reason"};
  allowance -= bytes;
}

/// Adds the entries of a LevelDB block, where a key starts with a part of the one before.
void add_entries(std::string_view block, std::map<std::string, std::string>& entries, std::uint64_t& allowance) {
  const std::uint64_t tail = block.size() < 4 ? 4 : 4 * (load<std::uint32_t>(block.substr(block.size() - 4)) + 1ULL);
  if (tail > block.size()) throw BadValue{"a block is too short"};
  block.remove_suffix(tail);
  for (std::string key; !block.empty();) {
    const std::uint64_t shared = take_varint(block);
    const std::uint64_t fresh = take_varint(block);
    const std::uint64_t size = take_varint(block);
    if (shared > key.size() || !fits(fresh, size, block.size())) throw BadValue{"an entry leaves its block"};
    spend(allowance, shared);
    key.resize(shared);
    key += block.substr(0, fresh);
    entries[key] = block.substr(fresh, size);
    block.remove_prefix(fresh + size);
  }
}

}  // namespace

/// A part of a tensor.
struct Box {
  Ints starts;
  Ints sizes;

  /// With each `kWholeAxis` made a number; nothing unless it lies within `dims`.
  std::optional<Box> within(const Ints& dims) const {
    if (starts.size() != dims.size()) return std::nullopt;
    Box box = *this;
    for (std::size_t i = 0; i < dims.size(); ++i) {
      if (sizes[i] == kWholeAxis) box.sizes[i] = dims[i];
      if (starts[i] < 0 || box.sizes[i] < 0 || starts[i] > dims[i] - box.sizes[i]) return std::nullopt;
    }
    return box;
  }

  Box overlap(const Box& other) const {
    Box box = *this;
    for (std::size_t i = 0; i < starts.size(); ++i) {
      box.starts[i] = std::max(starts[i], other.starts[i]);
      box.sizes[i] =
          std::max<std::int64_t>(0, std::min(starts[i] + sizes[i], other.starts[i] + other.sizes[i]) - box.starts[i]);
    }
    return box;
  }

  std::int64_t count() const { return checked_count(sizes).value_or(0); }

  /// Where element `index` of `part` lies among the elements of this box.
  std::int64_t offset_of(const Box& part, std::int64_t index) const {
    std::int64_t offset = 0;
    std::int64_t stride = 1;
    for (std::size_t i = starts.size(); i-- > 0; stride *= sizes[i]) {
      offset += (part.starts[i] - starts[i] + index % part.sizes[i]) * stride;
      index /= part.sizes[i];
    }
    return offset;
  }
};

namespace {

Box parse_box(std::string_view message) {
  Box box;
  for (WireReader extents(message); extents.next();) {
    box.starts.push_back(0);
    box.sizes.push_back(kWholeAxis);
    for (WireReader reader(extents.bytes()); reader.next();) {
      (reader.field() == 1 ? box.starts : box.sizes).back() = reader.integer();
    }
  }
  return box;
}

/// `0,5:-`, after the last space.
Box spelt_box(std::string_view slice, std::size_t rank) {
  if (slice.empty()) return {Ints(rank, 0), Ints(rank, kWholeAxis)};
  Box box;
  for (const std::string_view extent : split(slice.substr(slice.rfind(' ') + 1), ':')) {
    const char* comma = std::from_chars(extent.begin(), extent.end(), box.starts.emplace_back(0)).ptr;
    box.sizes.push_back(kWholeAxis);
    if (comma != extent.end() && *comma == ',') std::from_chars(comma + 1, extent.end(), box.sizes.back());
  }
  return box;
}

/// A number of -1 or more, spelt so that bytes sort as numbers do: as many leading ones as it has bytes.
void append_ordered(std::string& key, std::int64_t number) {
  if (number < 0) return key.push_back('\x7f');
  int size = 1;
  while (size < 8 && number >> (7 * size - 1) != 0) ++size;
  const std::uint64_t bits = static_cast<std::uint64_t>(number) | ((1ULL << size) - 1) << 7 * size;
  for (int i = size; i-- > 0;) key.push_back(static_cast<char>(bits >> 8 * i));
}

std::string key_of_part(const std::string& key, const Box& box) {
  std::string spelt = '\0' + key + std::string("\0\1\1", 3) + static_cast<char>(box.starts.size());
  for (std::size_t i = 0; i < box.starts.size(); ++i) {
    append_ordered(spelt, box.starts[i]);
    append_ordered(spelt, box.sizes[i]);
  }
  return spelt;
}

using Parts = std::vector<std::pair<Box, Tensor>>;

Tensor copy_parts(const Parts& parts, const Box& wanted, ElementType type) {
  const std::int64_t width = bit_width(type) / 8;
  const Buffer data = Buffer::zeros(static_cast<std::size_t>(wanted.count() * width));
  for (const auto& [box, tensor] : parts) {
    const Box common = box.overlap(wanted);
    const Buffer source = tensor.load();
    const std::int64_t row = common.sizes.empty() ? 1 : common.sizes.back();
    for (std::int64_t i = 0, count = common.count(); i < count; i += row) {
      std::memcpy(data.data() + wanted.offset_of(common, i) * width, source.data() + box.offset_of(common, i) * width,
                  static_cast<std::size_t>(row * width));
    }
  }
  return {type, wanted.sizes, data};
}

}  // namespace

struct Bundle::Record {
  ElementType type = ElementType::Undefined;
  Ints dims;
  std::int64_t shard = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t checksum = 0;
  std::vector<Box> parts;  // Of a partitioned variable, each with an entry of its own.
};

void Bundle::damaged(const std::string& cause) const {
  fail("damaged-variables", "the index of the variables is damaged: " + cause, index_->name(), {std::string(kAdvice)});
}

Bundle::Bundle(std::string prefix) : prefix_(std::move(prefix)), index_(InputFile::open(prefix_ + ".index")) {
  const std::string_view bytes = index_->view();
  if (bytes.size() < kFooterSize || load<std::uint64_t>(bytes.substr(bytes.size() - 8)) != kMagic) {
    damaged("it does not end as a table does");
  }
  allowance_ = kMaxIndexGrowth * bytes.size();
  try {
    std::string_view footer = bytes.substr(bytes.size() - kFooterSize);
    read_block(footer);  // Metadata, which has a checksum and nothing for us.
    std::map<std::string, std::string> blocks;
    add_entries(read_block(footer), blocks, allowance_);
    for (const auto& block : blocks) {
      std::string_view handle = block.second;
      add_entries(read_block(handle), entries_, allowance_);
    }
    for (WireReader header(entries_[""]); header.next();) {
      if (header.field() == 1) shard_count_ = header.integer();
      if (header.field() == 2 && header.integer() != 0)
        fail("unsupported-format", "the variables are big-endian", index_->name());
    }
  } catch (const protozero::exception&) {
    damaged("a number is cut short");
  } catch (const formats::WireError& fault) {
    damaged(fault.message);
  } catch (const BadValue& fault) {
    damaged(fault.message);
  }
}

std::string Bundle::read_block(std::string_view& handle) {
  const std::uint64_t offset = take_varint(handle);
  const std::uint64_t size = take_varint(handle);
  if (!fits(offset, size, index_->size() - kTrailerSize)) damaged("a block lies outside the file");
  spend(allowance_, size);
  const std::string_view block = index_->view().substr(offset, size + kTrailerSize);
  if (masked(crc32c(block.substr(0, size + 1))) != load<std::uint32_t>(block.substr(size + 1))) {
    damaged(fmt::format("the block at byte {} fails its checksum", offset));
  }
  if (block[size] == 0) return std::string(block.substr(0, size));
  std::string expanded;
  if (block[size] != 1 || !snappy::IsValidCompressedBuffer(block.data(), size) ||
      !snappy::Uncompress(block.data(), size, &expanded)) {
    damaged(fmt::format("the block at byte {} cannot be decompressed", offset));
  }
  spend(allowance_, expanded.size());
  return expanded;
}

Bundle::Record Bundle::record(const std::string& encoded) const {
  enum : std::uint32_t { kType = 1, kShape, kShard, kOffset, kSize, kChecksum, kSlices };
  Record entry;
  try {
    for (WireReader reader(encoded); reader.next();) {
      switch (reader.field()) {
        case kType: entry.type = element_type_of(reader.integer()).value_or(ElementType::Undefined); break;
        case kShape: entry.dims = to_numbers(parse_shape(reader.bytes()).value_or(Shape(1))).value_or(Ints{-1}); break;
        case kShard: entry.shard = reader.integer(); break;
        case kOffset: entry.offset = static_cast<std::uint64_t>(reader.integer()); break;
        case kSize: entry.size = static_cast<std::uint64_t>(reader.integer()); break;
        case kChecksum: entry.checksum = reader.fixed32(); break;
        case kSlices: entry.parts.push_back(parse_box(reader.bytes())); break;
        default: break;
      }
    }
  } catch (const formats::WireError& fault) {
    damaged(fault.message);
  } catch (const BadValue& fault) {
    damaged("a shape " + fault.message);
  }
  if (!checked_count(entry.dims)) damaged("a shape is unknown or too large");
  return entry;
}

Tensor Bundle::stored(const std::string& key, const Record& entry) {
  const auto size = packed_size(entry.type, checked_count(entry.dims).value_or(0));
  if (!size || static_cast<std::uint64_t>(*size) != entry.size || entry.shard < 0 || entry.shard >= shard_count_) {
    damaged(fmt::format("the entry of {} contradicts itself", quote(key)));
  }
  auto& shard = shards_[entry.shard];
  if (!shard) shard = InputFile::open(fmt::format("{}.data-{:05}-of-{:05}", prefix_, entry.shard, shard_count_));
  if (!fits(entry.offset, entry.size, shard->size())) {
    fail("damaged-variables", fmt::format("the file ends before variable {} does", quote(key)), shard->name(),
         {std::string(kAdvice)});
  }
  if (noted_.emplace(entry.shard, entry.offset, entry.size, entry.checksum).second)
    checksums_.push_back({key, {shard, entry.offset}, entry.size, entry.checksum});
  return Tensor::in_file(entry.type, entry.dims, {shard, entry.offset});
}

Tensor Bundle::assembled(const std::string& key, const Record& whole, std::string_view slice) {
  const auto wanted = spelt_box(slice, whole.dims.size()).within(whole.dims);
  if (!wanted) damaged(fmt::format("{} has no part {}", quote(key), quote(slice)));
  Parts parts;
  if (whole.parts.empty()) parts.emplace_back(Box{Ints(whole.dims.size(), 0), whole.dims}, stored(key, whole));
  for (const Box& spelt : whole.parts) {
    const auto box = spelt.within(whole.dims);
    const auto found = entries_.find(key_of_part(key, spelt));
    const Record entry = found != entries_.end() ? record(found->second) : Record{};
    if (!box || entry.type != whole.type || entry.dims != box->sizes)
      damaged(fmt::format("a part of {} is missing", quote(key)));
    if (box->overlap(*wanted).count() > 0) parts.emplace_back(*box, stored(key, entry));
  }
  std::int64_t covered = 0;
  for (const auto& part : parts) covered = checked_add(covered, part.first.overlap(*wanted).count()).value_or(-1);
  if (covered != wanted->count()) damaged(fmt::format("the parts of {} do not cover it", quote(key)));
  if (parts.size() == 1 && parts[0].first.sizes == wanted->sizes) return parts[0].second;
  return Tensor::deferred(whole.type, wanted->sizes,
                          [parts, box = *wanted, type = whole.type] { return copy_parts(parts, box, type); });
}

Tensor Bundle::find(const std::string& key, std::string_view slice) {
  const auto found = entries_.find(key);
  if (key.empty() || found == entries_.end()) return {};
  const Record entry = record(found->second);
  return bit_width(entry.type) == 0 ? Tensor() : assembled(key, entry, slice);
}

void Bundle::verify() const {
  std::vector<std::uint32_t> found(checksums_.size());
  parallel_for(checksums_.size(), 1, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const Checksum& tensor = checksums_[i];
      const Buffer buffer(std::min(kReadSize, tensor.size));
      for (std::uint64_t done = 0; done < tensor.size; done += kReadSize) {
        const std::uint64_t size = std::min(kReadSize, tensor.size - done);
        tensor.range.file->read(tensor.range.offset + done, buffer.bytes().first(size));
        found[i] = crc32c(buffer.chars().substr(0, size), found[i]);
      }
    }
  });
  std::vector<Diagnostic> faults;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const Checksum& tensor = checksums_[i];
    if (masked(found[i]) == tensor.expected) continue;
    faults.push_back(error("damaged-variables", fmt::format("variable {} fails its checksum", quote(tensor.key)),
                           fmt::format("{} > byte {}", tensor.range.file->name(), tensor.range.offset),
                           {std::string(kAdvice)}));
  }
  fail_on_errors(faults);
}

std::vector<std::shared_ptr<const InputFile>> Bundle::files() const {
  std::vector<std::shared_ptr<const InputFile>> files{index_};
  for (const auto& shard : shards_) files.push_back(shard.second);
  return files;
}

}  // namespace lathe::core::tensorflow
