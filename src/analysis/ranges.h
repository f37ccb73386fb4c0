#pragma once

// What the elements of a value can be.

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "analysis/interval.h"
#include "ir/graph.h"

namespace lathe::core::analysis {

enum class Assume : std::uint8_t {
  /// The range holds on every input.
  Nothing,
  /// Inputs and weights are of ordinary size, and layers keep them so: what `--math safe` assumes. Signs and
  /// finiteness then hold, and the bounds are estimates.
  OrdinarySizes,
  /// The graph's inputs are their defaults, as in the rule checker's samples.
  Defaults,
};

/// What is known of one value.
struct Facts {
  Range range;
  /// It is taken to be ordinary because an input or a large constant is, with no layer in between. So it may be a mask.
  bool is_presumed = false;
  /// Its elements may be far smaller than ordinary ones without being 0, as those of an Exp are.
  bool may_be_tiny = false;

  /// Finite, and far from overflow even in a product of three.
  bool is_ordinary() const { return !range.may_be_nan && range.magnitude() <= 1e12; }
};

/// Works out each value's facts when they are first asked for, from as much of the graph as they depend on, and keeps
/// them. A rewrite keeps the meaning of the values that stay, and so their facts.
class Ranges {
 public:
  explicit Ranges(Assume assume = Assume::Nothing) : assume_(assume) {}

  Facts facts(const Value& value);
  Range of(const Value& value) { return facts(value).range; }

  /// The number that every element provably is: of a constant, or of one that is expanded, cast or compared. It is
  /// quick to say no.
  std::optional<double> uniform_value(const Value& value);

  /// Drops what was kept, so that what has been learnt of the graph since counts.
  void forget() {
    places_.clear();
    entries_.clear();
  }

 private:
  class Transfer;
  enum class State : std::uint8_t { Unseen, Open, Known };
  struct Entry {
    Facts facts;
    State state = State::Unseen;
  };

  Entry& entry(const Value& value);

  Assume assume_;
  std::vector<std::uint32_t>
      places_;  // By value id: its place in `entries_`, from 1. Most values are never asked about.
  std::deque<Entry> entries_;
};

}  // namespace lathe::core::analysis
