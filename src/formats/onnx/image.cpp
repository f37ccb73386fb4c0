#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "base/failure.h"
#include "base/parallel.h"
#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {
namespace {

/// Data passes through a buffer of about this size, which stays in the processor's cache.
constexpr std::uint64_t kBlock = std::uint64_t{1} << 19;
/// A thread is not started for less.
constexpr std::size_t kJobsPerThread = 4;

std::uint64_t part_size(const Tensor& tensor) {
  return std::max<std::uint64_t>(kBlock / tensor.granule(), 1) * tensor.granule();
}

/// Hands over `size` bytes of a tensor from `offset` on, without a copy where they are the whole.
void with_part(const Tensor& tensor, std::uint64_t offset, std::uint64_t size,
               const std::function<void(std::span<const std::byte>)>& consume) {
  if (tensor.in_memory() || size == tensor.byte_size()) {
    const Buffer data = tensor.load();
    return consume(data.bytes().subspan(offset, size));
  }
  const Buffer data(size);
  tensor.read(offset, data.bytes());
  consume(data.bytes());
}

}  // namespace

void Image::append(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  append(*owner, owner);
}

void Image::append(std::string_view bytes, std::shared_ptr<const void> owner) {
  const std::uint64_t offset = std::exchange(size_, size_ + bytes.size());
  if (!bytes.empty()) pieces_.push_back({offset, bytes, std::move(owner), {}});
}

void Image::append(Tensor tensor) {
  const std::uint64_t offset = std::exchange(size_, size_ + tensor.byte_size());
  if (tensor.byte_size() > 0) pieces_.push_back({offset, {}, nullptr, std::move(tensor)});
}

void Image::read(std::uint64_t offset, std::span<std::byte> out) const {
  LATHE_ASSERT(fits(offset, out.size(), size_));
  if (out.empty()) return;
  auto piece = std::partition_point(pieces_.begin(), pieces_.end(), [&](const Piece& p) { return p.offset <= offset; });
  for (--piece; !out.empty(); ++piece) {
    const std::uint64_t skip = offset - piece->offset;
    const std::uint64_t size = piece->tensor ? piece->tensor.byte_size() : piece->bytes.size();
    const auto part = out.first(std::min<std::uint64_t>(out.size(), size - skip));
    if (piece->tensor) {
      piece->tensor.read(skip, part);
    } else {
      std::memcpy(part.data(), piece->bytes.data() + skip, part.size());
    }
    offset += part.size();
    out = out.subspan(part.size());
  }
}

void Image::stream(const std::function<void(std::span<const std::byte>)>& consume) const {
  for (const Piece& piece : pieces_) {
    if (!piece.tensor) {
      consume(std::as_bytes(std::span(piece.bytes)));
      continue;
    }
    const std::uint64_t step = part_size(piece.tensor);
    for (std::uint64_t done = 0; done < piece.tensor.byte_size(); done += step) {
      with_part(piece.tensor, done, std::min(step, piece.tensor.byte_size() - done), consume);
    }
  }
}

void Image::write_to(OutputFile& file) const {
  struct Job {
    std::uint64_t offset;
    std::uint64_t size;
  };
  // Whole, aligned blocks let the system use large pages. That beats its own copy, whose ends are unaligned here.
  std::vector<Job> jobs;
  std::uint64_t done = 0;
  const auto add_blocks = [&](std::uint64_t end) {
    for (; done < end; done += jobs.back().size) jobs.push_back({done, std::min(kBlock - done % kBlock, end - done)});
  };
  for (const Piece& piece : pieces_) {
    // A tensor that is computed in large steps is cut only between them.
    if (!piece.tensor || piece.tensor.granule() <= kBlock / 16) continue;
    add_blocks(piece.offset);
    const std::uint64_t end = piece.offset + piece.tensor.byte_size();
    for (; done < end; done += jobs.back().size) jobs.push_back({done, std::min(part_size(piece.tensor), end - done)});
  }
  add_blocks(size_);
  file.reserve(size_);
  std::atomic<std::size_t> next = 0;
  parallel_for(std::min(thread_count(), (jobs.size() + kJobsPerThread - 1) / kJobsPerThread), 1, [&](auto, auto) {
    // Fresh memory costs more than the copy through it, so each thread keeps its buffer.
    Buffer buffer;
    for (std::size_t index = next++; index < jobs.size(); index = next++) {
      const Job& job = jobs[index];
      if (job.size > buffer.size()) {
        buffer = {};
        buffer = Buffer(job.size);
      }
      read(job.offset, buffer.bytes().first(job.size));
      file.write(job.offset, buffer.bytes().first(job.size));
    }
  });
}

std::string Image::to_string() const {
  std::string text(size_, '\0');
  read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace lathe::core::onnx
