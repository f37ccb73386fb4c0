#include "formats/tensorflow/crc32c.h"

#include <array>
#include <cstring>

namespace lathe::core::tensorflow {
namespace {

using Tables = std::array<std::array<std::uint32_t, 256>, 8>;

/// Table k gives the effect of a byte that k more bytes follow.
constexpr Tables kTables = [] {
  constexpr std::uint32_t kPolynomial = 0x82F63B78;
  Tables tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * kPolynomial;
      table[byte] = crc;
    }
  }
  return tables;
}();

std::uint64_t word_at(const char* bytes) {
  std::uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

#if defined(__x86_64__)
__attribute__((target("sse4.2"))) std::uint32_t words_by_instruction(std::string_view bytes, std::uint64_t state) {
  for (std::size_t i = 0; i < bytes.size(); i += 8) state = __builtin_ia32_crc32di(state, word_at(bytes.data() + i));
  return static_cast<std::uint32_t>(state);
}
#endif

std::uint32_t words(std::string_view bytes, std::uint32_t state) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("sse4.2")) return words_by_instruction(bytes, state);
#endif
  for (std::size_t i = 0; i < bytes.size(); i += 8) {
    const std::uint64_t word = word_at(bytes.data() + i) ^ state;
    state = 0;
    for (std::size_t k = 0; k < 8; ++k) state ^= kTables[7 - k][word >> 8 * k & 0xFF];
  }
  return state;
}

}  // namespace

std::uint32_t crc32c(std::string_view bytes, std::uint32_t crc) {
  const std::size_t whole = bytes.size() / 8 * 8;
  std::uint32_t state = words(bytes.substr(0, whole), ~crc);
  for (const char byte : bytes.substr(whole))
    state = state >> 8 ^ kTables[0][(state ^ static_cast<unsigned char>(byte)) & 0xFF];
  return ~state;
}

}  // namespace lathe::core::tensorflow
