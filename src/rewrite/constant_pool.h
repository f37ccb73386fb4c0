#pragma once

#include <vector>

#include "base/hash_table.h"
#include "ir/graph.h"

namespace lathe::core::rewrite {

/// Finds equal constants by type, shape and sampled bytes, and reads them whole only where those agree.
class ConstantPool {
 public:
  /// The initializer in the pool that equals `tensor`; if there is none, the one that `make` gives, which joins it.
  Value* find_or_add(const Tensor& tensor, const std::function<Value*()>& make);
  bool has(const Value& value) const { return value.id() < members_.size() && members_[value.id()]; }

 private:
  HashTable<Value> by_hash_;
  std::vector<bool> members_;
};

}  // namespace lathe::core::rewrite
