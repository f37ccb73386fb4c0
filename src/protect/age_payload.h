#pragma once

// The payload of an age v1 file: chunks of 64 KiB, each encrypted and authenticated by itself, so threads share them.

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/platform.h"
#include "formats/onnx/onnx.h"
#include "protect/age_header.h"

namespace lathe::core::protect {

/// Writes a whole age file whose payload is `parts`, one after the other, and returns its size. With `any_order`,
/// each thread reads for itself, which is fastest unless the parts have tensors that are computed as a whole.
std::uint64_t write_sealed(const Envelope& envelope, std::span<const onnx::Image> parts, bool any_order,
                           OutputFile& output);

/// Plain bytes as a file to read a model from.
std::shared_ptr<const InputFile> as_file(Secret bytes, std::string label);

/// The plain bytes of a sealed file. Whatever is read has been authenticated. Safe to read from several threads.
class Payload {
 public:
  Payload(std::shared_ptr<const InputFile> file, const Credentials* credentials);

  const std::shared_ptr<const InputFile>& file() const { return file_; }
  std::uint64_t size() const { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// As `read`, on several threads, for a range that need not lie within the payload.
  Secret load(std::uint64_t offset, std::uint64_t size) const;
  void write_to(OutputFile& output) const;
  /// Authenticates the chunks that nothing has read so far.
  void verify_rest() const;

 private:
  std::size_t chunk_size(std::uint64_t index) const;
  /// `sealed` has room for a chunk and its tag.
  void read_chunk(std::uint64_t index, const Secret& sealed, char* out) const;

  std::shared_ptr<const InputFile> file_;
  Envelope envelope_;
  std::uint64_t size_ = 0;
  mutable std::vector<std::atomic<bool>> verified_;  // One for each chunk.
};

}  // namespace lathe::core::protect
