#pragma once

// The tar archive that holds a sealed model together with its external data.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "protect/age_payload.h"

namespace lathe::core::protect {

/// Files by name, the model first.
using Files = std::vector<std::pair<std::string, onnx::Image>>;

/// The parts of a POSIX archive of `files`.
std::vector<onnx::Image> make_archive(Files files);

/// Where one file lies in an archive.
struct Member {
  std::string name;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

/// The regular files of a POSIX or GNU archive; none if the payload is no archive.
std::vector<Member> list_archive(const Payload& payload);

}  // namespace lathe::core::protect
