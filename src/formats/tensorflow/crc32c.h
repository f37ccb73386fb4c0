#pragma once

#include <cstdint>
#include <string_view>

namespace lathe::core::tensorflow {

/// The CRC-32C of some bytes followed by `bytes`, given `crc`, that of the former.
std::uint32_t crc32c(std::string_view bytes, std::uint32_t crc = 0);

/// A checksum in the form in which TensorFlow and LevelDB store it.
inline std::uint32_t masked(std::uint32_t crc) { return (crc >> 15 | crc << 17) + 0xa282ead8U; }

}  // namespace lathe::core::tensorflow
