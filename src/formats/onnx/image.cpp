#include <algorithm>
#include <cstring>
#include <utility>

#include "base/checked.h"
#include "base/failure.h"
#include "base/parallel.h"
#include "formats/onnx/onnx.h"

namespace lathe::core::onnx {
namespace {

/// Computed data passes through a buffer of about this size, which stays in the processor's cache.
constexpr std::uint64_t kComputedPart = std::uint64_t{1} << 19;
/// The unit in which threads share a copy.
constexpr std::uint64_t kCopiedPart = std::uint64_t{1} << 24;

std::uint64_t part_size(const Tensor& tensor, std::uint64_t wanted) {
  return std::max<std::uint64_t>(wanted / tensor.granule(), 1) * tensor.granule();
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
  const std::uint64_t offset = std::exchange(size_, size_ + bytes.size());
  if (!bytes.empty()) pieces_.push_back({offset, std::move(bytes), {}});
}

void Image::append(Tensor tensor) {
  const std::uint64_t offset = std::exchange(size_, size_ + tensor.byte_size());
  if (tensor.byte_size() > 0) pieces_.push_back({offset, {}, std::move(tensor)});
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
    const std::uint64_t step = part_size(piece.tensor, kComputedPart);
    for (std::uint64_t done = 0; done < piece.tensor.byte_size(); done += step) {
      with_part(piece.tensor, done, std::min(step, piece.tensor.byte_size() - done), consume);
    }
  }
}

void Image::write_to(OutputFile& file) const {
  struct Job {
    const Piece* piece;
    std::uint64_t skip;
    std::uint64_t size;
  };
  std::vector<Job> jobs;
  for (const Piece& piece : pieces_) {
    if (!piece.tensor) {
      jobs.push_back({&piece, 0, piece.bytes.size()});
      continue;
    }
    const std::uint64_t step = part_size(piece.tensor, piece.tensor.is_deferred() ? kComputedPart : kCopiedPart);
    for (std::uint64_t done = 0; done < piece.tensor.byte_size(); done += step) {
      jobs.push_back({&piece, done, std::min(step, piece.tensor.byte_size() - done)});
    }
  }
  file.reserve(size_);
  const auto run = [&](const Job& job) {
    const std::uint64_t offset = job.piece->offset + job.skip;
    const Tensor& tensor = job.piece->tensor;
    if (!tensor) return file.write(offset, job.piece->bytes);
    if (const FileRange* range = tensor.file_range())
      return file.copy(offset, *range->file, range->offset + job.skip, job.size);
    with_part(tensor, job.skip, job.size, [&](std::span<const std::byte> bytes) { file.write(offset, bytes); });
  };
  parallel_for(jobs.size(), size_ > kComputedPart ? 1 : jobs.size(), [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) run(jobs[i]);
  });
}

std::string Image::to_string() const {
  std::string text(size_, '\0');
  read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace lathe::core::onnx
