#pragma once

// What a runtime takes.

#include <array>
#include <bitset>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/signature.h"

namespace lathe::core::target {

/// One way in which the runtime runs an operator, from one opset of its domain up to another.
struct Kernel {
  std::string_view domain;
  std::string_view name;
  int first_opset;
  int last_opset;
  std::array<ops::ElementSet, ops::kMaxTypeVariables> types;  // For each type variable of the signature.
};

/// What a kernel refuses beyond its types.
struct Restriction {
  Op op;
  /// Whether it refuses `node` at that opset, with these types.
  bool (*applies)(const Node& node, int opset, const ops::TypeBindings& types);
  std::string_view what;  // As in "with a reduction".
};

/// A kernel that fails on an empty tensor which the standard allows.
struct EmptyLimit {
  Op op;
  std::string_view what;  // What must not be empty.
};

/// What a runtime fails on: an operator, or where there are phrases, a use of it that has both. See usage.h.
struct Gap {
  std::string_view op;
  std::array<std::string_view, 2> usage{};
};

/// A runtime other than ONNX Runtime.
struct Profile {
  std::string_view name;
  std::string_view version;
  int oldest_opset;
  int newest_opset;
  std::span<const Gap> gaps;  // Sorted by operator.
};

class Target {
 public:
  /// Results are verified on ONNX Runtime whatever their target, so this runs what both do.
  explicit Target(const Profile& profile);
  /// `kernels` are sorted by domain and name.
  Target(std::string_view name, int newest_opset, std::span<const Kernel> kernels,
         std::span<const Restriction> restrictions, std::span<const EmptyLimit> empty_limits);

  std::string_view name() const { return name_; }
  /// The one that its gaps were found in.
  std::string_view version() const { return version_; }
  int oldest_opset() const { return oldest_opset_; }
  int newest_opset() const { return newest_opset_; }

  bool has_gaps() const { return !gaps_.empty(); }
  /// The gap that the node falls into, as in `Pad with mode "wrap"`; empty if there is none.
  std::string gap(const Node& node) const;
  std::string gap(std::string_view op, const std::vector<std::string>& usage) const;

  /// Whether `op` exists at `opset`, and runs with `type` as its data.
  bool runs(Op op, int opset, ElementType type) const;
  /// The same, with `type` at one of the operator's parameters.
  bool runs(Op op, int opset, const ops::Parameter& parameter, ElementType type) const;
  /// Whether the node would run at `opset` with these types. One that is undefined may be any.
  bool runs(const Node& node, int opset, const ops::TypeBindings& types) const;
  /// Why the node does not run as it is, as in "does not run it on int64"; empty if it does, or if we know no
  /// signature.
  std::string objection(const Node& node) const;

  /// What must not be empty for the operator, as in "batch or sequence"; empty if anything may.
  std::string_view empty_limit(Op op) const;
  /// Whether the node has such a limit, and one of its inputs may be empty.
  bool may_fail_on_empty(const Node& node) const;

 private:
  std::span<const Kernel> kernels_of(std::string_view domain, std::string_view name) const;
  const Restriction* restriction(const Node& node, int opset, const ops::TypeBindings& types) const;

  std::string_view name_;
  std::string_view version_;
  int oldest_opset_ = 1;
  int newest_opset_;
  std::span<const Gap> gaps_;
  std::span<const Kernel> kernels_;
  std::span<const Restriction> restrictions_;
  std::span<const EmptyLimit> empty_limits_;
  std::array<std::span<const Kernel>, kOpCount + 1> by_op_;
  std::bitset<kOpCount + 1> restricted_;
};

/// ONNX Runtime's CPU provider.
const Target& default_target();

/// By the name that `--target` takes, or the default for none. The first gives null for an unknown name, and the
/// second throws a usage error.
const Target* find_target(std::string_view id);
const Target& named_target(std::string_view id);

}  // namespace lathe::core::target
