#include "ir/polynomial.h"

#include <algorithm>
#include <cmath>

#include "base/checked.h"
#include "base/hash.h"
#include "base/limits.h"

namespace lathe::core {
namespace {

constexpr double kExact = 0x1p53;
constexpr Interval kAnything{-HUGE_VAL, HUGE_VAL};

Interval widened(Interval range) {
  return {range.low <= -kExact ? -HUGE_VAL : std::min(range.low, kExact - 1),
          range.high >= kExact ? HUGE_VAL : std::max(range.high, 1 - kExact)};
}

Interval exactly(std::int64_t number) { return widened({static_cast<double>(number), static_cast<double>(number)}); }

std::uint64_t bits_of(const ShareCount* polynomial) { return reinterpret_cast<std::uintptr_t>(polynomial); }

Interval product(Interval a, Interval b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto corners = {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)};
  return widened({std::min(corners), std::max(corners)});
}

Interval range_of(Atom::Kind kind, Interval a, Interval b) {
  if (kind == Atom::Kind::Min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (kind == Atom::Kind::Max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (kind == Atom::Kind::Broadcast) return {std::max(0.0, std::min(a.low, b.low)), std::max(a.high, b.high)};
  if (b.low < 0) return kAnything;
  if (b.low == b.high && b.low > 0) return {std::floor(a.low / b.low), std::floor(a.high / b.low)};
  return {std::min(a.low, 0.0), std::max(a.high, 0.0)};
}

bool same_factors(const Factors& a, const Factors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const auto& x, const auto& y) { return DimAlgebra::identical(*x, *y); });
}

bool by_hash(const Shared<Atom>& a, const Shared<Atom>& b) { return a->hash < b->hash; }

/// Graded lexicographic order, which multiplying both sides by a term preserves, as long division needs.
bool leads(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::lexicographical_compare(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(), by_hash);
}

Atom symbol(std::string_view name, std::uint64_t id) {
  return {.name = std::string(name),
          .newest_anonymous = id,
          .hash = hash_combine(hash_bytes(name), id),
          .range = {0, HUGE_VAL}};
}

std::uint64_t newest_anonymous(const Dim& dim) {
  const Polynomial* polynomial = DimAlgebra::polynomial(dim);
  return polynomial != nullptr ? polynomial->newest_anonymous : 0;
}

std::size_t size_of(const Dim& dim) {
  const Polynomial* polynomial = DimAlgebra::polynomial(dim);
  return polynomial != nullptr ? polynomial->size : 1;
}

std::string operand(const Dim& dim) {
  const Atom* atom = DimAlgebra::atom(dim);
  const bool bare = dim.is_number() || (atom != nullptr && atom->kind != Atom::Kind::FloorDiv);
  return bare ? to_string(dim) : "(" + to_string(dim) + ")";
}

std::string to_string(const Atom& atom) {
  if (atom.kind == Atom::Kind::Symbol) {
    return atom.newest_anonymous == 0 ? atom.name : "?" + std::to_string(atom.newest_anonymous);
  }
  if (atom.kind == Atom::Kind::FloorDiv) return operand(atom.a) + "/" + operand(atom.b);
  const std::string name = atom.kind == Atom::Kind::Min ? "min" : atom.kind == Atom::Kind::Max ? "max" : "broadcast";
  return name + "(" + to_string(atom.a) + "," + to_string(atom.b) + ")";
}

std::string to_string(const Term& term) {
  std::string magnitude = std::to_string(term.coefficient).substr(term.coefficient < 0 ? 1 : 0);
  const bool alone = term.factors.size() == 1 && term.coefficient == 1;
  std::vector<std::string> parts;
  for (const auto& atom : term.factors) {
    const bool bracket = atom->kind == Atom::Kind::FloorDiv && !alone;
    parts.push_back(bracket ? "(" + to_string(*atom) + ")" : to_string(*atom));
  }
  std::sort(parts.begin(), parts.end());
  if (parts.empty() || magnitude != "1") parts.push_back(std::move(magnitude));
  std::string text = term.coefficient < 0 ? "-" : "+";
  for (const std::string& part : parts) text += (text.size() > 1 ? "*" : "") + part;
  return text;
}

}  // namespace

Terms DimAlgebra::terms(const Dim& dim) {
  if (const Polynomial* own = polynomial(dim)) return own->terms;
  const std::int64_t number = dim.number().value_or(0);
  return number == 0 ? Terms() : Terms{{number, {}}};
}

Dim DimAlgebra::sum(Terms terms) {
  for (Term& term : terms) {
    if (term.factors.size() > 1) std::sort(term.factors.begin(), term.factors.end(), by_hash);
  }
  if (terms.size() > 1) std::sort(terms.begin(), terms.end(), leads);
  Terms merged;
  for (Term& term : terms) {
    if (merged.empty() || !same_factors(merged.back().factors, term.factors)) {
      merged.push_back(std::move(term));
    } else if (const auto total = checked_add(merged.back().coefficient, term.coefficient)) {
      merged.back().coefficient = *total;
    } else {
      return {};
    }
  }
  erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  return merged.front().factors.empty() ? merged.front().coefficient : expression(std::move(merged));
}

Dim DimAlgebra::scaled(const Polynomial& polynomial, std::int64_t factor) {
  Terms terms = polynomial.terms;
  for (Term& term : terms) {
    if (__builtin_mul_overflow(term.coefficient, factor, &term.coefficient)) return {};
  }
  return expression(std::move(terms));
}

Dim DimAlgebra::expression(Terms terms) {
  std::unique_ptr<Polynomial> result(new Polynomial{{}, std::move(terms)});
  for (const Term& term : result->terms) {
    Interval part = exactly(term.coefficient);
    result->hash = hash_combine(result->hash, static_cast<std::uint64_t>(term.coefficient));
    result->size += 1;
    for (const auto& atom : term.factors) {
      part = product(part, atom->range);
      result->hash = hash_combine(result->hash, atom->hash);
      result->size += atom->size;
      result->newest_anonymous = std::max(result->newest_anonymous, atom->newest_anonymous);
    }
    result->range = widened({result->range.low + part.low, result->range.high + part.high});
  }
  Dim dim;
  if (result->size <= kMaxExpressionSize) dim.bits_ = bits_of(result.release());
  return dim;
}

Dim DimAlgebra::apply(Atom::Kind kind, const Dim& a, const Dim& b) {
  if (!a.is_known() || !b.is_known()) return {};
  const bool swap = kind != Atom::Kind::FloorDiv && (a.is_number() || (!b.is_number() && a.hash() > b.hash()));
  Atom atom{.kind = kind, .a = swap ? b : a, .b = swap ? a : b};
  atom.newest_anonymous = std::max(newest_anonymous(a), newest_anonymous(b));
  atom.hash = hash_combine(hash_combine(static_cast<std::uint64_t>(kind), atom.a.hash()), atom.b.hash());
  atom.size = 1 + size_of(a) + size_of(b);
  atom.range = range_of(kind, range(a), range(b));
  return of(share(std::move(atom)));
}

const Atom* DimAlgebra::atom(const Dim& dim) {
  const Polynomial* own = polynomial(dim);
  if (own == nullptr || own->terms.size() != 1) return nullptr;
  const Term& term = own->terms.front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

Interval DimAlgebra::range(const Dim& dim) {
  if (const Polynomial* own = polynomial(dim)) return own->range;
  return dim.is_number() ? exactly(*dim.number()) : kAnything;
}

bool DimAlgebra::identical(const Atom& a, const Atom& b) {
  if (&a == &b) return true;
  if (a.hash != b.hash || a.kind != b.kind || a.newest_anonymous != b.newest_anonymous || a.name != b.name)
    return false;
  if (a.reliance && b.reliance && a.occurrences != b.occurrences) a.reliance->fetch_add(1, std::memory_order_relaxed);
  return a.a.identical(b.a) && a.b.identical(b.b);
}

Dim DimAlgebra::merge_namesakes(const Dim& a, const Dim& b) {
  const Atom* first = atom(a);
  const Atom* second = first != nullptr && first->reliance ? atom(b) : nullptr;
  if (second == nullptr || !second->reliance || first->name != second->name) return {};
  const std::uint64_t both = first->occurrences | second->occurrences;
  if (both == first->occurrences || both == second->occurrences) return both == first->occurrences ? a : b;
  Atom merged = *first;
  merged.occurrences = both;
  return of(share(std::move(merged)));
}

Dim Dim::named(std::string_view name) { return DimAlgebra::of(share(symbol(name, 0))); }
Dim Dim::anonymous(std::uint64_t id) { return DimAlgebra::of(share(symbol({}, id))); }

Dim Dim::shared(std::string_view name, std::size_t occurrence, std::shared_ptr<NameReliance> reliance) {
  Atom atom = symbol(name, 0);
  atom.occurrences = std::uint64_t{1} << std::min<std::size_t>(occurrence, 63);
  atom.reliance = std::move(reliance);
  return DimAlgebra::of(share(std::move(atom)));
}

std::optional<std::string_view> Dim::name() const {
  const Atom* atom = DimAlgebra::atom(*this);
  if (atom == nullptr || atom->kind != Atom::Kind::Symbol || atom->newest_anonymous != 0) return std::nullopt;
  return atom->name;
}

bool Dim::has_anonymous() const { return newest_anonymous(*this) != 0; }
bool Dim::has_anonymous_since(std::uint64_t id) const { return has_anonymous() && newest_anonymous(*this) >= id; }

std::optional<std::int64_t> Dim::lower_bound() const {
  if (is_number()) return number();
  const double low = DimAlgebra::range(*this).low;
  return std::isinf(low) ? std::nullopt : std::optional(static_cast<std::int64_t>(low));
}

std::optional<std::int64_t> Dim::upper_bound() const {
  if (is_number()) return number();
  const double high = DimAlgebra::range(*this).high;
  return std::isinf(high) ? std::nullopt : std::optional(static_cast<std::int64_t>(high));
}

std::uint64_t Dim::box(std::int64_t number) { return bits_of(new Polynomial{{}, {{number, {}}}}) | kLargeNumber; }
std::int64_t Dim::unbox() const { return static_cast<const Polynomial*>(count())->terms.front().coefficient; }

void Dim::drop(const ShareCount* polynomial) {
  if (polynomial->drop()) delete static_cast<const Polynomial*>(polynomial);
}

bool Dim::has_terms_of(const Dim& other) const {
  const auto* a = static_cast<const Polynomial*>(count());
  const auto* b = static_cast<const Polynomial*>(other.count());
  const auto same = [](const Term& x, const Term& y) {
    return x.coefficient == y.coefficient && same_factors(x.factors, y.factors);
  };
  return a != nullptr && b != nullptr && a->hash == b->hash &&
         std::equal(a->terms.begin(), a->terms.end(), b->terms.begin(), b->terms.end(), same);
}

std::uint64_t Dim::hash() const {
  if (const Polynomial* polynomial = DimAlgebra::polynomial(*this)) return polynomial->hash;
  return hash_combine(is_number() ? 1 : 2, static_cast<std::uint64_t>(number().value_or(0)));
}

std::string to_string(const Dim& dim) {
  if (dim.is_number()) return std::to_string(*dim.number());
  if (!dim.is_known()) return "?";
  std::string text;
  for (const Term& term : DimAlgebra::polynomial(dim)->terms) text += to_string(term);
  return text.front() == '+' ? text.substr(1) : text;
}

}  // namespace lathe::core
