#include "analysis/emptiness.h"

#include <algorithm>

#include "ops/registry.h"

namespace lathe::core::analysis {

bool is_never_empty(const Dim& size, const Value& x) {
  constexpr std::size_t kMostTracedValues = 64;
  if (at_most(1, size)) return true;
  std::vector<const Value*> sources = {&x};
  for (std::size_t next = 0; next < sources.size(); ++next) {
    const Node* node = sources[next]->producer();
    if (node == nullptr) continue;
    if (ops::has_trait(node->op(), ops::kSpatial) && sources[next]->rank() > 2) {
      const Shape& shape = *sources[next]->shape();
      if (std::find(shape.begin() + 2, shape.end(), size) != shape.end()) return true;
    }
    for (const Value* input : node->inputs()) {
      if (sources.size() == kMostTracedValues) break;
      if (input == nullptr || input->producer() == nullptr) continue;
      if (std::find(sources.begin(), sources.end(), input) == sources.end()) sources.push_back(input);
    }
  }
  return false;
}

}  // namespace lathe::core::analysis
