#pragma once

// Obfuscating a model, and getting the original back.

#include <memory>
#include <string>

#include "graphlathe/protect.h"
#include "ir/model.h"
#include "protect/keys.h"

namespace lathe::core::protect {

/// The fields are those of `lathe::Obfuscation`.
struct Obfuscated {
  std::unique_ptr<Model> model;
  std::size_t gates = 0;
  std::size_t operator_gates = 0;
  std::size_t covered_nodes = 0;
  std::size_t eligible_nodes = 0;
  std::uint64_t added_bytes = 0;
  int guess_bits = 0;
  std::vector<Diagnostic> diagnostics;
};

/// Throws a usage error unless `ratio`, which the user wrote as `text`, is in (0, 1].
void require_ratio(double ratio, const std::string& text);

Obfuscated obfuscate(const Model& model, const ObfuscateOptions& options);

/// What to feed to a model that was obfuscated with `key`.
Token token_of(const Model& model, const Key& key);

/// The original of an obfuscated model; with `keep_gates`, the model with its predicate bound, if one is given.
/// Any other model comes back as it is.
std::unique_ptr<Model> deobfuscate(std::unique_ptr<Model> model, const UnlockOptions& options);

/// Of a model in memory.
Protection protection_of(const Model& model);

/// Protection works on ONNX, and converts nothing.
void require_onnx(const Model& model);
[[noreturn]] void fail_not_onnx(const std::string& place);

}  // namespace lathe::core::protect
