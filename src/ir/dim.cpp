#include "ir/dim.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/checked.h"
#include "base/limits.h"
#include "ir/polynomial.h"

namespace lathe::core {
namespace {

using Kind = Atom::Kind;

/// No tensor has a dimension this large, so exporters' "to the end" lies beyond every expression.
constexpr std::int64_t kBeyondAnySize = std::int64_t{1} << 60;
constexpr int kProofDepth = 4;

Dim from(std::optional<std::int64_t> number) { return number ? Dim(*number) : Dim(); }

std::int64_t floor_quotient(std::int64_t a, std::int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Looks through one minimum, maximum or quotient at a time, where intervals alone prove nothing.
bool is_nonnegative(const Dim& dim, int depth) {
  if (DimAlgebra::range(dim).low >= 0) return true;
  const Polynomial* polynomial = DimAlgebra::polynomial(dim);
  if (polynomial == nullptr || depth == 0) return false;
  // The largest comes first, since it may hold another that then cancels.
  const auto size = [](const Term& term) -> std::size_t {
    const Atom* atom = term.factors.size() == 1 ? term.factors[0].get() : nullptr;
    if (atom == nullptr || atom->kind == Kind::Symbol) return 0;
    return atom->kind != Kind::FloorDiv || atom->b.number().value_or(0) > 0 ? atom->size : 0;
  };
  const Term& term = *std::ranges::max_element(polynomial->terms, {}, size);
  if (size(term) == 0) return false;
  const Atom& atom = *term.factors[0];
  const Dim rest = dim - DimAlgebra::sum({term});
  if (atom.kind == Kind::FloorDiv) {
    // (a - b + 1) / b <= floor(a / b) <= a / b, and an integer above -1 is not negative.
    const Dim numerator = term.coefficient > 0 ? atom.a - atom.b + 1 : atom.a;
    return is_nonnegative(rest * atom.b + numerator * term.coefficient + atom.b - 1, depth - 1);
  }
  const auto holds_for = [&](const Dim& side) { return is_nonnegative(rest + side * term.coefficient, depth - 1); };
  const bool one_suffices = atom.kind == (term.coefficient > 0 ? Kind::Max : Kind::Min);
  return one_suffices ? holds_for(atom.a) || holds_for(atom.b) : holds_for(atom.a) && holds_for(atom.b);
}

std::optional<Term> divide(const Term& a, const Term& b) {
  if (b.coefficient == -1 && a.coefficient == std::numeric_limits<std::int64_t>::min()) return std::nullopt;
  if (a.coefficient % b.coefficient != 0) return std::nullopt;
  Term quotient{a.coefficient / b.coefficient, a.factors};
  for (const auto& factor : b.factors) {
    const auto found = std::find_if(quotient.factors.begin(), quotient.factors.end(),
                                    [&](const auto& atom) { return DimAlgebra::identical(*atom, *factor); });
    if (found == quotient.factors.end()) return std::nullopt;
    quotient.factors.erase(found);
  }
  return quotient;
}

/// floor((k*q + r) / k) = q + floor(r / k), for a number k > 1.
Dim floor_div_by_number(const Dim& a, std::int64_t divisor) {
  Terms whole;
  Terms rest;
  std::int64_t offset = 0;
  std::int64_t common = divisor;
  for (Term& term : DimAlgebra::terms(a)) {
    if (term.factors.empty()) {
      whole.push_back({floor_quotient(term.coefficient, divisor), {}});
      offset = term.coefficient % divisor + (term.coefficient % divisor < 0 ? divisor : 0);
    } else if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, std::move(term.factors)});
    } else {
      common = std::gcd(common, term.coefficient % divisor);
      rest.push_back(std::move(term));
    }
  }
  Dim quotient = DimAlgebra::sum(std::move(whole));
  if (rest.empty()) return quotient;
  for (Term& term : rest) term.coefficient /= common;
  const Dim varying = DimAlgebra::sum(std::move(rest));
  offset /= common;
  divisor /= common;
  // floor((floor(x / j) + c) / k) = floor((x + c*j) / (j*k))
  const Atom* inner = DimAlgebra::atom(varying);
  if (inner != nullptr && inner->kind == Kind::FloorDiv && inner->b.number().value_or(0) > 0) {
    return quotient + floor_div(inner->a + inner->b * offset, inner->b * divisor);
  }
  const Dim fraction = DimAlgebra::apply(Kind::FloorDiv, varying + offset, divisor);
  const auto low = fraction.lower_bound();
  return quotient + (low && low == fraction.upper_bound() ? Dim(*low) : fraction);
}

/// Whether broadcasting `a` against `b` gives `a` wherever it works at all.
bool absorbs(const Dim& a, const Dim& b) {
  if (b == 1 || a == b || (a.is_number() && a != 1) || a.lower_bound().value_or(0) > 1) return true;
  // min(a, k) is a, or k where a > k >= 1: then k is 1, or they do not broadcast.
  const Atom* other = DimAlgebra::atom(b);
  if (other != nullptr && other->kind == Kind::Min && other->a == a && at_most(1, other->b)) return true;
  const Atom* own = DimAlgebra::atom(a);
  return own != nullptr && own->kind == Kind::Broadcast && (absorbs(own->a, b) || absorbs(own->b, b));
}

double largest_magnitude(const Atom& atom) {
  constexpr double kLargestDimension = 0x1p24;
  if (atom.kind == Kind::Symbol) return kLargestDimension;
  const double first = largest_magnitude(atom.a);
  if (atom.kind == Kind::FloorDiv) return std::ceil(first / std::max(1.0, DimAlgebra::range(atom.b).low));
  const double second = largest_magnitude(atom.b);
  return atom.kind == Kind::Min && atom.range.low >= 0 ? std::min(first, second) : std::max(first, second);
}

double largest_magnitude(const Term& term) {
  constexpr double kLargestCount = 0x1p31 - 1;
  double distinct = 1;
  double others = 1;
  for (std::size_t i = 0; i < term.factors.size(); ++i) {
    const double size = largest_magnitude(*term.factors[i]);
    const bool is_another_dimension = size <= 0x1p24 && (i == 0 || term.factors[i]->hash != term.factors[i - 1]->hash);
    (is_another_dimension ? distinct : others) *= size;
  }
  return std::fabs(static_cast<double>(term.coefficient)) * std::min(distinct, kLargestCount) * others;
}

}  // namespace

Dim Dim::substitute(const std::function<Dim(const Dim&)>& symbol) const {
  const Polynomial* polynomial = DimAlgebra::polynomial(*this);
  if (polynomial == nullptr) return *this;
  const auto value_of = [&](const Shared<Atom>& atom) {
    if (atom->kind == Kind::Symbol) return symbol(DimAlgebra::of(atom));
    const Dim a = atom->a.substitute(symbol);
    const Dim b = atom->b.substitute(symbol);
    if (atom->kind == Kind::FloorDiv) return floor_div(a, b);
    return atom->kind == Kind::Min ? min(a, b) : atom->kind == Kind::Max ? max(a, b) : broadcast(a, b);
  };
  Dim total = 0;
  for (const Term& term : polynomial->terms) {
    Dim product = term.coefficient;
    for (const auto& atom : term.factors) product = product * value_of(atom);
    total = total + product;
  }
  return total;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (!a.is_known() || !b.is_known()) return {};
  if (a.is_number() && b.is_number()) return from(checked_add(*a.number(), *b.number()));
  if (a == 0 || b == 0) return a == 0 ? b : a;
  Terms terms = DimAlgebra::terms(a);
  for (Term& term : DimAlgebra::terms(b)) terms.push_back(std::move(term));
  return DimAlgebra::sum(std::move(terms));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a == b ? Dim(0) : a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return from(checked_mul(*a.number(), *b.number()));
  if (a.is_number() || b.is_number()) {
    const std::int64_t factor = a.is_number() ? *a.number() : *b.number();
    const Dim& other = a.is_number() ? b : a;
    if (factor == 0) return 0;
    return factor == 1 || !other.is_known() ? other : DimAlgebra::scaled(*DimAlgebra::polynomial(other), factor);
  }
  if (!a.is_known() || !b.is_known()) return {};
  Terms terms;
  const Terms right = DimAlgebra::terms(b);
  for (const Term& x : DimAlgebra::terms(a)) {
    for (const Term& y : right) {
      const auto coefficient = checked_mul(x.coefficient, y.coefficient);
      if (!coefficient) return {};
      Factors& factors = terms.emplace_back(Term{*coefficient, x.factors}).factors;
      factors.insert(factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return DimAlgebra::sum(std::move(terms));
}

Dim exact_div(const Dim& a, const Dim& b) {
  if (!a.is_known() || !b.is_known() || b == 0) return {};
  if (b == 1 || a == b) return b == 1 ? a : Dim(1);
  if (a.is_number() && b.is_number()) {
    const auto quotient = divide({*a.number(), {}}, {*b.number(), {}});
    return quotient ? Dim(quotient->coefficient) : Dim();
  }
  const Term lead = DimAlgebra::terms(b).front();
  Dim quotient = 0;
  Dim rest = a;
  for (std::size_t step = 0; step < kMaxExpressionSize && rest.is_known(); ++step) {
    if (rest == 0) return quotient;
    const auto term = divide(DimAlgebra::terms(rest).front(), lead);
    if (!term) break;
    const Dim part = DimAlgebra::sum({*term});
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return {};
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (!a.is_known() || !b.is_known() || b == 0) return {};
  if (b == 1 || b == -1) return a * b;
  if (const auto divisor = b.number()) {
    if (a.is_number()) return floor_quotient(*a.number(), *divisor);
    return *divisor < 0 ? floor_div(-a, -b) : floor_div_by_number(a, *divisor);
  }
  const Dim exact = exact_div(a, b);
  return exact.is_known() ? exact : DimAlgebra::apply(Kind::FloorDiv, a, b);
}

Dim ceil_div(const Dim& a, const Dim& b) {
  const bool positive_number = b.number().value_or(0) > 0 && !a.is_number();
  return positive_number ? floor_div(a + (b - 1), b) : -floor_div(-a, b);
}

Dim floor_mod(const Dim& a, const Dim& b) { return a - b * floor_div(a, b); }

Dim min(const Dim& a, const Dim& b) {
  if (at_most(a, b)) return a;
  return at_most(b, a) ? b : DimAlgebra::apply(Kind::Min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (at_most(a, b)) return b;
  return at_most(b, a) ? a : DimAlgebra::apply(Kind::Max, a, b);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  if (b.is_number()) return b;
  if (Dim merged = DimAlgebra::merge_namesakes(a, b); merged.is_known()) return merged;
  if (absorbs(a, b)) return a;
  return absorbs(b, a) ? b : DimAlgebra::apply(Kind::Broadcast, a, b);
}

double largest_magnitude(const Dim& dim) {
  const Polynomial* polynomial = DimAlgebra::polynomial(dim);
  if (polynomial == nullptr) return dim.is_number() ? std::fabs(static_cast<double>(*dim.number())) : HUGE_VAL;
  double total = 0;
  for (const Term& term : polynomial->terms) total += largest_magnitude(term);
  return total;
}

bool at_most(const Dim& a, const Dim& b) {
  if (!a.is_known() || !b.is_known()) return false;
  if (a.is_number() && b.is_number()) return *a.number() <= *b.number();
  const auto ordinary = [](const Dim& dim) {
    const auto& terms = DimAlgebra::polynomial(dim)->terms;
    return std::all_of(terms.begin(), terms.end(), [](const Term& term) {
      return term.coefficient > -kBeyondAnySize / 1024 && term.coefficient < kBeyondAnySize / 1024;
    });
  };
  if (b.number().value_or(0) >= kBeyondAnySize && ordinary(a)) return true;
  if (a.number().value_or(0) <= -kBeyondAnySize && ordinary(b)) return true;
  return is_nonnegative(b - a, kProofDepth);
}

bool never_equal(const Dim& a, const Dim& b) {
  if (a.is_number() && b.is_number()) return a != b;
  return a != b && (at_most(a + 1, b) || at_most(b + 1, a));
}

Shape to_shape(const Ints& dims) { return {dims.begin(), dims.end()}; }

std::optional<Ints> to_numbers(const Shape& shape) {
  std::optional<Ints> numbers(std::in_place);
  for (const Dim& dim : shape) {
    if (!dim.is_number()) return std::nullopt;
    numbers->push_back(*dim.number());
  }
  return numbers;
}

Dim element_count(const Shape& shape) {
  // Numbers first, so that a symbolic product is built once.
  std::int64_t numbers = 1;
  bool overflows = false;
  Dim symbols = 1;
  for (const Dim& dim : shape) {
    const auto number = dim.number();
    if (number == 0) return 0;
    if (number) overflows |= __builtin_mul_overflow(numbers, *number, &numbers);
    if (!number) symbols = symbols * dim;
  }
  return overflows ? Dim() : symbols * numbers;
}

std::optional<std::int64_t> known_count(const Shape& shape) {
  std::int64_t count = 1;
  bool is_known = true;
  for (const Dim& dim : shape) {
    const auto number = dim.number();
    if (number == 0) return 0;
    is_known = is_known && number && !__builtin_mul_overflow(count, *number, &count);
  }
  return is_known ? std::optional(count) : std::nullopt;
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (std::size_t i = 0; i < shorter.size(); ++i) {
    Dim& dim = result[result.size() - shorter.size() + i];
    const Dim& other = shorter[i];
    if (other.is_number() && (other == 1 || other == dim)) continue;
    if (dim.is_number() && other.is_number() && dim != other && dim != 1 && other != 1) return std::nullopt;
    dim = broadcast(dim, other);
  }
  return result;
}

bool broadcasts_into(const Shape& small, const Shape& shape) {
  return small.size() <= shape.size() && std::equal(small.rbegin(), small.rend(), shape.rbegin(),
                                                    [](const Dim& a, const Dim& b) { return absorbs(b, a); });
}

bool identical(const Shape& a, const Shape& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Dim& x, const Dim& y) { return x.identical(y); });
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const Dim& dim : shape) text += (text.size() > 1 ? "," : "") + to_string(dim);
  return text + "]";
}

}  // namespace lathe::core
