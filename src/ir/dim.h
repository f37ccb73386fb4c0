#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/ints.h"
#include "base/shared.h"

namespace lathe::core {

/// Counts the times that two dimensions of the inputs were found equal only because they share a name.
using NameReliance = std::atomic<std::uint64_t>;

/// A dimension, or an element of a small integer tensor: a number, an expression in symbols, or unknown.
///
/// A symbol stands for the size of some dimension, so it is never negative, and may be 0 or 1. Arithmetic on an
/// unknown, or that overflows or grows too long, gives unknown.
class Dim {
 public:
  using Relocatable = void;

  /// Unknown.
  Dim() = default;
  Dim(std::int64_t number)  // NOLINT(google-explicit-constructor)
      : bits_(number == (number << 1) >> 1 ? static_cast<std::uint64_t>(number) << 1 | kSmallNumber : box(number)) {}
  Dim(const Dim& other) : bits_(other.bits_) {
    if (is_pointer()) count()->take();
  }
  Dim(Dim&& other) noexcept : bits_(std::exchange(other.bits_, 0)) {}
  Dim& operator=(Dim other) noexcept {
    std::swap(bits_, other.bits_);
    return *this;
  }
  [[gnu::always_inline]] ~Dim() {
    if (is_pointer()) drop(count());
  }

  /// Equal to every other symbol of that name.
  static Dim named(std::string_view name);
  /// The same, for one of several dimensions that have the name. Finding it equal to another counts in `reliance`.
  static Dim shared(std::string_view name, std::size_t occurrence, std::shared_ptr<NameReliance> reliance);
  /// Equal only to itself. `Model::new_symbol` hands these out.
  static Dim anonymous(std::uint64_t id);

  bool is_known() const { return bits_ != 0; }
  bool is_number() const { return (bits_ & (kSmallNumber | kLargeNumber)) != 0; }
  [[gnu::always_inline]] std::optional<std::int64_t> number() const {
    if ((bits_ & kSmallNumber) != 0) return static_cast<std::int64_t>(bits_) >> 1;
    return is_number() ? std::optional(unbox()) : std::nullopt;
  }
  /// The name, if this is one named symbol and nothing more.
  std::optional<std::string_view> name() const;
  /// Whether an anonymous symbol takes part.
  bool has_anonymous() const;
  /// Whether an anonymous symbol with an id of at least `id` takes part.
  bool has_anonymous_since(std::uint64_t id) const;

  /// Bounds that hold for all values of the symbols; nothing where there is none.
  std::optional<std::int64_t> lower_bound() const;
  std::optional<std::int64_t> upper_bound() const;

  /// The value, with `symbol` giving that of each symbol.
  Dim substitute(const std::function<Dim(const Dim&)>& symbol) const;

  /// Provably equal. An unknown equals nothing, not even itself, so `!=` proves nothing: see `never_equal`.
  bool operator==(const Dim& other) const { return is_known() && identical(other); }
  /// The same knowledge: as `==`, but two unknowns are identical.
  bool identical(const Dim& other) const {
    return bits_ == other.bits_ || (((bits_ | other.bits_) & kSmallNumber) == 0 && has_terms_of(other));
  }
  std::uint64_t hash() const;

 private:
  friend class DimAlgebra;

  // The tags in `bits_`. With neither it points to a Polynomial, or is 0 for unknown.
  static constexpr std::uint64_t kSmallNumber = 1;  // The other 63 bits are the number.
  static constexpr std::uint64_t kLargeNumber = 2;  // It points to a Polynomial that has only a constant term.

  static std::uint64_t box(std::int64_t number);
  std::int64_t unbox() const;
  static void drop(const ShareCount* polynomial);
  bool is_pointer() const { return (bits_ & kSmallNumber) == 0 && bits_ != 0; }
  const ShareCount* count() const { return reinterpret_cast<const ShareCount*>(bits_ & ~kLargeNumber); }
  bool has_terms_of(const Dim& other) const;

  std::uint64_t bits_ = 0;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);

/// Rounds down. Like the next three it assumes that `b` is not 0, as the operation that it describes would fail.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
/// Has the sign of `b`.
Dim floor_mod(const Dim& a, const Dim& b);
/// `a / b` where `b` divides `a` as an expression; otherwise unknown.
Dim exact_div(const Dim& a, const Dim& b);

Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The size that two dimensions broadcast to, given that they do.
Dim broadcast(const Dim& a, const Dim& b);

/// What the absolute value stays below if no dimension exceeds 2^24, and no product of different ones 2^31. That is
/// taken for granted only to tell whether integer arithmetic on sizes wraps around.
double largest_magnitude(const Dim& dim);

/// Provably `a <= b`.
bool at_most(const Dim& a, const Dim& b);
/// Provably different.
bool never_equal(const Dim& a, const Dim& b);

/// `12`, `batch*12`, `(h+1)/2`; `?` for unknown and `?7` for an anonymous symbol.
std::string to_string(const Dim& dim);

using Shape = SmallVector<Dim, 4>;

Shape to_shape(const Ints& dims);
/// Nothing unless every dimension is a number.
std::optional<Ints> to_numbers(const Shape& shape);
Dim element_count(const Shape& shape);
/// The same where it is a number, at no cost where it is not.
std::optional<std::int64_t> known_count(const Shape& shape);
/// By numpy's rules; nothing if two numbers cannot agree.
std::optional<Shape> broadcast(const Shape& a, const Shape& b);
/// Whether broadcasting `small` against `shape` provably gives `shape`.
bool broadcasts_into(const Shape& small, const Shape& shape);
bool identical(const Shape& a, const Shape& b);
std::string to_string(const Shape& shape);

}  // namespace lathe::core
