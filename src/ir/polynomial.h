#pragma once

// The form behind a symbolic Dim: a sum of products of atoms, kept canonical so that equal sums are identical.

#include <memory>
#include <string>

#include "ir/dim.h"

namespace lathe::core {

/// What a value can be. The ends may be infinite; beyond 2^53 they are, so that no rounding makes one too tight.
struct Interval {
  double low;
  double high;
};

/// A symbol, or an operation that sums and products cannot express.
struct Atom {
  enum class Kind : std::uint8_t { Symbol, FloorDiv, Min, Max, Broadcast };

  Kind kind = Kind::Symbol;
  std::string name;
  Dim a;
  Dim b;
  std::uint64_t newest_anonymous = 0;  // The id of an anonymous symbol; otherwise the largest within, or 0.
  std::uint64_t hash = 0;
  std::size_t size = 1;
  Interval range{};
  // Of a symbol whose name several dimensions of the inputs share: a bit for each that it stands for.
  std::uint64_t occurrences = 0;
  std::shared_ptr<NameReliance> reliance;
};

using Factors = SmallVector<Shared<Atom>, 2>;

struct Term {
  using Relocatable = void;

  std::int64_t coefficient;
  Factors factors;  // Ordered by hash. None for the constant term.
};

using Terms = SmallVector<Term, 2>;

struct Polynomial : ShareCount {
  Terms terms;  // Highest degree first.
  std::uint64_t newest_anonymous = 0;
  std::uint64_t hash = 0;
  std::size_t size = 0;
  Interval range{};
};

class DimAlgebra {
 public:
  /// Of a known dimension; none for 0.
  static Terms terms(const Dim& dim);
  /// The sum of `terms`, which may come in any order.
  static Dim sum(Terms terms);
  /// An expression times a number that is not 0.
  static Dim scaled(const Polynomial& polynomial, std::int64_t factor);
  static Dim apply(Atom::Kind kind, const Dim& a, const Dim& b);
  static Dim of(Shared<Atom> atom) { return sum({{1, {std::move(atom)}}}); }
  /// The atom that `dim` is, or null.
  static const Atom* atom(const Dim& dim);
  /// Null for a number or an unknown.
  static const Polynomial* polynomial(const Dim& dim) {
    return dim.is_number() ? nullptr : static_cast<const Polynomial*>(dim.count());
  }
  static Interval range(const Dim& dim);
  static bool identical(const Atom& a, const Atom& b);
  /// What two dimensions that share a name broadcast to, which relies on nothing yet; unknown for any other two.
  static Dim merge_namesakes(const Dim& a, const Dim& b);

 private:
  /// Of terms that are canonical, and not all constant.
  static Dim expression(Terms terms);
};

}  // namespace lathe::core
