#include "rules/checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/failure.h"
#include "base/text.h"
#include "rules/trial.h"

namespace lathe::core::rules {
namespace {

using enum ElementType;
using Lines = std::vector<std::string>;

constexpr int kMaxDraws = 1500;
constexpr std::size_t kEnoughElements = 1200;
/// Softmax and its kin changed their meaning here, and `axes` became an input.
constexpr int kModernOpset = 13;
/// Cancellation makes a few samples of any regrouped sum differ by more than rounding.
constexpr double kIllConditionedShare = 0.015;

bool identical(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// Whether two results are as close as rounding in `type` leaves them.
bool close(double a, double b, ElementType type, double floor) {
  if (identical(a, b)) return true;
  if (!is_float(type) || !std::isfinite(a) || !std::isfinite(b)) return false;
  // In float64 this leaves room for a number such as 0.7071068 in the rule.
  const double relative = type == Float64 ? 1e-5 : type == Float32 ? 1e-3 : 1e-2;
  return std::fabs(a - b) <= relative * std::max(std::fabs(a), std::fabs(b)) + floor;
}

/// What a series of trials showed. Each counterexample is the first that was found.
struct Evidence {
  bool fired = false;
  Lines inexact;  // The results differ at all.
  Lines unsafe;   // One is NaN or infinite and the other is not, or too many differ by more than rounding.
  Lines untrue;   // They differ by more than rounding where the left side is defined.
};

class Series {
 public:
  explicit Series(const Rule& rule)
      : rule_(rule),
        enough_trials_(all_operations(rule, [](const Operation& op) { return op.is_elementwise(); }) ? 24 : 80) {}

  Evidence run(ElementType type, Magnitudes magnitudes, bool old_opsets = false) {
    evidence_ = {};
    elements_ = far_apart_ = 0;
    Lines first_far_apart;
    for (int draws = 0, trials = 0; draws < kMaxDraws && (trials < enough_trials_ || elements_ < kEnoughElements);
         ++draws) {
      if (trials == 0 && draws > kMaxDraws / 3) break;
      const int opset = old_opsets ? random_.pick({9, 11}) : random_.pick({17, ops::newest_opset()});
      const auto trial = Trial::run(rule_, draw_sample(rule_.pattern, {type, magnitudes, opset}, random_));
      if (!trial) continue;
      ++trials;
      weigh(*trial, type == Float64, first_far_apart);
      if (!evidence_.untrue.empty()) break;
    }
    const bool too_many = static_cast<double>(far_apart_) > kIllConditionedShare * static_cast<double>(elements_);
    if (too_many && evidence_.unsafe.empty()) evidence_.unsafe = first_far_apart;
    return evidence_;
  }

 private:
  void weigh(const Trial& trial, bool as_reals, Lines& first_far_apart) {
    evidence_.fired = true;
    if (!trial.same_shape) {
      evidence_.inexact = evidence_.unsafe = evidence_.untrue = trial.describe(0);
      return;
    }
    elements_ += trial.left.size();
    if (std::equal(trial.left.begin(), trial.left.end(), trial.right.begin(), identical)) return;
    const std::vector<bool> defined = as_reals ? trial.defined() : std::vector<bool>(trial.left.size());
    const double floor = as_reals ? 1e-13 * trial.largest_magnitude() : 1e-6;
    for (std::size_t i = 0; i < trial.left.size(); ++i) {
      const double a = trial.left[i];
      const double b = trial.right[i];
      const auto note = [&](Lines& counterexample) {
        if (counterexample.empty()) counterexample = trial.describe(i);
      };
      if (!identical(a, b)) note(evidence_.inexact);
      if (close(a, b, trial.type, floor)) continue;
      ++far_apart_;
      note(is_float(trial.type) && std::isfinite(a) && std::isfinite(b) ? first_far_apart : evidence_.unsafe);
      if (defined[i]) note(evidence_.untrue);
    }
  }

  const Rule& rule_;
  int enough_trials_;
  Random random_;
  Evidence evidence_;
  std::size_t elements_ = 0;
  std::size_t far_apart_ = 0;
};

/// Counterexamples to each level, and to the rule in other places than floats in a modern opset.
struct Findings {
  bool on_floats = false;
  bool on_integers = false;
  Lines against_exact;
  Lines against_safe;
  Lines against_fast;
  Lines against_integers;
  Lines against_old_opsets;
};

void keep_first(Lines& kept, const Lines& found) {
  if (kept.empty()) kept = found;
}

Findings investigate(const Rule& rule) {
  Series series(rule);
  Findings found;
  bool on_reals = false;
  for (const Magnitudes magnitudes : {Magnitudes::Small, Magnitudes::Ordinary}) {
    const Evidence reals = series.run(Float64, magnitudes);
    on_reals |= reals.fired;
    found.against_fast = reals.untrue;
    if (!found.against_fast.empty()) return found;
  }
  for (const Magnitudes magnitudes : {Magnitudes::Small, Magnitudes::Ordinary, Magnitudes::Extreme}) {
    const Evidence floats = series.run(Float32, magnitudes);
    found.on_floats |= floats.fired || on_reals;
    keep_first(found.against_exact, floats.inexact);
    if (magnitudes != Magnitudes::Extreme) keep_first(found.against_safe, floats.unsafe);
  }
  // Without float64, rounding cannot be told from a mistake.
  if (!on_reals) found.against_fast = found.against_safe;
  for (const ElementType type : {Int32, UInt8, Int8, Bool}) {
    const Evidence integers = series.run(type, type == Int8 ? Magnitudes::Extreme : Magnitudes::Small);
    found.on_integers |= integers.fired;
    keep_first(found.against_integers, integers.inexact);
  }
  if (!found.on_floats) found.against_fast = found.against_integers;
  if (on_reals) found.against_old_opsets = series.run(Float64, Magnitudes::Small, true).untrue;
  return found;
}

RuleCheck refuted(RuleCheck result, const Rule& rule, const char* code, std::string_view verdict,
                  Lines counterexample) {
  result.status = RuleStatus::Refuted;
  result.counterexample = counterexample;
  counterexample.insert(counterexample.begin(), rule.text);
  result.diagnostics.push_back(
      error(code, fmt::format("rule {} {}", quote(rule.name), verdict), rule.place, std::move(counterexample)));
  return result;
}

RuleCheck unchecked(RuleCheck result, Rule& rule, std::string_view reason) {
  rule.unchecked = true;
  rule.level = rule.level.value_or(Math::Safe);
  result.status = RuleStatus::Unchecked;
  result.diagnostics.push_back(
      warning("rule-unchecked", fmt::format("rule {} cannot be checked numerically: {}", quote(rule.name), reason),
              rule.place, {rule.text, fmt::format("it is taken on trust, as {}", to_string(*rule.level))}));
  return result;
}

bool uses_custom_operator(const Rule& rule) {
  const auto is_custom = [](const Slot& slot) {
    return slot.kind == Slot::Kind::Operator && slot.operation.is_custom();
  };
  return has_custom_operator(rule.result) ||
         std::any_of(rule.pattern.slots.begin(), rule.pattern.slots.end(), is_custom);
}

/// The engine confines a user's rule by itself; a built-in one must say so in its guards.
RuleCheck confined(RuleCheck result, Rule& rule, const Findings& found) {
  const auto confine = [&](const Lines& counterexample, std::string_view where) {
    if (counterexample.empty()) return false;
    if (!rule.is_users) {
      result = refuted(result, rule, "rule-false", fmt::format("is false {}", where), counterexample);
      return false;
    }
    result.remarks.push_back(fmt::format("false {}, and not applied there: {}", where, join(counterexample, "; ")));
    return true;
  };
  rule.floats_only = confine(found.against_integers, "on integers");
  rule.since_opset = confine(found.against_old_opsets, fmt::format("before opset {}", kModernOpset)) ? kModernOpset : 0;
  return result;
}

}  // namespace

RuleCheck check(Rule& rule) {
  RuleCheck result{.name = rule.name, .number = rule.number, .text = rule.text};
  if (uses_custom_operator(rule)) return unchecked(result, rule, "it has an operator of a custom domain");
  const Findings found = investigate(rule);
  if (!found.against_fast.empty()) return refuted(result, rule, "rule-false", "is false", found.against_fast);
  if (!found.on_floats && !found.on_integers) {
    return unchecked(result, rule, "it fits no sample, or has an operator that graphlathe does not compute");
  }
  const Math met = !found.against_safe.empty() ? Math::Fast : !found.against_exact.empty() ? Math::Safe : Math::Exact;
  result.level = met;
  rule.level = rule.level.value_or(met);
  if (*rule.level < met) {
    return refuted(
        result, rule, "rule-level", fmt::format("is marked {}, but is only {}", to_string(*rule.level), to_string(met)),
        *rule.level == Math::Exact && !found.against_exact.empty() ? found.against_exact : found.against_safe);
  }
  return confined(result, rule, found);
}

}  // namespace lathe::core::rules
