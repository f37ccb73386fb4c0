#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lathe::core {

struct Polynomial;

/// Counts the times that two dimensions of the inputs were found equal only because they share a name.
using NameReliance = std::atomic<std::uint64_t>;

/// A dimension, or an element of a small integer tensor: a number, an expression in symbols, or unknown.
///
/// A symbol stands for the size of some dimension, so it is never negative, and may be 0 or 1. Arithmetic on an
/// unknown, or that overflows or grows too long, gives unknown.
class Dim {
 public:
  /// Unknown.
  Dim() = default;
  Dim(std::int64_t number) : number_(number), is_number_(true) {}  // NOLINT(google-explicit-constructor)
  /// Equal to every other symbol of that name.
  static Dim named(std::string_view name);
  /// The same, for one of several dimensions that have the name. Finding it equal to another counts in `reliance`.
  static Dim shared(std::string_view name, std::size_t occurrence, std::shared_ptr<NameReliance> reliance);
  /// Equal only to itself. `Model::new_symbol` hands these out.
  static Dim anonymous(std::uint64_t id);

  bool is_known() const { return is_number_ || polynomial_ != nullptr; }
  bool is_number() const { return is_number_; }
  std::optional<std::int64_t> number() const { return is_number_ ? std::optional(number_) : std::nullopt; }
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
  bool identical(const Dim& other) const;
  std::uint64_t hash() const;

 private:
  friend class DimAlgebra;

  std::shared_ptr<const Polynomial> polynomial_;
  std::int64_t number_ = 0;
  bool is_number_ = false;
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

using Shape = std::vector<Dim>;

Shape to_shape(const std::vector<std::int64_t>& dims);
/// Nothing unless every dimension is a number.
std::optional<std::vector<std::int64_t>> to_numbers(const Shape& shape);
Dim element_count(const Shape& shape);
/// By numpy's rules; nothing if two numbers cannot agree.
std::optional<Shape> broadcast(const Shape& a, const Shape& b);
/// Whether broadcasting `small` against `shape` provably gives `shape`.
bool broadcasts_into(const Shape& small, const Shape& shape);
bool identical(const Shape& a, const Shape& b);
std::string to_string(const Shape& shape);

}  // namespace lathe::core
