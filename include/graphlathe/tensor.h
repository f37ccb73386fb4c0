#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "graphlathe/export.h"
#include "graphlathe/types.h"

namespace lathe {

/// An immutable array, cheap to copy. One from a model stays in its file until it is read, and outlives the model.
class LATHE_API Tensor {
 public:
  /// Copies `data`, which is row-major and little-endian; elements of under 8 bits are packed as ONNX packs them.
  Tensor(ElementType type, std::vector<std::int64_t> shape, std::span<const std::byte> data);
  /// A tensor of strings.
  Tensor(std::vector<std::int64_t> shape, std::vector<std::string> strings);
  /// Copies `values`, which are of a floating-point or fixed-width integer type.
  template <typename T>
  static Tensor of(std::vector<std::int64_t> shape, const std::vector<T>& values) {
    return {type_of<T>(), std::move(shape), std::as_bytes(std::span(values))};
  }

  // There is no move, which would leave an empty tensor behind.
  Tensor(const Tensor&) = default;
  Tensor& operator=(const Tensor&) = default;

  /// The type of the elements.
  ElementType element_type() const;
  /// The size of each dimension.
  std::vector<std::int64_t> shape() const;
  /// The data, which stays for as long as this tensor or a copy does. The first call may read a file.
  std::span<const std::byte> bytes() const;
  /// A copy of the elements. Throws unless they are of type `T`.
  template <typename T>
  std::vector<T> values() const {
    require(type_of<T>());
    const std::span<const std::byte> data = bytes();
    std::vector<T> copy(data.size() / sizeof(T));
    if (!copy.empty()) std::memcpy(copy.data(), data.data(), data.size());
    return copy;
  }
  /// The elements of a tensor of strings.
  std::vector<std::string> strings() const;

  /// Same type, shape and bits.
  bool operator==(const Tensor& other) const;

 private:
  friend struct Access;
  struct State;
  explicit Tensor(std::shared_ptr<State> state) : state_(std::move(state)) {}

  void require(ElementType type) const;
  template <typename T>
  static constexpr ElementType type_of() {
    static_assert(std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8, "use bytes for this type");
    using enum ElementType;
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? Float32 : Float64;
    if (std::is_signed_v<T>) return sizeof(T) == 1 ? Int8 : sizeof(T) == 2 ? Int16 : sizeof(T) == 4 ? Int32 : Int64;
    return sizeof(T) == 1 ? UInt8 : sizeof(T) == 2 ? UInt16 : sizeof(T) == 4 ? UInt32 : UInt64;
  }

  std::shared_ptr<State> state_;
};

/// Unknown, a size, or a name such as `batch`.
using Dimension = std::variant<std::monostate, std::int64_t, std::string>;
/// A shape; empty for a scalar.
using Dimensions = std::vector<Dimension>;

/// What is known of a value. ONNX files keep the first two fields only.
struct Descriptor {
  /// real = scale * (stored - zero_point), with one pair for the tensor or one for each index along `axis`.
  struct Quantization {
    std::vector<float> scales;
    std::vector<std::int64_t> zero_points;
    std::int64_t axis = 0;
    bool operator==(const Quantization&) const = default;
  };

  ElementType element_type = ElementType::Undefined;  ///< `Undefined` where unknown, or the value is no tensor.
  std::optional<Dimensions> shape{};                  ///< Nothing where the rank is unknown.
  Layout layout = Layout::ND;
  ElementType origin_element_type = ElementType::Undefined;  ///< This and the next two: as in the source model.
  std::optional<Dimensions> origin_shape{};
  Layout origin_layout = Layout::ND;
  std::optional<Quantization> quantization{};

  bool operator==(const Descriptor&) const = default;
};

}  // namespace lathe
