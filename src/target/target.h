#pragma once

// What a runtime takes.

#include <array>
#include <span>
#include <string>
#include <string_view>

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

class Target {
 public:
  /// `kernels` are sorted by domain and name.
  Target(std::string_view name, int newest_opset, std::span<const Kernel> kernels,
         std::span<const Restriction> restrictions, std::span<const EmptyLimit> empty_limits);

  std::string_view name() const { return name_; }
  int newest_opset() const { return newest_opset_; }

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
  int newest_opset_;
  std::span<const Kernel> kernels_;
  std::span<const Restriction> restrictions_;
  std::span<const EmptyLimit> empty_limits_;
  std::array<std::span<const Kernel>, kOpCount + 1> by_op_;
};

/// ONNX Runtime's CPU provider.
const Target& default_target();

}  // namespace lathe::core::target
