#pragma once

// A skeleton is an ONNX file in which each tensor of 32 bytes or more has given way to its digest, a uint8[32].
// An obfuscated model carries its original's skeleton, encrypted, so unlocking undoes no edit: it puts weights back.

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ir/model.h"

namespace lathe::core::protect {

/// Tensors and their digests, each computed once.
class WeightIndex {
 public:
  /// Takes in the tensors of `model`. Those that `known` has are not read again.
  void add(const Model& model, const WeightIndex* known = nullptr);
  /// Null for one that was never added.
  const std::string* digest_of(const Tensor& tensor) const;
  const Tensor* tensor_with(const std::string& digest) const;

 private:
  struct Entry {
    Tensor tensor;
    std::string digest;
  };
  /// Its sampled hash. Many tensors may share that, as sparse ones do, so all but the first go by their whole content.
  std::uint64_t key_of(const Tensor& tensor) const;

  std::unordered_multimap<std::uint64_t, Entry> by_key_;
  std::unordered_map<std::string, Tensor> by_digest_;
};

/// A tensor that is not among `weights` stays in the skeleton.
std::string make_skeleton(const Model& model, const WeightIndex& weights);

/// The model of a skeleton, with weights that lie in the files of `host`.
std::unique_ptr<Model> fill_skeleton(std::string_view skeleton, const WeightIndex& weights, const Model& host);

/// A digest of what a model computes, which stays the same when it is saved again, with or without external data.
/// Stored files hold it, so what goes into it must not change.
std::string fingerprint(const Model& model, const WeightIndex& weights);

}  // namespace lathe::core::protect
