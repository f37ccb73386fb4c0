#include "ops/numeric/numeric.h"

#include "ops/registry.h"

namespace lathe::core::ops {

std::vector<std::span<const Operator>> numeric_families() {
  using namespace numeric;
  return {activation_family(),  arithmetic_family(), attention_family(), axis_family(),          cast_family(),
          convolution_family(), image_family(),      matrix_family(),    normalization_family(), quantization_family(),
          recurrent_family(),   reduction_family(),  signal_family()};
}

namespace numeric {

std::size_t broadcast_source(std::size_t index, const Ints& from, const Ints& to) {
  std::size_t source = 0;
  std::size_t stride = 1;
  for (std::size_t back = 1; back <= from.size(); ++back) {
    const auto size = static_cast<std::size_t>(to[to.size() - back]);
    if (from[from.size() - back] != 1) {
      source += index % size * stride;
      stride *= size;
    }
    index /= size;
  }
  return source;
}

}  // namespace numeric
}  // namespace lathe::core::ops
