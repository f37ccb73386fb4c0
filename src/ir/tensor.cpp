#include "ir/tensor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/checked.h"
#include "base/failure.h"
#include "base/hash.h"
#include "base/platform.h"
#include "ir/number_format.h"

namespace lathe::core {
namespace {

/// Up to this size a tensor is kept in memory, and hashed whole.
constexpr std::uint64_t kSmall = 512;
constexpr std::uint64_t kMostSteps = 12;
/// Data is scanned in parts of about this size. Every element width divides it.
constexpr std::uint64_t kScanPart = 3 << 16;

std::uint64_t data_size(ElementType type, const Ints& dims) {
  const auto count = checked_count(dims);
  const auto size = count ? packed_size(type, *count) : std::nullopt;
  LATHE_ASSERT(size.has_value());
  return static_cast<std::uint64_t>(*size);
}

template <typename T, typename Encode>
Tensor encode_all(ElementType type, Ints dims, std::span<const T> values, Encode encode) {
  LATHE_ASSERT(checked_count(dims) == static_cast<std::int64_t>(values.size()));
  const Buffer data = Buffer::zeros(data_size(type, dims));
  const int width = bit_width(type);
  for (std::size_t i = 0; i < values.size(); ++i) store_bits(data.data(), i, width, encode(values[i]));
  return {type, std::move(dims), data};
}

template <typename List, typename T>
List decode_all(const Tensor& tensor, T (*decode)(ElementType, std::uint64_t)) {
  LATHE_ASSERT(tensor.is_real());
  const Buffer data = tensor.load();
  const ElementType type = tensor.type();
  if (type == kElementTypeOf<T>) return {data.as<T>().begin(), data.as<T>().end()};
  if (type == ElementType::Float32 && kElementTypeOf<T> == ElementType::Float64) {
    return List(data.as<float>().begin(), data.as<float>().end());
  }
  List values(static_cast<std::size_t>(tensor.count()));
  const int width = bit_width(type);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = decode(type, load_bits(data.data(), i, width));
  return values;
}

/// The tensor in a form in which small reads are cheap.
Tensor scannable(const Tensor& tensor) {
  return tensor.granule() > kScanPart ? Tensor(tensor.type(), tensor.dims(), tensor.load()) : tensor;
}

}  // namespace

Buffer::Buffer(std::size_t size) {
  if (size > PTRDIFF_MAX) throw std::bad_alloc();
  header_ = new (::operator new(sizeof(Header) + size)) Header{{}, size};
  prefer_huge_pages(data(), size);
}

Buffer Buffer::zeros(std::size_t size) {
  Buffer buffer(size);
  std::memset(buffer.data(), 0, size);
  return buffer;
}

Buffer Buffer::copy_of(std::span<const std::byte> bytes) {
  Buffer buffer(bytes.size());
  std::copy(bytes.begin(), bytes.end(), buffer.data());
  return buffer;
}

/// One of: `strings`, `range`, `produce`, `compute`.
struct Tensor::Storage {
  std::uint64_t size = 0;
  std::uint64_t granule = 1;
  std::vector<std::string> strings;
  FileRange range;
  Producer produce;
  std::function<Tensor()> compute;
  std::uint64_t steps = 1;  // The computations that one read of a deferred tensor sets off.
};

Tensor::Tensor(ElementType type, Ints dims, Buffer memory, std::shared_ptr<const Storage> storage) {
  const auto count = checked_count(dims);
  LATHE_ASSERT(count.has_value());
  if (type == ElementType::String) {
    LATHE_ASSERT((storage ? storage->strings.size() : 0) == static_cast<std::size_t>(*count));
  } else {
    LATHE_ASSERT(packed_size(type, *count) == static_cast<std::int64_t>(storage ? storage->size : memory.size()));
  }
  state_ = Shared<State>::make(type, std::move(dims), *count, std::move(memory), std::move(storage), nullptr);
}

Tensor::Tensor(ElementType type, Ints dims, Storage storage)
    : Tensor(type, std::move(dims), Buffer(), std::make_shared<Storage>(std::move(storage))) {}

Tensor::Tensor(ElementType type, Ints dims, Buffer data) : Tensor(type, std::move(dims), std::move(data), nullptr) {}

Tensor::Tensor(Ints dims, std::vector<std::string> strings) {
  Storage storage;
  for (const std::string& text : strings) storage.size += text.size();
  storage.strings = std::move(strings);
  *this = Tensor(ElementType::String, std::move(dims), std::move(storage));
}

Tensor Tensor::in_file(ElementType type, Ints dims, FileRange range) {
  const std::uint64_t size = data_size(type, dims);
  LATHE_ASSERT(fits(range.offset, size, range.file->size()));
  if (size <= kSmall) {
    const Buffer data(size);
    range.file->read(range.offset, data.bytes());
    return {type, std::move(dims), data};
  }
  return {type, std::move(dims), Storage{.size = size, .range = std::move(range)}};
}

Tensor Tensor::streamed(ElementType type, Ints dims, std::uint64_t granule, Producer produce) {
  const std::uint64_t size = data_size(type, dims);
  if (size == 0) return {type, std::move(dims), Buffer(0)};
  LATHE_ASSERT(granule > 0 && size % granule == 0);
  if (size > kSmall)
    return {type, std::move(dims), Storage{.size = size, .granule = granule, .produce = std::move(produce)}};
  const Buffer data(size);
  produce(0, data.bytes());
  return {type, std::move(dims), data};
}

Tensor Tensor::deferred(ElementType type, Ints dims, std::function<Tensor()> compute) {
  const std::uint64_t size = data_size(type, dims);
  if (size <= kSmall) return {type, std::move(dims), compute().load()};
  return {type, std::move(dims), Storage{.size = size, .granule = size, .compute = std::move(compute)}};
}

Tensor Tensor::from_reals(ElementType type, Ints dims, std::span<const double> values) {
  return encode_all(type, std::move(dims), values, [type](double value) { return encode_real(type, value); });
}

Tensor Tensor::from_ints(ElementType type, Ints dims, std::span<const std::int64_t> values) {
  return encode_all(type, std::move(dims), values, [type](std::int64_t value) { return encode_integer(type, value); });
}

std::uint64_t Tensor::byte_size() const { return state_->storage ? state_->storage->size : state_->memory.size(); }
std::uint64_t Tensor::granule() const { return state_->storage ? state_->storage->granule : 1; }
bool Tensor::is_deferred() const { return state_->storage && (state_->storage->produce || state_->storage->compute); }
bool Tensor::in_memory() const { return !is_deferred() && file_range() == nullptr; }

const FileRange* Tensor::file_range() const {
  return state_->storage && state_->storage->range.file ? &state_->storage->range : nullptr;
}

const std::vector<std::string>& Tensor::strings() const {
  static const std::vector<std::string> none;
  return state_->storage ? state_->storage->strings : none;
}

const TensorSpelling* Tensor::spelling() const { return state_->spelling.get(); }
bool Tensor::is_real() const { return is_float(type()) || is_integer(type()) || type() == ElementType::Bool; }

Buffer Tensor::load() const {
  LATHE_ASSERT(type() != ElementType::String);
  if (!state_->storage) return state_->memory;
  const Storage& storage = *state_->storage;
  if (storage.compute) {
    Buffer data = storage.compute().load();
    LATHE_ASSERT(data.size() == storage.size);
    return data;
  }
  Buffer data(storage.size);
  read(0, data.bytes());
  return data;
}

void Tensor::read(std::uint64_t offset, std::span<std::byte> out) const {
  LATHE_ASSERT(fits(offset, out.size(), byte_size()));
  if (out.empty()) return;
  if (const FileRange* range = file_range()) {
    range->file->require_unchanged();
    return range->file->read(range->offset + offset, out);
  }
  if (!state_->storage || !state_->storage->produce) {
    const Buffer data = load();
    std::memcpy(out.data(), data.data() + offset, out.size());
    return;
  }
  const Storage& storage = *state_->storage;
  const std::uint64_t lead = offset % storage.granule;
  const bool aligned = reinterpret_cast<std::uintptr_t>(out.data()) % std::clamp(bit_width(type()) / 8, 1, 8) == 0;
  if (aligned && lead == 0 && out.size() % storage.granule == 0) return storage.produce(offset, out);
  const Buffer whole((lead + out.size() + storage.granule - 1) / storage.granule * storage.granule);
  storage.produce(offset - lead, whole.bytes());
  std::memcpy(out.data(), whole.data() + lead, out.size());
}

std::vector<double> Tensor::to_reals() const { return decode_all<std::vector<double>>(*this, decode_real); }
Ints Tensor::to_ints() const { return decode_all<Ints>(*this, decode_integer); }

void Tensor::for_each_part(const std::function<void(std::span<const std::byte>)>& visit) const {
  constexpr std::uint64_t kPartBytes = std::uint64_t{256} << 10U;
  constexpr std::uint64_t kWholeElements = 48;  // Bytes; the widths of all types divide so many.
  const std::uint64_t unit = std::lcm(granule(), kWholeElements);
  const Buffer buffer(std::min(byte_size(), std::max(unit, kPartBytes / unit * unit)));
  for (std::uint64_t offset = 0; offset < byte_size(); offset += buffer.size()) {
    const auto part = buffer.bytes().first(std::min<std::uint64_t>(buffer.size(), byte_size() - offset));
    read(offset, part);
    visit(part);
  }
}

std::optional<double> Tensor::splat() const {
  if (!is_real() || count() == 0) return std::nullopt;
  const Tensor source = scannable(*this);
  const int width = bit_width(type());
  std::array<std::byte, 3072> part;
  std::uint64_t first = 0;
  auto left = static_cast<std::uint64_t>(count());
  for (std::uint64_t offset = 0; left > 0; offset += part.size()) {
    source.read(offset, std::span(part).first(std::min<std::uint64_t>(part.size(), byte_size() - offset)));
    if (offset == 0) first = load_bits(part.data(), 0, width);
    for (std::size_t i = 0; i < part.size() * 8 / static_cast<std::size_t>(width) && left > 0; ++i, --left) {
      const std::uint64_t bits = load_bits(part.data(), i, width);
      const bool zeros = bits != first && decode_real(type(), bits) == 0 && decode_real(type(), first) == 0;
      if (bits != first && !zeros) return std::nullopt;
    }
  }
  const double value = decode_real(type(), first);
  if (is_integer(type()) && std::fabs(value) >= 0x1p53) return std::nullopt;
  return value;
}

Tensor Tensor::derived_from(std::span<const Tensor> sources) const {
  if (!is_deferred()) return *this;
  Storage storage = *state_->storage;
  for (const Tensor& source : sources) {
    if (!source || !source.is_deferred()) continue;
    if (source.state_->storage == state_->storage) return *this;
    storage.steps += source.state_->storage->steps;
  }
  return storage.steps > kMostSteps ? Tensor(type(), dims(), load()) : Tensor(type(), dims(), std::move(storage));
}

Tensor Tensor::reshaped(Ints dims) const {
  LATHE_ASSERT(checked_count(dims) == count());
  return {type(), std::move(dims), state_->memory, state_->storage};
}

Tensor Tensor::with_spelling(TensorSpelling spelling) const {
  State state = *state_;
  state.spelling = share(std::move(spelling));
  Tensor result;
  result.state_ = share(std::move(state));
  return result;
}

std::uint64_t Tensor::sampled_hash() const {
  auto hash = hash_combine(1, static_cast<std::uint64_t>(type()));
  for (const std::int64_t dim : dims()) hash = hash_combine(hash, static_cast<std::uint64_t>(dim));
  if (type() == ElementType::String) {
    for (const std::string& text : strings()) hash = hash_combine(hash, hash_bytes(text));
    return hash;
  }
  if (is_deferred()) return hash_combine(hash, reinterpret_cast<std::uintptr_t>(state_->storage.get()));
  if (byte_size() <= kSmall) return hash_combine(hash, hash_bytes(state_->memory.chars()));
  std::array<char, kSmall / 2> sample;
  for (const std::uint64_t offset : {std::uint64_t{0}, byte_size() / 2, byte_size() - sample.size()}) {
    read(offset, std::as_writable_bytes(std::span(sample)));
    hash = hash_combine(hash, hash_bytes({sample.data(), sample.size()}));
  }
  return hash;
}

bool Tensor::operator==(const Tensor& other) const {
  if (!state_ || !other.state_) return state_ == other.state_;
  if (type() != other.type() || dims() != other.dims()) return false;
  if (state_->storage == other.state_->storage && state_->memory.data() == other.state_->memory.data()) return true;
  if (type() == ElementType::String) return strings() == other.strings();
  if (in_memory() && other.in_memory()) return state_->memory.chars() == other.state_->memory.chars();
  const Tensor a = scannable(*this);
  const Tensor b = scannable(other);
  const Buffer part_a(std::min(kScanPart, byte_size()));
  const Buffer part_b(part_a.size());
  for (std::uint64_t offset = 0; offset < byte_size(); offset += kScanPart) {
    const std::uint64_t size = std::min(kScanPart, byte_size() - offset);
    a.read(offset, part_a.bytes().first(size));
    b.read(offset, part_b.bytes().first(size));
    if (std::memcmp(part_a.data(), part_b.data(), size) != 0) return false;
  }
  return true;
}

}  // namespace lathe::core
