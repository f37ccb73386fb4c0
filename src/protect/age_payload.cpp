#include "protect/age_payload.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/failure.h"
#include "base/parallel.h"

namespace lathe::core::protect {
namespace {

constexpr std::size_t kChunk = 64 << 10;
constexpr std::size_t kSealedChunk = kChunk + kTagSize;
constexpr std::size_t kRun = 4 * kChunk;    // What goes to a file at once: it stays in the processor's cache.
constexpr std::size_t kShare = 16 * kRun;   // What a thread takes on at once.
constexpr std::size_t kBatch = 4 * kShare;  // What is gathered for the threads, where the parts are read in order.

std::uint64_t chunk_count(std::uint64_t size) { return std::max<std::uint64_t>(1, (size + kChunk - 1) / kChunk); }

Nonce chunk_nonce(std::uint64_t index, std::uint64_t count) {
  Nonce nonce{};
  for (std::size_t i = 0; i < sizeof index; ++i) nonce[10 - i] = static_cast<unsigned char>(index >> (8 * i));
  nonce[11] = index + 1 == count ? 1 : 0;
  return nonce;
}

void read_parts(std::span<const onnx::Image> parts, std::uint64_t offset, std::span<std::byte> out) {
  for (const onnx::Image& part : parts) {
    const std::uint64_t skipped = std::min(offset, part.size());
    const std::size_t size = std::min<std::uint64_t>(out.size(), part.size() - skipped);
    if (size > 0) part.read(skipped, out.first(size));
    offset -= skipped;
    out = out.subspan(size);
  }
}

class PayloadWriter {
 public:
  PayloadWriter(const Envelope& envelope, std::uint64_t size, OutputFile& output)
      : envelope_(envelope), size_(size), output_(output) {}

  void write_in_any_order(std::span<const onnx::Image> parts) const {
    parallel_for(size_, kShare, [&](std::size_t begin, std::size_t end) {
      const Secret plain(kRun);
      std::string sealed;
      for (std::size_t offset = begin; offset < end; offset += kRun) {
        const std::size_t size = std::min(kRun, end - offset);
        read_parts(parts, offset, plain.bytes().first(size));
        write_run(offset, plain.view().substr(0, size), sealed);
      }
    });
  }

  void write_in_order(std::span<const onnx::Image> parts) const {
    const Secret batch(std::min<std::uint64_t>(kBatch, size_));
    std::uint64_t done = 0;
    std::size_t filled = 0;
    const auto gather = [&](std::span<const std::byte> bytes) {
      while (!bytes.empty()) {
        const std::size_t size = std::min(bytes.size(), batch.size() - filled);
        std::memcpy(batch.data() + filled, bytes.data(), size);
        bytes = bytes.subspan(size);
        filled += size;
        if (filled < batch.size() && done + filled < size_) continue;
        write_batch(done, batch.view().substr(0, filled));
        done += std::exchange(filled, 0);
      }
    };
    for (const onnx::Image& part : parts) part.stream(gather);
    LATHE_ASSERT(done == size_);
  }

 private:
  void write_batch(std::uint64_t offset, std::string_view plain) const {
    parallel_for(plain.size(), kRun, [&](std::size_t begin, std::size_t end) {
      std::string sealed;
      write_run(offset + begin, plain.substr(begin, end - begin), sealed);
    });
  }

  /// `offset` is where a chunk starts. `sealed` is only a buffer.
  void write_run(std::uint64_t offset, std::string_view plain, std::string& sealed) const {
    const std::uint64_t first = offset / kChunk;
    const std::uint64_t count = chunk_count(plain.size());
    sealed.resize(plain.size() + count * kTagSize);
    for (std::uint64_t i = 0; i < count; ++i) {
      encrypt(envelope_.payload_key, chunk_nonce(first + i, chunk_count(size_)), plain.substr(i * kChunk, kChunk),
              sealed.data() + i * kSealedChunk);
    }
    output_.write(envelope_.header.size() + first * kSealedChunk, sealed);
  }

  const Envelope& envelope_;
  std::uint64_t size_;
  OutputFile& output_;
};

}  // namespace

std::uint64_t write_sealed(const Envelope& envelope, std::span<const onnx::Image> parts, bool any_order,
                           OutputFile& output) {
  std::uint64_t size = 0;
  for (const onnx::Image& part : parts) size += part.size();
  LATHE_ASSERT(size > 0);
  const std::uint64_t sealed_size = envelope.header.size() + size + chunk_count(size) * kTagSize;
  output.reserve(sealed_size);
  output.write(0, envelope.header);
  const PayloadWriter writer(envelope, size, output);
  if (any_order) {
    writer.write_in_any_order(parts);
  } else {
    writer.write_in_order(parts);
  }
  return sealed_size;
}

std::shared_ptr<const InputFile> as_file(Secret bytes, std::string label) {
  const auto owner = std::make_shared<const Secret>(std::move(bytes));
  return InputFile::from_memory(owner->view(), owner, std::move(label));
}

Payload::Payload(std::shared_ptr<const InputFile> file, const Credentials* credentials)
    : file_(without_armor(std::move(file))), envelope_(open_envelope(*file_, credentials)) {
  const std::uint64_t sealed_size = file_->size() - envelope_.header.size();
  const std::uint64_t count = (sealed_size + kSealedChunk - 1) / kSealedChunk;
  size_ = sealed_size - std::min(sealed_size, count * kTagSize);
  // Only an empty payload may end on an empty chunk.
  if (size_ + chunk_count(size_) * kTagSize != sealed_size) fail_damaged("it was cut or added to", file_->name());
  verified_ = std::vector<std::atomic<bool>>(count);
  // The last chunk says that it is the last, which vouches for the size.
  read_chunk(count - 1, Secret(kSealedChunk), Secret(kChunk).data());
}

std::size_t Payload::chunk_size(std::uint64_t index) const {
  return std::min<std::uint64_t>(kChunk, size_ - index * kChunk);
}

void Payload::read_chunk(std::uint64_t index, const Secret& sealed, char* out) const {
  const std::uint64_t position = envelope_.header.size() + index * kSealedChunk;
  const std::size_t size = chunk_size(index) + kTagSize;
  file_->read(position, sealed.bytes().first(size));
  if (!decrypt(envelope_.payload_key, chunk_nonce(index, verified_.size()), sealed.view().substr(0, size), out)) {
    fail_damaged(fmt::format("bytes {} to {} are not those that were sealed", position, position + size - 1),
                 file_->name());
  }
  verified_[index] = true;
}

void Payload::read(std::uint64_t offset, std::span<std::byte> out) const {
  LATHE_ASSERT(fits(offset, out.size(), size_));
  const Secret buffer(kSealedChunk);
  while (!out.empty()) {
    const std::uint64_t index = offset / kChunk;
    const std::size_t lead = offset % kChunk;
    const std::size_t size = std::min(out.size(), chunk_size(index) - lead);
    if (size == chunk_size(index)) {
      read_chunk(index, buffer, reinterpret_cast<char*>(out.data()));
    } else {
      read_chunk(index, buffer, buffer.data());
      std::memcpy(out.data(), buffer.data() + lead, size);
    }
    offset += size;
    out = out.subspan(size);
  }
}

Secret Payload::load(std::uint64_t offset, std::uint64_t size) const {
  if (!fits(offset, size, size_)) fail_damaged("what was sealed ends too early", file_->name());
  Secret plain(size);
  parallel_for(size, kShare, [&](std::size_t begin, std::size_t end) {
    read(offset + begin, plain.bytes().subspan(begin, end - begin));
  });
  return plain;
}

void Payload::write_to(OutputFile& output) const {
  output.reserve(size_);
  parallel_for(size_, kShare, [&](std::size_t begin, std::size_t end) {
    const Secret plain(kRun);
    for (std::size_t offset = begin; offset < end; offset += kRun) {
      const std::span<std::byte> run = plain.bytes().first(std::min(kRun, end - offset));
      read(offset, run);
      output.write(offset, run);
    }
  });
}

void Payload::verify_rest() const {
  parallel_for(verified_.size(), kShare / kChunk, [&](std::size_t begin, std::size_t end) {
    const Secret buffer(kSealedChunk);
    for (std::size_t index = begin; index < end; ++index) {
      if (!verified_[index]) read_chunk(index, buffer, buffer.data());
    }
  });
}

}  // namespace lathe::core::protect
