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
  const auto is_free = [](const Value* value) { return value == nullptr || value->erased(); };
  const std::uint64_t sampled = tensor.sampled_hash();
  Value** slot = &by_hash_[sampled];
  if (!is_free(*slot)) {
    if ((*slot)->tensor == tensor) return *slot;
    // Many tensors may share a sample (masks, one-hot tables), and comparing each pair would be quadratic.
    if (!tensor.is_deferred()) slot = &by_hash_[hash_combine(sampled, full_hash(tensor))];
    if (!is_free(*slot) && (*slot)->tensor == tensor) return *slot;
  }
  Value* value = *slot = make();
  if (value->id() >= members_.size()) members_.resize(value->id() * 2 + 1);
  members_[value->id()] = true;
  return value;
}

}  // namespace lathe::core::rewrite
