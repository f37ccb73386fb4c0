#pragma once

// An expression in x and y whose truth never changes, and the ONNX function that computes it from two activations.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"

namespace lathe::core::protect {

/// The function that the gates call, and that an obfuscated file does not define.
inline constexpr std::string_view kPredicateDomain = "graphlathe";
inline constexpr std::string_view kPredicateName = "Predicate";
/// The first opset with all that the function needs.
inline constexpr int kPredicateOpset = 10;

class Predicate {
 public:
  /// Throws unless `text` is an expression that is defined, and equally true, for all x and y from -128 to 127.
  explicit Predicate(std::string_view text);

  bool truth() const { return truth_; }
  /// The same for spellings that differ in spaces, parentheses and synonyms. Keys are derived from it: it must stay.
  std::string canonical() const;
  /// Defines the function in `model`.
  void bind(Model& model) const;

  struct Operation;
  /// One step of the expression in postfix order: an operation, or else a variable, or else a number.
  struct Step {
    const Operation* operation = nullptr;
    char variable = 0;
    std::int64_t number = 0;
  };

 private:
  /// `stack` is only a buffer.
  bool evaluate(std::int64_t x, std::int64_t y, Ints& stack) const;

  std::vector<Step> steps_;
  bool truth_ = false;
};

}  // namespace lathe::core::protect
