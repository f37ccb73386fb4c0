#pragma once

// How kernels get through 25 element types with few loops: elements are widened, a cache-sized block at a time, to one
// of four lane types (float32, float64, int64, uint64), computed there, and narrowed again.

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "ir/op.h"
#include "ir/tensor.h"

/// Compiles a loop for AVX2 too, and lets the loader choose. Both give the same bits, as nothing is regrouped or fused.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define LATHE_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define LATHE_VECTORISED
#endif

namespace lathe::core::ops::numeric {

/// Elements in a block. A multiple of 8, so that blocks of every type start on a byte.
inline constexpr std::size_t kBlock = 1024;
/// Elements that are worth a thread.
inline constexpr std::size_t kGrain = 128 * kBlock;

/// The narrowest lane that holds every value of a real type.
ElementType lane_of(ElementType type);
/// The bytes of `count` elements.
std::size_t size_of(ElementType type, std::size_t count = 1);

/// Converts between real types. Floats round to nearest even; integers wrap. A float that becomes an integer must be
/// in range.
void convert(ElementType from, const void* in, ElementType to, void* out, std::size_t count);

/// `x[i] = f(x[i], y[i])` on two separate blocks of one lane. A unary loop is given `x` twice, and ignores `y`.
using Loop = void (*)(void* x, const void* y, std::size_t count);

/// The loop of an operator of the arithmetic family that has no attributes; null where it has none for `lane`.
Loop loop_of(Op op, ElementType lane);

/// Computes on a block of each input, and leaves the result in the first.
using Body = std::function<void(std::span<void* const> blocks, std::size_t count)>;

/// Broadcasts real `inputs` to `dims`, runs `body` (if there is one) on them in `lane`, and gives the result as `type`.
/// A large result is streamed.
Tensor map_elements(const std::vector<Tensor>& inputs, ElementType lane, ElementType type, const Ints& dims, Body body);

/// The tensor in another real type, as `convert` has it.
Tensor converted(const Tensor& tensor, ElementType type);

/// Whether `holds` is true of every element.
bool all_elements(const Tensor& tensor, const std::function<bool(double)>& holds);

/// Floats truncated to an integer type; no tensor if one is NaN or out of range, where runtimes differ.
Tensor truncated(const Tensor& tensor, ElementType type);
/// The same for integers that were computed as float64, which is only right below 2^53.
Tensor exact_integers(const Tensor& tensor, ElementType type);

}  // namespace lathe::core::ops::numeric
