#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/matcher.h"
#include "rules/sample.h"

namespace lathe::core::rules {

/// The two sides of a rule, computed on one sample.
class Trial {
 public:
  /// Nothing where the rule does not fire on the sample, or a kernel is missing.
  static std::optional<Trial> run(const Rule& rule, Sample sample);

  /// Of a tensor with the left side's type and shape.
  std::vector<double> left;
  std::vector<double> right;
  /// Whether the two agree in shape; if not, their elements mean nothing.
  bool same_shape = true;
  ElementType type = ElementType::Undefined;

  /// For each element, whether the left side is defined there, and far from overflow and underflow all the way.
  std::vector<bool> defined() const;
  /// Of all that went into either side.
  double largest_magnitude() const;
  /// The sample and the two results, as lines for people, with an eye to one element.
  std::vector<std::string> describe(std::size_t element) const;

 private:
  Trial(const Rule& rule, Sample sample) : rule_(&rule), sample_(std::move(sample)) {}

  const Rule* rule_;
  Sample sample_;
  Values matched_;
  const Value* result_ = nullptr;
  std::vector<Tensor> tensors_;  // By the id of their values.
};

}  // namespace lathe::core::rules
