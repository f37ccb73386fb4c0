#include "rewrite/constant_pool.h"

#include <algorithm>

#include "base/hash.h"

namespace lathe::core::rewrite {
namespace {

std::uint64_t full_hash(const Tensor& tensor) {
  if (tensor.type() == ElementType::String) return 0;
  std::uint64_t hash = 0;
  tensor.for_each_part([&](std::span<const std::byte> part) {
    hash = hash_combine(hash, hash_bytes({reinterpret_cast<const char*>(part.data()), part.size()}));
  });
  return hash;
}

}  // namespace

Value* ConstantPool::find_or_add(const Tensor& tensor, const std::function<Value*()>& make) {
  const auto live_at = [this](std::uint64_t key) {
    Value* found = by_hash_.find(key);
    return found != nullptr && !found->erased() ? found : nullptr;
  };
  std::uint64_t hash = tensor.sampled_hash();
  Value* known = live_at(hash);
  if (known != nullptr && known->tensor == tensor) return known;
  // Many tensors may share a sample (masks, one-hot tables), and comparing each pair would be quadratic.
  if (known != nullptr && !tensor.is_deferred()) {
    hash = hash_combine(hash, full_hash(tensor));
    known = live_at(hash);
    if (known != nullptr && known->tensor == tensor) return known;
  }
  Value* value = make();
  by_hash_.set(hash, value);
  if (value->id() >= members_.size()) members_.resize(value->id() * 2 + 1);
  members_[value->id()] = true;
  return value;
}

}  // namespace lathe::core::rewrite
