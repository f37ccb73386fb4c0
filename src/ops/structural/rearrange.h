#pragma once

// The three ways in which structural kernels move elements. Each takes any element type, gives large results streamed
// or deferred, and gives no tensor where a source is none or the result would be too large to describe.

#include <cstdint>
#include <functional>
#include <vector>

#include "ir/tensor.h"

namespace lathe::core::ops::structural {

/// Row-major, in elements.
Ints strides_of(const Ints& dims);

/// The product of the dimensions from `begin` up to `end`, which are those of a tensor and so do not overflow.
std::int64_t product(const Ints& dims, std::size_t begin, std::size_t end = SIZE_MAX);

/// Whether a tensor of this type and shape can exist.
bool is_representable(ElementType type, const Ints& dims);

/// Element `i, j, ...` of the result is element `offset + i * strides[0] + j * strides[1] ...` of `source`.
Tensor strided(const Tensor& source, const Ints& dims, const Ints& strides, std::int64_t offset = 0);
Tensor permuted(const Tensor& source, const Ints& perm);
Tensor broadcast_to(const Tensor& source, const Ints& dims);
/// `size` indices along `axis`, from `start` on.
Tensor narrowed(const Tensor& source, std::size_t axis, std::int64_t start, std::int64_t size);

/// The parts agree in all but `axis`.
Tensor concatenated(const std::vector<Tensor>& parts, std::size_t axis);

/// Says where an item of a result comes from. It is kept, so it must own what it reads.
using Origin = std::function<std::int64_t(std::int64_t)>;
/// The origin of zeros, or of empty strings.
inline constexpr std::int64_t kZeros = -1;

/// With both tensors seen as runs of `run` elements, run `i` of the result is run `origin(i)` of `source`.
Tensor picked(const Tensor& source, const Ints& dims, std::int64_t run, const Origin& origin);
/// Index `i` of the result along `axis`, of which there are `size`, is index `origin(i)` of `source`.
Tensor picked_along(const Tensor& source, std::size_t axis, std::int64_t size, const Origin& origin);
/// The origin that is a list.
Origin listed(Ints origins);

/// One zero, false or empty string.
Tensor zero_of(ElementType type);

}  // namespace lathe::core::ops::structural
