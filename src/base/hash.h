#pragma once

#include <cstdint>
#include <string_view>

namespace lathe::core {

/// The same on every run, so that nothing ordered by it changes the output.
std::uint64_t hash_bytes(std::string_view bytes);

inline std::uint64_t hash_combine(std::uint64_t seed, std::uint64_t value) {
  const std::uint64_t mixed = (seed ^ value) * 0x9e3779b97f4a7c15ULL + seed;
  return mixed ^ (mixed >> 29);
}

}  // namespace lathe::core
