#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/ints.h"
#include "base/shared.h"
#include "ir/element_type.h"

namespace lathe::core {

class InputFile;

/// Shared bytes in memory, aligned for any element type. Whoever allocates them fills them; after that they stay.
class Buffer {
 public:
  Buffer() = default;
  /// Uninitialised.
  explicit Buffer(std::size_t size);
  Buffer(const Buffer& other) : header_(other.header_) {
    if (header_ != nullptr) header_->count.take();
  }
  Buffer(Buffer&& other) noexcept : header_(std::exchange(other.header_, nullptr)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(header_, other.header_);
    return *this;
  }
  ~Buffer() {
    if (header_ != nullptr && header_->count.drop()) ::operator delete(header_);
  }
  static Buffer zeros(std::size_t size);
  static Buffer copy_of(std::span<const std::byte> bytes);

  std::size_t size() const { return header_ != nullptr ? header_->size : 0; }
  std::byte* data() const { return header_ != nullptr ? reinterpret_cast<std::byte*>(header_ + 1) : nullptr; }
  std::span<std::byte> bytes() const { return {data(), size()}; }
  std::string_view chars() const { return {reinterpret_cast<const char*>(data()), size()}; }
  /// A view that lives as long as this buffer, which therefore has a name.
  template <typename T>
  std::span<T> as() const& {
    return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
  }
  template <typename T>
  std::span<T> as() const&& = delete;

 private:
  /// The bytes follow it, in the same allocation.
  struct Header {
    ShareCount count;
    std::size_t size;
  };

  Header* header_ = nullptr;
};

/// Bytes that lie in a file.
struct FileRange {
  std::shared_ptr<const InputFile> file;
  std::uint64_t offset = 0;
};

/// How a tensor was stored in an ONNX file, so that it is written back the same.
struct TensorSpelling {
  bool typed_field = false;  // In `float_data` and its kin, not in `raw_data`.
  std::string name;          // Of a tensor in an attribute; an initializer goes by its value's name.
  std::string extra;         // Encoded fields that we carry through.
};

/// An immutable array, cheap to copy. Its data is packed, little-endian and row-major, and lies in memory, lies in a
/// file, or is deferred: computed whenever it is read. Only `load`, `read` and what is built on them touch the data.
class Tensor {
 public:
  using Relocatable = void;
  /// Fills `out` with the bytes from `offset` on. It may be called from any thread, and many times.
  using Producer = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

  /// No tensor; false as a condition.
  Tensor() = default;
  Tensor(ElementType type, Ints dims, Buffer data);
  Tensor(Ints dims, std::vector<std::string> strings);
  /// Small tensors are read at once.
  static Tensor in_file(ElementType type, Ints dims, FileRange range);
  /// Computed in parts. `produce` is asked only for whole runs of `granule` bytes, which divides the size.
  static Tensor streamed(ElementType type, Ints dims, std::uint64_t granule, Producer produce);
  /// Computed as a whole. `compute` must not fail, and gives this type and number of elements.
  static Tensor deferred(ElementType type, Ints dims, std::function<Tensor()> compute);

  template <typename T>
  static Tensor of(Ints dims, const std::vector<T>& values) {
    return {kElementTypeOf<T>, std::move(dims), Buffer::copy_of(std::as_bytes(std::span(values)))};
  }
  static Tensor of(Ints dims, const Ints& values) {
    return {ElementType::Int64, std::move(dims), Buffer::copy_of(std::as_bytes(std::span(values)))};
  }
  /// `values`, converted to any real type.
  static Tensor from_reals(ElementType type, Ints dims, std::span<const double> values);
  static Tensor from_ints(ElementType type, Ints dims, std::span<const std::int64_t> values);
  /// A vector of int64.
  static Tensor vector(const Ints& values) { return of({static_cast<std::int64_t>(values.size())}, values); }
  static Tensor scalar(ElementType type, double value) { return from_reals(type, {}, {&value, 1}); }

  explicit operator bool() const { return static_cast<bool>(state_); }
  ElementType type() const { return state_->type; }
  const Ints& dims() const { return state_->dims; }
  std::size_t rank() const { return dims().size(); }
  std::int64_t count() const { return state_->count; }
  /// For strings, the sum of their lengths.
  std::uint64_t byte_size() const;

  /// The data. Unless it lies in memory, each call reads or computes it anew, so keep the result.
  Buffer load() const;
  /// A part of the data. It costs the granules that it touches.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Gives `visit` all the data in order, in parts that fit the cache and hold whole elements.
  void for_each_part(const std::function<void(std::span<const std::byte>)>& visit) const;
  /// The unit in which the data can be read without waste.
  std::uint64_t granule() const;
  bool in_memory() const;
  bool is_deferred() const;
  /// Null unless the data lies in a file.
  const FileRange* file_range() const;
  const std::vector<std::string>& strings() const;

  /// Whether the elements are floats, integers or bools, which the three functions below need.
  bool is_real() const;
  std::vector<double> to_reals() const;
  Ints to_ints() const;
  /// The number that every element is, if there is one and a double holds it. Stops at the first that differs.
  std::optional<double> splat() const;

  /// This tensor, noting that it is computed from `sources`. Deferring on top of what is deferred makes reads deeper
  /// and dearer, so past a limit it is computed now.
  Tensor derived_from(std::span<const Tensor> sources) const;

  /// The same data under other dimensions.
  Tensor reshaped(Ints dims) const;

  /// Null for a tensor that came from no ONNX file, or has nothing to note.
  const TensorSpelling* spelling() const;
  Tensor with_spelling(TensorSpelling spelling) const;

  /// Of type, shape and a sample of the data: equal tensors have equal hashes, unless they are large and deferred.
  std::uint64_t sampled_hash() const;
  /// Same type, shape and bits.
  bool operator==(const Tensor& other) const;

 private:
  struct Storage;
  struct State {
    ElementType type;
    Ints dims;
    std::int64_t count;
    Buffer memory;
    std::shared_ptr<const Storage> storage;  // Null where the data is `memory`.
    Shared<TensorSpelling> spelling;
  };
  Tensor(ElementType type, Ints dims, Buffer memory, std::shared_ptr<const Storage> storage);
  Tensor(ElementType type, Ints dims, Storage storage);

  Shared<State> state_;
};

/// A tensor given by its non-zero elements. We carry these through, and compute nothing from them.
struct SparseTensor {
  Tensor values;
  Tensor indices;
  Ints dims;
  std::string extra;
  bool operator==(const SparseTensor&) const = default;
};

}  // namespace lathe::core
